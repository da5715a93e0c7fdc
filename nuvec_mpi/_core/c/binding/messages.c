/* A context's sends, receives and probes. */
#include "binding.h"

#include "../match.h"
#include "../receive.h"
#include "../send.h"

typedef struct {
    Peer *peer; /* NULL for ANY_SOURCE and PROC_NULL */
    int64_t tag;
    bool is_nobody;
} Address;

static bool read_long(PyObject *number, long least, long greatest, long *value)
{
    int overflow;
    if (!PyLong_CheckExact(number)) {
        return false;
    }
    *value = PyLong_AsLongAndOverflow(number, &overflow);
    return !overflow && least <= *value && *value <= greatest;
}

static Address address_of(const Context *context, long rank, int64_t tag)
{
    Peer *peer = rank < 0 ? NULL : context->members[context->remote_start + (size_t)rank];
    return (Address){peer, tag, rank == PROC_NULL};
}

static bool read_plain_address(const Context *context, PyObject *rank, PyObject *tag,
                               bool receiving, Address *address)
{
    long last = (long)context->remote_count - 1;
    long rank_value;
    long tag_value = 0;
    if (!read_long(rank, receiving ? ANY_SOURCE : PROC_NULL, last, &rank_value) ||
        (!read_long(tag, receiving ? ANY_TAG : 0, INT32_MAX, &tag_value) &&
         !(rank_value == PROC_NULL && PyLong_CheckExact(tag)))) {
        return false;
    }
    *address = address_of(context, rank_value, tag_value);
    return true;
}

static int read_unusual_address(ContextObject *self, PyObject *rank, PyObject *tag, bool receiving,
                                Address *address)
{
    PyObject *checked = PyObject_CallMethod(owner_of(self), "check_address", "OOO", rank, tag,
                                            receiving ? Py_True : Py_False);
    bool failed = checked == NULL || !PyArg_ParseTuple(checked, "OO", &rank, &tag);
    if (!failed && !read_plain_address(&self->context, rank, tag, receiving, address)) {
        PyErr_SetString(PyExc_ValueError, "the rank or the tag is out of range");
        failed = true;
    }
    Py_XDECREF(checked);
    return failed ? -1 : 0;
}

static inline int read_address(ContextObject *self, PyObject *rank, PyObject *tag, bool receiving,
                               Address *address)
{
    if (note_call(receiving ? RECEIVING_CALL : SENDING_CALL) < 0) {
        return -1;
    }
    return read_plain_address(&self->context, rank, tag, receiving, address)
               ? 0
               : read_unusual_address(self, rank, tag, receiving, address);
}

/* The request takes the buffer over. Without one, a receive is open. */
static RequestObject *message_new(ContextObject *context, RequestKind kind, int mode,
                                  const Address *address, Buffer *buffer)
{
    RequestObject *object = request_new(context, kind, mode);
    if (object == NULL) {
        return NULL;
    }
    Request *request = &object->request;
    request->peer = address->peer;
    request->tag = address->tag;
    request->total = context->context.rank;
    request->open = buffer == NULL;
    request->awaited = mode == BLOCKING;
    object->from_nobody = address->is_nobody;
    if (buffer != NULL) {
        request_take_buffer(object, buffer);
    }
    request->notifies = object->staging != NULL && mode != BLOCKING && kind == RECEIVE;
    return object;
}

void message_start(RequestObject *object)
{
    Request *request = &object->request;
    object->active = true;
    request_begin(request);
    if (endpoint_of(object->context)->closed) {
        request_fail(request, CLOSED);
    } else if (object->from_nobody) {
        request_finish(request);
    } else if (request->kind == SEND) {
        send_start(request);
    } else if (request->kind == RECEIVE) {
        receive_start(request);
    } else {
        probe_start(request);
    }
}

/* Make a request in any mode. Return it, or for the other two modes its handle. */
static PyObject *make_message(RequestObject *request, int mode, PyObject *status)
{
    if (request == NULL) {
        return NULL;
    }
    ContextObject *context = request->context;
    bool is_send = request->request.kind == SEND;
    if ((mode != PERSISTENT && request_load_staging(request) < 0) ||
        enter_if_usable(context, is_send && mode != PERSISTENT ? request->request.peer : NULL) <
            0) {
        Py_DECREF(request);
        return NULL;
    }
    if (mode == NONBLOCKING) {
        request_hold(request);
    }
    if (mode != PERSISTENT) {
        message_start(request);
    }
    if ((mode == BLOCKING ? finish_blocking(&request, 1, status)
                          : leave_and_dispatch(context->endpoint)) < 0) {
        Py_DECREF(request);
        return NULL;
    }
    return mode == BLOCKING ? (PyObject *)request : make_handle(request);
}

