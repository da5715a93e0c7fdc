/* Where the bytes of a datatype lie in memory. `_data/type_maps.py` writes these. */
#ifndef NUVEC_TYPE_MAP_H
#define NUVEC_TYPE_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MOST_LOOPS = 8
};

typedef struct {
    int64_t count;
    int64_t stride;
} Loop;

/* Bytes that lie together. The offset counts from the item's lowest byte. In the packed form they
 * end where the next run starts. */
typedef struct {
    int64_t offset;
    size_t position;
} Run;

/* Nested loops over a table of runs, in the order of the packed form. The innermost loop comes
 * first, and the last one steps from item to item. A map owns nothing, and never changes. */
typedef struct {
    size_t size; /* of an item, never 0 */
    int64_t extent;
    int64_t low; /* the offsets of an item's first byte, and of the end of its last */
    int64_t high;
    uint32_t element; /* of its first element */
    uint32_t scalar;  /* 0 unless all its elements are such numbers */
    uint64_t dense;   /* an item is one run */
    size_t loop_count;
    size_t run_count;
    Loop loops[MOST_LOOPS];
    Run runs[]; /* and one more, whose position is the size of the table */
} TypeMap;

/* Find the bounds of one or more items. Return false if they overflow. */
bool type_map_span(const TypeMap *map, size_t count, int64_t *low, int64_t *high);
size_t type_map_mean_run(const TypeMap *map);

/* In these three, `base` is the first item's lowest byte, and `position` is in the packed form. */
/* Point to a byte, and return how many lie together from there on. */
size_t type_map_locate(const TypeMap *map, char *base, size_t position, char **place);
void type_map_pack(const TypeMap *map, char *base, size_t position, char *packed, size_t size);
void type_map_unpack(const TypeMap *map, char *base, size_t position, const char *packed,
                     size_t size);

#endif
