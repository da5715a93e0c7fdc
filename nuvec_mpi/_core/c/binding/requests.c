/* A request's life: making it, keeping it while it goes on, and reading how it went. */
#include "binding.h"

enum {
    STATUS_LOW,
    STATUS_HIGH,
    STATUS_SOURCE,
    STATUS_TAG,
    STATUS_ERROR,
    STATUS_FIELDS
};

/* A request is too large for Python's quick allocator, so the memory of some is kept. The GIL
 * guards them. A sanitizer must see each one freed. */
#if defined(Py_GIL_DISABLED) || defined(__SANITIZE_ADDRESS__)
#define SPARE_REQUESTS 0
#else
#define SPARE_REQUESTS 256
#endif
static RequestObject *spares[SPARE_REQUESTS + 1];
static int spare_count;

void request_free(RequestObject *self)
{
    if (spare_count == SPARE_REQUESTS) {
        free_object(self);
        return;
    }
    spares[spare_count++] = self;
    Py_DECREF((PyObject *)shared.request_type);
}

RequestObject *request_new(ContextObject *context, RequestKind kind, int mode)
{
    PyTypeObject *type = shared.request_type;
    RequestObject *self =
        spare_count > 0 ? (RequestObject *)PyObject_Init((PyObject *)spares[--spare_count], type)
                        : PyObject_GC_New(RequestObject, type);
    if (self == NULL) {
        return NULL;
    }
    self->context = (ContextObject *)Py_NewRef((PyObject *)context);
    self->active = false;
    self->persistent = mode == PERSISTENT;
    self->released = false;
    self->withheld = false;
    self->from_nobody = false;
    self->thread = 0;
    self->weak_references = NULL;
    self->error = NULL;
    self->staging = NULL;
    self->listener = NULL;
    self->combine = NULL;
    self->schedule = NULL;
    self->parts = NULL;
    self->site = (Trail){0};
    hold_init(&self->holds[0]);
    hold_init(&self->holds[1]);
    request_init(&self->request, kind, &context->context);
    self->request.done = true;
    if (self->persistent) {
        request_track(self);
        endpoint_lock(endpoint_of(context));
        context->context.persistent_count++;
        endpoint_unlock(endpoint_of(context));
    }
    return self;
}

void request_track(RequestObject *self)
{
    LOCK_CACHES();
    if (!PyObject_GC_IsTracked((PyObject *)self)) {
        PyObject_GC_Track(self);
    }
    UNLOCK_CACHES();
}

void request_take_buffer(RequestObject *self, Buffer *buffer)
{
    self->request.data = buffer->data;
    self->request.element = buffer->element;
    self->request.flags = buffer->order & FLAG_ORDER;
    self->staging = buffer->staging;
    self->parts = buffer->parts;
    buffer->staging = NULL;
    buffer->parts = NULL;
    hold_move(&self->holds[0], &buffer->hold);
}

int request_load_staging(RequestObject *self)
{
    return self->staging ? discard_result(PyObject_CallMethod(self->staging, "load", NULL)) : 0;
}

void request_hold(RequestObject *self)
{
    if (!self->request.held) {
        self->request.held = true;
        Py_INCREF((PyObject *)self);
    }
}

bool request_unhold(RequestObject *self)
{
    Request *request = &self->request;
    list_remove(&request->node);
    request->held = false;
    if (self->persistent || self->withheld || request->blocking) {
        return false;
    }
    collective_destroy(request->collective);
    request->collective = NULL;
    return true;
}

void request_free_buffers(RequestObject *self)
{
    /* Two threads may get here at once, and releasing a buffer can run any code. */
    Hold holds[2];
    LOCK_CACHES();
    for (int at = 0; at < 2; at++) {
        hold_init(&holds[at]);
        hold_move(&holds[at], &self->holds[at]);
    }
    UNLOCK_CACHES();
    hold_release(&holds[0]);
    hold_release(&holds[1]);
}

void request_let_go(RequestObject *self, bool frees_buffers)
{
    if (frees_buffers) {
        request_free_buffers(self);
    }
    Py_DECREF((PyObject *)self);
}

