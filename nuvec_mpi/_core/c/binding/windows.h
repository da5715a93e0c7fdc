/* The class `Window`. `_compiled.pyi` says what each method does. */
#ifndef NUVEC_WINDOWS_H
#define NUVEC_WINDOWS_H

#include "binding.h"

#include "../window.h"

/* The bytes of `Epochs.state` in `_rma/epochs.py`: four flags, and then two rows. */
enum {
    IS_FENCED,
    IS_LOCKED_ALL,
    IS_STARTED,
    IS_POSTED,
    EPOCH_FLAGS
};
enum {
    NO_EPOCH,
    CLAIMED,
    STARTED,
    UNCHECKED,
    LOCKED,
    LAPSED
};

/* It owns its references, its exports and `window.targets`. */
typedef struct {
    PyObject ob_base;
    Window window;
    ContextObject *context; /* whose owner's errors Python raises */
    PyObject *owner;        /* it has a method for each call, which takes the unusual cases */
    PyObject *fence_planner;
    PyObject *rank_of;
    Py_buffer block;
    Py_buffer memory;
    Py_buffer state;
    uint8_t *flags;
    uint8_t *modes;
    uint8_t *exposed;
    /* To tell a program that polls: its calls since an access did anything new, and when they were
     * last counted. Threads may lose each other's counts. */
    atomic_uint idle_calls;
    _Atomic uint64_t last_fetched;
    _Atomic double counted_at;
} WindowObject;

#define WINDOW_CALL(name)                                                                          \
    PyObject *name(WindowObject *self, PyObject *const *args, Py_ssize_t count)

/* window_steps.c */
extern PyMethodDef window_methods[];

/* window_type.c */
/* Raise ValueError, and return -1. */
int refuse_value(const char *problem);
/* Leave a call to the owner's method of this name. */
PyObject *leave_to_owner(WindowObject *self, const char *name, PyObject *const *args,
                         Py_ssize_t count);
/* Read a plain int from 0 up to `limit`, without that. No exception is set. */
bool read_below(PyObject *number, size_t limit, size_t *value);
/* Whether nothing is known that would make a call toward this rank fail. */
bool is_reachable(const WindowObject *self, size_t rank);

/* window_accesses.c. Return 0 or an errno. It lets go of the GIL if it takes long. */
int perform(WindowObject *self, size_t rank, Access *access);
WINDOW_CALL(window_put);
WINDOW_CALL(window_get);
WINDOW_CALL(window_accumulate);
WINDOW_CALL(window_get_accumulate);
WINDOW_CALL(window_fetch_and_op);
WINDOW_CALL(window_compare_and_swap);

/* window_epochs.c */
/* Wait for a moment until the ranks from `first` to `end` that owe a signal have sent it. */
bool await_signals(const WindowObject *self, SignalKind kind, size_t first, size_t end);
PyObject *window_meet(WindowObject *self, PyObject *none);
WINDOW_CALL(window_fence);
WINDOW_CALL(window_expose);
WINDOW_CALL(window_start);
WINDOW_CALL(window_complete);
WINDOW_CALL(window_end_exposure);
WINDOW_CALL(window_lock);
WINDOW_CALL(window_unlock);
WINDOW_CALL(window_lock_all);
WINDOW_CALL(window_unlock_all);
WINDOW_CALL(window_flush);
WINDOW_CALL(window_flush_all);
WINDOW_CALL(window_sync);

#endif
