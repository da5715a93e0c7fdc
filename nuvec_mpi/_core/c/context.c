/* Which contexts are open, and which have been closed. */
#include "endpoint.h"
#include "match.h"
#include "receive.h"

static uint64_t hash_of_id(uint64_t id)
{
    return hash_of(0, id / 2, 0);
}

/* It holds the id plus one, so that 0 means none. */
static uint64_t *place_of_closed(const Endpoint *endpoint, uint64_t id)
{
    return &endpoint->closed_ids[hash_of_id(id) % CLOSED_IDS];
}

bool context_was_closed(const Endpoint *endpoint, uint64_t id)
{
    return *place_of_closed(endpoint, id) == id + 1;
}

static void take_id(Context *context, uint64_t id)
{
    Endpoint *endpoint = context->endpoint;
    context->id = id;
    context->troubled = true;
    context->stopped = false;
    if (context_was_closed(endpoint, id)) {
        *place_of_closed(endpoint, id) = 0;
    }
    table_insert(&endpoint->contexts, &context->entry, hash_of_id(id));
}

static void give_up_id(Context *context)
{
    Endpoint *endpoint = context->endpoint;
    if (!is_listed(&context->entry.node)) {
        return;
    }
    table_remove(&endpoint->contexts, &context->entry);
    if (context_find(endpoint, context->id) == NULL) {
        *place_of_closed(endpoint, context->id) = context->id + 1;
        context_discard(context, -1);
    }
}

void context_open(Context *context)
{
    list_init(&context->requests);
    take_id(context, context->id);
}

Context *context_find(const Endpoint *endpoint, uint64_t id)
{
    FOR_EACH_ENTRY(entry, &endpoint->contexts, hash_of_id(id))
    {
        Context *context = ITEM(entry, Context, entry);
        if (context->id == id) {
            return context;
        }
    }
    return NULL;
}

void context_renew(Context *context, uint64_t id, int64_t next_seq)
{
    give_up_id(context);
    take_id(context, id);
    context->next_seq = next_seq;
}

bool context_free(Context *context)
{
    context->freed = true;
    if (!list_is_empty(&context->requests) || context->persistent_count > 0) {
        return false;
    }
    give_up_id(context);
    return true;
}

void context_review(Context *context)
{
    if (context->freed && !context->endpoint->closed && is_listed(&context->entry.node) &&
        context_free(context)) {
        Event *event = add_event(context->endpoint, ON_RETIRED, 0);
        if (event != NULL) {
            event->header.context = context->id;
        }
    }
}

void context_revive(Context *context)
{
    if (!is_listed(&context->entry.node)) {
        bool stopped = context->stopped;
        take_id(context, context->id);
        context->stopped = stopped;
    }
}

static void discard(Endpoint *endpoint, uint64_t id, int64_t tag)
{
    Envelope *envelope;
    while ((envelope = match_find(endpoint, id, NULL, tag)) != NULL) {
        envelope_drop(envelope);
    }
}

void context_discard(Context *context, int64_t seq)
{
    if (seq < 0) {
        discard(context->endpoint, context->id, ANY_TAG);
    }
    discard(context->endpoint, context->id + 1, seq < 0 ? ANY_TAG : seq);
}
