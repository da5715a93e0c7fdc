/* The endpoint under test, and the calls that a program makes on it, as the binding makes them.
 *
 * A request and its buffers are freed as soon as it is done, so the sanitizer sees any later use.
 */
#ifndef FUZZ_PROGRAM_H
#define FUZZ_PROGRAM_H

#include <assert.h>

#include "allocation.h"
#include "collective.h"
#include "link.h"
#include "peer.h"
#include "receive.h"
#include "send.h"

enum {
    /* This rank, the peer on the link, and one that never has a link. */
    MEMBERS = 3,
    CONTEXTS = 2,
    CALLS = 16,
    BLOCKS_PER_AREA = 3,
    MOST_STEPS = 12
};

/* A request with all that it points to. It owns `buffers`. */
typedef struct {
    Request request;
    void *buffers[4 * BLOCKS_PER_AREA];
    size_t buffer_count;
    Part parts[BLOCKS_PER_AREA];
    Schedule schedule;
    Step steps[MOST_STEPS];
    Blocks scratch[BLOCKS_PER_AREA];
} Call;

/* It owns `endpoint` and `calls`. */
static struct {
    Endpoint *endpoint;
    Peer *peer; /* the one on the link */
    Context contexts[CONTEXTS];
    Call *calls[CALLS];
} program;

static Context *take_context(void)
{
    return &program.contexts[take_below(CONTEXTS)];
}

static uint32_t take_member(void)
{
    static const uint32_t members[] = {1, 1, 1, 1, 1, 0, 0, 2};
    return members[take_below(COUNT_OF(members))];
}

static Request *take_request(void)
{
    Call *call = program.calls[take_below(CALLS)];
    return call ? &call->request : NULL;
}

/* Return NULL if no more calls can be made. */
static Call *call_create(RequestKind kind, Context *context)
{
    for (size_t at = 0; at < CALLS && !program.endpoint->closed; at++) {
        if (program.calls[at] == NULL) {
            Call *call = allocate_freely(sizeof(Call));
            request_init(&call->request, kind, context);
            call->request.held = true;
            program.calls[at] = call;
            return call;
        }
    }
    return NULL;
}

static void call_free(Call *call)
{
    request_clear(&call->request);
    for (size_t at = 0; at < call->buffer_count; at++) {
        free(call->buffers[at]);
    }
    for (size_t at = 0; at < CALLS; at++) {
        if (program.calls[at] == call) {
            program.calls[at] = NULL;
        }
    }
    free(call);
}

static void *add_buffer(Call *call, size_t size)
{
    return call->buffers[call->buffer_count++] = allocate_freely(size);
}

static Data take_contiguous(Call *call)
{
    size_t size = take_size();
    return data_at(add_buffer(call, size), size);
}

/* Some runs with gaps between them, in loops that may go backward. */
static const TypeMap *take_type_map(Call *call)
{
    static const size_t lengths[] = {1, 8, 12, 100, 5000};
    size_t run_count = 1 + take_below(3);
    TypeMap *map = add_buffer(call, sizeof(TypeMap) + (run_count + 1) * sizeof(Run));
    map->run_count = run_count;
    for (size_t at = 0; at < run_count; at++) {
        size_t length = lengths[take_below(COUNT_OF(lengths))];
        map->runs[at] = (Run){map->high + (at > 0), map->size};
        map->high = map->runs[at].offset + (int64_t)length;
        map->size += length;
    }
    map->runs[run_count].position = map->size;
    for (size_t left = take_below(3); left > 0; left--) {
        Loop loop = {2 + (int64_t)take_below(3), take_flag() ? -map->high - 1 : map->high + 1};
        int64_t reach = (loop.count - 1) * (map->high + 1);
        for (size_t at = 0; loop.stride < 0 && at < run_count; at++) {
            map->runs[at].offset += reach;
        }
        map->high += reach;
        map->size *= (size_t)loop.count;
        map->loops[map->loop_count++] = loop;
    }
    map->extent = take_flag() ? -map->high - 1 : map->high + 1;
    map->loops[map->loop_count++] = (Loop){INT64_MAX, map->extent};
    return map;
}

