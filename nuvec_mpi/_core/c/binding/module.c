/* The module, and what it is told of the layers around it. */
#include "pickles.h"

#include <signal.h>

Shared shared;
#ifdef Py_GIL_DISABLED
pthread_mutex_t cache_mutex = PTHREAD_MUTEX_INITIALIZER;
#endif

int expect_arguments(Py_ssize_t given, Py_ssize_t wanted)
{
    if (given != wanted) {
        PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", wanted, given);
        return -1;
    }
    return 0;
}

int read_mode(PyObject *number, int *mode)
{
    long value = PyLong_AsLong(number);
    if (value < BLOCKING || value > PERSISTENT) {
        PyErr_Clear();
        PyErr_SetString(PyExc_ValueError, "there is no such mode");
        return -1;
    }
    *mode = (int)value;
    return 0;
}

int discard_result(PyObject *result)
{
    if (result == NULL) {
        return -1;
    }
    Py_DECREF(result);
    return 0;
}

void append_new(PyObject **list, PyObject *item)
{
    if (*list != NULL && (item == NULL || PyList_Append(*list, item) < 0)) {
        Py_CLEAR(*list);
    }
    Py_XDECREF(item);
}

void free_object(void *object)
{
    PyTypeObject *type = Py_TYPE((PyObject *)object);
    if (PyType_GetFlags(type) & Py_TPFLAGS_HAVE_GC) {
        PyObject_GC_Del(object);
    } else {
        PyObject_Free(object);
    }
    Py_DECREF((PyObject *)type);
}

/* This waits for the first endpoint, since the launcher loads the module only to see that it can.
 */
int load_support(void)
{
    const struct {
        const char *name;
        PyObject **place;
    } wanted[] = {
        {"CODEC_STANDARD", &shared.codec_standard.descriptor},
        {"CODEC_OBSERVER", &shared.codec_observer.descriptor},
        {"FRAME_BACK", &shared.frame_back.descriptor},
        {"FRAME_OFFSET", &shared.frame_offset.descriptor},
        {"get_frame", &shared.get_frame},
        {"traits_of_dtype", &shared.traits_of_dtype},
        {"FORMAT_TRAITS", &shared.format_traits},
        {"CODES", &shared.type_codes},
        {"TypeHandle", &shared.datatype_class},
        {"IN_PLACE", &shared.in_place},
        {"is_ours", &shared.is_ours},
        {"CODEC", &shared.codec},
        {"dump", &shared.dump},
        {"load", &shared.load},
        {"type_map_of", &shared.type_map_of},
        {"place_or_map", &shared.place},
    };
    /* These come first among the wanted. */
    Attribute *attributes[] = {&shared.codec_standard, &shared.codec_observer, &shared.frame_back,
                               &shared.frame_offset};
    if (shared.place != NULL) {
        return 0;
    }
    PyObject *support = PyImport_ImportModule("nuvec_mpi._core.support");
    bool failed = support == NULL;
    for (size_t at = 0; at < sizeof wanted / sizeof *wanted && !failed; at++) {
        PyObject *value = PyObject_GetAttrString(support, wanted[at].name);
        failed = value == NULL;
        *wanted[at].place = value ? value : *wanted[at].place;
        if (!failed && at < sizeof attributes / sizeof *attributes) {
            void *get = PyType_GetSlot(Py_TYPE(value), Py_tp_descr_get);
            attributes[at]->get = __extension__(descrgetfunc) get;
        }
    }
    Py_XDECREF(support);
    return failed ? -1 : 0;
}

static int register_class(PyTypeObject **place, PyObject *value)
{
    if (!PyType_Check(value)) {
        PyErr_SetString(PyExc_TypeError, "expected a class");
        return -1;
    }
    *place = (PyTypeObject *)Py_NewRef(value);
    return 0;
}

/* Going through the slot's descriptor saves a look-up for each request. */
static int register_request_class(PyObject *value)
{
    PyObject *slot = PyObject_GetAttr(value, shared.name_state);
    if (slot == NULL) {
        return -1;
    }
    void *get = PyType_GetSlot(Py_TYPE(slot), Py_tp_descr_get);
    void *set = PyType_GetSlot(Py_TYPE(slot), Py_tp_descr_set);
    if (get == NULL || set == NULL) {
        Py_DECREF(slot);
        PyErr_SetString(PyExc_TypeError, "`_state` must be a slot");
        return -1;
    }
    shared.state_slot = slot;
    shared.get_state = __extension__(descrgetfunc) get;
    shared.set_state = __extension__(descrsetfunc) set;
    return register_class(&shared.handle_types[0], value);
}

static int register_operations(PyObject *value)
{
    Py_ssize_t count = PySequence_Size(value);
    for (Py_ssize_t at = 0; at < count && at + 1 < PREDEFINED_OPS; at++) {
        if ((shared.operations[at + 1] = PySequence_GetItem(value, at)) == NULL) {
            return -1;
        }
    }
    return count < 0 ? -1 : 0;
}

