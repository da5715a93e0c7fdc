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
    LONG_COPY = 2048
};

void copy_long(char *target, const char *source, size_t size, size_t total);

/* Do as `memmove` does, for some of the `total` bytes that are being written near the target. */
static inline void copy_bytes(char *target, const char *source, size_t size, size_t total)
{
    if (size < LONG_COPY) {
        memmove(target, source, size);
    } else {
        copy_long(target, source, size, total);
    }
}

/* Whether the kernel would copy many times slower than usual between these addresses. */
bool copy_would_stall(uintptr_t target, uintptr_t source);

#endif
