/* What a rank on a real MPI library writes about its calls, in memory that a watcher process reads.
 *
 * `_compat/delegation/record.py` has the same layout, and says what the fields mean. Every number
 * is 64 bits wide, so that the two can't differ in padding.
 */
#ifndef NUVEC_RECORD_H
#define NUVEC_RECORD_H

#include <stdatomic.h>
#include <stdint.h>

enum {
    THREADS = 32,
    AWAITED = 64,
    POLLED = 16,
    CONTEXTS = 512,
    LEVELS = 8,
    CHECKPOINTS = 8,
    REQUESTS = 4096,
    CHANNELS = 8192,
    TAG_CLASSES = 61,
    SITES = 4096,
    SITE_TEXT = 1 << 19,
    SIGNATURES = 4096,
    LOG = 1 << 19,
    SHARES = 1 << 19,
    EXCUSED = 256,
    NAME = 64
};

/* The kinds of a Transfer. */
enum {
    NOTHING,
    UNKNOWN,
    SENDING,
    SENDING_SYNCHRONOUSLY,
    RECEIVING,
    COLLECTING
};

/* The values of RankRecord.ending. */
enum {
    RUNNING,
    FINALIZING,
    FINALIZED,
    FAILING,
    ABORTING
};

enum {
    ANY = -1
};

typedef struct {
    int64_t kind, context, peer, tag, bytes;
} Transfer;

typedef struct {
    int64_t number, method, call, site, polls, count, polled_count;
    double limit;
    Transfer awaited[AWAITED], polled[POLLED];
} ThreadRecord;

typedef struct {
    _Atomic int64_t seq;
    int64_t size, rank, kind, freed, failed, uncounted, site, parent, first_logged, reductions;
    int64_t remote_first, remote_size;
    uint64_t sums[3];
    uint64_t checkpoints[LEVELS][CHECKPOINTS][3];
    char name[NAME];
} ContextRecord;

typedef struct {
    int64_t context, slot, peer, tag, sent, received;
} ChannelRecord;

typedef struct {
    int64_t parent, line, text;
} SiteRecord;

typedef struct {
    uint64_t entry;
    int64_t context, seq, call, total;
} SignatureRecord;

typedef struct {
    _Atomic int64_t ending, watched, logged, censuses, shared;
    int64_t changes, finished, active_thread, switches, untracked_receives, exit_code;
    int64_t excused[EXCUSED];
    int64_t tids[THREADS];
    ThreadRecord threads[THREADS];
    int64_t ids[CONTEXTS];
    ContextRecord contexts[CONTEXTS];
    Transfer requests[REQUESTS];
    ChannelRecord channels[CHANNELS];
    SiteRecord sites[SITES];
    char site_text[SITE_TEXT];
    SignatureRecord signatures[SIGNATURES];
    uint64_t log[LOG];
    int64_t shares[SHARES];
} RankRecord;

#endif
