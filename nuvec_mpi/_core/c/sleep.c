#include "sleep.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/eventfd.h>
#endif

#include "link.h"

/* It lies on its thread's stack, and owns its waker: a descriptor to read, and one to write. */
typedef struct {
    Node node;
    int waker[2];
    bool rests;
    bool woken;
} Sleeper;

#ifndef CLOCK_MONOTONIC_COARSE
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif

static double read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

double now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

double roughly_now(void)
{
    return read_clock(CLOCK_MONOTONIC_COARSE);
}

static void waker_open(int waker[2])
{
#ifdef __linux__
    waker[0] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    waker[1] = waker[0];
#else
    if (pipe(waker) != 0) {
        waker[0] = -1;
        waker[1] = -1;
    }
    for (int end = 0; end < 2 && waker[end] >= 0; end++) {
        fcntl(waker[end], F_SETFD, FD_CLOEXEC);
        fcntl(waker[end], F_SETFL, O_NONBLOCK);
    }
#endif
}

static void waker_close(const int waker[2])
{
    if (waker[0] >= 0) {
        close(waker[0]);
    }
    if (waker[1] != waker[0]) {
        close(waker[1]);
    }
}

static void keep_waker(Endpoint *endpoint, const int waker[2])
{
    if (waker[0] < 0 || endpoint->closed || endpoint->spare_waker_count == SPARE_WAKERS) {
        waker_close(waker);
        return;
    }
    int *spare = endpoint->spare_wakers[endpoint->spare_waker_count++];
    spare[0] = waker[0];
    spare[1] = waker[1];
}

static void take_waker(Endpoint *endpoint, int waker[2])
{
    if (endpoint->spare_waker_count == 0) {
        waker_open(waker);
        return;
    }
    const int *spare = endpoint->spare_wakers[--endpoint->spare_waker_count];
    waker[0] = spare[0];
    waker[1] = spare[1];
}

void sleep_prepare(Endpoint *endpoint)
{
    for (int count = 0; count < 2; count++) {
        int waker[2];
        waker_open(waker);
        keep_waker(endpoint, waker);
    }
}

void sleep_close(Endpoint *endpoint)
{
    while (endpoint->spare_waker_count > 0) {
        waker_close(endpoint->spare_wakers[--endpoint->spare_waker_count]);
    }
}

void sleep_forget_threads(Endpoint *endpoint)
{
    FOR_EACH(node, &endpoint->sleepers)
    {
        waker_close(ITEM(node, Sleeper, node)->waker);
    }
    list_init(&endpoint->sleepers);
    sleep_close(endpoint);
}

void wake_sleepers(Endpoint *endpoint)
{
    FOR_EACH(node, &endpoint->sleepers)
    {
        Sleeper *sleeper = ITEM(node, Sleeper, node);
        if (!sleeper->woken && (!sleeper->rests || endpoint->stirred_rest)) {
            const uint64_t one = 1;
            sleeper->woken = true;
            (void)!write(sleeper->waker[1], &one, sizeof one);
        }
    }
    endpoint->stirred = false;
    endpoint->stirred_rest = false;
}

static bool has_output(const Peer *peer)
{
    return !list_is_empty(&peer->outbox) && !peer->link.unwritable;
}

size_t list_descriptors(const Endpoint *endpoint, struct pollfd *polled, bool with_links)
{
    size_t count = 0;
    for (size_t at = 0; with_links && at < endpoint->link_count; at++) {
        const Peer *peer = endpoint->linked[at];
        const Link *link = &peer->link;
        /* The peer on a ring says through the socket that it has made room. */
        bool reads = !link->hung_up && (is_readable(peer) || (link->has_ring && has_output(peer)));
        bool writes = !link->has_ring && has_output(peer);
        short events = (short)((reads ? POLLIN : 0) | (writes ? POLLOUT : 0));
        polled[count++] = (struct pollfd){events ? link->descriptor : -1, events, 0};
    }
    for (size_t at = 0; at < endpoint->watch_count; at++) {
        polled[count++] = endpoint->watches[at];
    }
    return count;
}

/* Ask the peers on rings to wake us. Return false if there is work already. */
static bool arm_wakeups(Endpoint *endpoint)
{
    for (size_t at = 0; at < endpoint->link_count && !endpoint->forked; at++) {
        Peer *peer = endpoint->linked[at];
        Ring *ring = &peer->link.ring;
        if (!peer->link.has_ring) {
            continue;
        }
        const char *bytes;
        bool writes = has_output(peer);
        ring_wish(ring, writes ? RING_WANTS_ROOM : RING_WANTS_DATA);
        if ((writes && ring_has_room(ring)) ||
            (is_readable(peer) && (ring_peek(ring, &bytes) > 0 || ring->corrupt))) {
            return false;
        }
    }
    return true;
}

static void disarm_wakeups(Endpoint *endpoint)
{
    FOR_EACH(node, &endpoint->sleepers)
    {
        if (!ITEM(node, Sleeper, node)->rests) {
            return;
        }
    }
    for (size_t at = 0; at < endpoint->link_count && !endpoint->forked; at++) {
        if (endpoint->linked[at]->link.has_ring) {
            ring_wish(&endpoint->linked[at]->link.ring, RING_AWAKE);
        }
    }
}

static int milliseconds_in(double seconds)
{
    return seconds <= 0 ? 0 : seconds > 3600 ? 3600 * 1000 : (int)(seconds * 1000) + 1;
}

bool sleep_for(Endpoint *endpoint, double seconds, bool rests)
{
    Sleeper sleeper = {.rests = rests};
    take_waker(endpoint, sleeper.waker);
    size_t room = endpoint->link_count + endpoint->watch_count + 1;
    struct pollfd *polled = malloc(room * sizeof(struct pollfd));
    size_t count = 0;
    if (polled != NULL) {
        count = list_descriptors(endpoint, polled, !rests);
        polled[count++] = (struct pollfd){sleeper.waker[0], POLLIN, 0};
    }
    double until_alarm = endpoint->alarm - now();
    int limit = milliseconds_in(seconds < until_alarm ? seconds : until_alarm);
    if (polled == NULL || sleeper.waker[0] < 0) {
        limit = limit ? 1 : 0; /* nothing can wake us */
    }
    if (endpoint->stirred) {
        wake_sleepers(endpoint);
    }
    list_append(&endpoint->sleepers, &sleeper.node);
    /* A peer can miss that we sleep, but only for a moment: so we look at its ring once more. */
    bool looks_again = !rests && endpoint->socket_count < endpoint->link_count && limit > 1;
    int ready = 0;
    for (int turn = looks_again ? 0 : 1; turn < 2 && ready == 0 && !sleeper.woken; turn++) {
        if (!rests && !arm_wakeups(endpoint)) {
            break;
        }
        pthread_mutex_unlock(&endpoint->mutex);
        ready = poll(polled, count, turn == 0 ? 1 : limit - looks_again);
        ready = ready < 0 && errno != EINTR ? 1 : ready;
        endpoint_lock(endpoint);
    }
    list_remove(&sleeper.node);
    if (sleeper.woken) {
        uint64_t ignored;
        (void)!read(sleeper.waker[0], &ignored, sizeof ignored);
    }
    if (!rests) {
        disarm_wakeups(endpoint);
    }
    keep_waker(endpoint, sleeper.waker);
    free(polled);
    return ready >= 0;
}
