/* The class `Schedule`, which copies its steps out of Python's tuples and checks them. */
#include "binding.h"

#define BLOCKS_FORMAT "(IIIII)"
#define BLOCKS_FIELDS(blocks)                                                                      \
    &(blocks).area, &(blocks).first, &(blocks).count, &(blocks).part, &(blocks).parts

static void schedule_dealloc(ScheduleObject *self)
{
    free(self->schedule.steps);
    free(self->schedule.scratch);
    free_object(self);
}

static int read_steps(Schedule *schedule, PyObject *steps, PyObject *scratch)
{
    schedule->step_count = (size_t)Py_SIZE(steps);
    schedule->block_counts[SCRATCH] = (size_t)Py_SIZE(scratch);
    schedule->steps = calloc(schedule->step_count + 1, sizeof(Step));
    schedule->scratch = calloc(schedule->block_counts[SCRATCH] + 1, sizeof(Blocks));
    if (schedule->steps == NULL || schedule->scratch == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    for (Py_ssize_t at = 0; at < Py_SIZE(steps); at++) {
        Step *step = &schedule->steps[at];
        if (!PyArg_ParseTuple(PyTuple_GetItem(steps, at),
                              "III" BLOCKS_FORMAT BLOCKS_FORMAT BLOCKS_FORMAT, &step->kind,
                              &step->member, &step->origin, BLOCKS_FIELDS(step->operands[0]),
                              BLOCKS_FIELDS(step->operands[1]), BLOCKS_FIELDS(step->operands[2]))) {
            return -1;
        }
    }
    for (Py_ssize_t at = 0; at < Py_SIZE(scratch); at++) {
        if (!PyArg_ParseTuple(PyTuple_GetItem(scratch, at), "IIIII",
                              BLOCKS_FIELDS(schedule->scratch[at]))) {
            return -1;
        }
    }
    return 0;
}

static bool names_a_block(const Schedule *schedule, int area, int block)
{
    return (area == SOURCE || area == TARGET) && block >= 0 &&
           (size_t)block < schedule->block_counts[area];
}

static bool is_valid_rule(const Schedule *schedule, const Rule *rule)
{
    return (rule->twins[SOURCE] < 0 || (names_a_block(schedule, SOURCE, rule->twins[SOURCE]) &&
                                        names_a_block(schedule, TARGET, rule->twins[TARGET]))) &&
           (rule->like_area < 0 || names_a_block(schedule, rule->like_area, rule->like_block)) &&
           0 <= rule->least && rule->least <= rule->greatest;
}

static int fill_schedule(ScheduleObject *self, PyObject *steps, PyObject *scratch, PyObject *given)
{
    Rule *rule = &self->rule;
    self->has_rule = given != Py_None;
    if (read_steps(&self->schedule, steps, scratch) < 0 ||
        (self->has_rule &&
         !PyArg_ParseTuple(given, "KpiiiiiiiLL", &rule->call, &rule->has_op, &rule->forms[SOURCE],
                           &rule->forms[TARGET], &rule->twins[SOURCE], &rule->twins[TARGET],
                           &rule->like_area, &rule->like_block, &rule->sizing, &rule->least,
                           &rule->greatest))) {
        return -1;
    }
    if (!schedule_check(&self->schedule) ||
        (self->has_rule && !is_valid_rule(&self->schedule, rule))) {
        PyErr_SetString(PyExc_ValueError, "the schedule names blocks that it can't use so");
        return -1;
    }
    return 0;
}

static PyObject *schedule_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"steps",         "scratch", "sources", "targets",
                            "synchronizing", "rule",    NULL};
    PyObject *steps;
    PyObject *scratch;
    unsigned sources;
    unsigned targets;
    int synchronizing;
    PyObject *rule;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OOIIpO", names, &steps, &scratch, &sources,
                                     &targets, &synchronizing, &rule)) {
        return NULL;
    }
    steps = PySequence_Tuple(steps);
    scratch = steps ? PySequence_Tuple(scratch) : NULL;
    ScheduleObject *self = scratch ? (ScheduleObject *)PyType_GenericAlloc(type, 0) : NULL;
    if (self != NULL) {
        self->schedule.block_counts[SOURCE] = sources;
        self->schedule.block_counts[TARGET] = targets;
        self->schedule.synchronizing = synchronizing;
        if (fill_schedule(self, steps, scratch, rule) < 0) {
            Py_CLEAR(self);
        }
    }
    Py_XDECREF(steps);
    Py_XDECREF(scratch);
    return (PyObject *)self;
}

static PyType_Slot slots[] = {
    SLOT(Py_tp_new, schedule_new),
    SLOT(Py_tp_dealloc, schedule_dealloc),
    {0},
};

PyType_Spec schedule_spec = {
    .name = "nuvec_mpi._core._compiled.Schedule",
    .basicsize = sizeof(ScheduleObject),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
