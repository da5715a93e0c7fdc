/* Waiting for the requests behind some handles, and testing them. */
#include "binding.h"

enum {
    FEW_HANDLES = 16
};

/* The handles of one call. It owns them and their requests, since the program may change the list.
 */
typedef struct {
    PyObject *handles; /* a tuple */
    size_t count;      /* of the active requests */
    RequestObject **requests;
    Py_ssize_t *places;
    RequestObject *few_requests[FEW_HANDLES];
    Py_ssize_t few_places[FEW_HANDLES];
} Batch;

/* Return a handle's state, or NULL without an exception if it is no handle. */
static PyObject *state_of(PyObject *handle)
{
    if (shared.handle_types[0] == NULL || !PyObject_TypeCheck(handle, shared.handle_types[0])) {
        return NULL;
    }
    PyObject *state = shared.get_state(shared.state_slot, handle, NULL);
    if (state == NULL) {
        PyErr_Clear();
    }
    return state;
}

static bool is_request(PyObject *state)
{
    return state != NULL && Py_TYPE(state) == shared.request_type;
}

static bool is_status(PyObject *status)
{
    return shared.status_type != NULL && PyObject_TypeCheck(status, shared.status_type);
}

static bool has_payload(const RequestObject *object)
{
    const Request *request = &object->request;
    return request->kind == RECEIVE && request->open && request->source != NULL;
}

/* Make progress, and return with the mutex. Return whether that was a wait which took a while. */
static bool make_progress(EndpointObject *endpoint, Goal *goal, bool blocking)
{
    endpoint_lock(&endpoint->endpoint);
    if (goal->is_reached(goal)) {
        return false;
    }
    if (blocking) {
        wait_briefly(endpoint, goal);
    } else {
        poll_once(endpoint, goal);
    }
    return blocking;
}

/* A handler that raises now leaves the requests as they are, for the program to wait again. */
static int leave_for_handlers(EndpointObject *endpoint, bool waited)
{
    return leave_and_dispatch(endpoint) < 0 || (waited && PyErr_CheckSignals() < 0) ? -1 : 0;
}

/* Whether it is still to be retired. A handler or another thread may have got there first. */
static bool is_ready(RequestObject *request)
{
    return request->active && request->request.done;
}

static int retire(PyObject *handle, RequestObject *request)
{
    request->active = false;
    if (!request->persistent && shared.set_state(shared.state_slot, handle, Py_None) < 0) {
        return -1;
    }
    return observe(request, true);
}

static PyObject *finish_one(PyObject *handle, RequestObject *request, PyObject *status,
                            bool blocking)
{
    EndpointObject *endpoint = request->context->endpoint;
    RequestsGoal goal = all_of(&request, 1);
    bool waited = make_progress(endpoint, &goal.goal, blocking);
    bool regular = request_is_regular(request);
    bool is_open = !request->request.done && !blocking && !endpoint->endpoint.watchful;
    if (leave_for_handlers(endpoint, waited) < 0) {
        return NULL;
    }
    if (!regular || !is_ready(request)) {
        return Py_NewRef(is_open ? Py_False : Py_None);
    }
    if ((status != Py_None && request_describe(request, status) < 0) ||
        retire(handle, request) < 0) {
        return NULL;
    }
    return has_payload(request) ? request_take_payload(request) : Py_NewRef(Py_True);
}

MODULE_CALL(module_finish)
{
    (void)module;
    int blocking;
    if (expect_arguments(count, 3) < 0 || (blocking = is_true(args[2])) < 0) {
        return NULL;
    }
    PyObject *state = state_of(args[0]);
    bool is_ours = is_request(state) && ((RequestObject *)state)->active &&
                   (args[1] == Py_None || is_status(args[1]));
    PyObject *result = is_ours ? finish_one(args[0], (RequestObject *)state, args[1], blocking)
                               : Py_NewRef(Py_None);
    Py_XDECREF(state);
    return result;
}

static void batch_release(Batch *batch)
{
    for (size_t at = 0; at < batch->count; at++) {
        Py_DECREF((PyObject *)batch->requests[at]);
    }
    if (batch->requests != batch->few_requests) {
        free(batch->requests);
        free(batch->places);
    }
    Py_XDECREF(batch->handles);
}

/* Collect the requests that are active, or else inactive. Return 1 if they are all the core's and
 * of one endpoint, 0 if not, or -1. The batch must be released in any case. */
static int batch_gather(Batch *batch, PyObject *handles, bool active)
{
    batch->handles = NULL;
    batch->count = 0;
    batch->requests = batch->few_requests;
    batch->places = batch->few_places;
    if (!PyList_CheckExact(handles) && !PyTuple_CheckExact(handles)) {
        return 0;
    }
    if ((batch->handles = PySequence_Tuple(handles)) == NULL) {
        return -1;
    }
    Py_ssize_t length = Py_SIZE(batch->handles);
    if (length > FEW_HANDLES) {
        batch->requests = malloc((size_t)length * sizeof *batch->requests);
        batch->places = malloc((size_t)length * sizeof *batch->places);
        if (batch->requests == NULL || batch->places == NULL) {
            PyErr_NoMemory();
            return -1;
        }
    }
    for (Py_ssize_t place = 0; place < length; place++) {
        PyObject *state = state_of(PyTuple_GetItem(batch->handles, place));
        RequestObject *request = is_request(state) ? (RequestObject *)state : NULL;
        if (request == NULL || request->active != active) {
            bool is_passed_over = request != NULL || state == Py_None;
            Py_XDECREF(state);
            if (is_passed_over) {
                continue;
            }
            return 0;
        }
        batch->places[batch->count] = place;
        batch->requests[batch->count++] = request;
        if (request->context->endpoint != batch->requests[0]->context->endpoint) {
            return 0;
        }
    }
    return 1;
}

