/* The messages that a rank has sent and received, and its open requests.
 *
 * A watcher takes a message to be on its way while more have been sent than received. So where a
 * count is lost, the error must be a receive too few, or else the context is marked.
 */
#include "recorder.h"

enum {
    PROBED = 32
};

/* So many messages stand for a persistent send whose starts can't be counted. */
#define COUNTLESS ((int64_t)1 << 32)

/* Beside each of `RankRecord.requests`. A persistent request is NOTHING there until it is started,
 * and `kind` is what it then becomes. */
static Word handles[REQUESTS];
static struct {
    uint64_t serial;
    int64_t kind;
    int slot;
    bool is_opaque, persists;
} details[REQUESTS];

static ChannelRecord *channel_of(int slot, const Transfer *transfer)
{
    RankRecord *record = recorder.record;
    int64_t tag_class = transfer->tag % TAG_CLASSES;
    uint64_t key = (uint64_t)(transfer->peer * TAG_CLASSES + tag_class);
    uint64_t start = stir((uint64_t)transfer->context, key);
    ChannelRecord *spare = NULL;
    for (uint64_t step = 0; step < PROBED; step++) {
        ChannelRecord *channel = &record->channels[(start + step) % CHANNELS];
        if (channel->context == transfer->context && channel->peer == transfer->peer &&
            channel->tag % TAG_CLASSES == tag_class) {
            return channel;
        }
        if (spare == NULL &&
            (channel->context == 0 || channel->context != record->ids[channel->slot])) {
            spare = channel;
        }
        if (channel->context == 0) {
            break;
        }
    }
    if (spare != NULL) {
        *spare = (ChannelRecord){transfer->context, slot, transfer->peer, transfer->tag, 0, 0};
    }
    return spare;
}

void count_message(int slot, const Transfer *transfer, int64_t amount)
{
    if (slot < 0 || recorder.record->ids[slot] != transfer->context || transfer->peer < 0 ||
        transfer->tag < 0) {
        return;
    }
    ChannelRecord *channel = channel_of(slot, transfer);
    if (channel == NULL) {
        recorder.record->contexts[slot].uncounted = true;
    } else if (transfer->kind == RECEIVING) {
        channel->received += amount;
    } else {
        channel->sent += amount;
        channel->tag = transfer->tag;
    }
}

/* Return the place of a request, or with `wanted` 0 a free one; or -1. */
static int place_of(Word handle, Word wanted)
{
    uint64_t start = stir(0, (uint64_t)handle);
    for (uint64_t step = 0; step < PROBED; step++) {
        if (handles[(start + step) % REQUESTS] == wanted) {
            return (int)((start + step) % REQUESTS);
        }
    }
    return -1;
}

static int add(Word handle, const Transfer *transfer, int slot, bool is_opaque)
{
    static uint64_t serial;
    /* Libraries give one handle to all sends that are complete at once. */
    int place = place_of(handle, handle);
    place = place < 0 ? place_of(handle, 0) : place;
    if (place < 0) {
        recorder.record->untracked_receives += transfer->kind == RECEIVING;
        return place;
    }
    handles[place] = handle;
    details[place].serial = ++serial;
    details[place].slot = slot;
    details[place].kind = transfer->kind;
    details[place].is_opaque = is_opaque;
    details[place].persists = false;
    recorder.record->requests[place] = *transfer;
    return place;
}

void tracked_add(Word handle, const Transfer *transfer, int slot, bool is_opaque)
{
    add(handle, transfer, slot, is_opaque);
}

static bool is_send(int64_t kind)
{
    return kind == SENDING || kind == SENDING_SYNCHRONOUSLY;
}

bool tracked_add_persistent(Word handle, const Transfer *transfer, int slot)
{
    int place = add(handle, transfer, slot, false);
    if (place >= 0) {
        details[place].persists = true;
        recorder.record->requests[place].kind = NOTHING;
    } else if (is_send(transfer->kind)) {
        count_message(slot, transfer, COUNTLESS);
    }
    return place >= 0;
}

static bool is_current(const Tracked *tracked)
{
    return tracked->place >= 0 && details[tracked->place].serial == tracked->serial;
}

/* A persistent request has been started. Open MPI may have given it another handle. */
void tracked_start(const Tracked *tracked, Word handle)
{
    if (!tracked->persists || !is_current(tracked)) {
        return;
    }
    int place = tracked->place, slot = details[place].slot;
    Transfer transfer = tracked->transfer;
    transfer.kind = details[place].kind;
    if (transfer.kind == COLLECTING) {
        transfer.tag = slot_log(slot, transfer.peer, transfer.bytes, 0, 0);
    }
    if (handles[place] != handle) {
        tracked_remove(tracked);
        tracked_add_persistent(handle, &transfer, slot);
        place = place_of(handle, handle);
    }
    if (place >= 0) {
        details[place].is_opaque = false;
        recorder.record->requests[place] = transfer;
    }
    if (is_send(transfer.kind)) {
        count_message(slot, &transfer, 1);
    }
}

/* A persistent request has finished, and may be started again. */
void tracked_rest(const Tracked *tracked)
{
    if (is_current(tracked)) {
        recorder.record->requests[tracked->place].kind = NOTHING;
    }
}

Tracked tracked_find(Word handle)
{
    bool is_null = handle == recorder.library.request_null;
    int place = is_null || handle == 0 ? -1 : place_of(handle, handle);
    if (place < 0) {
        return (Tracked){.transfer.kind = is_null ? NOTHING : UNKNOWN, .place = -1, .slot = -1};
    }
    bool is_opaque = details[place].is_opaque;
    return (Tracked){recorder.record->requests[place],
                     place,
                     is_opaque ? -1 : details[place].slot,
                     details[place].serial,
                     is_opaque,
                     details[place].persists};
}

/* It may still take a message, but nobody can tell what a wait for it needs. */
void tracked_cancel(Word handle)
{
    int place = tracked_find(handle).place;
    if (place >= 0) {
        details[place].is_opaque = true;
    }
}

/* Another thread may have been given the same handle since `tracked` was looked up. */
void tracked_remove(const Tracked *tracked)
{
    if (is_current(tracked)) {
        handles[tracked->place] = 0;
        recorder.record->requests[tracked->place].kind = NOTHING;
    }
}
