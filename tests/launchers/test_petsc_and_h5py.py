"""conda-forge's petsc4py and MPI-enabled h5py, which are linked with its MPICH."""

from pathlib import Path

import pytest
from harness import run_job, start
from launching import tool

import nuvec_mpi

pytestmark = pytest.mark.launchers

ENV = {"PYTHONPATH": str(Path(nuvec_mpi.__file__).parents[1])}
OURS, PETSC = "from mpi4py import MPI\n", "from petsc4py import PETSc\n"
SIZES = "print(MPI.COMM_WORLD.size, PETSc.COMM_WORLD.size)"
PARALLEL = f"""{OURS}import h5py
with h5py.File("all.h5", "w", driver="mpio", comm=MPI.COMM_WORLD) as file:
    file.create_dataset("ranks", (2,), "i")[MPI.COMM_WORLD.rank] = 1
"""


@pytest.fixture
def run(tmp_path):
    python = tool("NUVEC_TEST_ENVS", "petsc", "bin", "python")
    return lambda program, n=2, *flags: run_job(
        [python, "-c", program], n, flags=flags, env=ENV, cwd=tmp_path
    )


@pytest.mark.parametrize(
    "program", [OURS + PETSC, PETSC + OURS, PETSC, f"{OURS}import petsc4py\npetsc4py.init()\n"]
)
def test_petsc4py_is_refused(run, program):
    result = run(program + "print('went on')")
    assert (result.code, result.out) == (1, ""), result
    assert "petsc4py has started a real MPI" in result.err and "delegation" in result.err


@pytest.mark.parametrize("program", [OURS + PETSC, PETSC + OURS])
def test_petsc4py_is_refused_under_its_own_mpiexec(program):
    folder = tool("NUVEC_TEST_ENVS", "petsc", "bin")
    command = [folder / "python", "-m", "nuvec_mpi", "-c", program + "print('went on')"]
    result = start([folder / "mpiexec", "-n", 2], command, env=ENV).wait()
    assert result.code != 0 and "went on" not in result.out, result
    assert "petsc4py has started a real MPI" in result.err, result


def test_petsc4py_gets_no_communicator(run):
    result = run(f"{OURS}import petsc4py\npetsc4py.init(comm=MPI.COMM_WORLD)")
    assert result.code == 1 and "petsc4py needs delegation" in result.err, result


def test_petsc4py_works_alone(run):
    assert run(OURS + PETSC + SIZES, 1)[:2] == (0, "1 1\n")


@pytest.mark.parametrize("size", [1, 2])
def test_parallel_h5py_is_refused(run, size):
    result = run(PARALLEL, size)
    assert result.code == 1 and "h5py needs delegation" in result.err, result


def test_serial_h5py_works(run):
    program = f"""{OURS}import h5py
with h5py.File(f"{{MPI.COMM_WORLD.rank}}.h5", "w") as file:
    file["size"] = MPI.COMM_WORLD.allreduce(1)
    print(h5py.get_config().mpi, file["size"][()])
"""
    assert run(program)[:3] == (0, "True 2\n" * 2, "")


def test_both_work_when_delegated(run):
    result = run(f"{PARALLEL}{PETSC}{SIZES}", 2, "--transport", "mpi")
    assert (result.code, result.out.split()) == (0, ["2"] * 4), result
