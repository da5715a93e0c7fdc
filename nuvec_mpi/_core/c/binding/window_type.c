/* The class `Window`: making one, and what its methods share. */
#include "windows.h"

PyObject *leave_to_owner(WindowObject *self, const char *name, PyObject *const *args,
                         Py_ssize_t count)
{
    PyObject *method = PyObject_GetAttrString(self->owner, name);
    PyObject *tuple = method ? PyTuple_New(count) : NULL;
    for (Py_ssize_t at = 0; tuple != NULL && at < count; at++) {
        PyTuple_SetItem(tuple, at, Py_NewRef(args[at]));
    }
    PyObject *result = tuple ? PyObject_Call(method, tuple, NULL) : NULL;
    Py_XDECREF(method);
    Py_XDECREF(tuple);
    return result;
}

bool read_below(PyObject *number, size_t limit, size_t *value)
{
    int overflow;
    long read = PyLong_CheckExact(number) ? PyLong_AsLongAndOverflow(number, &overflow) : -1;
    *value = (size_t)read;
    return read >= 0 && *value < limit;
}

/* Only Python changes these flags, so they are read without the mutex. Once some rank has ended,
 * Python must say whether the pid of one that has no link is still its own. */
bool is_reachable(const WindowObject *self, size_t rank)
{
    const Endpoint *endpoint = endpoint_of(self->context);
    const Peer *peer = self->context->context.members[rank];
    return !endpoint->closed && !peer->failed &&
           (self->window.targets[rank].is_mapped || !endpoint->watchful || is_linked(peer));
}

/* The owner breaks the cycles, since the methods count on every reference. */
static int window_traverse(WindowObject *self, visitproc visit, void *arg)
{
    Py_VISIT((PyObject *)Py_TYPE((PyObject *)self));
    Py_VISIT((PyObject *)self->context);
    Py_VISIT(self->owner);
    Py_VISIT(self->fence_planner);
    Py_VISIT(self->rank_of);
    return 0;
}

static void window_dealloc(WindowObject *self)
{
    PyObject_GC_UnTrack(self);
    free(self->window.targets);
    PyBuffer_Release(&self->block);
    PyBuffer_Release(&self->memory);
    PyBuffer_Release(&self->state);
    Py_XDECREF((PyObject *)self->context);
    Py_XDECREF(self->owner);
    Py_XDECREF(self->fence_planner);
    Py_XDECREF(self->rank_of);
    free_object(self);
}

int refuse_value(const char *problem)
{
    PyErr_SetString(PyExc_ValueError, problem);
    return -1;
}

static int read_part(WindowObject *self, size_t rank, PyObject *part)
{
    Target *target = &self->window.targets[rank];
    unsigned long long place;
    Py_ssize_t size;
    Py_ssize_t unit;
    if (part == NULL || !PyArg_ParseTuple(part, "iKnn", &target->pid, &place, &size, &unit)) {
        return -1;
    }
    bool is_own = rank == self->window.rank;
    size_t room = (size_t)self->block.len;
    if (size < 0 || unit < 0 || (is_own && size != self->memory.len) ||
        (target->pid == 0 && (place > room || (size_t)size > room - place))) {
        return refuse_value("a rank's part lies outside the window's memory");
    }
    target->is_mapped = is_own || target->pid == 0;
    uintptr_t start = target->pid == 0 ? (uintptr_t)self->block.buf : 0;
    target->memory =
        data_at(is_own ? self->memory.buf : (char *)(uintptr_t)(start + place), (size_t)size);
    if (self->window.is_dynamic) {
        target->first_byte = 1; /* displacements are addresses, and none is NULL */
        target->memory = data_at((char *)1, INTPTR_MAX - 1);
    }
    target->unit = (size_t)unit;
    self->window.has_inboxes |= target->pid != 0;
    return 0;
}

static int window_fill(WindowObject *self, PyObject *args)
{
    PyObject *references[4];
    PyObject *views[3];
    PyObject *parts;
    int is_dynamic;
    if (!PyArg_ParseTuple(args, "O!OOO!OOOO!p", shared.context_type, &references[0], &references[1],
                          &references[2], &PyDict_Type, &references[3], &views[0], &views[1],
                          &views[2], &PyTuple_Type, &parts, &is_dynamic)) {
        return -1;
    }
    self->context = (ContextObject *)Py_NewRef(references[0]);
    self->owner = Py_NewRef(references[1]);
    self->fence_planner = Py_NewRef(references[2]);
    self->rank_of = Py_NewRef(references[3]);
    if (PyObject_GetBuffer(views[0], &self->state, PyBUF_WRITABLE) < 0 ||
        PyObject_GetBuffer(views[1], &self->block, PyBUF_WRITABLE) < 0 ||
        PyObject_GetBuffer(views[2], &self->memory, PyBUF_WRITABLE) < 0) {
        return -1;
    }
    Window *window = &self->window;
    window->count = self->context->context.member_count;
    window->is_dynamic = is_dynamic;
    window->rank = self->context->context.rank;
    if (window->rank >= window->count || (uintptr_t)self->block.buf % LINE_PAIR != 0 ||
        (size_t)self->block.len < window_control_size(window->count, is_dynamic) ||
        (size_t)self->state.len != EPOCH_FLAGS + 2 * window->count) {
        return refuse_value("the window's memory does not suit its context");
    }
    self->flags = self->state.buf;
    self->modes = self->flags + EPOCH_FLAGS;
    self->exposed = self->modes + window->count;
    if ((window->targets = calloc(window->count, sizeof(Target))) == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    window_place(window, self->block.buf);
    for (size_t rank = 0; rank < window->count; rank++) {
        if (read_part(self, rank, PyTuple_GetItem(parts, (Py_ssize_t)rank)) < 0) {
            return -1;
        }
    }
    return 0;
}

static PyObject *window_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    WindowObject *self = (WindowObject *)PyType_GenericAlloc(type, 0);
    if (self != NULL && window_fill(self, args) < 0) {
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static PyType_Slot slots[] = {
    SLOT(Py_tp_new, window_new),
    SLOT(Py_tp_dealloc, window_dealloc),
    SLOT(Py_tp_traverse, window_traverse),
    {Py_tp_methods, window_methods},
    {0},
};

PyType_Spec window_spec = {
    .name = "nuvec_mpi._core._compiled.Window",
    .basicsize = sizeof(WindowObject),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
