/* A window whose ranks share a host: accesses, locks and signals that need nothing of the target.
 *
 * Each rank has a control block in memory that all map. Its data is mapped too, or else it is
 * reached with process_vm_readv and process_vm_writev. Nothing here needs the endpoint's mutex.
 */
#ifndef NUVEC_WINDOW_H
#define NUVEC_WINDOW_H

#include <stdatomic.h>

#include "data.h"

enum {
    /* Processors fetch cache lines in pairs. */
    LINE_PAIR = 128,
    INBOX_SIZE = 256 * 1024,
    /* In a dynamic window. The room for them takes no memory until it is used. */
    MOST_PIECES = 256 * 1024,
    /* As in `_data/reduce.py`. */
    OP_REPLACE = 13,
    OP_NONE = 14,
};

typedef enum {
    POST_SIGNAL,
    COMPLETE_SIGNAL,
    SIGNAL_KINDS
} SignalKind;

/* The low bits of a claim on a lock. Its ticket is in the high ones. */
enum {
    CLAIM_SHARED = 1,
    CLAIM_EXCLUSIVE = 2,
    CLAIM_TICKETED = 4,
    CLAIM_HELD = 8,
};

/* What all ranks write of one rank's control block. Zeroes are its first state. */
typedef struct {
    /* The lock's next ticket in the high bits, and its number of exclusive claims in the low. */
    _Alignas(LINE_PAIR) _Atomic uint64_t queue;
    atomic_int lock_sleepers;   /* threads of any rank that must be woken to get this lock */
    atomic_int signal_sleepers; /* threads of this rank that must be woken for a signal */
    _Alignas(LINE_PAIR) _Atomic uint64_t fence; /* only the first rank's is used */
    /* It is held for an atomic access, or to use the inbox or the pieces. It is 0, or its holder's
     * rank + 1. */
    _Alignas(LINE_PAIR) atomic_uint mutex;
    /* Stores to unmapped memory wait here until the target ends the epoch, or someone else must
     * get past them. That saves a system call for each. */
    atomic_uint inbox_start;
    atomic_uint inbox_end;
    atomic_uint piece_count;
    char inbox[INBOX_SIZE];
} Control;

/* Memory that is attached to a dynamic window. */
typedef struct {
    uint64_t start;
    uint64_t end;
} Piece;

/* What this rank knows of another, or of itself. */
typedef struct {
    bool is_mapped;
    int pid;
    Data memory;        /* its address is in that process, unless it is mapped */
    int64_t first_byte; /* the displacement of that memory, in bytes */
    size_t unit;        /* 0 if only Python may aim at it */
    Control *control;
    Piece *pieces; /* in order, after the control block; NULL unless the window is dynamic */
    /* Rows with an item for each rank, which only this one writes: its claims on their locks, and
     * how often it has signalled them. */
    _Atomic uint64_t *claims;
    _Atomic uint64_t *signals[SIGNAL_KINDS];
    uint64_t expected[SIGNAL_KINDS]; /* how often it must have signalled us */
    atomic_size_t passed;            /* the ranks below this are not ahead of us at its lock */
} Target;

/* Its maker owns `targets`, and the memory that they point to. */
typedef struct {
    size_t rank;
    size_t count;
    bool has_inboxes;
    bool is_dynamic;
    uint64_t resets;
    uint64_t fence; /* the number of the current fence, as the shared word has it */
    Target *targets;
} Window;

/* Fetch `place` into `result`, and combine `source` into its start. Either may be empty. */
typedef struct {
    Data place; /* within the target's memory */
    Data source;
    Data result;
    const char *expected; /* if it is not NULL, the place changes only if it holds this */
    unsigned op;
    unsigned scalar;
    bool is_atomic;
    bool is_deferrable; /* the target takes part in ending the epoch */
} Access;

/* window.c */
size_t window_control_size(size_t count, bool is_dynamic);
/* Point the targets into the control blocks. */
void window_place(Window *window, char *blocks);
/* Point to some of a target's bytes. Return false unless it has them. */
bool target_slice(const Target *target, size_t offset, size_t size, Data *place);
/* Whether an access's sizes fit, and its op can be applied here. */
bool access_is_valid(const Access *access);
/* These three return 0 or an errno. With EBUSY the mutex was taken, and nothing has been done. A
 * `patient` caller waits some milliseconds for it. The access must be valid. ERANGE says that it is
 * not within attached memory. */
int window_access(const Window *window, const Target *target, const Access *access, bool patient);
int window_empty_inbox(const Window *window, const Target *target, bool patient);
/* Attach a piece to this rank, or with no size detach the one that starts there. */
int window_attach(const Window *window, uint64_t start, uint64_t size);
/* Copy between another process's memory and ours. Return 0 or an errno. */
int copy_remotely(int pid, const Data *place, char *packed, size_t size, bool stores);

/* window_pieces.c. These need the target's mutex. The last two return 0 or an errno. */
bool is_attached(const Target *target, const Data *place);
int pieces_insert(const Target *target, Piece piece);
int pieces_remove(const Target *target, uint64_t start);

/* window_sync.c */
size_t lock_writers(const Window *window, size_t rank);
/* Return whether the claim is known to be granted already. */
bool lock_claim(const Window *window, size_t rank, bool exclusive);
bool lock_is_granted(const Window *window, size_t rank);
/* Show the others that a claim which has been granted is in use. */
void lock_hold(const Window *window, size_t rank);
/* End a rank's claim, if it has one. Return whether sleepers may have to be woken. */
bool lock_release(const Window *window, size_t rank, size_t claimant);
/* Return whether that rank has to be woken. */
bool signal_send(const Window *window, SignalKind kind, size_t rank);
bool signal_has_arrived(const Window *window, SignalKind kind, size_t rank);
/* Count this rank in at its next fence. Return what the next two need. */
uint64_t fence_arrive(Window *window);
bool fence_is_decided(const Window *window);
/* Return true if all ranks have met. If not, all must make a collective in place of this fence. */
bool fence_leave(const Window *window, uint64_t arrival);
/* Have all ranks make that collective for the next fence. */
void fence_forgo(Window *window);
/* Forget this rank's claims and signals. Every rank does so, each in its own time. */
void window_reset(Window *window);

#endif
