/* A context's collectives: binding their arguments to a schedule, and starting it. */
#include "binding.h"

#include "../sleep.h"

enum {
    UNSIZED,
    BLOCK_SIZE,
    AREA_SIZE
};
enum {
    OP_SHIFT = 8,
    KEPT_SCHEDULES = 4096
};

/* What a planner's choice depends on, apart from the size. */
typedef struct {
    PyObject *planner;
    long root; /* LONG_MIN if counts stand in its place */
    unsigned in_place;
} Key;

/* Its context owns it, and it owns the planner and the schedule. */
typedef struct {
    Entry entry;
    Key key;
    ScheduleObject *schedule;
} Kept;

static uint64_t hash_of_key(const Key *key)
{
    return hash_of(key->in_place, (uintptr_t)key->planner, (uint64_t)key->root);
}

/* Return a schedule for the key that suits this total, or any total if that is negative. */
static ScheduleObject *find_schedule(ContextObject *context, const Key *key, long long total)
{
    ScheduleObject *found = NULL;
    LOCK_CACHES();
    FOR_EACH_ENTRY(entry, &context->schedules, hash_of_key(key))
    {
        const Kept *kept = ITEM(entry, Kept, entry);
        const Rule *rule = &kept->schedule->rule;
        if (kept->key.planner == key->planner && kept->key.root == key->root &&
            kept->key.in_place == key->in_place &&
            (total < 0 || (rule->least <= total && total <= rule->greatest))) {
            found = kept->schedule;
            break;
        }
    }
    UNLOCK_CACHES();
    return found;
}

static void keep_schedule(ContextObject *context, const Key *key, RequestObject *request)
{
    ScheduleObject *schedule = (ScheduleObject *)request->schedule;
    if (!schedule->has_rule || find_schedule(context, key, schedule->rule.least) != NULL) {
        return;
    }
    LOCK_CACHES();
    Kept *kept = context->schedules.count < KEPT_SCHEDULES ? malloc(sizeof(Kept)) : NULL;
    if (kept != NULL) {
        *kept = (Kept){.key = *key, .schedule = schedule};
        Py_INCREF(key->planner);
        Py_INCREF(request->schedule);
        table_insert(&context->schedules, &kept->entry, hash_of_key(key));
    }
    UNLOCK_CACHES();
}

void forget_schedules(ContextObject *context)
{
    Table *table = &context->schedules;
    for (size_t at = 0; table->count > 0;) {
        if (list_is_empty(&table->chains[at])) {
            at++;
            continue;
        }
        Kept *kept = ITEM(table->chains[at].next, Kept, entry.node);
        table_remove(table, &kept->entry);
        Py_DECREF(kept->key.planner);
        Py_DECREF((PyObject *)kept->schedule);
        free(kept);
    }
}

static RequestObject *collective_new(ContextObject *context, PyObject *object, int mode)
{
    if (Py_TYPE(object) != shared.schedule_type ||
        ((ScheduleObject *)object)->schedule.members > context->context.member_count) {
        PyErr_SetString(PyExc_TypeError, "expected a schedule for this context");
        return NULL;
    }
    RequestObject *request = request_new(context, COLLECTIVE, mode);
    if (request == NULL) {
        return NULL;
    }
    request->schedule = Py_NewRef(object);
    request->request.blocking = mode == BLOCKING;
    request->request.collective =
        collective_create(&request->request, &((ScheduleObject *)object)->schedule);
    if (request->request.collective == NULL) {
        Py_DECREF(request);
        PyErr_NoMemory();
        return NULL;
    }
    return request;
}

unsigned code_of(PyObject *op)
{
    PyObject *state = NULL;
    if (shared.state_slot != NULL &&
        (state = shared.get_state(shared.state_slot, op, NULL)) == NULL) {
        PyErr_Clear(); /* it is no handle, which the planner will say */
    }
    unsigned code = 1;
    while (code < PREDEFINED_OPS && shared.operations[code] != state) {
        code++;
    }
    bool is_predefined = state != NULL && code < PREDEFINED_OPS;
    Py_XDECREF(state);
    return is_predefined ? code : 0;
}

