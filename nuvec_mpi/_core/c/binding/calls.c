/* The way into the core, the brief wait, and the way out, which every call shares. */
#include "binding.h"

#include <sched.h>

/* Seconds after which a wait goes on in Python, which looks into why it is long. */
static const double BRIEF_WAIT = 0.02;

enum {
    RELEASED_AT_ONCE = 32
};

/* With the mutex before and after. The GIL is never awaited while the mutex is held. */
#define WITHOUT_GIL(endpoint, statement)                                                           \
    do {                                                                                           \
        PyThreadState *saved = PyEval_SaveThread();                                                \
        statement;                                                                                 \
        endpoint_unlock(endpoint);                                                                 \
        PyEval_RestoreThread(saved);                                                               \
        endpoint_lock(endpoint);                                                                   \
    } while (0)

static void finish_work(Endpoint *endpoint)
{
    if (has_long_work(endpoint)) {
        run_collectives(endpoint, false);
    }
    if (has_long_work(endpoint)) {
        WITHOUT_GIL(endpoint, progress_finish_long_work(endpoint));
    }
}

void leave_quietly(EndpointObject *object)
{
    finish_work(&object->endpoint);
    endpoint_unlock(&object->endpoint);
}

bool leave(EndpointObject *object)
{
    Endpoint *endpoint = &object->endpoint;
    finish_work(endpoint);
    for (;;) {
        RequestObject *finished[RELEASED_AT_ONCE];
        bool frees_buffers[RELEASED_AT_ONCE];
        size_t count = 0;
        for (; count < RELEASED_AT_ONCE && !list_is_empty(&endpoint->finished); count++) {
            finished[count] = object_of(ITEM(endpoint->finished.next, Request, node));
            frees_buffers[count] = request_unhold(finished[count]);
        }
        bool pending = has_events(endpoint);
        endpoint_unlock(endpoint);
        for (size_t at = 0; at < count; at++) {
            request_let_go(finished[at], frees_buffers[at]);
        }
        if (count < RELEASED_AT_ONCE) {
            return pending;
        }
        endpoint_lock(endpoint);
    }
}

static int dispatch(EndpointObject *endpoint)
{
    return endpoint->dispatch ? discard_result(PyObject_CallNoArgs(endpoint->dispatch)) : 0;
}

int leave_and_dispatch(EndpointObject *endpoint)
{
    return leave(endpoint) ? dispatch(endpoint) : 0;
}

void wait_briefly(EndpointObject *object, Goal *goal)
{
    Endpoint *endpoint = &object->endpoint;
    if (!progress_spin(endpoint, goal)) {
        WITHOUT_GIL(endpoint, progress_wait(endpoint, goal, BRIEF_WAIT, true));
    }
}

void poll_once(EndpointObject *object, Goal *goal)
{
    Endpoint *endpoint = &object->endpoint;
    if (progress_poll(endpoint, goal)) {
        endpoint_unlock(endpoint);
        PyThreadState *saved = PyEval_SaveThread();
        sched_yield();
        PyEval_RestoreThread(saved);
        endpoint_lock(endpoint);
    }
    finish_work(endpoint);
}

static bool needs_no_wait(const RequestObject *object)
{
    const Request *request = &object->request;
    return request->done || (request->blocking && request->collective->paused);
}

static bool are_all_done(Goal *goal)
{
    RequestsGoal *self = (RequestsGoal *)goal;
    while (self->first_open < self->count && needs_no_wait(self->requests[self->first_open])) {
        self->first_open++;
    }
    return self->first_open == self->count;
}

static bool is_any_done(Goal *goal)
{
    RequestsGoal *self = (RequestsGoal *)goal;
    uint64_t changes = endpoint_of(self->requests[0]->context)->changes;
    for (size_t at = 0; changes != self->changes && at < self->count; at++) {
        if (self->requests[at]->request.done) {
            return true;
        }
    }
    self->changes = changes;
    return false;
}

RequestsGoal all_of(RequestObject **requests, size_t count)
{
    return (RequestsGoal){{are_all_done}, requests, count, 0, 0};
}

RequestsGoal any_of(RequestObject **requests, size_t count)
{
    return (RequestsGoal){{is_any_done}, requests, count, 0, UINT64_MAX};
}

static int ask_if_usable(ContextObject *context, int peer)
{
    return discard_result(PyObject_CallMethod(owner_of(context), "check_usable", "i", peer));
}

