/* The class `Context`. Its calls are in messages.c and collectives.c. */
#include "binding.h"

static Endpoint *lock(ContextObject *self)
{
    endpoint_lock(endpoint_of(self));
    return endpoint_of(self);
}

static int context_traverse(ContextObject *self, visitproc visit, void *arg)
{
    Py_VISIT((PyObject *)Py_TYPE((PyObject *)self));
    Py_VISIT((PyObject *)self->endpoint);
    Py_VISIT(self->owner);
    return 0;
}

static int context_clear(ContextObject *self)
{
    Py_CLEAR(self->owner);
    return 0;
}

/* It has no request left, since each owns a reference to it. */
static void context_dealloc(ContextObject *self)
{
    PyObject_GC_UnTrack(self);
    if (self->context.endpoint != NULL) {
        Endpoint *endpoint = lock(self);
        context_free(&self->context);
        endpoint_unlock(endpoint);
    }
    free(self->context.members);
    forget_schedules(self);
    context_clear(self);
    Py_XDECREF((PyObject *)self->endpoint);
    free_object(self);
}

static int read_members(ContextObject *self, PyObject *members)
{
    Context *context = &self->context;
    context->member_count = (size_t)Py_SIZE(members);
    context->members = calloc(context->member_count + 1, sizeof(Peer *));
    if (context->members == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    for (size_t at = 0; at < context->member_count; at++) {
        long number = PyLong_AsLong(PyTuple_GetItem(members, (Py_ssize_t)at));
        if (PyErr_Occurred() ||
            (context->members[at] = find_peer(self->endpoint, number)) == NULL) {
            return -1;
        }
    }
    return 0;
}

static int read_remote(Context *context, PyObject *remote)
{
    Py_ssize_t count = PyObject_Size(remote);
    PyObject *start = count > 0 ? PySequence_GetItem(remote, 0) : NULL;
    Py_ssize_t first = start ? PyLong_AsSsize_t(start) : count;
    Py_XDECREF(start);
    if (PyErr_Occurred() || first < 0 || (size_t)first + (size_t)count > context->member_count) {
        PyErr_Clear();
        PyErr_SetString(PyExc_ValueError, "the remote group must be a range of the members");
        return -1;
    }
    context->remote_start = (size_t)first;
    context->remote_count = (size_t)count;
    return 0;
}

static PyObject *context_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"endpoint", "owner", "context_id", "members", "rank", "remote", NULL};
    PyObject *endpoint;
    PyObject *owner;
    unsigned long long id;
    PyObject *members;
    unsigned rank;
    PyObject *remote;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!OKOIO", names, shared.endpoint_type,
                                     &endpoint, &owner, &id, &members, &rank, &remote)) {
        return NULL;
    }
    members = PySequence_Tuple(members);
    ContextObject *self = members ? (ContextObject *)PyType_GenericAlloc(type, 0) : NULL;
    if (self != NULL) {
        self->endpoint = (EndpointObject *)Py_NewRef(endpoint);
        self->owner = Py_NewRef(owner);
        table_init(&self->schedules);
        if (read_members(self, members) < 0 || read_remote(&self->context, remote) < 0) {
            Py_CLEAR(self);
        }
    }
    Py_XDECREF(members);
    if (self != NULL) {
        self->context.id = id & ~1ull;
        self->context.rank = rank;
        self->context.endpoint = lock(self);
        context_open(&self->context);
        endpoint_unlock(self->context.endpoint);
    }
    return (PyObject *)self;
}

static PyObject *get_owner(ContextObject *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(owner_of(self));
}

static PyObject *get_next_seq(ContextObject *self, void *Py_UNUSED(closure))
{
    Endpoint *endpoint = lock(self);
    int64_t seq = self->context.next_seq;
    endpoint_unlock(endpoint);
    return PyLong_FromLongLong(seq);
}

static PyObject *get_troubled(ContextObject *self, void *Py_UNUSED(closure))
{
    Endpoint *endpoint = lock(self);
    bool troubled = self->context.troubled;
    endpoint_unlock(endpoint);
    return PyBool_FromLong(troubled);
}

