/* The memory and the item type of an array, or of another object that exports a buffer. */
#include "binding.h"

enum {
    C_ORDER = 1,
    KNOWN_DTYPES = 32
};

/* The start of numpy's array, which is the same in all its releases. Reading it takes a tenth of
 * the time of the buffer protocol. `recognize_array` checks it on the first array that it meets. */
typedef struct {
    PyObject ob_base;
    char *data;
    int dimension_count;
    Py_ssize_t *dimensions;
    Py_ssize_t *strides;
    PyObject *base;
    PyObject *dtype;
    int flags;
} Array;

enum {
    ARRAY_CONTIGUOUS = 0x1,
    ARRAY_WRITABLE = 0x400
};
#define ARRAY_WARNS_ON_WRITE (1u << 31)

static _Atomic(PyTypeObject *) array_type;

/* Each owns its dtype. */
static struct {
    PyObject *dtype;
    uint64_t traits;
} known_dtypes[KNOWN_DTYPES];

int unusual_unless_interrupted(void)
{
    if (PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_ValueError) ||
        PyErr_ExceptionMatches(PyExc_BufferError) || PyErr_ExceptionMatches(PyExc_OverflowError)) {
        PyErr_Clear();
        return UNUSUAL;
    }
    return -1;
}

int take_traits(PyObject *number, uint64_t *traits)
{
    if (number == NULL) {
        return -1;
    }
    long long value = PyLong_AsLongLong(number);
    Py_DECREF(number);
    *traits = value < 0 ? 0 : (uint64_t)value;
    return value == -1 && PyErr_Occurred() ? -1 : unit_of(*traits) > 0;
}

static int traits_of_dtype(PyObject *dtype, uint64_t *traits)
{
    size_t place = hash_of(0, (uintptr_t)dtype, 0) % KNOWN_DTYPES;
    LOCK_CACHES();
    bool is_known = known_dtypes[place].dtype == dtype;
    *traits = known_dtypes[place].traits;
    UNLOCK_CACHES();
    if (is_known) {
        return unit_of(*traits) > 0;
    }
    Py_INCREF(dtype);
    int outcome =
        take_traits(PyObject_CallFunctionObjArgs(shared.traits_of_dtype, dtype, NULL), traits);
    if (outcome >= 0) {
        LOCK_CACHES();
        PyObject *evicted = known_dtypes[place].dtype;
        known_dtypes[place].dtype = dtype;
        known_dtypes[place].traits = *traits;
        UNLOCK_CACHES();
        dtype = evicted;
    }
    Py_XDECREF(dtype);
    return outcome;
}

static uint8_t order_of(const Py_ssize_t *dimensions, int count)
{
    int long_axes = 0;
    for (int axis = 0; axis < count && count > 1; axis++) {
        long_axes += dimensions[axis] != 1;
    }
    return long_axes > 1 ? C_ORDER : 0;
}

static int read_array(PyObject *object, bool writable, Buffer *buffer, uint64_t *traits)
{
    const Array *array = (const Array *)object;
    PyObject *dtype = array->dtype;
    int outcome = traits_of_dtype(dtype, traits);
    if (outcome != USUAL) {
        return outcome;
    }
    unsigned flags = (unsigned)array->flags;
    if (array->dtype != dtype || !(flags & ARRAY_CONTIGUOUS) ||
        (writable && (flags & (ARRAY_WRITABLE | ARRAY_WARNS_ON_WRITE)) != ARRAY_WRITABLE)) {
        return UNUSUAL;
    }
    size_t size = unit_of(*traits);
    for (int axis = 0; axis < array->dimension_count; axis++) {
        size *= (size_t)array->dimensions[axis];
    }
    buffer->data = data_at(array->data, size);
    buffer->order = order_of(array->dimensions, array->dimension_count);
    buffer->hold.object = Py_NewRef(object);
    return USUAL;
}

