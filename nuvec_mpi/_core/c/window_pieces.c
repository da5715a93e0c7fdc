/* The table of the memory that a rank has attached to a dynamic window. */
#include "window.h"

#include <errno.h>
#include <string.h>

static size_t count_of(const Target *target)
{
    return smaller(atomic_load(&target->control->piece_count), MOST_PIECES);
}

/* Return the place of the first piece that ends after an address. */
static size_t find(const Target *target, uint64_t address)
{
    size_t low = 0;
    size_t high = count_of(target);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (target->pieces[middle].end <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* A run may go on from one piece into the next. */
bool is_attached(const Target *target, const Data *place)
{
    size_t count = count_of(target);
    for (size_t done = 0; done < place->size;) {
        Part run = data_run(place, done);
        uint64_t start = (uintptr_t)run.base;
        size_t at = find(target, start);
        Piece piece = at < count ? target->pieces[at] : (Piece){0};
        if (start < piece.start || piece.end <= start) {
            return false;
        }
        done += smaller(run.size, piece.end - start);
    }
    return true;
}

int pieces_insert(const Target *target, Piece piece)
{
    size_t count = count_of(target);
    size_t at = smaller(find(target, piece.start), count);
    if (at < count && target->pieces[at].start < piece.end) {
        return EEXIST;
    }
    if (count == MOST_PIECES) {
        return ENOSPC;
    }
    memmove(target->pieces + at + 1, target->pieces + at, (count - at) * sizeof piece);
    target->pieces[at] = piece;
    atomic_store(&target->control->piece_count, (unsigned)count + 1);
    return 0;
}

int pieces_remove(const Target *target, uint64_t start)
{
    size_t count = count_of(target);
    size_t at = find(target, start);
    if (at >= count || target->pieces[at].start != start) {
        return ENOENT;
    }
    memmove(target->pieces + at, target->pieces + at + 1, (count - at - 1) * sizeof(Piece));
    atomic_store(&target->control->piece_count, (unsigned)count - 1);
    return 0;
}
