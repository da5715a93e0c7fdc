/* The class `Endpoint`. */
#include "binding.h"

#include "../link.h"
#include "../match.h"
#include "../send.h"

static Endpoint *lock(EndpointObject *self)
{
    endpoint_lock(&self->endpoint);
    return &self->endpoint;
}

static PyObject *unlock(EndpointObject *self)
{
    leave_quietly(self);
    return Py_NewRef(Py_None);
}

Peer *find_peer(EndpointObject *self, long number)
{
    Endpoint *endpoint = lock(self);
    Peer *peer =
        number >= 0 && (size_t)number < endpoint->peer_count ? endpoint->peers[number] : NULL;
    endpoint_unlock(endpoint);
    if (peer == NULL) {
        PyErr_Format(PyExc_IndexError, "there is no peer %ld", number);
    }
    return peer;
}

/* Return the peer that an int stands for, with the mutex; or NULL, without it. */
static Peer *lock_peer(EndpointObject *self, PyObject *given)
{
    long number = PyLong_AsLong(given);
    Peer *peer = number == -1 && PyErr_Occurred() ? NULL : find_peer(self, number);
    if (peer != NULL) {
        lock(self);
    }
    return peer;
}

static int endpoint_traverse(EndpointObject *self, visitproc visit, void *arg)
{
    Py_VISIT((PyObject *)Py_TYPE((PyObject *)self));
    Py_VISIT(self->dispatch);
    return 0;
}

static int endpoint_clear(EndpointObject *self)
{
    Py_CLEAR(self->dispatch);
    return 0;
}

static void endpoint_dealloc(EndpointObject *self)
{
    PyObject_GC_UnTrack(self);
    endpoint_close(lock(self));
    endpoint_unlock(&self->endpoint);
    endpoint_destroy(&self->endpoint);
    for (size_t at = 0; at < HISTORY; at++) {
        trail_release(&self->history[at].trail);
    }
    endpoint_clear(self);
    Py_XDECREF(self->rings);
    free_object(self);
}

static PyObject *endpoint_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"dispatch", "type_check", NULL};
    PyObject *dispatch;
    int type_check;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "Op", names, &dispatch, &type_check) ||
        load_support() < 0) {
        return NULL;
    }
    EndpointObject *self = (EndpointObject *)PyType_GenericAlloc(type, 0);
    if (self == NULL) {
        return NULL;
    }
    if (!endpoint_init(&self->endpoint, type_check) || (self->rings = PyDict_New()) == NULL) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    self->dispatch = Py_NewRef(dispatch);
    return (PyObject *)self;
}

static PyObject *get_changes(EndpointObject *self, void *Py_UNUSED(closure))
{
    uint64_t changes = lock(self)->changes;
    endpoint_unlock(&self->endpoint);
    return PyLong_FromUnsignedLongLong(changes);
}

static PyObject *get_has_events(EndpointObject *self, void *Py_UNUSED(closure))
{
    bool pending = has_events(lock(self));
    endpoint_unlock(&self->endpoint);
    return PyBool_FromLong(pending);
}

static PyObject *get_watchful(EndpointObject *self, void *Py_UNUSED(closure))
{
    bool watchful = lock(self)->watchful;
    endpoint_unlock(&self->endpoint);
    return PyBool_FromLong(watchful);
}

static int set_watchful(EndpointObject *self, PyObject *value, void *Py_UNUSED(closure))
{
    int watchful = value ? is_true(value) : 0;
    if (watchful >= 0) {
        lock(self)->watchful = watchful;
        endpoint_unlock(&self->endpoint);
    }
    return watchful < 0 ? -1 : 0;
}

static PyObject *get_sampling(EndpointObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(self->endpoint.sampling);
}

static int set_sampling(EndpointObject *self, PyObject *value, void *Py_UNUSED(closure))
{
    int sampling = value ? is_true(value) : 0;
    self->endpoint.sampling = sampling > 0;
    return sampling < 0 ? -1 : 0;
}

static PyObject *get_polls(EndpointObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(self->endpoint.polls);
}

static PyObject *get_window_news(EndpointObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(self->endpoint.window_news);
}