bool request_is_regular(const RequestObject *self)
{
    const Request *request = &self->request;
    if (!request->done || request->fault != NO_FAULT || request->scrambled || self->error != NULL ||
        self->staging != NULL || self->withheld) {
        return false;
    }
    if (request->kind != RECEIVE || request->open || request->source == NULL) {
        return true;
    }
    const FrameHeader *header = &request->header;
    return header->length <= request->data.size &&
           (header->length == 0 ||
            !clash(endpoint_of(self->context), header->element, request->element));
}

bool request_fail_with(RequestObject *self, PyObject *error)
{
    if (self->request.done) {
        return false;
    }
    self->error = Py_NewRef(error); /* an open request has none */
    request_abandon(&self->request);
    request_finish(&self->request);
    return true;
}

int fill_status(PyObject *status, int source, int64_t tag, uint64_t size, bool cancelled,
                bool clears_error)
{
    PyObject *fields = PyObject_GetAttr(status, shared.name_fields);
    Py_buffer view;
    int outcome = fields ? PyObject_GetBuffer(fields, &view, PyBUF_WRITABLE) : -1;
    Py_XDECREF(fields);
    if (outcome < 0) {
        return -1;
    }
    const int32_t values[STATUS_FIELDS] = {
        [STATUS_LOW] = (int32_t)(size & INT32_MAX),
        [STATUS_HIGH] = (int32_t)(size >> 31 << 1 | cancelled),
        [STATUS_SOURCE] = source,
        [STATUS_TAG] = (int32_t)tag,
    };
    size_t wanted = clears_error ? sizeof values : STATUS_ERROR * sizeof *values;
    memcpy(view.buf, values, smaller(wanted, (size_t)view.len));
    PyBuffer_Release(&view);
    return 0;
}

int request_describe(RequestObject *self, PyObject *status)
{
    const Request *request = &self->request;
    bool receives = request->kind == RECEIVE || request->kind == PROBE;
    if (!receives || request->source == NULL) {
        int source = receives && self->from_nobody ? PROC_NULL : ANY_SOURCE;
        return fill_status(status, source, ANY_TAG, 0, request->cancelled, false);
    }
    const FrameHeader *header = &request->header;
    bool has_buffer = !request->open || self->withheld;
    size_t size = has_buffer ? smaller(header->length, request->data.size) : header->length;
    return fill_status(status, (int)(header->total & INT32_MAX), header->tag, size, false, false);
}

PyObject *request_take_payload(RequestObject *self)
{
    LOCK_CACHES(); /* once it is done, only Python's threads touch the payload */
    Data payload = data_move(&self->request.payload);
    UNLOCK_CACHES();
    return make_payload(&payload);
}

static bool is_restartable(RequestObject *self)
{
    endpoint_lock(endpoint_of(self->context));
    bool restartable = self->persistent && !self->released && !self->active && self->request.done;
    PyObject *error = restartable ? self->error : NULL;
    if (restartable) {
        self->active = true; /* so that no other thread or handler starts it too */
        self->error = NULL;
        self->request.open &= !self->withheld;
        self->withheld = false;
        data_clear(&self->request.payload);
    }
    endpoint_unlock(endpoint_of(self->context));
    Py_XDECREF(error);
    return restartable;
}

int request_restart(RequestObject *self)
{
    Request *request = &self->request;
    if (!is_restartable(self)) {
        PyErr_SetString(PyExc_ValueError, "the request is not persistent, or is active");
        return -1;
    }
    int outcome = -1;
    if (request->kind == COLLECTIVE) {
        outcome = collective_start(self);
    } else if (request_load_staging(self) == 0 &&
               enter_if_usable(self->context, request->kind == SEND ? request->peer : NULL) == 0) {
        if (request->done) {
            request_hold(self);
            message_start(self);
        }
        outcome = leave_and_dispatch(self->context->endpoint);
    } else {
        self->active = false;
    }
    return outcome < 0 ? -1 : observe(self, false);
}
