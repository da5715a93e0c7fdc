#include "receive.h"

#include <stdlib.h>
#include <string.h>

#include "collective.h"
#include "credit.h"
#include "link.h"
#include "match.h"
#include "pull.h"
#include "send.h"

static Envelope *envelope_create(Peer *peer, const FrameHeader *header)
{
    Envelope *envelope = malloc(sizeof(Envelope));
    if (envelope != NULL) {
        *envelope = (Envelope){.peer = peer, .header = *header};
    }
    return envelope;
}

static bool is_arriving(const Envelope *envelope)
{
    return is_listed(&envelope->arriving);
}

static void begin_arriving(Envelope *envelope)
{
    list_append(&envelope->peer->arriving, &envelope->arriving);
    envelope->peer->awaited_payloads += envelope->receive != NULL;
}

static void end_arriving(Envelope *envelope)
{
    if (is_arriving(envelope)) {
        list_remove(&envelope->arriving);
        list_remove(&envelope->node);
        envelope->peer->awaited_payloads -= envelope->receive != NULL;
    }
}

static void set_receive(Envelope *envelope, Request *receive)
{
    if (is_arriving(envelope)) {
        envelope->peer->awaited_payloads += receive != NULL;
        envelope->peer->awaited_payloads -= envelope->receive != NULL;
    }
    if (envelope->receive != NULL) {
        envelope->receive->envelope = NULL;
    }
    envelope->receive = receive;
    if (receive != NULL) {
        receive->envelope = envelope;
    }
}

static void free_if_unused(Envelope *envelope)
{
    if (is_queued(envelope) || envelope->claimed || envelope->receive || is_arriving(envelope)) {
        return;
    }
    if (envelope->sender != NULL) {
        envelope->sender->envelope = NULL;
    }
    repay(envelope->peer, envelope->cost);
    table_remove(&envelope->peer->endpoint->offers_in, &envelope->by_number);
    list_remove(&envelope->node);
    data_clear(&envelope->data);
    free(envelope->spans);
    free(envelope);
}

static size_t cost_of(const FrameHeader *header)
{
    return header->flags & FLAG_NO_CREDIT ? 0 : header->length + ENVELOPE_COST;
}

static void note_match(Request *request, Peer *peer, const FrameHeader *header)
{
    uint8_t sent = header->flags & FLAG_ORDER;
    uint8_t expected = request->flags & FLAG_ORDER;
    request->source = peer;
    request->header = *header;
    request->scrambled = sent != expected && sent != 0 && expected != 0;
}

/* Finish the receive of a message that is complete or lost. */
static void deliver(Envelope *envelope)
{
    Request *receive = envelope->receive;
    Request *sender = envelope->sender;
    Fault fault = envelope->lost ? NO_MEMORY : NO_FAULT;
    if (receive->open) {
        receive->payload = data_move(&envelope->data);
    } else if (envelope->data.owned) {
        data_copy(&receive->data, &envelope->data);
    }
    set_receive(envelope, NULL);
    free_if_unused(envelope);
    if (sender != NULL) {
        request_finish(sender);
    }
    request_fail(receive, fault);
}

void envelope_complete(Envelope *envelope)
{
    end_arriving(envelope);
    envelope->complete = true;
    if (envelope->receive != NULL) {
        deliver(envelope);
    } else {
        free_if_unused(envelope);
    }
}

/* Choose where the payload goes: straight into the receive's buffer, if that is known. */
static bool make_room(Envelope *envelope)
{
    const Request *receive = envelope->receive;
    if (receive != NULL && !receive->open) {
        envelope->data = data_borrow(&receive->data);
        return true;
    }
    if (envelope->header.flags & FLAG_LISTED && envelope->spans != NULL) {
        return data_allocate_parts(&envelope->data, envelope->spans, envelope->span_count);
    }
    return data_allocate(&envelope->data, envelope->header.length);
}

static void ask_for_payload(Envelope *envelope)
{
    Peer *peer = envelope->peer;
    envelope->requested = true;
    list_remove(&envelope->node);
    if (!is_linked(peer)) {
        return; /* the receive stays open, until it is failed for its sender's end */
    }
    begin_arriving(envelope);
    if (is_best_pulled(envelope)) {
        list_append(&peer->endpoint->pulls, &envelope->node);
        peer->endpoint->stirred = true;
    } else {
        emit_short(peer, FRAME_CTS, envelope->rts.number);
    }
}

bool envelope_fetch(Envelope *envelope)
{
    if (!make_room(envelope)) {
        return false;
    }
    ask_for_payload(envelope);
    return true;
}

/* Give a message that is not queued to a receive that is not posted. */
static void pair(Envelope *envelope, Request *receive)
{
    note_match(receive, envelope->peer, &envelope->header);
    set_receive(envelope, receive);
    if (envelope->complete) {
        deliver(envelope);
    } else if (envelope->header.kind == FRAME_RTS && !envelope->requested &&
               !envelope_fetch(envelope)) {
        emit_short(envelope->peer, FRAME_REFUSED, envelope->rts.number);
        envelope->lost = true;
        envelope_complete(envelope);
    }
}