static PyObject *method_add_peer(EndpointObject *self, PyObject *Py_UNUSED(none))
{
    const Peer *peer = endpoint_add_peer(lock(self));
    endpoint_unlock(&self->endpoint);
    return peer ? PyLong_FromLong(peer->number) : PyErr_NoMemory();
}

/* Keep shared memory mapped, for as long as a peer's link may use it. */
static int keep_rings(EndpointObject *self, PyObject *number, PyObject *rings, Data *memory)
{
    PyObject *view = PyMemoryView_FromObject(rings);
    int outcome = view == NULL || read_bytes(view, true, memory) < 0 ? -1 : 0;
    if (outcome == 0 &&
        (!ring_fits(memory->size) || (uintptr_t)memory->base % _Alignof(RingSide))) {
        PyErr_SetString(PyExc_ValueError, "this memory can't hold two rings");
        outcome = -1;
    }
    outcome = outcome < 0 ? -1 : PyDict_SetItem(self->rings, number, view);
    Py_XDECREF(view);
    return outcome;
}

static void forget_rings(EndpointObject *self, PyObject *number)
{
    if (PyDict_DelItem(self->rings, number) < 0) {
        PyErr_Clear(); /* it had none */
    }
}

static PyObject *method_attach(EndpointObject *self, PyObject *args)
{
    PyObject *number;
    int descriptor;
    PyObject *rings;
    int side;
    int pid;
    Peer *peer;
    if (!PyArg_ParseTuple(args, "OiOpi", &number, &descriptor, &rings, &side, &pid) ||
        (peer = lock_peer(self, number)) == NULL) {
        return NULL;
    }
    bool is_possible = !is_linked(peer) && peer->number != 0 && descriptor >= 0;
    endpoint_unlock(&self->endpoint);
    if (!is_possible) {
        PyErr_SetString(PyExc_ValueError, "this peer can't take such a link");
        return NULL;
    }
    Data memory = {0};
    if (rings != Py_None && keep_rings(self, number, rings, &memory) < 0) {
        return NULL;
    }
    bool is_wanted = !lock(self)->closed && !is_linked(peer);
    bool failed = is_wanted && !link_attach(peer, descriptor, memory.base, memory.size, side, pid);
    bool is_attached = is_linked(peer);
    flush_output(peer);
    leave_quietly(self);
    if (!is_attached) {
        forget_rings(self, number);
    }
    return failed ? PyErr_NoMemory() : Py_NewRef(Py_None);
}

static PyObject *method_detach(EndpointObject *self, PyObject *number)
{
    Peer *peer = lock_peer(self, number);
    if (peer == NULL) {
        return NULL;
    }
    link_detach(peer);
    endpoint_unlock(&self->endpoint);
    forget_rings(self, number);
    return Py_NewRef(Py_None);
}

static PyObject *method_mark_failed(EndpointObject *self, PyObject *number)
{
    Peer *peer = lock_peer(self, number);
    if (peer == NULL) {
        return NULL;
    }
    peer->failed = true;
    return unlock(self);
}

static PyObject *method_drop_output(EndpointObject *self, PyObject *args)
{
    PyObject *number;
    int finish_eager;
    Peer *peer;
    if (!PyArg_ParseTuple(args, "Op", &number, &finish_eager) ||
        (peer = lock_peer(self, number)) == NULL) {
        return NULL;
    }
    drop_output(peer, finish_eager);
    return unlock(self);
}

static PyObject *method_send_control(EndpointObject *self, PyObject *args)
{
    PyObject *number;
    PyObject *bytes;
    int counted;
    Data body;
    Peer *peer;
    if (!PyArg_ParseTuple(args, "OSp", &number, &bytes, &counted) ||
        read_bytes(bytes, false, &body) < 0 || (peer = lock_peer(self, number)) == NULL) {
        return NULL;
    }
    uint8_t flags = counted ? FLAG_COUNTED : 0;
    emit(peer, &(FrameHeader){.kind = FRAME_CONTROL, .flags = flags, .length = body.size}, &body);
    return unlock(self);
}

static PyObject *method_resume(EndpointObject *self, PyObject *number)
{
    Peer *peer = lock_peer(self, number);
    if (peer == NULL) {
        return NULL;
    }
    peer->blocked = false;
    self->endpoint.stirred = true;
    return unlock(self);
}