/* Fill in the signature and the kernel. Return false if the planner must look at the arguments. */
static bool apply_rule(Request *request, const Rule *rule, const uint64_t traits[2], unsigned op)
{
    Collective *collective = request->collective;
    if (rule->twins[SOURCE] >= 0) {
        const Block *mine = &collective->blocks[SOURCE][rule->twins[SOURCE]];
        const Block *slot = &collective->blocks[TARGET][rule->twins[TARGET]];
        if (mine->data.size != slot->data.size ||
            (rule->has_op ? traits[SOURCE] != traits[TARGET]
                          : clash(request->context->endpoint, mine->element, slot->element))) {
            return false;
        }
    }
    request->call = rule->call | (uint64_t)op << OP_SHIFT;
    if (rule->like_area < 0) {
        return !rule->has_op;
    }
    const Block *blocks = collective->blocks[rule->like_area];
    const Block *like = &blocks[rule->like_block];
    request->element = like->element;
    request->flags = like->order;
    request->total = rule->sizing == BLOCK_SIZE ? like->data.size : 0;
    size_t count =
        rule->sizing == AREA_SIZE ? collective->schedule->block_counts[rule->like_area] : 0;
    for (size_t at = 0; at < count; at++) {
        request->total += blocks[at].data.size;
    }
    collective->unit = rule->has_op ? unit_of(traits[rule->like_area]) : 1;
    collective->kernel = rule->has_op ? kernel_for(op, scalar_of(traits[rule->like_area])) : NULL;
    return !rule->has_op || collective->kernel != NULL;
}

/* Have everything read before anything can arrive. Return false if memory runs out. */
static bool copy_sources(Collective *collective)
{
    bool copied = true;
    for (size_t at = 0; copied && at < collective->schedule->block_counts[SOURCE]; at++) {
        Data *data = &collective->blocks[SOURCE][at].data;
        Data original = *data;
        copied = data_duplicate(data, &original);
    }
    return copied;
}

/* Bind `sendbuf`, `recvbuf`, `op` and `root` by a schedule's rule. Return 1, 0 or -1. */
static int bind_by_rule(RequestObject *request, PyObject *const *args)
{
    const ScheduleObject *schedule = (ScheduleObject *)request->schedule;
    const Rule *rule = &schedule->rule;
    unsigned op = rule->has_op ? code_of(args[2]) : 0;
    uint64_t traits[2] = {0, 0};
    Data wholes[2];
    for (int area = SOURCE; area <= TARGET; area++) {
        Buffer whole;
        buffer_init(&whole);
        whole.may_have_gaps = !rule->has_op;
        int outcome = usual_blocks(args[area], area == TARGET, rule->forms[area], args[3],
                                   request->request.collective->blocks[area],
                                   schedule->schedule.block_counts[area], &traits[area], &whole);
        wholes[area] = whole.data;
        hold_move(&request->holds[area], &whole.hold);
        if (outcome <= 0) {
            return outcome;
        }
    }
    return apply_rule(&request->request, rule, traits, op) &&
           (!data_overlap(&wholes[SOURCE], &wholes[TARGET]) ||
            copy_sources(request->request.collective));
}

/* Set `*bound` if a kept schedule serves these arguments. */
static int bind_to_kept(ContextObject *self, const Key *key, PyObject *const *args, int mode,
                        RequestObject **bound)
{
    ScheduleObject *schedule = find_schedule(self, key, -1);
    for (int attempt = 0; schedule != NULL && attempt < 2; attempt++) {
        RequestObject *request = collective_new(self, (PyObject *)schedule, mode);
        int outcome = request ? bind_by_rule(request, args) : -1;
        long long total = request ? (long long)request->request.total : 0;
        if (outcome > 0 && schedule->rule.least <= total && total <= schedule->rule.greatest) {
            *bound = request;
            return 0;
        }
        Py_XDECREF((PyObject *)request);
        if (outcome <= 0) {
            return outcome;
        }
        schedule = find_schedule(self, key, total);
    }
    return 0;
}

static int read_number(PyObject *plan, const char *name, uint64_t *value)
{
    PyObject *number = PyObject_GetAttrString(plan, name);
    *value = number ? PyLong_AsUnsignedLongLong(number) : 0;
    Py_XDECREF(number);
    return PyErr_Occurred() ? -1 : 0;
}

static int read_optional(PyObject *plan, const char *name, PyObject **place)
{
    if ((*place = PyObject_GetAttrString(plan, name)) == NULL) {
        return -1;
    }
    if (*place == Py_None) {
        Py_CLEAR(*place);
    }
    return 0;
}