void receive_start(Request *receive)
{
    Endpoint *endpoint = receive->context->endpoint;
    Envelope *envelope = match_find(endpoint, receive->context_id, receive->peer, receive->tag);
    if (envelope == NULL) {
        match_post(receive);
    } else {
        match_unqueue(envelope);
        pair(envelope, receive);
    }
}

void receive_claimed(Request *receive, Envelope *envelope)
{
    envelope->claimed = false;
    pair(envelope, receive);
}

void probe_show(Request *probe, Envelope *envelope)
{
    note_match(probe, envelope->peer, &envelope->header);
    if (probe->claims) {
        match_unqueue(envelope);
        envelope->claimed = true;
        probe->envelope = envelope;
    }
    request_finish(probe);
}

void probe_start(Request *probe)
{
    Endpoint *endpoint = probe->context->endpoint;
    Envelope *envelope = match_find(endpoint, probe->context_id, probe->peer, probe->tag);
    if (envelope == NULL) {
        list_append(&endpoint->probes, &probe->node);
    } else {
        probe_show(probe, envelope);
    }
}

/* A probe that finishes may close its context, and so free the envelope: each turn finds it anew.
 */
static void show_to_probes(Endpoint *endpoint)
{
    FOR_EACH(node, &endpoint->probes)
    {
        Request *probe = ITEM(node, Request, node);
        Envelope *envelope = match_find(endpoint, probe->context_id, probe->peer, probe->tag);
        if (envelope != NULL) {
            probe_show(probe, envelope);
        }
    }
}

/* Keep a message that no receive fits, unless none ever will. This may free the envelope. */
static void queue(Envelope *envelope)
{
    Endpoint *endpoint = envelope->peer->endpoint;
    bool of_collective = envelope->header.context & 1;
    if (of_collective ? !collective_expects(envelope)
                      : context_was_closed(endpoint, envelope->header.context)) {
        envelope_drop(envelope);
        return;
    }
    match_queue(envelope);
    if (envelope->header.kind == FRAME_RTS && envelope->header.flags & FLAG_STARVED) {
        list_append(&endpoint->starved, &envelope->node);
        endpoint->stirred = true;
    }
    show_to_probes(endpoint);
}

static void arrive(Envelope *envelope)
{
    const FrameHeader *header = &envelope->header;
    Request *receive = match_take_receive(envelope->peer, header->context, header->tag);
    if (receive == NULL) {
        queue(envelope);
    } else {
        pair(envelope, receive);
    }
}

void envelope_drop(Envelope *envelope)
{
    Peer *peer = envelope->peer;
    bool being_pulled = is_arriving(envelope) && is_listed(&envelope->node);
    bool starved = envelope->header.kind == FRAME_RTS && envelope->header.flags & FLAG_STARVED &&
                   !envelope->requested;
    if (being_pulled) {
        end_arriving(envelope);
    }
    if ((being_pulled || starved) && is_linked(peer)) {
        emit_short(peer, FRAME_FIN, envelope->rts.number);
    }
    match_unqueue(envelope);
    envelope->claimed = false;
    data_clear(&envelope->data);
    free_if_unused(envelope);
}

void receive_abandon(Request *receive)
{
    Envelope *envelope = receive->envelope;
    match_unpost(receive);
    if (envelope != NULL) {
        set_receive(envelope, NULL);
        envelope_drop(envelope);
    }
}

/* Copy a message straight to its receive, if that is posted and lies elsewhere. */
static bool pass_to_self(Request *send, const FrameHeader *header)
{
    Request *receive = match_find_receive(send->peer, header->context, header->tag);
    if (receive == NULL || receive->open || send->data.parts != NULL ||
        data_overlap(&receive->data, &send->data)) {
        return false;
    }
    match_unpost(receive);
    note_match(receive, send->peer, header);
    data_copy(&receive->data, &send->data);
    request_finish(receive);
    request_finish(send);
    return true;
}

void receive_from_self(Request *send, const FrameHeader *header)
{
    if (!send->synchronous && pass_to_self(send, header)) {
        return;
    }
    Envelope *envelope = envelope_create(send->peer, header);
    if (envelope == NULL || !data_duplicate(&envelope->data, &send->data)) {
        free(envelope);
        request_fail(send, NO_MEMORY);
        return;
    }
    envelope->complete = true;
    if (send->synchronous) {
        send->rendezvous = true;
        send->envelope = envelope;
        envelope->sender = send;
        arrive(envelope);
    } else {
        arrive(envelope);
        request_finish(send);
    }
}

