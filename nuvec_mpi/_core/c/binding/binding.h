/* The core as Python objects. `interface.py` says what each method does.
 *
 * Python is never called, and no reference is dropped, under an endpoint's mutex: either could
 * run the program's code. Functions that return an int give -1 with an exception set, or else 0.
 */
#ifndef NUVEC_BINDING_H
#define NUVEC_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "../collective.h"
#include "../endpoint.h"
#include "../progress.h"

/* In the headers of 3.12 this adds no reference, which a wheel would need when it runs on 3.11. */
#undef Py_RETURN_NONE

/* The GIL guards the caches, where there is one. Nothing is called under this lock. */
#ifdef Py_GIL_DISABLED
#define HAS_GIL false
extern pthread_mutex_t cache_mutex;
#define LOCK_CACHES() pthread_mutex_lock(&cache_mutex)
#define UNLOCK_CACHES() pthread_mutex_unlock(&cache_mutex)
#else
#define HAS_GIL true
#define LOCK_CACHES()
#define UNLOCK_CACHES()
#endif

/* A slot holds a function as a void *, which POSIX allows and ISO C doesn't. */
#define SLOT(name, function) {name, __extension__(void *)(function)}
#define METHOD(name, function, flags) {name, (PyCFunction)(void (*)(void))(function), flags, NULL}
#define GETTER(name, function) {name, (getter)(void (*)(void))(function), NULL, NULL, NULL}
#define PROPERTY(name, get, set)                                                                   \
    {name, (getter)(void (*)(void))(get), (setter)(void (*)(void))(set), NULL, NULL}

enum {
    BLOCKING,
    NONBLOCKING,
    PERSISTENT
};
enum {
    TRAIL_DEPTH = 3,
    HISTORY = 64,
    PREDEFINED_OPS = 16
};

/* The program's frames at a call. It owns the code objects; those that are not used are NULL. */
typedef struct {
    PyObject *codes[TRAIL_DEPTH];
    int offsets[TRAIL_DEPTH];
    bool is_tuple; /* the first of `codes` is the whole trail, as Python has made it */
} Trail;

typedef struct {
    uint64_t context_id;
    int64_t seq;
    uint64_t call;
    uint64_t total;
    uint32_t element;
    Trail trail;
} Record;

/* What keeps some memory alive: a reference, an export if `view.obj` is set, or nothing. It also
 * owns the type map by which the memory is used, or a list of them. */
typedef struct {
    PyObject *object;
    PyObject *maps;
    Py_buffer view;
} Hold;

/* A message's memory. It owns `hold`, `staging`, and `parts`, which `data` may point to. */
typedef struct {
    Data data;
    uint32_t element;
    uint8_t order;
    bool may_have_gaps; /* set by a caller that takes data with a type map */
    PyObject *staging;
    Part *parts;
    Hold hold;
} Buffer;

typedef struct {
    PyObject ob_base;
    Endpoint endpoint;
    PyObject *dispatch;
    PyObject *rings; /* a view of each linked peer's shared memory, by its number */
    double last_collective;
    size_t recorded;
    Record history[HISTORY];
} EndpointObject;

typedef struct {
    PyObject ob_base;
    Context context;
    EndpointObject *endpoint;
    PyObject *owner;
    Table schedules;
} ContextObject;

/* While `request.held` is set, it owns a reference to itself, so it goes on if it is dropped. */
typedef struct {
    PyObject ob_base;
    ContextObject *context;
    bool active;
    bool persistent;
    bool released;
    bool withheld;
    bool from_nobody; /* its peer is PROC_NULL */
    unsigned long thread;
    PyObject *weak_references;
    PyObject *error;
    PyObject *staging;
    PyObject *listener;
    PyObject *combine;
    PyObject *schedule;
    Part *parts;
    Trail site;
    Hold holds[2];
    Request request;
} RequestObject;

/* See `Rule` in plan.py. */
typedef struct {
    unsigned long long call;
    int has_op;
    int forms[2];
    int twins[2];
    int like_area;
    int like_block;
    int sizing;
    long long least;
    long long greatest;
} Rule;

typedef struct {
    PyObject ob_base;
    Schedule schedule;
    bool has_rule;
    Rule rule;
} ScheduleObject;

/* An attribute's descriptor. Going through it saves a look-up. */
typedef struct {
    PyObject *descriptor;
    descrgetfunc get;
} Attribute;

static inline PyObject *read_attribute(const Attribute *attribute, PyObject *object)
{
    return attribute->get(attribute->descriptor, object, NULL);
}

