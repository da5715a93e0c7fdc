#include "link.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "parse.h"
#include "receive.h"

/* A program may have restored SIGPIPE's default action, which would kill us. */
#ifndef MSG_NOSIGNAL
#define MSG_NOSIGNAL 0
#endif

enum {
    INPUT_SIZE = 16 * 1024,
    /* From here on, a body is read straight to where it belongs. */
    LONG_BODY = 4096,
    /* Up to here, a frame is joined first: `send` is quicker than `sendmsg`. */
    SHORT_FRAME = 1024,
    PIECES_PER_CALL = 256,
    /* The mutex is given up after so many bytes. */
    BYTES_PER_CALL = 4 * 1024 * 1024,
    /* Below this, copying through the ring is cheaper than a system call. */
    PULL_MINIMUM = 16 * 1024,
};

bool reserve_polled(Endpoint *endpoint)
{
    size_t count = endpoint->link_count + endpoint->watch_count + 1;
    struct pollfd *polled = realloc(endpoint->polled, count * sizeof(struct pollfd));
    if (polled != NULL) {
        endpoint->polled = polled;
    }
    return polled != NULL;
}

bool link_attach(Peer *peer, int descriptor, char *rings, size_t size, int side, int pid)
{
    Endpoint *endpoint = peer->endpoint;
    Peer **linked = realloc(endpoint->linked, (endpoint->link_count + 1) * sizeof(Peer *));
    if (linked == NULL) {
        return false;
    }
    endpoint->linked = linked;
    Link link = {.descriptor = descriptor, .has_ring = rings != NULL, .pid = pid};
    if (!reserve_polled(endpoint) || (rings ? !ring_open(&link.ring, rings, size, side)
                                            : (link.input = malloc(INPUT_SIZE)) == NULL)) {
        return false;
    }
#ifdef __linux__
    link.can_pull = link.has_ring && pid > 0;
#endif
#ifdef SO_NOSIGPIPE
    setsockopt(descriptor, SOL_SOCKET, SO_NOSIGPIPE, &(int){1}, sizeof(int));
#endif
    peer->link = link;
    linked[endpoint->link_count++] = peer;
    endpoint->socket_count += !link.has_ring;
    note_change(endpoint);
    return true;
}

void link_detach(Peer *peer)
{
    Endpoint *endpoint = peer->endpoint;
    if (!is_linked(peer)) {
        return;
    }
    link_withdraw(peer); /* the memory that we have offered may now be reused */
    size_t at = 0;
    while (endpoint->linked[at] != peer) {
        at++;
    }
    endpoint->linked[at] = endpoint->linked[--endpoint->link_count];
    endpoint->socket_count -= !peer->link.has_ring;
    ring_close(&peer->link.ring);
    free(peer->link.input);
    peer->link = (Link){.descriptor = -1};
    data_clear(&peer->incoming.body);
    peer->incoming = (Incoming){0};
    receive_on_detach(peer);
    note_change(endpoint);
}

void link_end(Peer *peer, const char *fault)
{
    peer->link.ended = true;
    Event *event = add_event(peer->endpoint, ON_LINK_END, peer->number);
    if (event == NULL) {
        return;
    }
    event->code = peer->link.error;
    if (data_allocate(&event->body, strlen(fault))) {
        data_write(&event->body, 0, fault, strlen(fault));
    }
}

/* Return whether the call that has just failed did so for good. */
static bool note_error(Link *link)
{
    if (errno == EAGAIN || errno == EINTR || errno == ENOBUFS) {
        return false;
    }
    if (link->error == 0) {
        link->error = errno;
    }
    return true;
}

static void wake_peer(Link *link, RingWish least)
{
    if (ring_take_wish(&link->ring, least)) {
        (void)!send(link->descriptor, "!", 1, MSG_NOSIGNAL);
    }
}

static size_t write_socket(Link *link, struct iovec *pieces, size_t count, size_t size)
{
    ssize_t written;
    if (size <= SHORT_FRAME) {
        char joined[SHORT_FRAME];
        for (size_t at = 0, offset = 0; at < count; offset += pieces[at++].iov_len) {
            memcpy(joined + offset, pieces[at].iov_base, pieces[at].iov_len);
        }
        written = send(link->descriptor, joined, size, MSG_NOSIGNAL);
    } else {
        struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
        written = sendmsg(link->descriptor, &message, MSG_NOSIGNAL);
    }
    if (written < 0) {
        link->unwritable = note_error(link); /* the next read finds the end */
        return 0;
    }
    return (size_t)written;
}

