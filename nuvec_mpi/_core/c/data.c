#include "data.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE = 2 * 1024 * 1024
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

Part data_run(const Data *data, size_t offset)
{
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

void data_write(const Data *data, size_t offset, const char *bytes, size_t size)
{
    while (size > 0 && offset < data->size) {
        Part run = data_run(data, offset);
        size_t count = smaller(run.size, size);
        memmove(run.base, bytes, count);
        bytes += count;
        offset += count;
        size -= count;
    }
}

void data_copy(const Data *target, const Data *source)
{
    for (size_t offset = 0; offset < smaller(source->size, target->size);) {
        Part run = data_run(source, offset);
        data_write(target, offset, run.base, run.size);
        offset += run.size;
    }
}
