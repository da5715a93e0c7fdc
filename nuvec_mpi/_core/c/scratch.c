/* The C library gives large blocks back to the kernel, which must then clear their pages for the
 * next call. So the process keeps the last large one. */
#include "scratch.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "data.h"

enum {
    LEAST_KEPT = 1024 * 1024,
    MOST_KEPT = 64 * 1024 * 1024
};

typedef struct {
    size_t size;
    _Alignas(max_align_t) char bytes[];
} Scratch;

static _Atomic(Scratch *) spare;

char *scratch_allocate(size_t size)
{
    Scratch *scratch = size >= LEAST_KEPT ? atomic_exchange(&spare, NULL) : NULL;
    if (scratch != NULL && scratch->size >= size) {
        return scratch->bytes;
    }
    free(scratch);
    scratch = (Scratch *)(void *)allocate(sizeof(Scratch) + size);
    if (scratch == NULL) {
        return NULL;
    }
    scratch->size = size;
    return scratch->bytes;
}

void scratch_free(char *bytes)
{
    if (bytes == NULL) {
        return;
    }
    Scratch *scratch = (Scratch *)(void *)(bytes - offsetof(Scratch, bytes));
    bool is_kept = LEAST_KEPT <= scratch->size && scratch->size <= MOST_KEPT;
    free(is_kept ? atomic_exchange(&spare, scratch) : scratch);
}
