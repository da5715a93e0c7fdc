#include "collective.h"

#include <stdlib.h>

#include "blocks.h"
#include "match.h"
#include "progress.h"
#include "receive.h"
#include "scratch.h"
#include "send.h"

enum {
    LONG_COLLECTIVE = 128 * 1024,
    SPARE_TRANSFERS = 64
};

static size_t count_blocks(const Schedule *schedule)
{
    const size_t *counts = schedule->block_counts;
    return counts[SOURCE] + counts[TARGET] + counts[SCRATCH];
}

Collective *collective_create(Request *request, const Schedule *schedule)
{
    size_t count = count_blocks(schedule);
    Collective *collective = malloc(sizeof(Collective) + count * sizeof(Block));
    if (collective == NULL) {
        return NULL;
    }
    collective->request = request;
    collective->schedule = schedule;
    collective->unit = 1;
    collective->kernel = NULL;
    collective->scratch = NULL;
    collective->running = false;
    collective->halted = false;
    collective->paused = false;
    collective->problem.kind = NO_PROBLEM;
    list_init(&collective->transfers);
    Block *next = collective->storage;
    for (int area = 0; area < AREAS; area++) {
        collective->blocks[area] = next;
        for (size_t at = 0; at < schedule->block_counts[area]; at++) {
            *next++ = (Block){0};
        }
    }
    return collective;
}

void collective_destroy(Collective *collective)
{
    if (collective == NULL) {
        return;
    }
    for (size_t at = 0; at < count_blocks(collective->schedule); at++) {
        if (collective->storage[at].data.owned) {
            data_clear(&collective->storage[at].data);
        }
    }
    scratch_free(collective->scratch);
    free(collective);
}

static Endpoint *endpoint_of(const Collective *collective)
{
    return collective->request->context->endpoint;
}

static void flag(Collective *collective)
{
    Endpoint *endpoint = endpoint_of(collective);
    list_remove(&collective->request->node);
    list_append(&endpoint->flagged, &collective->request->node);
    note_change(endpoint);
}

bool collective_halt(Collective *collective)
{
    if (collective->halted || collective->request->done) {
        return false;
    }
    collective->halted = true;
    collective->paused = false;
    list_remove(&collective->request->node);
    return true;
}

void collective_halt_for(Collective *collective, Problem problem)
{
    if (collective_halt(collective)) {
        collective->problem = problem;
        flag(collective);
    }
}

void collective_halt_for_memory(Collective *collective, int peer)
{
    collective_halt_for(collective,
                        (Problem){.kind = OUT_OF_MEMORY, .sender = peer, .origin = peer});
}

static bool has_signature(const Collective *collective, const FrameHeader *header)
{
    return header->call == collective->request->call && header->total == collective->request->total;
}

static void check_signature(Collective *collective, const Peer *peer, const FrameHeader *header)
{
    if (!has_signature(collective, header)) {
        collective_halt_for(collective,
                            (Problem){OTHER_SIGNATURE, peer->number, peer->number, *header, 0, 0});
    }
}

static void on_received(Collective *collective, Request *transfer)
{
    const Step *step = transfer->step;
    int sender = transfer->source->number;
    Arrival arrival = {sender, number_of_member(collective, step->origin, sender),
                       transfer->header};
    check_signature(collective, transfer->source, &transfer->header);
    if (collective->halted) {
        return;
    }
    if (step->operands[0].count > 1) {
        open_bundle(collective, step, arrival, &transfer->payload);
    } else {
        Data *data = transfer->open ? &transfer->payload : NULL;
        store_block(collective, &step->operands[0], 0, &arrival, data);
    }
}

