#include "progress.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "balance.h"
#include "collective.h"
#include "credit.h"
#include "link.h"
#include "pull.h"
#include "send.h"
#include "sleep.h"

enum {
    /* A sweep goes on to the next peer after so many bytes. */
    BYTES_PER_TURN = 256 * 1024,
    /* Up to so many sockets, reading each is quicker than asking which to read. */
    FEW_SOCKETS = 2,
    SPINS = 100,
    SPINS_FOR_ONE = 30,
    SWEEPS_PER_FULL = 8,
    SWEEPS_PER_THOROUGH = 64,
    YIELDS_PER_COUNT = 32,
    POLLS_PER_YIELD = 256,
    MOST_PATIENCE = 12,
};

/* In seconds: how long a waiter yields before it sleeps. */
static const double YIELD_TIME = 1e-3;
/* A yield that takes this long has run a process that doesn't yield. */
static const double LOST_TIME_SLICE = 1.5e-3;
/* Polls that come this often, plus as much for each system call, have no work between them. */
static const double IDLE_POLL = 1.5e-6;
/* The standby thread looks this often whether the program still makes calls: at first, at most. */
static const double FIRST_PAUSE = 4e-3;
static const double LONGEST_PAUSE = 30e-3;

/* How much a sweep does: a mix of these. */
typedef unsigned Depth;
enum {
    BRIEF = 0,
    MAY_TAKE_LONG = 1,
    ALL_PEERS = 2,
    ALL_DESCRIPTORS = 4,
    THOROUGH = MAY_TAKE_LONG | ALL_PEERS | ALL_DESCRIPTORS,
};

static bool is_reached(Goal *goal)
{
    return goal != NULL && goal->is_reached(goal);
}

static bool is_over(const Endpoint *endpoint, Goal *goal)
{
    return is_reached(goal) || has_events(endpoint) || endpoint->closed;
}

/* What a peer sends ahead is best left in its link for a while, since queueing it costs more than
 * receiving it. */
static bool is_awaited(const Peer *peer)
{
    const Endpoint *endpoint = peer->endpoint;
    return peer->posted_count > 0 || peer->offer_count > 0 || !list_is_empty(&peer->arriving) ||
           endpoint->posted_counts[ANY_PEER_BIT] > 0 ||
           endpoint->posted_counts[ANY_PEER_BIT | ANY_TAG_BIT] > 0 ||
           !list_is_empty(&endpoint->probes);
}

static bool serve(Peer *peer, Goal *goal, Depth depth, bool may_receive)
{
    Endpoint *endpoint = peer->endpoint;
    size_t total = 0;
    size_t count;
    while (total < BYTES_PER_TURN && (depth & ALL_PEERS || is_awaited(peer)) &&
           (count = link_read(peer, &may_receive)) > 0) {
        total += count;
        run_collectives(endpoint, depth & MAY_TAKE_LONG);
        if (is_reached(goal)) {
            break;
        }
    }
    return total > 0;
}

static void remove_watch(Endpoint *endpoint, size_t at)
{
    endpoint->watches[at] = endpoint->watches[--endpoint->watch_count];
}

/* Leave each link's state in `polled`, and make the events of the watches and the alarm. */
static bool poll_descriptors(Endpoint *endpoint)
{
    uint64_t changes = endpoint->changes;
    size_t count = list_descriptors(endpoint, endpoint->polled, true);
    if (count > 0 && poll(endpoint->polled, count, 0) > 0) {
        for (size_t at = endpoint->watch_count; at-- > 0;) {
            const struct pollfd *polled = &endpoint->polled[endpoint->link_count + at];
            Event *event = polled->revents ? add_event(endpoint, ON_READY, polled->fd) : NULL;
            if (event != NULL) {
                event->code = polled->revents;
                remove_watch(endpoint, at);
            }
        }
    }
    if (endpoint->alarm < INFINITY && endpoint->alarm <= now()) {
        endpoint->alarm = INFINITY;
        add_event(endpoint, ON_ALARM, 0);
    }
    return endpoint->changes != changes;
}

