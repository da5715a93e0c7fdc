#include "parse.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "link.h"
#include "receive.h"
#include "send.h"

static void refuse(Peer *peer, const char *fault)
{
    const FrameHeader *header = &peer->incoming.header;
    char text[128];
    snprintf(text, sizeof text, "a frame of kind %u and %" PRIu64 " bytes, which %s", header->kind,
             header->length, fault);
    link_end(peer, text);
}

static void give_up(Peer *peer)
{
    peer->link.ended = true;
    note_no_memory(peer->endpoint);
}

static void on_control(Peer *peer)
{
    Event *event = add_event(peer->endpoint, ON_CONTROL, peer->number);
    if (event != NULL) {
        event->body = data_move(&peer->incoming.body);
    }
    peer->blocked = true;
}

static void end_frame(Peer *peer)
{
    Incoming *incoming = &peer->incoming;
    const FrameHeader *header = &incoming->header;
    Envelope *envelope = incoming->envelope;
    incoming->header_size = 0;
    incoming->body_size = 0;
    incoming->envelope = NULL;
    peer->received += header->kind != FRAME_CONTROL || header->flags & FLAG_COUNTED;
    switch (header->kind) {
    case FRAME_EAGER:
    case FRAME_DATA:
        envelope_complete(envelope);
        break;
    case FRAME_RTS:
        if (!receive_on_rts(peer, header, &incoming->body)) {
            refuse(peer, "is malformed");
        }
        break;
    case FRAME_RETRACT:
        receive_on_retract(peer, (uint64_t)header->tag);
        break;
    case FRAME_CREDIT:
        if (header->total > (uint64_t)(INT64_MAX / 2 - peer->credit)) {
            refuse(peer, "gives absurd credit");
        } else {
            peer->credit += (int64_t)header->total;
        }
        break;
    case FRAME_CONTROL:
        on_control(peer);
        break;
    default:
        send_on_answer(peer, header);
    }
    data_clear(&incoming->body);
}

static bool is_acceptable(Peer *peer)
{
    const FrameHeader *header = &peer->incoming.header;
    static const uint64_t longest[FRAME_CONTROL + 1] = {
        [FRAME_EAGER] = EAGER_LIMIT,
        [FRAME_RTS] = BODY_LIMIT,
        [FRAME_DATA] = UINT64_MAX,
        [FRAME_CONTROL] = BODY_LIMIT,
    };
    if (header->kind < FRAME_EAGER || header->kind > FRAME_CONTROL) {
        refuse(peer, "is of no known kind");
    } else if (header->length > longest[header->kind]) {
        refuse(peer, "is too long");
    } else if (header->tag < 0 && header->kind <= FRAME_RTS) {
        refuse(peer, "has a negative tag");
    }
    return !peer->link.ended;
}

static void begin_body(Peer *peer)
{
    Incoming *incoming = &peer->incoming;
    const FrameHeader *header = &incoming->header;
    if (header->kind == FRAME_EAGER) {
        incoming->envelope = receive_begin_eager(peer, header);
        if (incoming->envelope == NULL) {
            give_up(peer);
        }
    } else if (header->kind == FRAME_DATA) {
        incoming->envelope = receive_begin_data(peer, header);
        if (incoming->envelope == NULL) {
            refuse(peer, "nobody asked for");
        }
    } else if (header->length > 0 && !data_allocate(&incoming->body, header->length)) {
        give_up(peer);
    }
}

static const Data *body_of(const Incoming *incoming)
{
    return incoming->envelope ? &incoming->envelope->data : &incoming->body;
}

size_t parse(Peer *peer, const char *bytes, size_t size)
{
    Incoming *incoming = &peer->incoming;
    FrameHeader *header = &incoming->header;
    size_t used = 0;
    if (incoming->header_size < sizeof *header) {
        used = smaller(size, sizeof *header - incoming->header_size);
        if (used == sizeof *header) {
            memcpy(header, bytes, sizeof *header);
        } else {
            memcpy((char *)header + incoming->header_size, bytes, used);
        }
        incoming->header_size += used;
        if (incoming->header_size < sizeof *header || !is_acceptable(peer)) {
            return used;
        }
        if (header->kind == FRAME_EAGER && header->length <= size - used &&
            receive_whole(peer, header, bytes + used)) {
            incoming->header_size = 0;
            peer->received++;
            return used + header->length;
        }
        begin_body(peer);
        if (peer->link.ended) {
            return used;
        }
    }
    size_t count = smaller(size - used, header->length - incoming->body_size);
    data_write(body_of(incoming), incoming->body_size, bytes + used, count);
    parse_stored(peer, count);
    return used + count;
}

size_t parse_destination(const Peer *peer, const Data **body)
{
    const Incoming *incoming = &peer->incoming;
    if (incoming->header_size < sizeof(FrameHeader) ||
        incoming->body_size >= body_of(incoming)->size) {
        return 0;
    }
    *body = body_of(incoming);
    return smaller((*body)->size, incoming->header.length) - incoming->body_size;
}

void parse_stored(Peer *peer, size_t count)
{
    peer->incoming.body_size += count;
    if (peer->incoming.body_size == peer->incoming.header.length) {
        end_frame(peer);
    }
}