bool receive_whole(Peer *peer, const FrameHeader *header, const char *bytes)
{
    Request *receive = match_take_receive(peer, header->context, header->tag);
    if (receive == NULL) {
        return false;
    }
    note_match(receive, peer, header);
    bool lost = receive->open && !data_allocate(&receive->payload, header->length);
    data_write(receive->open ? &receive->payload : &receive->data, 0, bytes, header->length);
    repay(peer, cost_of(header));
    request_fail(receive, lost ? NO_MEMORY : NO_FAULT);
    return true;
}

const char *receive_in_link(Peer *peer, uint64_t context_id, int64_t tag, FrameHeader *header)
{
    const char *body = peer->posted_count == 0 ? link_peek(peer, header) : NULL;
    bool is_next = body != NULL && header->context == context_id && header->tag == tag &&
                   match_find(peer->endpoint, context_id, peer, tag) == NULL;
    return is_next ? body : NULL;
}

void receive_in_link_done(Peer *peer, const FrameHeader *header)
{
    link_skip(peer, header);
    repay(peer, cost_of(header));
}

Envelope *receive_begin_eager(Peer *peer, const FrameHeader *header)
{
    Envelope *envelope = envelope_create(peer, header);
    if (envelope == NULL) {
        return NULL;
    }
    envelope->cost = cost_of(header);
    begin_arriving(envelope); /* which also keeps it from being freed */
    arrive(envelope);
    if (is_queued(envelope) || envelope->claimed || envelope->receive != NULL) {
        envelope->lost = !make_room(envelope);
    }
    return envelope;
}

static uint64_t key_of_offer(const Peer *peer, uint64_t number)
{
    return hash_of(0, (uint64_t)peer->number, number);
}

static Envelope *find_offer(const Peer *peer, uint64_t number)
{
    FOR_EACH_ENTRY(entry, &peer->endpoint->offers_in, key_of_offer(peer, number))
    {
        Envelope *envelope = ITEM(entry, Envelope, by_number);
        if (envelope->peer == peer && envelope->rts.number == number) {
            return envelope;
        }
    }
    return NULL;
}

Envelope *receive_begin_data(Peer *peer, const FrameHeader *header)
{
    Envelope *envelope = find_offer(peer, (uint64_t)header->tag);
    bool wanted = envelope != NULL && is_arriving(envelope) && !is_listed(&envelope->node);
    return wanted && envelope->header.length == header->length ? envelope : NULL;
}

/* Return false if the sizes add up to more than memory can hold. */
static bool read_spans(Envelope *envelope, const char *bytes)
{
    memcpy(envelope->spans, bytes, envelope->span_count * sizeof(Span));
    uint64_t total = 0;
    for (size_t at = 0; at < envelope->span_count; at++) {
        if (envelope->spans[at].size > (uint64_t)INT64_MAX / 2 - total) {
            return false;
        }
        total += envelope->spans[at].size;
    }
    envelope->header.length = total;
    return !(envelope->header.flags & FLAG_STARVED) || total <= EAGER_LIMIT;
}

bool receive_on_rts(Peer *peer, const FrameHeader *header, const Data *body)
{
    if (body->size <= sizeof(RtsHead) || (body->size - sizeof(RtsHead)) % sizeof(Span) != 0) {
        return false;
    }
    Envelope *envelope = envelope_create(peer, header);
    Span *spans = malloc(body->size - sizeof(RtsHead));
    if (envelope == NULL || spans == NULL) {
        free(envelope);
        free(spans);
        peer->link.ended = true;
        note_no_memory(peer->endpoint);
        return true;
    }
    envelope->spans = spans;
    envelope->span_count = (body->size - sizeof(RtsHead)) / sizeof(Span);
    memcpy(&envelope->rts, body->base, sizeof(RtsHead));
    if (!read_spans(envelope, body->base + sizeof(RtsHead))) {
        free_if_unused(envelope);
        return false;
    }
    uint64_t key = key_of_offer(peer, envelope->rts.number);
    table_insert(&peer->endpoint->offers_in, &envelope->by_number, key);
    arrive(envelope);
    return true;
}

void receive_on_retract(Peer *peer, uint64_t number)
{
    Envelope *envelope = find_offer(peer, number);
    if (envelope != NULL) {
        if (!is_queued(envelope) || envelope->requested) {
            return;
        }
        match_unqueue(envelope);
        free_if_unused(envelope);
    }
    emit_short(peer, FRAME_RETRACTED, number);
}

void receive_on_detach(Peer *peer)
{
    FOR_EACH(node, &peer->endpoint->starved)
    {
        if (ITEM(node, Envelope, node)->peer == peer) {
            list_remove(node);
        }
    }
    while (!list_is_empty(&peer->arriving)) {
        Envelope *envelope = ITEM(peer->arriving.next, Envelope, arriving);
        end_arriving(envelope);
        match_unqueue(envelope);
        free_if_unused(envelope);
    }
}
