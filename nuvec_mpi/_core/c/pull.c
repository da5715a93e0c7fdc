#include "pull.h"

#include "link.h"
#include "receive.h"
#include "send.h"

enum {
    /* The mutex is given up after so many bytes of a pull. */
    PULL_STEP = 4 * 1024 * 1024,
    RUNS_PER_PULL = 256,
    /* With a smaller ring, the two sides would mostly wait for each other. */
    STREAMING_RING = 64 * 1024,
};

bool is_best_pulled(const Envelope *envelope)
{
    const Peer *peer = envelope->peer;
    /* Two cores that copy at once beat one that also has the kernel look up each page. */
    bool streams = envelope->header.flags & FLAG_IDLE && envelope->receive != NULL &&
                   has_idle_thread(peer->endpoint, envelope->receive) &&
                   peer->link.ring.size >= STREAMING_RING;
    return !streams && !has_short_runs(&envelope->data) &&
           link_can_pull(peer, envelope->rts.generation);
}

/* Copy up to `size` bytes from an address of the sender's. Return how many, or 0 if that fails. */
static size_t pull_from(Envelope *envelope, uint64_t address, size_t size)
{
    Peer *peer = envelope->peer;
    struct iovec runs[RUNS_PER_PULL];
    size_t count = data_list(&envelope->data, envelope->pulled, &size, runs, RUNS_PER_PULL);
    char *room = copy_would_stall((uintptr_t)runs[0].iov_base, address)
                     ? link_room_for_packing(peer->endpoint)
                     : NULL;
    if (room == NULL) {
        return link_pull(peer, runs, count, address, size) ? size : 0;
    }
    /* The detour lies at the same place in a cache line as the source, so it can't stall. */
    struct iovec detour = {room + (address - (uintptr_t)room) % 64,
                           smaller(size, PACKED_SIZE - 64)};
    if (!link_pull(peer, &detour, 1, address, detour.iov_len)) {
        return 0;
    }
    data_write(&envelope->data, envelope->pulled, detour.iov_base, detour.iov_len);
    return detour.iov_len;
}

/* Return false if the sender's memory can't be read, or no longer holds the payload. */
static bool pull_some(Envelope *envelope, size_t wanted)
{
    size_t end = smaller(wanted, envelope->pulled + PULL_STEP);
    while (envelope->pulled < end) {
        const Span *span = &envelope->spans[envelope->span_index];
        size_t skipped = envelope->pulled - envelope->span_start;
        if (skipped == span->size) {
            envelope->span_start += span->size;
            envelope->span_index++;
            continue;
        }
        size_t size = smaller(span->size - skipped, end - envelope->pulled);
        size_t count = pull_from(envelope, span->address + skipped, size);
        if (count == 0) {
            return false;
        }
        envelope->pulled += count;
    }
    return link_can_pull(envelope->peer, envelope->rts.generation);
}

bool continue_pulls(Endpoint *endpoint)
{
    if (list_is_empty(&endpoint->pulls)) {
        return false;
    }
    Envelope *envelope = ITEM(endpoint->pulls.next, Envelope, node);
    size_t wanted = smaller(envelope->data.size, envelope->header.length);
    if (!pull_some(envelope, wanted)) {
        list_remove(&envelope->node);
        emit_short(envelope->peer, FRAME_CTS, envelope->rts.number);
    } else if (envelope->pulled == wanted) {
        emit_short(envelope->peer, FRAME_FIN, envelope->rts.number);
        envelope_complete(envelope);
    }
    return true;
}
