/* The frames that ranks exchange. `frames.py` explains each of these. */
#ifndef NUVEC_FRAME_H
#define NUVEC_FRAME_H

#include <stdint.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the compiled core needs a little-endian processor"
#endif
_Static_assert(sizeof(void *) == 8, "the compiled core needs a 64-bit processor");

typedef struct {
    uint8_t kind;
    uint8_t flags;
    uint16_t unused;
    uint32_t element;
    uint64_t context;
    int64_t tag;
    uint64_t call;
    uint64_t total;
    uint64_t length;
} FrameHeader;
_Static_assert(sizeof(FrameHeader) == 48, "a header has no padding");

typedef struct {
    uint64_t number;
    uint64_t generation;
} RtsHead;

/* The address is in the sender's memory. Only the kernel ever follows it. */
typedef struct {
    uint64_t address;
    uint64_t size;
} Span;

enum {
    FRAME_EAGER = 1,
    FRAME_RTS,
    FRAME_CTS,
    FRAME_DATA,
    FRAME_FIN,
    FRAME_RETRACT,
    FRAME_RETRACTED,
    FRAME_REFUSED,
    FRAME_CREDIT,
    FRAME_CONTROL,
};

enum {
    FLAG_ORDER = 3,
    FLAG_NO_CREDIT = 4,
    FLAG_STARVED = 8,
    FLAG_LISTED = 16,
    FLAG_COUNTED = 32,
    FLAG_IDLE = 64
};

enum {
    EAGER_LIMIT = 64 * 1024,
    WINDOW = 32 * 1024 * 1024,
    ENVELOPE_COST = 256,
    REPAYMENT = WINDOW / 4,
    LOAN = 4 * 1024 * 1024,
    LOAN_LIMIT = 1024 * 1024 * 1024,
    RTS_LIMIT = 1000000,
    BODY_LIMIT = 64 * 1024 * 1024,
};

enum {
    ANY_SOURCE = -2,
    PROC_NULL = -1,
    ANY_TAG = -1
};

#endif
