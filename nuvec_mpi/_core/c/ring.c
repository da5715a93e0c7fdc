#include "ring.h"

#include <stdlib.h>
#include <string.h>

#include "data.h"

enum {
    SLOT = 64,
    WORD = 8,
    PREFETCHED = 4 * SLOT,
    RINGS_AT = 4096,
    SMALLEST_RING = 16 * 1024,
    /* A long write is published in records of this size, so that both sides copy at once. */
    LONGEST_RECORD = 16 * 1024,
};

static _Atomic uint64_t *word_at(char *ring, size_t offset)
{
    return (_Atomic uint64_t *)(void *)(ring + offset);
}

/* The high half of a record's word. It differs from that of the record one lap before. */
static uint32_t mark_of(uint64_t position)
{
    return (uint32_t)(position / SLOT);
}

static size_t footprint(size_t length)
{
    return (WORD + length + SLOT - 1) / SLOT * SLOT;
}

bool ring_fits(size_t memory_size)
{
    size_t size = memory_size > RINGS_AT ? (memory_size - RINGS_AT) / 2 : 0;
    return size >= SMALLEST_RING && (size & (size - 1)) == 0;
}

bool ring_open(Ring *ring, char *memory, size_t memory_size, int side)
{
    size_t size = (memory_size - RINGS_AT) / 2;
    RingSide *sides = (RingSide *)(void *)memory;
    *ring = (Ring){
        .ours = &sides[side],
        .theirs = &sides[1 - side],
        .outgoing = memory + RINGS_AT + (side ? size : 0),
        .incoming = memory + RINGS_AT + (side ? 0 : size),
        .size = size,
        .limit = size - SLOT,
        .holds_payload = calloc(size / SLOT, sizeof(bool)),
    };
    return ring->holds_payload != NULL;
}

void ring_close(Ring *ring)
{
    free(ring->holds_payload);
    *ring = (Ring){0};
}

/* One slot always stays free, so that the word after a record can be cleared. */
static void look_for_room(Ring *ring)
{
    uint64_t taken = atomic_load_explicit(&ring->theirs->taken, memory_order_acquire);
    if (taken > ring->written || taken % SLOT != 0) {
        ring->corrupt = true;
    } else if (taken + ring->size - SLOT > ring->limit) {
        ring->limit = taken + ring->size - SLOT;
    }
}

bool ring_has_room(Ring *ring)
{
    look_for_room(ring);
    return ring->written < ring->limit;
}

static struct iovec *gather(char *target, struct iovec *pieces, size_t size, bool uncached)
{
    while (size > 0) {
        size_t count = smaller(pieces->iov_len, size);
        copy_bytes(target, pieces->iov_base, count, uncached ? UNCACHED_TOTAL : 0);
        target += count;
        size -= count;
        pieces->iov_base = (char *)pieces->iov_base + count;
        pieces->iov_len -= count;
        if (pieces->iov_len == 0) {
            pieces++;
        }
    }
    return pieces;
}

size_t ring_reserve(Ring *ring, size_t size, char **place)
{
    size_t offset = ring->written & (ring->size - 1);
    size_t room = smaller(footprint(size), smaller(ring->size - offset, LONGEST_RECORD));
    if (ring->written + room > ring->limit) {
        if (!ring_has_room(ring)) {
            return 0;
        }
        room = smaller(room, ring->limit - ring->written);
    }
    *place = ring->outgoing + offset + WORD;
    return smaller(size, room - WORD);
}

/* The reader has had this line, and getting it back takes longer than a short send. */
static void prefetch_for_writing(const char *line)
{
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*line)); /* the builtin needs a flag for this instruction */
#else
    __builtin_prefetch(line, 1);
#endif
}

void ring_publish(Ring *ring, size_t length)
{
    size_t offset = ring->written & (ring->size - 1);
    size_t used = footprint(length);
    size_t next = (offset + used) & (ring->size - 1);
    ring->holds_payload[offset / SLOT] = false;
    if (used > SLOT) {
        memset(&ring->holds_payload[offset / SLOT + 1], true, used / SLOT - 1);
    }
    if (ring->holds_payload[next / SLOT]) {
        atomic_store_explicit(word_at(ring->outgoing, next), 0, memory_order_relaxed);
    }
    uint64_t word = (uint64_t)mark_of(ring->written) << 32 | length;
    atomic_store_explicit(word_at(ring->outgoing, offset), word, memory_order_release);
    ring->written += used;
    prefetch_for_writing(ring->outgoing + ((next + PREFETCHED) & (ring->size - 1)));
}

size_t ring_write(Ring *ring, struct iovec *pieces, size_t size)
{
    size_t left = size;
    size_t length;
    char *place;
    while (left > 0 && (length = ring_reserve(ring, left, &place)) > 0) {
        pieces = gather(place, pieces, length, stores_begin(&ring->stores, length));
        stores_end(&ring->stores, length);
        ring_publish(ring, length);
        left -= length;
    }
    return size - left;
}

size_t ring_peek(Ring *ring, const char **bytes)
{
    size_t offset = ring->taken & (ring->size - 1);
    if (ring->record_length == 0) {
        uint64_t word = atomic_load_explicit(word_at(ring->incoming, offset), memory_order_acquire);
        if (word >> 32 != mark_of(ring->taken)) {
            return 0;
        }
        if ((uint32_t)word > ring->size - offset - WORD) {
            ring->corrupt = true;
            return 0;
        }
        ring->record_length = (uint32_t)word;
    }
    *bytes = ring->incoming + offset + WORD + ring->record_read;
    return ring->record_length - ring->record_read;
}

void ring_consume(Ring *ring, size_t count)
{
    ring->record_read += count;
    if (ring->record_read == ring->record_length) {
        ring->taken += footprint(ring->record_length);
        ring->record_length = 0;
        ring->record_read = 0;
        atomic_store_explicit(&ring->ours->taken, ring->taken, memory_order_release);
    }
}

void ring_wish(Ring *ring, RingWish wish)
{
    atomic_store(&ring->ours->wish, wish);
}

bool ring_take_wish(Ring *ring, RingWish least)
{
    atomic_signal_fence(memory_order_seq_cst);
    return atomic_load_explicit(&ring->theirs->wish, memory_order_relaxed) >= least &&
           atomic_exchange(&ring->theirs->wish, RING_AWAKE) != RING_AWAKE;
}
