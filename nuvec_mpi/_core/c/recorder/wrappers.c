/* What is noted before and after each call of the library. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "recorder.h"

enum {
    FEW_REQUESTS = 16,
    USER_DEFINED_OP = 15,
    KIND_BITS = 255,
    /* Seconds for the watchers to give their verdict. */
    PATIENCE = 10
};

static int pass_on(const Call *call)
{
    return call_with(recorder.originals[call->number], call->arguments);
}

/* Add to what a thread has polled for in vain. A loop may poll for several things in turn. */
static void note_poll(ThreadRecord *thread, int number)
{
    int64_t count = thread->polls ? thread->polled_count : 0;
    for (int64_t at = 0; at < thread->count && count < POLLED; at++) {
        int64_t place = 0;
        while (place < count &&
               memcmp(&thread->polled[place], &thread->awaited[at], sizeof(Transfer))) {
            place++;
        }
        if (place == count) {
            thread->polled[count++] = thread->awaited[at];
        }
    }
    thread->polled_count = count;
    thread->polls = (thread->polls | (FUNCTIONS - 1)) + 1 + number;
}

/* Make a call, with the first `count` of the thread's `awaited` as what it waits for. */
static int make(const Call *call, int64_t count)
{
    ThreadRecord *thread = call->caller->record;
    bool may_block = !(call->function->traits & IMMEDIATE);
    thread->count = count;
    atomic_thread_fence(memory_order_release);
    thread->call = may_block ? call->number + 1 : 0;
    int error = pass_on(call);
    thread->call = 0;
    if (!may_block && HAS(flag) && error == 0 && (count == 0 || *(int *)ARGUMENT(flag) <= 0)) {
        note_poll(thread, call->number);
    } else {
        thread->polls = 0;
        recorder.record->finished++;
    }
    return error;
}

/* Return the bytes of a datatype, and tell the element's code. */
int64_t size_of_type(Word type, int64_t *element)
{
    *element = 0;
    type = as_handle(type);
    if (type == 0 || type == recorder.library.type_null) {
        return 0;
    }
    for (uint64_t at = stir(0, (uint64_t)type); recorder.types[at % PREDEFINED].handle; at++) {
        const PredefinedType *known = &recorder.types[at % PREDEFINED];
        if (known->handle == type) {
            *element = recorder.library.type_check ? known->element : 0;
            return known->size;
        }
    }
    int64_t size = 0;
    CALL_LIBRARY(type_size, type, (Word)&size);
    return size;
}

/* Return the bytes that a count and a datatype stand for, and tell the element's code. */
static int64_t measure(const Call *call, int64_t count_at, int64_t type_at, int64_t *element)
{
    *element = 0;
    Word count = count_at < 0 ? 0 : call->arguments[count_at];
    count = call->function->traits & LARGE_COUNT ? count : (int)count;
    if (type_at < 0 || (count_at >= 0 && count <= 0)) {
        return 0;
    }
    return (int64_t)((uint64_t)count * (uint64_t)size_of_type(call->arguments[type_at], element));
}

static int64_t op_code(Word op)
{
    for (int at = 0; at < OPS; at++) {
        if (recorder.library.ops[at] == op) {
            return at + 1;
        }
    }
    return USER_DEFINED_OP;
}

static _Noreturn void await_report(void)
{
    for (int tries = 0; tries < PATIENCE && consult_watcher(PATIENCE); tries++) {
        nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    }
    fputs("nuvec_mpi.MismatchError: ranks disagree on a collective\n", stderr);
    abort_job(1);
}

/* Return only if the ranks' balances add up to 0, in as many bits as can't overflow. */
static void compare_balances(Word comm, uint64_t balance)
{
    const Library *library = &recorder.library;
    int64_t bits = ((int64_t)1 << 40) - 1, mine = (int64_t)balance & bits, sum = 0;
    if (!CALL_LIBRARY(allreduce, (Word)&mine, (Word)&sum, 1, library->int64, library->sum, comm) &&
        (sum & bits) != 0) {
        await_report();
    }
}

/* Return only if all ranks are about to make this collective, with these arguments. */
static void compare_first(Word comm, int64_t code, int64_t total, int64_t element)
{
    int64_t mine[] = {code, -code, total, -total, element, element ? -element : INT64_MIN};
    int64_t most[6];
    const Library *library = &recorder.library;
    if (CALL_LIBRARY(allreduce, (Word)mine, (Word)most, 6, library->int64, library->max, comm) ||
        (most[0] == -most[1] && most[2] == -most[3] && (!most[4] || most[4] == -most[5]))) {
        return;
    }
    await_report();
}

