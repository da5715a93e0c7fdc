"""The star under conda-forge's Open MPI 4."""

import pytest
from harness import start
from hosts import Cluster
from launching import ABORT, OPEN_MPI_ENV, PROGRAM, check, tool

pytestmark = pytest.mark.launchers


def run(*flags, enter=(), program=PROGRAM):
    mpiexec = tool("NUVEC_TEST_ENVS", "ompi4", "bin", "mpiexec")
    return start([*enter, mpiexec, "--oversubscribe", *flags], program, env=OPEN_MPI_ENV).wait()


def test_one_host():
    check(run("-n", 3), 3)
    assert run("-n", 2, program=ABORT).code == 7


def test_two_hosts():
    with Cluster() as cluster:
        a, _ = cluster.host("a", "10.1.0.1/24"), cluster.host("b", "10.1.0.2/24")
        flags = ["--mca", "plm_rsh_agent", cluster.rsh, "--bind-to", "none"]
        check(run(*flags, "-host", "a:2,b:2", "-n", 4, enter=a.enter), "aabb")
