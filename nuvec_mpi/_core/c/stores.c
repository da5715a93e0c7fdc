#include "stores.h"

#include "copy.h"
#include "sleep.h"

enum {
    LONG_RECORD = 8 * 1024,
    /* One of so many records goes the other way. It is odd, so that its place in the ring moves. */
    RECORDS_PER_TRIAL = 31,
};

static const double FIRST_COST = 60e-12;
/* Writing past the cache slows the reader, so it must save the writer this factor. */
static const double MARGIN = 1.8;

bool stores_begin(Stores *stores, size_t length)
{
    if (length < LONG_RECORD || !can_copy_uncached()) {
        return false;
    }
    if (stores->costs[false] == 0) {
        stores->costs[false] = FIRST_COST;
        stores->costs[true] = FIRST_COST;
    }
    bool is_trial = ++stores->records % RECORDS_PER_TRIAL == 0;
    stores->uncached = (stores->costs[false] > MARGIN * stores->costs[true]) != is_trial;
    stores->began = now();
    return stores->uncached;
}

void stores_end(Stores *stores, size_t length)
{
    if (stores->began == 0) {
        return;
    }
    double *cost = &stores->costs[stores->uncached];
    double sample = (now() - stores->began) / (double)length;
    /* An interrupt or a page fault says nothing of the next record. */
    *cost += ((sample < 2 * *cost ? sample : 2 * *cost) - *cost) / 4;
    stores->began = 0;
}