/* Count a collective, and make it what the thread waits for. Hold the mutex. */
static void enter_collective(Caller *caller, int slot, int64_t code, int64_t total, int64_t element)
{
    Transfer *awaited = &caller->record->awaited[0];
    *awaited = (Transfer){.kind = UNKNOWN};
    if (slot >= 0) {
        int64_t seq = slot_log(slot, code, total, element, caller->record->site);
        *awaited = (Transfer){COLLECTING, recorder.record->ids[slot], code, seq, total};
        trace_wait(caller, slot, awaited);
        caller->takes_part = true;
    }
    caller->bytes = total > caller->bytes ? total : caller->bytes;
}

/* mpi4py reduces objects with messages, which would not show a different op. Return whether it has
 * done so on this communicator before. */
bool record_reduction(Word comm, int64_t code)
{
    Caller *caller = this_caller();
    int slot = slot_find(COMMUNICATOR, comm);
    LOCK_RECORD();
    bool is_repeated = slot >= 0 && recorder.record->contexts[slot].reductions++ > 0;
    bool is_inter = slot >= 0 && recorder.record->contexts[slot].remote_size > 0;
    enter_collective(caller, slot, is_inter ? code & KIND_BITS : code, 0, 0);
    UNLOCK_RECORD();
    if (recorder.library.check && is_intracomm(comm)) {
        caller->record->count = 1;
        caller->record->call = FUNCTIONS;
        caller->depth++;
        compare_first(comm, code, 0, 0);
        caller->depth--;
        caller->record->call = 0;
    }
    return is_repeated;
}

/* It may have raised before it sent anything, so the count can't be trusted any more. */
void record_failed_reduction(Word comm)
{
    LOCK_RECORD();
    int slot = slot_find(COMMUNICATOR, comm);
    if (slot >= 0 && recorder.record->contexts[slot].failed == 0) {
        recorder.record->contexts[slot].failed = recorder.record->contexts[slot].seq;
    }
    UNLOCK_RECORD();
}

/* Return the call's communicator, file or window. A file's handle is a pointer everywhere. */
static Word handle_of(const Call *call)
{
    bool is_file = call->function->handle_kind == FILE_HANDLE;
    if (call->function->role == FREE) {
        Word place = ARGUMENT(handle);
        return place == 0 ? 0 : is_file ? *(Word *)place : handle_at(place, 0);
    }
    return is_file ? ARGUMENT(handle) : as_handle(ARGUMENT(handle));
}

static int record_collective(const Call *call)
{
    const Function *function = call->function;
    RankRecord *record = recorder.record;
    ThreadRecord *thread = call->caller->record;
    Word handle = handle_of(call);
    int root = HAS(root) ? (int)ARGUMENT(root) : -1;
    int slot = slot_find(function->handle_kind, handle);
    Group group = {0};
    if (slot >= 0) {
        const ContextRecord *c = &record->contexts[slot];
        group = (Group){(int)c->size, (int)c->rank, (int)c->remote_first, (int)c->remote_size};
    }
    bool is_checked = recorder.library.check && function->handle_kind == COMMUNICATOR &&
                      !HAS(request) && is_intracomm(handle);
    if (slot < 0 && is_checked) {
        CALL_LIBRARY(comm_rank, handle, (Word)&group.rank);
        CALL_LIBRARY(comm_size, handle, (Word)&group.size);
    }
    /* The groups of an intercommunicator differ in their arguments, except in an all-reduce. */
    bool is_alike = group.remote_size == 0 ||
                    (HAS(op) && HAS(count) && !HAS(root) && !(function->traits & BY_GROUP));
    bool is_measured = is_alike && (slot >= 0 || is_checked);
    bool has_shares = is_measured && (HAS(give_counts) || HAS(take_counts));
    int64_t total = 0, element = 0;
    Shares shares;
    if (has_shares) {
        element = shares_measure(call, group, root, &shares);
    } else if (is_measured) {
        total = HAS(root_type) && root == group.rank
                    ? measure(call, function->root_count, function->root_type, &element)
                    : measure(call, function->count, function->type, &element);
    }
    int64_t op = HAS(op) ? op_code(as_handle(ARGUMENT(op))) : 0;
    int64_t code = function->code | op << 8 | (int64_t)(root < 0 ? 0 : root + 1u) << 16;
    if (!is_alike) { /* all that every rank knows of a root is which group it is in */
        int64_t side = HAS(root) ? 1 + ((root < 0) == (group.remote_first == 0)) : 0;
        code = function->code | side << 16;
    }
    LOCK_RECORD();
    uint64_t balance = has_shares ? shares_note(&shares, group, slot) : 0;
    enter_collective(call->caller, slot, code, total, element);
    UNLOCK_RECORD();
    Transfer made = thread->awaited[0];
    if (is_checked) {
        thread->count = 1;
        thread->call = call->number + 1;
        compare_first(handle, code, total, element);
        if (has_shares) {
            compare_balances(handle, balance);
        }
    }
    int error = make(call, 1);
    if (slot >= 0 && (error != 0 || HAS(request) || function->role == FREE)) {
        LOCK_RECORD();
        if (error != 0) {
            ContextRecord *context = &record->contexts[slot];
            context->failed = context->failed ? context->failed : made.tag + 1;
        } else if (function->traits & PERSISTS) {
            add_persistent(handle_at(ARGUMENT(request), 0), made, group);
        } else if (HAS(request)) {
            tracked_add(handle_at(ARGUMENT(request), 0), &made, slot, false);
        } else if (record->ids[slot] == made.context) {
            slot_free(slot);
        }
        UNLOCK_RECORD();
    }
    if (slot >= 0 && error == 0 && HAS(made)) {
        add_made(call, made.context, stir((uint64_t)made.context, (uint64_t)made.tag), group);
    }
    return error;
}

