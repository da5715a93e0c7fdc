#include "balance.h"

#include <sched.h>
#include <unistd.h>

size_t count_processors(void)
{
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        return (size_t)CPU_COUNT(&allowed);
    }
#endif
    long count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (size_t)count : 1;
}

#ifdef __linux__
/* A place is a processor's number plus 1, or 0 for none. Advice is a serial number, the place to
 * leave and the place to go to. */
enum {
    MOST_RANKS = 64,
    PLACES = CPU_SETSIZE + 1,
    PLACE_BITS = 16,
    PLACE_MASK = (1 << PLACE_BITS) - 1
};

/* In seconds. The pause after a move doubles while moves keep being undone, since the kernel may
 * know of other processes' work. */
static const double FIRST_PAUSE = 1e-3;
static const double LONGEST_PAUSE = 1.0;

static bool takes_part(const Endpoint *endpoint)
{
    return endpoint->socket_count == 0 && endpoint->peer_count <= MOST_RANKS && !endpoint->forked;
}

static Ring *ring_at(const Endpoint *endpoint, size_t at)
{
    return &endpoint->linked[at]->link.ring;
}

static void tell_place(Endpoint *endpoint)
{
    for (size_t at = 0; at < endpoint->link_count; at++) {
        _Atomic uint64_t *told = &ring_at(endpoint, at)->ours->place;
        if (atomic_load_explicit(told, memory_order_relaxed) != endpoint->pace.place) {
            atomic_store_explicit(told, endpoint->pace.place, memory_order_relaxed);
        }
    }
}

void balance_announce(Endpoint *endpoint)
{
    int processor = takes_part(endpoint) ? sched_getcpu() : -1;
    unsigned place = processor < CPU_SETSIZE ? (unsigned)(processor + 1) : 0;
    if (place != endpoint->pace.place) {
        endpoint->pace.place = place;
        if (place != 0) {
            tell_place(endpoint);
        }
    }
}

static void move_to(Endpoint *endpoint, unsigned place, double time)
{
    Pace *pace = &endpoint->pace;
    cpu_set_t allowed;
    if (place == 0 || place >= PLACES || time < pace->moved + pace->move_pause ||
        sched_getaffinity(0, sizeof allowed, &allowed) != 0 || !CPU_ISSET(place - 1, &allowed)) {
        return;
    }
    bool was_undone = time - pace->moved < 4 * pace->move_pause + 4 * FIRST_PAUSE;
    double pause = was_undone ? 2 * pace->move_pause : FIRST_PAUSE;
    pace->move_pause = pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE;
    pace->moved = time;
    cpu_set_t chosen;
    CPU_ZERO(&chosen);
    CPU_SET(place - 1, &chosen);
    if (sched_setaffinity(0, sizeof chosen, &chosen) == 0) {
        sched_setaffinity(0, sizeof allowed, &allowed);
        balance_announce(endpoint);
    }
}

static unsigned emptiest_place(const uint8_t counts[PLACES], unsigned otherwise)
{
    cpu_set_t allowed;
    unsigned best = otherwise;
    int unseen = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0;
    for (unsigned place = 1; unseen > 0; place++) {
        if (CPU_ISSET(place - 1, &allowed)) {
            best = counts[place] < counts[best] ? place : best;
            unseen--;
        }
    }
    return best;
}

/* Whoever gives advice picks the same rank, by its pid, so that a crowd doesn't move as one. */
static void advise(Endpoint *endpoint, double time)
{
    uint8_t counts[PLACES] = {0};
    unsigned places[MOST_RANKS];
    unsigned fullest = endpoint->pace.place;
    counts[fullest]++;
    for (size_t at = 0; at < endpoint->link_count; at++) {
        RingSide *theirs = ring_at(endpoint, at)->theirs;
        uint64_t place = atomic_load_explicit(&theirs->place, memory_order_relaxed);
        if (place == 0 || place >= PLACES) {
            return;
        }
        bool sleeps = atomic_load_explicit(&theirs->wish, memory_order_relaxed) != RING_AWAKE;
        places[at] = sleeps ? 0 : (unsigned)place;
        if (!sleeps && ++counts[place] > counts[fullest]) {
            fullest = (unsigned)place;
        }
    }
    unsigned target = counts[fullest] > 1 ? emptiest_place(counts, fullest) : fullest;
    if (counts[fullest] - counts[target] < 2) {
        return;
    }
    int greatest = fullest == endpoint->pace.place ? getpid() : -1;
    Ring *mover = NULL;
    for (size_t at = 0; at < endpoint->link_count; at++) {
        if (places[at] == fullest && endpoint->linked[at]->link.pid > greatest) {
            greatest = endpoint->linked[at]->link.pid;
            mover = ring_at(endpoint, at);
        }
    }
    if (mover == NULL) {
        move_to(endpoint, target, time);
        return;
    }
    uint64_t serial = endpoint->pace.yields;
    atomic_store_explicit(&mover->ours->advice,
                          (serial << PLACE_BITS | fullest) << PLACE_BITS | target,
                          memory_order_relaxed);
}

void balance_review(Endpoint *endpoint, double time)
{
    if (endpoint->pace.place == 0 || !takes_part(endpoint)) {
        return;
    }
    tell_place(endpoint); /* there may be new links */
    for (size_t at = 0; at < endpoint->link_count; at++) {
        Ring *ring = ring_at(endpoint, at);
        uint64_t advice = atomic_load_explicit(&ring->theirs->advice, memory_order_relaxed);
        if (advice != ring->advice_seen &&
            (advice >> PLACE_BITS & PLACE_MASK) == endpoint->pace.place) {
            move_to(endpoint, advice & PLACE_MASK, time);
        }
        ring->advice_seen = advice;
    }
    if (endpoint->link_count + 1 == endpoint->peer_count) {
        advise(endpoint, time);
    }
}
#else
void balance_announce(Endpoint *endpoint)
{
    (void)endpoint;
}

void balance_review(Endpoint *endpoint, double time)
{
    (void)endpoint, (void)time;
}
#endif
