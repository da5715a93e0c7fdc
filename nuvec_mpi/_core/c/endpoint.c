#include "endpoint.h"

#include <math.h>
#include <stdlib.h>

#include "link.h"
#include "match.h"
#include "receive.h"
#include "send.h"
#include "sleep.h"

/* Every endpoint of the process, so that a fork finds none in the middle of a change. */
static Node all_endpoints = {&all_endpoints, &all_endpoints};
static pthread_mutex_t all_endpoints_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t fork_handlers_set = PTHREAD_ONCE_INIT;

static void before_fork(void)
{
    pthread_mutex_lock(&all_endpoints_mutex);
    FOR_EACH(node, &all_endpoints)
    {
        endpoint_lock(ITEM(node, Endpoint, in_process));
    }
}

static void after_fork(void)
{
    FOR_EACH(node, &all_endpoints)
    {
        pthread_mutex_unlock(&ITEM(node, Endpoint, in_process)->mutex);
    }
    pthread_mutex_unlock(&all_endpoints_mutex);
}

static void after_fork_in_child(void)
{
    FOR_EACH(node, &all_endpoints)
    {
        Endpoint *endpoint = ITEM(node, Endpoint, in_process);
        endpoint->forked = true;
        endpoint->waiters = 0;
        atomic_store(&endpoint->contenders, 0);
        sleep_forget_threads(endpoint);
    }
    after_fork();
}

static void set_fork_handlers(void)
{
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

bool endpoint_init(Endpoint *endpoint, bool type_check)
{
    *endpoint = (Endpoint){.type_check = type_check, .alarm = INFINITY};
    pthread_mutex_init(&endpoint->mutex, NULL);
    Table *tables[] = {&endpoint->contexts,   &endpoint->posted,     &endpoint->unexpected,
                       &endpoint->calls_open, &endpoint->offers_out, &endpoint->offers_in};
    for (size_t at = 0; at < sizeof tables / sizeof *tables; at++) {
        table_init(tables[at]);
    }
    Node *lists[] = {&endpoint->probes,   &endpoint->starved,  &endpoint->pulls,
                     &endpoint->runnable, &endpoint->flagged,  &endpoint->finished,
                     &endpoint->events,   &endpoint->sleepers, &endpoint->spare_transfers};
    for (size_t at = 0; at < sizeof lists / sizeof *lists; at++) {
        list_init(lists[at]);
    }
    sleep_prepare(endpoint);
    pthread_once(&fork_handlers_set, set_fork_handlers);
    pthread_mutex_lock(&all_endpoints_mutex);
    list_append(&all_endpoints, &endpoint->in_process);
    pthread_mutex_unlock(&all_endpoints_mutex);
    endpoint->closed_ids = calloc(CLOSED_IDS, sizeof(uint64_t));
    return endpoint->closed_ids != NULL && endpoint_add_peer(endpoint) != NULL;
}

void endpoint_destroy(Endpoint *endpoint)
{
    pthread_mutex_lock(&all_endpoints_mutex);
    list_remove(&endpoint->in_process);
    pthread_mutex_unlock(&all_endpoints_mutex);
    FOR_EACH(node, &endpoint->spare_transfers)
    {
        free(ITEM(node, Request, sibling));
    }
    for (size_t number = 0; number < endpoint->peer_count; number++) {
        free(endpoint->peers[number]);
    }
    free(endpoint->peers);
    free(endpoint->linked);
    free(endpoint->watches);
    free(endpoint->polled);
    free(endpoint->packed);
    free(endpoint->closed_ids);
    pthread_mutex_destroy(&endpoint->mutex);
}

void endpoint_lock(Endpoint *endpoint)
{
    if (pthread_mutex_trylock(&endpoint->mutex) != 0) {
        /* A thread that spins sees this, and doesn't take the mutex straight back. */
        atomic_fetch_add(&endpoint->contenders, 1);
        pthread_mutex_lock(&endpoint->mutex);
        atomic_fetch_sub(&endpoint->contenders, 1);
    }
}

void endpoint_unlock(Endpoint *endpoint)
{
    if (endpoint->stirred) {
        wake_sleepers(endpoint);
    }
    pthread_mutex_unlock(&endpoint->mutex);
}

Peer *endpoint_add_peer(Endpoint *endpoint)
{
    size_t count = endpoint->peer_count;
    if ((count & (count - 1)) == 0) { /* the array is full at each power of two */
        Peer **peers = realloc(endpoint->peers, (count ? 2 * count : 1) * sizeof(Peer *));
        if (peers == NULL) {
            return NULL;
        }
        endpoint->peers = peers;
    }
    Peer *peer = malloc(sizeof(Peer));
    if (peer == NULL) {
        return NULL;
    }
    *peer =
        (Peer){.endpoint = endpoint, .number = (int)count, .link.descriptor = -1, .credit = WINDOW};
    list_init(&peer->outbox);
    list_init(&peer->offers);
    list_init(&peer->arriving);
    endpoint->peers[endpoint->peer_count++] = peer;
    return peer;
}

static void end_requests(Context *context)
{
    while (!list_is_empty(&context->requests)) {
        Request *request = ITEM(context->requests.next, Request, sibling);
        request->notifies = false;
        request_abandon(request);
        request_fail(request, CLOSED);
    }
}

void endpoint_close(Endpoint *endpoint)
{
    if (endpoint->closed) {
        return;
    }
    endpoint->closed = true;
    for (size_t number = 0; number < endpoint->peer_count; number++) {
        link_detach(endpoint->peers[number]);
        drop_output(endpoint->peers[number], false);
    }
    /* A closed endpoint closes no context by itself, so this table stays as it is. */
    for (size_t at = 0; at < endpoint->contexts.size; at++) {
        FOR_EACH(node, &endpoint->contexts.chains[at])
        {
            end_requests(ITEM(node, Context, entry.node));
        }
    }
    for (size_t at = 0; at < endpoint->unexpected.size;) {
        Envelope *envelope = match_in_chain(endpoint, at);
        if (envelope == NULL) {
            at++;
        } else {
            envelope_drop(envelope);
        }
    }
    FOR_EACH(node, &endpoint->flagged)
    {
        list_remove(node);
        if (ITEM(node, Request, node)->held) {
            list_append(&endpoint->finished, node);
        }
    }
    FOR_EACH(node, &endpoint->events)
    {
        event_free(ITEM(node, Event, node));
    }
    endpoint->out_of_memory = false;
    endpoint->watch_count = 0;
    sleep_close(endpoint);
    note_change(endpoint);
    endpoint->stirred_rest = true;
}

Event *add_event(Endpoint *endpoint, EventKind kind, int subject)
{
    if (endpoint->closed) {
        return NULL;
    }
    Event *event = malloc(sizeof(Event));
    if (event == NULL) {
        note_no_memory(endpoint);
        return NULL;
    }
    *event = (Event){.kind = kind, .subject = subject};
    list_append(&endpoint->events, &event->node);
    note_change(endpoint);
    return event;
}

void event_free(Event *event)
{
    list_remove(&event->node);
    data_clear(&event->body);
    free(event);
}

void note_no_memory(Endpoint *endpoint)
{
    endpoint->out_of_memory = !endpoint->closed;
    note_change(endpoint);
}
