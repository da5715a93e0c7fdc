/* The counts of Gatherv and its like, which differ from rank to rank.
 *
 * A rank adds what it gives to its balance, and takes off what it expects, each weighted by the
 * giver and the taker. So all balances add up to 0 unless some pair disagrees.
 */
#include "recorder.h"

static int64_t bytes_at(const Side *side, int64_t at)
{
    int64_t count = side->counts == NULL ? side->count
                    : side->is_large     ? ((const int64_t *)side->counts)[at]
                                         : ((const int *)side->counts)[at];
    return (int64_t)((uint64_t)count * (uint64_t)side->unit);
}

/* Return a side with a count for each member. */
static Side with_each(const Call *call, Word counts, Word type, int size)
{
    Side side = {.peers = size, .counts = (const void *)counts, .unit = 1};
    side.is_large = call->function->traits & LARGE_COUNT;
    int at = 0;
    while (at < size && bytes_at(&side, at) == 0) {
        at++;
    }
    side.unit = at < size ? size_of_type(type, &side.element) : 0;
    return side;
}

/* Return a side with one count, for the root or for ANY. */
static Side with_one(const Call *call, Word count, Word type, int peer)
{
    Side side = {.first = peer, .peers = 1};
    side.count = call->function->traits & LARGE_COUNT ? count : (int)count;
    side.unit = side.count > 0 ? size_of_type(type, &side.element) : 0;
    return side;
}

/* Return the side that a rank leaves out with IN_PLACE, from its own count on the other. */
static Side implied(const Side *other, int rank, int peer)
{
    int64_t bytes = other->peers > 0 ? bytes_at(other, rank) : 0;
    return (Side){.first = peer, .peers = 1, .count = bytes, .unit = 1};
}

/* Read the arguments that count on this rank. Return the element that all must use, or 0. */
int64_t shares_measure(const Call *call, Group group, int root, Shares *shares)
{
    Side *gives = &shares->gives, *takes = &shares->takes;
    bool has_all = !HAS(root) || root == group.rank;
    bool is_in_place = !HAS(in_place) || ARGUMENT(in_place) == recorder.library.in_place;
    int peer = HAS(root) ? root : ANY;
    *shares = (Shares){0};
    if (HAS(take_counts) && has_all) {
        Word type = HAS(take_type) ? ARGUMENT(take_type) : ARGUMENT(type);
        *takes = with_each(call, ARGUMENT(take_counts), type, group.size);
    }
    if (HAS(take_counts) && HAS(give_counts)) {
        *gives = is_in_place
                     ? *takes
                     : with_each(call, ARGUMENT(give_counts), ARGUMENT(give_type), group.size);
        return 0;
    }
    if (HAS(take_counts)) {
        *gives = is_in_place ? implied(takes, group.rank, peer)
                             : with_one(call, ARGUMENT(give_count), ARGUMENT(give_type), peer);
        return takes->element && (HAS(root) || !gives->element) ? takes->element : gives->element;
    }
    if (has_all) {
        *gives = with_each(call, ARGUMENT(give_counts), ARGUMENT(give_type), group.size);
    }
    *takes = is_in_place ? implied(gives, group.rank, peer)
                         : with_one(call, ARGUMENT(take_count), ARGUMENT(take_type), peer);
    return has_all ? gives->element : takes->element;
}

/* A giver's weight differs from a taker's, or a matrix would pass for its transpose. */
static uint64_t weight(int64_t rank, bool is_giver)
{
    return stir(1 + is_giver, (uint64_t)rank) | 1;
}

static uint64_t weigh(const Side *side, int size, bool are_givers)
{
    uint64_t sum = 0;
    int64_t first = side->first == ANY ? 0 : side->first;
    for (int64_t at = 0; at < (side->first == ANY ? size : side->peers); at++) {
        sum += weight(first + at, are_givers) * (uint64_t)bytes_at(side, at);
    }
    return sum;
}

/* Return the call's own balance. With a slot, hold the mutex, and log the call next. */
uint64_t shares_note(const Shares *shares, Group group, int slot)
{
    const Side *gives = &shares->gives, *takes = &shares->takes;
    uint64_t balance = weight(group.rank, true) * weigh(gives, group.size, false) -
                       weight(group.rank, false) * weigh(takes, group.size, true);
    if (slot < 0) {
        return balance;
    }
    RankRecord *record = recorder.record;
    ContextRecord *context = &record->contexts[slot];
    int64_t seq = context->seq, before = (int64_t)context->sums[2];
    context->sums[2] += balance * (stir(0, (uint64_t)seq) | 1);
    int64_t end = atomic_load_explicit(&record->shared, memory_order_relaxed);
    for (int64_t at = 0; at < gives->peers; at++) {
        record->shares[end++ % SHARES] = bytes_at(gives, at);
    }
    for (int64_t at = 0; at < takes->peers; at++) {
        record->shares[end++ % SHARES] = bytes_at(takes, at);
    }
    int64_t summary[] = {record->ids[slot], seq,          before,       (int64_t)context->sums[2],
                         gives->first,      gives->peers, takes->first, takes->peers};
    for (size_t at = 0; at < sizeof summary / sizeof *summary; at++) {
        record->shares[end++ % SHARES] = summary[at];
    }
    atomic_store_explicit(&record->shared, end, memory_order_release);
    return balance;
}