/* Copy some of a frame's bytes, from `offset` on. */
static void pack_frame(const FrameHeader *header, const Data *body, size_t offset, char *place,
                       size_t size)
{
    size_t count = offset < sizeof *header ? smaller(size, sizeof *header - offset) : 0;
    if (count > 0) {
        memcpy(place, (const char *)header + offset, count);
    }
    if (count < size) {
        data_read(body, offset + count - sizeof *header, place + count, size - count);
    }
}

static size_t pack_into_ring(Peer *peer, const FrameHeader *header, const Data *body,
                             size_t skipped)
{
    size_t size = smaller(sizeof *header + body->size - skipped, BYTES_PER_CALL);
    size_t written = 0;
    size_t length;
    char *place;
    Link *link = &peer->link;
    while (written < size && (length = ring_reserve(&link->ring, size - written, &place)) > 0) {
        bool uncached = stores_begin(&link->ring.stores, length);
        char *packed = uncached ? link_room_for_packing(peer->endpoint) : NULL;
        pack_frame(header, body, skipped + written, packed ? packed : place, length);
        if (packed != NULL) {
            copy_long(place, packed, length, true);
        }
        stores_end(&link->ring.stores, length);
        ring_publish(&link->ring, length);
        wake_peer(link, RING_WANTS_DATA);
        written += length;
    }
    return written;
}

char *link_room_for_packing(Endpoint *endpoint)
{
    if (endpoint->packed == NULL) {
        endpoint->packed = malloc(PACKED_SIZE);
    }
    return endpoint->packed;
}

static size_t pack_into_socket(Peer *peer, const FrameHeader *header, const Data *body,
                               size_t skipped)
{
    size_t size = smaller(sizeof *header + body->size - skipped, BYTES_PER_CALL);
    size_t written = 0;
    for (bool has_room = true; has_room && written < size;) {
        struct iovec piece = {peer->endpoint->packed, smaller(size - written, PACKED_SIZE)};
        pack_frame(header, body, skipped + written, piece.iov_base, piece.iov_len);
        size_t count = write_socket(&peer->link, &piece, 1, piece.iov_len);
        has_room = count == piece.iov_len;
        written += count;
    }
    return written;
}

/* Write a frame as one record, if it fits one. */
static bool write_record(Link *link, const FrameHeader *header, const Data *body)
{
    size_t size = sizeof *header + body->size;
    char *place;
    if (!is_contiguous(body) || ring_reserve(&link->ring, size, &place) < size) {
        return false;
    }
    if (body->size > 0) {
        copy_bytes(place + sizeof *header, body->base, body->size, body->size);
    }
    memcpy(place, header, sizeof *header); /* the reader polls this line, so it comes last */
    ring_publish(&link->ring, size);
    wake_peer(link, RING_WANTS_DATA);
    return true;
}

size_t link_write(Peer *peer, const FrameHeader *header, const Data *body, size_t skipped)
{
    Link *link = &peer->link;
    if (link->unwritable || peer->endpoint->forked) {
        return 0;
    }
    if (link->has_ring && skipped == 0 && write_record(link, header, body)) {
        return sizeof *header + body->size;
    }
    if (body->map != NULL && link->has_ring) {
        return pack_into_ring(peer, header, body, skipped);
    }
    if (has_short_runs(body) && link_room_for_packing(peer->endpoint) != NULL) {
        return pack_into_socket(peer, header, body, skipped);
    }
    struct iovec pieces[PIECES_PER_CALL];
    size_t count = 0;
    size_t size = 0;
    if (skipped < sizeof *header) {
        size = sizeof *header - skipped;
        pieces[count++] = (struct iovec){(char *)header + skipped, size};
    }
    size_t offset = skipped + size - sizeof *header;
    size_t listed = BYTES_PER_CALL;
    count += data_list(body, offset, &listed, pieces + count, PIECES_PER_CALL - count);
    size += listed;
    if (size == 0) {
        return 0;
    }
    if (!link->has_ring) {
        return write_socket(link, pieces, count, size);
    }
    size_t written = ring_write(&link->ring, pieces, size);
    if (written > 0) {
        wake_peer(link, RING_WANTS_DATA);
    }
    return written;
}

static size_t note_received(Link *link, ssize_t count)
{
    if (count == 0 || (count < 0 && note_error(link))) {
        link->hung_up = true;
    }
    return count < 0 ? 0 : (size_t)count;
}

static size_t receive_bytes(Link *link, char *target, size_t size)
{
    return note_received(link, recv(link->descriptor, target, size, 0));
}