static Transfer transfer_of(int64_t kind, int slot, int peer, int tag, int64_t bytes)
{
    const Library *library = &recorder.library;
    if (peer == library->proc_null || slot < 0) {
        return (Transfer){.kind = peer == library->proc_null ? NOTHING : UNKNOWN};
    }
    int64_t first = recorder.record->contexts[slot].remote_first;
    return (Transfer){kind, recorder.record->ids[slot],
                      peer == library->any_source ? ANY : first + peer,
                      tag == library->any_tag ? ANY : tag, bytes};
}

static bool has_wildcard(const Transfer *transfer)
{
    return transfer->kind == RECEIVING && (transfer->peer == ANY || transfer->tag == ANY);
}

/* Count a transfer that has finished, and return it without wildcards. Hold the mutex. */
static Transfer count_received(int slot, Transfer transfer, const char *status)
{
    if (has_wildcard(&transfer) && (Word)status != recorder.library.status_ignore) {
        transfer.peer = *(const int *)(status + recorder.library.status_source);
        transfer.peer +=
            slot < 0 || transfer.peer < 0 ? 0 : recorder.record->contexts[slot].remote_first;
        transfer.tag = *(const int *)(status + recorder.library.status_tag);
    }
    if (transfer.kind == RECEIVING) {
        count_message(slot, &transfer, 1);
    }
    return transfer;
}

static int record_message(const Call *call)
{
    const Function *function = call->function;
    Transfer *awaited = call->caller->record->awaited;
    Transfer receive = {.kind = NOTHING};
    bool persists = function->traits & PERSISTS, is_opaque = false;
    int64_t element, count = 0;
    int64_t bytes = measure(call, function->count, function->type, &element);
    call->caller->bytes = bytes > call->caller->bytes ? bytes : call->caller->bytes;
    LOCK_RECORD();
    int slot = HAS(handle) ? slot_find(COMMUNICATOR, handle_of(call)) : -1;
    if (HAS(dest)) {
        int64_t kind = function->traits & SYNCHRONOUS ? SENDING_SYNCHRONOUSLY : SENDING;
        awaited[count] =
            transfer_of(kind, slot, (int)ARGUMENT(dest), (int)ARGUMENT(send_tag), bytes);
        count_message(slot, &awaited[count++], !persists);
    }
    if (HAS(source)) {
        receive =
            transfer_of(RECEIVING, slot, (int)ARGUMENT(source), (int)ARGUMENT(receive_tag), 0);
        awaited[count++] = receive;
    } else if (!HAS(dest)) { /* it takes a message that a probe has matched */
        awaited[count++] = (Transfer){.kind = HAS(request) ? RECEIVING : UNKNOWN};
        is_opaque = true;
    }
    UNLOCK_RECORD();
    int64_t own_status[STATUS_BYTES / sizeof(int64_t)];
    if (HAS(status) && has_wildcard(&receive) &&
        ARGUMENT(status) == recorder.library.status_ignore) {
        ARGUMENT(status) = (Word)own_status;
    }
    Transfer last = awaited[count - 1];
    int error = make(call, count);
    bool has_received = HAS(source) && HAS(status) && !(function->traits & PROBES) &&
                        (!HAS(flag) || (error == 0 && *(int *)ARGUMENT(flag)));
    bool has_waited = call->caller->is_traced && !(function->traits & IMMEDIATE);
    if (error == 0 && (HAS(request) || has_received || has_waited)) {
        LOCK_RECORD();
        if (persists) {
            tracked_add_persistent(handle_at(ARGUMENT(request), 0), &last, slot);
        } else if (HAS(request)) {
            tracked_add(handle_at(ARGUMENT(request), 0), &last, slot, is_opaque || count > 1);
        } else if (has_received) {
            last = count_received(slot, receive, (char *)ARGUMENT(status));
        }
        if (has_waited && last.kind != NOTHING) {
            trace_wait(call->caller, slot, &last);
        }
        UNLOCK_RECORD();
    }
    return error;
}

