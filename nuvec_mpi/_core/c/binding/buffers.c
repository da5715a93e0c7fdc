/* The usual buffer specs: contiguous memory of a type that needs no packing. Python reads all
 * others, and reports every mistake, so whatever is odd here is only called unusual. */
#include "binding.h"

enum {
    IGNORED,
    EQUAL,
    VECTOR,
    COUNTED
};
void hold_release(Hold *hold)
{
    if (hold->view.obj != NULL) {
        PyBuffer_Release(&hold->view);
    }
    Py_CLEAR(hold->object);
}

void buffer_init(Buffer *buffer)
{
    buffer->data = (Data){0};
    buffer->element = 0;
    buffer->order = 0;
    buffer->staging = NULL;
    buffer->parts = NULL;
    hold_init(&buffer->hold);
}

void buffer_release(Buffer *buffer)
{
    hold_release(&buffer->hold);
    Py_CLEAR(buffer->staging);
    if (buffer->parts != NULL) {
        free(buffer->parts);
        buffer->parts = NULL;
    }
}

static bool is_spec_list(PyObject *spec)
{
    return PyList_CheckExact(spec) || PyTuple_CheckExact(spec);
}

bool is_in_place(PyObject *spec)
{
    if (!is_spec_list(spec) || Py_SIZE(spec) == 0) {
        return spec == shared.in_place || spec == Py_None;
    }
    PyObject *first = PyList_CheckExact(spec) ? PyList_GetItem(spec, 0) : PyTuple_GetItem(spec, 0);
    return first == shared.in_place;
}

static bool is_datatype(PyObject *object)
{
    return PyObject_TypeCheck(object, (PyTypeObject *)shared.datatype_class);
}

static int read_datatype(PyObject *datatype, uint64_t *traits)
{
    PyObject *state = NULL;
    if (is_datatype(datatype)) {
        if ((state = PyObject_GetAttr(datatype, shared.name_state)) == NULL) {
            return -1;
        }
    } else if (PyUnicode_CheckExact(datatype)) {
        state = Py_XNewRef(PyDict_GetItem(shared.type_codes, datatype));
    }
    int outcome = UNUSUAL;
    if (state != NULL && state != Py_None) {
        outcome = take_traits(PyObject_GetAttr(state, shared.name_traits), traits);
    }
    Py_XDECREF(state);
    return outcome;
}

/* A spec's items, each a new reference. Those that are absent or None are NULL. */
enum {
    OBJECT,
    COUNT,
    DISPLACEMENT,
    DATATYPE,
    ITEMS
};

static PyObject *item_of(PyObject *sequence, Py_ssize_t at)
{
#ifdef Py_GIL_DISABLED
    PyObject *item = PySequence_GetItem(sequence, at);
    PyErr_Clear();
#else
    PyObject *item = Py_XNewRef(PyList_CheckExact(sequence) ? PyList_GetItem(sequence, at)
                                                            : PyTuple_GetItem(sequence, at));
#endif
    if (item == Py_None) {
        Py_CLEAR(item);
    }
    return item;
}

static int split_spec(PyObject *spec, int form, PyObject *items[ITEMS])
{
    Py_ssize_t length = Py_SIZE(spec);
    if (length < 2 || length > ITEMS) {
        return UNUSUAL;
    }
    items[OBJECT] = item_of(spec, 0);
    items[COUNT] = item_of(spec, 1);
    if (length == ITEMS) {
        items[DISPLACEMENT] = item_of(spec, 2);
    }
    if (length > 2) {
        items[DATATYPE] = item_of(spec, length - 1);
    } else if (items[COUNT] && (is_datatype(items[COUNT]) || PyUnicode_Check(items[COUNT]))) {
        items[DATATYPE] = items[COUNT];
        items[COUNT] = NULL;
    }
    PyObject *pair = length < ITEMS ? items[COUNT] : NULL;
    if (pair != NULL && (PyTuple_Check(pair) || (form != VECTOR && PyList_Check(pair)))) {
        if (!is_spec_list(pair) || Py_SIZE(pair) != 2) {
            return UNUSUAL;
        }
        items[COUNT] = item_of(pair, 0);
        items[DISPLACEMENT] = item_of(pair, 1);
        Py_DECREF(pair);
    }
    return items[OBJECT] != NULL;
}

/* Read an integer that is not negative. */
static int read_size(PyObject *number, size_t *size)
{
    Py_ssize_t value = PyLong_CheckExact(number) ? PyLong_AsSsize_t(number)
                                                 : PyNumber_AsSsize_t(number, PyExc_OverflowError);
    if (value < 0) {
        return PyErr_Occurred() ? unusual_unless_interrupted() : UNUSUAL;
    }
    *size = (size_t)value;
    return USUAL;
}

/* Read item `at` of a sequence, which must have `count` of them. */
static int read_size_in(PyObject *numbers, size_t at, size_t count, size_t *size)
{
    if (is_array(numbers)) {
        return read_size_in_array(numbers, at, count, size);
    }
    if (!is_spec_list(numbers) || (size_t)Py_SIZE(numbers) != count) {
        return UNUSUAL;
    }
    PyObject *number = item_of(numbers, (Py_ssize_t)at);
    int outcome = number ? read_size(number, size) : UNUSUAL;
    Py_XDECREF(number);
    return outcome;
}

