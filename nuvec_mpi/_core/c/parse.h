/* Cutting a peer's stream into frames. Nothing in it is trusted. */
#ifndef NUVEC_PARSE_H
#define NUVEC_PARSE_H

#include "endpoint.h"

/* Handle bytes up to the end of the next frame at most, and return how many. Each is read once,
 * so the peer may be changing them. Don't call this while the peer is blocked or its link ended. */
size_t parse(Peer *peer, const char *bytes, size_t size);
/* Return how many of the stream's next bytes can be read straight into a body, from the peer's
 * `incoming.body_size` on. If there are any, point to that body. */
size_t parse_destination(const Peer *peer, const Data **body);
/* Note that so many bytes have been stored at that place. */
void parse_stored(Peer *peer, size_t count);

#endif