/* Return a tuple of enough statuses, or None if the argument is anything else. */
static PyObject *gather_statuses(PyObject *statuses, Py_ssize_t count)
{
    if (!PyList_CheckExact(statuses) || Py_SIZE(statuses) < count) {
        return Py_NewRef(Py_None);
    }
    PyObject *tuple = PyList_AsTuple(statuses);
    for (Py_ssize_t at = 0; tuple != NULL && at < count; at++) {
        if (at >= Py_SIZE(tuple) || !is_status(PyTuple_GetItem(tuple, at))) {
            Py_DECREF(tuple);
            return Py_NewRef(Py_None);
        }
    }
    return tuple;
}

static int retire_all(Batch *batch, PyObject *statuses)
{
    for (Py_ssize_t at = 0; statuses != Py_None && at < Py_SIZE(batch->handles); at++) {
        if (fill_status(PyTuple_GetItem(statuses, at), ANY_SOURCE, ANY_TAG, 0, false, true) < 0) {
            return -1;
        }
    }
    for (size_t at = 0; at < batch->count; at++) {
        RequestObject *request = batch->requests[at];
        Py_ssize_t place = batch->places[at];
        if (is_ready(request) &&
            ((statuses != Py_None &&
              request_describe(request, PyTuple_GetItem(statuses, place)) < 0) ||
             retire(PyTuple_GetItem(batch->handles, place), request) < 0)) {
            return -1;
        }
    }
    return 0;
}

static PyObject *finish_batch(Batch *batch, PyObject *statuses, bool blocking)
{
    if (batch->count > 0) {
        EndpointObject *endpoint = batch->requests[0]->context->endpoint;
        RequestsGoal goal = all_of(batch->requests, batch->count);
        bool waited = make_progress(endpoint, &goal.goal, blocking);
        bool any_open = false;
        bool any_failed = false;
        bool all_plain = true;
        for (size_t at = 0; at < batch->count; at++) {
            const RequestObject *request = batch->requests[at];
            any_open |= !request->request.done;
            any_failed |= request->error != NULL || request->request.fault != NO_FAULT;
            all_plain = all_plain && request_is_regular(request) && !has_payload(request);
        }
        bool is_open = any_open && !any_failed && !blocking && !endpoint->endpoint.watchful;
        if (leave_for_handlers(endpoint, waited) < 0) {
            return NULL;
        }
        if (!all_plain) {
            return Py_NewRef(is_open ? Py_False : Py_None);
        }
    }
    return retire_all(batch, statuses) < 0 ? NULL : Py_NewRef(Py_True);
}

MODULE_CALL(module_finish_all)
{
    (void)module;
    int blocking;
    if (expect_arguments(count, 3) < 0 || (blocking = is_true(args[2])) < 0) {
        return NULL;
    }
    Batch batch;
    int outcome = batch_gather(&batch, args[0], true);
    PyObject *result = outcome < 0 ? NULL : Py_NewRef(Py_None);
    if (outcome > 0) {
        PyObject *statuses = gather_statuses(args[1], Py_SIZE(batch.handles));
        if (statuses == NULL || statuses != Py_None || args[1] == Py_None) {
            Py_DECREF(result);
            result = statuses ? finish_batch(&batch, statuses, blocking) : NULL;
        }
        Py_XDECREF(statuses);
    }
    batch_release(&batch);
    return result;
}

static PyObject *find_done(Batch *batch, bool blocking)
{
    EndpointObject *endpoint = batch->requests[0]->context->endpoint;
    RequestsGoal goal = any_of(batch->requests, batch->count);
    make_progress(endpoint, &goal.goal, blocking);
    size_t found = 0;
    for (size_t at = 0; at < batch->count; at++) {
        if (batch->requests[at]->request.done) {
            batch->places[found++] = batch->places[at];
        }
    }
    bool watchful = endpoint->endpoint.watchful;
    if (leave_and_dispatch(endpoint) < 0) {
        return NULL;
    }
    if (found == 0 && (blocking || watchful)) {
        return Py_NewRef(Py_None);
    }
    PyObject *places = PyList_New(0);
    for (size_t at = 0; places != NULL && at < found; at++) {
        append_new(&places, PyLong_FromSsize_t(batch->places[at]));
    }
    return places;
}

MODULE_CALL(module_find_done)
{
    (void)module;
    int blocking;
    if (expect_arguments(count, 2) < 0 || (blocking = is_true(args[1])) < 0) {
        return NULL;
    }
    Batch batch;
    int outcome = batch_gather(&batch, args[0], true);
    PyObject *result = NULL;
    if (outcome >= 0) {
        result = outcome > 0 && batch.count > 0 ? find_done(&batch, blocking) : Py_NewRef(Py_None);
    }
    batch_release(&batch);
    return result;
}

PyObject *module_start_all(PyObject *Py_UNUSED(module), PyObject *handles)
{
    Batch batch;
    int outcome = batch_gather(&batch, handles, false);
    bool all_ready = outcome > 0 && batch.count == (size_t)Py_SIZE(batch.handles);
    for (size_t at = 0; at < batch.count && all_ready; at++) {
        all_ready = batch.requests[at]->persistent && !batch.requests[at]->released;
    }
    for (size_t at = 0; at < batch.count && all_ready && outcome >= 0; at++) {
        outcome = request_restart(batch.requests[at]);
    }
    batch_release(&batch);
    return outcome < 0 ? NULL : PyBool_FromLong(all_ready);
}
