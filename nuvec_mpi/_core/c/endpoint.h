/* One rank's state. Unless its comment says otherwise, a function needs the endpoint's mutex.
 *
 * Nothing in this folder knows Python; `binding/` does. So whoever holds the mutex never needs
 * the GIL, and a thread that holds the GIL can wait for the mutex.
 */
#ifndef NUVEC_ENDPOINT_H
#define NUVEC_ENDPOINT_H

#include <poll.h>
#include <pthread.h>

#include "data.h"
#include "frame.h"
#include "list.h"
#include "ring.h"
#include "table.h"

typedef struct Collective Collective;
typedef struct Context Context;
typedef struct Endpoint Endpoint;
typedef struct Envelope Envelope;
typedef struct Outgoing Outgoing;
typedef struct Request Request;
typedef struct Step Step;

/* A connection to a peer. Owns `input`. The descriptor is the caller's, and -1 without a link. */
typedef struct {
    int descriptor;
    bool has_ring;
    Ring ring;
    int pid;
    bool can_pull;
    bool hung_up;    /* the socket has ended; a ring may still hold bytes */
    bool ended;      /* ON_LINK_END has been made, and nothing more is read */
    bool unwritable; /* a write has failed, or the stream can't be continued */
    int error;
    char *input; /* bytes that have been read from the socket and not yet parsed */
    size_t input_start;
    size_t input_end;
} Link;

/* The frame that is arriving. Owns `body`, which an RTS or a CONTROL frame is collected in. */
typedef struct {
    FrameHeader header;
    size_t header_size;
    size_t body_size;
    Data body;
    Envelope *envelope; /* whose payload the body is */
} Incoming;

/* Another rank, or this one. The endpoint owns it, and it owns the items of its two queues. */
typedef struct {
    Endpoint *endpoint;
    int number;
    bool failed;
    bool blocked; /* a CONTROL frame has yet to be handled */
    Link link;
    Incoming incoming;
    Node outbox;         /* of Outgoing: frames that the link had no room for */
    Node offers;         /* of Outgoing: sends whose RTS has no answer yet */
    Node arriving;       /* of Envelope: payloads that are on their way */
    size_t posted_count; /* of the receives that name it */
    size_t offer_count;
    size_t open_sends;
    size_t awaited_payloads; /* the arriving ones that have a receive */
    uint64_t sent;
    uint64_t received;
    int64_t credit;
    int64_t owed;
    int64_t loan;
} Peer;

typedef enum {
    SEND,
    RECEIVE,
    PROBE,
    COLLECTIVE
} RequestKind;
typedef enum {
    NO_FAULT,
    NO_MEMORY,
    PEER_NO_MEMORY,
    TOO_MANY_SENDS,
    CLOSED
} Fault;

/* Its maker owns it, and must keep it and its `data` until it is done. It owns `payload`,
 * `collective`, and a probe's `envelope`. */
struct Request {
    RequestKind kind;
    Fault fault;
    bool done;
    bool cancelled;
    bool synchronous;
    bool rendezvous;
    bool starved;
    bool open;     /* a receive that keeps its message in `payload` */
    bool claims;   /* a probe that takes its message out of matching */
    bool blocking; /* a collective that its own thread combines for */
    bool awaited;  /* a send or a receive whose thread waits until it is done */
    bool notifies; /* when it is done, it goes to the endpoint's `flagged` */
    bool held;     /* or else to `finished`, for its maker to let go of it */
    bool scrambled;
    uint8_t flags; /* the memory order of its data, and FLAG_NO_CREDIT */
    uint32_t element;
    Context *context;
    Peer *peer; /* NULL for any */
    uint64_t context_id;
    int64_t tag;
    uint64_t call;
    uint64_t total;
    Data data;
    Data payload;
    /* The message that it has matched. `header.length` is the size as it was sent. */
    Peer *source;
    FrameHeader header;
    uint64_t serial; /* orders the posted receives, and then the finished requests */
    Entry entry;     /* in `posted` or `calls` */
    Node sibling;    /* in its context's `requests`, or its parent's `transfers` */
    Node node;       /* in `probes`, `runnable`, `flagged` or `finished` */
    Envelope *envelope;
    Outgoing *outgoing;
    Collective *collective;
    Collective *parent;
    const Step *step;
};

