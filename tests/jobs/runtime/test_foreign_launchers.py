"""The star under the real mpiexec of MPICH and of Open MPI."""

import sys

import pytest
from harness import LAUNCHER, start
from hosts import Cluster
from launching import ABORT, ATTRIBUTES, ON_TERMINAL, OPEN_MPI_ENV, PROGRAM, TWICE, check, tool


def hydra(*flags):
    return [tool("NUVEC_TEST_MPICH", "bin", "mpiexec"), *flags]


def open_mpi(*flags):
    return [tool("NUVEC_TEST_OPENMPI", "bin", "mpiexec"), "--oversubscribe", *flags]


def prterun(*flags):
    path = tool("NUVEC_TEST_OPENMPI", "bin", "prterun")
    fixed = ["--prefix", path.parents[1], "--allow-run-as-root", "--map-by", ":oversubscribe"]
    return [path, *fixed, *flags]


def run(launcher, program=PROGRAM, **env):
    return start(launcher, program, env={**OPEN_MPI_ENV, **env}).wait()


both = pytest.mark.parametrize("mpiexec", [hydra, open_mpi])


@pytest.mark.parametrize("mpiexec", [hydra, open_mpi, prterun])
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
@pytest.mark.parametrize("mpiexec", [hydra, open_mpi, prterun])
def test_two_hosts(mpiexec):
    with Cluster() as cluster:
        a, _ = cluster.host("a", "10.1.0.1/24"), cluster.host("b", "10.1.0.2/24")
        if mpiexec is hydra:
            flags = ["-launcher", "rsh", "-launcher-exec", cluster.rsh, "-iface", "eth0"]
        else:
            flags = ["--prtemca", "plm_ssh_agent", cluster.rsh, "--bind-to", "none"]
        check(run([*a.enter, *mpiexec(*flags, "--host", "a:2,b:2", "-n", 4)]), "aabb")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("size", [2, 1])
def test_a_hydra_job_inside_one_with_the_same_variables(size):
    inner = [*map(str, hydra("-usize", 9, "-n", size)), sys.executable, "-c", ATTRIBUTES]
    program = f"""
        import subprocess
        from mpi4py import MPI
        if MPI.COMM_WORLD.rank == 0:
            subprocess.run({inner!r}, check=True)
    """
    result = run(hydra("-n", size), program, NUVEC_MPI_ALIAS="1", NUVEC_MPI_CONNECT_TIMEOUT="10")
    expected = [f"({rank}, 0, 9)" for rank in range(size)]
    assert (result.code, sorted(result.out.splitlines())) == (0, expected), result


@pytest.mark.slow
def test_a_descendant_with_a_socket_of_its_own_in_pmi_fd_is_no_rank():
    middle = """
import os, socket, subprocess, sys
ours, theirs = socket.socketpair()
spare = os.dup(ours.fileno()), os.dup(theirs.fileno())
fd = os.dup2(spare[0], int(os.environ["PMI_FD"]))
child = "from nuvec_mpi import MPI; assert MPI.COMM_WORLD.size == 1"
subprocess.run([sys.executable, "-c", child], pass_fds=[fd], check=True)
"""
    program = f"""
        import subprocess, sys
        from nuvec_mpi import MPI
        subprocess.run([sys.executable, "-c", {middle!r}], check=True)
    """
    result = run(hydra("-n", 2), program, NUVEC_MPI_CONNECT_TIMEOUT="10")
    assert result.code == 0, result


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("mpiexec", "flags", "universe"),
    [
        (hydra, ["-usize", 5], 5),
        (hydra, [], None),
        (open_mpi, ["-H", "localhost:5"], 5),
        (prterun, ["-H", "localhost:5"], 5),
        (lambda *flags: [*LAUNCHER, *flags], ["-usize", 5], 5),
    ],
)
def test_appnum_and_universe_size_are_the_launchers(mpiexec, flags, universe):
    python = [sys.executable, "-c", ATTRIBUTES]
    command = ["-n", 1, *python, ":", "-n", 2, *python]
    result = run(mpiexec(*flags), command, NUVEC_MPI_ALIAS="1")
    expected = [str((rank, min(rank, 1), universe)) for rank in range(3)]
    assert (result.code, sorted(result.out.splitlines())) == (0, expected), result


@pytest.mark.slow
def test_a_default_pool_fills_the_universe():
    program = """
        from mpi4py import MPI
        from mpi4py.futures import MPIPoolExecutor

        def universe():
            return MPI.COMM_WORLD.Get_attr(MPI.UNIVERSE_SIZE)

        if __name__ == "__main__":
            with MPIPoolExecutor() as pool:
                print(pool.num_workers, pool.submit(universe).result())
    """
    result = run(hydra("-usize", 3, "-n", 1), program, NUVEC_MPI_ALIAS="1")
    assert result[:2] == (0, "2 3\n"), result


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["mpi", "auto"], ids=["delegated", "auto"])
def test_either_transport_forms_a_world_under_prterun(openmpi, transport):
    program = [
        openmpi / "bin/python",
        "-c",
        "from nuvec_mpi import MPI; print(MPI.COMM_WORLD.size)",
    ]
    result = run(prterun("-n", 2), program, NUVEC_MPI_TRANSPORT=transport)
    assert (result.code, result.out.count("2")) == (0, 2), result


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({"PALS_RANKID": "0"}, "PALS"),
        ({"PMIX_RANK": "0", "PMIX_NAMESPACE": "gone", "NUVEC_MPI_CONNECT_TIMEOUT": "5"}, "PMIx"),
    ],
)
def test_a_launcher_that_we_cannot_speak_to_is_named_with_the_way_out(variables, name):
    result = run([], "from nuvec_mpi import MPI\n", **variables)
    assert result.code == 1 and name in result.err and "NUVEC_MPI_COORDINATOR" in result.err, result


@pytest.mark.slow
def test_a_library_that_cannot_speak_to_it_either_is_no_way_out(mpich):
    marks = {"JSM_NAMESPACE_RANK": "0", "JSM_NAMESPACE_SIZE": "2"}
    program = [mpich / "bin/python", "-c", "from nuvec_mpi import MPI"]
    result = run([], program, NUVEC_MPI_TRANSPORT="mpi", **marks)
    assert result.code != 0 and "a world of 1 in a job of 2 ranks (IBM's jsrun" in result.err


@pytest.mark.parametrize(("terminal", "place"), [([], "0 of 3"), (ON_TERMINAL, "0 of 1")])
def test_only_the_shell_of_an_interactive_slurm_step_is_no_rank(terminal, place):
    step = {"SLURM_STEP_ID": "1", "SLURM_STEP_NUM_TASKS": "3", "SLURM_STEP_NUM_NODES": "1"}
    program = """
        from nuvec_mpi._runtime.placement import discover
        print(discover().rank, "of", discover().size)
    """
    assert run(terminal, program, SLURM_PTY_PORT="1", SLURM_PROCID="0", **step).out.strip() == place
