/* A window's usual calls that open and close epochs. Python makes those that are wrong, or wait for
 * long, on the same state. */
#include "windows.h"

#include <sched.h>
#include <time.h>

#include "../sleep.h"

/* As in `_base/constants.py`. */
enum {
    MODE_NOCHECK = 1024,
    MODE_NOSUCCEED = 16384,
    ALL_MODES = 2 * MODE_NOSUCCEED - MODE_NOCHECK,
    LOCK_EXCLUSIVE = 234,
    LOCK_SHARED = 235,
};

enum {
    IDLE_CALLS_PER_POLL = 64,
    MOST_NAPS = 20
};

/* In seconds. Nothing wakes a thread that waits here, so it must leave before it would sleep. */
static const double BRIEF_WAIT = 5e-4;
/* A lock that is in use on another processor is most often free within this time. */
static const double LOCK_SPIN = 2e-6;
/* Calls that come this often have no work between them. */
static const double IDLE_CALL = 3e-6;

/* The goal that some ranks have signalled, or that the lock of the first has been granted. */
typedef struct {
    Goal goal;
    const WindowObject *self;
    SignalKind kind;
    size_t first;
    size_t end;
} WindowGoal;

static bool have_signalled(Goal *base)
{
    WindowGoal *goal = (WindowGoal *)base;
    const uint8_t *group = goal->kind == POST_SIGNAL ? goal->self->modes : goal->self->exposed;
    while (
        goal->first < goal->end &&
        (!group[goal->first] || signal_has_arrived(&goal->self->window, goal->kind, goal->first))) {
        goal->first++;
    }
    return goal->first == goal->end;
}

static bool is_granted(Goal *base)
{
    WindowGoal *goal = (WindowGoal *)base;
    return lock_is_granted(&goal->self->window, goal->first);
}

static bool has_no_writers(Goal *base)
{
    WindowGoal *goal = (WindowGoal *)base;
    return lock_writers(&goal->self->window, goal->first) == 0;
}

/* A traced wait is left to Python, which notes whom it was for. So is one that should sleep. */
static bool await_goal(const WindowObject *self, Goal *goal)
{
    bool reached = goal->is_reached(goal);
    if (reached || shared.observer != NULL) {
        return reached;
    }
    Endpoint *endpoint = endpoint_of(self->context);
    endpoint_lock(endpoint);
    bool goes_on = !progress_spin(endpoint, goal) && endpoint->pace.yield_rest == 0;
    PyThreadState *saved = goes_on ? PyEval_SaveThread() : NULL;
    if (goes_on) {
        progress_wait(endpoint, goal, BRIEF_WAIT, true);
        endpoint_unlock(endpoint);
        PyEval_RestoreThread(saved);
    } else {
        leave_quietly(self->context->endpoint);
    }
    return goal->is_reached(goal);
}

bool await_signals(const WindowObject *self, SignalKind kind, size_t first, size_t end)
{
    return await_goal(self, &(WindowGoal){{have_signalled}, self, kind, first, end}.goal);
}

/* End a call that a program may repeat until another rank has done something. That rank may need
 * our messages to move, or our processor. */
static PyObject *end_poll(WindowObject *self, PyObject *result)
{
    Endpoint *endpoint = endpoint_of(self->context);
    count_one(&endpoint->polls);
    if (atomic_load_explicit(&endpoint->sampling, memory_order_relaxed) &&
        discard_result(PyObject_CallMethod(self->owner, "note_poll", NULL)) < 0) {
        return NULL;
    }
    unsigned calls = self->idle_calls + 1;
    atomic_store_explicit(&self->idle_calls, calls, memory_order_relaxed);
    if (calls % IDLE_CALLS_PER_POLL != 0) {
        return Py_NewRef(result);
    }
    if (now() - self->counted_at < IDLE_CALLS_PER_POLL * IDLE_CALL) {
        PyThreadState *saved = PyEval_SaveThread();
        sched_yield();
        PyEval_RestoreThread(saved);
    }
    self->counted_at = now();
    endpoint_lock(endpoint);
    poll_once(self->context->endpoint, NULL);
    return leave_and_dispatch(self->context->endpoint) < 0 ? NULL : Py_NewRef(result);
}