static PyObject *none_if_blocking(PyObject *made, int mode)
{
    if (made == NULL || mode != BLOCKING) {
        return made;
    }
    Py_DECREF(made);
    return Py_NewRef(Py_None);
}

/* A send that is complete at once needs no request. Return 1 if this one has been, 0, or -1. */
static int send_without_request(ContextObject *self, const Address *to, const Buffer *buffer)
{
    if (to->peer == NULL || buffer->staging != NULL || shared.observer != NULL) {
        return 0;
    }
    if (enter_if_usable(self, to->peer) < 0) {
        return -1;
    }
    FrameHeader header = {
        .flags = buffer->order,
        .element = buffer->element,
        .context = self->context.id,
        .tag = to->tag,
        .total = self->context.rank,
    };
    bool sent = send_at_once(to->peer, &header, &buffer->data);
    return leave_and_dispatch(self->endpoint) < 0 ? -1 : sent;
}

static PyObject *send_either(ContextObject *self, PyObject *const *args, Py_ssize_t count,
                             bool is_spec)
{
    Address to;
    int mode;
    int synchronous;
    if (expect_arguments(count, 5) < 0 || read_address(self, args[1], args[2], false, &to) < 0 ||
        (synchronous = is_true(args[3])) < 0 || read_mode(args[4], &mode) < 0) {
        return NULL;
    }
    Buffer buffer;
    buffer_init(&buffer);
    int outcome = 0;
    if (!to.is_nobody) {
        outcome = is_spec ? read_spec(args[0], false, &buffer) : read_payload(args[0], &buffer);
    }
    if (outcome == 0 && mode == BLOCKING && !synchronous) {
        outcome = send_without_request(self, &to, &buffer);
    }
    RequestObject *request = outcome == 0 ? message_new(self, SEND, mode, &to, &buffer) : NULL;
    buffer_release(&buffer);
    if (request == NULL) {
        return outcome > 0 ? Py_NewRef(Py_None) : NULL;
    }
    request->request.synchronous = synchronous;
    return none_if_blocking(make_message(request, mode, Py_None), mode);
}

CONTEXT_CALL(context_send)
{
    return send_either(self, args, count, true);
}

CONTEXT_CALL(context_send_payload)
{
    return send_either(self, args, count, false);
}

/* Return a request for a spec, which is not looked at for PROC_NULL. */
static RequestObject *message_for(ContextObject *self, RequestKind kind, int mode,
                                  const Address *address, PyObject *spec)
{
    Buffer buffer;
    buffer_init(&buffer);
    RequestObject *request = NULL;
    if (address->is_nobody || read_spec(spec, kind == RECEIVE, &buffer) == 0) {
        request = message_new(self, kind, mode, address, &buffer);
    }
    buffer_release(&buffer);
    return request;
}

CONTEXT_CALL(context_receive)
{
    Address from;
    int mode;
    if (expect_arguments(count, 5) < 0 || read_address(self, args[1], args[2], true, &from) < 0 ||
        check_status(self, args[3]) < 0 || read_mode(args[4], &mode) < 0) {
        return NULL;
    }
    RequestObject *request = message_for(self, RECEIVE, mode, &from, args[0]);
    return none_if_blocking(make_message(request, mode, args[3]), mode);
}

CONTEXT_CALL(context_receive_payload)
{
    Address from;
    int mode;
    if (expect_arguments(count, 4) < 0 || read_address(self, args[0], args[1], true, &from) < 0 ||
        check_status(self, args[2]) < 0 || read_mode(args[3], &mode) < 0) {
        return NULL;
    }
    PyObject *made = make_message(message_new(self, RECEIVE, mode, &from, NULL), mode, args[2]);
    if (made == NULL || mode != BLOCKING) {
        return made;
    }
    PyObject *payload = request_take_payload((RequestObject *)made);
    Py_DECREF(made);
    return payload;
}