/* module.c. What is set here is kept for as long as the process lives. */
typedef struct {
    PyTypeObject *endpoint_type;
    PyTypeObject *context_type;
    PyTypeObject *request_type;
    PyTypeObject *schedule_type;
    PyTypeObject *memory_type;
    PyTypeObject *window_type;
    /* From `register`. */
    PyTypeObject *handle_types[2];
    PyObject *state_slot;
    descrgetfunc get_state;
    descrsetfunc set_state;
    PyTypeObject *status_type;
    PyObject *operations[PREDEFINED_OPS];
    PyObject *observer;
    PyObject *take_trail;
    PyObject *note_call;
    /* From `support.py`. */
    PyObject *place;
    PyObject *traits_of_dtype;
    PyObject *type_map_of;
    PyObject *format_traits;
    PyObject *type_codes;
    PyObject *datatype_class;
    PyObject *in_place;
    PyObject *is_ours;
    PyObject *codec;
    PyObject *dump;
    PyObject *load;
    PyObject *get_frame;
    Attribute codec_standard;
    Attribute codec_observer;
    Attribute frame_back;
    Attribute frame_offset;
    /* Interned names. */
    PyObject *name_state;
    PyObject *name_fields;
    PyObject *name_traits;
    PyObject *name_type_map;
    PyObject *name_complete;
} Shared;

extern Shared shared;
extern PyType_Spec endpoint_spec, context_spec, request_spec, schedule_spec, memory_spec;
extern PyType_Spec window_spec;

int load_support(void);
int expect_arguments(Py_ssize_t given, Py_ssize_t wanted);
int read_mode(PyObject *number, int *mode);
/* Drop a call's result, and return whether the call failed as -1 or 0. */
int discard_result(PyObject *result);
/* Move an item into a list. If either is NULL or that fails, the list becomes NULL. */
void append_new(PyObject **list, PyObject *item);
/* The end of each type's destructor. */
void free_object(void *object);

static inline int is_true(PyObject *value)
{
    return value == Py_False ? 0 : value == Py_True ? 1 : PyObject_IsTrue(value);
}

/* What a function that reads only the usual arguments returns, unless it fails with -1. Python
 * must read one that is unusual. */
enum {
    UNUSUAL,
    USUAL
};

/* exporters.c. A buffer that is filled in must be initialized, and be released in any case. */
int read_view(PyObject *view, bool writable, Buffer *buffer);
bool is_array(PyObject *object);
/* Find the memory of the array that a buffer's array is a slice of, if that is usual too. */
int read_enclosing(const Buffer *buffer, bool writable, Data *memory);
/* These four return USUAL, UNUSUAL or -1. */
int read_object(PyObject *object, bool writable, Buffer *buffer, uint64_t *traits);
/* Read item `at` of an array, which must have `count` of them. */
int read_size_in_array(PyObject *numbers, size_t at, size_t count, size_t *size);
/* Take the traits from a new reference to an int. They are 0 for a type that is unusual. */
int take_traits(PyObject *number, uint64_t *traits);
/* An argument that is merely wrong is left to Python. Any other exception is passed on. */
int unusual_unless_interrupted(void);

/* datatypes.c. The items of a spec have either traits or a map. */
typedef struct {
    uint64_t traits;
    const TypeMap *map;
} ItemType;

bool is_datatype(PyObject *object);
/* Return USUAL, UNUSUAL or -1. The buffer comes to hold the map. */
int read_datatype(PyObject *datatype, Buffer *buffer, ItemType *type);
/* Point to the items of a `Mapped` of region.py, which the caller keeps alive. */
int read_mapped(PyObject *mapped, bool writable, Data *data);

/* buffers.c */
static inline void hold_init(Hold *hold)
{
    hold->object = NULL;
    hold->maps = NULL;
    hold->view.obj = NULL;
}

static inline void hold_move(Hold *target, Hold *source)
{
    target->object = source->object;
    target->maps = source->maps;
    if (source->view.obj != NULL) {
        target->view = source->view;
    }
    hold_init(source);
}

void hold_release(Hold *hold);
void buffer_init(Buffer *buffer);
void buffer_release(Buffer *buffer);
bool is_in_place(PyObject *spec);
/* Each of these fills in a buffer that is initialized, which must be released in any case. */
int read_spec(PyObject *spec, bool writable, Buffer *buffer);
/* Cut an argument into `count` blocks if it is usual. `counts` is for the form COUNTED. */
int usual_blocks(PyObject *spec, bool writable, int form, PyObject *counts, Block *blocks,
                 size_t count, uint64_t *traits, Buffer *whole);

/* The fields of `TypeState.traits`. */
static inline size_t unit_of(uint64_t traits)
{
    return traits >> 37;
}

static inline unsigned scalar_of(uint64_t traits)
{
    return traits >> 32 & 31;
}

/* payloads.c */
/* Return a tuple that keeps the payloads alive, and point the blocks at them. */
PyObject *read_payloads(PyObject *payloads, size_t count, Block *blocks, Part **parts);
int read_payload(PyObject *payload, Buffer *buffer);
/* Point to the memory of bytes or a memoryview, which the caller keeps alive and unreleased. */
int read_bytes(PyObject *object, bool writable, Data *data);
/* Return a payload made from data, which is cleared. */
PyObject *make_payload(Data *data);

/* sites.c. The kinds of call are these, and one for each collective. */
enum {
    SENDING_CALL,
    RECEIVING_CALL,
    FIRST_COLLECTIVE_CALL
};

/* Say that the program begins a call, if that is due. */
int note_call(unsigned kind);
int trail_take(Trail *trail);
void trail_copy(Trail *copy, const Trail *trail);
void trail_release(Trail *trail);
PyObject *trail_to_tuple(const Trail *trail);

