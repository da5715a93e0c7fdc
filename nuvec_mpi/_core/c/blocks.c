#include "blocks.h"

#include <string.h>

#include "scratch.h"

enum {
    SCRATCH_ALIGNMENT = 64
};

static Block *block_at(const Collective *collective, const Blocks *blocks, size_t index)
{
    return &collective->blocks[blocks->area][blocks->first + index];
}

Block view_of(const Collective *collective, const Blocks *blocks, size_t index)
{
    if (blocks->count == 0) {
        return (Block){0};
    }
    Block view = *block_at(collective, blocks, index);
    view.data.owned = false;
    if (blocks->parts > 1 && view.data.base != NULL) {
        size_t items = view.data.size / collective->unit;
        size_t each = items / blocks->parts;
        size_t extra = items % blocks->parts;
        size_t low = each * blocks->part + extra * blocks->part / blocks->parts;
        size_t high = each * (blocks->part + 1) + extra * (blocks->part + 1) / blocks->parts;
        size_t unit = collective->unit;
        view.data = data_slice(&view.data, low * unit, (high - low) * unit);
    }
    return view;
}

/* Halt unless the data suits a block that is not open. */
static bool check_fit(Collective *collective, const Arrival *arrival, const Block *view)
{
    const FrameHeader *header = &arrival->header;
    const Endpoint *endpoint = collective->request->context->endpoint;
    uint8_t order = header->flags & FLAG_ORDER;
    if (order != view->order && order != 0 && view->order != 0) {
        collective->request->scrambled = true;
    }
    if (header->length == view->data.size &&
        (header->length == 0 || !clash(endpoint, header->element, view->element))) {
        return true;
    }
    collective_halt_for(collective, (Problem){MISFIT, arrival->sender, arrival->origin, *header,
                                              view->data.size, view->element});
    return false;
}

void store_block(Collective *collective, const Blocks *blocks, size_t index, const Arrival *arrival,
                 Data *data)
{
    Block view = view_of(collective, blocks, index);
    if (!view.open && !check_fit(collective, arrival, &view)) {
        return;
    }
    if (blocks->count == 0) {
        return;
    }
    Block *block = block_at(collective, blocks, index);
    if (view.open && data != NULL) {
        if (data->owned) {
            block->data = data_move(data);
        } else if (!data_duplicate(&block->data, data)) {
            collective_halt_for_memory(collective, 0);
        }
        block->open = false;
    } else if (data != NULL) {
        data_copy(&view.data, data);
    }
    if (arrival->header.element != 0) {
        block->element = arrival->header.element;
    }
    if (arrival->header.flags & FLAG_ORDER) {
        block->order = arrival->header.flags & FLAG_ORDER;
    }
}

void release_block(Collective *collective, const Blocks *blocks)
{
    if (blocks->area == SCRATCH && collective->schedule->scratch[blocks->first].count == 0) {
        Block *block = block_at(collective, blocks, 0);
        data_clear(&block->data);
        *block = (Block){.open = true};
    }
}

Arrival own_arrival(const Collective *collective, const Block *from)
{
    const Request *request = collective->request;
    return (Arrival){.header = {.flags = from->order,
                                .element = from->element,
                                .call = request->call,
                                .total = request->total,
                                .length = from->data.size}};
}

int number_of_member(const Collective *collective, size_t member, int otherwise)
{
    const Context *context = collective->request->context;
    return member < context->member_count ? context->members[member]->number : otherwise;
}

bool make_bundle(const Collective *collective, const Blocks *blocks, Data *bundle)
{
    size_t offset = blocks->count * sizeof(uint64_t);
    size_t size = offset;
    for (size_t index = 0; index < blocks->count; index++) {
        size += block_at(collective, blocks, index)->data.size;
    }
    if (!data_allocate(bundle, size)) {
        return false;
    }
    for (size_t index = 0; index < blocks->count; index++) {
        const Data *data = &block_at(collective, blocks, index)->data;
        uint64_t length = data->size;
        memcpy(bundle->base + index * sizeof length, &length, sizeof length);
        Data place = data_at(bundle->base + offset, length);
        data_copy(&place, data);
        offset += length;
    }
    return true;
}

static bool is_bundle(const Data *bundle, size_t count)
{
    if (bundle->parts != NULL || bundle->size < count * sizeof(uint64_t)) {
        return false;
    }
    size_t left = bundle->size - count * sizeof(uint64_t);
    for (size_t index = 0; index < count; index++) {
        uint64_t length;
        memcpy(&length, bundle->base + index * sizeof length, sizeof length);
        if (length > left) {
            return false;
        }
        left -= length;
    }
    return left == 0;
}

void open_bundle(Collective *collective, const Step *step, Arrival arrival, const Data *bundle)
{
    const Blocks *blocks = &step->operands[0];
    if (!is_bundle(bundle, blocks->count)) {
        collective_halt_for(
            collective, (Problem){MISFIT, arrival.sender, arrival.sender, arrival.header, 0, 0});
        return;
    }
    char *next = bundle->base + blocks->count * sizeof(uint64_t);
    for (size_t index = 0; index < blocks->count && !collective->halted; index++) {
        memcpy(&arrival.header.length, bundle->base + index * sizeof(uint64_t), sizeof(uint64_t));
        arrival.origin = number_of_member(collective, step->origin + index, arrival.sender);
        Data data = data_at(next, arrival.header.length);
        store_block(collective, blocks, index, &arrival, &data);
        next += arrival.header.length;
    }
}

static size_t aligned(size_t size)
{
    return (size + SCRATCH_ALIGNMENT - 1) / SCRATCH_ALIGNMENT * SCRATCH_ALIGNMENT;
}

bool prepare_scratch(Collective *collective)
{
    const Schedule *schedule = collective->schedule;
    size_t total = 0;
    for (size_t at = 0; at < schedule->block_counts[SCRATCH]; at++) {
        Block *block = &collective->blocks[SCRATCH][at];
        data_clear(&block->data);
        *block = view_of(collective, &schedule->scratch[at], 0);
        block->open |= schedule->scratch[at].count == 0;
        block->data = data_at(NULL, block->data.size);
        total += aligned(block->data.size);
    }
    if (total > 0 && collective->scratch == NULL &&
        (collective->scratch = scratch_allocate(total)) == NULL) {
        return false;
    }
    for (size_t at = 0, offset = 0; total > 0 && at < schedule->block_counts[SCRATCH]; at++) {
        Data *data = &collective->blocks[SCRATCH][at].data;
        data->base = collective->scratch + offset;
        offset += aligned(data->size);
    }
    return true;
}
