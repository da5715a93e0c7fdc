/* A stream of bytes each way between two processes, in memory that both map.
 *
 * A ring holds records, each of which starts at a slot of 64 bytes with a word that gives its
 * length and position. The writer stores that word last, and the reader polls it, so a short
 * message moves one cache line. Nothing in the memory is trusted.
 */
#ifndef NUVEC_RING_H
#define NUVEC_RING_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#include "stores.h"

typedef enum {
    RING_AWAKE,
    RING_WANTS_DATA,
    RING_WANTS_ROOM
} RingWish;

/* What one side tells the other. Each word has a pair of cache lines to itself. */
typedef struct {
    _Alignas(128) _Atomic uint64_t taken;
    _Alignas(128) _Atomic uint64_t wish;
    _Alignas(128) _Atomic uint64_t generation;
    _Alignas(128) _Atomic uint64_t place; /* these two are balance.c's */
    _Alignas(128) _Atomic uint64_t advice;
} RingSide;

/* Owns `holds_payload`. The shared memory is the caller's. */
typedef struct {
    RingSide *ours;
    RingSide *theirs;
    char *outgoing;
    char *incoming;
    size_t size;
    uint64_t written;
    uint64_t limit; /* how far we may write, going by our last look at `taken` */
    uint64_t taken;
    size_t record_length; /* of the record that is being read, or 0 */
    size_t record_read;
    uint64_t advice_seen;
    bool corrupt;
    /* For each outgoing slot: whether it starts with old payload, which could pass for a word. */
    bool *holds_payload;
    Stores stores;
} Ring;

/* Whether memory of this size can hold two rings. */
bool ring_fits(size_t memory_size);
/* `side` is 0 in one process and 1 in the other. Return false if memory runs out. */
bool ring_open(Ring *ring, char *memory, size_t memory_size, int side);
void ring_close(Ring *ring);

/* Write what fits, and return how much that was. The pieces are used up. */
size_t ring_write(Ring *ring, struct iovec *pieces, size_t size);
/* Point to room for up to `size` bytes, and return for how many. Fill it, and then publish it. */
size_t ring_reserve(Ring *ring, size_t size, char **place);
void ring_publish(Ring *ring, size_t length);
bool ring_has_room(Ring *ring);
/* Point to some of the bytes that have arrived, and return how many. */
size_t ring_peek(Ring *ring, const char **bytes);
void ring_consume(Ring *ring, size_t count);

/* Say what should wake us. The peer may miss this for a moment, since neither side has a fence. */
void ring_wish(Ring *ring, RingWish wish);
/* Return true, once, if the peer sleeps and has at least this wish. */
bool ring_take_wish(Ring *ring, RingWish least);

#endif