/* Some bytes of items that have gaps, in memory that just holds those items. */
static Data take_mapped(Call *call)
{
    const TypeMap *map = take_type_map(call);
    size_t skipped = take_flag() ? take_byte() : 0;
    size_t size = take_size();
    size_t count = (skipped + size + map->size - 1) / map->size + (size == 0);
    int64_t low;
    int64_t high;
    bool fits = type_map_span(map, count, &low, &high);
    assert(fits);
    Data memory = data_at(add_buffer(call, (size_t)(high - low)), (size_t)(high - low));
    Data items;
    fits = data_map(&items, &memory, -low, map, count);
    assert(fits);
    return data_slice(&items, skipped, size);
}

static Data take_buffer(Call *call)
{
    return take_below(4) == 3 ? take_mapped(call) : take_contiguous(call);
}

static Data take_parts(Call *call)
{
    Data data = {.parts = call->parts, .count = take_below(BLOCKS_PER_AREA + 1)};
    for (size_t at = 0; at < data.count; at++) {
        Data part = take_contiguous(call);
        data.parts[at] = (Part){part.base, part.size, data.size};
        data.size += part.size;
    }
    return data;
}

static void take_pattern(Request *request)
{
    request->peer = take_flag() ? NULL : request->context->members[take_member()];
    request->tag = take_flag() ? ANY_TAG : (int64_t)take_below(TAGS);
}

static void start_send(void)
{
    Call *call = call_create(SEND, take_context());
    if (call == NULL) {
        return;
    }
    Request *send = &call->request;
    send->peer = send->context->members[take_member()];
    send->tag = (int64_t)take_below(TAGS);
    send->synchronous = take_flag();
    send->data = take_flag() ? take_parts(call) : take_buffer(call);
    request_begin(send);
    send_start(send);
}

static Request *receive_create(Context *context)
{
    Call *call = call_create(RECEIVE, context);
    if (call == NULL) {
        return NULL;
    }
    Request *receive = &call->request;
    receive->open = take_flag();
    if (!receive->open) {
        receive->data = take_buffer(call);
    }
    request_begin(receive);
    return receive;
}

static void start_receive(void)
{
    Request *receive = receive_create(take_context());
    if (receive != NULL) {
        take_pattern(receive);
        receive_start(receive);
    }
}

static void start_probe(void)
{
    Call *call = call_create(PROBE, take_context());
    if (call != NULL) {
        take_pattern(&call->request);
        call->request.claims = take_flag();
        request_begin(&call->request);
        probe_start(&call->request);
    }
}

/* Receive the message that a probe has claimed, or drop it. */
static void settle_claim(void)
{
    Request *probe = take_request();
    if (probe == NULL || probe->kind != PROBE || !probe->done) {
        return;
    }
    Request *receive = probe->envelope && take_flag() ? receive_create(probe->context) : NULL;
    if (receive != NULL) {
        Envelope *envelope = probe->envelope;
        probe->envelope = NULL;
        receive_claimed(receive, envelope);
    }
    call_free(ITEM(probe, Call, request));
}

static Blocks take_blocks(void)
{
    Blocks blocks = {.count = 1, .parts = 1};
    blocks.area = (uint32_t)(TARGET + take_number(AREAS)) % (AREAS + (take_byte() == 255));
    blocks.first = (uint32_t)take_number(BLOCKS_PER_AREA);
    if (take_flag()) {
        blocks.count = (uint32_t)take_number(BLOCKS_PER_AREA + 1);
    } else if (take_flag()) {
        blocks.parts = 1 + (uint32_t)take_number(3);
        blocks.part = (uint32_t)take_number(3);
    }
    return blocks;
}

static void take_steps(Call *call)
{
    call->schedule.step_count = take_below(MOST_STEPS + 1);
    for (size_t at = 0; at < call->schedule.step_count; at++) {
        Step *step = &call->steps[at];
        step->kind = (uint32_t)take_number(STEP_WAIT + 1);
        step->member = take_member();
        step->origin = (uint32_t)take_number(MEMBERS);
        for (size_t index = 0; index < COUNT_OF(step->operands); index++) {
            bool is_used = index == 0 || step->kind == STEP_COPY || step->kind == STEP_COMBINE;
            step->operands[index] = is_used ? take_blocks() : (Blocks){.parts = 1};
        }
    }
}

