/* What all kinds of request share: beginning, finishing and being given up. */
#include "collective.h"
#include "endpoint.h"
#include "match.h"
#include "receive.h"
#include "send.h"

void request_init(Request *request, RequestKind kind, Context *context)
{
    static const Request blank; /* a copy of this is quicker than the compiler's way to clear */
    *request = blank;
    request->kind = kind;
    request->context = context;
}

void request_begin(Request *request)
{
    Context *context = request->context;
    list_remove(&request->node); /* a persistent request may still be among the finished */
    request->fault = NO_FAULT;
    request->done = false;
    request->cancelled = false;
    request->rendezvous = false;
    request->starved = false;
    request->scrambled = false;
    request->source = NULL;
    request->context_id = context->id;
    context_revive(context);
    list_append(&context->requests, &request->sibling);
}

void request_finish(Request *request)
{
    if (request->parent != NULL) {
        collective_transfer_done(request);
        return;
    }
    Endpoint *endpoint = request->context->endpoint;
    request->done = true;
    request->serial = ++endpoint->serial;
    list_remove(&request->sibling);
    list_remove(&request->node);
    if (request->notifies && !endpoint->closed) {
        list_append(&endpoint->flagged, &request->node);
    } else if (request->held) {
        list_append(&endpoint->finished, &request->node);
    }
    note_change(endpoint);
    context_review(request->context);
}

void request_fail(Request *request, Fault fault)
{
    request->fault = fault;
    request_finish(request);
}

void request_abandon(Request *request)
{
    switch (request->kind) {
    case SEND:
        send_abandon(request);
        break;
    case RECEIVE:
        receive_abandon(request);
        break;
    case PROBE:
        list_remove(&request->node);
        break;
    case COLLECTIVE:
        collective_abandon(request->collective);
        break;
    }
}

void request_cancel(Request *request)
{
    if (request->done) {
        return;
    }
    if (request->kind == SEND) {
        send_cancel(request);
    } else if (request->kind == RECEIVE && request->source == NULL) {
        match_unpost(request);
        request->cancelled = true;
        request_finish(request);
    }
}

void request_clear(Request *request)
{
    list_remove(&request->node);
    data_clear(&request->payload);
    if (request->kind == PROBE && request->envelope != NULL) {
        envelope_drop(request->envelope);
        request->envelope = NULL;
    }
    collective_destroy(request->collective);
    request->collective = NULL;
}
