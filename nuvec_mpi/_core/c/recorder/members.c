/* Who the members of a new communicator are, and an id for it that is the same on all of them. */
#include <stdlib.h>

#include "recorder.h"

bool is_intracomm(Word comm)
{
    int is_inter = true;
    return comm != recorder.library.comm_null &&
           CALL_LIBRARY(comm_test_inter, comm, (Word)&is_inter) == 0 && !is_inter;
}

/* Return a hash of the world ranks of a group's first members, or 0 if it has strangers. */
static uint64_t hash_members(Routine group_of, Word comm, int count)
{
    Word group = 0;
    int *ranks = malloc(2 * sizeof(int) * (size_t)count);
    uint64_t hash =
        ranks != NULL && call_with(group_of, (Word[ARGUMENTS]){comm, (Word)&group}) == 0;
    if (hash != 0) {
        for (int rank = 0; rank < count; rank++) {
            ranks[rank] = rank;
            ranks[count + rank] = -1;
        }
        CALL_LIBRARY(group_translate, handle_at((Word)&group, 0), count, (Word)ranks,
                     recorder.library.world_group, (Word)(ranks + count));
        CALL_LIBRARY(group_free, (Word)&group);
        for (int rank = 0; hash != 0 && rank < count; rank++) {
            hash = ranks[count + rank] < 0 ? 0 : stir(hash, (uint64_t)ranks[count + rank]);
        }
    }
    free(ranks);
    return hash;
}

/* Describe a communicator. Return a hash of its first member or of all, or 0 if it is not known. */
static uint64_t describe(Word comm, bool is_whole, Group *group)
{
    const Library *library = &recorder.library;
    *group = (Group){0};
    if (comm == library->comm_null || CALL_LIBRARY(comm_size, comm, (Word)&group->size) ||
        CALL_LIBRARY(comm_rank, comm, (Word)&group->rank)) {
        return 0;
    }
    if (is_intracomm(comm)) {
        return hash_members(library->comm_group, comm, is_whole ? group->size : 1);
    }
    if (CALL_LIBRARY(comm_remote_size, comm, (Word)&group->remote_size)) {
        return 0;
    }
    uint64_t local = hash_members(library->comm_group, comm, group->size);
    uint64_t remote = hash_members(library->comm_remote_group, comm, group->remote_size);
    if (local == 0 || remote == 0) {
        return 0;
    }
    group->remote_first = local < remote ? group->size : 0;
    group->rank += local < remote ? 0 : group->remote_size;
    group->size += group->remote_size;
    return local < remote ? stir(local, remote) : stir(remote, local);
}

static int add_group(int64_t kind, Word handle, uint64_t id, Group group, int64_t parent,
                     int64_t site)
{
    int slot = slot_add(kind, handle, id, group.size, group.rank, site);
    if (slot >= 0) {
        ContextRecord *context = &recorder.record->contexts[slot];
        context->parent = parent;
        context->remote_first = group.remote_first;
        context->remote_size = group.remote_size;
    }
    return slot;
}

/* Track what a call has made. Its id comes from `origin`, which is the same on all its members. */
void add_made(const Call *call, int64_t parent, uint64_t origin, Group group)
{
    int64_t kind = call->function->made_kind;
    Word made = kind == FILE_HANDLE ? *(Word *)ARGUMENT(made) : handle_at(ARGUMENT(made), 0);
    bool by_members = call->function->role == DERIVE_BY_MEMBERS;
    if (!(call->function->traits & SAME_MEMBERS)) {
        uint64_t members = describe(made, by_members, &group);
        if (members == 0) {
            return;
        }
        origin = stir(origin, members);
    }
    LOCK_RECORD();
    int64_t earlier = by_members ? count_creation(origin) : 0;
    if (earlier >= 0) {
        uint64_t id = stir(origin, (uint64_t)earlier);
        add_group(kind, made, id, group, parent, call->caller->record->site);
    }
    UNLOCK_RECORD();
}

/* Ranks may start their persistent collectives in any order, so each is a context of its own, whose
 * collectives are its starts. `made` is the call that made it. Hold the mutex. */
void add_persistent(Word request, Transfer made, Group group)
{
    uint64_t id = stir((uint64_t)made.context, (uint64_t)made.tag);
    int slot = add_group(REQUEST_HANDLE, request, id, group, made.context, 0);
    if (slot >= 0) {
        made.context = recorder.record->ids[slot];
        if (!tracked_add_persistent(request, &made, slot)) {
            slot_free(slot);
            recorder.record->ids[slot] = 0;
        }
    }
}