/* Random steps are seldom all valid, so here is a schedule with each kind of step and of block. */
static void use_usual_steps(Call *call)
{
    const Blocks none = {.parts = 1};
    const Blocks source = {SOURCE, 0, 1, 0, 1};
    const Blocks target = {TARGET, 0, 1, 0, 1};
    const Blocks bundle = {TARGET, 1, 2, 0, 1};
    const Blocks like_source = {SCRATCH, 0, 1, 0, 1};
    const Blocks open = {SCRATCH, 1, 1, 0, 1};
    const Step steps[] = {
        {STEP_RECEIVE, 1, 1, {like_source, none, none}},
        {STEP_SEND, 1, 0, {source, none, none}},
        {STEP_WAIT, 0, 0, {none, none, none}},
        {STEP_COMBINE, 0, 0, {target, source, like_source}},
        {STEP_RECEIVE, 1, 1, {bundle, none, none}},
        {STEP_RECEIVE, 1, 1, {open, none, none}},
        {STEP_WAIT, 0, 0, {none, none, none}},
        {STEP_SEND, 1, 0, {bundle, none, none}},
        {STEP_SEND, 1, 0, {open, none, none}},
        {STEP_COPY, 0, 0, {like_source, source, none}},
    };
    memcpy(call->steps, steps, sizeof steps);
    call->schedule.step_count = COUNT_OF(steps);
}

static bool take_schedule(Call *call)
{
    call->schedule = (Schedule){
        .steps = call->steps,
        .scratch = call->scratch,
        .block_counts = {BLOCKS_PER_AREA, BLOCKS_PER_AREA, BLOCKS_PER_AREA},
        .synchronizing = take_flag(),
    };
    call->scratch[0] = (Blocks){SOURCE, 0, 1, 0, 1};
    call->scratch[1] = (Blocks){.parts = 1};
    call->scratch[2] = take_blocks();
    if (take_flag()) {
        take_steps(call);
    } else {
        use_usual_steps(call);
    }
    return schedule_check(&call->schedule);
}

static void start_collective(void)
{
    enum {
        SUM = 3,
        UINT8 = 5
    };
    Call *call = call_create(COLLECTIVE, take_context());
    if (call == NULL) {
        return;
    }
    Request *request = &call->request;
    Collective *collective =
        take_schedule(call) ? collective_create(request, &call->schedule) : NULL;
    if (collective == NULL) {
        call_free(call);
        return;
    }
    request->collective = collective;
    request->blocking = take_flag();
    collective->unit = 1 + take_below(8);
    collective->kernel = take_flag() ? NULL : kernel_for(SUM, UINT8);
    bool has_open_targets = take_flag();
    Block like = {.element = (uint32_t)take_below(3)};
    like.order = take_byte() & FLAG_ORDER;
    for (size_t at = 0; at < BLOCKS_PER_AREA; at++) {
        like.data = take_buffer(call);
        collective->blocks[SOURCE][at] = like;
        like.data = take_buffer(call);
        collective->blocks[TARGET][at] = has_open_targets ? (Block){.open = true} : like;
    }
    collective_begin(collective);
    collective_launch(collective);
}

/* Do for a paused collective what Python does: copy its operands, and give it a result. */
static void resume_collective(void)
{
    Request *request = take_request();
    if (request == NULL || request->kind != COLLECTIVE || !request->collective->paused) {
        return;
    }
    Data result = {0};
    for (size_t at = 0; at < collective_operand_count(request->collective); at++) {
        Data operand = collective_operand(request->collective, at);
        data_clear(&result);
        data_duplicate(&result, &operand);
    }
    collective_resume(request->collective, &result);
    data_clear(&result);
}

static void cancel_request(void)
{
    Request *request = take_request();
    if (request != NULL) {
        request_cancel(request);
    }
}

static void fail_request(void)
{
    Request *request = take_request();
    if (request != NULL && !request->done) {
        request_abandon(request);
        request_finish(request);
    }
}

static void change_context(void)
{
    Context *context = take_context();
    switch (take_below(3)) {
    case 0:
        context_discard(context, (int64_t)take_below(TAGS + 1) - 1);
        break;
    case 1: {
        uint64_t id = take_below(CONTEXT_IDS) & ~1u;
        context_renew(context, id, (int64_t)take_below(TAGS));
        break;
    }
    default:
        context_free(context);
    }
}

static void send_control(void)
{
    Data body = data_at(filler, take_size());
    emit(program.peer, &(FrameHeader){.kind = FRAME_CONTROL, .length = body.size}, &body);
}

/* No input is long enough to use up the credit by sending, or to be owed much by receiving. */
static void skew_credit(void)
{
    program.peer->credit = (int64_t)take_size();
    program.peer->owed = take_flag() ? REPAYMENT - 1 : program.peer->owed;
}