static int read_blocks(RequestObject *request, PyObject *plan, const char *name, Area area)
{
    Collective *collective = request->request.collective;
    PyObject *given = PyObject_GetAttrString(plan, name);
    PyObject *blocks = request->holds[area].object = given ? PySequence_Tuple(given) : NULL;
    Py_XDECREF(given);
    if (blocks == NULL) {
        return -1;
    }
    if ((size_t)Py_SIZE(blocks) != collective->schedule->block_counts[area]) {
        PyErr_Format(PyExc_ValueError, "the schedule has another number of %s", name);
        return -1;
    }
    for (Py_ssize_t at = 0; at < Py_SIZE(blocks); at++) {
        Block *block = &collective->blocks[area][at];
        PyObject *view;
        if (!PyArg_ParseTuple(PyTuple_GetItem(blocks, at), "OIb", &view, &block->element,
                              &block->order) ||
            (PyTuple_Check(view) ? read_mapped : read_bytes)(view, area == TARGET, &block->data) <
                0) {
            return -1;
        }
        block->order &= FLAG_ORDER;
    }
    return 0;
}

static RequestObject *bind_plan(ContextObject *self, PyObject *plan, int mode)
{
    PyObject *schedule = PyObject_GetAttrString(plan, "schedule");
    RequestObject *object = schedule ? collective_new(self, schedule, mode) : NULL;
    Py_XDECREF(schedule);
    if (object == NULL) {
        return NULL;
    }
    Request *request = &object->request;
    uint64_t element;
    uint64_t order;
    uint64_t unit;
    uint64_t scalar;
    if (read_number(plan, "call", &request->call) < 0 ||
        read_number(plan, "total", &request->total) < 0 ||
        read_number(plan, "element", &element) < 0 || read_number(plan, "order", &order) < 0 ||
        read_number(plan, "unit", &unit) < 0 || read_number(plan, "scalar", &scalar) < 0 ||
        read_optional(plan, "combine", &object->combine) < 0 ||
        read_optional(plan, "staging", &object->staging) < 0 ||
        read_blocks(object, plan, "sources", SOURCE) < 0 ||
        read_blocks(object, plan, "targets", TARGET) < 0) {
        Py_DECREF(object);
        return NULL;
    }
    request->element = (uint32_t)element;
    request->flags = order & FLAG_ORDER;
    request->notifies = object->staging != NULL && mode != BLOCKING;
    request->collective->unit = unit ? unit : 1;
    request->collective->kernel = kernel_for(request->call >> OP_SHIFT & 0xFF, (unsigned)scalar);
    return object;
}

/* Put a call into the history. Return the trail that this pushes out, for the caller to release. */
static Trail record(RequestObject *object)
{
    EndpointObject *endpoint = object->context->endpoint;
    const Request *request = &object->request;
    Record *place = &endpoint->history[endpoint->recorded++ % HISTORY];
    Trail evicted = place->trail;
    place->context_id = object->context->context.id;
    place->seq = request->tag;
    place->call = request->call;
    place->total = request->total;
    place->element = request->element;
    trail_copy(&place->trail, &object->site);
    return evicted;
}

/* See ABSENCE in frames.py. */
static bool has_been_absent(EndpointObject *endpoint)
{
    double last = endpoint->last_collective;
    endpoint->last_collective = roughly_now();
    return endpoint->last_collective - last > 0.1;
}

/* Called with the mutex. It is given up if this fails. */
static int admit(RequestObject *object)
{
    ContextObject *context = object->context;
    Endpoint *endpoint = endpoint_of(context);
    if (endpoint->closed) {
        request_abandon(&object->request);
        request_fail(&object->request, CLOSED);
    } else if (has_been_absent(context->endpoint) || context->context.troubled ||
               has_events(endpoint)) {
        endpoint_unlock(endpoint);
        if (discard_result(PyObject_CallMethod(owner_of(context), "admit", "(O)", object)) < 0) {
            give_up_on(&object, 1);
            return -1;
        }
        endpoint_lock(endpoint);
    }
    return 0;
}

int collective_start(RequestObject *object)
{
    Request *request = &object->request;
    EndpointObject *endpoint = object->context->endpoint;
    bool has_site = !(request->blocking && request->collective->schedule->synchronizing);
    Trail trail = {0};
    if (note_call(FIRST_COLLECTIVE_CALL + (request->call & 0xFF)) < 0 ||
        request_load_staging(object) < 0 || (has_site && trail_take(&trail) < 0)) {
        trail_release(&trail);
        object->active = false;
        return -1;
    }
    object->thread = request->blocking ? PyThread_get_thread_ident() : 0;
    endpoint_lock(&endpoint->endpoint);
    Trail earlier = object->site;
    object->site = trail;
    object->active = true;
    if (!request->blocking) {
        request_hold(object);
    }
    collective_begin(request->collective);
    Trail evicted = has_site ? record(object) : (Trail){0};
    int outcome = admit(object);
    if (outcome == 0) {
        if (!request->done) {
            collective_launch(request->collective);
            run_collectives(&endpoint->endpoint, false);
        }
        outcome =
            request->blocking ? finish_blocking(&object, 1, Py_None) : leave_and_dispatch(endpoint);
    }
    trail_release(&evicted);
    trail_release(&earlier);
    return outcome;
}