static PyObject *method_read(EndpointObject *self, PyObject *number)
{
    Peer *peer = lock_peer(self, number);
    if (peer == NULL) {
        return NULL;
    }
    bool moved = progress_read(peer);
    leave_quietly(self);
    return PyBool_FromLong(moved);
}

static PyObject *method_peer_state(EndpointObject *self, PyObject *number)
{
    const Peer *peer = lock_peer(self, number);
    if (peer == NULL) {
        return NULL;
    }
    unsigned long long sent = peer->sent;
    unsigned long long received = peer->received;
    bool writing = !list_is_empty(&peer->outbox);
    bool sending = peer->open_sends > 0;
    bool arriving = !list_is_empty(&peer->arriving);
    endpoint_unlock(&self->endpoint);
    return Py_BuildValue("KKNNN", sent, received, PyBool_FromLong(writing),
                         PyBool_FromLong(sending), PyBool_FromLong(arriving));
}

static PyObject *method_unexpected(EndpointObject *self, PyObject *args)
{
    typedef struct {
        int peer;
        long long tag;
    } Summary;
    unsigned long long id;
    unsigned limit;
    if (!PyArg_ParseTuple(args, "KI", &id, &limit)) {
        return NULL;
    }
    size_t room = smaller(limit, lock(self)->unexpected.count / PATTERNS);
    Summary *summaries = calloc(room + 1, sizeof(Summary));
    size_t count = 0;
    const Envelope *envelope = summaries ? match_find(&self->endpoint, id, NULL, ANY_TAG) : NULL;
    for (; envelope != NULL && count < room; envelope = match_find_next(envelope, NULL, ANY_TAG)) {
        summaries[count++] = (Summary){envelope->peer->number, envelope->header.tag};
    }
    endpoint_unlock(&self->endpoint);
    PyObject *list = summaries ? PyList_New(0) : PyErr_NoMemory();
    for (size_t at = 0; list != NULL && at < count; at++) {
        append_new(&list, Py_BuildValue("iL", summaries[at].peer, summaries[at].tag));
    }
    free(summaries);
    return list;
}

static PyObject *method_recent_collectives(EndpointObject *self, PyObject *Py_UNUSED(none))
{
    Record records[HISTORY];
    lock(self);
    size_t count = smaller(self->recorded, HISTORY);
    for (size_t at = 0; at < count; at++) {
        const Record *record = &self->history[(self->recorded - count + at) % HISTORY];
        records[at] = *record;
        trail_copy(&records[at].trail, &record->trail);
    }
    endpoint_unlock(&self->endpoint);
    PyObject *list = PyList_New(0);
    for (Record *record = records; record < records + count; record++) {
        if (list != NULL) {
            append_new(&list,
                       Py_BuildValue("KLKKIN", (unsigned long long)record->context_id,
                                     (long long)record->seq, (unsigned long long)record->call,
                                     (unsigned long long)record->total, record->element,
                                     trail_to_tuple(&record->trail)));
        }
        trail_release(&record->trail);
    }
    return list;
}

static PyObject *method_watch(EndpointObject *self, PyObject *args)
{
    int descriptor;
    short events;
    if (!PyArg_ParseTuple(args, "ih", &descriptor, &events)) {
        return NULL;
    }
    bool failed = !lock(self)->closed && !watch(&self->endpoint, descriptor, events);
    endpoint_unlock(&self->endpoint);
    return failed ? PyErr_NoMemory() : Py_NewRef(Py_None);
}

static PyObject *method_unwatch(EndpointObject *self, PyObject *args)
{
    int descriptor;
    if (!PyArg_ParseTuple(args, "i", &descriptor)) {
        return NULL;
    }
    unwatch(lock(self), descriptor);
    return unlock(self);
}

static PyObject *method_set_alarm(EndpointObject *self, PyObject *args)
{
    double seconds;
    if (!PyArg_ParseTuple(args, "d", &seconds)) {
        return NULL;
    }
    set_alarm(lock(self), seconds);
    return unlock(self);
}

static PyObject *method_progress(EndpointObject *self, PyObject *Py_UNUSED(none))
{
    bool moved = progress_everywhere(lock(self));
    leave(self);
    return PyBool_FromLong(moved);
}

