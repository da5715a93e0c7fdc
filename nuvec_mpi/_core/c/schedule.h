/* The steps of one rank in a collective. `plan.py` says what steps and blocks mean. */
#ifndef NUVEC_SCHEDULE_H
#define NUVEC_SCHEDULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Step Step;

typedef enum {
    STEP_SEND,
    STEP_RECEIVE,
    STEP_COPY,
    STEP_COMBINE,
    STEP_WAIT
} StepKind;
typedef enum {
    SOURCE,
    TARGET,
    SCRATCH,
    AREAS
} Area;

typedef struct {
    uint32_t area;
    uint32_t first;
    uint32_t count;
    uint32_t part;
    uint32_t parts;
} Blocks;

struct Step {
    uint32_t kind;
    uint32_t member;
    uint32_t origin;
    Blocks operands[3];
};

/* Never changes once `schedule_check` has passed it. Its maker owns it and its two arrays. */
typedef struct {
    Step *steps;
    size_t step_count;
    Blocks *scratch; /* what each scratch block is like */
    size_t block_counts[AREAS];
    size_t members; /* the least number that a context must have */
    bool synchronizing;
} Schedule;

/* Return whether every step stays within the blocks, and set `members`. */
bool schedule_check(Schedule *schedule);

#endif
