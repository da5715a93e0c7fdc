/* A collective's scratch memory. These need no mutex. */
#ifndef NUVEC_SCRATCH_H
#define NUVEC_SCRATCH_H

#include <stddef.h>

/* Return memory for `scratch_free`, or NULL. */
char *scratch_allocate(size_t size);
void scratch_free(char *scratch);

#endif