/* Point a block at `count` items from item `first` on, if the buffer has them. */
static int place_block(Block *block, const Data *memory, uint64_t traits, size_t first,
                       size_t count)
{
    size_t start;
    size_t size;
    if (__builtin_mul_overflow(first, unit_of(traits), &start) ||
        __builtin_mul_overflow(count, unit_of(traits), &size) || start > memory->size ||
        size > memory->size - start) {
        return UNUSUAL;
    }
    *block = (Block){.data = data_at(size ? memory->base + start : NULL, size),
                     .element = count ? (uint32_t)traits : 0};
    return USUAL;
}

/* Narrow a buffer to the items of a BufSpecB of `count` blocks, and return their number. */
static int narrow(Buffer *buffer, PyObject *items[ITEMS], uint64_t traits, size_t count,
                  size_t *each)
{
    size_t unit = unit_of(traits);
    size_t size = buffer->data.size;
    size_t available = size == unit ? 1 : size / unit;
    size_t first = 0;
    size_t total = 0;
    int outcome = items[DISPLACEMENT] ? read_size(items[DISPLACEMENT], &first) : USUAL;
    if (outcome == USUAL && items[COUNT] != NULL) {
        outcome = read_size(items[COUNT], each);
    } else if (outcome == USUAL) {
        *each = count == 1 ? available - first : (available - first) / count;
        outcome =
            available * unit == size && first <= available && *each * count == available - first;
    }
    Block block;
    if (outcome != USUAL || __builtin_mul_overflow(*each, count, &total) ||
        place_block(&block, &buffer->data, traits, first, total) != USUAL) {
        return outcome < 0 ? -1 : UNUSUAL;
    }
    buffer->order = block.data.size == size && size > 0 ? buffer->order : 0;
    buffer->data = block.data;
    buffer->element = block.element;
    return USUAL;
}

static int cut_equally(Buffer *whole, PyObject *items[ITEMS], uint64_t traits, Block *blocks,
                       size_t count)
{
    size_t each = 0;
    int outcome = narrow(whole, items, traits, count, &each);
    for (size_t at = 0; at < count && outcome == USUAL; at++) {
        outcome = place_block(&blocks[at], &whole->data, traits, at * each, each);
        blocks[at].order = whole->order;
    }
    return outcome;
}

/* Without displacements, the blocks follow each other. Return their end in `next`. */
static int cut_by_counts(const Buffer *whole, PyObject *counts, PyObject *displacements,
                         uint64_t traits, Block *blocks, size_t count, size_t *next)
{
    int outcome = USUAL;
    for (size_t at = 0; at < count && outcome == USUAL; at++) {
        size_t size = 0;
        outcome = read_size_in(counts, at, count, &size);
        if (outcome == USUAL && displacements != NULL) {
            outcome = read_size_in(displacements, at, count, next);
        }
        if (outcome == USUAL) {
            outcome = place_block(&blocks[at], &whole->data, traits, *next, size);
            *next += size;
        }
    }
    return outcome;
}

static int cut(Buffer *whole, PyObject *items[ITEMS], int form, PyObject *counts, uint64_t traits,
               Block *blocks, size_t count)
{
    size_t end = 0;
    if (form == EQUAL || (form == VECTOR && items[COUNT] == NULL && items[DISPLACEMENT] == NULL)) {
        whole->order = form == EQUAL ? whole->order : 0;
        return cut_equally(whole, items, traits, blocks, count);
    }
    if (form == VECTOR) {
        return items[COUNT] == NULL ? UNUSUAL
                                    : cut_by_counts(whole, items[COUNT], items[DISPLACEMENT],
                                                    traits, blocks, count, &end);
    }
    size_t total = 0;
    int outcome = narrow(whole, items, traits, 1, &total);
    if (outcome == USUAL) {
        outcome = cut_by_counts(whole, counts, NULL, traits, blocks, count, &end);
    }
    return outcome == USUAL ? end == total : outcome;
}

int usual_blocks(PyObject *spec, bool writable, int form, PyObject *counts, Block *blocks,
                 size_t count, uint64_t *traits, Buffer *whole)
{
    if (form == IGNORED || count == 0) {
        return form == IGNORED && count == 0;
    }
    PyObject *items[ITEMS] = {0};
    int outcome = USUAL;
    if (is_spec_list(spec)) {
        outcome = split_spec(spec, form, items);
    }
    if (outcome == USUAL) {
        outcome = read_object(items[OBJECT] ? items[OBJECT] : spec, writable, whole, traits);
    }
    if (outcome == USUAL && items[DATATYPE] != NULL) {
        outcome = read_datatype(items[DATATYPE], traits);
    }
    if (outcome == USUAL) {
        outcome = cut(whole, items, form, counts, *traits, blocks, count);
    }
    for (int at = 0; at < ITEMS; at++) {
        Py_XDECREF(items[at]);
    }
    return outcome;
}

int read_spec(PyObject *spec, bool writable, Buffer *buffer)
{
    Block block;
    uint64_t traits;
    int outcome = usual_blocks(spec, writable, EQUAL, NULL, &block, 1, &traits, buffer);
    if (outcome != UNUSUAL) {
        return outcome < 0 ? -1 : 0;
    }
    hold_release(&buffer->hold);
    PyObject *placed =
        PyObject_CallFunctionObjArgs(shared.place, spec, writable ? Py_True : Py_False, NULL);
    PyObject *view;
    PyObject *staging;
    bool failed =
        placed == NULL ||
        !PyArg_ParseTuple(placed, "OIbO", &view, &buffer->element, &buffer->order, &staging) ||
        read_view(view, writable, buffer) < 0;
    if (!failed && staging != Py_None) {
        buffer->staging = Py_NewRef(staging);
    }
    Py_XDECREF(placed);
    return failed ? -1 : 0;
}
