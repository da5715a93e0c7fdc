#include "match.h"

static unsigned pattern_of(const Peer *peer, int64_t tag)
{
    return (peer == NULL ? ANY_PEER_BIT : 0) | (tag == ANY_TAG ? ANY_TAG_BIT : 0);
}

/* The top two bits are the pattern, which tells an entry's place in its envelope. */
static uint64_t key_of(uint64_t context_id, const Peer *peer, int64_t tag, unsigned pattern)
{
    uint64_t number = pattern & ANY_PEER_BIT ? 0 : (uint64_t)peer->number + 1;
    uint64_t hash = hash_of(context_id, number, pattern & ANY_TAG_BIT ? 0 : (uint64_t)tag + 1);
    return (hash & UINT64_MAX >> 2) | (uint64_t)pattern << 62;
}

static Envelope *envelope_of(Entry *entry)
{
    return ITEM(entry - (entry->hash >> 62), Envelope, entries);
}

void match_post(Request *receive)
{
    Endpoint *endpoint = receive->context->endpoint;
    unsigned pattern = pattern_of(receive->peer, receive->tag);
    receive->serial = ++endpoint->serial;
    endpoint->posted_counts[pattern]++;
    if (receive->peer != NULL) {
        receive->peer->posted_count++;
    }
    uint64_t key = key_of(receive->context_id, receive->peer, receive->tag, pattern);
    table_insert(&endpoint->posted, &receive->entry, key);
}

void match_unpost(Request *receive)
{
    Endpoint *endpoint = receive->context->endpoint;
    if (is_listed(&receive->entry.node)) {
        endpoint->posted_counts[receive->entry.hash >> 62]--;
        if (receive->peer != NULL) {
            receive->peer->posted_count--;
        }
        table_remove(&endpoint->posted, &receive->entry);
    }
}

Request *match_find_receive(const Peer *peer, uint64_t context_id, int64_t tag)
{
    Endpoint *endpoint = peer->endpoint;
    Request *oldest = NULL;
    for (unsigned pattern = 0; pattern < PATTERNS; pattern++) {
        if (endpoint->posted_counts[pattern] == 0) {
            continue;
        }
        uint64_t key = key_of(context_id, peer, tag, pattern);
        FOR_EACH_ENTRY(entry, &endpoint->posted, key)
        {
            Request *receive = ITEM(entry, Request, entry);
            if (fits(receive, peer, context_id, tag)) {
                oldest = oldest == NULL || receive->serial < oldest->serial ? receive : oldest;
                break;
            }
        }
    }
    return oldest;
}

Request *match_take_receive(Peer *peer, uint64_t context_id, int64_t tag)
{
    Request *oldest = match_find_receive(peer, context_id, tag);
    if (oldest != NULL) {
        match_unpost(oldest);
    }
    return oldest;
}

void match_queue(Envelope *envelope)
{
    const FrameHeader *header = &envelope->header;
    for (unsigned pattern = 0; pattern < PATTERNS; pattern++) {
        uint64_t key = key_of(header->context, envelope->peer, header->tag, pattern);
        table_insert(&envelope->peer->endpoint->unexpected, &envelope->entries[pattern], key);
    }
}

void match_unqueue(Envelope *envelope)
{
    for (unsigned pattern = 0; pattern < PATTERNS; pattern++) {
        table_remove(&envelope->peer->endpoint->unexpected, &envelope->entries[pattern]);
    }
}

static Envelope *find(const Endpoint *endpoint, uint64_t context_id, const Peer *peer, int64_t tag,
                      const Envelope *after)
{
    unsigned pattern = pattern_of(peer, tag);
    uint64_t key = key_of(context_id, peer, tag, pattern);
    Entry *entry = table_next(&endpoint->unexpected, key, after ? &after->entries[pattern] : NULL);
    for (; entry != NULL; entry = table_next(&endpoint->unexpected, key, entry)) {
        Envelope *envelope = envelope_of(entry);
        if (envelope->header.context == context_id && (peer == NULL || peer == envelope->peer) &&
            (tag == ANY_TAG || tag == envelope->header.tag)) {
            return envelope;
        }
    }
    return NULL;
}

Envelope *match_find(const Endpoint *endpoint, uint64_t context_id, const Peer *peer, int64_t tag)
{
    return endpoint->unexpected.count ? find(endpoint, context_id, peer, tag, NULL) : NULL;
}

Envelope *match_find_next(const Envelope *after, const Peer *peer, int64_t tag)
{
    return find(after->peer->endpoint, after->header.context, peer, tag, after);
}

Envelope *match_in_chain(const Endpoint *endpoint, size_t chain)
{
    const Node *list = &endpoint->unexpected.chains[chain];
    return list_is_empty(list) ? NULL : envelope_of(ITEM(list->next, Entry, node));
}
