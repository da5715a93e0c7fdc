/* An entry point for each recorded function. Arguments beyond a function's own are never used. */
#include "recorder.h"

#define STUB(number)                                                                               \
    static int stub_##number(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h,       \
                             Word i, Word j, Word k, Word l)                                       \
    {                                                                                              \
        return record_call(number, (Word[ARGUMENTS]){a, b, c, d, e, f, g, h, i, j, k, l});         \
    }
#define LISTED(number) stub_##number,

/* These count in octal, by pasting digits. */
/* clang-format off */
#define EIGHT(M, n) M(n##0) M(n##1) M(n##2) M(n##3) M(n##4) M(n##5) M(n##6) M(n##7)
#define SIXTY_FOUR(M, n) EIGHT(M, n##0) EIGHT(M, n##1) EIGHT(M, n##2) EIGHT(M, n##3) \
                         EIGHT(M, n##4) EIGHT(M, n##5) EIGHT(M, n##6) EIGHT(M, n##7)
#define ALL(M) SIXTY_FOUR(M, 00) SIXTY_FOUR(M, 01) SIXTY_FOUR(M, 02) SIXTY_FOUR(M, 03)
/* clang-format on */

ALL(STUB)

const Routine stubs[FUNCTIONS] = {ALL(LISTED)};