static bool read_assertion(PyObject *number, size_t *assertion)
{
    return read_below(number, SIZE_MAX, assertion) && (*assertion & ~(size_t)ALL_MODES) == 0;
}

/* Whether no epoch of Start or of a lock is open. */
static bool may_open(const WindowObject *self)
{
    uint8_t open = self->flags[IS_STARTED];
    for (size_t rank = 0; rank < self->window.count; rank++) {
        open |= self->modes[rank];
    }
    return open == 0;
}

static bool are_all_reachable(const WindowObject *self)
{
    size_t rank = 0;
    while (rank < self->window.count && is_reachable(self, rank)) {
        rank++;
    }
    return rank == self->window.count;
}

/* Call one of the owner's methods with a rank. An exception that is set stays set. */
static void tell_owner(WindowObject *self, const char *name, size_t rank)
{
    PyObject *type;
    PyObject *error;
    PyObject *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    discard_result(PyObject_CallMethod(self->owner, name, "n", (Py_ssize_t)rank));
    if (type != NULL) {
        PyErr_Restore(type, error, traceback);
    }
}

static PyObject *none_unless_raised(void)
{
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static int empty_own_inbox(WindowObject *self)
{
    const Window *window = &self->window;
    if (!endpoint_of(self->context)->closed &&
        window_empty_inbox(window, &window->targets[window->rank], false) == 0) {
        return 0;
    }
    return discard_result(PyObject_CallMethod(self->owner, "take_in", NULL));
}

static bool is_decided(Goal *goal)
{
    return fence_is_decided(&((WindowGoal *)goal)->self->window);
}

static int meet(WindowObject *self)
{
    if (self->context->context.troubled || endpoint_of(self->context)->closed ||
        shared.observer != NULL) {
        /* A forked child must not act for its parent. */
        if (!endpoint_of(self->context)->forked) {
            fence_forgo(&self->window);
        }
    } else {
        uint64_t arrival = fence_arrive(&self->window);
        await_goal(self, &(WindowGoal){.goal = {is_decided}, .self = self}.goal);
        if (fence_leave(&self->window, arrival)) {
            return 0;
        }
    }
    PyObject *zero = PyLong_FromLong(0); /* the root, and BLOCKING */
    PyObject *barrier[] = {self->fence_planner, Py_None, Py_None, Py_None, zero, zero};
    int outcome = zero ? discard_result(context_collective(self->context, barrier, 6)) : -1;
    Py_XDECREF(zero);
    return outcome;
}

PyObject *window_meet(WindowObject *self, PyObject *Py_UNUSED(none))
{
    return meet(self) < 0 ? NULL : Py_NewRef(Py_None);
}

WINDOW_CALL(window_fence)
{
    size_t assertion;
    if (count != 1 || !read_assertion(args[0], &assertion) || !may_open(self) ||
        self->flags[IS_POSTED]) {
        return leave_to_owner(self, "fence", args, count);
    }
    if (meet(self) < 0 || empty_own_inbox(self) < 0) {
        return NULL;
    }
    self->flags[IS_FENCED] = !(assertion & MODE_NOSUCCEED);
    return Py_NewRef(Py_None);
}

static bool read_member(const WindowObject *self, PyObject *members, Py_ssize_t at, size_t *rank)
{
    PyObject *number = PyDict_GetItem(self->rank_of, PyTuple_GetItem(members, at));
    return number != NULL && read_below(number, self->window.count, rank);
}

/* Set a group's ranks in a row, and expect a signal of each. Do nothing if an argument is wrong. */
static bool expect_group(WindowObject *self, PyObject *const *args, Py_ssize_t count,
                         SignalKind kind, uint8_t *row, uint8_t value)
{
    size_t rank;
    size_t assertion;
    bool is_usual =
        count == 2 && PyTuple_CheckExact(args[0]) && read_assertion(args[1], &assertion);
    for (Py_ssize_t at = 0; is_usual && at < Py_SIZE(args[0]); at++) {
        is_usual = read_member(self, args[0], at, &rank);
    }
    for (Py_ssize_t at = 0; is_usual && at < Py_SIZE(args[0]); at++) {
        if (read_member(self, args[0], at, &rank)) {
            row[rank] = value;
            self->window.targets[rank].expected[kind]++;
        }
    }
    return is_usual;
}

static PyObject *signal_row(WindowObject *self, SignalKind kind, const uint8_t *row)
{
    for (size_t rank = 0; rank < self->window.count; rank++) {
        if (row[rank] && signal_send(&self->window, kind, rank)) {
            tell_owner(self, "wake", rank);
        }
    }
    return none_unless_raised();
}

WINDOW_CALL(window_expose)
{
    if (self->flags[IS_POSTED] || endpoint_of(self->context)->closed ||
        !expect_group(self, args, count, COMPLETE_SIGNAL, self->exposed, true)) {
        return leave_to_owner(self, "expose", args, count);
    }
    self->flags[IS_POSTED] = true;
    return signal_row(self, POST_SIGNAL, self->exposed);
}

WINDOW_CALL(window_start)
{
    if (!may_open(self) || !expect_group(self, args, count, POST_SIGNAL, self->modes, STARTED)) {
        return leave_to_owner(self, "start", args, count);
    }
    self->flags[IS_STARTED] = true;
    self->flags[IS_FENCED] = false;
    return Py_NewRef(Py_None);
}

WINDOW_CALL(window_complete)
{
    if (count != 0 || !self->flags[IS_STARTED] || !are_all_reachable(self) ||
        !await_signals(self, POST_SIGNAL, 0, self->window.count)) {
        return leave_to_owner(self, "complete", args, count);
    }
    PyObject *result = signal_row(self, COMPLETE_SIGNAL, self->modes);
    memset(self->modes, NO_EPOCH, self->window.count);
    self->flags[IS_STARTED] = false;
    return result;
}

WINDOW_CALL(window_end_exposure)
{
    if (count != 1 || !self->flags[IS_POSTED]) {
        return leave_to_owner(self, "end_exposure", args, count);
    }
    WindowGoal goal = {{have_signalled}, self, COMPLETE_SIGNAL, 0, self->window.count};
    bool polls = args[0] == Py_False;
    if (!(polls ? have_signalled(&goal.goal) : await_goal(self, &goal.goal))) {
        const Endpoint *endpoint = endpoint_of(self->context);
        return polls && !endpoint->watchful && !endpoint->closed
                   ? end_poll(self, Py_False)
                   : leave_to_owner(self, "end_exposure", args, count);
    }
    if (empty_own_inbox(self) < 0) {
        return NULL;
    }
    memset(self->exposed, false, self->window.count);
    self->flags[IS_POSTED] = false;
    return Py_NewRef(Py_True);
}

/* Give back a lock, or withdraw a claim. An exception may be set, before or after. */
static void release(WindowObject *self, size_t rank)
{
    bool wakes = self->modes[rank] != UNCHECKED && self->modes[rank] != NO_EPOCH &&
                 lock_release(&self->window, rank, self->window.rank);
    self->modes[rank] = NO_EPOCH;
    if (wakes) {
        tell_owner(self, "wake_claimants", rank);
    }
}

static bool await_at_lock(const WindowObject *self, size_t rank, bool (*is_reached)(Goal *))
{
    WindowGoal goal = {.goal = {is_reached}, .self = self, .first = rank};
    if (is_reached(&goal.goal)) {
        return true;
    }
    for (double end = now() + LOCK_SPIN; !is_reached(&goal.goal) && now() < end;) {
    }
    return await_goal(self, &goal.goal);
}

/* A rank that gives its processor away while it is in the queue holds up all behind it, and on
 * shared processors such a queue never empties. So a rank first waits outside it: once, or longer
 * if others are queued behind the holder. */
static void let_queue_drain(const WindowObject *self, size_t rank)
{
    if (await_at_lock(self, rank, has_no_writers)) {
        return;
    }
    PyThreadState *saved = PyEval_SaveThread();
    for (int nap = 0; nap < MOST_NAPS && lock_writers(&self->window, rank) > 1; nap++) {
        nanosleep(&(struct timespec){.tv_nsec = (long)(BRIEF_WAIT * 1e9)}, NULL);
    }
    PyEval_RestoreThread(saved);
}

static int acquire(WindowObject *self, size_t rank, bool exclusive, size_t assertion)
{
    self->flags[IS_FENCED] = false;
    if (assertion & MODE_NOCHECK) {
        self->modes[rank] = UNCHECKED;
        return 0;
    }
    self->modes[rank] = CLAIMED;
    let_queue_drain(self, rank);
    if (!lock_claim(&self->window, rank, exclusive) && !await_at_lock(self, rank, is_granted)) {
        tell_owner(self, "await_lock", rank);
        if (PyErr_Occurred()) {
            release(self, rank);
            return -1;
        }
    }
    lock_hold(&self->window, rank);
    self->modes[rank] = LOCKED;
    return 0;
}

WINDOW_CALL(window_lock)
{
    size_t rank;
    size_t type;
    size_t assertion;
    if (count != 3 || !read_below(args[0], self->window.count, &rank) ||
        !read_below(args[1], LOCK_SHARED + 1, &type) || type < LOCK_EXCLUSIVE ||
        !read_assertion(args[2], &assertion) || self->modes[rank] != NO_EPOCH ||
        self->flags[IS_STARTED] || !is_reachable(self, rank)) {
        return leave_to_owner(self, "lock", args, count);
    }
    return acquire(self, rank, type == LOCK_EXCLUSIVE, assertion) < 0 ? NULL : Py_NewRef(Py_None);
}

WINDOW_CALL(window_unlock)
{
    size_t rank;
    if (count != 1 || !read_below(args[0], self->window.count, &rank) ||
        self->modes[rank] < UNCHECKED || self->flags[IS_LOCKED_ALL] || !is_reachable(self, rank)) {
        return leave_to_owner(self, "unlock", args, count);
    }
    atomic_thread_fence(memory_order_release);
    release(self, rank);
    return PyErr_Occurred() ? NULL : end_poll(self, Py_None);
}

static void release_all(WindowObject *self)
{
    for (size_t rank = 0; rank < self->window.count; rank++) {
        release(self, rank);
    }
}

WINDOW_CALL(window_lock_all)
{
    size_t assertion;
    if (count != 1 || !read_assertion(args[0], &assertion) || !may_open(self) ||
        !are_all_reachable(self)) {
        return leave_to_owner(self, "lock_all", args, count);
    }
    for (size_t rank = 0; rank < self->window.count; rank++) {
        if (acquire(self, rank, false, assertion) < 0) {
            release_all(self);
            return NULL;
        }
    }
    self->flags[IS_LOCKED_ALL] = true;
    return Py_NewRef(Py_None);
}

WINDOW_CALL(window_unlock_all)
{
    if (count != 0 || !self->flags[IS_LOCKED_ALL] || !are_all_reachable(self)) {
        return leave_to_owner(self, "unlock_all", args, count);
    }
    atomic_thread_fence(memory_order_release);
    self->flags[IS_LOCKED_ALL] = false;
    release_all(self);
    return PyErr_Occurred() ? NULL : end_poll(self, Py_None);
}

/* Accesses under a lock are complete when they return, so this only orders them. */
WINDOW_CALL(window_flush)
{
    size_t rank;
    /* A rank that flushes itself may be waiting for any other, which may have ended. */
    if (count != 2 || !read_below(args[0], self->window.count, &rank) ||
        self->modes[rank] < UNCHECKED || !is_reachable(self, rank) ||
        (rank == self->window.rank && endpoint_of(self->context)->watchful)) {
        return leave_to_owner(self, "flush", args, count);
    }
    atomic_thread_fence(memory_order_seq_cst);
    return end_poll(self, Py_None);
}

WINDOW_CALL(window_flush_all)
{
    if (may_open(self) || self->flags[IS_STARTED] || !are_all_reachable(self)) {
        return leave_to_owner(self, "flush_all", args, count);
    }
    atomic_thread_fence(memory_order_seq_cst);
    return end_poll(self, Py_None);
}

WINDOW_CALL(window_sync)
{
    (void)args;
    atomic_thread_fence(memory_order_seq_cst);
    return expect_arguments(count, 0) < 0 || empty_own_inbox(self) < 0 ? NULL
                                                                       : end_poll(self, Py_None);
}