/* What was registered before is kept alive, since another thread may be using it. */
static PyObject *module_register(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *role;
    PyObject *value;
    if (!PyArg_ParseTuple(args, "sO", &role, &value)) {
        return NULL;
    }
    int outcome = 0;
    if (strcmp(role, "request") == 0) {
        outcome = register_request_class(value);
    } else if (strcmp(role, "persistent") == 0) {
        outcome = register_class(&shared.handle_types[1], value);
    } else if (strcmp(role, "status") == 0) {
        outcome = register_class(&shared.status_type, value);
    } else if (strcmp(role, "operations") == 0) {
        outcome = register_operations(value);
    } else if (strcmp(role, "observer") == 0) {
        shared.observer = value == Py_None ? NULL : Py_NewRef(value);
    } else if (strcmp(role, "call") == 0) {
        shared.note_call = value == Py_None ? NULL : Py_NewRef(value);
    } else if (strcmp(role, "trail") == 0) {
        shared.take_trail = value == Py_None ? NULL : Py_NewRef(value);
    } else {
        return PyErr_Format(PyExc_ValueError, "there is no role '%s'", role);
    }
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}

/* A C library may have put its own handler in front of Python's, or changed its flags. */
static PyObject *module_set_handler(PyObject *Py_UNUSED(module), PyObject *args)
{
    static PyObject *set_in_python;
    int number;
    PyObject *handler;
    if (!PyArg_ParseTuple(args, "iO", &number, &handler)) {
        return NULL;
    }
    if (set_in_python == NULL) {
        PyObject *signals = PyImport_ImportModule("_signal");
        set_in_python = signals ? PyObject_GetAttrString(signals, "signal") : NULL;
        Py_XDECREF(signals);
        if (set_in_python == NULL) {
            return NULL;
        }
    }
    struct sigaction action;
    bool is_known = sigaction(number, NULL, &action) == 0;
    PyObject *previous = PyObject_Call(set_in_python, args, NULL);
    if (previous != NULL && is_known && PyCallable_Check(previous) && PyCallable_Check(handler)) {
        sigaction(number, &action, NULL);
    }
    return previous;
}

/* Return 1 if objects are pickled in the usual way, with nobody watching; else 0, or -1. */
static int has_usual_codec(void)
{
    PyObject *standard = shared.place == NULL && load_support() < 0
                             ? NULL
                             : read_attribute(&shared.codec_standard, shared.codec);
    PyObject *observer = standard ? read_attribute(&shared.codec_observer, shared.codec) : NULL;
    int outcome = observer == NULL ? -1 : standard == Py_True && observer == Py_None;
    Py_XDECREF(standard);
    Py_XDECREF(observer);
    return outcome;
}

static PyObject *module_dump(PyObject *Py_UNUSED(module), PyObject *object)
{
    PyObject *payload = has_usual_codec() > 0 ? dump_plain(object) : NULL;
    return payload || PyErr_Occurred() ? payload
                                       : PyObject_CallFunctionObjArgs(shared.dump, object, NULL);
}

static PyObject *module_load(PyObject *Py_UNUSED(module), PyObject *payload)
{
    PyObject *object = NULL;
    if (has_usual_codec() > 0 && PyBytes_CheckExact(payload)) {
        object = load_plain(PyBytes_AsString(payload), (size_t)Py_SIZE(payload));
    }
    return object || PyErr_Occurred() ? object
                                      : PyObject_CallFunctionObjArgs(shared.load, payload, NULL);
}

static PyMethodDef functions[] = {
    METHOD("register", module_register, METH_VARARGS),
    METHOD("set_handler", module_set_handler, METH_VARARGS),
    METHOD("map_file", module_map_file, METH_VARARGS),
    METHOD("set_ptracer", module_set_ptracer, METH_VARARGS),
    METHOD("dump", module_dump, METH_O),
    METHOD("load", module_load, METH_O),
    METHOD("finish", module_finish, METH_FASTCALL),
    METHOD("finish_all", module_finish_all, METH_FASTCALL),
    METHOD("find_done", module_find_done, METH_FASTCALL),
    METHOD("start_all", module_start_all, METH_O),
    METHOD("recorder", module_recorder, METH_NOARGS),
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,     .m_name = "nuvec_mpi._core._compiled",
    .m_doc = "The core in C.", .m_size = -1,
    .m_methods = functions,
};

static int add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **place)
{
    *place = (PyTypeObject *)PyType_FromSpec(spec);
    return *place == NULL ? -1 : PyModule_AddType(module, *place);
}

static int fill_module(PyObject *module)
{
    const struct {
        const char *text;
        PyObject **place;
    } names[] = {
        {"_state", &shared.name_state},      {"_fields", &shared.name_fields},
        {"traits", &shared.name_traits},     {"complete", &shared.name_complete},
        {"type_map", &shared.name_type_map},
    };
    for (size_t at = 0; at < sizeof names / sizeof *names; at++) {
        if ((*names[at].place = PyUnicode_InternFromString(names[at].text)) == NULL) {
            return -1;
        }
    }
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    if (add_type(module, &endpoint_spec, &shared.endpoint_type) < 0 ||
        add_type(module, &context_spec, &shared.context_type) < 0 ||
        add_type(module, &request_spec, &shared.request_type) < 0 ||
        add_type(module, &schedule_spec, &shared.schedule_type) < 0 ||
        add_type(module, &window_spec, &shared.window_type) < 0 ||
        add_type(module, &memory_spec, &shared.memory_type) < 0 ||
        PyModule_AddObjectRef(module, "HAS_TYPE_MAPS", Py_True) < 0) {
        return -1;
    }
    return PyModule_AddObjectRef(module, "HAS_RINGS", Py_True);
}

__attribute__((visibility("default"))) PyMODINIT_FUNC PyInit__compiled(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module != NULL && fill_module(module) < 0) {
        Py_CLEAR(module);
    }
    return module;
}
