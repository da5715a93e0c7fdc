/* The class `Request`. */
#include "binding.h"

#include <structmember.h>

static Endpoint *lock(RequestObject *self)
{
    Endpoint *endpoint = endpoint_of(self->context);
    endpoint_lock(endpoint);
    return endpoint;
}

/* Needs the mutex. */
static void release(RequestObject *self)
{
    if (self->persistent && !self->released) {
        self->released = true;
        self->context->context.persistent_count--;
        context_review(&self->context->context);
    }
}

static int request_traverse(RequestObject *self, visitproc visit, void *arg)
{
    Py_VISIT((PyObject *)Py_TYPE((PyObject *)self));
    Py_VISIT((PyObject *)self->context);
    Py_VISIT(self->error);
    Py_VISIT(self->staging);
    Py_VISIT(self->listener);
    Py_VISIT(self->combine);
    Py_VISIT(self->holds[0].object);
    Py_VISIT(self->holds[1].object);
    return 0;
}

static int request_clear_references(RequestObject *self)
{
    Py_CLEAR(self->error);
    Py_CLEAR(self->staging);
    Py_CLEAR(self->listener);
    Py_CLEAR(self->combine);
    return 0;
}

/* It is done, since an open request is held. */
static void request_dealloc(RequestObject *self)
{
    PyObject_GC_UnTrack(self);
    if (self->weak_references != NULL) {
        PyObject_ClearWeakRefs((PyObject *)self);
    }
    Endpoint *endpoint = self->persistent || self->request.envelope != NULL ? lock(self) : NULL;
    request_clear(&self->request);
    if (endpoint != NULL) {
        release(self);
        endpoint_unlock(endpoint);
    }
    request_clear_references(self);
    hold_release(&self->holds[0]);
    hold_release(&self->holds[1]);
    trail_release(&self->site);
    free(self->parts);
    Py_XDECREF(self->schedule);
    Py_DECREF((PyObject *)self->context);
    request_free(self);
}

/* Each of these reads a value under the mutex, and then converts it. */
#define FIELD(name, Type, expression, convert)                                                     \
    static PyObject *get_##name(RequestObject *self, void *Py_UNUSED(closure))                     \
    {                                                                                              \
        Endpoint *endpoint = lock(self);                                                           \
        const Request *request = &self->request;                                                   \
        Type value = (expression);                                                                 \
        (void)request;                                                                             \
        endpoint_unlock(endpoint);                                                                 \
        return convert(value);                                                                     \
    }
#define FLAG(name, expression) FIELD(name, bool, expression, PyBool_FromLong)
#define NUMBER(name, expression)                                                                   \
    FIELD(name, long long, (long long)(expression), PyLong_FromLongLong)
#define OBJECT(name, field)                                                                        \
    FIELD(name, PyObject *, Py_NewRef(field ? (PyObject *)field : Py_None), )

static int number_of_peer(const RequestObject *self)
{
    const Peer *peer = self->request.peer;
    return peer ? peer->number : self->from_nobody ? PROC_NULL : ANY_SOURCE;
}

static bool is_running(const Request *request)
{
    return request->kind == COLLECTIVE && !request->done;
}

NUMBER(kind, request->kind)
NUMBER(fault, request->fault)
NUMBER(finish_order, request->serial)
NUMBER(peer, number_of_peer(self))
NUMBER(tag, request->tag)
NUMBER(nbytes, request->open && !self->withheld ? -1 : (long long)request->data.size)
NUMBER(element, request->element)
FIELD(thread, unsigned long, self->thread, PyLong_FromUnsignedLong)
FLAG(persistent, self->persistent)
FLAG(active, self->active)
FLAG(done, request->done)
FLAG(cancelled, request->cancelled)
FLAG(rendezvous, request->rendezvous)
FLAG(starved, request->starved)
FLAG(scrambled, request->scrambled)
FLAG(withheld, self->withheld)
FLAG(halted, is_running(request) && request->collective->halted)
FLAG(paused, is_running(request) && request->collective->paused)
OBJECT(context, self->context)
OBJECT(error, self->error)
OBJECT(staging, self->staging)
OBJECT(combine, self->combine)

static PyObject *get_matched(RequestObject *self, void *Py_UNUSED(closure))
{
    Endpoint *endpoint = lock(self);
    const Peer *source = self->request.source;
    FrameHeader header = self->request.header;
    endpoint_unlock(endpoint);
    if (source == NULL) {
        return Py_NewRef(Py_None);
    }
    return Py_BuildValue("iLKI", source->number, (long long)header.tag,
                         (unsigned long long)header.length, header.element);
}

static PyObject *get_signature(RequestObject *self, void *Py_UNUSED(closure))
{
    const Request *request = &self->request;
    return Py_BuildValue("KKI", (unsigned long long)request->call,
                         (unsigned long long)request->total, request->element);
}

