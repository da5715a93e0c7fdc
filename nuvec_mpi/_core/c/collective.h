/* Running a collective's schedule. `plan.py` says what its steps and blocks mean. */
#ifndef NUVEC_COLLECTIVE_H
#define NUVEC_COLLECTIVE_H

#include "endpoint.h"
#include "reduce.h"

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

typedef struct {
    Data data;
    uint32_t element;
    uint8_t order;
    bool open;
} Block;

typedef enum {
    NO_PROBLEM = -1,
    OTHER_SIGNATURE,
    MISFIT,
    OUT_OF_MEMORY
} ProblemKind;

typedef struct {
    ProblemKind kind;
    int sender;
    int origin;
    FrameHeader header;
    size_t room;
    uint32_t room_element;
} Problem;

/* One call. Its request owns it, and has its signature. It owns its transfers, `scratch` and the
 * data of the blocks that were open. The caller fills in the sources and the targets. */
struct Collective {
    Request *request;
    const Schedule *schedule;
    size_t unit;
    Kernel kernel;
    size_t next_step;
    Node transfers;
    char *scratch;
    bool is_long; /* a step may take long enough to matter to other threads */
    bool running;
    bool halted;
    bool paused;
    bool operands_taken;
    Problem problem;
    Block *blocks[AREAS];
    Block storage[];
};

/* These three need no mutex. Return whether every step stays within the blocks; set `members`. */
bool schedule_check(Schedule *schedule);
/* Return NULL if memory runs out. */
Collective *collective_create(Request *request, const Schedule *schedule);
void collective_destroy(Collective *collective);

/* Take the context's next sequence number. No step is taken before `collective_launch`. */
void collective_begin(Collective *collective);
void collective_launch(Collective *collective);
/* Take the steps that are due; of long collectives too if `may_take_long`. Return whether any. */
bool run_collectives(Endpoint *endpoint, bool may_take_long);
void collective_transfer_done(Request *transfer);
/* Return false if it was done or halted already. */
bool collective_halt(Collective *collective);
void collective_abandon(Collective *collective);
/* Check a message that no receive fits. Return false, after an event, if it is a stray. */
bool collective_expects(const Envelope *envelope);

/* While it is paused: the number of blocks to combine, and each of them. */
size_t collective_operand_count(const Collective *collective);
Data collective_operand(const Collective *collective, size_t index);
/* Store the result of that step, and go on. */
void collective_resume(Collective *collective, const Data *result);

#endif
