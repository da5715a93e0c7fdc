/* Spreading a host's ranks evenly over its processors, on Linux.
 *
 * Ranks that hand a processor back and forth all look busy and cache-hot to the kernel, which
 * then leaves them together for tens of milliseconds although another processor has room. So
 * each rank tells its peers where it runs, and one that has a ring to all others tells a rank
 * in a crowd where to go. That rank is not pinned there.
 */
#ifndef NUVEC_BALANCE_H
#define NUVEC_BALANCE_H

#include "endpoint.h"

/* How many processors this thread may run on; at least 1. */
size_t count_processors(void);
/* Tell the peers on which processor this thread runs. */
void balance_announce(Endpoint *endpoint);
/* Give advice to a peer, and follow theirs. `time` is `now()`. */
void balance_review(Endpoint *endpoint, double time);

#endif
