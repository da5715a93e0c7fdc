/* The recorder: it stands between a program and a real MPI library, and keeps a RankRecord of the
 * calls.
 *
 * It is built with no MPI header. Every argument is a machine word, and Python says where each
 * function has its communicator, its count and so on (`_compat/delegation/functions.py`).
 * The library is never called under the recorder's mutex, since it may call back.
 */
#ifndef NUVEC_RECORDER_H
#define NUVEC_RECORDER_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#include "record.h"

typedef intptr_t Word;

enum {
    ARGUMENTS = 12,
    FUNCTIONS = 256,
    PREDEFINED = 256,
    OPS = 16,
    STATUS_BYTES = 64
};

typedef int (*Routine)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

/* Roles. */
enum {
    COLLECT,
    MESSAGE,
    COMPLETE,
    DERIVE_BY_MEMBERS,
    FREE,
    SET_NAME,
    CANCEL,
    FREE_REQUEST,
    FINALIZE,
    ABORT,
    OTHER,
    START
};

/* Traits. */
enum {
    LARGE_COUNT = 1,
    SYNCHRONOUS = 2,
    PERSISTS = 4,
    PROBES = 8,
    SAME_MEMBERS = 16,
    IMMEDIATE = 32,
    BY_GROUP = 64
};

/* The kinds of a ContextRecord. */
enum {
    COMMUNICATOR,
    FILE_HANDLE,
    WINDOW_HANDLE,
    REQUEST_HANDLE
};

/* One function of the library. From `handle` on, each is the place of an argument, or -1. */
typedef struct {
    char name[NAME];
    int64_t role, traits, code, handle_kind, made_kind;
    int64_t handle, made, root, op, count, type, root_count, root_type;
    int64_t dest, send_tag, source, receive_tag, flag, status, statuses;
    int64_t request, length, indices;
    int64_t in_place, give_count, give_counts, give_type, take_count, take_counts, take_type;
} Function;

typedef struct {
    int64_t handle, size, element;
} PredefinedType;

/* What differs between libraries. */
typedef struct {
    int64_t handle_bytes, status_bytes, status_source, status_tag, status_ignore;
    int64_t any_source, any_tag, proc_null;
    int64_t world, world_group, comm_null, type_null, request_null, int64, max, sum, in_place;
    int64_t check, type_check, trace;
    int64_t self, finalizes_together;
    int64_t ops[OPS];
    Routine type_size, comm_size, comm_rank, comm_test_inter, comm_group, group_translate,
        group_free;
    Routine comm_remote_size, comm_remote_group, allreduce, abort;
    Routine iprobe, create_keyval, set_attr;
} Library;

/* What only the thread itself needs. */
typedef struct {
    ThreadRecord *record;
    int depth;
    /* For a trace: the call's collective and whether it began that, or else its peer. */
    bool is_traced, takes_part;
    int64_t trace_site, bytes, context, seq, members, awaited;
} Caller;

/* One call in progress. */
typedef struct {
    const Function *function;
    int number;
    Word *arguments;
    Caller *caller;
} Call;

#define HAS(name) (call->function->name >= 0)
#define ARGUMENT(name) (call->arguments[call->function->name])

/* There is one for the process. `record` is NULL while calls only pass through. */
typedef struct {
    RankRecord *record;
    Library library;
    pthread_mutex_t mutex;
    int function_count;
    Function functions[FUNCTIONS];
    Routine originals[FUNCTIONS];
    PredefinedType types[PREDEFINED];
    double collective_limit, other_limit;
    /* Return the program's site if this thread has the GIL, and else 0. It may change the limit. */
    int64_t (*find_site)(double *limit);
} Recorder;

extern Recorder recorder;

static inline uint64_t stir(uint64_t first, uint64_t second)
{
    uint64_t value = (first ^ (first >> 31)) * 0x9E3779B97F4A7C15u + second;
    value = (value ^ (value >> 32)) * 0xD6E8FEB86659FD93u;
    return value ^ (value >> 32);
}

