/* Choosing whether the long records of a ring are written through the cache, or past it.
 *
 * Between cores that share no cache, it takes three times as long to get each line back from the
 * reader as to write it to memory. A virtual machine can't see which cores share one, and its host
 * moves them, so both ways are timed.
 */
#ifndef NUVEC_STORES_H
#define NUVEC_STORES_H

#include <stdbool.h>
#include <stddef.h>

/* All zeros at first. */
typedef struct {
    double costs[2]; /* seconds for a byte lately: through the cache, and past it */
    double began;    /* 0 unless a record is being timed */
    unsigned records;
    bool uncached;
} Stores;

/* Call these around the writing of a record. The first returns whether to write past the cache. */
bool stores_begin(Stores *stores, size_t length);
void stores_end(Stores *stores, size_t length);

#endif
