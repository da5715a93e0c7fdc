/* What stands in for a method of mpi4py, and tells the recorder where the program calls it.
 *
 * A wrapper in Python would cost as much again as all of the recording. So the one that keeps the
 * method's deadline is called only when no watcher does that.
 */
#include "recorder_binding.h"

#include <structmember.h>

/* It owns its references, and lasts as long as mpi4py's class does. */
typedef struct {
    PyObject_HEAD PyObject *attributes, *name, *method, *timed, *on_error, *ops;
    double seconds;
    /* For a reduction of objects: its kind, and whether it has a root. Else 0. */
    int kind, has_root;
} RecordedMethod;

static PyObject *bound_method_type, *handle_name;

/* Return a borrowed argument, or NULL if it is not given. */
static PyObject *argument(PyObject *args, PyObject *keywords, Py_ssize_t place, const char *name)
{
    if (place < PyTuple_Size(args)) {
        return PyTuple_GetItem(args, place);
    }
    return keywords ? PyDict_GetItemString(keywords, name) : NULL;
}

/* Return a reduction's kind, op and root, as `encode` in `_engine/signature.py` does. */
static int64_t encode_reduction(const RecordedMethod *self, PyObject *args, PyObject *keywords)
{
    PyObject *op = argument(args, keywords, 2, "op");
    Py_ssize_t place = 0, count = PyTuple_Size(self->ops) - 1;
    op = op ? op : PyTuple_GetItem(self->ops, count);
    while (place < count && PyTuple_GetItem(self->ops, place) != op) {
        place++;
    }
    int64_t root = -1;
    if (self->has_root) {
        PyObject *given = argument(args, keywords, 3, "root");
        root = given ? PyLong_AsLong(given) & INT32_MAX : 0;
        PyErr_Clear(); /* the method will say what is wrong */
    }
    return self->kind | (place + 1) << 8 | (root + 1) << 16;
}

/* Return the handle of the communicator that a method is called on, or 0. */
static Word communicator_of(PyObject *args)
{
    PyObject *comm = PyTuple_Size(args) > 0 ? PyTuple_GetItem(args, 0) : NULL;
    PyObject *handle = comm ? PyObject_GetAttr(comm, handle_name) : NULL;
    Word word = handle ? as_handle((Word)PyLong_AsVoidPtr(handle)) : 0;
    Py_XDECREF(handle);
    PyErr_Clear();
    return word;
}

/* Count a reduction. Return whether it is known not to be the first on its communicator. */
static bool count_reduction(Word comm, int64_t code)
{
    PyThreadState *saved = recorder.library.check ? PyEval_SaveThread() : NULL;
    bool is_repeated = record_reduction(comm, code);
    if (saved != NULL) {
        PyEval_RestoreThread(saved);
    }
    return is_repeated;
}

/* Tell Python of the exception that is set, and leave that as it is. */
static void report_error(const RecordedMethod *self)
{
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    Py_XDECREF(PyObject_CallFunctionObjArgs(self->on_error, self->name, kind, NULL));
    PyErr_Restore(kind, error, traceback);
}

static PyObject *call_method(PyObject *object, PyObject *args, PyObject *keywords)
{
    RecordedMethod *self = (RecordedMethod *)object;
    if (recorder.record == NULL) {
        return PyObject_Call(self->timed, args, keywords);
    }
    Caller *caller = this_caller();
    ThreadRecord *thread = caller->record;
    bool is_watched = recorder.record->watched, is_outermost = caller->depth == 0;
    Word reduced_on = 0;
    if (is_outermost) {
        double limit = self->seconds;
        int64_t site = site_of_method(self->name, &limit);
        if (thread->method == 0) {
            trace_begin(caller, site);
        }
        caller_begin(caller, site, limit);
    }
    thread->method++;
    if (is_outermost && self->kind != 0) {
        /* The first one waits with the GIL held, so only `timed` could end it without a watcher. */
        reduced_on = communicator_of(args);
        is_watched &=
            reduced_on && count_reduction(reduced_on, encode_reduction(self, args, keywords));
    }
    PyObject *result = PyObject_Call(is_watched ? self->method : self->timed, args, keywords);
    if (recorder.record == NULL) { /* a callback has forked */
        return result;
    }
    if (result == NULL && self->on_error != Py_None) {
        record_failed_reduction(reduced_on);
        report_error(self);
    }
    if (--thread->method == 0 && is_outermost) {
        trace_end(caller);
    }
    return result;
}

static PyObject *bind_method(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(owner))
{
    if (instance == NULL || instance == Py_None) {
        return Py_NewRef(self);
    }
    return PyObject_CallFunctionObjArgs(bound_method_type, self, instance, NULL);
}

/* It is pickled by name, as a function is. */
static PyObject *reduce_method(PyObject *self, PyObject *Py_UNUSED(unused))
{
    return PyObject_GetAttrString(self, "__qualname__");
}

static PyMemberDef members[] = {
    {"__dictoffset__", T_PYSSIZET, offsetof(RecordedMethod, attributes), READONLY, NULL},
    {0},
};
static PyGetSetDef properties[] = {
    PROPERTY("__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict),
    {0},
};
static PyMethodDef methods[] = {METHOD("__reduce__", reduce_method, METH_NOARGS), {0}};

static PyType_Slot slots[] = {
    SLOT(Py_tp_call, call_method), SLOT(Py_tp_descr_get, bind_method), {Py_tp_members, members},
    {Py_tp_getset, properties},    {Py_tp_methods, methods},           {0},
};

static PyType_Spec spec = {
    .name = "nuvec_mpi._core._compiled.RecordedMethod",
    .basicsize = sizeof(RecordedMethod),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_METHOD_DESCRIPTOR | Py_TPFLAGS_IMMUTABLETYPE |
             Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};

static PyTypeObject *recorded_method_type(void)
{
    static PyObject *type;
    if (type == NULL) {
        PyObject *types = PyImport_ImportModule("types");
        bound_method_type = types ? PyObject_GetAttrString(types, "MethodType") : NULL;
        handle_name = bound_method_type ? PyUnicode_InternFromString("handle") : NULL;
        type = handle_name ? PyType_FromSpec(&spec) : NULL;
        Py_XDECREF(types);
    }
    return (PyTypeObject *)type;
}

PyObject *recorder_wrap(PyObject *Py_UNUSED(module), PyObject *args)
{
    RecordedMethod given = {0};
    if (!PyArg_ParseTuple(args, "UOOdO(ipO!)", &given.name, &given.method, &given.timed,
                          &given.seconds, &given.on_error, &given.kind, &given.has_root,
                          &PyTuple_Type, &given.ops)) {
        return NULL;
    }
    if (given.kind != 0 && PyTuple_Size(given.ops) == 0) {
        return PyErr_Format(PyExc_ValueError, "a reduction needs a default op");
    }
    PyTypeObject *type = recorded_method_type();
    RecordedMethod *self = type ? (RecordedMethod *)PyType_GenericAlloc(type, 0) : NULL;
    if (self != NULL) {
        self->name = Py_NewRef(given.name);
        self->method = Py_NewRef(given.method);
        self->timed = Py_NewRef(given.timed);
        self->on_error = Py_NewRef(given.on_error);
        self->ops = Py_NewRef(given.ops);
        self->seconds = given.seconds;
        self->kind = given.kind;
        self->has_root = given.has_root;
    }
    return (PyObject *)self;
}
