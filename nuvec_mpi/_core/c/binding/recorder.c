/* The recorder as a Python module, and the sites of the calls that it records.
 *
 * A site is a node in a tree: a root names a method of mpi4py, and each step from it is one frame
 * further out. Finding one runs no Python code, since it may happen in the middle of a C library.
 */
#include "recorder_binding.h"

#include <stdio.h>

#ifndef Py_LIMITED_API
#include <frameobject.h>
#endif

enum {
    /* A line of the program that has made so many calls is noted without those that led to it. */
    FULL_STACKS = 64,
    DEEPEST = 16,
    PLACES = 2 * SITES
};

/* Each owns its key: a code object, or the name of a method. */
static struct {
    PyObject *key;
    int parent, offset, calls;
    bool is_library;
} nodes[SITES];
static uint16_t places[PLACES];
static int node_count = 1;
static size_t text_used;

static PyObject *library_folders, *block_timeout, *offset_name, *back_name;
static PyThreadState *(*running_thread)(void);

static bool is_library(const char *path)
{
    for (Py_ssize_t at = 0; at < PyTuple_Size(library_folders); at++) {
        const char *folder = PyBytes_AsString(PyTuple_GetItem(library_folders, at));
        if (strncmp(path, folder, strlen(folder)) == 0) {
            return true;
        }
    }
    return strstr(path, "-packages") != NULL;
}

static const char *text_of(PyObject *string)
{
    const char *text = string ? PyUnicode_AsUTF8AndSize(string, NULL) : NULL;
    PyErr_Clear();
    return text ? text : "?";
}

static int add_node(int parent, PyObject *key, int offset, PyObject *frame, uint16_t *place)
{
    PyObject *name = frame ? PyObject_GetAttrString(key, "co_name") : Py_NewRef(key);
    PyObject *file = frame && name ? PyObject_GetAttrString(key, "co_filename") : NULL;
    const char *function = text_of(name), *path = text_of(file);
    int line = frame ? PyFrame_GetLineNumber((PyFrameObject *)frame) : 0;
    size_t length = strlen(function) + strlen(path) + 2;
    bool library = is_library(path);
    int node = 0;
    LOCK_CACHES();
    if (node_count < SITES && text_used + length <= SITE_TEXT && *place == 0) {
        node = node_count++;
        snprintf(recorder.record->site_text + text_used, length, "%s\n%s", function, path);
        recorder.record->sites[node] = (SiteRecord){parent, line, (int64_t)text_used};
        text_used += length;
        nodes[node].key = Py_NewRef(key);
        nodes[node].parent = parent;
        nodes[node].offset = offset;
        nodes[node].is_library = library;
        *place = (uint16_t)node;
    }
    UNLOCK_CACHES();
    Py_XDECREF(name);
    Py_XDECREF(file);
    return node;
}

/* Return the node for a step from `parent`, or 0 if there is no room for it. */
static int step_from(int parent, PyObject *key, int offset, PyObject *frame)
{
    uint64_t at = stir((uintptr_t)key, (uint64_t)parent << 32 | (uint32_t)offset);
    for (int node; (node = places[at % PLACES]) != 0; at++) {
        if (nodes[node].key == key && nodes[node].parent == parent &&
            nodes[node].offset == offset) {
            return node;
        }
    }
    return node_count < SITES ? add_node(parent, key, offset, frame, &places[at % PLACES]) : 0;
}

/* Return the site of a frame, whose reference this takes. */
static int site_of(int site, PyObject *frame)
{
    bool has_met_program = false;
    for (int depth = 0; frame != NULL && frame != Py_None && depth < DEEPEST; depth++) {
        PyObject *code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame);
        PyObject *offset = PyObject_GetAttr(frame, offset_name);
        int node = offset ? step_from(site, code, (int)PyLong_AsLong(offset), frame) : 0;
        Py_DECREF(code);
        Py_XDECREF(offset);
        if (node == 0) {
            break;
        }
        site = node;
        /* Outer frames must not use up the room that new lines need. */
        bool is_first = !has_met_program && !nodes[node].is_library;
        bool is_hurried = !recorder.library.check && recorder.library.trace < 0;
        if (is_first &&
            ((nodes[node].calls >= FULL_STACKS && is_hurried) || node_count > SITES / 2)) {
            break;
        }
        nodes[node].calls += nodes[node].calls < FULL_STACKS;
        has_met_program |= is_first;
        PyObject *outer = PyObject_GetAttr(frame, back_name);
        Py_DECREF(frame);
        frame = outer;
    }
    Py_XDECREF(frame);
    return site;
}

