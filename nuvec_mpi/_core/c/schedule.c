#include "schedule.h"

static bool is_within(const Schedule *schedule, const Blocks *blocks)
{
    return blocks->area < AREAS && blocks->part < blocks->parts &&
           (blocks->parts == 1 || blocks->count == 1) &&
           (size_t)blocks->first + blocks->count <= schedule->block_counts[blocks->area];
}

static bool is_valid(const Schedule *schedule, const Step *step)
{
    const Blocks *first = &step->operands[0];
    bool is_local = step->kind == STEP_COPY || step->kind == STEP_COMBINE;
    bool writes = is_local || step->kind == STEP_RECEIVE;
    return step->kind <= STEP_WAIT && is_within(schedule, first) &&
           is_within(schedule, &step->operands[1]) && is_within(schedule, &step->operands[2]) &&
           !(writes && first->area == SOURCE && first->count > 0) &&
           !(is_local && first->count != 1) &&
           !(step->kind == STEP_COPY && step->operands[1].count != 1);
}

bool schedule_check(Schedule *schedule)
{
    for (size_t at = 0; at < schedule->block_counts[SCRATCH]; at++) {
        const Blocks *like = &schedule->scratch[at];
        if (!is_within(schedule, like) || like->count > 1 || like->area == SCRATCH) {
            return false;
        }
    }
    for (size_t at = 0; at < schedule->step_count; at++) {
        const Step *step = &schedule->steps[at];
        if (!is_valid(schedule, step)) {
            return false;
        }
        if (step->member >= schedule->members) {
            schedule->members = (size_t)step->member + 1;
        }
    }
    return true;
}
