"""Tools that call `mpiexec` or `mpirun` by name, on a host that has no MPI."""

from pathlib import Path

import pytest
from harness import start
from hosts import Cluster
from launching import tool

pytestmark = pytest.mark.launchers

PARALLEL_TESTS = """
import pytest
from mpi4py import MPI

@pytest.mark.parallel(3)
def test_size():
    assert MPI.COMM_WORLD.allreduce(1) == 3

@pytest.mark.parallel(2)
def test_fails_on_one_rank():
    assert MPI.COMM_WORLD.rank == 0
"""


@pytest.fixture
def run(tmp_path):
    """Run under the alias. The tools listen on all interfaces, so the host is a namespace."""
    python = tool("NUVEC_TEST_ENVS", "callers", "bin", "python")
    env = {"PATH": str(python.parent), "HOME": str(tmp_path)}
    with Cluster() as cluster:
        enter = [*cluster.host("a", "10.1.0.1/24").enter, f"--wd={tmp_path}"]
        yield lambda *words: start(enter, [python, "-m", "nuvec_mpi", *words], env=env).wait(90)


@pytest.mark.parametrize("name", ["executorlib", "ipyparallel", "pysdc"])
def test_a_tool_gets_its_ranks(run, name):
    result = run(Path(__file__).with_name("programs") / f"with_{name}.py")
    assert (result.code, result.out.splitlines()[-1:]) == (0, ["[3, 3, 3]"]), result


def test_the_forking_mode_of_mpi_pytest(run, tmp_path):
    (tmp_path / "test_parallel.py").write_text(PARALLEL_TESTS)
    result = run("-m", "pytest", "-q")
    assert "1 failed, 1 passed" in result.out, result
    assert "FAILED test_parallel.py::test_fails_on_one_rank" in result.out
    assert "assert 1 == 0" in result.out