static PyObject *get_site(RequestObject *self, void *Py_UNUSED(closure))
{
    Endpoint *endpoint = lock(self);
    Trail trail;
    trail_copy(&trail, &self->site);
    endpoint_unlock(endpoint);
    PyObject *tuple = trail_to_tuple(&trail);
    trail_release(&trail);
    return tuple;
}

static PyObject *get_problem(RequestObject *self, void *Py_UNUSED(closure))
{
    Endpoint *endpoint = lock(self);
    const Collective *collective = self->request.collective;
    Problem problem = {.kind = NO_PROBLEM};
    if (collective != NULL && collective->problem.kind != NO_PROBLEM) {
        problem = collective->problem;
    }
    endpoint_unlock(endpoint);
    if (problem.kind == NO_PROBLEM) {
        return Py_NewRef(Py_None);
    }
    const FrameHeader *header = &problem.header;
    return Py_BuildValue("iiiKKIKKI", problem.kind, problem.sender, problem.origin,
                         (unsigned long long)header->call, (unsigned long long)header->total,
                         header->element, (unsigned long long)header->length,
                         (unsigned long long)problem.room, problem.room_element);
}

static int expect_done(RequestObject *self)
{
    Endpoint *endpoint = lock(self);
    bool done = self->request.done;
    endpoint_unlock(endpoint);
    if (!done) {
        PyErr_SetString(PyExc_ValueError, "the request is not done");
    }
    return done ? 0 : -1;
}

static PyObject *method_take_payload(RequestObject *self, PyObject *Py_UNUSED(none))
{
    return expect_done(self) < 0 ? NULL : request_take_payload(self);
}