/* Do what can be done without waiting. Return whether there was anything. */
static bool sweep(Endpoint *endpoint, Goal *goal, Depth depth)
{
    if (endpoint->closed || endpoint->forked) {
        return false;
    }
    bool asks = depth & ALL_DESCRIPTORS || endpoint->socket_count > FEW_SOCKETS;
    bool moved = asks && poll_descriptors(endpoint);
    size_t count = endpoint->link_count;
    size_t at = endpoint->first_link;
    for (size_t turn = 0; turn < count; turn++) {
        at = at + 1 < count ? at + 1 : 0;
        Peer *peer = endpoint->linked[at];
        bool signalled = asks && endpoint->polled[at].revents & ~POLLOUT;
        if (signalled && peer->link.has_ring) {
            link_drain_wakeups(peer);
            moved = true;
        }
        if (!list_is_empty(&peer->outbox)) {
            moved |= flush_output(peer);
        }
        if (serve(peer, goal, depth, signalled || !asks)) {
            moved = true;
            if (is_reached(goal)) {
                endpoint->first_link = at;
                break;
            }
        }
    }
    if (has_long_work(endpoint)) {
        moved |= depth & MAY_TAKE_LONG && continue_pulls(endpoint);
        moved |= run_collectives(endpoint, depth & MAY_TAKE_LONG);
    }
    /* Another sleeper may count on a wake-up that we have just taken. */
    endpoint->stirred |= moved;
    return moved;
}

static bool sweep_or_lend(Endpoint *endpoint, Goal *goal, Depth depth)
{
    return sweep(endpoint, goal, depth) ||
           (depth & ALL_PEERS && !list_is_empty(&endpoint->starved) && !is_reached(goal) &&
            lend(endpoint));
}

static bool is_contended(const Endpoint *endpoint)
{
    return atomic_load_explicit(&endpoint->contenders, memory_order_relaxed) > 0;
}

static void let_others_in(Endpoint *endpoint)
{
    if (endpoint->stirred) {
        wake_sleepers(endpoint);
    }
    if (is_contended(endpoint)) {
        endpoint_unlock(endpoint);
        for (int turn = 0; turn < SPINS && is_contended(endpoint); turn++) {
            sched_yield();
        }
        endpoint_lock(endpoint);
    }
}

