#include "send.h"

#include <stdlib.h>
#include <string.h>

#include "link.h"
#include "receive.h"

static const Data NO_BODY = {0};

static size_t size_of_frame(const FrameHeader *header)
{
    return sizeof(FrameHeader) + header->length;
}

static bool is_idle(const Peer *peer)
{
    return is_linked(peer) && list_is_empty(&peer->outbox);
}

/* Without a frame, the rest of the stream would mean something else. */
static void break_stream(Peer *peer)
{
    peer->link.unwritable = true;
    note_no_memory(peer->endpoint);
}

static Outgoing *outgoing_create(Peer *peer, const FrameHeader *header, Request *request)
{
    Outgoing *outgoing = malloc(sizeof(Outgoing));
    if (outgoing == NULL) {
        return NULL;
    }
    *outgoing = (Outgoing){.peer = peer, .header = *header, .request = request};
    if (request != NULL) {
        outgoing->data = data_borrow(&request->data);
        request->outgoing = outgoing;
        peer->open_sends++;
    }
    return outgoing;
}

static Request *part_from_request(Outgoing *outgoing)
{
    Request *request = outgoing->request;
    if (request != NULL) {
        request->outgoing = NULL;
        outgoing->request = NULL;
        outgoing->peer->open_sends--;
    }
    return request;
}

static bool is_offered(const Outgoing *outgoing)
{
    return is_listed(&outgoing->by_number.node);
}

static void close_offer(Outgoing *outgoing)
{
    if (is_offered(outgoing)) {
        table_remove(&outgoing->peer->endpoint->offers_out, &outgoing->by_number);
        list_remove(&outgoing->node);
        outgoing->peer->offer_count--;
    }
}

/* Return its request, if it has one. That is not finished. */
static Request *outgoing_free(Outgoing *outgoing)
{
    Request *request = part_from_request(outgoing);
    close_offer(outgoing);
    list_remove(&outgoing->node);
    data_clear(&outgoing->data);
    free(outgoing);
    return request;
}

static void enqueue(Outgoing *outgoing)
{
    Peer *peer = outgoing->peer;
    Endpoint *endpoint = peer->endpoint;
    if (!is_linked(peer) && list_is_empty(&peer->outbox)) {
        add_event(endpoint, ON_NO_LINK, peer->number);
        endpoint->stirred_rest = true;
    }
    list_append(&peer->outbox, &outgoing->node);
    endpoint->stirred = true;
}

static void enqueue_copy(Peer *peer, const FrameHeader *header, const Data *body, size_t written)
{
    Outgoing *outgoing = outgoing_create(peer, header, NULL);
    if (outgoing == NULL || !data_duplicate(&outgoing->data, body)) {
        free(outgoing);
        break_stream(peer);
        return;
    }
    outgoing->written = written;
    enqueue(outgoing);
}

void emit(Peer *peer, const FrameHeader *header, const Data *body)
{
    if (peer->endpoint->closed) {
        return;
    }
    body = body ? body : &NO_BODY;
    size_t written = is_idle(peer) ? link_write(peer, header, body, 0) : 0;
    peer->sent += header->kind != FRAME_CONTROL || header->flags & FLAG_COUNTED;
    if (written < size_of_frame(header)) {
        enqueue_copy(peer, header, body, written);
    }
}

void emit_short(Peer *peer, uint8_t kind, uint64_t number)
{
    emit(peer, &(FrameHeader){.kind = kind, .tag = (int64_t)number}, NULL);
}

bool flush_output(Peer *peer)
{
    bool moved = false;
    while (is_linked(peer) && !list_is_empty(&peer->outbox)) {
        Outgoing *outgoing = ITEM(peer->outbox.next, Outgoing, node);
        size_t count = link_write(peer, &outgoing->header, &outgoing->data, outgoing->written);
        moved |= count > 0;
        outgoing->written += count;
        if (outgoing->written < size_of_frame(&outgoing->header)) {
            break;
        }
        Request *request = outgoing_free(outgoing);
        if (request != NULL) {
            request_finish(request);
        }
    }
    return moved;
}

void drop_output(Peer *peer, bool finish_eager)
{
    link_withdraw(peer); /* without its offer, a send can't do this when it fails */
    while (!list_is_empty(&peer->offers)) {
        outgoing_free(ITEM(peer->offers.next, Outgoing, node));
    }
    while (!list_is_empty(&peer->outbox)) {
        Outgoing *outgoing = ITEM(peer->outbox.next, Outgoing, node);
        peer->link.unwritable |= is_linked(peer) && outgoing->written > 0;
        Request *request = outgoing_free(outgoing);
        if (request != NULL && finish_eager && !request->rendezvous) {
            request_finish(request);
        }
    }
}

static int64_t cost_of(const FrameHeader *header, const Data *data)
{
    return header->flags & FLAG_NO_CREDIT ? 0 : (int64_t)data->size + ENVELOPE_COST;
}

static bool is_small(const Data *data)
{
    return data->size <= EAGER_LIMIT && data->parts == NULL;
}

bool send_at_once(Peer *peer, FrameHeader *header, const Data *data)
{
    if (!is_idle(peer) || !is_small(data) || cost_of(header, data) > peer->credit) {
        return false;
    }
    header->kind = FRAME_EAGER;
    header->length = data->size;
    size_t written = link_write(peer, header, data, 0);
    if (written == 0) {
        return false;
    }
    if (written < size_of_frame(header)) {
        enqueue_copy(peer, header, data, written);
    }
    peer->credit -= cost_of(header, data);
    peer->sent++;
    return true;
}

