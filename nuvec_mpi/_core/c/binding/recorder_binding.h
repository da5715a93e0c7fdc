/* What the two files that bind the recorder share. */
#ifndef NUVEC_RECORDER_BINDING_H
#define NUVEC_RECORDER_BINDING_H

#include "binding.h"

#include "../recorder/recorder.h"

/* recorder.c: return the site at which a method is being called. A timeout block sets the limit. */
int64_t site_of_method(PyObject *name, double *limit);

/* recorded_method.c */
PyObject *recorder_wrap(PyObject *module, PyObject *args);

#endif
