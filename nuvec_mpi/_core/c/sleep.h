/* Sleeping in the kernel until a descriptor is ready, or another thread has changed something. */
#ifndef NUVEC_SLEEP_H
#define NUVEC_SLEEP_H

#include "endpoint.h"

/* Return seconds on a steady clock. This needs no mutex. */
double now(void);
/* The same to within some milliseconds, which is quicker. */
double roughly_now(void);
/* Fill in what to poll, and return how many that is: the links if wanted, and then the watches. */
size_t list_descriptors(const Endpoint *endpoint, struct pollfd *polled, bool with_links);

/* Give up the mutex and sleep. A thread that only `rests` is not woken for links or requests.
 * Return false if a signal has ended the sleep. */
bool sleep_for(Endpoint *endpoint, double seconds, bool rests);
void wake_sleepers(Endpoint *endpoint);

/* Make the descriptors for the first sleepers now: the program may use up all the others. */
void sleep_prepare(Endpoint *endpoint);
void sleep_close(Endpoint *endpoint);
/* In a forked child: forget the threads that slept in the parent. */
void sleep_forget_threads(Endpoint *endpoint);

#endif