/* Have a send go from a copy, if the receive could write to its memory. */
static int keep_apart(RequestObject *receive, RequestObject *send)
{
    Data *read = &send->request.data;
    if (!data_overlap(&receive->request.data, read)) {
        return 0;
    }
    PyObject *copy = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)read->size);
    if (copy == NULL) {
        return -1;
    }
    data_read(read, 0, PyBytes_AsString(copy), read->size);
    send->holds[1].object = copy;
    return read_bytes(copy, false, read);
}

static PyObject *start_both(RequestObject *both[2], int mode, PyObject *status)
{
    ContextObject *context = both[0]->context;
    if (request_load_staging(both[0]) < 0 || request_load_staging(both[1]) < 0 ||
        keep_apart(both[0], both[1]) < 0 || enter_if_usable(context, both[1]->request.peer) < 0) {
        return NULL;
    }
    for (int at = 1; at >= 0; at--) {
        if (mode != BLOCKING) {
            request_hold(both[at]);
        }
        message_start(both[at]);
    }
    if (mode == BLOCKING) {
        return finish_blocking(both, 2, status) < 0 ? NULL : Py_NewRef(Py_None);
    }
    if (leave_and_dispatch(context->endpoint) < 0 || observe(both[0], false) < 0 ||
        observe(both[1], false) < 0) {
        return NULL;
    }
    return PyTuple_Pack(2, both[0], both[1]);
}

CONTEXT_CALL(context_exchange)
{
    Address to;
    Address from;
    int mode;
    if (expect_arguments(count, 8) < 0 || read_address(self, args[4], args[5], true, &from) < 0 ||
        read_address(self, args[1], args[2], false, &to) < 0 || check_status(self, args[6]) < 0 ||
        read_mode(args[7], &mode) < 0) {
        return NULL;
    }
    mode = mode == BLOCKING ? BLOCKING : NONBLOCKING;
    RequestObject *both[2] = {message_for(self, RECEIVE, mode, &from, args[3]), NULL};
    both[1] = both[0] ? message_for(self, SEND, mode, &to, args[0]) : NULL;
    PyObject *result = both[1] ? start_both(both, mode, args[6]) : NULL;
    Py_XDECREF((PyObject *)both[0]);
    Py_XDECREF((PyObject *)both[1]);
    return result;
}

typedef struct {
    Goal goal;
    const Context *context;
    const Address *from;
} ArrivalGoal;

static bool has_arrived(Goal *goal)
{
    const ArrivalGoal *self = (const ArrivalGoal *)goal;
    const Context *context = self->context;
    return match_find(context->endpoint, context->id, self->from->peer, self->from->tag) != NULL;
}

/* Poll for a message. Return 1 if there is one, 0 if not, or -1. */
static int poll_for(ContextObject *self, const Address *from)
{
    if (enter_if_usable(self, NULL) < 0) {
        return -1;
    }
    ArrivalGoal goal = {{has_arrived}, &self->context, from};
    if (!has_arrived(&goal.goal)) {
        poll_once(self->endpoint, &goal.goal);
    }
    bool found = has_arrived(&goal.goal);
    bool watchful = endpoint_of(self)->watchful;
    if (leave_and_dispatch(self->endpoint) < 0) {
        return -1;
    }
    if (found || !watchful) {
        return found;
    }
    RequestObject *probe = message_new(self, PROBE, BLOCKING, from, NULL);
    int outcome =
        probe == NULL
            ? -1
            : discard_result(PyObject_CallMethod(owner_of(self), "poll_failed", "(O)", probe));
    Py_XDECREF((PyObject *)probe);
    return outcome;
}

/* Show a probe the message that a poll has found, unless another thread has taken it since. */
static int take_found(RequestObject *probe, PyObject *status)
{
    ContextObject *context = probe->context;
    if (enter_if_usable(context, NULL) < 0) {
        return -1;
    }
    message_start(probe);
    bool found = probe->request.done;
    if (!found) {
        request_abandon(&probe->request);
        request_finish(&probe->request);
    }
    leave(context->endpoint);
    if (found && status != Py_None && request_describe(probe, status) < 0) {
        return -1;
    }
    return found;
}

