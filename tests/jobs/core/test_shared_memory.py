"""What the links on one host cost, and whom a rank lets read its memory."""

import os
from pathlib import Path

import pytest
from faults import program, run
from harness import LAUNCHER, load, run_job, run_plain, start
from launching import OPEN_MPI_ENV, tool

from nuvec_mpi._bootstrap import shm
from nuvec_mpi._core.active import core

pytestmark = pytest.mark.skipif(
    not (shm.AVAILABLE and core.HAS_RINGS), reason="there is no shm lane here"
)

KIB, MIB = 1 << 10, 1 << 20
COSTS = program(load("core/programs/link_costs.py"))
PTRACER = load("core/programs/ptracer.py")
#: It stays the rank's parent, since it has more to do afterwards.
WRAPPER = ["sh", "-c", '"$@"; exit $?', "wrapper"]
YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("n", "ring"), [(4, 512 * KIB), (34, 64 * KIB)])
def test_a_local_peer_costs_one_descriptor_and_two_rings(n, ring):
    job = run(COSTS, n, lanes="shm,direct")
    job.returned("rings", range(n), [4 * KIB + 2 * ring] * (n - 1))
    job.returned("descriptors beyond the links", range(n), 0)
    job.assert_healthy()


@pytest.mark.slow
def test_jobs_that_are_spawned_one_by_one_share_a_ranks_budget():
    job = run(COSTS, 1, lanes="shm,direct", SPAWNS=16)
    (sizes,) = [each.value for each in job.of("rings", [0])]
    assert len(sizes) == 16 and sum(sizes) <= 12 * MIB + 16 * 36 * KIB
    assert min(sizes) < MIB < max(sizes)
    job.assert_healthy()


def named(*results):
    """Return what each rank has told the kernel: how many generations up, and that one's name."""
    assert all(result.code == 0 for result in results), results
    return [tuple(row.split()) for result in results for row in result.out.splitlines()]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("wrapper", [WRAPPER, []])
def test_our_launchers_agent_is_named(wrapper):
    rows = named(start([*LAUNCHER, "-n", 2, *wrapper], PTRACER).wait())
    assert [row[0] for row in rows] == [str(1 + bool(wrapper))] * 2


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", [WRAPPER, []])
@pytest.mark.parametrize(
    ("mpi", "flags", "name"),
    [("MPICH", [], "hydra_pmi_proxy"), ("OPENMPI", ["--oversubscribe"], "prterun")],
)
def test_another_launchers_process_is_named(mpi, flags, name, wrapper):
    mpiexec = [tool(f"NUVEC_TEST_{mpi}", "bin", "mpiexec"), *flags, "-n", 2, *wrapper]
    rows = named(start(mpiexec, PTRACER, env=OPEN_MPI_ENV).wait())
    assert rows == [(str(1 + bool(wrapper)), name)] * 2


@pytest.mark.slow
def test_nobody_is_named_without_a_launcher_or_the_shm_lane():
    assert named(*run_plain(PTRACER, 2)) == [("nobody",)] * 2
    assert named(run_job(PTRACER, 2, env={"NUVEC_MPI_LANES": "direct"})) == [("nobody",)] * 2


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("name", "size", "is_named"),
    [("bash", 2, False), ("slurmstepd", 2, True), ("slurmstepd", 1, False)],
)
def test_only_the_process_that_set_the_variables_is_named_and_only_if_it_is_known(
    name, size, is_named
):
    source = f"""
        import os, subprocess, sys

        def become(name):
            with open("/proc/self/comm", "w") as file:
                file.write(name)

        become("slurmstepd")  # the step of a batch script, which holds more than this job
        if os.fork():
            sys.exit(os.wait()[1] != 0)
        become({name!r})
        rank = '''if True:
            import os
            from nuvec_mpi._runtime.ptracer import starter
            from nuvec_mpi._runtime.placement import Placement
            Placement.launcher = "slurm"
            print(starter(Placement(0, {size}), None) == (os.getppid() if {is_named} else None))
        '''
        subprocess.run([sys.executable, "-c", rank], env=os.environ | {{"SLURM_PROCID": "0"}})
    """
    assert named(start([], source).wait()) == [("True",)]


@pytest.mark.parametrize("pid", [-1, 0, 1])
def test_the_core_never_admits_every_process(pid):
    with pytest.raises(ValueError, match="can't be a launcher"):
        core.set_ptracer(pid)


@pytest.mark.skipif(
    not (YAMA.exists() and YAMA.read_text() == "1\n" and os.getuid()),
    reason="this needs Yama's scope 1, and a user that it restricts",
)
def test_under_yama_the_ranks_can_read_each_other():
    source = """
        import os
        from nuvec_mpi import MPI

        for pid in MPI.COMM_WORLD.allgather(os.getpid()):
            open(f"/proc/{pid}/mem", "rb").close()  # the same check as for process_vm_readv
        MPI.COMM_WORLD.Barrier()
    """
    assert named(run_job(source, 2, env={"NUVEC_MPI_LANES": None})) == []
