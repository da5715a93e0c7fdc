/* The bytes of a message, in one piece, as a list of parts, or where a type map puts them. */
#ifndef NUVEC_DATA_H
#define NUVEC_DATA_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/uio.h>

#include "copy.h"
#include "frame.h"
#include "type_map.h"

typedef struct {
    char *base;
    size_t size;
    size_t start; /* the sum of the sizes before it */
} Part;

/* If it is `owned`, so are `base`, `parts` and each part. Else it owns none of them.
 * Data that has a `map` is never owned, and has no parts. Its size is that of the packed form. */
typedef struct {
    char *base; /* unless there are parts */
    size_t size;
    Part *parts;
    size_t count;
    const TypeMap *map;
    size_t skipped; /* packed bytes of the map that come before it */
    bool owned;
} Data;

static inline Data data_at(char *base, size_t size)
{
    return (Data){.base = base, .size = size};
}

static inline Data data_borrow(const Data *data)
{
    Data view = *data;
    view.owned = false;
    return view;
}

/* Return the data, and leave nothing in its place. */
static inline Data data_move(Data *data)
{
    Data moved = *data;
    *data = (Data){0};
    return moved;
}

static inline size_t smaller(size_t first, size_t second)
{
    return first < second ? first : second;
}

static inline bool is_contiguous(const Data *data)
{
    return data->parts == NULL && data->map == NULL;
}

/* Point to items that start `offset` bytes into some memory. Return false unless it has them. */
bool data_map(Data *data, const Data *memory, int64_t offset, const TypeMap *map, size_t count);
/* Return a view of some of the bytes of data that has no parts. */
Data data_slice(const Data *data, size_t offset, size_t size);
/* Whether two that have no parts share a byte. A gap counts as a byte. */
bool data_overlap(const Data *one, const Data *other);
/* Whether its runs are so short that it is better packed than listed for the kernel. */
bool has_short_runs(const Data *data);

/* Return memory for `free`, or NULL. */
char *allocate(size_t size);
/* These three overwrite `data`. They return false, and leave it empty, if memory runs out. */
bool data_allocate(Data *data, size_t size);
bool data_allocate_parts(Data *data, const Span *spans, size_t count);
bool data_duplicate(Data *data, const Data *original);
void data_clear(Data *data);

/* Return the bytes that lie together from `offset` on, which must be below the size. */
Part data_run(const Data *data, size_t offset);
/* List the runs from `offset` on, up to `*size` bytes. Return how many, and set `*size`. */
size_t data_list(const Data *data, size_t offset, size_t *size, struct iovec *runs, size_t most);
/* Fetch bytes from `offset` on, all of which it must have. */
void data_read(const Data *data, size_t offset, char *bytes, size_t size);
/* Store bytes at `offset`. What doesn't fit is dropped. */
void data_write(const Data *data, size_t offset, const char *bytes, size_t size);
/* Copy as much as fits. The two may overlap if both are contiguous. */
void data_copy(const Data *target, const Data *source);

#endif
