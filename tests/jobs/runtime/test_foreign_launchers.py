"""The star under the real mpiexec of MPICH and of Open MPI."""

import pytest
from harness import LAUNCHER, start
from hosts import Cluster
from launching import ABORT, OPEN_MPI_ENV, PROGRAM, TWICE, check, tool


def hydra(*flags):
    return [tool("NUVEC_TEST_MPICH", "bin", "mpiexec"), *flags]


def open_mpi(*flags):
    return [tool("NUVEC_TEST_OPENMPI", "bin", "mpiexec"), "--oversubscribe", *flags]


def run(launcher, program=PROGRAM, **env):
    return start(launcher, program, env={**OPEN_MPI_ENV, **env}).wait()


both = pytest.mark.parametrize("mpiexec", [hydra, open_mpi])


@both
def test_one_host(mpiexec):
    check(run(mpiexec("-n", 3)), 3)


@pytest.mark.slow
@both
def test_a_launcher_that_our_rank_starts_forms_its_own_world(mpiexec):
    check(run([*LAUNCHER, "-n", 1, *mpiexec("-n", 2)]), 2)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("size", [1, 2])
def test_hydra_with_a_port_for_pmi(size):
    check(run(hydra("-pmi-port", "-n", size)), size)


@both
def test_abort_ends_the_job_with_its_code(mpiexec):
    assert run(mpiexec("-n", 2), ABORT).code == 7


@pytest.mark.slow
@both
def test_a_rank_that_never_joins_is_named(mpiexec):
    program = """
        import os
        if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) != "1":
            from nuvec_mpi import MPI
            MPI.COMM_WORLD.Barrier()
    """
    result = run(mpiexec("-n", 3), program, NUVEC_MPI_CONNECT_TIMEOUT="1")
    assert result.code != 0 and "rank 1 did not" in result.err, result


@pytest.mark.slow
def test_a_second_program_joins_a_new_world_under_open_mpi():
    check(run(open_mpi("-n", 2, *TWICE)), 2, times=2)


@pytest.mark.slow
def test_a_second_program_says_why_it_cannot_join_under_hydra():
    result = run(hydra("-n", 2, *TWICE))
    assert result.code != 0 and "only one program of a rank's script" in result.err, result
    assert "of 1 on" not in result.out


@pytest.mark.slow
@both
def test_two_hosts(mpiexec):
    with Cluster() as cluster:
        a, _ = cluster.host("a", "10.1.0.1/24"), cluster.host("b", "10.1.0.2/24")
        if mpiexec is hydra:
            flags = ["-launcher", "rsh", "-launcher-exec", cluster.rsh, "-iface", "eth0"]
        else:
            flags = ["--prtemca", "plm_ssh_agent", cluster.rsh, "--bind-to", "none"]
        check(run([*a.enter, *mpiexec(*flags, "-host", "a:2,b:2", "-n", 4)]), "aabb")
