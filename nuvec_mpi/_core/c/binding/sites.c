/* The program's line at a call: for --status, and for a collective that may return before a
 * mismatch shows. */
#include "binding.h"

#include "../sleep.h"

#ifndef Py_LIMITED_API
#include <frameobject.h>
#endif

/* Each frame costs as much as the rest of a small call. So a line that has made this many calls
 * is recorded without the lines that led to it. */
enum {
    FULL_TRAILS = 64
};
enum {
    KNOWN_CODES = 128,
    KNOWN_MODULES = 61,
    COUNTED_SITES = 256,
    CALL_KINDS = 64
};

/* Each owns its code. */
static struct {
    PyObject *code;
    bool is_ours;
} known_codes[KNOWN_CODES];

/* The globals of those of our modules that have called the core. They are kept for good. */
static _Atomic(PyObject *) our_modules[KNOWN_MODULES];

static struct {
    uint32_t hash;
    uint32_t calls;
} counted_sites[COUNTED_SITES];

/* Until when the role "call" is not to hear of each kind. */
static _Atomic(double) muted_until[CALL_KINDS];

int note_call(unsigned kind)
{
    double now = roughly_now();
    if (now < muted_until[kind % CALL_KINDS] || shared.note_call == NULL) {
        return 0;
    }
    PyObject *seconds = PyObject_CallNoArgs(shared.note_call);
    if (seconds != NULL && PyFloat_Check(seconds)) {
        muted_until[kind % CALL_KINDS] = now + PyFloat_AsDouble(seconds);
    }
    return discard_result(seconds);
}

/* Return 1 for the code of this package, 0 for any other, or -1. */
static int is_ours(PyObject *code)
{
    size_t place = hash_of(0, (uintptr_t)code, 0) % KNOWN_CODES;
    LOCK_CACHES();
    int answer = known_codes[place].code == code ? known_codes[place].is_ours : -1;
    UNLOCK_CACHES();
    if (answer >= 0) {
        return answer;
    }
    PyObject *result = PyObject_CallFunctionObjArgs(shared.is_ours, code, NULL);
    answer = result == Py_True;
    if (discard_result(result) < 0) {
        return -1;
    }
    LOCK_CACHES();
    PyObject *evicted = known_codes[place].code;
    known_codes[place].code = Py_NewRef(code);
    known_codes[place].is_ours = answer;
    UNLOCK_CACHES();
    Py_XDECREF(evicted);
    return answer;
}

static bool is_frequent(PyObject *code, int offset)
{
    uint64_t hash = hash_of(0, (uintptr_t)code, (uint64_t)offset);
    LOCK_CACHES();
    uint32_t *calls = &counted_sites[hash % COUNTED_SITES].calls;
    if (counted_sites[hash % COUNTED_SITES].hash != hash >> 32) {
        counted_sites[hash % COUNTED_SITES].hash = (uint32_t)(hash >> 32);
        *calls = 0;
    }
    bool frequent = *calls >= FULL_TRAILS;
    *calls += !frequent;
    UNLOCK_CACHES();
    return frequent;
}

/* Add a frame to a trail, unless it is one of ours before the first. Return whether to go on. */
static int add_frame(Trail *trail, PyObject *frame, int *depth)
{
    PyObject *code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame);
    int skipped = *depth == 0 ? is_ours(code) : 0;
    if (skipped != 0) {
        Py_DECREF(code);
        return skipped;
    }
    trail->codes[*depth] = code;
    PyObject *offset = read_attribute(&shared.frame_offset, frame);
    if (offset == NULL) {
        return -1;
    }
    trail->offsets[(*depth)++] = (int)PyLong_AsLong(offset);
    Py_DECREF(offset);
    return *depth == 1 ? !is_frequent(code, trail->offsets[0]) : *depth < TRAIL_DEPTH;
}

/* Return the innermost frame that may be the program's, or NULL, perhaps with an exception set.
 * Python makes an object of a frame only when it is asked for, so we avoid asking for our own. */
static PyObject *first_frame(void)
{
    PyObject *globals = PyEval_GetGlobals();
    _Atomic(PyObject *) *known = &our_modules[(uintptr_t)globals % KNOWN_MODULES];
    if (globals != NULL && *known == globals) {
        PyObject *depth = PyLong_FromLong(1);
        PyObject *frame =
            depth ? PyObject_CallFunctionObjArgs(shared.get_frame, depth, NULL) : NULL;
        Py_XDECREF(depth);
        if (frame == NULL && PyErr_ExceptionMatches(PyExc_ValueError)) {
            PyErr_Clear(); /* a thread has been started on one of our methods */
        }
        return frame;
    }
    PyFrameObject *frame = PyEval_GetFrame();
    if (frame != NULL && *known == NULL) {
        PyObject *code = (PyObject *)PyFrame_GetCode(frame);
        int ours = is_ours(code);
        Py_DECREF(code);
        if (ours < 0) {
            return NULL;
        }
        *known = ours ? Py_NewRef(globals) : NULL;
    }
    return Py_XNewRef((PyObject *)frame);
}

int trail_take(Trail *trail)
{
    if (shared.take_trail != NULL) {
        trail->codes[0] = PyObject_CallNoArgs(shared.take_trail);
        trail->is_tuple = true;
        return trail->codes[0] ? 0 : -1;
    }
    PyObject *frame = first_frame();
    int depth = 0;
    int outcome = frame == NULL && PyErr_Occurred() ? -1 : 0;
    while (frame != NULL && frame != Py_None && (outcome = add_frame(trail, frame, &depth)) > 0) {
        PyObject *outer = read_attribute(&shared.frame_back, frame);
        outcome = outer ? 0 : -1;
        Py_DECREF(frame);
        frame = outer;
    }
    Py_XDECREF(frame);
    return outcome;
}

void trail_copy(Trail *copy, const Trail *trail)
{
    *copy = *trail;
    for (int depth = 0; depth < TRAIL_DEPTH; depth++) {
        Py_XINCREF(copy->codes[depth]);
    }
}

void trail_release(Trail *trail)
{
    for (int depth = 0; depth < TRAIL_DEPTH && trail->codes[depth] != NULL; depth++) {
        Py_CLEAR(trail->codes[depth]);
    }
}

PyObject *trail_to_tuple(const Trail *trail)
{
    if (trail->is_tuple && trail->codes[0] != NULL) {
        return Py_NewRef(trail->codes[0]);
    }
    int count = 0;
    while (count < TRAIL_DEPTH && trail->codes[count] != NULL) {
        count++;
    }
    PyObject *tuple = PyTuple_New(count);
    for (int depth = 0; tuple != NULL && depth < count; depth++) {
        PyObject *step = Py_BuildValue("Oi", trail->codes[depth], trail->offsets[depth]);
        if (step == NULL || PyTuple_SetItem(tuple, depth, step) < 0) {
            Py_CLEAR(tuple);
        }
    }
    return tuple;
}
