/* The C library and the kernel copy with `rep movsb`. On AMD's Zen that is slow on lines that
 * another core has, and 15 times slower if the target is 1 to 31 bytes further into its page than
 * the source, which is just where the second of two arrays often lies. */
#include "copy.h"

#ifdef CHOOSES_AVX2
#include <immintrin.h>

enum {
    PAGE = 4096,
    LINE = 64,
    VECTOR = 32,
    STRIDE = 4 * VECTOR,
};

static bool is_zen(void)
{
    return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2");
}

bool can_copy_uncached(void)
{
    return is_zen();
}

bool copy_would_stall(uintptr_t target, uintptr_t source)
{
    return (target - source - 1) % PAGE < VECTOR - 1 && is_zen();
}

#define COPY_STRIDES(store)                                                                        \
    for (size_t at = 0; at < size / VECTOR; at += STRIDE / VECTOR) {                               \
        __m256i first = _mm256_loadu_si256(from + at);                                             \
        __m256i second = _mm256_loadu_si256(from + at + 1);                                        \
        __m256i third = _mm256_loadu_si256(from + at + 2);                                         \
        __m256i fourth = _mm256_loadu_si256(from + at + 3);                                        \
        store(to + at, first);                                                                     \
        store(to + at + 1, second);                                                                \
        store(to + at + 2, third);                                                                 \
        store(to + at + 3, fourth);                                                                \
    }

/* The target starts a line, and the size is a multiple of the stride. */
__attribute__((target("avx2"))) static void copy_strides(void *target, const void *source,
                                                         size_t size, bool uncached)
{
    __m256i *to = target;
    const __m256i_u *from = source;
    if (uncached) {
        COPY_STRIDES(_mm256_stream_si256);
        _mm_sfence();
    } else {
        COPY_STRIDES(_mm256_store_si256);
    }
}

void copy_long(char *target, const char *source, size_t size, bool uncached)
{
    uintptr_t distance = (uintptr_t)target - (uintptr_t)source;
    if (distance < size || -distance < size || !is_zen()) {
        memmove(target, source, size);
        return;
    }
    size_t head = -(uintptr_t)target % LINE;
    size_t body = (size - head) / STRIDE * STRIDE;
    memcpy(target, source, head);
    copy_strides(target + head, source + head, body, uncached);
    memcpy(target + head + body, source + head + body, size - head - body);
}

#else

bool can_copy_uncached(void)
{
    return false;
}

bool copy_would_stall(uintptr_t target, uintptr_t source)
{
    (void)target, (void)source;
    return false;
}

void copy_long(char *target, const char *source, size_t size, bool uncached)
{
    (void)uncached;
    memmove(target, source, size);
}

#endif
