/* A receiver's side of flow control. `frames.py` describes the scheme. */
#ifndef NUVEC_CREDIT_H
#define NUVEC_CREDIT_H

#include "endpoint.h"

/* Note that an eager message no longer takes memory here. */
void repay(Peer *peer, size_t cost);
/* Fetch the STARVED messages, since the program waits for something else. Return whether any. */
bool lend(Endpoint *endpoint);

#endif