/* Return the site of this thread's Python code, below `root`. A timeout block sets the limit. */
static int current_site(int root, double *limit)
{
    int site = site_of(root, Py_XNewRef((PyObject *)PyEval_GetFrame()));
    PyObject *seconds = PyObject_CallNoArgs(block_timeout);
    if (seconds != NULL && seconds != Py_None) {
        *limit = PyFloat_AsDouble(seconds);
    }
    Py_XDECREF(seconds);
    PyErr_Clear();
    return site;
}

static int64_t find_site(double *limit)
{
    PyThreadState *running = running_thread();
    if (running == NULL || !Py_IsInitialized() || running != PyGILState_GetThisThreadState() ||
        PyErr_Occurred()) {
        return 0;
    }
    /* A collection could run a finalizer that calls the library which is calling us. */
    bool collects = PyGC_Disable();
    int site = current_site(0, limit);
    if (collects) {
        PyGC_Enable();
    }
    return site;
}

int64_t site_of_method(PyObject *name, double *limit)
{
    return current_site(step_from(0, name, -1, NULL), limit);
}

static PyObject *redirect(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *library, *functions, *types;
    Py_ssize_t library_size, functions_size, types_size;
    if (!PyArg_ParseTuple(args, "y#y#y#", &library, &library_size, &functions, &functions_size,
                          &types, &types_size)) {
        return NULL;
    }
    size_t type_count = (size_t)types_size / sizeof(PredefinedType);
    if (library_size != sizeof(Library) || (size_t)functions_size % sizeof(Function) != 0 ||
        (size_t)functions_size >= sizeof recorder.functions || type_count >= PREDEFINED ||
        recorder.function_count > 0) {
        return PyErr_Format(PyExc_OSError, "the compiled core does not fit this version");
    }
    memcpy(&recorder.library, library, sizeof(Library));
    memcpy(recorder.functions, functions, (size_t)functions_size);
    recorder.function_count = (int)((size_t)functions_size / sizeof(Function));
    for (size_t number = 0; number < type_count; number++) {
        PredefinedType type;
        memcpy(&type, types + number * sizeof type, sizeof type);
        uint64_t at = stir(0, (uint64_t)type.handle);
        while (recorder.types[at % PREDEFINED].handle != 0) {
            at++;
        }
        recorder.types[at % PREDEFINED] = type;
    }
    const char *problem = redirect_library((uintptr_t)recorder.library.abort);
    return problem ? PyErr_Format(PyExc_OSError, "%s", problem) : Py_NewRef(Py_None);
}

static PyObject *start(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned long long address, size, thread_getter;
    int socket, trace, check, rank, ranks;
    if (!PyArg_ParseTuple(args, "(KK)(ii)(ii)p(ddO)O!K", &address, &size, &socket, &trace, &rank,
                          &ranks, &check, &recorder.collective_limit, &recorder.other_limit,
                          &block_timeout, &PyTuple_Type, &library_folders, &thread_getter)) {
        return NULL;
    }
    if (size != sizeof(RankRecord)) {
        return PyErr_Format(PyExc_OSError, "the compiled core does not fit this version");
    }
    Py_INCREF(block_timeout);
    Py_INCREF(library_folders);
    offset_name = PyUnicode_InternFromString("f_lasti");
    back_name = PyUnicode_InternFromString("f_back");
    if (offset_name == NULL || back_name == NULL) {
        return PyErr_NoMemory();
    }
    running_thread = (PyThreadState * (*)(void))(uintptr_t)thread_getter;
    recorder.find_site = find_site;
    recorder.library.check = check;
    recorder.library.trace = trace;
    recorder.record = (RankRecord *)(uintptr_t)address;
    LOCK_RECORD();
    int slot = slot_add(COMMUNICATOR, recorder.library.world, 0, ranks, rank, 0);
    strcpy(recorder.record->contexts[slot].name, "COMM_WORLD");
    UNLOCK_RECORD();
    finalize_prepare();
    return PyBool_FromLong(responder_start(socket));
}

static PyObject *consult(PyObject *Py_UNUSED(module), PyObject *argument)
{
    double seconds = PyFloat_AsDouble(argument);
    if (PyErr_Occurred()) {
        return NULL;
    }
    PyThreadState *saved = PyEval_SaveThread();
    bool is_released = recorder.record != NULL && consult_watcher(seconds);
    PyEval_RestoreThread(saved);
    return PyBool_FromLong(is_released);
}

static PyMethodDef functions[] = {
    METHOD("redirect", redirect, METH_VARARGS),
    METHOD("start", start, METH_VARARGS),
    METHOD("wrap", recorder_wrap, METH_VARARGS),
    METHOD("consult", consult, METH_O),
    {0},
};

PyObject *module_recorder(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    PyObject *module = PyModule_New("nuvec_mpi._core._compiled.recorder");
    if (module != NULL && PyModule_AddFunctions(module, functions) < 0) {
        Py_CLEAR(module);
    }
    return module;
}
