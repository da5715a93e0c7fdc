"""Delegated jobs whose MPI calls come from compiled code, which may hold the GIL."""

import os
from pathlib import Path

import pytest
from launching import tool
from real_mpi import place, squeezed, start_delegated

import nuvec_mpi

pytestmark = pytest.mark.launchers

PROGRAM = Path(__file__).parent / "programs/with_compiled_packages.py"


def run(name, *args, n=3, **variables):
    folder = Path(tool("NUVEC_TEST_ENVS", name, "bin"))
    variables["PYTHONPATH"] = str(Path(nuvec_mpi.__file__).parents[1])
    variables["PATH"] = f"{folder}:{os.environ['PATH']}"  # Devito needs mpicc
    return start_delegated(folder.parent, PROGRAM, *args, n=n, **variables).wait(100)


@pytest.mark.parametrize("check", ["0", "1"])
def test_h5py_and_petsc4py_raise_no_alarm(tmp_path, check):
    for args in ("with_h5py", tmp_path / "all.h5"), ("with_petsc4py",):
        assert run("petsc", *args, NUVEC_MPI_CHECK=check)[:3] == (0, "", "")


@pytest.mark.parametrize("package", ["with_pde", "with_devito"])
def test_solvers_raise_no_alarm(package):
    assert run("solvers", package, n=2)[:3] == (0, "", "")


@pytest.mark.parametrize(("package", "waits"), [("h5py", "writes"), ("petsc4py", "solves")])
def test_a_late_rank_is_named_with_every_line(tmp_path, package, waits):
    args = [tmp_path / "all.h5"] * (package == "h5py")
    result = run("petsc", f"with_{package}", *args, "late", NUVEC_MPI_TIMEOUT="3")
    report = squeezed(result.err)
    assert result.code == 1 and "rank 1 did not arrive within 3 s" in report, result
    assert f"rank 1 running at {place(PROGRAM, f'is late for {package}')}" in report
    assert "ranks 0, 2 waiting in" in report and place(PROGRAM, waits) in report


def test_one_rank_alone_makes_a_dataset(tmp_path):
    result = run("petsc", "with_h5py", tmp_path / "all.h5", "alone")
    assert result.code == 1 and "DeadlockError" in result.err, result
    assert "rank 1 waiting in File_set_size" in squeezed(result.err)
    assert result.err.count(place(PROGRAM, "closes")) == 2
