/* The predefined reductions, with the same bits as numpy's. */
#ifndef NUVEC_REDUCE_H
#define NUVEC_REDUCE_H

#include <stddef.h>

/* Combine `size` bytes, which need no alignment. `out` is one of the inputs or apart from both. */
typedef void (*Kernel)(char *out, const char *left, const char *right, size_t size);

/* `op` counts as in `_data/reduce.py`, and `scalar` as in `_data/predefined.py`. May be NULL. */
Kernel kernel_for(unsigned op, unsigned scalar);

#endif
