"""The star under the real torchrun. Every host is a network namespace."""

import pytest
from harness import start
from hosts import Cluster
from launching import PROGRAM, check, tool

pytestmark = pytest.mark.launchers


@pytest.fixture
def torchrun(tmp_path):
    command = tool("NUVEC_TEST_ENVS", "torch", "bin", "torchrun")

    def begin(host, *flags, program=PROGRAM):
        launcher = [*host.enter, command, "--nproc-per-node=2", "--no-python", *flags]
        return start(launcher, program, env={"HOME": str(tmp_path)})

    return begin


def test_one_host_with_a_restart(torchrun):
    first_try_fails = """
import os
from nuvec_mpi import MPI
MPI.COMM_WORLD.Barrier()
assert os.environ["TORCHELASTIC_RESTART_COUNT"] == "1"
"""
    with Cluster() as cluster:
        a = cluster.host("a", "10.1.0.1/24")
        job = torchrun(a, "--standalone", "--max-restarts=1", program=first_try_fails + PROGRAM)
        check(job.wait(90), "aa")


def test_two_hosts(torchrun):
    with Cluster() as cluster:
        a, b = cluster.host("a", "10.1.0.1/24"), cluster.host("b", "10.1.0.2/24")
        flags = ["--nnodes=2", "--master-addr=a"]
        with (
            torchrun(a, *flags, "--node-rank=0") as first,
            torchrun(b, *flags, "--node-rank=1") as second,
        ):
            check([first.wait(90), second.wait(90)], "aabb")
