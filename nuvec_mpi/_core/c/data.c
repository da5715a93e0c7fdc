#include "data.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE = 2 * 1024 * 1024,
    SHORT_RUN = 1024,
    /* Between two type maps, so many bytes are packed at a time. */
    PACKED_AT_ONCE = 8192,
};

char *allocate(size_t size)
{
    char *memory = malloc(size ? size : 1);
#ifdef MADV_HUGEPAGE
    /* Fresh memory costs a fault for each page, which takes longer than the copy into it. */
    if (memory != NULL && size >= 2 * HUGE_PAGE) {
        size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
        madvise(memory + skipped, (size - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    }
#endif
    return memory;
}

bool data_allocate(Data *data, size_t size)
{
    char *base = allocate(size);
    *data = base ? (Data){.base = base, .size = size, .owned = true} : (Data){0};
    return base != NULL;
}

static bool begin_parts(Data *data, size_t count)
{
    *data = (Data){.parts = calloc(count ? count : 1, sizeof(Part)), .owned = true};
    return data->parts != NULL;
}

static bool add_part(Data *data, size_t size)
{
    char *base = allocate(size);
    if (base == NULL) {
        data_clear(data);
        return false;
    }
    data->parts[data->count++] = (Part){base, size, data->size};
    data->size += size;
    return true;
}

bool data_allocate_parts(Data *data, const Span *spans, size_t count)
{
    bool succeeded = begin_parts(data, count);
    for (size_t at = 0; succeeded && at < count; at++) {
        succeeded = add_part(data, spans[at].size);
    }
    return succeeded;
}

bool data_duplicate(Data *data, const Data *original)
{
    bool succeeded =
        original->parts ? begin_parts(data, original->count) : data_allocate(data, original->size);
    for (size_t at = 0; succeeded && at < original->count; at++) {
        succeeded = add_part(data, original->parts[at].size);
    }
    if (succeeded) {
        data_copy(data, original);
    }
    return succeeded;
}

void data_clear(Data *data)
{
    if (data->owned) {
        for (size_t at = 0; at < data->count; at++) {
            free(data->parts[at].base);
        }
        free(data->parts);
        free(data->base);
    }
    *data = (Data){0};
}

bool data_map(Data *data, const Data *memory, int64_t offset, const TypeMap *map, size_t count)
{
    int64_t low;
    int64_t high;
    int64_t size;
    if (count == 0) {
        *data = (Data){0};
        return true;
    }
    if (__builtin_mul_overflow(count, map->size, &size) ||
        !type_map_span(map, count, &low, &high) || __builtin_add_overflow(low, offset, &low) ||
        __builtin_add_overflow(high, offset, &high) || low < 0 || (size_t)high > memory->size) {
        return false;
    }
    bool is_one_run = map->dense && (count == 1 || map->extent == (int64_t)map->size);
    *data = data_at(memory->base + (offset + map->low), (size_t)size);
    data->map = is_one_run ? NULL : map;
    return true;
}

Data data_slice(const Data *data, size_t offset, size_t size)
{
    if (data->map == NULL) {
        return data_at(data->base + offset, size);
    }
    return (Data){data->base, size, .map = data->map, .skipped = data->skipped + offset};
}

static Part bounds_of(const Data *data)
{
    const TypeMap *map = data->map;
    int64_t low;
    int64_t high;
    if (map == NULL ||
        !type_map_span(map, (data->skipped + data->size - 1) / map->size + 1, &low, &high)) {
        return (Part){data->base, data->size, 0};
    }
    return (Part){data->base + (low - map->low), (size_t)(high - low), 0};
}

bool data_overlap(const Data *one, const Data *other)
{
    if (one->size == 0 || other->size == 0) {
        return false;
    }
    Part first = bounds_of(one);
    Part second = bounds_of(other);
    uintptr_t distance = (uintptr_t)first.base - (uintptr_t)second.base;
    return distance < second.size || -distance < first.size;
}

bool has_short_runs(const Data *data)
{
    return data->map != NULL && type_map_mean_run(data->map) < SHORT_RUN;
}

Part data_run(const Data *data, size_t offset)
{
    if (data->map != NULL) {
        char *place;
        size_t size = type_map_locate(data->map, data->base, data->skipped + offset, &place);
        return (Part){place, smaller(size, data->size - offset), offset};
    }
    if (data->parts == NULL) {
        return (Part){data->base + offset, data->size - offset, offset};
    }
    /* The last part that starts at or before the offset. It can't be an empty one. */
    size_t low = 0;
    size_t high = data->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (data->parts[middle].start <= offset) {
            low = middle;
        } else {
            high = middle;
        }
    }
    const Part *part = &data->parts[low];
    size_t skipped = offset - part->start;
    return (Part){part->base + skipped, part->size - skipped, offset};
}

size_t data_list(const Data *data, size_t offset, size_t *size, struct iovec *runs, size_t most)
{
    size_t count = 0;
    size_t end = smaller(data->size, offset + *size);
    for (*size = 0; offset + *size < end && count < most; *size += runs[count++].iov_len) {
        Part run = data_run(data, offset + *size);
        runs[count] = (struct iovec){run.base, smaller(run.size, end - run.start)};
    }
    return count;
}

void data_read(const Data *data, size_t offset, char *bytes, size_t size)
{
    if (data->map != NULL) {
        type_map_pack(data->map, data->base, data->skipped + offset, bytes, size);
        return;
    }
    for (size_t done = 0; done < size;) {
        Part run = data_run(data, offset + done);
        size_t count = smaller(run.size, size - done);
        copy_bytes(bytes + done, run.base, count, size);
        done += count;
    }
}

void data_write(const Data *data, size_t offset, const char *bytes, size_t size)
{
    if (data->map != NULL && offset < data->size) {
        size = smaller(size, data->size - offset);
        type_map_unpack(data->map, data->base, data->skipped + offset, bytes, size);
        return;
    }
    while (size > 0 && offset < data->size) {
        Part run = data_run(data, offset);
        size_t count = smaller(run.size, size);
        copy_bytes(run.base, bytes, count, data->size);
        bytes += count;
        offset += count;
        size -= count;
    }
}

static void copy_by_packing(const Data *target, const Data *source, size_t size)
{
    char packed[PACKED_AT_ONCE];
    for (size_t offset = 0; offset < size; offset += sizeof packed) {
        size_t count = smaller(sizeof packed, size - offset);
        data_read(source, offset, packed, count);
        data_write(target, offset, packed, count);
    }
}

void data_copy(const Data *target, const Data *source)
{
    size_t size = smaller(source->size, target->size);
    if (source->map != NULL && is_contiguous(target)) {
        data_read(source, 0, target->base, size);
        return;
    }
    if (has_short_runs(source)) {
        copy_by_packing(target, source, size);
        return;
    }
    for (size_t offset = 0; offset < size;) {
        Part run = data_run(source, offset);
        data_write(target, offset, run.base, run.size);
        offset += run.size;
    }
}
