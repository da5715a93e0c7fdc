#include "pull.h"

#include "link.h"
#include "receive.h"
#include "send.h"

/* The mutex is given up after so many bytes of a pull. */
enum {
    PULL_STEP = 4 * 1024 * 1024,
    RUNS_PER_PULL = 256
};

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
        struct iovec runs[RUNS_PER_PULL];
        size_t size = smaller(span->size - skipped, end - envelope->pulled);
        size_t count = data_list(&envelope->data, envelope->pulled, &size, runs, RUNS_PER_PULL);
        if (!link_pull(envelope->peer, runs, count, span->address + skipped, size)) {
            return false;
        }
        envelope->pulled += size;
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
