/* Who moves the bytes: polls, waits, and the thread that stands by. */
#ifndef NUVEC_PROGRESS_H
#define NUVEC_PROGRESS_H

#include "endpoint.h"

/* What a thread waits for. Reading stops when it is reached, so that the messages behind it can
 * go straight to receives that are yet to be posted. `is_reached` is called under the mutex. */
typedef struct Goal {
    bool (*is_reached)(struct Goal *goal);
} Goal;

/* Whether there is work that may take long. The brief functions below leave it undone. */
static inline bool has_long_work(const Endpoint *endpoint)
{
    return !list_is_empty(&endpoint->pulls) || !list_is_empty(&endpoint->runnable);
}

/* These two are brief. Return whether the poller should give the processor away. */
bool progress_poll(Endpoint *endpoint, Goal *goal);
/* Return whether the goal is reached, or an event is pending. */
bool progress_spin(Endpoint *endpoint, Goal *goal);
/* Give a peer on a ring a moment to send something. This reads nothing. */
void progress_spin_for(Peer *peer);

/* These may take long, and give up the mutex meanwhile. */
void progress_finish_long_work(Endpoint *endpoint);
bool progress_everywhere(Endpoint *endpoint);
bool progress_read(Peer *peer);
/* Return when `progress_spin` would say true, after `seconds`, or for a signal. */
void progress_wait(Endpoint *endpoint, Goal *goal, double seconds, bool spin);
/* Return true when there are events or finished requests, and false when it is closed. */
bool progress_stand_by(Endpoint *endpoint);

/* Return false if memory runs out. */
bool watch(Endpoint *endpoint, int descriptor, short events);
void unwatch(Endpoint *endpoint, int descriptor);
void set_alarm(Endpoint *endpoint, double seconds);

static inline void count_one(_Atomic uint64_t *count)
{
    uint64_t before = atomic_load_explicit(count, memory_order_relaxed);
    atomic_store_explicit(count, before + 1, memory_order_relaxed);
}

#endif