int enter_if_usable(ContextObject *context, const Peer *destination)
{
    Endpoint *endpoint = endpoint_of(context);
    endpoint_lock(endpoint);
    if (destination != NULL && destination->failed) {
        endpoint_unlock(endpoint);
        if (ask_if_usable(context, destination->number) < 0) {
            return -1;
        }
        endpoint_lock(endpoint);
    }
    if (!context->context.stopped && !endpoint->closed) {
        return 0;
    }
    endpoint_unlock(endpoint);
    if (ask_if_usable(context, -1) == 0) {
        PyErr_SetString(PyExc_RuntimeError, "the context is stopped");
    }
    return -1;
}

int check_status(ContextObject *context, PyObject *status)
{
    if (status == Py_None ||
        (shared.status_type && PyObject_TypeCheck(status, shared.status_type))) {
        return 0;
    }
    if (discard_result(PyObject_CallMethod(owner_of(context), "check_status", "(O)", status)) ==
        0) {
        PyErr_SetString(PyExc_TypeError, "expected a status");
    }
    return -1;
}

static bool is_done(RequestObject *request)
{
    endpoint_lock(endpoint_of(request->context));
    bool done = request->request.done;
    endpoint_unlock(endpoint_of(request->context));
    return done;
}

void give_up_on(RequestObject **requests, size_t count)
{
    PyObject *type;
    PyObject *error;
    PyObject *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    for (size_t at = 0; at < count; at++) {
        RequestObject *request = requests[at];
        ContextObject *context = request->context;
        if (request->request.kind == COLLECTIVE && !is_done(request) &&
            discard_result(
                PyObject_CallMethod(owner_of(context), "abandon", "OO", request, error)) < 0) {
            /* A signal handler has raised, and that comes first. */
            Py_XDECREF(type);
            Py_XDECREF(error);
            Py_XDECREF(traceback);
            PyErr_Fetch(&type, &error, &traceback);
            PyErr_NormalizeException(&type, &error, &traceback);
        }
        request_track(request);
        endpoint_lock(endpoint_of(context));
        request_fail_with(request, error);
        leave(context->endpoint);
    }
    PyErr_Restore(type, error, traceback);
}

static int complete_in_python(RequestObject **requests, size_t count, PyObject *status)
{
    int outcome = discard_result(
        PyObject_CallMethodObjArgs(owner_of(requests[0]->context), shared.name_complete, status,
                                   requests[0], count > 1 ? requests[1] : NULL, NULL));
    for (size_t at = 0; at < count && outcome == 0; at++) {
        if (!is_done(requests[at])) {
            PyErr_SetString(PyExc_RuntimeError, "the owner has left a request open");
            outcome = -1;
        }
    }
    return outcome;
}

int finish_blocking(RequestObject **requests, size_t count, PyObject *status)
{
    EndpointObject *endpoint = requests[0]->context->endpoint;
    int outcome = 0;
    if (shared.observer != NULL) {
        leave(endpoint);
        for (size_t at = 0; at < count && outcome == 0; at++) {
            outcome = observe(requests[at], false);
        }
        endpoint_lock(&endpoint->endpoint);
    }
    RequestsGoal goal = all_of(requests, count);
    if (outcome == 0) {
        wait_briefly(endpoint, &goal.goal);
    }
    bool regular = request_is_regular(requests[0]) && request_is_regular(requests[count - 1]);
    bool pending = leave(endpoint);
    if (outcome == 0 && !regular) {
        outcome = complete_in_python(requests, count, status);
    } else if (outcome == 0) {
        outcome = status == Py_None ? 0 : request_describe(requests[0], status);
        outcome = outcome == 0 && pending ? dispatch(endpoint) : outcome;
    }
    if (outcome < 0) {
        give_up_on(requests, count);
    }
    /* A traceback may keep these requests, and the program couldn't resize an exported buffer. */
    for (size_t at = 0; at < count && !regular; at++) {
        if (!requests[at]->withheld) {
            request_free_buffers(requests[at]);
        }
    }
    for (size_t at = 0; at < count && outcome == 0; at++) {
        outcome = observe(requests[at], true);
    }
    return outcome;
}

PyObject *make_handle(RequestObject *request)
{
    PyTypeObject *type = shared.handle_types[request->persistent];
    PyObject *handle = NULL;
    if (type == NULL || shared.state_slot == NULL) {
        PyErr_SetString(PyExc_RuntimeError, "the class of handles has not been registered");
    } else if (request->persistent || observe(request, false) == 0) {
        handle = PyType_GenericAlloc(type, 0);
    }
    if (handle != NULL && shared.set_state(shared.state_slot, handle, (PyObject *)request) < 0) {
        Py_CLEAR(handle);
    }
    Py_DECREF(request);
    return handle;
}

int observe(RequestObject *request, bool ended)
{
    PyObject *observer = shared.observer;
    if (observer == NULL) {
        return 0;
    }
    return discard_result(
        PyObject_CallFunctionObjArgs(observer, request, ended ? Py_True : Py_False, NULL));
}