/* An unexpected message is found by any mix of its peer and its tag. */
enum {
    BY_BOTH,
    ANY_TAG_BIT,
    ANY_PEER_BIT,
    PATTERNS = 4
};

/* A message that is not yet in its receive's hands. It is on the heap, and owns `spans`. It is
 * freed when it is neither queued, nor claimed, nor matched, nor arriving. */
struct Envelope {
    Peer *peer;
    FrameHeader header; /* `length` is the size of the payload */
    Data data;          /* its own memory, or its receive's; bytes beyond it are dropped */
    size_t cost;        /* the credit to repay */
    Request *receive;
    Request *sender; /* a synchronous send from this rank to itself */
    bool claimed;
    bool complete;
    bool requested; /* the payload of its RTS has been asked for */
    bool lost;      /* there was no memory for the payload */
    RtsHead rts;
    Span *spans;
    size_t span_count;
    size_t pulled;
    size_t span_index; /* the span that `pulled` lies in, and the sum of those before it */
    size_t span_start;
    Entry entries[PATTERNS];
    Entry by_number;
    Node arriving;
    Node node; /* in `starved` or `pulls` */
};

/* A frame that has yet to be written, or a send that awaits the answer to its RTS. */
struct Outgoing {
    Node node;
    Entry by_number;
    Peer *peer;
    FrameHeader header;
    Data data;
    size_t written;
    Request *request; /* NULL if nobody waits for it */
};

/* Its maker owns it, and must keep it until it is closed. It owns `members`. */
struct Context {
    Endpoint *endpoint;
    uint64_t id;
    Peer **members;
    size_t member_count;
    size_t remote_start;
    size_t remote_count;
    size_t rank;
    int64_t next_seq;
    Node requests; /* those that are not done */
    size_t persistent_count;
    bool troubled;
    bool stopped;
    bool freed;
    Entry entry; /* in `contexts`, until it is closed */
};

typedef enum {
    ON_CONTROL,
    ON_LINK_END,
    ON_NO_LINK,
    ON_STRAY,
    ON_RETIRED,
    ON_READY,
    ON_ALARM,
    ON_NO_MEMORY,
    ON_DONE,
    ON_PAUSED,
    ON_HALTED,
} EventKind;

/* Something that Python must handle. It is on the heap, and owns `body`. */
typedef struct {
    Node node;
    EventKind kind;
    int subject; /* a peer's number, or a descriptor */
    int code;    /* an errno, or poll's events */
    FrameHeader header;
    Data body;
} Event;

/* How the waits of this endpoint have gone lately. */
typedef struct {
    bool crowded; /* other processes have run when we gave way */
    unsigned yields;
    long switches;
    size_t processors;
    unsigned yield_rest;  /* waits that are to sleep without yielding first */
    double yield_penalty; /* the next such number */
    unsigned place;       /* these three are balance.c's */
    double moved;
    double move_pause;
    unsigned empty_polls;
    double polls_began;
    uint64_t calls_seen; /* by the standby thread */
    double standby_pause;
} Pace;

enum {
    SPARE_WAKERS = 4,
    CLOSED_IDS = 16384
};

/* Owns everything that it points to, but for requests and contexts. It must not be moved. */
struct Endpoint {
    pthread_mutex_t mutex;
    atomic_int contenders;
    Node in_process;
    bool type_check;
    bool watchful;
    atomic_bool sampling;
    bool closed;
    bool forked;
    bool out_of_memory;
    bool stirred;      /* the sleeping threads must look again */
    bool stirred_rest; /* and so must the standby thread, even if it rests */
    uint64_t changes;
    uint64_t serial;
    uint64_t calls;
    /* Windows add to these without the mutex, so threads may lose each other's counts. */
    _Atomic uint64_t polls;
    _Atomic uint64_t window_news;
    unsigned waiters;
    Pace pace;

