/* A window's usual accesses: usual buffers, sizes that are just equal, and no mistake. Python makes
 * all others, and reports every mistake. */
#include "windows.h"

#include <errno.h>

enum {
    EQUAL_BLOCKS = 1,
    /* From this size on, other threads may run during an access. */
    LONG_ACCESS = 64 * 1024
};

/* What a call's buffers are for. */
enum {
    ORIGIN,
    RESULT,
    COMPARE,
    ROLES
};

/* A call's arguments. The buffers that it lacks are NULL, and so is the op of a Put or a Get. */
typedef struct {
    PyObject *buffers[ROLES];
    PyObject *rank;
    PyObject *target;
    PyObject *op;
    bool is_single;
} Arguments;

/* As in `_engine/polls.py`. */
static const size_t LONGEST_FLAG = 64;

static void note_news(WindowObject *self, const Access *access)
{
    uint64_t fetched = 0;
    if (access->result.size > 0) {
        data_read(&access->result, 0, (char *)&fetched,
                  smaller(access->result.size, sizeof fetched));
    }
    bool is_new = access->result.size == 0 || fetched != self->last_fetched;
    if (is_new || access->result.size > LONGEST_FLAG) {
        count_one(&endpoint_of(self->context)->window_news);
    }
    if (is_new) {
        atomic_store_explicit(&self->last_fetched, fetched, memory_order_relaxed);
        atomic_store_explicit(&self->idle_calls, 0, memory_order_relaxed);
    }
}

int perform(WindowObject *self, size_t rank, Access *access)
{
    const Window *window = &self->window;
    const Target *target = &window->targets[rank];
    access->is_deferrable = self->modes[rank] < UNCHECKED;
    bool is_short = access->place.size < LONG_ACCESS;
    int error = is_short ? window_access(window, target, access, false) : EBUSY;
    if (error == EBUSY) {
        PyThreadState *saved = PyEval_SaveThread();
        error = window_access(window, target, access, true);
        PyEval_RestoreThread(saved);
    }
    if (error == 0) {
        note_news(self, access);
    }
    return error;
}

static int read_index(PyObject *number, size_t *value)
{
    if (read_below(number, SIZE_MAX, value)) {
        return USUAL;
    }
    Py_ssize_t index = PyIndex_Check(number) ? PyNumber_AsSsize_t(number, PyExc_OverflowError) : -1;
    *value = (size_t)index;
    return index >= 0 ? USUAL : PyErr_Occurred() ? unusual_unless_interrupted() : UNUSUAL;
}

/* What a call's buffers, which are alike, consist of. With a type map the traits are 0. */
typedef struct {
    size_t size;
    uint64_t traits;
    uint32_t element;
} Contents;

static int read_buffers(const Arguments *given, Buffer buffers[ROLES], Access *access,
                        Contents *contents)
{
    for (int role = 0; role < ROLES; role++) {
        if (given->buffers[role] == NULL) {
            continue;
        }
        Block block;
        uint64_t traits = 0;
        buffers[role].may_have_gaps = !given->is_single;
        int outcome = usual_blocks(given->buffers[role], role == RESULT, EQUAL_BLOCKS, NULL, &block,
                                   1, &traits, &buffers[role]);
        if (outcome != USUAL) {
            return outcome;
        }
        size_t size = block.data.size;
        bool differs = traits != contents->traits || size != contents->size ||
                       block.element != contents->element;
        if (size == 0 || (given->is_single && size != unit_of(traits)) ||
            (contents->size != 0 && differs)) {
            return UNUSUAL;
        }
        *contents = (Contents){size, traits, block.element};
        if (role == COMPARE) {
            access->expected = block.data.base;
        } else if (role == RESULT || access->op != OP_NONE) {
            *(role == RESULT ? &access->result : &access->source) = block.data;
        }
    }
    return USUAL;
}

/* A TargetSpec. Its type map is kept by one of the call's buffers. */
typedef struct {
    size_t displacement;
    size_t count;
    ItemType type;
} Aim;

static int read_aim(PyObject *spec, Buffer *keeper, Aim *aim)
{
    PyObject *items = PySequence_Tuple(spec);
    if (items == NULL) {
        return -1;
    }
    Py_ssize_t length = Py_SIZE(items);
    int outcome = 1 <= length && length <= 3;
    if (outcome == USUAL) {
        outcome = read_index(PyTuple_GetItem(items, 0), &aim->displacement);
    }
    if (outcome == USUAL && length > 1) {
        outcome = read_index(PyTuple_GetItem(items, 1), &aim->count);
    }
    if (outcome == USUAL && length > 2) {
        outcome = read_datatype(PyTuple_GetItem(items, 2), keeper, &aim->type);
    }
    Py_DECREF(items);
    return outcome;
}