/* Remember the type of an exporter if it is numpy's array, and its fields are where we look. */
static void recognize_array(PyObject *object, const Py_buffer *view)
{
    PyObject *numpy = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy");
    PyObject *type = numpy ? PyObject_GetAttrString(numpy, "ndarray") : NULL;
    PyObject *dtype =
        type == (PyObject *)Py_TYPE(object) ? PyObject_GetAttrString(object, "dtype") : NULL;
    const Array *array = (const Array *)object;
    if (dtype != NULL && array->dtype == dtype && array->data == view->buf &&
        array->dimension_count == view->ndim && array->flags & ARRAY_CONTIGUOUS) {
        array_type = (PyTypeObject *)Py_NewRef(type);
    }
    PyErr_Clear();
    Py_XDECREF(dtype);
    Py_XDECREF(type);
}

static int read_exporter(PyObject *object, bool writable, Buffer *buffer, uint64_t *traits)
{
    Py_buffer *view = &buffer->hold.view;
    if (!PyObject_CheckBuffer(object)) {
        return UNUSUAL;
    }
    if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO) < 0) {
        view->obj = NULL;
        return unusual_unless_interrupted();
    }
    if ((writable && view->readonly) || !PyBuffer_IsContiguous(view, 'C')) {
        return UNUSUAL;
    }
    const char *format = view->format ? view->format : "B";
    bool is_plain =
        PyBytes_CheckExact(object) || PyByteArray_CheckExact(object) || PyMemoryView_Check(object);
    if (!is_plain && array_type == NULL) {
        recognize_array(object, view);
    }
    /* numpy has bytes of its own, and some of its scalars pass for bytes. */
    if (format[0] == '\0' || format[1] != '\0' ||
        (format[0] == 'B' && !is_plain && PyObject_HasAttrString(object, "dtype"))) {
        return UNUSUAL;
    }
    int outcome = take_traits(PySequence_GetItem(shared.format_traits, (uint8_t)format[0]), traits);
    if (outcome == USUAL && unit_of(*traits) != (size_t)view->itemsize) {
        return UNUSUAL;
    }
    buffer->data = data_at(view->buf, (size_t)view->len);
    buffer->order = view->shape ? order_of(view->shape, view->ndim) : 0;
    return outcome;
}

bool is_array(PyObject *object)
{
    return Py_TYPE(object) == array_type;
}

int read_object(PyObject *object, bool writable, Buffer *buffer, uint64_t *traits)
{
    return is_array(object) ? read_array(object, writable, buffer, traits)
                            : read_exporter(object, writable, buffer, traits);
}

int read_enclosing(const Buffer *buffer, bool writable, Data *memory)
{
    PyObject *slice = buffer->hold.object;
    PyObject *base = slice != NULL && is_array(slice) ? ((const Array *)slice)->base : NULL;
    if (base == NULL || !is_array(base)) {
        return UNUSUAL;
    }
    Buffer outer;
    uint64_t traits;
    buffer_init(&outer);
    int outcome = read_array(base, writable, &outer, &traits);
    *memory = outer.data;
    buffer_release(&outer);
    return outcome;
}

int read_size_in_array(PyObject *numbers, size_t at, size_t count, size_t *size)
{
    const Array *array = (const Array *)numbers;
    enum {
        INT32 = 3,
        INT64 = 4
    };
    uint64_t traits;
    PyObject *dtype = array->dtype;
    int outcome = traits_of_dtype(dtype, &traits);
    if (outcome != USUAL || array->dtype != dtype || array->dimension_count != 1 ||
        (size_t)array->dimensions[0] != count) {
        return outcome < 0 ? -1 : UNUSUAL;
    }
    const char *place = array->data + (Py_ssize_t)at * array->strides[0];
    int64_t value = -1;
    if (scalar_of(traits) == INT64 && unit_of(traits) == sizeof(int64_t)) {
        memcpy(&value, place, sizeof value);
    } else if (scalar_of(traits) == INT32 && unit_of(traits) == sizeof(int32_t)) {
        int32_t narrow;
        memcpy(&narrow, place, sizeof narrow);
        value = narrow;
    }
    *size = (size_t)value;
    return value >= 0;
}

int read_view(PyObject *view, bool writable, Buffer *buffer)
{
    Py_buffer *export = &buffer->hold.view;
    if (PyObject_GetBuffer(view, export, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE) < 0) {
        export->obj = NULL;
        return -1;
    }
    buffer->data = data_at(export->buf, (size_t)export->len);
    return 0;
}