/* Take note of the requests that a wait or a test has completed. Hold the mutex. */
static void note_completed(const Call *call, const Tracked *tracked, int length, int error)
{
    const Library *library = &recorder.library;
    Word statuses = HAS(status) ? ARGUMENT(status) : ARGUMENT(statuses);
    bool has_indices = HAS(indices) && error == 0;
    int count = !has_indices ? length : HAS(status) ? 1 : *(int *)ARGUMENT(flag);
    for (int at = 0; at < count; at++) {
        int index = has_indices ? ((int *)ARGUMENT(indices))[at] : at;
        if (index < 0 || index >= length || tracked[index].place < 0) {
            continue;
        }
        const Tracked *each = &tracked[index];
        bool is_freed = handle_at(ARGUMENT(request), index) == library->request_null;
        if (!is_freed && each->persists && error != 0) {
            tracked_cancel(handle_at(ARGUMENT(request), index));
        } else if (is_freed || each->persists) {
            bool is_array = HAS(statuses) && statuses != library->status_ignore;
            if (error == 0) {
                char *status = (char *)statuses + (is_array ? at * library->status_bytes : 0);
                Transfer done = count_received(each->slot, each->transfer, status);
                /* Of several, nobody knows which finished last. */
                bool is_only = !HAS(statuses) || length == 1;
                bool is_traceable =
                    done.kind != NOTHING && !(done.kind == COLLECTING && each->persists);
                if (is_only && is_traceable && !(call->function->traits & IMMEDIATE)) {
                    trace_wait(call->caller, each->slot, &done);
                }
            }
            (is_freed ? tracked_remove : tracked_rest)(each);
        }
    }
}

static int record_completion(const Call *call)
{
    int length = HAS(length) ? (int)ARGUMENT(length) : 1;
    if (length <= 0 || ARGUMENT(request) == 0) {
        return pass_on(call);
    }
    struct {
        Tracked tracked[FEW_REQUESTS];
        char statuses[FEW_REQUESTS * STATUS_BYTES];
    } few;
    size_t size = (size_t)length * (sizeof(Tracked) + STATUS_BYTES);
    Tracked *tracked = length <= FEW_REQUESTS ? (Tracked *)&few : malloc(size);
    if (tracked == NULL) {
        return pass_on(call);
    }
    Transfer *awaited = call->caller->record->awaited;
    int64_t count = 0;
    bool needs_statuses = false;
    LOCK_RECORD();
    for (int at = 0; at < length; at++) {
        tracked[at] = tracked_find(handle_at(ARGUMENT(request), at));
        needs_statuses |= has_wildcard(&tracked[at].transfer);
        if (tracked[at].transfer.kind != NOTHING && count < AWAITED) {
            awaited[count++] = tracked[at].transfer;
            if (tracked[at].is_opaque || count == AWAITED) {
                awaited[count - 1].kind = UNKNOWN;
            }
        }
    }
    UNLOCK_RECORD();
    Word *statuses = HAS(status) ? &ARGUMENT(status) : &ARGUMENT(statuses);
    if (needs_statuses && *statuses == recorder.library.status_ignore) {
        *statuses = (Word)(tracked + length);
    }
    int error = make(call, count);
    if (call->caller->record->polls == 0) {
        LOCK_RECORD();
        note_completed(call, tracked, length, error);
        UNLOCK_RECORD();
    }
    if (length > FEW_REQUESTS) {
        free(tracked);
    }
    return error;
}