/* Where handles are ints, the upper half of a word is arbitrary. */
static inline Word as_handle(Word word)
{
    return recorder.library.handle_bytes == sizeof(int) ? (Word)(uint32_t)word : word;
}

static inline Word handle_at(Word array, Word index)
{
    bool is_int = recorder.library.handle_bytes == sizeof(int);
    return is_int ? (Word)((uint32_t *)array)[index] : ((Word *)array)[index];
}

static inline int call_with(Routine entry, const Word *a)
{
    return entry(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11]);
}

#define CALL_LIBRARY(name, ...) call_with(recorder.library.name, (Word[ARGUMENTS]){__VA_ARGS__})
#define LOCK_RECORD() pthread_mutex_lock(&recorder.mutex)
#define UNLOCK_RECORD() (recorder.record->changes++, pthread_mutex_unlock(&recorder.mutex))

/* stubs.c: what the program calls in place of each of `recorder.functions`. */
extern const Routine stubs[FUNCTIONS];

/* redirect.c: lead all calls of the library at `address` to the stubs. Return NULL, or why not. */
const char *redirect_library(uintptr_t address);

/* wrappers.c */
int record_call(int number, Word *arguments);
int64_t size_of_type(Word type, int64_t *element);
bool record_reduction(Word comm, int64_t call);
void record_failed_reduction(Word comm);

/* callers.c */
Caller *this_caller(void);
void caller_begin(Caller *caller, int64_t site, double limit);
void trace_begin(Caller *caller, int64_t site);
void trace_wait(Caller *caller, int slot, const Transfer *transfer);
void trace_end(Caller *caller);

/* contexts.c: a slot is an index into `RankRecord.contexts`, or -1. Hold the mutex, except to find
 * the slot of a handle that is in use. */
int slot_find(int64_t kind, Word handle);
int slot_add(int64_t kind, Word handle, uint64_t id, int size, int rank, int64_t site);
void slot_free(int slot);
int64_t slot_log(int slot, int64_t call, int64_t total, int64_t element, int64_t site);
int64_t count_creation(uint64_t members);

/* members.c: a group is a size, and this rank's place there. The groups of an intercommunicator are
 * numbered as one. */
typedef struct {
    int size, rank, remote_first, remote_size;
} Group;

bool is_intracomm(Word comm);
void add_persistent(Word request, Transfer made, Group group);
void add_made(const Call *call, int64_t parent, uint64_t origin, Group group);

/* shares.c: what a call such as Gatherv gives to some peers, or expects of them. */
typedef struct {
    int64_t first, peers, count, unit, element;
    const void *counts;
    bool is_large;
} Side;

typedef struct {
    Side gives, takes;
} Shares;

int64_t shares_measure(const Call *call, Group group, int root, Shares *shares);
uint64_t shares_note(const Shares *shares, Group group, int slot);

/* transfers.c: hold the mutex. A request is opaque if nobody can tell what a wait for it needs. */
typedef struct {
    Transfer transfer;
    int place, slot;
    uint64_t serial;
    bool is_opaque, persists;
} Tracked;

void count_message(int slot, const Transfer *transfer, int64_t amount);
void tracked_add(Word handle, const Transfer *transfer, int slot, bool is_opaque);
bool tracked_add_persistent(Word handle, const Transfer *transfer, int slot);
void tracked_start(const Tracked *tracked, Word handle);
void tracked_rest(const Tracked *tracked);
Tracked tracked_find(Word handle);
void tracked_cancel(Word handle);
void tracked_remove(const Tracked *tracked);

/* responder.c */
_Noreturn void abort_job(int code);
bool responder_start(int socket);
bool consult_watcher(double seconds);
int64_t ask_watcher(void);
bool has_answered(int64_t question);
bool may_finalize(void);

/* finalize.c */
void finalize_prepare(void);
void finalize_begin(void);

#endif