    Peer **peers;
    size_t peer_count;
    Peer **linked;
    size_t link_count;
    size_t socket_count;
    size_t first_link; /* rotates, so that no peer is read first for ever */
    struct pollfd *watches;
    size_t watch_count;
    struct pollfd *polled; /* room for every link and watch */
    double alarm;
    char *packed; /* see `link_room_for_packing` */

    Table contexts;
    uint64_t *closed_ids; /* each in the place that its hash gives, until another needs that */
    Table posted;
    size_t posted_counts[PATTERNS];
    Table unexpected;
    Table calls_open;
    Table offers_out;
    Table offers_in;
    uint64_t offers_made;
    int64_t loans;

    Node probes;
    Node starved;
    Node pulls;
    Node runnable;
    Node flagged; /* requests that are events */
    Node finished;
    Node events;
    Node sleepers;
    Node spare_transfers;
    size_t spare_transfer_count;
    int spare_wakers[SPARE_WAKERS][2];
    size_t spare_waker_count;
};

/* These two need no mutex. `endpoint_init` returns false if memory runs out. */
bool endpoint_init(Endpoint *endpoint, bool type_check);
/* It must be closed, and have no context left. */
void endpoint_destroy(Endpoint *endpoint);

void endpoint_lock(Endpoint *endpoint);
/* This also wakes the threads that must look again. */
void endpoint_unlock(Endpoint *endpoint);
void endpoint_close(Endpoint *endpoint);
Peer *endpoint_add_peer(Endpoint *endpoint);

static inline void note_change(Endpoint *endpoint)
{
    endpoint->changes++;
    endpoint->stirred = true;
}

static inline bool has_events(const Endpoint *endpoint)
{
    return !list_is_empty(&endpoint->events) || !list_is_empty(&endpoint->flagged) ||
           endpoint->out_of_memory;
}

static inline bool is_linked(const Peer *peer)
{
    return peer->link.descriptor >= 0;
}

/* Whether a request's thread waits for it, and no send of ours waits for an answer. */
static inline bool has_idle_thread(const Endpoint *endpoint, const Request *request)
{
    return request->awaited && endpoint->offers_out.count == 0;
}

/* Whether the type check refuses data of one element type for another. */
static inline bool clash(const Endpoint *endpoint, uint32_t sent, uint32_t expected)
{
    return sent != expected && sent != 0 && expected != 0 && endpoint->type_check;
}

/* Return a new event for the caller to fill in, or NULL after `note_no_memory`. */
Event *add_event(Endpoint *endpoint, EventKind kind, int subject);
void event_free(Event *event);
/* Note that something has been lost, and that the endpoint must be closed. */
void note_no_memory(Endpoint *endpoint);

/* context.c. The caller sets the fields up to `rank`. */
void context_open(Context *context);
Context *context_find(const Endpoint *endpoint, uint64_t id);
bool context_was_closed(const Endpoint *endpoint, uint64_t id);
void context_renew(Context *context, uint64_t id, int64_t next_seq);
/* Close the context now if nothing is left to happen on it. Return whether it is closed. */
bool context_free(Context *context);
/* Close a freed context whose last request has gone, with an event. */
void context_review(Context *context);
/* Open a closed context again: another handle on it has started a request. */
void context_revive(Context *context);
/* Drop the unexpected messages of one collective, or all of them if `seq` is negative. */
void context_discard(Context *context, int64_t seq);

/* request.c. This one needs no mutex. */
void request_init(Request *request, RequestKind kind, Context *context);
/* Count a request as open on its context, and forget how it went before. */
void request_begin(Request *request);
void request_finish(Request *request);
void request_fail(Request *request, Fault fault);
/* Never use its memory again. It is not finished. */
void request_abandon(Request *request);
void request_cancel(Request *request);
/* Free what a request that is done still owns. */
void request_clear(Request *request);

#endif
