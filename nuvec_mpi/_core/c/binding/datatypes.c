/* The datatype in a buffer spec, and the memory that items of a type with gaps lie in. */
#include "binding.h"

bool is_datatype(PyObject *object)
{
    return PyObject_TypeCheck(object, (PyTypeObject *)shared.datatype_class);
}

/* Return NULL if the bytes are not a map. Only their size is checked, since we have made them. */
static const TypeMap *as_type_map(PyObject *bytes)
{
    if (!PyBytes_CheckExact(bytes) || (size_t)Py_SIZE(bytes) < sizeof(TypeMap)) {
        return NULL;
    }
    const TypeMap *map = (const TypeMap *)(const void *)PyBytes_AsString(bytes);
    return (size_t)Py_SIZE(bytes) == sizeof *map + (map->run_count + 1) * sizeof(Run) ? map : NULL;
}

/* This takes over the reference. */
static int hold_map(Hold *hold, PyObject *bytes)
{
    if (hold->maps == NULL) {
        hold->maps = bytes;
        return 0;
    }
    if (!PyList_CheckExact(hold->maps)) {
        PyObject *first = hold->maps;
        hold->maps = PyList_New(0);
        append_new(&hold->maps, first);
    }
    append_new(&hold->maps, bytes);
    return hold->maps == NULL ? -1 : 0;
}

static int read_type_map(PyObject *state, Hold *hold, ItemType *type)
{
    PyObject *bytes = PyObject_GetAttr(state, shared.name_type_map);
    if (bytes == Py_None) {
        Py_DECREF(bytes);
        bytes = PyObject_CallFunctionObjArgs(shared.type_map_of, state, NULL);
    }
    if (bytes == NULL) {
        return -1;
    }
    type->map = as_type_map(bytes);
    return hold_map(hold, bytes) < 0 ? -1 : type->map != NULL;
}

int read_datatype(PyObject *datatype, Buffer *buffer, ItemType *type)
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
    type->map = NULL;
    if (state != NULL && state != Py_None) {
        outcome = take_traits(PyObject_GetAttr(state, shared.name_traits), &type->traits);
        if (outcome == UNUSUAL && buffer->may_have_gaps) {
            outcome = read_type_map(state, &buffer->hold, type);
        }
    }
    Py_XDECREF(state);
    return outcome;
}

int read_mapped(PyObject *mapped, bool writable, Data *data)
{
    PyObject *view;
    long long offset;
    Py_ssize_t count;
    PyObject *bytes;
    Data memory;
    if (!PyArg_ParseTuple(mapped, "OLnS", &view, &offset, &count, &bytes) ||
        read_bytes(view, writable, &memory) < 0) {
        return -1;
    }
    const TypeMap *map = as_type_map(bytes);
    if (map == NULL || count < 0 || !data_map(data, &memory, offset, map, (size_t)count)) {
        PyErr_SetString(PyExc_ValueError, "the items of the type map are not all in its memory");
        return -1;
    }
    return 0;
}
