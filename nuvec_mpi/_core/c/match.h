/* MPI's matching rule: the oldest message, or the oldest receive, that fits. Each of these takes
 * about the same time however long the queues are. A peer of NULL means any. */
#ifndef NUVEC_MATCH_H
#define NUVEC_MATCH_H

#include "endpoint.h"

void match_post(Request *receive);
/* Does nothing if the receive is not posted. */
void match_unpost(Request *receive);
/* Return the oldest receive that such a message fits, if there is one. The second removes it. */
Request *match_find_receive(const Peer *peer, uint64_t context_id, int64_t tag);
Request *match_take_receive(Peer *peer, uint64_t context_id, int64_t tag);

void match_queue(Envelope *envelope);
/* Does nothing if the envelope is not queued. */
void match_unqueue(Envelope *envelope);
Envelope *match_find(const Endpoint *endpoint, uint64_t context_id, const Peer *peer, int64_t tag);
/* Return the next such message after one that `match_find` or this has returned. */
Envelope *match_find_next(const Envelope *after, const Peer *peer, int64_t tag);
/* Return some queued message from one chain of the table, or NULL if it has none. */
Envelope *match_in_chain(const Endpoint *endpoint, size_t chain);

static inline bool is_queued(const Envelope *envelope)
{
    return is_listed(&envelope->entries[BY_BOTH].node);
}

static inline bool fits(const Request *receive, const Peer *peer, uint64_t context, int64_t tag)
{
    return receive->context_id == context && (receive->peer == peer || receive->peer == NULL) &&
           (receive->tag == tag || receive->tag == ANY_TAG);
}

#endif
