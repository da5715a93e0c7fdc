/* Payloads, which are bytes or lists of memoryviews, as the core's data and back. */
#include "binding.h"

/* Memory that a message has arrived in, which Python takes over without a copy. */
typedef struct {
    PyObject ob_base;
    char *base;
    size_t size;
} MemoryObject;

static void memory_dealloc(MemoryObject *self)
{
    free(self->base);
    free_object(self);
}

static int memory_get_buffer(MemoryObject *self, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, (PyObject *)self, self->base, (Py_ssize_t)self->size, 0, flags);
}

static PyType_Slot memory_slots[] = {
    SLOT(Py_tp_dealloc, memory_dealloc),
    SLOT(Py_bf_getbuffer, memory_get_buffer),
    {0},
};

PyType_Spec memory_spec = {
    .name = "nuvec_mpi._core._compiled.Memory",
    .basicsize = sizeof(MemoryObject),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = memory_slots,
};

/* If this takes the memory over, it sets `*base` to NULL. */
static PyObject *view_that_owns(char **base, size_t size)
{
    MemoryObject *memory = PyObject_New(MemoryObject, shared.memory_type);
    if (memory == NULL) {
        return NULL;
    }
    memory->base = *base;
    memory->size = size;
    *base = NULL;
    PyObject *view = PyMemoryView_FromObject((PyObject *)memory);
    Py_DECREF(memory);
    return view;
}

static PyObject *list_of_parts(Data *data)
{
    PyObject *list = PyList_New(0);
    for (size_t at = 0; list != NULL && at < data->count; at++) {
        append_new(&list, view_that_owns(&data->parts[at].base, data->parts[at].size));
    }
    return list;
}

PyObject *make_payload(Data *data)
{
    PyObject *payload;
    if (data->parts != NULL) {
        payload = list_of_parts(data);
    } else if (data->size > EAGER_LIMIT) {
        payload = view_that_owns(&data->base, data->size);
    } else {
        payload = PyBytes_FromStringAndSize(data->base, (Py_ssize_t)data->size);
    }
    data_clear(data);
    return payload;
}

int read_bytes(PyObject *object, bool writable, Data *data)
{
    if (PyBytes_CheckExact(object) && !writable) {
        *data = data_at(PyBytes_AsString(object), (size_t)Py_SIZE(object));
        return 0;
    }
    if (!PyMemoryView_Check(object)) {
        PyErr_SetString(PyExc_TypeError, "expected bytes or a memoryview");
        return -1;
    }
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE) < 0) {
        return -1;
    }
    *data = data_at(view.buf, (size_t)view.len);
    PyBuffer_Release(&view);
    return 0;
}

static int read_parts(PyObject *tuple, Part *parts, Data *data)
{
    *data = (Data){.parts = parts, .count = (size_t)Py_SIZE(tuple)};
    for (size_t at = 0; at < data->count; at++) {
        Data part;
        if (read_bytes(PyTuple_GetItem(tuple, (Py_ssize_t)at), false, &part) < 0) {
            return -1;
        }
        parts[at] = (Part){part.base, part.size, data->size};
        data->size += part.size;
    }
    return 0;
}

/* Return a tuple of the payloads, in which each list has become a tuple. */
static PyObject *freeze(PyObject *payloads, size_t *part_count, bool *has_lists)
{
    PyObject *given = PySequence_Tuple(payloads);
    for (Py_ssize_t at = 0; given != NULL && at < Py_SIZE(given); at++) {
        PyObject *payload = PyTuple_GetItem(given, at);
        *has_lists |= PyList_Check(payload) || PyTuple_Check(payload);
    }
    if (given == NULL || !*has_lists) {
        return given;
    }
    PyObject *frozen = PyTuple_New(Py_SIZE(given));
    for (Py_ssize_t at = 0; frozen != NULL && at < Py_SIZE(given); at++) {
        PyObject *payload = PyTuple_GetItem(given, at);
        payload = PyList_Check(payload) ? PyList_AsTuple(payload) : Py_NewRef(payload);
        *part_count += payload != NULL && PyTuple_Check(payload) ? (size_t)Py_SIZE(payload) : 0;
        if (payload == NULL || PyTuple_SetItem(frozen, at, payload) < 0) {
            Py_CLEAR(frozen);
        }
    }
    Py_DECREF(given);
    return frozen;
}

PyObject *read_payloads(PyObject *payloads, size_t count, Block *blocks, Part **parts)
{
    size_t part_count = 0;
    bool has_lists = false;
    PyObject *kept = freeze(payloads, &part_count, &has_lists);
    if (kept != NULL && (size_t)Py_SIZE(kept) != count) {
        Py_DECREF(kept);
        PyErr_SetString(PyExc_ValueError, "the schedule has another number of sources");
        return NULL;
    }
    if (kept != NULL && has_lists && (*parts = calloc(part_count + 1, sizeof(Part))) == NULL) {
        Py_DECREF(kept);
        return PyErr_NoMemory();
    }
    for (size_t at = 0, used = 0; kept != NULL && at < count; at++) {
        PyObject *payload = PyTuple_GetItem(kept, (Py_ssize_t)at);
        Data *data = &blocks[at].data;
        if ((PyTuple_Check(payload) ? read_parts(payload, *parts + used, data)
                                    : read_bytes(payload, false, data)) < 0) {
            Py_CLEAR(kept);
        }
        used += data->count;
    }
    return kept;
}

int read_payload(PyObject *payload, Buffer *buffer)
{
    if (PyBytes_CheckExact(payload)) {
        buffer->hold.object = Py_NewRef(payload);
        return read_bytes(payload, false, &buffer->data);
    }
    if (!PyList_Check(payload)) {
        return read_view(payload, false, buffer);
    }
    Block block = {0};
    PyObject *alone = PyTuple_Pack(1, payload);
    buffer->hold.object = alone ? read_payloads(alone, 1, &block, &buffer->parts) : NULL;
    Py_XDECREF(alone);
    buffer->data = block.data;
    return buffer->hold.object == NULL ? -1 : 0;
}
