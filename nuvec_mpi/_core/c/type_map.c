#include "type_map.h"

#include <string.h>

#include "data.h"

enum {
    /* Tables of several runs are copied run by run, in groups that stay in the cache. */
    TABLES_AT_ONCE = 128
};

/* One step of the innermost loop: its table starts at `table`. */
typedef struct {
    char *table;
    int64_t indices[MOST_LOOPS];
} Cursor;

static size_t table_size(const TypeMap *map)
{
    return map->runs[map->run_count].position;
}

bool type_map_span(const TypeMap *map, size_t count, int64_t *low, int64_t *high)
{
    int64_t reach;
    return !__builtin_mul_overflow(count - 1, map->extent, &reach) &&
           !__builtin_add_overflow(map->low, reach < 0 ? reach : 0, low) &&
           !__builtin_add_overflow(map->high, reach > 0 ? reach : 0, high);
}

size_t type_map_mean_run(const TypeMap *map)
{
    return table_size(map) / map->run_count;
}

/* Go to the table that a position lies in, and return the position within that table. */
static size_t seek(const TypeMap *map, char *base, size_t position, Cursor *cursor)
{
    size_t steps = position / table_size(map);
    cursor->table = base;
    for (size_t level = 0; level < map->loop_count; level++) {
        const Loop *loop = &map->loops[level];
        cursor->indices[level] = steps ? (int64_t)(steps % (size_t)loop->count) : 0;
        cursor->table += cursor->indices[level] * loop->stride;
        steps = steps ? steps / (size_t)loop->count : 0;
    }
    return position % table_size(map);
}

/* The steps must not go beyond the end of the innermost loop. */
static void advance(const TypeMap *map, Cursor *cursor, int64_t steps)
{
    size_t level = 0;
    for (; cursor->indices[level] + steps == map->loops[level].count; level++, steps = 1) {
        cursor->table -= cursor->indices[level] * map->loops[level].stride;
        cursor->indices[level] = 0;
    }
    cursor->table += steps * map->loops[level].stride;
    cursor->indices[level] += steps;
}

static const Run *find_run(const TypeMap *map, size_t position)
{
    size_t low = 0;
    size_t high = map->run_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (map->runs[middle].position <= position) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return &map->runs[low];
}

size_t type_map_locate(const TypeMap *map, char *base, size_t position, char **place)
{
    Cursor cursor;
    position = seek(map, base, position, &cursor);
    const Run *run = find_run(map, position);
    *place = cursor.table + run->offset + (position - run->position);
    return run[1].position - position;
}

#define COPY_EACH(length)                                                                          \
    for (int64_t at = 0; at < count; at++) {                                                       \
        memcpy(target + at * target_stride, source + at * source_stride, length);                  \
    }                                                                                              \
    break

/* A copy of a constant length takes an instruction or two, instead of a call. */
static inline void copy_strided(char *target, int64_t target_stride, const char *source,
                                int64_t source_stride, size_t length, int64_t count, size_t total)
{
    switch (length) {
    case 1:
        COPY_EACH(1);
    case 2:
        COPY_EACH(2);
    case 4:
        COPY_EACH(4);
    case 8:
        COPY_EACH(8);
    case 12:
        COPY_EACH(12);
    case 16:
        COPY_EACH(16);
    case 24:
        COPY_EACH(24);
    case 32:
        COPY_EACH(32);
    default:
        for (int64_t at = 0; at < count; at++) {
            copy_bytes(target + at * target_stride, source + at * source_stride, length, total);
        }
    }
}

/* Copy `size` bytes of each of `count` tables, from a position in them on. */
static void copy_tables(const TypeMap *map, char *table, size_t position, char *packed, size_t size,
                        int64_t count, bool packs)
{
    int64_t stride = map->loops[0].stride;
    int64_t packed_stride = (int64_t)table_size(map);
    size_t end = position + size;
    for (const Run *run = position ? find_run(map, position) : map->runs; position < end; run++) {
        size_t length = smaller(run[1].position, end) - position;
        char *place = table + run->offset + (position - run->position);
        if (packs) {
            copy_strided(packed, packed_stride, place, stride, length, count,
                         length * (size_t)count);
        } else {
            copy_strided(place, stride, packed, packed_stride, length, count, map->size);
        }
        packed += length;
        position += length;
    }
}

static void copy(const TypeMap *map, char *base, size_t position, char *packed, size_t size,
                 bool packs)
{
    Cursor cursor;
    size_t whole = table_size(map);
    size_t most = map->run_count > 1 ? TABLES_AT_ONCE : SIZE_MAX;
    for (position = seek(map, base, position, &cursor); size > 0; position = 0) {
        size_t each = smaller(size, whole - position);
        size_t count = smaller(most, (size_t)(map->loops[0].count - cursor.indices[0]));
        count = each == whole ? smaller(count, size / whole) : 1;
        copy_tables(map, cursor.table, position, packed, each, (int64_t)count, packs);
        packed += count * each;
        size -= count * each;
        if (size > 0) {
            advance(map, &cursor, (int64_t)count);
        }
    }
}

void type_map_pack(const TypeMap *map, char *base, size_t position, char *packed, size_t size)
{
    copy(map, base, position, packed, size, true);
}

void type_map_unpack(const TypeMap *map, char *base, size_t position, const char *packed,
                     size_t size)
{
    copy(map, base, position, (char *)packed, size, false);
}
