"""Packages that are linked with a real MPI library may load, and not start it or get handles."""

import shutil
import subprocess
import sys
import sysconfig

import pytest
from harness import run_job, run_plain

EXTENSION = """
#include <Python.h>
#include <mpi.h>

static PyObject *start(PyObject *module, PyObject *unused) {
    int started;
    MPI_Initialized(&started);
    return PyLong_FromLong(started || MPI_Init(NULL, NULL));
}
static PyObject *take(PyObject *module, PyObject *comm) {
    return PyLong_Check(comm) ? Py_NewRef(comm) : PyObject_GetAttrString(comm, "handle");
}
static PyMethodDef methods[] = {{"start", start, METH_NOARGS}, {"take", take, METH_O}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native", NULL, -1, methods};

PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&definition); }
"""
MODULES = {
    "__init__": "",
    "eager": "from . import native\nnative.start()\n",
    "wrapper": "from . import native\ndef take(comm): return native.take(comm.py2f())\n",
}
OURS = "from mpi4py import MPI\n"


@pytest.fixture(scope="module")
def env(mpich, tmp_path_factory):
    """The variables that make the package `solver` importable."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    package = tmp_path_factory.mktemp("linked") / "solver"
    package.mkdir()
    for name, source in MODULES.items():
        (package / f"{name}.py").write_text(source)
    (package / "native.c").write_text(EXTENSION)
    flags = [f"-I{mpich}/include", f"-I{sysconfig.get_path('include')}", "-shared", "-fPIC", "-w"]
    flags += [f"-L{mpich}/lib", f"-Wl,-rpath,{mpich}/lib", "-lmpi"]
    flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    subprocess.run(["cc", "native.c", "-o", "native.so", *flags], cwd=package, check=True)
    return {"PYTHONPATH": str(package.parent)}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "program",
    [
        f"{OURS}import solver.eager\nprint('went on')",
        "import solver.eager\nprint('went on')",
        f"{OURS}from solver import native\nnative.start()\n__import__('time').sleep(60)",
        f"{OURS}from solver import native\nnative.start()",
    ],
    ids=["at import", "without our MPI", "in a call", "just before the exit"],
)
def test_a_package_that_starts_its_library_is_named(env, program):
    result = run_job(program, 2, env=env)
    assert (result.code, result.out) == (1, ""), result
    assert "solver has started a real MPI" in result.err and "TRANSPORT=mpi" in result.err


@pytest.mark.slow
def test_so_is_one_that_came_before_the_star(env):
    for result in run_plain("import solver.eager\nfrom nuvec_mpi import MPI\n", 2, env=env):
        assert result.code == 1 and "solver has started a real MPI" in result.err, result


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists what is loaded")
def test_a_library_that_ctypes_has_started_fails_the_job(mpich):
    library = next(mpich.glob("lib/libmpi.so.*"))
    result = run_job(f"{OURS}import ctypes\nctypes.CDLL('{library}').MPI_Init(None, None)", 2)
    assert result.code == 1 and "libmpi.so" in result.err and "delegation" in result.err, result


@pytest.mark.slow
def test_a_program_may_do_without_the_package(env):
    program = """
        from mpi4py import MPI
        for attempt in range(2):
            try:
                from solver import eager
            except ImportError:
                print(MPI.COMM_WORLD.allreduce(1))
    """
    assert run_job(program, 2, env=env)[:3] == (0, "2\n" * 4, "")


@pytest.mark.slow
def test_a_world_of_one_may_start_the_library(env):
    assert run_job(f"{OURS}import solver.eager", 1, env=env)[:3] == (0, "", "")


def test_the_package_may_be_loaded_but_gets_no_handle(env):
    program = """
        import solver.wrapper
        from mpi4py import MPI
        world = MPI.COMM_WORLD

        def refused(call):
            try:
                call()
            except NotImplementedError as error:
                return "solver" in str(error) and "needs delegation" in str(error)

        assert MPI.Comm.f2py(world.py2f()) == MPI.Comm.fromhandle(world.handle) == world
        assert dict(__import__("inspect").getmembers(MPI.SUM))["handle"]
        assert refused(lambda: solver.wrapper.take(world))
        assert refused(lambda: solver.native.take(world))
        assert refused(lambda: MPI._handleof(world))
        from solver import native
        assert refused(lambda: native.take(world.py2f()))
        print(world.allreduce(1))
    """
    result = run_job(program, 2, env=env)
    assert result[:3] == (0, "2\n2\n", ""), result.err
