/* Accesses to a window's memory. */
#include "window.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "copy.h"
#include "reduce.h"
#include "sleep.h"

enum {
    ROWS = 1 + SIGNAL_KINDS,
    /* Above this, a system call is cheaper than a second copy. */
    LARGEST_DEFERRED = 32 * 1024,
    SCRATCH_ON_STACK = 8 * 1024,
    RUNS_PER_CALL = 256,
    MUTEX_SPINS = 2000,
};

/* In seconds: how long a patient caller yields for the mutex, and how long it waits in all. */
static const double YIELD_TIME = 1e-4;
static const double PATIENCE = 0.02;

/* A store in an inbox. Its data follows it. */
typedef struct {
    uint64_t offset;
    uint16_t size;
    uint8_t op;
    uint8_t scalar;
} Deferred;

static size_t row_size(size_t count)
{
    return (count * sizeof(uint64_t) + LINE_PAIR - 1) / LINE_PAIR * LINE_PAIR;
}

size_t window_control_size(size_t count, bool is_dynamic)
{
    size_t pieces = is_dynamic ? MOST_PIECES * sizeof(Piece) : 0;
    return count * (ROWS * row_size(count) + sizeof(Control) + pieces);
}

void window_place(Window *window, char *blocks)
{
    size_t row = row_size(window->count);
    size_t each = window_control_size(window->count, window->is_dynamic) / window->count;
    for (size_t rank = 0; rank < window->count; rank++) {
        Target *target = &window->targets[rank];
        char *block = blocks + rank * each;
        target->claims = (void *)block;
        target->signals[POST_SIGNAL] = (void *)(block + row);
        target->signals[COMPLETE_SIGNAL] = (void *)(block + 2 * row);
        target->control = (void *)(block + ROWS * row);
        target->pieces = window->is_dynamic ? (void *)(target->control + 1) : NULL;
    }
}

bool target_slice(const Target *target, size_t offset, size_t size, Data *place)
{
    offset -= (size_t)target->first_byte;
    if (size == 0 || offset > target->memory.size || size > target->memory.size - offset) {
        return false;
    }
    *place = data_at(target->memory.base + offset, size);
    return true;
}

bool access_is_valid(const Access *access)
{
    return access->source.size <= access->place.size &&
           (access->result.size == 0 || access->result.size == access->place.size) &&
           (access->source.size == 0 || access->op == OP_REPLACE ||
            kernel_for(access->op, access->scalar) != NULL);
}

int copy_remotely(int pid, const Data *place, char *packed, size_t size, bool stores)
{
#ifdef __linux__
    for (size_t done = 0; done < size;) {
        struct iovec remote[RUNS_PER_CALL];
        struct iovec local = {packed + done, size - done};
        size_t count = data_list(place, done, &local.iov_len, remote, RUNS_PER_CALL);
        ssize_t copied = stores ? process_vm_writev(pid, &local, 1, remote, count, 0)
                                : process_vm_readv(pid, &local, 1, remote, count, 0);
        if (copied <= 0) {
            return copied < 0 ? errno : EFAULT;
        }
        done += (size_t)copied;
    }
    return 0;
#else
    (void)pid, (void)place, (void)packed, (void)size, (void)stores;
    return ENOSYS;
#endif
}

static int fetch(const Target *target, const Data *place, char *packed)
{
    if (!target->is_mapped) {
        return copy_remotely(target->pid, place, packed, place->size, false);
    }
    data_read(place, 0, packed, place->size);
    return 0;
}

static int store(const Target *target, const Data *place, char *packed, size_t size)
{
    if (!target->is_mapped) {
        return copy_remotely(target->pid, place, packed, size, true);
    }
    data_write(place, 0, packed, size);
    return 0;
}

/* Make any access, on packed copies: the buffers may overlap each other and the window. */
static int apply_to_copies(const Target *target, const Access *access, Kernel kernel)
{
    bool fetches = access->result.size > 0 || access->expected != NULL || kernel != NULL;
    size_t fetched = fetches ? access->place.size : 0;
    size_t stored = access->source.size;
    char on_stack[SCRATCH_ON_STACK];
    char *before = fetched + stored <= sizeof on_stack ? on_stack : allocate(fetched + stored);
    if (before == NULL) {
        return ENOMEM;
    }
    char *after = before + fetched;
    int error = fetches ? fetch(target, &access->place, before) : 0;
    if (error == 0 && stored > 0 &&
        (access->expected == NULL || memcmp(before, access->expected, fetched) == 0)) {
        data_read(&access->source, 0, after, stored);
        if (kernel != NULL) {
            kernel(after, before, after, stored);
        }
        error = store(target, &access->place, after, stored);
    }
    if (error == 0) {
        data_write(&access->result, 0, before, access->result.size);
    }
    if (before != on_stack) {
        free(before);
    }
    return error;
}

static int apply(const Target *target, const Access *access)
{
    const Data *place = &access->place;
    bool stores = access->source.size > 0;
    const Data *ours = stores ? &access->source : &access->result;
    Kernel kernel = stores ? kernel_for(access->op, access->scalar) : NULL;
    if ((stores && access->result.size > 0) || access->expected != NULL) {
        return apply_to_copies(target, access, kernel);
    }
    if (!target->is_mapped) {
        return kernel == NULL && is_contiguous(ours)
                   ? copy_remotely(target->pid, place, ours->base, ours->size, stores)
                   : apply_to_copies(target, access, kernel);
    }
    bool is_flat = is_contiguous(place) && is_contiguous(ours);
    if (is_flat && kernel == NULL) {
        copy_bytes(stores ? place->base : ours->base, stores ? ours->base : place->base, ours->size,
                   ours->size);
    } else if (place->parts != NULL || data_overlap(place, ours) || (kernel && !is_flat)) {
        return apply_to_copies(target, access, kernel);
    } else if (kernel != NULL) {
        kernel(place->base, place->base, ours->base, ours->size);
    } else {
        data_copy(stores ? place : ours, stores ? ours : place);
    }
    return 0;
}

