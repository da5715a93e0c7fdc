/* The communicators, files and windows of a rank, and the collectives that it has made on each. */
#include <string.h>

#include "recorder.h"

enum {
    PROBED = 32,
    CREATIONS = 1024
};

/* The handle in each slot, or 0. A freed context's record stays until its slot is needed. */
static _Atomic Word handles[CONTEXTS];

static int slot_at(Word handle, int step)
{
    return (int)((stir(0, (uint64_t)handle) + (uint64_t)step) % CONTEXTS);
}

int slot_find(int64_t kind, Word handle)
{
    for (int step = 0; handle != 0 && step < PROBED; step++) {
        int slot = slot_at(handle, step);
        if (handles[slot] == handle && recorder.record->contexts[slot].kind == kind) {
            return slot;
        }
    }
    return -1;
}

void slot_free(int slot)
{
    if (slot >= 0) {
        handles[slot] = 0;
        recorder.record->contexts[slot].freed = recorder.record->changes + 1;
    }
}

int slot_add(int64_t kind, Word handle, uint64_t id, int size, int rank, int64_t site)
{
    RankRecord *record = recorder.record;
    slot_free(slot_find(kind, handle));
    int slot = -1;
    for (int step = 0; step < PROBED; step++) {
        int other = slot_at(handle, step);
        if (handles[other] == 0 &&
            (slot < 0 || record->contexts[other].freed < record->contexts[slot].freed)) {
            slot = other;
        }
    }
    if (slot >= 0) {
        /* A reader checks the id before and after. */
        record->ids[slot] = 0;
        atomic_thread_fence(memory_order_release);
        ContextRecord *context = memset(&record->contexts[slot], 0, sizeof *context);
        context->size = size;
        context->rank = rank;
        context->kind = kind;
        context->site = site;
        context->first_logged = record->logged;
        atomic_thread_fence(memory_order_release);
        record->ids[slot] = (int64_t)(id >> 1 | 1);
        handles[slot] = handle;
    }
    return slot;
}

/* Count a collective, and return its sequence number. */
int64_t slot_log(int slot, int64_t call, int64_t total, int64_t element, int64_t site)
{
    RankRecord *record = recorder.record;
    ContextRecord *context = &record->contexts[slot];
    int64_t seq = atomic_load_explicit(&context->seq, memory_order_relaxed);
    uint64_t hash = stir((uint64_t)call, (uint64_t)total);
    uint64_t entry = hash << 41 | (uint64_t)element << 21 | (uint64_t)site << 9 | (uint64_t)slot;
    SignatureRecord *known = &record->signatures[stir(0, entry) % SIGNATURES];
    if (known->entry != entry || known->context != record->ids[slot]) {
        *known = (SignatureRecord){entry, record->ids[slot], seq, call, total};
    }
    int64_t logged = atomic_load_explicit(&record->logged, memory_order_relaxed);
    record->log[logged % LOG] = entry | (uint64_t)(seq & 15) << 37;
    atomic_store_explicit(&record->logged, logged + 1, memory_order_release);

    context->sums[0] = stir(context->sums[0], hash);
    context->sums[1] = stir(context->sums[1], (uint64_t)element);
    int64_t count = seq + 1;
    for (int level = 0; level < LEVELS; level++, count /= CHECKPOINTS) {
        memcpy(context->checkpoints[level][count % CHECKPOINTS], context->sums,
               sizeof context->sums);
        if (count % CHECKPOINTS != 0) {
            break;
        }
    }
    atomic_store_explicit(&context->seq, seq + 1, memory_order_release);
    return seq;
}

/* Return how many communicators have been made of these members before, or -1 if that is lost. */
int64_t count_creation(uint64_t members)
{
    static struct {
        uint64_t members;
        int64_t count;
    } creations[CREATIONS];
    for (int step = 0; step < PROBED; step++) {
        uint64_t place = (members + (uint64_t)step) % CREATIONS;
        if (creations[place].count == 0 || creations[place].members == members) {
            creations[place].members = members;
            return creations[place].count++;
        }
    }
    return -1;
}