/* Find the place in the target, which must be just as large as the buffers. */
static int find_place(WindowObject *self, const Target *target, const Arguments *given,
                      Buffer *keeper, const Contents *contents, Access *access)
{
    Aim aim = {.count = SIZE_MAX, .type.traits = contents->traits};
    PyObject *spec = given->target;
    int outcome = USUAL;
    if (!given->is_single && (PyList_CheckExact(spec) || PyTuple_CheckExact(spec))) {
        outcome = read_aim(spec, keeper, &aim);
    } else if (given->is_single || spec != Py_None) {
        outcome = read_index(spec, &aim.displacement);
    }
    if (outcome != USUAL) {
        return outcome;
    }
    const TypeMap *map = aim.type.map;
    uint32_t element = map ? map->element : (uint32_t)aim.type.traits;
    size_t unit = map ? map->size : unit_of(aim.type.traits);
    size_t size = contents->size;
    int64_t offset;
    if (unit == 0 || target->unit == 0 ||
        __builtin_mul_overflow(aim.displacement, target->unit, &offset) ||
        (aim.count != SIZE_MAX && __builtin_mul_overflow(aim.count, unit, &size)) ||
        size != contents->size || clash(endpoint_of(self->context), contents->element, element)) {
        return UNUSUAL;
    }
    if (map == NULL) {
        access->scalar = scalar_of(aim.type.traits);
        return target_slice(target, (size_t)offset, size, &access->place);
    }
    access->scalar = map->scalar;
    return data_map(&access->place, &target->memory, offset - target->first_byte, map, aim.count);
}

static bool is_open(const WindowObject *self, size_t rank)
{
    return self->modes[rank] >= UNCHECKED || self->flags[IS_FENCED] ||
           (self->modes[rank] == STARTED && await_signals(self, POST_SIGNAL, rank, rank + 1));
}

static int try_with(WindowObject *self, const Arguments *given, Buffer buffers[ROLES])
{
    Access access;
    access.source = access.result = (Data){0};
    access.expected = NULL;
    access.op = given->op ? code_of(given->op) : OP_REPLACE;
    access.is_atomic = given->op != NULL || given->is_single;
    Contents contents = {0};
    size_t rank;
    int outcome = read_index(given->rank, &rank);
    if (outcome == USUAL) {
        bool is_possible = rank < self->window.count && access.op != 0;
        outcome = is_possible ? read_buffers(given, buffers, &access, &contents) : UNUSUAL;
    }
    if (outcome == USUAL) {
        Buffer *keeper = &buffers[given->buffers[ORIGIN] ? ORIGIN : RESULT];
        outcome = find_place(self, &self->window.targets[rank], given, keeper, &contents, &access);
    }
    if (outcome != USUAL) {
        return outcome;
    }
    return access.source.size + access.result.size > 0 && access_is_valid(&access) &&
           is_open(self, rank) && is_reachable(self, rank) && perform(self, rank, &access) == 0;
}

static PyObject *make_access(WindowObject *self, const Arguments *given, const char *name,
                             PyObject *const *args, Py_ssize_t count)
{
    Buffer buffers[ROLES];
    for (int role = 0; role < ROLES; role++) {
        if (given->buffers[role] != NULL) {
            buffer_init(&buffers[role]);
        }
    }
    int outcome = try_with(self, given, buffers);
    for (int role = 0; role < ROLES; role++) {
        if (given->buffers[role] != NULL) {
            buffer_release(&buffers[role]);
        }
    }
    if (outcome == UNUSUAL) {
        return leave_to_owner(self, name, args, count);
    }
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}

/* Define a call with so many arguments, which fill in `Arguments` as the rest says. */
#define ACCESS(name, wanted, ...)                                                                  \
    WINDOW_CALL(window_##name)                                                                     \
    {                                                                                              \
        return expect_arguments(count, wanted) < 0                                                 \
                   ? NULL                                                                          \
                   : make_access(self, &(Arguments){__VA_ARGS__}, #name, args, count);             \
    }

ACCESS(put, 3, {args[0]}, args[1], args[2], NULL, false)
ACCESS(get, 3, {NULL, args[0]}, args[1], args[2], NULL, false)
ACCESS(accumulate, 4, {args[0]}, args[1], args[2], args[3], false)
ACCESS(get_accumulate, 5, {args[0], args[1]}, args[2], args[3], args[4], false)
ACCESS(fetch_and_op, 5, {args[0], args[1]}, args[2], args[3], args[4], true)
ACCESS(compare_and_swap, 5, {args[0], args[2], args[1]}, args[3], args[4], NULL, true)