/* The request counts among the transfers, and lacks only its data and their type. */
static Request *transfer_create(Collective *collective, RequestKind kind, const Step *step)
{
    const Request *call = collective->request;
    Endpoint *endpoint = endpoint_of(collective);
    Request *transfer;
    if (endpoint->spare_transfer_count > 0) {
        endpoint->spare_transfer_count--;
        transfer = ITEM(endpoint->spare_transfers.previous, Request, sibling);
        list_remove(&transfer->sibling);
    } else if ((transfer = malloc(sizeof(Request))) == NULL) {
        collective_halt_for_memory(collective, 0);
        return NULL;
    }
    request_init(transfer, kind, call->context);
    transfer->peer = call->context->members[step->member];
    transfer->context_id = call->context_id;
    transfer->tag = call->tag;
    transfer->call = call->call;
    transfer->total = call->total;
    transfer->awaited = call->blocking;
    transfer->parent = collective;
    transfer->step = step;
    list_append(&collective->transfers, &transfer->sibling);
    return transfer;
}

static void transfer_free(Request *transfer)
{
    Endpoint *endpoint = transfer->context->endpoint;
    list_remove(&transfer->sibling);
    data_clear(&transfer->data);
    data_clear(&transfer->payload);
    if (endpoint->spare_transfer_count < SPARE_TRANSFERS) {
        endpoint->spare_transfer_count++;
        list_append(&endpoint->spare_transfers, &transfer->sibling);
    } else {
        free(transfer);
    }
}

static void make_runnable(Collective *collective)
{
    Request *request = collective->request;
    if (!collective->running && !collective->halted && !collective->paused &&
        !is_listed(&request->node)) {
        list_append(&endpoint_of(collective)->runnable, &request->node);
    }
}

void collective_transfer_done(Request *transfer)
{
    Collective *collective = transfer->parent;
    if (transfer->fault != NO_FAULT) {
        collective_halt_for_memory(collective,
                                   transfer->fault == PEER_NO_MEMORY ? transfer->peer->number : 0);
    } else if (transfer->kind == RECEIVE && !collective->halted) {
        on_received(collective, transfer);
    }
    transfer_free(transfer);
    if (list_is_empty(&collective->transfers)) {
        make_runnable(collective);
    }
}

static void take_send(Collective *collective, const Step *step)
{
    const Request *call = collective->request;
    const Blocks *blocks = &step->operands[0];
    Block block = {.element = call->element, .order = call->flags & FLAG_ORDER};
    if (blocks->count <= 1) {
        block = view_of(collective, blocks, 0);
    } else if (!make_bundle(collective, blocks, &block.data)) {
        collective_halt_for_memory(collective, 0);
        return;
    }
    FrameHeader header = {
        .flags = block.order | (collective->schedule->synchronizing ? FLAG_NO_CREDIT : 0),
        .element = block.element,
        .context = call->context_id,
        .tag = call->tag,
        .call = call->call,
        .total = call->total,
    };
    Request *send = NULL;
    if (!send_at_once(call->context->members[step->member], &header, &block.data)) {
        send = transfer_create(collective, SEND, step);
    }
    if (send == NULL) {
        data_clear(&block.data);
        return;
    }
    send->flags = header.flags;
    send->element = header.element;
    send->data = block.data;
    send_start(send);
}

/* Whether no step that another rank waits for comes between this one and the next wait. */
static bool ends_round(const Collective *collective, const Step *step)
{
    const Step *end = collective->schedule->steps + collective->schedule->step_count;
    step += step + 1 < end && step[1].kind == STEP_COPY;
    return step + 1 == end || step[1].kind == STEP_WAIT;
}

/* A block that is in its link already needs no request. Return whether this one was. */
static bool receive_at_once(Collective *collective, const Step *step)
{
    const Request *call = collective->request;
    Peer *peer = call->context->members[step->member];
    if (step->operands[0].count > 1) {
        return false;
    }
    if (call->blocking && ends_round(collective, step)) {
        progress_spin_for(peer);
    }
    Arrival arrival;
    const char *body = receive_in_link(peer, call->context_id, call->tag, &arrival.header);
    if (body == NULL) {
        return false;
    }
    arrival.sender = peer->number;
    arrival.origin = number_of_member(collective, step->origin, peer->number);
    check_signature(collective, peer, &arrival.header);
    if (!collective->halted) {
        Data data = data_at((char *)body, arrival.header.length);
        store_block(collective, &step->operands[0], 0, &arrival, &data);
    }
    receive_in_link_done(peer, &arrival.header);
    return true;
}

