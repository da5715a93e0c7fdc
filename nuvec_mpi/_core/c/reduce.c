#include "reduce.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "copy.h"

enum {
    LONG_VECTOR = 256
};

enum {
    MAX = 1,
    MIN,
    SUM,
    PROD,
    LAND,
    BAND,
    LOR,
    BOR,
    LXOR,
    BXOR,
    OP_COUNT
};

enum {
    INT8 = 1,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    FLOAT32,
    FLOAT64,
    COMPLEX64,
    COMPLEX128,
    BOOLEAN,
    UNTYPED_BYTE,
    SCALAR_COUNT,
};

/* An item is read before it is written, so the loop may be vectorized although `out` aliases. */
#if defined(__GNUC__) && !defined(__clang__)
#define INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#else
#define INDEPENDENT_ITERATIONS
#endif

#define LOOP(Type, expression)                                                                     \
    INDEPENDENT_ITERATIONS                                                                         \
    for (size_t item = 0; item < size / sizeof(Type); item++) {                                    \
        Type a;                                                                                    \
        Type b;                                                                                    \
        memcpy(&a, left + item * sizeof(Type), sizeof(Type));                                      \
        memcpy(&b, right + item * sizeof(Type), sizeof(Type));                                     \
        Type result = (Type)(expression);                                                          \
        memcpy(out + item * sizeof(Type), &result, sizeof(Type));                                  \
    }

#define OPERANDS char *out, const char *left, const char *right, size_t size

#ifdef CHOOSES_AVX2
#define KERNEL(name, Type, expression)                                                             \
    __attribute__((target("avx2"))) static void name##_avx2(OPERANDS)                              \
    {                                                                                              \
        LOOP(Type, expression)                                                                     \
    }                                                                                              \
    static void name(OPERANDS)                                                                     \
    {                                                                                              \
        if (size >= LONG_VECTOR && __builtin_cpu_supports("avx2")) {                               \
            name##_avx2(out, left, right, size);                                                   \
            return;                                                                                \
        }                                                                                          \
        LOOP(Type, expression)                                                                     \
    }
#else
#define KERNEL(name, Type, expression)                                                             \
    static void name(OPERANDS)                                                                     \
    {                                                                                              \
        LOOP(Type, expression)                                                                     \
    }
#endif

#define LOGICAL_KERNELS(suffix, Type)                                                              \
    KERNEL(land_##suffix, Type, (a != 0) & (b != 0))                                               \
    KERNEL(lor_##suffix, Type, (a != 0) | (b != 0))                                                \
    KERNEL(lxor_##suffix, Type, (a != 0) ^ (b != 0))

/* Sums and products are unsigned for both signs: they wrap around, and the bits are the same. */
#define INTEGER_KERNELS(bits)                                                                      \
    KERNEL(max_i##bits, int##bits##_t, a > b ? a : b)                                              \
    KERNEL(min_i##bits, int##bits##_t, a < b ? a : b)                                              \
    KERNEL(max_u##bits, uint##bits##_t, a > b ? a : b)                                             \
    KERNEL(min_u##bits, uint##bits##_t, a < b ? a : b)                                             \
    KERNEL(sum_u##bits, uint##bits##_t, a + b)                                                     \
    KERNEL(prod_u##bits, uint##bits##_t, 1u * a * b)                                               \
    LOGICAL_KERNELS(u##bits, uint##bits##_t)

/* A NaN wins, the left one first. Of two zeros numpy gives the right one on x86. On Arm it gives
 * the positive one for a maximum, and the negative one for a minimum. */
#if defined(__aarch64__)
#define IS_GREATER(a, b) (a > b || (a == b && signbit(b) && !signbit(a)))
#else
#define IS_GREATER(a, b) (a > b)
#endif

#define FLOAT_KERNELS(suffix, Type)                                                                \
    KERNEL(max_##suffix, Type, ((a != a) | IS_GREATER(a, b)) ? a : b)                              \
    KERNEL(min_##suffix, Type, ((a != a) | IS_GREATER(b, a)) ? a : b)                              \
    KERNEL(sum_##suffix, Type, a + b)                                                              \
    KERNEL(prod_##suffix, Type, a *b)                                                              \
    LOGICAL_KERNELS(suffix, Type)

INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
FLOAT_KERNELS(f32, float)
FLOAT_KERNELS(f64, double)
KERNEL(band, uint8_t, (a & b))
KERNEL(bor, uint8_t, (a | b))
KERNEL(bxor, uint8_t, (a ^ b))

#define BITWISE [BAND] = band, [BOR] = bor, [BXOR] = bxor
#define LOGICAL(suffix) [LAND] = land_##suffix, [LOR] = lor_##suffix, [LXOR] = lxor_##suffix
#define NUMBER(ordered, added)                                                                     \
    [MAX] = max_##ordered, [MIN] = min_##ordered, [SUM] = sum_##added, [PROD] = prod_##added,      \
    LOGICAL(added)

/* A product of complex numbers is left to numpy, whose rounding depends on the processor. */
static const Kernel kernels[SCALAR_COUNT][OP_COUNT] = {
    [INT8] = {NUMBER(i8, u8), BITWISE},
    [INT16] = {NUMBER(i16, u16), BITWISE},
    [INT32] = {NUMBER(i32, u32), BITWISE},
    [INT64] = {NUMBER(i64, u64), BITWISE},
    [UINT8] = {NUMBER(u8, u8), BITWISE},
    [UINT16] = {NUMBER(u16, u16), BITWISE},
    [UINT32] = {NUMBER(u32, u32), BITWISE},
    [UINT64] = {NUMBER(u64, u64), BITWISE},
    [FLOAT32] = {NUMBER(f32, f32)},
    [FLOAT64] = {NUMBER(f64, f64)},
    [COMPLEX64] = {[SUM] = sum_f32},
    [COMPLEX128] = {[SUM] = sum_f64},
    [BOOLEAN] = {[MAX] = lor_u8,
                 [MIN] = land_u8,
                 [PROD] = land_u8,
                 [BAND] = land_u8,
                 [BOR] = lor_u8,
                 [BXOR] = lxor_u8,
                 LOGICAL(u8)},
    [UNTYPED_BYTE] = {BITWISE},
};

Kernel kernel_for(unsigned op, unsigned scalar)
{
    return op < OP_COUNT && scalar < SCALAR_COUNT ? kernels[scalar][op] : NULL;
}