/* Return false if memory runs out. */
static bool emit_rts(Peer *peer, FrameHeader header, const Data *data, uint64_t number)
{
    const Part whole = {data->base, data->size, 0};
    const Part *parts = data->count ? data->parts : &whole;
    size_t count = data->count ? data->count : 1;
    Data body;
    if (count >= BODY_LIMIT / sizeof(Span) ||
        !data_allocate(&body, sizeof(RtsHead) + count * sizeof(Span))) {
        return false;
    }
    RtsHead head = {number, data->map ? 0 : link_expose(peer, data->size)};
    memcpy(body.base, &head, sizeof head);
    for (size_t at = 0; at < count; at++) {
        Span span = {head.generation ? (uintptr_t)parts[at].base : 0, parts[at].size};
        memcpy(body.base + sizeof head + at * sizeof span, &span, sizeof span);
    }
    header.kind = FRAME_RTS;
    header.length = body.size;
    emit(peer, &header, &body);
    data_clear(&body);
    return true;
}

static void offer(Request *send, FrameHeader *header)
{
    Peer *peer = send->peer;
    Endpoint *endpoint = peer->endpoint;
    if (peer->offer_count >= RTS_LIMIT) {
        request_fail(send, TOO_MANY_SENDS);
        return;
    }
    uint64_t number = ++endpoint->offers_made;
    FrameHeader later = {.kind = FRAME_DATA, .tag = (int64_t)number, .length = send->data.size};
    send->rendezvous = true;
    send->starved = is_small(&send->data) && !send->synchronous;
    header->flags &= ~FLAG_NO_CREDIT; /* it is only for EAGER frames */
    header->flags |= (send->starved ? FLAG_STARVED : 0) | (send->data.parts ? FLAG_LISTED : 0);
    if (peer->link.has_ring && has_idle_thread(endpoint, send) && !endpoint->pace.crowded) {
        header->flags |= FLAG_IDLE;
    }
    Outgoing *outgoing = outgoing_create(peer, &later, send);
    if (outgoing == NULL || !emit_rts(peer, *header, &send->data, number)) {
        if (outgoing != NULL) {
            outgoing_free(outgoing);
        }
        request_fail(send, NO_MEMORY);
        return;
    }
    table_insert(&endpoint->offers_out, &outgoing->by_number, hash_of(0, number, 0));
    list_append(&peer->offers, &outgoing->node);
    peer->offer_count++;
}

void send_start(Request *send)
{
    Peer *peer = send->peer;
    FrameHeader header = {
        .kind = FRAME_EAGER,
        .flags = send->flags,
        .element = send->element,
        .context = send->context_id,
        .tag = send->tag,
        .call = send->call,
        .total = send->total,
        .length = send->data.size,
    };
    if (peer->number == 0) {
        receive_from_self(send, &header);
    } else if (send->synchronous || !is_small(&send->data) ||
               cost_of(&header, &send->data) > peer->credit) {
        offer(send, &header);
    } else if (send_at_once(peer, &header, &send->data)) {
        request_finish(send);
    } else if (outgoing_create(peer, &header, send) == NULL) {
        request_fail(send, NO_MEMORY);
    } else {
        peer->credit -= cost_of(&header, &send->data);
        peer->sent++;
        enqueue(send->outgoing);
    }
}

static Outgoing *find_offer(const Peer *peer, int64_t number)
{
    FOR_EACH_ENTRY(entry, &peer->endpoint->offers_out, hash_of(0, (uint64_t)number, 0))
    {
        Outgoing *outgoing = ITEM(entry, Outgoing, by_number);
        if (outgoing->peer == peer && outgoing->header.tag == number) {
            return outgoing;
        }
    }
    return NULL;
}

void send_on_answer(Peer *peer, const FrameHeader *header)
{
    Outgoing *outgoing = find_offer(peer, header->tag);
    if (outgoing == NULL) {
        return; /* our retraction has crossed the peer's answer */
    }
    if (header->kind == FRAME_CTS) {
        close_offer(outgoing);
        peer->sent++;
        enqueue(outgoing);
        flush_output(peer);
        return;
    }
    Request *send = outgoing_free(outgoing);
    if (send != NULL) {
        send->cancelled = header->kind == FRAME_RETRACTED;
        request_fail(send, header->kind == FRAME_REFUSED ? PEER_NO_MEMORY : NO_FAULT);
    }
}

/* Return whether it was a send to this rank itself that nothing had taken. */
static bool take_back_from_self(Request *send)
{
    Envelope *envelope = send->envelope;
    if (envelope == NULL) {
        return send->peer->number == 0; /* its message has been discarded */
    }
    if (envelope->claimed) {
        return false;
    }
    envelope_drop(envelope);
    return true;
}

void send_cancel(Request *send)
{
    if (send->outgoing != NULL && is_offered(send->outgoing)) {
        emit_short(send->peer, FRAME_RETRACT, (uint64_t)send->outgoing->header.tag);
    } else if (take_back_from_self(send)) {
        send->cancelled = true;
        request_finish(send);
    }
}

void send_abandon(Request *send)
{
    if (!take_back_from_self(send) && send->envelope != NULL) {
        send->envelope->sender = NULL;
        send->envelope = NULL;
    }
    Outgoing *outgoing = send->outgoing;
    if (outgoing == NULL) {
        return;
    }
    part_from_request(outgoing);
    if (!data_duplicate(&outgoing->data, &send->data)) {
        break_stream(send->peer);
    }
    if (is_offered(outgoing)) {
        link_withdraw(send->peer);
        emit_short(send->peer, FRAME_RETRACT, (uint64_t)outgoing->header.tag);
    }
}