static void take_receive(Collective *collective, const Step *step)
{
    if (receive_at_once(collective, step)) {
        return;
    }
    Request *receive = transfer_create(collective, RECEIVE, step);
    if (receive != NULL) {
        Block view = view_of(collective, &step->operands[0], 0);
        receive->open = view.open || step->operands[0].count > 1;
        if (!receive->open) {
            receive->data = view.data;
        }
        receive_start(receive);
    }
}

static void take_copy(Collective *collective, const Step *step)
{
    Block from = view_of(collective, &step->operands[1], 0);
    Arrival arrival = own_arrival(collective, &from);
    store_block(collective, &step->operands[0], 0, &arrival, &from.data);
}

static bool is_operand(const Blocks *blocks, const Block *view, const Block *out)
{
    return blocks->count == 1 && !view->open && is_contiguous(&view->data) &&
           view->data.size == out->data.size;
}

static void take_combine(Collective *collective, const Step *step)
{
    const Blocks *operands = step->operands;
    Block out = view_of(collective, &operands[0], 0);
    Block left = view_of(collective, &operands[1], 0);
    Block right = view_of(collective, &operands[2], 0);
    if (collective->kernel != NULL && is_operand(&operands[0], &out, &out) &&
        is_operand(&operands[1], &left, &out) && is_operand(&operands[2], &right, &out)) {
        collective->kernel(out.data.base, left.data.base, right.data.base, out.data.size);
        return;
    }
    collective->paused = true;
    collective->operands_taken = false;
    if (collective->request->blocking) {
        note_change(endpoint_of(collective));
    } else {
        flag(collective);
    }
}

static void report_stray(const Envelope *envelope)
{
    Event *event = add_event(envelope->peer->endpoint, ON_STRAY, envelope->peer->number);
    if (event != NULL) {
        event->header = envelope->header;
    }
}

static void conclude(Collective *collective)
{
    Request *request = collective->request;
    Endpoint *endpoint = endpoint_of(collective);
    table_remove(&endpoint->calls_open, &request->entry);
    Envelope *envelope;
    while ((envelope = match_find(endpoint, request->context_id, NULL, request->tag)) != NULL) {
        report_stray(envelope);
        envelope_drop(envelope);
    }
    request_finish(request);
}

static void advance(Collective *collective)
{
    const Schedule *schedule = collective->schedule;
    collective->running = true;
    while (!collective->halted && !collective->paused) {
        bool at_end = collective->next_step == schedule->step_count;
        const Step *step = &schedule->steps[collective->next_step];
        if ((at_end || step->kind == STEP_WAIT) && !list_is_empty(&collective->transfers)) {
            break;
        }
        if (at_end) {
            conclude(collective);
            break;
        }
        collective->next_step++;
        if (step->kind == STEP_SEND) {
            take_send(collective, step);
        } else if (step->kind == STEP_RECEIVE) {
            take_receive(collective, step);
        } else if (step->kind == STEP_COPY) {
            take_copy(collective, step);
        } else if (step->kind == STEP_COMBINE) {
            take_combine(collective, step);
        } else if (step->operands[0].count == 1) {
            release_block(collective, &step->operands[0]);
        }
    }
    collective->running = false;
}

bool run_collectives(Endpoint *endpoint, bool may_take_long)
{
    bool moved = false;
    while (!list_is_empty(&endpoint->runnable)) {
        Request *request = ITEM(endpoint->runnable.next, Request, node);
        if (request->collective->is_long && !may_take_long) {
            break;
        }
        list_remove(&request->node);
        advance(request->collective);
        moved = true;
    }
    return moved;
}

