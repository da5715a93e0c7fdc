/* A window's locks and fences, and the signals of Post and Complete.
 *
 * A lock is a bakery lock: each rank shows its claim, and waits until no claim that conflicts with
 * it has an earlier ticket, or none yet. So claims are granted in order, anyone can see who holds
 * the lock, and one can be withdrawn. While no claim is exclusive, readers take no ticket, and so
 * write nothing that another rank writes.
 *
 * Ranks meet for a fence in one word. The last to arrive decides that they have met. A rank that
 * has waited long enough decides that they have not, and then all make a collective instead, which
 * has the deadlines and finds the mismatches.
 */
#include "window.h"

static const uint64_t TICKET = 1ull << 24;
/* Counts of signals start at a multiple of this after each reset. */
static const uint64_t SIGNALS_PER_RESET = 1ull << 44;

/* The fence's word has the number of ranks that have arrived, a bit that flips whenever all have,
 * and above that the number of the first fence that is not decided. */
static const uint64_t MET = 1ull << 20;
static const uint64_t FENCE = 1ull << 21;
static const uint64_t FENCES_PER_RESET = 1ull << 28;

static _Atomic uint64_t *claim_of(const Window *window, size_t claimant, size_t rank)
{
    return &window->targets[claimant].claims[rank];
}

size_t lock_writers(const Window *window, size_t rank)
{
    return atomic_load(&window->targets[rank].control->queue) % TICKET;
}

bool lock_claim(const Window *window, size_t rank, bool exclusive)
{
    Target *target = &window->targets[rank];
    _Atomic uint64_t *mine = claim_of(window, window->rank, rank);
    uint64_t kind = exclusive ? CLAIM_EXCLUSIVE : CLAIM_SHARED;
    atomic_store(mine, kind);
    if (!exclusive && lock_writers(window, rank) == 0) {
        return true;
    }
    uint64_t queue = atomic_fetch_add(&target->control->queue, TICKET + exclusive);
    atomic_store_explicit(&target->passed, 0, memory_order_relaxed);
    atomic_store_explicit(mine, queue / TICKET * TICKET | CLAIM_TICKETED | kind,
                          memory_order_release);
    return false;
}

static bool is_ahead(uint64_t theirs, uint64_t mine)
{
    if (theirs == 0 || !((theirs | mine) & CLAIM_EXCLUSIVE)) {
        return false;
    }
    /* Tickets wrap around. */
    return !(theirs & CLAIM_TICKETED) || (int64_t)(theirs - mine) < 0;
}

bool lock_is_granted(const Window *window, size_t rank)
{
    Target *target = &window->targets[rank];
    uint64_t mine = atomic_load(claim_of(window, window->rank, rank));
    size_t at = atomic_load_explicit(&target->passed, memory_order_acquire);
    while (at < window->count &&
           (at == window->rank || !is_ahead(atomic_load(claim_of(window, at, rank)), mine))) {
        at++;
    }
    atomic_store_explicit(&target->passed, at, memory_order_release);
    return at == window->count;
}

void lock_hold(const Window *window, size_t rank)
{
    _Atomic uint64_t *mine = claim_of(window, window->rank, rank);
    atomic_store_explicit(mine, atomic_load(mine) | CLAIM_HELD, memory_order_release);
}

bool lock_release(const Window *window, size_t rank, size_t claimant)
{
    Control *control = window->targets[rank].control;
    uint64_t claim = atomic_exchange(claim_of(window, claimant, rank), 0);
    if (claim & CLAIM_EXCLUSIVE && claim & CLAIM_TICKETED) {
        atomic_fetch_sub(&control->queue, 1);
    }
    return atomic_load(&control->lock_sleepers) > 0;
}

bool signal_send(const Window *window, SignalKind kind, size_t rank)
{
    atomic_fetch_add(&window->targets[window->rank].signals[kind][rank], 1);
    return atomic_load(&window->targets[rank].control->signal_sleepers) > 0;
}

bool signal_has_arrived(const Window *window, SignalKind kind, size_t rank)
{
    const Target *sender = &window->targets[rank];
    return atomic_load(&sender->signals[kind][window->rank]) >= sender->expected[kind];
}

static _Atomic uint64_t *fence_word(const Window *window)
{
    return &window->targets[0].control->fence;
}

/* Positive if our fence is decided, and negative if the word is from before a reset. */
static int64_t lead_of(const Window *window, uint64_t word)
{
    return (int64_t)(word / FENCE * FENCE - window->fence);
}

static uint64_t decided(const Window *window, uint64_t word, bool have_met)
{
    return window->fence + FENCE + ((word & MET) ^ (have_met ? MET : 0));
}

uint64_t fence_arrive(Window *window)
{
    window->fence += FENCE;
    uint64_t word = atomic_load(fence_word(window));
    for (int64_t lead; (lead = lead_of(window, word)) <= 0;) {
        uint64_t arrived = lead < 0 ? 1 : word % MET + 1;
        uint64_t next = arrived == window->count ? decided(window, word, true)
                                                 : window->fence + (word & MET) + arrived;
        if (atomic_compare_exchange_weak(fence_word(window), &word, next)) {
            break;
        }
    }
    return word;
}

bool fence_is_decided(const Window *window)
{
    return lead_of(window, atomic_load(fence_word(window))) > 0;
}

/* The bit can't flip again before this rank arrives again. */
bool fence_leave(const Window *window, uint64_t arrival)
{
    uint64_t word = atomic_load(fence_word(window));
    while (lead_of(window, word) <= 0 &&
           !atomic_compare_exchange_weak(fence_word(window), &word, decided(window, word, false))) {
    }
    return (word ^ arrival) & MET;
}

void fence_forgo(Window *window)
{
    window->fence += FENCE;
    fence_leave(window, 0);
}

void window_reset(Window *window)
{
    uint64_t start = ++window->resets * SIGNALS_PER_RESET;
    window->fence = window->resets * FENCES_PER_RESET * FENCE;
    for (size_t rank = 0; rank < window->count; rank++) {
        lock_release(window, rank, window->rank);
        for (int kind = 0; kind < SIGNAL_KINDS; kind++) {
            window->targets[rank].expected[kind] = start;
            atomic_store(&window->targets[window->rank].signals[kind][rank], start);
        }
    }
}
