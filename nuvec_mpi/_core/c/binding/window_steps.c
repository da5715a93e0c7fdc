/* The methods of `Window`, and among them the steps from which Python makes the unusual calls. */
#include "windows.h"

#include <errno.h>

#include "../reduce.h"

static PyObject *static_control_size(PyObject *Py_UNUSED(none), PyObject *args)
{
    unsigned count;
    int is_dynamic;
    return PyArg_ParseTuple(args, "Ip", &count, &is_dynamic)
               ? PyLong_FromSize_t(window_control_size(count, is_dynamic))
               : NULL;
}

static PyObject *static_can_reach(PyObject *Py_UNUSED(none), PyObject *args)
{
    int pid;
    unsigned long long address;
    const char *token;
    Py_ssize_t size;
    char found[32];
    if (!PyArg_ParseTuple(args, "iKy#", &pid, &address, &token, &size)) {
        return NULL;
    }
    Data place = data_at((char *)(uintptr_t)address, size ? (size_t)size : 1);
    return PyBool_FromLong(place.size <= sizeof found &&
                           copy_remotely(pid, &place, found, place.size, false) == 0 &&
                           memcmp(found, token, (size_t)size) == 0 &&
                           copy_remotely(pid, &place, found, (size_t)size, true) == 0);
}

/* Read a rank, and as many ints after it as the format has: up to two. */
static Target *read_step(WindowObject *self, PyObject *args, const char *format, size_t *rank,
                         int *first, int *second)
{
    unsigned number;
    if (!PyArg_ParseTuple(args, format, &number, first, second) ||
        (number >= self->window.count && refuse_value("the window has no such rank") < 0)) {
        return NULL;
    }
    *rank = number;
    return &self->window.targets[number];
}

#define STEP(name, format, expression)                                                             \
    static PyObject *step_##name(WindowObject *self, PyObject *args)                               \
    {                                                                                              \
        Window *window = &self->window;                                                            \
        size_t rank;                                                                               \
        int first = 0;                                                                             \
        int second = 0;                                                                            \
        Target *target = read_step(self, args, format, &rank, &first, &second);                    \
        return target && window ? (expression) : NULL;                                             \
    }

static PyObject *list_claims(const Window *window, size_t rank)
{
    PyObject *claims = PyList_New(0);
    for (size_t at = 0; at < window->count; at++) {
        uint64_t claim = atomic_load(&window->targets[at].claims[rank]);
        append_new(&claims, PyLong_FromUnsignedLongLong(claim));
    }
    return claims;
}

static PyObject *end_claim(const Window *window, size_t rank, int claimant)
{
    if (claimant < 0 || (size_t)claimant >= window->count) {
        refuse_value("the window has no such rank");
        return NULL;
    }
    return PyBool_FromLong(lock_release(window, rank, (size_t)claimant));
}

static PyObject *add_sleepers(Control *control, bool for_lock, int count)
{
    atomic_fetch_add(for_lock ? &control->lock_sleepers : &control->signal_sleepers, count);
    return Py_NewRef(Py_None);
}

/* Return who holds a mutex, or -1, after taking it from a rank that is `dead`. */
static PyObject *mutex_holder(Control *control, int dead)
{
    unsigned stale = (unsigned)dead + 1;
    atomic_compare_exchange_strong(&control->mutex, &stale, 0);
    return PyLong_FromLong((long)atomic_load(&control->mutex) - 1);
}

STEP(claim, "Ip", PyBool_FromLong(lock_claim(window, rank, first)))
STEP(is_granted, "I", PyBool_FromLong(lock_is_granted(window, rank)))
STEP(hold, "I", (lock_hold(window, rank), Py_NewRef(Py_None)))
STEP(release, "Ii", end_claim(window, rank, first))
STEP(claims, "I", list_claims(window, rank))
STEP(expect, "Ip", (target->expected[first]++, Py_NewRef(Py_None)))
STEP(signal, "Ip", PyBool_FromLong(signal_send(window, (SignalKind)first, rank)))
STEP(has_signalled, "Ip", PyBool_FromLong(signal_has_arrived(window, (SignalKind)first, rank)))
STEP(add_sleepers, "Ipi", add_sleepers(target->control, first, second))
STEP(mutex_holder, "Ii", mutex_holder(target->control, first))

static PyObject *step_reset(WindowObject *self, PyObject *Py_UNUSED(none))
{
    window_reset(&self->window);
    return Py_NewRef(Py_None);
}