static PyObject *method_poll(EndpointObject *self, PyObject *Py_UNUSED(none))
{
    lock(self);
    poll_once(self, NULL);
    leave(self);
    return Py_NewRef(Py_None);
}

typedef struct {
    Goal goal;
    const Endpoint *endpoint;
    uint64_t changes;
} ChangeGoal;

static bool has_changed(Goal *goal)
{
    const ChangeGoal *self = (const ChangeGoal *)goal;
    return self->endpoint->changes != self->changes;
}

static PyObject *method_wait(EndpointObject *self, PyObject *args)
{
    unsigned long long changes;
    double seconds;
    int spin;
    if (!PyArg_ParseTuple(args, "Kdp", &changes, &seconds, &spin)) {
        return NULL;
    }
    ChangeGoal goal = {{has_changed}, &self->endpoint, changes};
    PyThreadState *saved = PyEval_SaveThread();
    progress_wait(lock(self), &goal.goal, seconds, spin);
    endpoint_unlock(&self->endpoint);
    PyEval_RestoreThread(saved);
    lock(self);
    leave(self);
    return Py_NewRef(Py_None);
}

static PyObject *method_wake(EndpointObject *self, PyObject *Py_UNUSED(none))
{
    note_change(lock(self));
    return unlock(self);
}

static PyObject *method_stand_by(EndpointObject *self, PyObject *Py_UNUSED(none))
{
    for (;;) {
        PyThreadState *saved = PyEval_SaveThread();
        bool is_open = progress_stand_by(lock(self));
        endpoint_unlock(&self->endpoint);
        PyEval_RestoreThread(saved);
        lock(self);
        if (leave(self) || !is_open) {
            return PyBool_FromLong(is_open);
        }
    }
}

static PyObject *method_close(EndpointObject *self, PyObject *Py_UNUSED(none))
{
    endpoint_close(lock(self));
    leave(self);
    PyDict_Clear(self->rings);
    return Py_NewRef(Py_None);
}

static PyGetSetDef attributes[] = {
    GETTER("changes", get_changes),
    GETTER("has_events", get_has_events),
    PROPERTY("watchful", get_watchful, set_watchful),
    PROPERTY("sampling", get_sampling, set_sampling),
    GETTER("polls", get_polls),
    GETTER("window_news", get_window_news),
    {0},
};

static PyMethodDef methods[] = {
    METHOD("next_event", endpoint_next_event, METH_NOARGS),
    METHOD("add_peer", method_add_peer, METH_NOARGS),
    METHOD("attach", method_attach, METH_VARARGS),
    METHOD("detach", method_detach, METH_O),
    METHOD("mark_failed", method_mark_failed, METH_O),
    METHOD("drop_output", method_drop_output, METH_VARARGS),
    METHOD("send_control", method_send_control, METH_VARARGS),
    METHOD("resume", method_resume, METH_O),
    METHOD("read", method_read, METH_O),
    METHOD("peer_state", method_peer_state, METH_O),
    METHOD("unexpected", method_unexpected, METH_VARARGS),
    METHOD("recent_collectives", method_recent_collectives, METH_NOARGS),
    METHOD("watch", method_watch, METH_VARARGS),
    METHOD("unwatch", method_unwatch, METH_VARARGS),
    METHOD("set_alarm", method_set_alarm, METH_VARARGS),
    METHOD("progress", method_progress, METH_NOARGS),
    METHOD("poll", method_poll, METH_NOARGS),
    METHOD("wait", method_wait, METH_VARARGS),
    METHOD("wake", method_wake, METH_NOARGS),
    METHOD("stand_by", method_stand_by, METH_NOARGS),
    METHOD("close", method_close, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {
    SLOT(Py_tp_new, endpoint_new),
    SLOT(Py_tp_dealloc, endpoint_dealloc),
    SLOT(Py_tp_traverse, endpoint_traverse),
    SLOT(Py_tp_clear, endpoint_clear),
    {Py_tp_getset, attributes},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec endpoint_spec = {
    .name = "nuvec_mpi._core._compiled.Endpoint",
    .basicsize = sizeof(EndpointObject),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
