/* Copying long runs of bytes. */
#ifndef NUVEC_COPY_H
#define NUVEC_COPY_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Whether functions can be compiled for AVX2, and be chosen if the processor has that. */
#if defined(__x86_64__) && defined(__linux__) && defined(__GNUC__)
#define CHOOSES_AVX2
#endif

enum {
    LONG_COPY = 2048,
    /* So many bytes would push each other out of the cache, so they are written past it. */
    UNCACHED_TOTAL = 8 * 1024 * 1024
};

bool can_copy_uncached(void);
/* The size is at least LONG_COPY. */
void copy_long(char *target, const char *source, size_t size, bool uncached);

/* Do as `memmove` does, for some of the `total` bytes that are being written near the target. */
static inline void copy_bytes(char *target, const char *source, size_t size, size_t total)
{
    if (size < LONG_COPY) {
        memmove(target, source, size);
    } else {
        copy_long(target, source, size, total >= UNCACHED_TOTAL);
    }
}

/* Whether the kernel would copy many times slower than usual between these addresses. */
bool copy_would_stall(uintptr_t target, uintptr_t source);

#endif
