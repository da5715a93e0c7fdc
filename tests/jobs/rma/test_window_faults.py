"""What happens to one-sided calls when ranks die, finish, dawdle or wait for each other."""

import os
import signal
import sys
import textwrap

import pytest
from harness import load, run_job, start_job

PRELUDE = load("rma/programs/prelude.py") + "import os, signal, time, nuvec_mpi\n"


def outcome(body, n=3, **options):
    result = run_job(PRELUDE + textwrap.dedent(body), n, **options)
    return result.code, sorted(result.out.splitlines())


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    "call",
    [
        "attempt(fetch, 1)",
        "attempt(fetch, 0)",
        "attempt(fetch, 2)",
        "attempt(win.Lock_all)",
        "attempt(win.Fence)",
        "win.Post(world.group.Incl([1])); attempt(win.Wait)",
        "win.Post(world.group.Incl([1])); attempt(lambda: any(iter(win.Test, True)))",
        "win.Start(world.group.Incl([1])); attempt(win.Complete)",
    ],
)
def test_a_dead_target_or_holder_fails_the_wait(call):
    code, lines = outcome(f"""
        if rank == 1:
            win.Lock(0), win.Lock(1), win.Lock(2)
        world.Barrier()
        if rank == 1:
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)
        if rank == 2:
            {call}
            world.send(None, 0)
        if rank == 0:
            while {"Fence" in call} and not world.iprobe(2):  # to block would be a deadlock
                time.sleep(0.01)
            world.recv(source=2)
    """)
    assert (code != 0, lines) == (True, ["2 RankFailedError (1,)"])


@pytest.mark.slow
def test_the_dead_holder_of_a_mutex_ends_the_spinning():
    pytest.importorskip("mpi4py")
    _, lines = outcome("""
        from mpi4py.util.sync import Mutex
        mutex = Mutex(comm=world)
        if rank == 1:
            mutex.acquire()
        world.Barrier()
        if rank == 1:
            time.sleep(0.2)
            os._exit(3)
        attempt(mutex.acquire)
    """)
    assert lines == ["0 RankFailedError (1,)", "2 RankFailedError (1,)"]


@pytest.mark.slow
def test_a_holder_that_finishes_fails_the_wait():
    assert outcome("""
        if rank == 1:
            win.Lock(0)
        world.Barrier()
        if rank == 2:
            attempt(fetch, 0)
    """) == (0, ["2 RankFailedError (1,)"])


def test_a_cycle_of_locks_is_a_deadlock_that_can_be_undone():
    assert outcome("""
        if rank:
            win.Lock(2 * rank - 2)
        world.Barrier()
        if rank:
            attempt(win.Lock, 4 - 2 * rank)
            world.sendrecv(None, 3 - rank)  # or the slower one may get its lock instead
            win.Unlock(2 * rank - 2)
        world.Barrier()
        assert fetch(0) == fetch(2) == 7
        win.Free()
    """) == (0, ["1 DeadlockError (1, 2)", "2 DeadlockError (1, 2)"])


@pytest.mark.slow
def test_a_computing_holder_is_no_deadlock_while_the_target_is_blocked():
    assert outcome("""
        if rank == 1:
            win.Lock(0)
        world.Barrier()
        if rank == 0:
            print(world.recv(source=2))
        elif rank == 1:
            time.sleep(1.5)
            win.Unlock(0)
            world.recv(source=2)
        else:
            value = fetch(0)
            world.send(value, 0), world.send(value, 1)
        win.Free()
    """) == (0, ["7"])


@pytest.mark.slow
def test_a_timeout_names_the_holder():
    assert outcome("""
        if rank == 1:
            win.Lock(0)
        world.Barrier()
        if rank == 1:
            while not world.iprobe(2):
                time.sleep(0.01)
            win.Unlock(0)
        elif rank == 2:
            with nuvec_mpi.timeout(1):
                attempt(fetch, 0)
            world.send(None, 1)
        assert fetch(0) == 7 if rank else True
        win.Free()
    """) == (0, ["2 RankTimeoutError (1,)"])


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("ending", ["pass", "MPI.Finalize()"])
def test_a_rank_that_has_finished_still_serves_its_window(ending):
    assert outcome(f"""
        if rank == 2:
            time.sleep(0.4)
            print(fetch(0), fetch(1))
            attempt(world.recv, None, 1)
        {ending}
    """) == (0, ["2 RankFailedError (1,)", "7 7"])


def test_a_fence_against_a_free_is_a_mismatch():
    _, lines = outcome("attempt(win.Fence if rank else win.Free)", n=2)
    assert [line.split()[1] for line in lines] == ["MismatchError"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("portable", [False, True])
def test_shared_memory_has_no_name_to_leave_behind(tmp_path, portable):
    folders = [tmp_path, *(["/dev/shm"] if sys.platform == "linux" else [])]
    program = f"""
        import os, sys, time
        from nuvec_mpi import MPI
        world = MPI.COMM_WORLD
        if {portable}:
            world.allgather(None)
            sys.modules["nuvec_mpi._base.anonymous"].create = lambda label: os.dup(-1)
        win = MPI.Win.Allocate_shared(0 if world.rank else 1 << 20, comm=world)
        memory, _ = win.Shared_query(MPI.PROC_NULL)
        memory[world.rank] = 1
        win.Fence()
        print(sum(memory), flush=True)
        time.sleep(60)
    """
    with start_job(program, 2, env={"TMPDIR": str(tmp_path)}) as job:
        assert job.read_lines(2) == ["2", "2"]
        job.signal(signal.SIGKILL)
        job.wait()
    assert not [name for at in folders for name in os.listdir(at) if name.startswith("nuvec-mpi-")]
