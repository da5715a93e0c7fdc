/* Limits on what the core allocates, and allocations that fail where the input says.
 *
 * These definitions replace AddressSanitizer's weak ones, and pass on to its allocator.
 */
#ifndef FUZZ_ALLOCATION_H
#define FUZZ_ALLOCATION_H

#include <stdbool.h>
#include <stdlib.h>

/* The loader allocates before the sanitizers have started. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined", "coverage")))

void *__interceptor_malloc(size_t size);
void *__interceptor_calloc(size_t count, size_t size);

enum {
    LARGEST_ALLOCATION = 1024 * 1024,
    BYTES_PER_INPUT = 32 * 1024 * 1024
};

/* libFuzzer's own thread, and its work between inputs, have no limits. */
static _Thread_local struct {
    bool apply;
    size_t bytes_left;
    size_t until_failure; /* 0 if none is planned */
} limits;

UNCHECKED static bool may_allocate(size_t size)
{
    if (!limits.apply) {
        return true;
    }
    if (limits.until_failure > 0 && --limits.until_failure == 0) {
        return false;
    }
    if (size > LARGEST_ALLOCATION || size > limits.bytes_left) {
        return false;
    }
    limits.bytes_left -= size;
    return true;
}

UNCHECKED void *malloc(size_t size)
{
    return may_allocate(size) ? __interceptor_malloc(size) : NULL;
}

UNCHECKED void *calloc(size_t count, size_t size)
{
    return may_allocate(count * size) ? __interceptor_calloc(count, size) : NULL;
}

/* Zeroed memory for the harness itself, which the limits leave alone. */
static inline void *allocate_freely(size_t size)
{
    return __interceptor_calloc(1, size);
}

#endif
