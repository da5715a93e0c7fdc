#include "credit.h"

#include "receive.h"
#include "send.h"

static void grant(Peer *peer)
{
    if (peer->owed > 0 && is_linked(peer)) {
        emit(peer, &(FrameHeader){.kind = FRAME_CREDIT, .total = (uint64_t)peer->owed}, NULL);
        peer->owed = 0;
    }
}

void repay(Peer *peer, size_t cost)
{
    int64_t amount = (int64_t)cost;
    if (peer->loan > 0) {
        int64_t repaid = amount < peer->loan ? amount : peer->loan;
        peer->loan -= repaid;
        peer->endpoint->loans -= repaid;
        amount -= repaid;
    }
    peer->owed += amount;
    if (peer->owed >= REPAYMENT) {
        grant(peer);
    }
}

static bool fetch(Envelope *envelope)
{
    Peer *peer = envelope->peer;
    Endpoint *endpoint = peer->endpoint;
    int64_t cost = (int64_t)envelope->header.length + ENVELOPE_COST;
    int64_t loan = peer->owed < cost ? LOAN : 0;
    /* A receiver that awaits a payload from this peer is catching up, and is only slow. */
    if (peer->awaited_payloads > 0 || endpoint->loans + loan > LOAN_LIMIT) {
        return false;
    }
    if (!envelope_fetch(envelope)) {
        note_no_memory(endpoint); /* as for an eager one, or it would pass for a deadlock */
        return false;
    }
    envelope->cost = (size_t)cost;
    peer->loan += loan;
    endpoint->loans += loan;
    peer->owed += loan - cost;
    return true;
}

bool lend(Endpoint *endpoint)
{
    /* There may be a million, and each look must be brief. Those passed over go to the back. */
    enum {
        LOOKS = 64
    };
    Peer *served[LOOKS];
    size_t count = 0;
    Node *last = endpoint->starved.previous;
    for (int look = 0; look < LOOKS && !list_is_empty(&endpoint->starved); look++) {
        Node *node = endpoint->starved.next;
        Envelope *envelope = ITEM(node, Envelope, node);
        if (fetch(envelope)) {
            served[count++] = envelope->peer;
        } else {
            list_remove(node);
            list_append(&endpoint->starved, node);
        }
        if (node == last) {
            break;
        }
    }
    /* Credit is only of use to a sender when its older messages have been paid for. */
    for (size_t at = 0; at < count && list_is_empty(&endpoint->starved); at++) {
        grant(served[at]);
    }
    return count > 0;
}
