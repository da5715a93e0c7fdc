/* The threads that call MPI: each one's record, and its part of a trace. */
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "recorder.h"

Recorder recorder = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local Caller own;
static pthread_key_t exit_key;
/* For the threads that find no record free. Nobody reads it, and they count as running. */
static _Thread_local ThreadRecord unseen;

static void give_back(void *place)
{
    if (recorder.record != NULL) {
        own.record = &unseen;
        *(int64_t *)place = 0;
    }
}

static void make_exit_key(void)
{
    pthread_key_create(&exit_key, give_back);
}

static void claim_record(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_exit_key);
    own.record = &unseen;
#ifdef __linux__
    LOCK_RECORD();
    for (int at = 0; at < THREADS && own.record == &unseen; at++) {
        if (recorder.record->tids[at] == 0) {
            own.record = &recorder.record->threads[at];
            own.record->polls = own.record->site = 0;
            recorder.record->tids[at] = syscall(SYS_gettid);
            pthread_setspecific(exit_key, &recorder.record->tids[at]);
        }
    }
    UNLOCK_RECORD();
#endif
}

Caller *this_caller(void)
{
    Caller *caller = &own;
    if (caller->record == NULL) {
        claim_record();
    }
    return caller;
}

/* A call of the program begins: a method of mpi4py, or a function that compiled code calls. */
void caller_begin(Caller *caller, int64_t site, double limit)
{
    caller->record->number++;
    caller->record->site = site;
    caller->record->limit = limit;
}

/* The layout is that of RECORD in `_trace/records.py`. */
static void write_trace(const Caller *caller, uint8_t kind)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    ptrdiff_t thread = caller->record == &unseen ? -1 : caller->record - recorder.record->threads;
    struct {
        uint8_t kind, unused[3];
        uint32_t thread, site;
        int32_t awaited;
        int64_t time, bytes, context;
        uint32_t seq, members;
    } entry = {
        .kind = kind,
        .thread = (uint32_t)thread,
        .site = (uint32_t)caller->trace_site,
        .awaited = (int32_t)caller->awaited,
        .time = (int64_t)now.tv_sec * 1000000000 + now.tv_nsec,
        .bytes = caller->bytes,
        .context = caller->context,
        .seq = (uint32_t)caller->seq,
        .members = (uint32_t)caller->members,
    };
    while (thread >= 0 && recorder.record->watched &&
           write((int)recorder.library.trace, &entry, sizeof entry) < 0 && errno == EINTR) {
    }
}

enum {
    TRACE_BEGIN,
    TRACE_END_TAKING_PART,
    TRACE_END_WAITING,
    TRACE_END
};

void trace_begin(Caller *caller, int64_t site)
{
    if (recorder.library.trace >= 0) {
        caller->is_traced = true;
        caller->trace_site = site;
        caller->bytes = caller->members = 0;
        caller->awaited = ANY;
        caller->takes_part = false;
        write_trace(caller, TRACE_BEGIN);
    }
}

/* Take note of what the traced call has waited for. Hold the mutex. */
void trace_wait(Caller *caller, int slot, const Transfer *transfer)
{
    if (slot < 0 || caller->takes_part) {
        return;
    }
    caller->context = transfer->context;
    if (transfer->kind == COLLECTING) {
        caller->seq = transfer->tag;
        caller->members = recorder.record->contexts[slot].size;
    } else {
        caller->awaited = transfer->peer;
    }
}

void trace_end(Caller *caller)
{
    if (caller->is_traced) {
        caller->is_traced = false;
        uint8_t kind = caller->members > 0 ? TRACE_END_WAITING : TRACE_END;
        write_trace(caller, caller->takes_part ? TRACE_END_TAKING_PART : kind);
    }
}
