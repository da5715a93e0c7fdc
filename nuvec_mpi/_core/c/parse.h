/* Cutting a peer's stream into frames. Nothing in it is trusted. */
#ifndef NUVEC_PARSE_H
#define NUVEC_PARSE_H

#include "endpoint.h"

/* Handle bytes up to the end of the next frame at most, and return how many. Each is read once,
 * so the peer may be changing them. Don't call this while the peer is blocked or its link ended. */
size_t parse(Peer *peer, const char *bytes, size_t size);
/* Return where the stream's next bytes belong, if they can be read straight to there. */
Part parse_destination(const Peer *peer);
/* Note that so many bytes have been stored at that place. */
void parse_stored(Peer *peer, size_t count);

#endif