/* Start persistent requests, whose handles may change with that. */
static int record_start(const Call *call)
{
    int length = HAS(length) ? (int)ARGUMENT(length) : 1;
    Tracked few[FEW_REQUESTS];
    Tracked *tracked = length <= FEW_REQUESTS ? few : malloc((size_t)length * sizeof(Tracked));
    if (tracked == NULL || ARGUMENT(request) == 0) {
        length = 0;
    }
    LOCK_RECORD();
    recorder.record->untracked_receives += tracked == NULL;
    for (int at = 0; at < length; at++) {
        tracked[at] = tracked_find(handle_at(ARGUMENT(request), at));
    }
    UNLOCK_RECORD();
    int error = pass_on(call);
    LOCK_RECORD();
    for (int at = 0; at < length; at++) {
        tracked_start(&tracked[at], handle_at(ARGUMENT(request), at));
        if (error != 0) {
            tracked_cancel(handle_at(ARGUMENT(request), at));
        }
    }
    UNLOCK_RECORD();
    if (tracked != few) {
        free(tracked);
    }
    return error;
}

/* The calls that wait for nobody, and only change what is tracked. */
static int record_change(const Call *call)
{
    RankRecord *record = recorder.record;
    int64_t role = call->function->role;
    Word request = HAS(request) && ARGUMENT(request) ? handle_at(ARGUMENT(request), 0) : 0;
    LOCK_RECORD();
    int slot = HAS(handle) ? slot_find(COMMUNICATOR, handle_of(call)) : -1;
    if (role == FREE) {
        slot_free(slot);
    } else if (role == SET_NAME && slot >= 0 && call->arguments[1] != 0) {
        snprintf(record->contexts[slot].name, NAME, "%s", (const char *)call->arguments[1]);
    } else if (role == CANCEL) {
        tracked_cancel(request);
    } else if (role == FREE_REQUEST) {
        Tracked tracked = tracked_find(request);
        record->untracked_receives += tracked.transfer.kind == RECEIVING && !tracked.is_opaque;
        tracked_remove(&tracked);
        slot_free(tracked.persists ? slot_find(REQUEST_HANDLE, request) : -1);
    }
    UNLOCK_RECORD();
    return pass_on(call);
}

/* The verdict is awaited afterwards, since until then the other ranks may need our progress. */
static int record_finalize(const Call *call)
{
    finalize_begin();
    call->caller->depth--; /* the program's callbacks may still call MPI */
    int error = pass_on(call);
    call->caller->depth++;
    recorder.record->ending = FINALIZED;
    fflush(stdout);
    trace_end(call->caller);
    consult_watcher(PATIENCE);
    return error;
}

static int dispatch(const Call *call)
{
    int error;
    switch (call->function->role) {
    case COLLECT:
        return record_collective(call);
    case MESSAGE:
        return record_message(call);
    case COMPLETE:
        return record_completion(call);
    case START:
        error = record_start(call);
        call->caller->record->polls = 0;
        recorder.record->finished++;
        return error;
    case FINALIZE:
        return record_finalize(call);
    case FREE:
        return call->function->code ? record_collective(call) : record_change(call);
    case DERIVE_BY_MEMBERS:
    case OTHER:
        call->caller->record->awaited[0].kind = UNKNOWN;
        error = make(call, 1);
        if (error == 0 && HAS(made)) {
            add_made(call, 0, HAS(send_tag) ? (uint32_t)ARGUMENT(send_tag) : UINT64_MAX,
                     (Group){0});
        }
        return error;
    default:
        return record_change(call);
    }
}

int record_call(int number, Word *arguments)
{
    const Function *function = &recorder.functions[number];
    Call call = {function, number, arguments, recorder.record ? this_caller() : NULL};
    Caller *caller = call.caller;
    if (caller == NULL) {
        return pass_on(&call);
    }
    if (function->role == ABORT) {
        recorder.record->ending = ABORTING;
        return pass_on(&call);
    }
    /* What the library calls for itself, or calls back, may differ between ranks. */
    if (caller->depth > 0) {
        bool frees =
            function->role == FREE_REQUEST || (function->role == FREE && function->code == 0);
        return frees                     ? record_change(&call)
               : function->role == START ? record_start(&call)
                                         : pass_on(&call);
    }
    bool is_compiled = caller->record->method == 0;
    if (is_compiled) {
        bool is_collective = function->code != 0;
        double limit = is_collective ? recorder.collective_limit : recorder.other_limit;
        /* A poll needs no site, and may come millions of times. */
        bool is_brief = !is_collective && (function->traits & IMMEDIATE);
        int64_t site = is_brief && recorder.library.trace < 0 ? 0 : recorder.find_site(&limit);
        caller_begin(caller, site, function->role == FINALIZE ? INFINITY : limit);
        trace_begin(caller, site + SITES * (number + 1));
    }
    caller->depth++;
    int error = dispatch(&call);
    caller->depth--;
    if (is_compiled) {
        trace_end(caller);
    }
    return error;
}
