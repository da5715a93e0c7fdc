/* Copying a payload straight from its sender's memory. If that fails, a CTS asks for it. */
#ifndef NUVEC_PULL_H
#define NUVEC_PULL_H

#include "endpoint.h"

/* Whether a payload that has its room can be pulled, and wouldn't come sooner through the ring. */
bool is_best_pulled(const Envelope *envelope);
/* Copy some more of the payloads that are being pulled. Return whether there were any. */
bool continue_pulls(Endpoint *endpoint);

#endif
