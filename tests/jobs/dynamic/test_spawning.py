"""Spawned jobs, and the pools that are made of them."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from harness import LAUNCHER, load, run_job, start, wait_until

PRELUDE = """
import os, signal, sys, time
from nuvec_mpi import MPI
world, parent = MPI.COMM_WORLD, MPI.Comm.Get_parent()

def spawn(count=1, **hints):
    return world.Spawn(sys.executable, [__file__], count, MPI.Info.Create(hints))
"""


def family(source, launcher=(), **options):
    """Start a program that spawns itself; from plain Python, unless a launcher is given."""
    return start(launcher, PRELUDE + textwrap.dedent(source), **options)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("parents", [0, 2])
def test_parents_and_children_make_one_communicator(parents):
    program = """
        both = parent or spawn(2)
        if parent:
            import mpi4py.MPI
            assert mpi4py.MPI is MPI and parent is MPI.Comm.Get_parent()
        merged = both.Merge()
        everybody = merged.alltoall([(bool(parent), world.rank)] * merged.size)
        if merged.rank == merged.size - 1:
            print(everybody)
        both.Disconnect()
        assert not MPI.Comm.Get_parent()
    """
    result = family(program, [*LAUNCHER, "-n", parents] if parents else []).wait()
    expected = [(False, rank) for rank in range(parents or 1)] + [(True, 0), (True, 1)]
    assert result[:3] == (0, f"{expected}\n", "")


@pytest.mark.slow
@pytest.mark.parametrize("side", ["parent", "not parent"])
def test_one_side_may_end_without_disconnect(side):
    program = f"""
        both = parent or spawn(2)
        if {side}:
            both.Set_errhandler(MPI.ERRORS_ARE_FATAL)
            both.Disconnect()
            print(bool(both))
    """
    assert family(program, [*LAUNCHER, "-n", 2]).wait()[:3] == (0, "False\n" * 2, "")


@pytest.mark.slow
def test_each_program_has_its_own_info(tmp_path):
    tool = tmp_path / "tool"
    tool.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    tool.chmod(0o700)
    program = f"""
        if parent:
            mine = world.Get_attr(MPI.APPNUM), sys.argv[1:], os.environ.get("B"), os.getcwd()
            parent.gather(mine, 0)
        else:
            os.chdir("/")
            hints = dict(path={str(tmp_path)!r}, wdir={str(tmp_path)!r}, env="A=1\\nB=x=y")
            codes = []
            children = world.Spawn_multiple(
                [sys.executable, "tool"], [[__file__, ":"], [__file__]], [1, 2],
                [MPI.INFO_NULL, MPI.Info.Create(hints)], errcodes=codes,
            )
            print(codes, children.gather(None, MPI.ROOT))
    """
    second = (1, [], "x=y", os.path.realpath(tmp_path))
    assert (
        family(program).wait().out == f"[[0], [0, 0]] {[(0, [':'], None, '/'), second, second]}\n"
    )


def test_a_spawn_that_fails_raises_on_every_parent_and_the_job_goes_on():
    program = """
        for command in (["no-such-program"], ["sh", "-c", "exit 3"], ["true"]):
            codes = []
            try:
                world.Spawn(command[0], command[1:], errcodes=codes, root=1)
            except MPI.Exception as error:
                assert codes == [error.error_class] == [MPI.ERR_SPAWN]
                print(error)
    """
    result = family(program, [*LAUNCHER, "-n", 2]).wait()
    assert result.code == 0 and result.seconds < 10
    for cause in ("no-such-program: command not found", "code 3 before it", "code 0 before it"):
        assert result.out.count(cause) == 2


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("deed", "cause"),
    [("1 / 0", "ZeroDivisionError"), ("os.kill(os.getpid(), 9)", "was killed by SIGKILL")],
)
def test_a_parent_that_polls_learns_why_its_child_died(deed, cause):
    program = f"""
        if parent:
            {deed}
        children = spawn()
        try:
            while not children.iprobe():
                time.sleep(0.001)
        except MPI.Exception as error:
            print(error)
    """
    result = family(program).wait()
    assert cause in result.out and cause in result.err and "spawned job: rank 0" in result.err
    assert result.code == (137 if "SIGKILL" in cause else 1)


@pytest.mark.slow
def test_children_finish_their_work_after_the_parent_and_write_whole_lines():
    program = """
        both = parent or spawn(2)
        for _ in range(300):
            # A child's line that stalls half-way is shown as a prompt, and only children give way.
            print("a b c d e f g h\\n", end="") if parent else print(*"abcdefgh")
        both.Disconnect()
        if world.size == 2:
            for _ in range(300):
                print(*"abcdefgh")
            time.sleep(0.5)
            print("done")
    """
    result = family(program, env={"PYTHONUNBUFFERED": "1"}).wait()
    assert result.code == 0
    assert sorted(result.out.splitlines()) == ["a b c d e f g h"] * 1500 + ["done"] * 2


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_descendant_outlives_a_killed_parent(number):
    program = """
        if "DEPTH" not in os.environ:
            spawn(env="DEPTH=1")
            if os.fork() == 0:  # it must not keep the children's lifeline open
                os.read(0, 1)
                os._exit(0)
            print("ready", flush=True)
        elif os.environ["DEPTH"] == "1":
            spawn(env="DEPTH=2")
        else:
            print("ready")
        time.sleep(60)
    """
    with family(program, stdin=subprocess.PIPE) as job:
        assert job.read_lines(2) == ["ready"] * 2
        job.signal(number)
        assert wait_until(lambda: len(job.processes()) == 1)
        job.process.stdin.close()
        assert job.wait().code == -number


def test_a_parents_exception_is_reported_once():
    program = """
        if parent:
            parent.recv()
        spawn(2)
        raise KeyError("lost")
    """
    result = family(program).wait()
    assert result.code == 1 and result.err.count("Traceback") == 1


POOL = load("dynamic/programs/dead_worker.py")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("launcher", "pool"),
    [
        ([sys.executable, "-m", "nuvec_mpi"], "MPIPoolExecutor(2)"),
        ([*LAUNCHER, "-n", 3, sys.executable, "-m", "mpi4py.futures"], "MPIPoolExecutor()"),
        ([*LAUNCHER, "-n", 3, "--keep-going", sys.executable], "MPICommExecutor()"),
    ],
    ids=["spawned", "shared", "comm"],
)
def test_a_dead_worker_breaks_its_pool(launcher, pool, tmp_path):
    pytest.importorskip("mpi4py")
    (tmp_path / "pool.py").write_text(POOL)
    result = start(launcher, [tmp_path / "pool.py", pool]).wait()
    assert "exited with code 5" in result.out, result.err
    assert result.code == 5


def test_a_pool_whose_workers_cannot_start_is_broken():
    pytest.importorskip("mpi4py")
    program = """
        from mpi4py.futures import MPIPoolExecutor
        with MPIPoolExecutor(python_exe="/no/python") as pool:
            print(repr(pool.submit(abs, 1).exception(10)))
    """
    result = run_job(program, 1)
    assert "BrokenExecutor" in result.out and "can't run /no/python" in result.out


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mpich", "openmpi"])
def test_spawning_under_a_real_launcher(name, request):
    folder = request.getfixturevalue(name)
    program = """
        both = parent or spawn(2)
        print(both.allreduce(1), end=" ", flush=True)
    """
    env = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    result = family(program, [folder / "bin/mpiexec", "-n", 2], env=env).wait()
    assert (result.code, result.out.split()) == (0, ["2"] * 4)


@pytest.mark.slow
def test_ctrl_c_ends_a_parent_that_only_waits_for_its_children():
    program = """
        if not parent:
            spawn()
            MPI.Finalize()
        else:
            time.sleep(0.3)
            print("ready")
            time.sleep(60)
    """
    with family(program) as job:
        job.expect("ready")
        job.signal(signal.SIGINT)
        assert job.wait(10).code == 130