static bool try_mutex(const Window *window, Control *control)
{
    unsigned vacant = 0;
    return atomic_compare_exchange_strong(&control->mutex, &vacant, (unsigned)window->rank + 1);
}

static bool take_mutex(const Window *window, Control *control, bool patient)
{
    if (try_mutex(window, control)) {
        return true;
    }
    for (int turn = 0; turn < MUTEX_SPINS; turn++) {
        if (atomic_load(&control->mutex) == 0 && try_mutex(window, control)) {
            return true;
        }
    }
    double began = patient ? now() : 0;
    for (double waited = 0; patient && waited < PATIENCE; waited = now() - began) {
        if (waited < YIELD_TIME) {
            sched_yield();
        } else {
            nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
        }
        if (try_mutex(window, control)) {
            return true;
        }
    }
    return false;
}

static void give_mutex(Control *control)
{
    atomic_store_explicit(&control->mutex, 0, memory_order_release);
}

static bool has_deferred(const Window *window, const Target *target)
{
    return window->has_inboxes && atomic_load(&target->control->inbox_end) != 0;
}

/* With the mutex. Each step leaves the inbox whole, in case this rank dies. */
static int apply_deferred(const Target *target)
{
    Control *control = target->control;
    size_t at = atomic_load(&control->inbox_start);
    size_t end = atomic_load(&control->inbox_end);
    while (at < end) {
        Deferred head;
        if (end > INBOX_SIZE || end - at < sizeof head) {
            return EBADMSG;
        }
        memcpy(&head, control->inbox + at, sizeof head);
        at += sizeof head;
        Access access = {.source = data_at(control->inbox + at, head.size),
                         .op = head.op,
                         .scalar = head.scalar};
        bool is_valid = head.size <= end - at &&
                        target_slice(target, head.offset, head.size, &access.place) &&
                        access_is_valid(&access) &&
                        (target->pieces == NULL || is_attached(target, &access.place));
        int error = is_valid ? apply(target, &access) : EBADMSG;
        if (error != 0) {
            return error;
        }
        at += head.size;
        atomic_store_explicit(&control->inbox_start, (unsigned)at, memory_order_release);
    }
    atomic_store_explicit(&control->inbox_end, 0, memory_order_release);
    return 0;
}

/* With the mutex. Each run of the place becomes a store of its own. */
static int defer(const Target *target, const Access *access)
{
    Control *control = target->control;
    size_t end = atomic_load(&control->inbox_end);
    for (size_t done = 0; done < access->source.size;) {
        Part run = data_run(&access->place, done);
        Deferred head = {(uint64_t)(run.base - target->memory.base + target->first_byte),
                         (uint16_t)smaller(run.size, access->source.size - done),
                         (uint8_t)access->op, (uint8_t)access->scalar};
        if (end + sizeof head + head.size > INBOX_SIZE) {
            int error = apply_deferred(target);
            if (error != 0) {
                return error;
            }
            end = 0;
        }
        if (end == 0) {
            atomic_store_explicit(&control->inbox_start, 0, memory_order_release);
        }
        memcpy(control->inbox + end, &head, sizeof head);
        data_read(&access->source, done, control->inbox + end + sizeof head, head.size);
        done += head.size;
        end += sizeof head + head.size;
        atomic_store_explicit(&control->inbox_end, (unsigned)end, memory_order_release);
    }
    return 0;
}

int window_empty_inbox(const Window *window, const Target *target, bool patient)
{
    if (!has_deferred(window, target)) {
        return 0;
    }
    if (!take_mutex(window, target->control, patient)) {
        return EBUSY;
    }
    int error = apply_deferred(target);
    give_mutex(target->control);
    return error;
}

int window_access(const Window *window, const Target *target, const Access *access, bool patient)
{
    bool defers = access->is_deferrable && !target->is_mapped && access->source.size > 0 &&
                  access->source.size <= LARGEST_DEFERRED && access->result.size == 0 &&
                  access->expected == NULL;
    int error = defers ? 0 : window_empty_inbox(window, target, patient);
    if (error != 0 || !(defers || access->is_atomic || window->is_dynamic)) {
        return error != 0 ? error : apply(target, access);
    }
    if (!take_mutex(window, target->control, patient)) {
        return EBUSY;
    }
    if (window->is_dynamic && !is_attached(target, &access->place)) {
        error = ERANGE;
    } else {
        error = defers ? defer(target, access) : apply(target, access);
    }
    give_mutex(target->control);
    return error;
}

int window_attach(const Window *window, uint64_t start, uint64_t size)
{
    const Target *target = &window->targets[window->rank];
    if (!take_mutex(window, target->control, true)) {
        return EBUSY;
    }
    int error = apply_deferred(target);
    if (error == 0) {
        error = size ? pieces_insert(target, (Piece){start, start + size})
                     : pieces_remove(target, start);
    }
    give_mutex(target->control);
    return error;
}