static PyObject *method_describe(RequestObject *self, PyObject *status)
{
    return expect_done(self) < 0 || request_describe(self, status) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *method_withhold(RequestObject *self, PyObject *Py_UNUSED(none))
{
    Endpoint *endpoint = lock(self);
    Request *request = &self->request;
    bool in_time = request->kind == RECEIVE && !request->done && request->source == NULL;
    if (in_time && !request->open) {
        request->open = true;
        self->withheld = true;
    }
    endpoint_unlock(endpoint);
    return PyBool_FromLong(in_time);
}

static PyObject *method_restore(RequestObject *self, PyObject *Py_UNUSED(none))
{
    Endpoint *endpoint = lock(self);
    Request *request = &self->request;
    bool restores = self->withheld && request->done;
    if (restores) {
        data_copy(&request->data, &request->payload);
        data_clear(&request->payload);
        request->open = false;
        self->withheld = false;
    }
    endpoint_unlock(endpoint);
    if (restores && !self->persistent) {
        request_free_buffers(self);
    }
    return Py_NewRef(Py_None);
}

static PyObject *method_receive(RequestObject *self, PyObject *args)
{
    PyObject *spec;
    int into_buffer;
    if (!PyArg_ParseTuple(args, "Op", &spec, &into_buffer) || expect_done(self) < 0) {
        return NULL;
    }
    return receive_claimed_message(self, spec, into_buffer);
}

static PyObject *method_operands(RequestObject *self, PyObject *Py_UNUSED(none))
{
    Endpoint *endpoint = lock(self);
    Collective *collective = self->request.collective;
    if (!is_running(&self->request) || !collective->paused || collective->operands_taken) {
        endpoint_unlock(endpoint);
        return Py_NewRef(Py_None);
    }
    size_t count = collective_operand_count(collective);
    Data *copies = calloc(count + 1, sizeof(Data));
    bool copied = copies != NULL;
    for (size_t at = 0; copied && at < count; at++) {
        Data operand = collective_operand(collective, at);
        copied = data_duplicate(&copies[at], &operand);
    }
    collective->operands_taken = copied;
    endpoint_unlock(endpoint);
    PyObject *list = copied ? PyList_New(0) : PyErr_NoMemory();
    for (size_t at = 0; copies != NULL && at < count; at++) {
        append_new(&list, list ? make_payload(&copies[at]) : NULL);
        data_clear(&copies[at]);
    }
    free(copies);
    return list;
}

static PyObject *method_resume(RequestObject *self, PyObject *result)
{
    Buffer buffer;
    buffer_init(&buffer);
    int outcome = read_payload(result, &buffer);
    if (outcome == 0) {
        lock(self);
        if (is_running(&self->request) && self->request.collective->paused) {
            collective_resume(self->request.collective, &buffer.data);
        }
        leave_quietly(self->context->endpoint);
    }
    buffer_release(&buffer);
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *method_halt(RequestObject *self, PyObject *Py_UNUSED(none))
{
    Endpoint *endpoint = lock(self);
    bool halted = is_running(&self->request) && collective_halt(self->request.collective);
    endpoint_unlock(endpoint);
    return PyBool_FromLong(halted);
}

static PyObject *method_transfers(RequestObject *self, PyObject *Py_UNUSED(none))
{
    typedef struct {
        int kind;
        int peer;
        bool tied;
    } Summary;
    Endpoint *endpoint = lock(self);
    const Collective *collective = is_running(&self->request) ? self->request.collective : NULL;
    Summary *summaries =
        calloc(collective ? collective->schedule->step_count + 1 : 1, sizeof(Summary));
    size_t count = 0;
    if (summaries != NULL && collective != NULL) {
        FOR_EACH(node, &collective->transfers)
        {
            const Request *transfer = ITEM(node, Request, sibling);
            bool tied = transfer->rendezvous || transfer->source != NULL;
            summaries[count++] = (Summary){transfer->kind, transfer->peer->number, tied};
        }
    }
    endpoint_unlock(endpoint);
    PyObject *list = summaries ? PyList_New(0) : PyErr_NoMemory();
    for (size_t at = 0; list != NULL && at < count; at++) {
        const Summary *summary = &summaries[at];
        append_new(&list, Py_BuildValue("iiN", summary->kind, summary->peer,
                                        PyBool_FromLong(summary->tied)));
    }
    free(summaries);
    return list;
}

static PyObject *method_start(RequestObject *self, PyObject *Py_UNUSED(none))
{
    return request_restart(self) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *method_cancel(RequestObject *self, PyObject *Py_UNUSED(none))
{
    lock(self);
    request_cancel(&self->request);
    leave(self->context->endpoint);
    return Py_NewRef(Py_None);
}

static PyObject *method_fail(RequestObject *self, PyObject *error)
{
    request_track(self);
    lock(self);
    bool ended = request_fail_with(self, error);
    leave(self->context->endpoint);
    return PyBool_FromLong(ended);
}

static PyObject *method_listen(RequestObject *self, PyObject *listener)
{
    request_track(self);
    Endpoint *endpoint = lock(self);
    bool is_open = !self->request.done;
    PyObject *earlier = NULL;
    if (is_open) {
        earlier = self->listener;
        self->listener = Py_NewRef(listener);
        self->request.notifies = true;
        request_hold(self);
    }
    endpoint_unlock(endpoint);
    Py_XDECREF(earlier);
    return PyBool_FromLong(is_open);
}

static PyObject *method_retire(RequestObject *self, PyObject *Py_UNUSED(none))
{
    lock(self);
    self->active &= !self->request.done;
    leave(self->context->endpoint);
    return Py_NewRef(Py_None);
}

static PyObject *method_release(RequestObject *self, PyObject *Py_UNUSED(none))
{
    Endpoint *endpoint = lock(self);
    release(self);
    endpoint_unlock(endpoint);
    return Py_NewRef(Py_None);
}

#define ATTRIBUTE(name) GETTER(#name, get_##name)

static PyGetSetDef attributes[] = {
    ATTRIBUTE(kind),     ATTRIBUTE(context),      ATTRIBUTE(persistent),
    ATTRIBUTE(active),   ATTRIBUTE(done),         ATTRIBUTE(cancelled),
    ATTRIBUTE(error),    ATTRIBUTE(fault),        ATTRIBUTE(staging),
    ATTRIBUTE(peer),     ATTRIBUTE(finish_order), ATTRIBUTE(tag),
    ATTRIBUTE(nbytes),   ATTRIBUTE(element),      ATTRIBUTE(rendezvous),
    ATTRIBUTE(starved),  ATTRIBUTE(matched),      ATTRIBUTE(scrambled),
    ATTRIBUTE(withheld), ATTRIBUTE(signature),    ATTRIBUTE(thread),
    ATTRIBUTE(site),     ATTRIBUTE(halted),       ATTRIBUTE(problem),
    ATTRIBUTE(paused),   ATTRIBUTE(combine),      {0},
};

static PyMethodDef methods[] = {
    METHOD("take_payload", method_take_payload, METH_NOARGS),
    METHOD("describe", method_describe, METH_O),
    METHOD("withhold", method_withhold, METH_NOARGS),
    METHOD("restore", method_restore, METH_NOARGS),
    METHOD("receive", method_receive, METH_VARARGS),
    METHOD("operands", method_operands, METH_NOARGS),
    METHOD("resume", method_resume, METH_O),
    METHOD("halt", method_halt, METH_NOARGS),
    METHOD("transfers", method_transfers, METH_NOARGS),
    METHOD("start", method_start, METH_NOARGS),
    METHOD("cancel", method_cancel, METH_NOARGS),
    METHOD("fail", method_fail, METH_O),
    METHOD("listen", method_listen, METH_O),
    METHOD("retire", method_retire, METH_NOARGS),
    METHOD("release", method_release, METH_NOARGS),
    {0},
};

static PyMemberDef members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(RequestObject, weak_references), READONLY, NULL},
    {0},
};

static PyType_Slot slots[] = {
    SLOT(Py_tp_dealloc, request_dealloc),
    SLOT(Py_tp_traverse, request_traverse),
    SLOT(Py_tp_clear, request_clear_references),
    {Py_tp_getset, attributes},
    {Py_tp_members, members},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec request_spec = {
    .name = "nuvec_mpi._core._compiled.Request",
    .basicsize = sizeof(RequestObject),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