/* Take over a request, and return what a call in this mode does. */
static PyObject *make_collective(RequestObject *request, int mode)
{
    if (request == NULL || (mode != PERSISTENT && collective_start(request) < 0)) {
        Py_XDECREF((PyObject *)request);
        return NULL;
    }
    if (mode != BLOCKING) {
        return make_handle(request);
    }
    Py_DECREF(request);
    return Py_NewRef(Py_None);
}

/* Return false for what is neither a root nor counts. The planner will say what is wrong. */
static bool read_root(PyObject *given, long *root)
{
    if (!PyLong_CheckExact(given) && PySequence_Check(given)) {
        bool has_length = PySequence_Size(given) >= 0; /* an array of no axes is a root */
        PyErr_Clear();
        return has_length;
    }
    int overflow;
    *root = PyLong_AsLongAndOverflow(given, &overflow);
    if (*root == -1 && PyErr_Occurred()) {
        PyErr_Clear();
        return false;
    }
    return !overflow && *root != LONG_MIN;
}

CONTEXT_CALL(context_collective)
{
    int mode;
    if (expect_arguments(count, 6) < 0 || read_mode(args[5], &mode) < 0) {
        return NULL;
    }
    Key key = {args[0], LONG_MIN, is_in_place(args[1]) | (unsigned)is_in_place(args[2]) << 1};
    bool has_key = read_root(args[4], &key.root);
    RequestObject *request = NULL;
    if (has_key && bind_to_kept(self, &key, args + 1, mode, &request) < 0) {
        return NULL;
    }
    if (request == NULL) {
        PyObject *plan = PyObject_CallFunctionObjArgs(args[0], owner_of(self), args[1], args[2],
                                                      args[3], args[4], NULL);
        request = plan ? bind_plan(self, plan, mode) : NULL;
        Py_XDECREF(plan);
        if (request != NULL && has_key) {
            keep_schedule(self, &key, request);
        }
    }
    return make_collective(request, mode);
}

CONTEXT_CALL(context_run_plan)
{
    int mode;
    if (expect_arguments(count, 2) < 0 || read_mode(args[1], &mode) < 0) {
        return NULL;
    }
    return make_collective(bind_plan(self, args[0], mode), mode);
}

static int bind_payloads(RequestObject *object, PyObject *const *args)
{
    Request *request = &object->request;
    Collective *collective = request->collective;
    const size_t *counts = collective->schedule->block_counts;
    request->call = PyLong_AsUnsignedLongLong(args[1]);
    request->total = PyErr_Occurred() ? 0 : PyLong_AsUnsignedLongLong(args[2]);
    if (PyErr_Occurred()) {
        return -1;
    }
    object->combine = args[4] == Py_None ? NULL : Py_NewRef(args[4]);
    for (size_t at = 0; at < counts[TARGET]; at++) {
        collective->blocks[TARGET][at].open = true;
    }
    object->holds[SOURCE].object =
        read_payloads(args[3], counts[SOURCE], collective->blocks[SOURCE], &object->parts);
    return object->holds[SOURCE].object == NULL ? -1 : 0;
}

static PyObject *take_targets(RequestObject *object)
{
    Collective *collective = object->request.collective;
    size_t count = collective->schedule->block_counts[TARGET];
    PyObject *payloads = PyList_New((Py_ssize_t)count);
    for (size_t at = 0; payloads != NULL && at < count; at++) {
        PyObject *payload = make_payload(&collective->blocks[TARGET][at].data);
        if (payload == NULL || PyList_SetItem(payloads, (Py_ssize_t)at, payload) < 0) {
            Py_CLEAR(payloads);
        }
    }
    return payloads;
}

CONTEXT_CALL(context_run_payloads)
{
    RequestObject *request =
        expect_arguments(count, 5) < 0 ? NULL : collective_new(self, args[0], BLOCKING);
    PyObject *payloads = NULL;
    if (request != NULL && bind_payloads(request, args) == 0 && collective_start(request) == 0) {
        payloads = take_targets(request);
    }
    Py_XDECREF((PyObject *)request);
    return payloads;
}