CONTEXT_CALL(context_probe)
{
    Address from;
    int claims;
    int blocking;
    if (expect_arguments(count, 5) < 0 || read_address(self, args[0], args[1], true, &from) < 0 ||
        check_status(self, args[2]) < 0 || (claims = is_true(args[3])) < 0 ||
        (blocking = is_true(args[4])) < 0) {
        return NULL;
    }
    int found = blocking || from.is_nobody ? 1 : poll_for(self, &from);
    RequestObject *probe = found > 0 ? message_new(self, PROBE, BLOCKING, &from, NULL) : NULL;
    if (probe == NULL) {
        return found == 0 ? Py_NewRef(Py_False) : NULL;
    }
    probe->request.claims = claims;
    if (blocking) {
        probe = (RequestObject *)make_message(probe, BLOCKING, args[2]);
        found = probe ? 1 : -1;
    } else {
        found = take_found(probe, args[2]);
    }
    if (found > 0 && claims && !from.is_nobody) {
        return (PyObject *)probe;
    }
    Py_XDECREF((PyObject *)probe);
    return found < 0 ? NULL : PyBool_FromLong(found);
}

PyObject *receive_claimed_message(RequestObject *probe, PyObject *spec, bool into_buffer)
{
    ContextObject *context = probe->context;
    Address from = {probe->request.source, probe->request.header.tag, false};
    RequestObject *receive = into_buffer ? message_for(context, RECEIVE, NONBLOCKING, &from, spec)
                                         : message_new(context, RECEIVE, NONBLOCKING, &from, NULL);
    if (receive == NULL || request_load_staging(receive) < 0 ||
        enter_if_usable(context, NULL) < 0) {
        Py_XDECREF((PyObject *)receive);
        return NULL;
    }
    Envelope *envelope = probe->request.kind == PROBE ? probe->request.envelope : NULL;
    if (envelope != NULL) {
        probe->request.envelope = NULL;
        receive->active = true;
        request_hold(receive);
        request_begin(&receive->request);
        receive_claimed(&receive->request, envelope);
    }
    if (leave_and_dispatch(context->endpoint) < 0 || envelope == NULL ||
        observe(receive, false) < 0) {
        Py_CLEAR(receive);
    }
    if (envelope == NULL && !PyErr_Occurred()) {
        PyErr_SetString(PyExc_ValueError, "this request has claimed no message");
    }
    return (PyObject *)receive;
}

static PyObject *start_our_own(ContextObject *self, RequestKind kind, long rank, long long tag,
                               Buffer *buffer)
{
    bool receiving = kind == RECEIVE;
    if (rank < (receiving ? ANY_SOURCE : PROC_NULL) || rank >= (long)self->context.remote_count ||
        tag < (receiving ? ANY_TAG : 0)) {
        PyErr_SetString(PyExc_ValueError, "the rank or the tag is out of range");
        return NULL;
    }
    Address address = address_of(&self->context, rank, tag);
    RequestObject *request = message_new(self, kind, NONBLOCKING, &address, buffer);
    if (request != NULL) {
        endpoint_lock(endpoint_of(self));
        message_start(request);
        if (!request->request.done) {
            request_hold(request);
        }
        bool done = request->request.done;
        leave_quietly(self->endpoint);
        if (done) {
            hold_release(&request->holds[0]);
        }
    }
    return (PyObject *)request;
}

PyObject *context_start_send(ContextObject *self, PyObject *args)
{
    PyObject *payload;
    long rank;
    long long tag;
    Buffer buffer;
    buffer_init(&buffer);
    PyObject *request = NULL;
    if (PyArg_ParseTuple(args, "OlLIb", &payload, &rank, &tag, &buffer.element, &buffer.order) &&
        read_payload(payload, &buffer) == 0) {
        request = start_our_own(self, SEND, rank, tag, &buffer);
    }
    buffer_release(&buffer);
    return request;
}

PyObject *context_start_receive(ContextObject *self, PyObject *args)
{
    PyObject *into;
    long rank;
    long long tag;
    Buffer buffer;
    buffer_init(&buffer);
    PyObject *request = NULL;
    if (PyArg_ParseTuple(args, "OlL", &into, &rank, &tag) &&
        (into == Py_None || read_view(into, true, &buffer) == 0)) {
        request = start_our_own(self, RECEIVE, rank, tag, into == Py_None ? NULL : &buffer);
    }
    buffer_release(&buffer);
    return request;
}
