/* The bytes are a peer's, so nothing in them is trusted. `pickle` reports what is wrong. */
#include "pickles.h"

enum {
    STACK_SIZE = 512,
    MARKS = 32
};

/* Owns the objects on its stack and in its memo. */
typedef struct {
    const char *next;
    size_t left;
    size_t height;
    size_t mark_count;
    size_t memo_count;
    size_t marks[MARKS];
    PyObject *memo[MEMO_SIZE];
    PyObject *stack[STACK_SIZE];
} Reader;

/* Each of these returns false to give up, perhaps with an exception set. */

static const char *take(Reader *reader, uint64_t size)
{
    if (size > reader->left) {
        return NULL;
    }
    reader->next += size;
    reader->left -= size;
    return reader->next - size;
}

static bool take_number(Reader *reader, size_t width, uint64_t *number)
{
    const char *bytes = take(reader, width);
    *number = 0;
    for (size_t at = 0; bytes != NULL && at < width; at++) {
        *number |= (uint64_t)(uint8_t)bytes[at] << 8 * at;
    }
    return bytes != NULL;
}

/* This takes over the reference. */
static bool push(Reader *reader, PyObject *object)
{
    if (object == NULL || reader->height == STACK_SIZE) {
        Py_XDECREF(object);
        return false;
    }
    reader->stack[reader->height++] = object;
    return true;
}

static void drop_above(Reader *reader, size_t height)
{
    while (reader->height > height) {
        Py_DECREF(reader->stack[--reader->height]);
    }
}

/* How many objects lie above the latest mark. */
static size_t count_above_mark(const Reader *reader)
{
    return reader->height - (reader->mark_count ? reader->marks[reader->mark_count - 1] : 0);
}

static bool take_mark(Reader *reader, size_t *count)
{
    *count = count_above_mark(reader);
    if (reader->mark_count == 0) {
        return false;
    }
    reader->mark_count--;
    return true;
}

static bool read_int(Reader *reader, uint64_t width, bool is_signed)
{
    uint64_t number;
    if (width == 0 || width > sizeof number || !take_number(reader, width, &number)) {
        return false;
    }
    uint64_t sign = is_signed ? (uint64_t)1 << (8 * width - 1) : 0;
    return push(reader, PyLong_FromLongLong((long long)((number ^ sign) - sign)));
}

static bool read_float(Reader *reader)
{
    uint64_t bits;
    double value;
    if (!take_number(reader, sizeof bits, &bits)) {
        return false;
    }
    bits = __builtin_bswap64(bits);
    memcpy(&value, &bits, sizeof value);
    return push(reader, PyFloat_FromDouble(value));
}

static bool read_string(Reader *reader, size_t width, bool is_text)
{
    uint64_t size;
    const char *bytes = take_number(reader, width, &size) ? take(reader, size) : NULL;
    return bytes != NULL &&
           push(reader, is_text ? PyUnicode_DecodeUTF8(bytes, (Py_ssize_t)size, NULL)
                                : PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size));
}

static bool make_tuple(Reader *reader, size_t count)
{
    PyObject *tuple = count <= count_above_mark(reader) ? PyTuple_New((Py_ssize_t)count) : NULL;
    while (tuple != NULL && count > 0) {
        PyTuple_SetItem(tuple, (Py_ssize_t)--count, reader->stack[--reader->height]);
    }
    return push(reader, tuple);
}

/* Move the topmost objects into the list or, in pairs, the dict that lies below them. */
static bool fill(Reader *reader, size_t count, bool is_dict)
{
    if (count >= count_above_mark(reader) || (is_dict && count % 2 != 0)) {
        return false;
    }
    size_t first = reader->height - count;
    PyObject *container = reader->stack[first - 1];
    bool filled = is_dict ? PyDict_CheckExact(container) : PyList_CheckExact(container);
    for (size_t at = first; filled && at < reader->height; at += is_dict ? 2 : 1) {
        filled = (is_dict ? PyDict_SetItem(container, reader->stack[at], reader->stack[at + 1])
                          : PyList_Append(container, reader->stack[at])) == 0;
    }
    drop_above(reader, first);
    return filled;
}

static bool obey(Reader *reader, uint8_t code)
{
    uint64_t number;
    size_t count;
    switch (code) {
    case OP_NONE:
        return push(reader, Py_NewRef(Py_None));
    case OP_TRUE:
    case OP_FALSE:
        return push(reader, PyBool_FromLong(code == OP_TRUE));
    case OP_UINT8:
    case OP_UINT16:
        return read_int(reader, code == OP_UINT8 ? 1 : 2, false);
    case OP_INT32:
        return read_int(reader, 4, true);
    case OP_LONG:
        return take_number(reader, 1, &number) && read_int(reader, number, true);
    case OP_FLOAT:
        return read_float(reader);
    case OP_SHORT_TEXT:
    case OP_SHORT_BYTES:
        return read_string(reader, 1, code == OP_SHORT_TEXT);
    case OP_TEXT:
    case OP_BYTES:
        return read_string(reader, 4, code == OP_TEXT);
    case OP_EMPTY_TUPLE:
        return make_tuple(reader, 0);
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3:
        return make_tuple(reader, (size_t)code - OP_TUPLE1 + 1);
    case OP_TUPLE:
        return take_mark(reader, &count) && make_tuple(reader, count);
    case OP_EMPTY_LIST:
        return push(reader, PyList_New(0));
    case OP_EMPTY_DICT:
        return push(reader, PyDict_New());
    case OP_APPEND:
        return fill(reader, 1, false);
    case OP_SET_ITEM:
        return fill(reader, 2, true);
    case OP_APPENDS:
    case OP_SET_ITEMS:
        return take_mark(reader, &count) && fill(reader, count, code == OP_SET_ITEMS);
    case OP_MARK:
        if (reader->mark_count == MARKS) {
            return false;
        }
        reader->marks[reader->mark_count++] = reader->height;
        return true;
    case OP_MEMOIZE:
        if (reader->memo_count == MEMO_SIZE || count_above_mark(reader) == 0) {
            return false;
        }
        reader->memo[reader->memo_count++] = Py_NewRef(reader->stack[reader->height - 1]);
        return true;
    case OP_GET:
        return take_number(reader, 1, &number) && number < reader->memo_count &&
               push(reader, Py_NewRef(reader->memo[number]));
    default:
        return false;
    }
}

static bool read_opening(Reader *reader)
{
    uint64_t number;
    if (!take_number(reader, 2, &number) || number != (5 << 8 | OP_PROTOCOL) || reader->left == 0) {
        return false;
    }
    return (uint8_t)*reader->next != OP_FRAME ||
           (take(reader, 1) && take_number(reader, 8, &number) && number == reader->left);
}

PyObject *load_plain(const char *bytes, size_t size)
{
    Reader reader;
    reader.next = bytes;
    reader.left = size;
    reader.height = 0;
    reader.mark_count = 0;
    reader.memo_count = 0;
    bool going = size <= LONGEST_PICKLE && read_opening(&reader);
    while (going && reader.left > 1) {
        going = obey(&reader, (uint8_t)*take(&reader, 1));
    }
    PyObject *object = NULL;
    if (going && reader.left == 1 && *reader.next == OP_STOP && reader.height == 1 &&
        reader.mark_count == 0) {
        object = reader.stack[--reader.height];
    } else {
        PyErr_Clear();
    }
    drop_above(&reader, 0);
    while (reader.memo_count > 0) {
        Py_DECREF(reader.memo[--reader.memo_count]);
    }
    return object;
}
