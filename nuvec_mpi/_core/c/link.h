/* Moving a peer's bytes, on a socket or through rings. Nothing here ever blocks. */
#ifndef NUVEC_LINK_H
#define NUVEC_LINK_H

#include "endpoint.h"

enum {
    PACKED_SIZE = 128 * 1024
};

/* `rings` may be NULL, and else must satisfy `ring_fits`. Return false if memory runs out. */
bool link_attach(Peer *peer, int descriptor, char *rings, size_t size, int side, int pid);
void link_detach(Peer *peer);
/* Read nothing more, and make ON_LINK_END. `fault` says what was wrong with a frame, or is "". */
void link_end(Peer *peer, const char *fault);
/* Make sure that `polled` has room for one more descriptor. */
bool reserve_polled(Endpoint *endpoint);

/* Return PACKED_SIZE bytes to use while the mutex is held, or NULL if memory runs out. */
char *link_room_for_packing(Endpoint *endpoint);

/* Write some of a frame, of which `skipped` bytes have been written. Return how many more. */
size_t link_write(Peer *peer, const FrameHeader *header, const Data *body, size_t skipped);
/* Parse one frame or one piece of it. Return how many bytes that was. A socket is only asked for
 * more if `may_receive`, which is cleared when it has run dry. */
size_t link_read(Peer *peer, bool *may_receive);
/* If an eager frame comes next and all of it is here, copy its header and return its body, which
 * stays until `link_skip`. Else return NULL. */
const char *link_peek(Peer *peer, FrameHeader *header);
void link_skip(Peer *peer, const FrameHeader *header);
/* Empty the socket of a ring, and note if it has ended. */
void link_drain_wakeups(Peer *peer);

static inline bool is_readable(const Peer *peer)
{
    return is_linked(peer) && !peer->blocked && !peer->link.ended;
}

/* Return the generation in which the peer may pull a payload of this size, or 0. */
uint64_t link_expose(const Peer *peer, size_t size);
/* Start a new generation: nothing that has been exposed so far can be pulled any more. */
void link_withdraw(Peer *peer);
bool link_can_pull(const Peer *peer, uint64_t generation);
/* Copy from the peer's memory. Return false if the kernel refuses. */
bool link_pull(Peer *peer, const struct iovec *runs, size_t count, uint64_t address, size_t size);

#endif
