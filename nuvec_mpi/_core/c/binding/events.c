/* An endpoint's events, as tuples. */
#include "binding.h"

/* Called with the mutex, which it gives up. */
static PyObject *take_request_event(Endpoint *endpoint)
{
    RequestObject *object = object_of(ITEM(endpoint->flagged.next, Request, node));
    Request *request = &object->request;
    Py_INCREF((PyObject *)object);
    if (!request->done) {
        int kind = request->collective->halted ? ON_HALTED : ON_PAUSED;
        list_remove(&request->node);
        endpoint_unlock(endpoint);
        return Py_BuildValue("iN", kind, object);
    }
    PyObject *listener = object->listener ? object->listener : Py_NewRef(Py_None);
    object->listener = NULL;
    request->notifies = object->staging != NULL && request->kind != SEND;
    bool frees_buffers = request_unhold(object); /* whatever notifies is held */
    endpoint_unlock(endpoint);
    request_let_go(object, frees_buffers);
    return Py_BuildValue("iNN", ON_DONE, object, listener);
}

static PyObject *convert(const Event *event)
{
    const FrameHeader *header = &event->header;
    const char *body = event->body.base ? event->body.base : "";
    Py_ssize_t size = (Py_ssize_t)event->body.size;
    switch (event->kind) {
    case ON_CONTROL:
        return Py_BuildValue("iiy#", event->kind, event->subject, body, size);
    case ON_LINK_END:
        return Py_BuildValue("iiis#", event->kind, event->subject, event->code, body, size);
    case ON_NO_LINK:
        return Py_BuildValue("ii", event->kind, event->subject);
    case ON_STRAY:
        return Py_BuildValue("iiKLKKIN", event->kind, event->subject,
                             (unsigned long long)header->context - 1, (long long)header->tag,
                             (unsigned long long)header->call, (unsigned long long)header->total,
                             header->element, PyBool_FromLong(header->kind == FRAME_RTS));
    case ON_RETIRED:
        return Py_BuildValue("iK", event->kind, (unsigned long long)header->context);
    case ON_READY:
        return Py_BuildValue("iii", event->kind, event->subject, event->code);
    default:
        return Py_BuildValue("(i)", event->kind);
    }
}

PyObject *endpoint_next_event(EndpointObject *self, PyObject *Py_UNUSED(none))
{
    Endpoint *endpoint = &self->endpoint;
    endpoint_lock(endpoint);
    if (!list_is_empty(&endpoint->flagged)) {
        return take_request_event(endpoint);
    }
    bool out_of_memory = endpoint->out_of_memory;
    Event *event = NULL;
    if (!out_of_memory && !list_is_empty(&endpoint->events)) {
        event = ITEM(endpoint->events.next, Event, node);
        list_remove(&event->node);
    }
    endpoint->out_of_memory = false;
    endpoint_unlock(endpoint);
    if (event == NULL) {
        return out_of_memory ? Py_BuildValue("(i)", ON_NO_MEMORY) : Py_NewRef(Py_None);
    }
    PyObject *tuple = convert(event);
    event_free(event);
    return tuple;
}
