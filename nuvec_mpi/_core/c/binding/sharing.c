/* The system calls for sharing memory with other ranks that Python's own modules lack. */
#include "binding.h"

#include <sys/mman.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

PyObject *module_map_file(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *view;
    int descriptor;
    Data memory = {0};
    if (!PyArg_ParseTuple(args, "O!i", &PyMemoryView_Type, &view, &descriptor) ||
        read_bytes(view, true, &memory) < 0) {
        return NULL;
    }
    void *address = mmap(memory.base, memory.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                         descriptor, 0);
    return address == MAP_FAILED ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}

PyObject *module_set_ptracer(PyObject *Py_UNUSED(module), PyObject *args)
{
    int pid;
    if (!PyArg_ParseTuple(args, "i", &pid)) {
        return NULL;
    }
    /* -1 would mean any process, and all descend from process 1. */
    if (pid <= 1) {
        return PyErr_Format(PyExc_ValueError, "process %d can't be a launcher", pid);
    }
#ifdef PR_SET_PTRACER
    return PyBool_FromLong(prctl(PR_SET_PTRACER, (unsigned long)pid, 0UL, 0UL, 0UL) == 0);
#else
    return Py_NewRef(Py_False);
#endif
}
