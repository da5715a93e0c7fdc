/* The usual buffer specs: contiguous memory, with items of any committed type. Python reads all
 * others, and reports every mistake, so whatever is odd here is only called unusual. */
#include "binding.h"

enum {
    IGNORED,
    EQUAL,
    VECTOR,
    COUNTED,
    TYPED
};
/* The scalar code of records that have gaps. */
enum {
    PADDED = 31
};

void hold_release(Hold *hold)
{
    if (hold->view.obj != NULL) {
        PyBuffer_Release(&hold->view);
    }
    Py_CLEAR(hold->object);
    Py_CLEAR(hold->maps);
}

void buffer_init(Buffer *buffer)
{
    buffer->data = (Data){0};
    buffer->element = 0;
    buffer->order = 0;
    buffer->may_have_gaps = false;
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
    } else if (items[COUNT] &&
               (form == TYPED || is_datatype(items[COUNT]) || PyUnicode_Check(items[COUNT]))) {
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
    return items[OBJECT] != NULL && (form != TYPED || length != 3 || pair != NULL);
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

/* The same for any type, from an offset in bytes on. */
static int place_at(Block *block, const Buffer *whole, const ItemType *type, int64_t offset,
                    size_t count)
{
    const Data *memory = &whole->data;
    int64_t extent = type->map ? type->map->extent : (int64_t)unit_of(type->traits);
    int outcome = UNUSUAL;
    if (type->map != NULL) {
        *block = (Block){.element = count ? type->map->element : 0};
        outcome = data_map(&block->data, memory, offset, type->map, count);
    } else if ((size_t)offset < memory->size) {
        Data rest = data_slice(memory, (size_t)offset, memory->size - (size_t)offset);
        outcome = place_block(block, &rest, type->traits, 0, count);
    }
    size_t covered;
    bool is_whole = offset == 0 && count > 0 && !__builtin_mul_overflow(count, extent, &covered) &&
                    covered == memory->size;
    block->order = is_whole ? whole->order : 0;
    return outcome;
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

/* Read the offset and the count of a BufSpecB of `count` blocks, for a type that has a map. */
static int read_range(size_t size, PyObject *items[ITEMS], int64_t extent, size_t count,
                      size_t *offset, size_t *each)
{
    size_t first = 0;
    int outcome = items[DISPLACEMENT] ? read_size(items[DISPLACEMENT], &first) : USUAL;
    if (outcome != USUAL || (extent <= 0 && (first > 0 || items[COUNT] == NULL)) ||
        __builtin_mul_overflow(first, extent, offset) || *offset > size) {
        return outcome < 0 ? -1 : UNUSUAL;
    }
    if (items[COUNT] != NULL) {
        return read_size(items[COUNT], each);
    }
    *each = (size - *offset) / (size_t)extent / count;
    return *each * count * (size_t)extent == size - *offset;
}

/* As in C, a slice may only mark where a type with gaps starts in a larger array. */
static int widen(Buffer *whole, bool writable, const TypeMap *map, size_t *offset)
{
    Data outer;
    bool has_gaps = !map->dense || map->low != 0 || map->extent != (int64_t)map->size;
    int outcome = has_gaps ? read_enclosing(whole, writable, &outer) : UNUSUAL;
    if (outcome == USUAL) {
        *offset += (uintptr_t)whole->data.base - (uintptr_t)outer.base;
        whole->data = outer;
        whole->order = 0;
    }
    return outcome;
}

static int cut_equally_by_map(Buffer *whole, bool writable, PyObject *items[ITEMS],
                              const ItemType *type, Block *blocks, size_t count)
{
    size_t offset = 0;
    size_t each = 0;
    size_t total = 0;
    int outcome = read_range(whole->data.size, items, type->map->extent, count, &offset, &each);
    if (outcome != USUAL || __builtin_mul_overflow(each, count, &total)) {
        return outcome < 0 ? -1 : UNUSUAL;
    }
    Block all;
    outcome = place_at(&all, whole, type, (int64_t)offset, total);
    if (outcome == UNUSUAL && (outcome = widen(whole, writable, type->map, &offset)) == USUAL) {
        outcome = place_at(&all, whole, type, (int64_t)offset, total);
    }
    for (size_t at = 0; at < count && outcome == USUAL; at++) {
        int64_t start = (int64_t)offset + (int64_t)(at * each) * type->map->extent;
        outcome = place_at(&blocks[at], whole, type, start, each);
        blocks[at].order = all.order;
    }
    whole->data = all.data;
    whole->element = all.element;
    whole->order = all.order;
    return outcome;
}

/* Without displacements, the blocks follow each other. Return their end in `next`. */
static int cut_by_counts(const Buffer *whole, PyObject *counts, PyObject *displacements,
                         const ItemType *type, Block *blocks, size_t count, size_t *next)
{
    int outcome = USUAL;
    for (size_t at = 0; at < count && outcome == USUAL; at++) {
        size_t size = 0;
        outcome = read_size_in(counts, at, count, &size);
        if (outcome == USUAL && displacements != NULL) {
            outcome = read_size_in(displacements, at, count, next);
        }
        int64_t offset;
        if (outcome == USUAL && type->map == NULL) {
            outcome = place_block(&blocks[at], &whole->data, type->traits, *next, size);
        } else if (outcome == USUAL) {
            outcome = !__builtin_mul_overflow(*next, type->map->extent, &offset) &&
                      place_at(&blocks[at], whole, type, offset, size);
        }
        *next += size;
    }
    return outcome;
}

static int cut(Buffer *whole, bool writable, PyObject *items[ITEMS], int form, PyObject *counts,
               const ItemType *type, Block *blocks, size_t count)
{
    size_t end = 0;
    if (form == EQUAL || (form == VECTOR && items[COUNT] == NULL && items[DISPLACEMENT] == NULL)) {
        whole->order = form == EQUAL ? whole->order : 0;
        return type->map ? cut_equally_by_map(whole, writable, items, type, blocks, count)
                         : cut_equally(whole, items, type->traits, blocks, count);
    }
    if (form == VECTOR) {
        return items[COUNT] == NULL ? UNUSUAL
                                    : cut_by_counts(whole, items[COUNT], items[DISPLACEMENT], type,
                                                    blocks, count, &end);
    }
    size_t total = 0;
    int outcome = type->map ? UNUSUAL : narrow(whole, items, type->traits, 1, &total);
    if (outcome == USUAL) {
        outcome = cut_by_counts(whole, counts, NULL, type, blocks, count, &end);
    }
    return outcome == USUAL ? end == total : outcome;
}

/* Read block `at` of a BufSpecW. Without counts, it has one item and no displacement. */
static int place_typed(Buffer *whole, PyObject *items[ITEMS], size_t at, size_t count, Block *block)
{
    size_t size = 1;
    size_t offset = 0;
    int outcome = items[COUNT] ? read_size_in(items[COUNT], at, count, &size) : USUAL;
    if (outcome == USUAL && items[COUNT] != NULL) {
        outcome = read_size_in(items[DISPLACEMENT], at, count, &offset);
    }
    PyObject *datatype = outcome == USUAL && (size_t)Py_SIZE(items[DATATYPE]) == count
                             ? item_of(items[DATATYPE], (Py_ssize_t)at)
                             : NULL;
    ItemType type;
    if (datatype == NULL || !is_datatype(datatype)) {
        outcome = outcome < 0 ? -1 : UNUSUAL;
    } else if (size > 0 && (outcome = read_datatype(datatype, whole, &type)) == USUAL) {
        outcome = place_at(block, whole, &type, (int64_t)offset, size);
    }
    Py_XDECREF(datatype);
    return outcome;
}

static int cut_by_types(Buffer *whole, PyObject *items[ITEMS], Block *blocks, size_t count)
{
    int outcome = items[DATATYPE] != NULL && is_spec_list(items[DATATYPE]) &&
                  (items[COUNT] == NULL) == (items[DISPLACEMENT] == NULL);
    for (size_t at = 0; at < count && outcome == USUAL; at++) {
        outcome = place_typed(whole, items, at, count, &blocks[at]);
    }
    return outcome;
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
    if (outcome == USUAL && form == TYPED) {
        outcome = cut_by_types(whole, items, blocks, count);
    } else if (outcome == USUAL) {
        ItemType type = {*traits, NULL};
        outcome = items[DATATYPE] ? read_datatype(items[DATATYPE], whole, &type)
                                  : scalar_of(type.traits) != PADDED;
        *traits = type.traits;
        if (outcome == USUAL) {
            outcome = cut(whole, writable, items, form, counts, &type, blocks, count);
        }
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
    buffer->may_have_gaps = true;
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
        (PyTuple_Check(view) ? read_mapped(view, writable, &buffer->data)
                             : read_view(view, writable, buffer)) < 0;
    if (!failed && PyTuple_Check(view)) {
        buffer->hold.object = Py_NewRef(view);
    }
    if (!failed && staging != Py_None) {
        buffer->staging = Py_NewRef(staging);
    }
    Py_XDECREF(placed);
    return failed ? -1 : 0;
}
