/* The other side of the link. It makes frames that are mostly valid, and checks those it gets. */
#ifndef FUZZ_PEER_H
#define FUZZ_PEER_H

#include <assert.h>
#include <string.h>

#include "data.h"
#include "input.h"

enum {
    STREAM_SIZE = 1024 * 1024,
    RTS_NUMBERS = 8,
    MOST_SPANS = 4,
    TAGS = 3,
    CONTEXT_IDS = 6
};

/* Bytes that the peer has yet to write lie from `start` to `end`. */
static char stream[STREAM_SIZE];
/* What payloads are made of, and pulled from. */
static char filler[256 * 1024];

/* It owns nothing. */
static struct {
    size_t start;
    size_t end;
    uint64_t offered_sizes[RTS_NUMBERS];
    /* The frame that it is reading. */
    FrameHeader header;
    size_t header_size;
    uint64_t body_left;
    bool checks_output;
} remote;

/* What doesn't fit is left out, which is one more way to be malformed. */
static void append(const void *bytes, size_t size)
{
    size = smaller(size, STREAM_SIZE - remote.end);
    memcpy(stream + remote.end, bytes, size);
    remote.end += size;
}

/* The payload may begin as a bundle does, with sizes that add up to the rest. */
static void append_payload(size_t size)
{
    size_t blocks = smaller(take_below(4), size / sizeof(uint64_t));
    size_t bytes = size - blocks * sizeof(uint64_t);
    size_t left = bytes;
    for (size_t index = 0; index < blocks; index++) {
        uint64_t length = index + 1 < blocks || take_flag() ? take_size() : left;
        append(&length, sizeof length);
        left -= length;
    }
    append(filler, smaller(bytes, sizeof filler));
}

static FrameHeader take_envelope(uint8_t kind)
{
    FrameHeader header = {.kind = kind};
    header.flags = take_byte();
    header.context = take_number(CONTEXT_IDS);
    header.tag = (int64_t)take_number(TAGS);
    if (take_flag()) {
        header.element = (uint32_t)take_number(3);
        header.call = take_number(2);
        header.total = take_number(2);
    }
    return header;
}

static void compose_eager(void)
{
    FrameHeader header = take_envelope(FRAME_EAGER);
    header.length = take_size();
    append(&header, sizeof header);
    append_payload(header.length);
}

static void compose_rts(void)
{
    FrameHeader header = take_envelope(FRAME_RTS);
    RtsHead head;
    head.number = take_number(RTS_NUMBERS);
    head.generation = take_number(3);
    size_t count = 1 + take_below(MOST_SPANS);
    header.length = sizeof head + count * sizeof(Span);
    append(&header, sizeof header);
    append(&head, sizeof head);
    uint64_t total = 0;
    for (size_t at = 0; at < count; at++) {
        /* Any other address would make a run depend on where the process is mapped. */
        Span span = {.address = take_below(8) < 7 ? (uintptr_t)filler : 0};
        span.size = take_below(8) < 7 ? take_size() : (uint64_t)1 << take_below(64);
        append(&span, sizeof span);
        total += span.size;
    }
    remote.offered_sizes[head.number % RTS_NUMBERS] = total;
}

static void compose_data(void)
{
    size_t number = take_below(RTS_NUMBERS);
    FrameHeader header = {
        .kind = FRAME_DATA, .tag = (int64_t)number, .length = remote.offered_sizes[number]};
    append(&header, sizeof header);
    append_payload(header.length);
}

static void compose_short(void)
{
    static const uint8_t kinds[] = {FRAME_CTS,       FRAME_FIN,     FRAME_RETRACT,
                                    FRAME_RETRACTED, FRAME_REFUSED, FRAME_CREDIT};
    FrameHeader header = {.kind = kinds[take_below(COUNT_OF(kinds))]};
    header.total = take_number(RTS_NUMBERS);
    header.tag = (int64_t)header.total;
    append(&header, sizeof header);
}

static void compose_control(void)
{
    FrameHeader header = {.kind = FRAME_CONTROL, .flags = take_byte()};
    header.length = take_size();
    append(&header, sizeof header);
    append(filler, header.length);
}

/* A header of any kind and length, and then bytes straight from the input. */
static void compose_anything(void)
{
    if (take_flag()) {
        FrameHeader header = take_envelope((uint8_t)take_below(FRAME_CONTROL + 2));
        header.length = take_number(128);
        append(&header, sizeof header);
    }
    for (size_t count = take_byte(); count > 0; count--) {
        append(&(uint8_t){take_byte()}, 1);
    }
}

static void compose_frame(void)
{
    static void (*const composers[])(void) = {
        compose_eager, compose_eager, compose_eager, compose_rts,     compose_rts,
        compose_data,  compose_short, compose_short, compose_control, compose_anything,
    };
    composers[take_below(COUNT_OF(composers))]();
}

static void check_header(const FrameHeader *header)
{
    assert(header->kind >= FRAME_EAGER && header->kind <= FRAME_CONTROL && header->unused == 0);
    if (header->kind == FRAME_EAGER) {
        assert(header->length <= EAGER_LIMIT);
    } else if (header->kind == FRAME_RTS) {
        assert(header->length > sizeof(RtsHead) && header->length % sizeof(Span) == 0);
    } else if (header->kind != FRAME_DATA && header->kind != FRAME_CONTROL) {
        assert(header->length == 0);
    }
}

/* Whatever it has been sent, the endpoint must write a sequence of valid frames. */
static void check_output(const char *bytes, size_t size)
{
    while (size > 0 && remote.checks_output) {
        size_t count = smaller(size, remote.body_left);
        remote.body_left -= count;
        if (count == 0) {
            count = smaller(size, sizeof(FrameHeader) - remote.header_size);
            memcpy((char *)&remote.header + remote.header_size, bytes, count);
            remote.header_size += count;
        }
        if (remote.header_size == sizeof(FrameHeader)) {
            check_header(&remote.header);
            remote.header_size = 0;
            remote.body_left = remote.header.length;
        }
        bytes += count;
        size -= count;
    }
}

#endif
