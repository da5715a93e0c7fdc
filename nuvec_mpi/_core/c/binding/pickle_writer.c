/* No Python code runs here, so with the GIL, borrowed references stay valid. */
#include "pickles.h"

enum {
    DEEPEST = 16,
    LARGEST_CONTAINER = 500,
    FRAME_AT = 2,
    BODY_AT = 11,
    SHORTEST_FRAME = 4
};

typedef struct {
    size_t size;
    size_t memo_count;
    PyObject *memo[MEMO_SIZE];
    char bytes[LONGEST_PICKLE];
} Writer;

/* Each of these returns false if the object isn't plain, or the pickle isn't small. */
static bool write_object(Writer *writer, PyObject *object, int depth);

static bool put(Writer *writer, const void *bytes, size_t size)
{
    if (size > sizeof writer->bytes - writer->size) {
        return false;
    }
    memcpy(writer->bytes + writer->size, bytes, size);
    writer->size += size;
    return true;
}

static bool put_code(Writer *writer, uint8_t code)
{
    return put(writer, &code, 1);
}

static bool put_number(Writer *writer, uint8_t code, uint64_t number, size_t width)
{
    return put_code(writer, code) && put(writer, &number, width);
}

static size_t place_in_memo(const Writer *writer, const PyObject *object)
{
    size_t place = 0;
    while (place < writer->memo_count && writer->memo[place] != object) {
        place++;
    }
    return place;
}

static bool memoize(Writer *writer, PyObject *object)
{
    if (writer->memo_count == MEMO_SIZE) {
        return false;
    }
    writer->memo[writer->memo_count++] = object;
    return put_code(writer, OP_MEMOIZE);
}

static bool write_int(Writer *writer, PyObject *object)
{
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow) {
        return false;
    }
    if (0 <= value && value <= UINT16_MAX) {
        bool is_byte = value <= UINT8_MAX;
        return put_number(writer, is_byte ? OP_UINT8 : OP_UINT16, (uint64_t)value, is_byte ? 1 : 2);
    }
    if (INT32_MIN <= value && value <= INT32_MAX) {
        return put_number(writer, OP_INT32, (uint64_t)value, 4);
    }
    size_t width = 5;
    uint64_t magnitude = value < 0 ? ~(uint64_t)value : (uint64_t)value;
    while (width < sizeof value && magnitude >> (8 * width - 1) != 0) {
        width++;
    }
    return put_number(writer, OP_LONG, width, 1) && put(writer, &value, width);
}

static bool write_float(Writer *writer, PyObject *object)
{
    double value = PyFloat_AsDouble(object);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return put_number(writer, OP_FLOAT, __builtin_bswap64(bits), sizeof bits);
}

static bool write_string(Writer *writer, PyObject *object)
{
    bool is_text = PyUnicode_CheckExact(object);
    Py_ssize_t size = is_text ? PyUnicode_GetLength(object) : Py_SIZE(object);
    if (size > LONGEST_PICKLE) {
        return false;
    }
    const char *bytes = is_text ? PyUnicode_AsUTF8AndSize(object, &size) : PyBytes_AsString(object);
    if (bytes == NULL) {
        PyErr_Clear(); /* it has a lone surrogate */
        return false;
    }
    bool is_short = size <= UINT8_MAX;
    uint8_t code =
        is_text ? (is_short ? OP_SHORT_TEXT : OP_TEXT) : (is_short ? OP_SHORT_BYTES : OP_BYTES);
    return put_number(writer, code, (uint64_t)size, is_short ? 1 : 4) &&
           put(writer, bytes, (size_t)size) && memoize(writer, object);
}

static bool write_tuple(Writer *writer, PyObject *tuple, int depth)
{
    Py_ssize_t count = Py_SIZE(tuple);
    if (count == 0) {
        return put_code(writer, OP_EMPTY_TUPLE);
    }
    bool written = count <= LARGEST_CONTAINER && (count <= 3 || put_code(writer, OP_MARK));
    for (Py_ssize_t at = 0; written && at < count; at++) {
        written = write_object(writer, PyTuple_GetItem(tuple, at), depth);
    }
    bool holds_itself = place_in_memo(writer, tuple) < writer->memo_count;
    return written && !holds_itself &&
           put_code(writer, count <= 3 ? (uint8_t)(OP_TUPLE1 + count - 1) : OP_TUPLE) &&
           memoize(writer, tuple);
}

static bool begin_container(Writer *writer, uint8_t code, PyObject *container, Py_ssize_t count)
{
    return count <= LARGEST_CONTAINER && put_code(writer, code) && memoize(writer, container) &&
           (count < 2 || put_code(writer, OP_MARK));
}

static bool write_list(Writer *writer, PyObject *list, int depth)
{
    Py_ssize_t count = Py_SIZE(list);
    bool written = begin_container(writer, OP_EMPTY_LIST, list, count);
    for (Py_ssize_t at = 0; written && at < count; at++) {
        written = write_object(writer, PyList_GetItem(list, at), depth);
    }
    return written && (count == 0 || put_code(writer, count == 1 ? OP_APPEND : OP_APPENDS));
}

static bool write_dict(Writer *writer, PyObject *dict, int depth)
{
    Py_ssize_t count = PyDict_Size(dict);
    Py_ssize_t place = 0;
    PyObject *key;
    PyObject *value;
    bool written = begin_container(writer, OP_EMPTY_DICT, dict, count);
    while (written && PyDict_Next(dict, &place, &key, &value)) {
        written = write_object(writer, key, depth) && write_object(writer, value, depth);
    }
    return written && (count == 0 || put_code(writer, count == 1 ? OP_SET_ITEM : OP_SET_ITEMS));
}

static bool write_object(Writer *writer, PyObject *object, int depth)
{
    if (PyLong_CheckExact(object)) {
        return write_int(writer, object);
    }
    if (PyFloat_CheckExact(object)) {
        return write_float(writer, object);
    }
    if (object == Py_None || PyBool_Check(object)) {
        return put_code(writer, object == Py_None   ? OP_NONE
                                : object == Py_True ? OP_TRUE
                                                    : OP_FALSE);
    }
    size_t place = place_in_memo(writer, object);
    if (place < writer->memo_count) {
        return put_number(writer, OP_GET, place, 1);
    }
    if (PyUnicode_CheckExact(object) || PyBytes_CheckExact(object)) {
        return write_string(writer, object);
    }
    if (depth == DEEPEST) {
        return false;
    }
    if (PyTuple_CheckExact(object)) {
        return write_tuple(writer, object, depth + 1);
    }
    if (PyList_CheckExact(object)) {
        return write_list(writer, object, depth + 1);
    }
    return PyDict_CheckExact(object) && write_dict(writer, object, depth + 1);
}

PyObject *dump_plain(PyObject *object)
{
    Writer writer;
    writer.size = BODY_AT;
    writer.memo_count = 0;
    if (!HAS_GIL || !write_object(&writer, object, 0) || !put_code(&writer, OP_STOP)) {
        return NULL;
    }
    uint64_t length = writer.size - BODY_AT;
    size_t start = length < SHORTEST_FRAME ? BODY_AT - FRAME_AT : 0;
    writer.bytes[FRAME_AT] = (char)OP_FRAME;
    memcpy(writer.bytes + FRAME_AT + 1, &length, sizeof length);
    writer.bytes[start] = (char)OP_PROTOCOL;
    writer.bytes[start + 1] = 5;
    return PyBytes_FromStringAndSize(writer.bytes + start, (Py_ssize_t)(writer.size - start));
}