/* Point to runs of a target, each two uint64: an offset and a size. The caller frees the parts. */
static int read_runs(const Target *target, const Py_buffer *runs, Data *place)
{
    uint64_t run[2];
    size_t count = (size_t)runs->len / sizeof run;
    Part *parts = count > 1 ? calloc(count, sizeof(Part)) : NULL;
    *place = (Data){.parts = parts, .count = parts ? count : 0};
    if (count > 1 && parts == NULL) {
        return ENOMEM;
    }
    for (size_t at = 0; at < count; at++) {
        Data slice;
        memcpy(run, (char *)runs->buf + at * sizeof run, sizeof run);
        if (!target_slice(target, run[0], run[1], &slice)) {
            return ERANGE;
        }
        if (parts == NULL) {
            place->base = slice.base;
        } else {
            parts[at] = (Part){slice.base, slice.size, place->size};
        }
        place->size += slice.size;
    }
    return count > 0 ? 0 : EINVAL;
}

static PyObject *step_apply(WindowObject *self, PyObject *args)
{
    unsigned rank;
    int is_atomic;
    Access access = {0};
    Py_buffer runs;
    Py_buffer source;
    Py_buffer expected;
    Py_buffer result;
    if (!PyArg_ParseTuple(args, "Iy*IIpy*y*w*", &rank, &runs, &access.op, &access.scalar,
                          &is_atomic, &source, &expected, &result)) {
        return NULL;
    }
    access.source = data_at(source.buf, (size_t)source.len);
    access.result = data_at(result.buf, (size_t)result.len);
    access.expected = expected.len ? expected.buf : NULL;
    access.is_atomic = is_atomic;
    int error = rank < self->window.count
                    ? read_runs(&self->window.targets[rank], &runs, &access.place)
                    : EINVAL;
    if (error == 0) {
        bool fits = expected.len == 0 || (size_t)expected.len == access.place.size;
        error = fits && access_is_valid(&access) ? perform(self, rank, &access) : EINVAL;
    }
    free(access.place.parts);
    PyBuffer_Release(&runs);
    PyBuffer_Release(&source);
    PyBuffer_Release(&expected);
    PyBuffer_Release(&result);
    return PyLong_FromLong(error);
}

static PyObject *step_empty_inbox(WindowObject *self, PyObject *Py_UNUSED(none))
{
    const Window *window = &self->window;
    PyThreadState *saved = PyEval_SaveThread();
    int error = window_empty_inbox(window, &window->targets[window->rank], true);
    PyEval_RestoreThread(saved);
    return PyLong_FromLong(error);
}

static PyObject *step_attach(WindowObject *self, PyObject *args)
{
    unsigned long long start;
    unsigned long long size;
    if (!PyArg_ParseTuple(args, "KK", &start, &size)) {
        return NULL;
    }
    PyThreadState *saved = PyEval_SaveThread();
    int error = self->window.is_dynamic ? window_attach(&self->window, start, size) : EINVAL;
    PyEval_RestoreThread(saved);
    return PyLong_FromLong(error);
}

static PyObject *static_has_kernel(PyObject *Py_UNUSED(none), PyObject *args)
{
    unsigned op;
    unsigned scalar;
    return PyArg_ParseTuple(args, "II", &op, &scalar)
               ? PyBool_FromLong(kernel_for(op, scalar) != NULL)
               : NULL;
}

#define CALL(name) METHOD(#name, window_##name, METH_FASTCALL)

PyMethodDef window_methods[] = {
    CALL(put),
    CALL(get),
    CALL(accumulate),
    CALL(get_accumulate),
    CALL(fetch_and_op),
    CALL(compare_and_swap),
    CALL(fence),
    CALL(expose),
    CALL(start),
    CALL(complete),
    CALL(end_exposure),
    CALL(lock),
    CALL(unlock),
    CALL(lock_all),
    CALL(unlock_all),
    CALL(flush),
    CALL(flush_all),
    CALL(sync),
    METHOD("apply", step_apply, METH_VARARGS),
    METHOD("empty_inbox", step_empty_inbox, METH_NOARGS),
    METHOD("attach", step_attach, METH_VARARGS),
    METHOD("meet", window_meet, METH_NOARGS),
    METHOD("claim", step_claim, METH_VARARGS),
    METHOD("is_granted", step_is_granted, METH_VARARGS),
    METHOD("hold", step_hold, METH_VARARGS),
    METHOD("release", step_release, METH_VARARGS),
    METHOD("claims", step_claims, METH_VARARGS),
    METHOD("expect", step_expect, METH_VARARGS),
    METHOD("signal", step_signal, METH_VARARGS),
    METHOD("has_signalled", step_has_signalled, METH_VARARGS),
    METHOD("add_sleepers", step_add_sleepers, METH_VARARGS),
    METHOD("mutex_holder", step_mutex_holder, METH_VARARGS),
    METHOD("reset", step_reset, METH_NOARGS),
    METHOD("control_size", static_control_size, METH_VARARGS | METH_STATIC),
    METHOD("can_reach", static_can_reach, METH_VARARGS | METH_STATIC),
    METHOD("has_kernel", static_has_kernel, METH_VARARGS | METH_STATIC),
    {0},
};