/* calls.c: what the calls on a context share. */
static inline Endpoint *endpoint_of(const ContextObject *context)
{
    return &context->endpoint->endpoint;
}

/* It is gone only while the collector frees the context. */
static inline PyObject *owner_of(const ContextObject *context)
{
    return context->owner ? context->owner : Py_None;
}

/* These three are called with the mutex, and give it up. The first only moves bytes. */
void leave_quietly(EndpointObject *endpoint);
/* Also let go of finished requests. Return whether an event is pending. */
bool leave(EndpointObject *endpoint);
int leave_and_dispatch(EndpointObject *endpoint);
/* These two are called with the mutex and return with it, but give it up meanwhile. */
void wait_briefly(EndpointObject *endpoint, Goal *goal);
void poll_once(EndpointObject *endpoint, Goal *goal);
/* Take the mutex, unless the owner refuses the message. `destination` may be NULL. */
int enter_if_usable(ContextObject *context, const Peer *destination);
int check_status(ContextObject *context, PyObject *status);
/* Wait for the requests of a blocking call. This gives up the mutex, and leaves them done. */
int finish_blocking(RequestObject **requests, size_t count, PyObject *status);
/* End the requests that are open with the exception that is set, which stays set. */
void give_up_on(RequestObject **requests, size_t count);
/* Return a handle on a request. This takes over the reference. */
PyObject *make_handle(RequestObject *request);
int observe(RequestObject *request, bool ended);

/* The goal that all of some requests, or any of them, need no more waiting. */
typedef struct {
    Goal goal;
    RequestObject **requests;
    size_t count;
    size_t first_open;
    uint64_t changes;
} RequestsGoal;

RequestsGoal all_of(RequestObject **requests, size_t count);
RequestsGoal any_of(RequestObject **requests, size_t count);

/* requests.c */
RequestObject *request_new(ContextObject *context, RequestKind kind, int mode);
/* The end of its destructor. */
void request_free(RequestObject *request);
/* Move a buffer into a request. */
void request_take_buffer(RequestObject *request, Buffer *buffer);
int request_load_staging(RequestObject *request);
/* These four need the mutex. */
void request_hold(RequestObject *request);
bool request_is_regular(const RequestObject *request);
bool request_fail_with(RequestObject *request, PyObject *error);
/* Undo `request_hold`. Return whether `request_let_go`, which must follow, is to free the buffers.
 */
bool request_unhold(RequestObject *request);
void request_let_go(RequestObject *request, bool frees_buffers);
/* Let go of the buffers of a request that is done, and will not use them again. */
void request_free_buffers(RequestObject *request);
/* Have the collector look at a request that may now be in a cycle. */
void request_track(RequestObject *request);
int request_describe(RequestObject *request, PyObject *status);
int fill_status(PyObject *status, int source, int64_t tag, uint64_t size, bool cancelled,
                bool clears_error);
PyObject *request_take_payload(RequestObject *request);
int request_restart(RequestObject *request);

static inline RequestObject *object_of(Request *request)
{
    return ITEM(request, RequestObject, request);
}

/* messages.c */
/* Start a send or a receive. This needs the mutex. */
void message_start(RequestObject *request);
PyObject *receive_claimed_message(RequestObject *probe, PyObject *spec, bool into_buffer);

#define CONTEXT_CALL(name)                                                                         \
    PyObject *name(ContextObject *self, PyObject *const *args, Py_ssize_t count)
CONTEXT_CALL(context_send);
CONTEXT_CALL(context_send_payload);
CONTEXT_CALL(context_receive);
CONTEXT_CALL(context_receive_payload);
CONTEXT_CALL(context_exchange);
CONTEXT_CALL(context_probe);
PyObject *context_start_send(ContextObject *self, PyObject *args);
PyObject *context_start_receive(ContextObject *self, PyObject *args);

/* collectives.c */
CONTEXT_CALL(context_collective);
CONTEXT_CALL(context_run_plan);
CONTEXT_CALL(context_run_payloads);
/* Start a collective whose blocks are filled in. If it blocks, finish it too. */
int collective_start(RequestObject *request);
/* Return the code of a predefined op, or 0. */
unsigned code_of(PyObject *op);
void forget_schedules(ContextObject *context);

/* endpoint_type.c and events.c */
Peer *find_peer(EndpointObject *endpoint, long number);
PyObject *endpoint_next_event(EndpointObject *self, PyObject *none);

/* recorder.c */
PyObject *module_recorder(PyObject *module, PyObject *none);

/* sharing.c */
PyObject *module_map_file(PyObject *module, PyObject *args);
PyObject *module_set_ptracer(PyObject *module, PyObject *args);

/* completion.c */
#define MODULE_CALL(name) PyObject *name(PyObject *module, PyObject *const *args, Py_ssize_t count)
MODULE_CALL(module_finish);
MODULE_CALL(module_finish_all);
MODULE_CALL(module_find_done);
PyObject *module_start_all(PyObject *module, PyObject *handles);

#endif
