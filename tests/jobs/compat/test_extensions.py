"""Extensions that use mpi4py's C API: they work when delegated, and are refused on the star."""

import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import distribution

import pytest
from harness import run_job, start

SOURCES = {
    "in_c.c": """
#include <Python.h>
#include <mpi4py/mpi4py.h>

static PyObject *size(PyObject *module, PyObject *object) {
    MPI_Comm *comm = PyMPIComm_Get(object);
    int count;
    if (!comm) return NULL;
    MPI_Comm_size(*comm, &count);
    return PyLong_FromLong(count);
}
static PyObject *world(PyObject *module, PyObject *unused) {
    return PyMPIComm_New(MPI_COMM_WORLD);
}
static PyMethodDef methods[] = {{"size", size, METH_O}, {"world", world, METH_NOARGS}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "in_c", NULL, -1, methods};

PyMODINIT_FUNC PyInit_in_c(void) {
    return import_mpi4py() < 0 ? NULL : PyModule_Create(&definition);
}
""",
    "cimports.pyx": """
from mpi4py cimport MPI, libmpi

def size(MPI.Comm comm):
    cdef int count = 0
    libmpi.MPI_Comm_size(comm.ob_mpi, &count)
    return count
""",
    "imports.pyx": """
from mpi4py.MPI import Comm, Datatype

def size(comm):
    assert isinstance(comm, Comm)
    return comm.size
""",
}


@pytest.fixture(scope="module")
def built(mpich, tmp_path_factory):
    """The variables that make the three extensions importable."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    folder = tmp_path_factory.mktemp("extensions")
    headers = distribution("mpi4py").locate_file("mpi4py/include")
    flags = [f"-I{path}" for path in (headers, mpich / "include", sysconfig.get_path("include"))]
    flags += ["-shared", "-fPIC", "-w", f"-L{mpich}/lib", f"-Wl,-rpath,{mpich}/lib", "-lmpi"]
    flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    for name, source in SOURCES.items():
        (folder / name).write_text(source)
    cython = [sys.executable, "-m", "cython", "-3", "cimports.pyx", "imports.pyx"]
    subprocess.run(cython, cwd=folder, check=True)
    for path in list(folder.glob("*.c")):
        subprocess.run(["cc", path, "-o", path.with_suffix(".so"), *flags], check=True)
    return {"PYTHONPATH": str(folder)}


def test_delegated_communicators_are_accepted_and_timed(mpich, built):
    source = """
import time, cimports, in_c, nuvec_mpi
from nuvec_mpi import MPI
comm = MPI.COMM_WORLD
sizes = [in_c.size(comm), cimports.size(comm.Dup()), in_c.size(comm.Split(comm.rank))]
time.sleep(60 * comm.rank)
print(sizes, type(in_c.world()) is MPI.Intracomm)
with nuvec_mpi.timeout(0.2):
    in_c.world().Barrier()
"""
    result = start(
        [mpich / "bin/mpiexec", "-n", 2],
        [mpich / "bin/python", "-W", "error", "-m", "nuvec_mpi", "-c", source],
        env=built | {"NUVEC_MPI_TRANSPORT": "mpi"},
    ).wait()
    assert result.out == "[2, 2, 1] True\n"
    assert result.code != 0 and "waiting in Barrier at <string>:9" in result.err


@pytest.mark.parametrize("name", ["in_c", "cimports"])
def test_the_star_refuses_them(built, name):
    result = run_job(f"import {name}\n", 1, env=built)
    assert result.code == 1
    assert "needs delegation" in result.err and "NUVEC_MPI_TRANSPORT=mpi" in result.err


def test_compiled_code_that_only_imports_mpi4py_runs_on_the_star(built):
    source = "import imports\nfrom mpi4py import MPI\nprint(imports.size(MPI.COMM_WORLD))"
    assert run_job(source, 2, env=built)[:2] == (0, "2\n2\n")