static void plan_failed_allocation(void)
{
    limits.until_failure = 1 + take_below(8);
}

static void end_something(void)
{
    Peer *peer = program.endpoint->peers[take_member()];
    switch (take_below(3)) {
    case 0:
        drop_output(peer, take_flag());
        break;
    case 1:
        link_detach(peer);
        break;
    default:
        endpoint_close(program.endpoint);
    }
}

/* Handle the events, and free the requests that are done, but for probes that hold a message. */
static void tidy_up(void)
{
    Endpoint *endpoint = program.endpoint;
    if (endpoint->out_of_memory) {
        endpoint_close(endpoint);
    }
    FOR_EACH(node, &endpoint->events)
    {
        Event *event = ITEM(node, Event, node);
        if (event->kind == ON_CONTROL) {
            endpoint->peers[event->subject]->blocked = false;
        }
        event_free(event);
    }
    FOR_EACH(node, &endpoint->flagged)
    {
        const Collective *collective = ITEM(node, Request, node)->collective;
        assert(collective->halted || collective->paused);
        list_remove(node);
    }
    FOR_EACH(node, &endpoint->finished)
    {
        Request *request = ITEM(node, Request, node);
        assert(request->done && request->outgoing == NULL && !is_listed(&request->entry.node));
        list_remove(node);
        if (request->envelope == NULL) {
            call_free(ITEM(request, Call, request));
        } else {
            assert(request->claims);
        }
    }
}

static void program_open(void)
{
    Endpoint *endpoint = allocate_freely(sizeof(Endpoint));
    bool succeeded = endpoint_init(endpoint, true);
    endpoint_lock(endpoint);
    while (succeeded && endpoint->peer_count < MEMBERS) {
        succeeded = endpoint_add_peer(endpoint) != NULL;
    }
    assert(succeeded);
    program.endpoint = endpoint;
    program.peer = endpoint->peers[1];
    for (size_t at = 0; at < CONTEXTS; at++) {
        program.contexts[at] = (Context){.endpoint = endpoint,
                                         .id = 2 * at,
                                         .members = endpoint->peers,
                                         .member_count = MEMBERS,
                                         .remote_count = MEMBERS};
        context_open(&program.contexts[at]);
    }
}

/* The leak check can't see what is lost while a list or a counter still knows of it. */
static void check_empty(const Endpoint *endpoint)
{
    const Table *tables[] = {&endpoint->contexts,   &endpoint->posted,     &endpoint->unexpected,
                             &endpoint->calls_open, &endpoint->offers_out, &endpoint->offers_in};
    for (size_t at = 0; at < COUNT_OF(tables); at++) {
        assert(tables[at]->count == 0);
    }
    const Node *lists[] = {&endpoint->probes,   &endpoint->starved, &endpoint->pulls,
                           &endpoint->runnable, &endpoint->flagged, &endpoint->finished,
                           &endpoint->events};
    for (size_t at = 0; at < COUNT_OF(lists); at++) {
        assert(list_is_empty(lists[at]));
    }
    for (size_t pattern = 0; pattern < PATTERNS; pattern++) {
        assert(endpoint->posted_counts[pattern] == 0);
    }
    int64_t loans = 0;
    for (size_t number = 0; number < MEMBERS; number++) {
        const Peer *peer = endpoint->peers[number];
        assert(peer->offer_count == 0 && peer->open_sends == 0 && peer->awaited_payloads == 0);
        assert(list_is_empty(&peer->outbox) && list_is_empty(&peer->arriving));
        assert(peer->credit >= 0 && peer->owed >= 0 && peer->loan >= 0);
        loans += peer->loan;
    }
    assert(loans == endpoint->loans);
}

static void program_close(void)
{
    Endpoint *endpoint = program.endpoint;
    endpoint_close(endpoint);
    for (size_t at = 0; at < CALLS; at++) {
        if (program.calls[at] != NULL) {
            assert(program.calls[at]->request.done);
            call_free(program.calls[at]);
        }
    }
    for (size_t at = 0; at < CONTEXTS; at++) {
        bool closed = context_free(&program.contexts[at]);
        assert(closed);
    }
    check_empty(endpoint);
    endpoint_unlock(endpoint);
    endpoint_destroy(endpoint);
    free(endpoint);
    memset(&program, 0, sizeof program);
}

#endif