static int set_troubled(ContextObject *self, PyObject *value, void *Py_UNUSED(closure))
{
    int troubled = value ? is_true(value) : 0;
    if (troubled >= 0) {
        Endpoint *endpoint = lock(self);
        self->context.troubled = troubled;
        endpoint_unlock(endpoint);
    }
    return troubled < 0 ? -1 : 0;
}

static PyObject *method_requests(ContextObject *self, PyObject *Py_UNUSED(none))
{
    Endpoint *endpoint = lock(self);
    size_t count = 0;
    FOR_EACH(node, &self->context.requests)
    {
        count++;
    }
    PyObject **requests = calloc(count + 1, sizeof(PyObject *));
    size_t taken = 0;
    FOR_EACH(node, &self->context.requests)
    {
        if (requests != NULL) {
            requests[taken++] = Py_NewRef((PyObject *)object_of(ITEM(node, Request, sibling)));
        }
    }
    endpoint_unlock(endpoint);
    PyObject *list = requests ? PyList_New(0) : PyErr_NoMemory();
    for (size_t at = 0; at < taken; at++) {
        append_new(&list, requests[at]);
    }
    free(requests);
    return list;
}

static PyObject *method_discard(ContextObject *self, PyObject *args)
{
    long long seq = -1;
    if (!PyArg_ParseTuple(args, "|L", &seq)) {
        return NULL;
    }
    Endpoint *endpoint = lock(self);
    context_discard(&self->context, seq);
    endpoint_unlock(endpoint);
    return Py_NewRef(Py_None);
}

static PyObject *method_stop(ContextObject *self, PyObject *Py_UNUSED(none))
{
    Endpoint *endpoint = lock(self);
    self->context.stopped = true;
    endpoint_unlock(endpoint);
    return Py_NewRef(Py_None);
}

static PyObject *method_renew(ContextObject *self, PyObject *args)
{
    unsigned long long id;
    long long next_seq = 0;
    if (!PyArg_ParseTuple(args, "K|L", &id, &next_seq)) {
        return NULL;
    }
    Endpoint *endpoint = lock(self);
    context_renew(&self->context, id & ~1ull, next_seq < 0 ? 0 : next_seq);
    endpoint_unlock(endpoint);
    return Py_NewRef(Py_None);
}

static PyObject *method_free(ContextObject *self, PyObject *Py_UNUSED(none))
{
    Endpoint *endpoint = lock(self);
    bool closed = context_free(&self->context);
    endpoint_unlock(endpoint);
    return PyBool_FromLong(closed);
}

static PyGetSetDef attributes[] = {
    GETTER("owner", get_owner),
    GETTER("next_seq", get_next_seq),
    PROPERTY("troubled", get_troubled, set_troubled),
    {0},
};

static PyMethodDef methods[] = {
    METHOD("send", context_send, METH_FASTCALL),
    METHOD("send_payload", context_send_payload, METH_FASTCALL),
    METHOD("receive", context_receive, METH_FASTCALL),
    METHOD("receive_payload", context_receive_payload, METH_FASTCALL),
    METHOD("exchange", context_exchange, METH_FASTCALL),
    METHOD("probe", context_probe, METH_FASTCALL),
    METHOD("start_send", context_start_send, METH_VARARGS),
    METHOD("start_receive", context_start_receive, METH_VARARGS),
    METHOD("collective", context_collective, METH_FASTCALL),
    METHOD("run_plan", context_run_plan, METH_FASTCALL),
    METHOD("run_payloads", context_run_payloads, METH_FASTCALL),
    METHOD("requests", method_requests, METH_NOARGS),
    METHOD("discard", method_discard, METH_VARARGS),
    METHOD("stop", method_stop, METH_NOARGS),
    METHOD("renew", method_renew, METH_VARARGS),
    METHOD("free", method_free, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {
    SLOT(Py_tp_new, context_new),
    SLOT(Py_tp_dealloc, context_dealloc),
    SLOT(Py_tp_traverse, context_traverse),
    SLOT(Py_tp_clear, context_clear),
    {Py_tp_getset, attributes},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec context_spec = {
    .name = "nuvec_mpi._core._compiled.Context",
    .basicsize = sizeof(ContextObject),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
