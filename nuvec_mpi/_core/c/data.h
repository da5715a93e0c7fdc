/* The bytes of a message, in one piece or as a list of parts. */
#ifndef NUVEC_DATA_H
#define NUVEC_DATA_H

#include <stdbool.h>
#include <stddef.h>

#include "frame.h"

typedef struct {
    char *base;
    size_t size;
    size_t start; /* the sum of the sizes before it */
} Part;

/* If it is `owned`, so are `base`, `parts` and each part. Else it owns none of them. */
typedef struct {
    char *base; /* unless there are parts */
    size_t size;
    Part *parts;
    size_t count;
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

/* Whether two that have no parts share a byte. */
static inline bool data_overlap(const Data *one, const Data *other)
{
    uintptr_t distance = (uintptr_t)one->base - (uintptr_t)other->base;
    return one->size > 0 && other->size > 0 && (distance < other->size || -distance < one->size);
}

/* Return memory for `free`, or NULL. */
char *allocate(size_t size);
/* These three overwrite `data`. They return false, and leave it empty, if memory runs out. */
bool data_allocate(Data *data, size_t size);
bool data_allocate_parts(Data *data, const Span *spans, size_t count);
bool data_duplicate(Data *data, const Data *original);
void data_clear(Data *data);

/* Return the bytes that lie together from `offset` on, which must be below the size. */
Part data_run(const Data *data, size_t offset);
/* Store bytes at `offset`. What doesn't fit is dropped. */
void data_write(const Data *data, size_t offset, const char *bytes, size_t size);
/* Copy as much as fits. The two may overlap if neither has parts. */
void data_copy(const Data *target, const Data *source);

#endif