/* Receive some of a body straight to where it belongs. Set `*size` to how much was asked for. */
static size_t receive_body(Peer *peer, const Data *body, size_t *size)
{
    size_t offset = peer->incoming.body_size;
    if (has_short_runs(body) && link_room_for_packing(peer->endpoint) != NULL) {
        *size = smaller(*size, PACKED_SIZE);
        size_t count = receive_bytes(&peer->link, peer->endpoint->packed, *size);
        data_write(body, offset, peer->endpoint->packed, count);
        return count;
    }
    struct iovec pieces[PIECES_PER_CALL];
    struct msghdr message = {.msg_iov = pieces};
    message.msg_iovlen = data_list(body, offset, size, pieces, PIECES_PER_CALL);
    return note_received(&peer->link, recvmsg(peer->link.descriptor, &message, 0));
}

void link_drain_wakeups(Peer *peer)
{
    char ignored[256];
    while (receive_bytes(&peer->link, ignored, sizeof ignored) == sizeof ignored) {
    }
}

static size_t read_ring(Peer *peer)
{
    Link *link = &peer->link;
    const char *bytes;
    size_t size = ring_peek(&link->ring, &bytes);
    if (size == 0) {
        if (link->hung_up || link->ring.corrupt) {
            link_end(peer, link->ring.corrupt ? "a malformed record in shared memory" : "");
        }
        return 0;
    }
    size = parse(peer, bytes, size);
    ring_consume(&link->ring, size);
    wake_peer(link, RING_WANTS_ROOM);
    return size;
}

static size_t read_socket(Peer *peer, bool *may_receive)
{
    Link *link = &peer->link;
    if (link->input_start == link->input_end) {
        if (!*may_receive) {
            return 0;
        }
        const Data *body = NULL;
        size_t room = parse_destination(peer, &body);
        bool direct = room >= LONG_BODY;
        size_t wanted = direct ? smaller(room, BYTES_PER_CALL) : INPUT_SIZE;
        size_t count =
            direct ? receive_body(peer, body, &wanted) : receive_bytes(link, link->input, wanted);
        *may_receive = count == wanted;
        if (count == 0) {
            if (link->hung_up) {
                link_end(peer, "");
            }
            return 0;
        }
        if (direct) {
            parse_stored(peer, count);
            return count;
        }
        link->input_start = 0;
        link->input_end = count;
    }
    size_t used = parse(peer, link->input + link->input_start, link->input_end - link->input_start);
    link->input_start += used;
    return used;
}

size_t link_read(Peer *peer, bool *may_receive)
{
    if (!is_readable(peer) || peer->endpoint->forked) {
        return 0;
    }
    return peer->link.has_ring ? read_ring(peer) : read_socket(peer, may_receive);
}

const char *link_peek(Peer *peer, FrameHeader *header)
{
    Link *link = &peer->link;
    if (!is_readable(peer) || peer->incoming.header_size > 0 || peer->endpoint->forked) {
        return NULL;
    }
    const char *bytes = link->has_ring ? NULL : link->input + link->input_start;
    size_t size =
        link->has_ring ? ring_peek(&link->ring, &bytes) : link->input_end - link->input_start;
    if (size < sizeof *header) {
        return NULL;
    }
    memcpy(header, bytes, sizeof *header);
    bool is_whole = header->length <= smaller(size - sizeof *header, EAGER_LIMIT);
    return header->kind == FRAME_EAGER && is_whole ? bytes + sizeof *header : NULL;
}

void link_skip(Peer *peer, const FrameHeader *header)
{
    Link *link = &peer->link;
    peer->received++;
    if (link->has_ring) {
        ring_consume(&link->ring, sizeof *header + header->length);
        wake_peer(link, RING_WANTS_ROOM);
    } else {
        link->input_start += sizeof *header + header->length;
    }
}

uint64_t link_expose(const Peer *peer, size_t size)
{
    if (!peer->link.has_ring || size < PULL_MINIMUM) {
        return 0;
    }
    return atomic_load(&peer->link.ring.ours->generation) + 1;
}

void link_withdraw(Peer *peer)
{
    if (peer->link.has_ring && !peer->endpoint->forked) {
        atomic_fetch_add(&peer->link.ring.ours->generation, 1);
    }
}

bool link_can_pull(const Peer *peer, uint64_t generation)
{
    if (!peer->link.can_pull || generation == 0) {
        return false;
    }
    atomic_thread_fence(memory_order_acquire); /* a pull before this has read all that it will */
    return generation == atomic_load(&peer->link.ring.theirs->generation) + 1;
}

bool link_pull(Peer *peer, const struct iovec *runs, size_t count, uint64_t address, size_t size)
{
#ifdef __linux__
    struct iovec remote = {(void *)(uintptr_t)address, size};
    ssize_t copied = process_vm_readv(peer->link.pid, runs, count, &remote, 1, 0);
    if (copied < 0 && errno != EFAULT) {
        peer->link.can_pull = false;
    }
    return copied == (ssize_t)size;
#else
    (void)peer, (void)runs, (void)count, (void)address, (void)size;
    return false;
#endif
}
