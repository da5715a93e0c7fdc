/* Copying a payload straight from its sender's memory. If that fails, a CTS asks for it. */
#ifndef NUVEC_PULL_H
#define NUVEC_PULL_H

#include "endpoint.h"

/* Copy some more of the payloads that are being pulled. Return whether there were any. */
bool continue_pulls(Endpoint *endpoint);

#endif
