/* The fuzzer's bytes, read as choices. An input that has run out gives zeros. */
#ifndef FUZZ_INPUT_H
#define FUZZ_INPUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "frame.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* libFuzzer owns the bytes. */
static struct {
    const uint8_t *next;
    size_t left;
} input;

static inline uint8_t take_byte(void)
{
    if (input.left == 0) {
        return 0;
    }
    input.left--;
    return *input.next++;
}

static inline size_t take_below(size_t limit)
{
    return take_byte() % limit;
}

static inline bool take_flag(void)
{
    return take_byte() & 1;
}

/* Mostly a number below the limit, since only those name something; but it can be any. */
static inline uint64_t take_number(size_t limit)
{
    uint8_t choice = take_byte();
    if (choice < 240) {
        return choice % limit;
    }
    if (choice < 250) {
        uint64_t power = (uint64_t)1 << take_below(64);
        return power - take_below(3);
    }
    uint64_t number = 0;
    for (size_t at = 0; at < sizeof number; at++) {
        number = number << 8 | take_byte();
    }
    return number;
}

/* One of a few sizes, so that two choices often agree. They lie around the core's thresholds. */
static inline size_t take_size(void)
{
    static const size_t large[] = {1000,  4096, 5000, 16384, 40000, EAGER_LIMIT, EAGER_LIMIT + 8,
                                   150000};
    uint8_t choice = take_byte();
    if (choice < 160) {
        return choice % 4 * 8;
    }
    return choice < 208 ? choice - 160u : large[choice % COUNT_OF(large)];
}

#endif