static uint64_t key_of_call(uint64_t context_id, int64_t seq)
{
    return hash_of(context_id, (uint64_t)seq, 0);
}

void collective_begin(Collective *collective)
{
    Request *request = collective->request;
    request_begin(request);
    request->context_id++;
    request->tag = request->context->next_seq++;
    collective->next_step = 0;
    collective->halted = false;
    collective->paused = false;
    collective->problem.kind = NO_PROBLEM;
    uint64_t key = key_of_call(request->context_id, request->tag);
    table_insert(&endpoint_of(collective)->calls_open, &request->entry, key);
}

void collective_launch(Collective *collective)
{
    Request *request = collective->request;
    Endpoint *endpoint = endpoint_of(collective);
    if (request->done || collective->halted) {
        return;
    }
    const size_t *counts = collective->schedule->block_counts;
    size_t size = 0;
    for (size_t at = 0; at < counts[SOURCE] + counts[TARGET]; at++) {
        size += collective->storage[at].data.size;
    }
    collective->is_long = size > LONG_COLLECTIVE;
    if (counts[SCRATCH] > 0 && !prepare_scratch(collective)) {
        collective_halt_for_memory(collective, 0);
    }
    Envelope *envelope = match_find(endpoint, request->context_id, NULL, request->tag);
    for (; envelope != NULL; envelope = match_find_next(envelope, NULL, request->tag)) {
        check_signature(collective, envelope->peer, &envelope->header);
    }
    make_runnable(collective);
}

void collective_abandon(Collective *collective)
{
    Request *request = collective->request;
    Endpoint *endpoint = endpoint_of(collective);
    collective_halt(collective);
    while (!list_is_empty(&collective->transfers)) {
        Request *transfer = ITEM(collective->transfers.next, Request, sibling);
        request_abandon(transfer);
        transfer_free(transfer);
    }
    table_remove(&endpoint->calls_open, &request->entry);
    Envelope *envelope;
    while ((envelope = match_find(endpoint, request->context_id, NULL, request->tag)) != NULL) {
        envelope_drop(envelope);
    }
}

bool collective_expects(const Envelope *envelope)
{
    Endpoint *endpoint = envelope->peer->endpoint;
    const FrameHeader *header = &envelope->header;
    FOR_EACH_ENTRY(entry, &endpoint->calls_open, key_of_call(header->context, header->tag))
    {
        Request *request = ITEM(entry, Request, entry);
        if (request->context_id == header->context && request->tag == header->tag) {
            check_signature(request->collective, envelope->peer, header);
            return true;
        }
    }
    const Context *context = context_find(endpoint, header->context - 1);
    if (context ? header->tag >= context->next_seq
                : !context_was_closed(endpoint, header->context - 1)) {
        return true;
    }
    report_stray(envelope);
    return false;
}

static const Step *paused_step(const Collective *collective)
{
    return &collective->schedule->steps[collective->next_step - 1];
}

size_t collective_operand_count(const Collective *collective)
{
    const Blocks *operands = paused_step(collective)->operands;
    return (size_t)operands[1].count + operands[2].count;
}

Data collective_operand(const Collective *collective, size_t index)
{
    const Blocks *operands = paused_step(collective)->operands;
    size_t first = operands[1].count;
    return view_of(collective, &operands[index < first ? 1 : 2],
                   index < first ? index : index - first)
        .data;
}

void collective_resume(Collective *collective, const Data *result)
{
    Block from = {.data = data_borrow(result)};
    Arrival arrival = own_arrival(collective, &from);
    collective->paused = false;
    list_remove(&collective->request->node);
    store_block(collective, &paused_step(collective)->operands[0], 0, &arrival, &from.data);
    make_runnable(collective);
}