bool progress_poll(Endpoint *endpoint, Goal *goal)
{
    Pace *pace = &endpoint->pace;
    endpoint->calls++;
    count_one(&endpoint->polls);
    if (sweep_or_lend(endpoint, goal, ALL_PEERS) || ++pace->empty_polls < POLLS_PER_YIELD) {
        return false;
    }
    double began = pace->polls_began;
    pace->polls_began = now();
    pace->empty_polls = 0;
    double each = IDLE_POLL * (double)(1 + smaller(endpoint->socket_count, FEW_SOCKETS));
    return pace->polls_began - began < POLLS_PER_YIELD * each;
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

bool progress_spin(Endpoint *endpoint, Goal *goal)
{
    endpoint->calls++;
    /* With a rank that shares our core, each spin only delays what we wait for. */
    int spins = endpoint->pace.crowded ? 1 : SPINS / (endpoint->socket_count ? 8 : 1);
    for (int turn = 0; !is_over(endpoint, goal); turn++) {
        if (turn == spins || has_long_work(endpoint) || is_contended(endpoint)) {
            return false;
        }
        if (!sweep(endpoint, goal, BRIEF) && turn + 1 < spins) {
            relax();
        }
    }
    return true;
}

void progress_spin_for(Peer *peer)
{
    const char *bytes;
    if (!peer->link.has_ring || peer->endpoint->pace.crowded || peer->endpoint->forked) {
        return;
    }
    for (int turn = 0; turn < SPINS_FOR_ONE && ring_peek(&peer->link.ring, &bytes) == 0; turn++) {
        relax();
    }
}

void progress_finish_long_work(Endpoint *endpoint)
{
    while (has_long_work(endpoint)) {
        continue_pulls(endpoint);
        run_collectives(endpoint, true);
        let_others_in(endpoint);
    }
}

bool progress_everywhere(Endpoint *endpoint)
{
    return sweep(endpoint, NULL, THOROUGH);
}

bool progress_read(Peer *peer)
{
    if (peer->link.has_ring && !peer->endpoint->forked) {
        link_drain_wakeups(peer);
    }
    /* We may take a sleeper's wake-up, or leave bytes where its poll doesn't see them. */
    peer->endpoint->stirred = true;
    return serve(peer, NULL, THOROUGH, true);
}

#ifndef RUSAGE_THREAD
#define RUSAGE_THREAD RUSAGE_SELF
#endif

/* How often another process has been run although this thread was ready. */
static long count_switches(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_nivcsw : 0;
}

/* Return by how much a yield takes longer, since it runs the core's other ranks first. */
static double patience_of(Endpoint *endpoint)
{
    Pace *pace = &endpoint->pace;
    if (pace->processors == 0) {
        pace->processors = count_processors();
    }
    size_t ranks = endpoint->peer_count / pace->processors;
    return ranks > 2 ? (double)smaller(ranks - 1, MOST_PATIENCE) : 1;
}

/* Give way to whoever shares the core, and learn from how long that takes. */
static void yield(Endpoint *endpoint, double began)
{
    endpoint_unlock(endpoint);
    sched_yield();
    double time = now();
    endpoint_lock(endpoint);
    Pace *pace = &endpoint->pace;
    balance_announce(endpoint);
    if (++pace->yields % YIELDS_PER_COUNT == 0) {
        long switches = count_switches();
        pace->crowded = switches - pace->switches >= YIELDS_PER_COUNT / 4;
        pace->switches = switches;
        balance_review(endpoint, time);
    }
    if (time - began > LOST_TIME_SLICE * patience_of(endpoint)) {
        /* A busy process keeps the core after a yield, but must give it up for a wake-up. */
        pace->yield_rest = (unsigned)pace->yield_penalty;
        pace->yield_penalty = pace->yield_penalty < 256 ? 4 * pace->yield_penalty + 1 : 1024;
    } else {
        pace->yield_penalty *= 0.875;
    }
}

void progress_wait(Endpoint *endpoint, Goal *goal, double seconds, bool spin)
{
    Pace *pace = &endpoint->pace;
    double time = now();
    double end = time + seconds;
    double yield_time = pace->yield_rest > 0 ? 0 : YIELD_TIME * patience_of(endpoint);
    double yield_until = spin ? time + yield_time : time;
    pace->yield_rest -= pace->yield_rest > 0;
    endpoint->waiters++;
    for (unsigned turn = spin; !is_over(endpoint, goal); turn++) {
        Depth depth = MAY_TAKE_LONG;
        depth |= turn % SWEEPS_PER_FULL == 0 || time >= yield_until ? ALL_PEERS : 0;
        depth |= turn % SWEEPS_PER_THOROUGH == 0 ? THOROUGH : 0;
        bool moved = sweep_or_lend(endpoint, goal, depth);
        if (is_over(endpoint, goal) || (time = now()) >= end) {
            break;
        }
        if (moved) {
            yield_until = time + yield_time;
            let_others_in(endpoint);
        } else if (time < yield_until || !(depth & ALL_PEERS)) {
            yield(endpoint, time);
        } else if (sleep_for(endpoint, end - time, false)) {
            turn = -1u; /* the next sweep is thorough */
        } else {
            break;
        }
    }
    endpoint->waiters--;
    endpoint->calls++;
}

bool progress_stand_by(Endpoint *endpoint)
{
    Pace *pace = &endpoint->pace;
    while (!endpoint->closed) {
        bool is_alone = endpoint->waiters == 0 && endpoint->calls == pace->calls_seen;
        if ((has_events(endpoint) && endpoint->waiters == 0) ||
            (is_alone && !list_is_empty(&endpoint->finished))) {
            return true;
        }
        if (!is_alone) {
            double pause = pace->standby_pause > FIRST_PAUSE ? pace->standby_pause : FIRST_PAUSE;
            pace->calls_seen = endpoint->calls;
            pace->standby_pause = 2 * pause < LONGEST_PAUSE ? 2 * pause : LONGEST_PAUSE;
            sleep_for(endpoint, pause, true);
            /* Short calls don't look everywhere, but a long wait does. */
            if (endpoint->waiters == 0 || endpoint->calls != pace->calls_seen) {
                sweep(endpoint, NULL, THOROUGH);
            }
        } else if (sweep(endpoint, NULL, THOROUGH)) {
            let_others_in(endpoint);
        } else if (!has_events(endpoint)) {
            pace->standby_pause = FIRST_PAUSE;
            sleep_for(endpoint, INFINITY, false);
        }
    }
    return false;
}

static void stir_all(Endpoint *endpoint)
{
    endpoint->stirred = true;
    endpoint->stirred_rest = true;
}

void unwatch(Endpoint *endpoint, int descriptor)
{
    for (size_t at = 0; at < endpoint->watch_count; at++) {
        if (endpoint->watches[at].fd == descriptor) {
            remove_watch(endpoint, at);
            stir_all(endpoint); /* a poll keeps its descriptors open */
            break;
        }
    }
    FOR_EACH(node, &endpoint->events)
    {
        Event *event = ITEM(node, Event, node);
        if (event->kind == ON_READY && event->subject == descriptor) {
            event_free(event);
        }
    }
}

bool watch(Endpoint *endpoint, int descriptor, short events)
{
    unwatch(endpoint, descriptor);
    size_t size = (endpoint->watch_count + 1) * sizeof(struct pollfd);
    struct pollfd *watches = realloc(endpoint->watches, size);
    if (watches == NULL) {
        return false;
    }
    endpoint->watches = watches;
    if (!reserve_polled(endpoint)) {
        return false;
    }
    watches[endpoint->watch_count++] = (struct pollfd){descriptor, events, 0};
    stir_all(endpoint);
    return true;
}

void set_alarm(Endpoint *endpoint, double seconds)
{
    endpoint->alarm = now() + seconds;
    stir_all(endpoint);
}
