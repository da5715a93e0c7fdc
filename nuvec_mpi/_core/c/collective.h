/* Running a collective's schedule. */
#ifndef NUVEC_COLLECTIVE_H
#define NUVEC_COLLECTIVE_H

#include "endpoint.h"
#include "reduce.h"
#include "schedule.h"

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

/* These two need no mutex. The first returns NULL if memory runs out. */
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
/* Halt it with an event, unless it is done or halted already. */
void collective_halt_for(Collective *collective, Problem problem);
/* The same, since the peer with this number has run out of memory. */
void collective_halt_for_memory(Collective *collective, int peer);
void collective_abandon(Collective *collective);
/* Check a message that no receive fits. Return false, after an event, if it is a stray. */
bool collective_expects(const Envelope *envelope);

/* While it is paused: the number of blocks to combine, and each of them. */
size_t collective_operand_count(const Collective *collective);
Data collective_operand(const Collective *collective, size_t index);
/* Store the result of that step, and go on. */
void collective_resume(Collective *collective, const Data *result);

#endif
