"""What happens to one-sided calls when ranks die, finish, dawdle or wait for each other."""

import os
import signal
import sys
import textwrap

import pytest
from harness import load, run_job, start_job

from nuvec_mpi._core.active import core

PRELUDE = load("rma/programs/prelude.py") + "import ctypes, signal, threading, time, nuvec_mpi\n"


KINDS = {
    "Allocate": {"WINDOW": "Allocate"},
    "Create": {"WINDOW": "Create"},
    "served": {"WINDOW": "Create", "NUVEC_MPI_LANES": "direct"},
}
is_direct = pytest.mark.skipif(
    not core.HAS_RINGS or "shm" not in os.environ.get("NUVEC_MPI_LANES", "shm"),
    reason="needs shared memory",
)


def outcome(body, n=3, kind="Create"):
    result = run_job(PRELUDE + textwrap.dedent(body), n, env=KINDS[kind])
    return result.code, sorted(result.out.splitlines())


def every_kind(default):
    """Run a test on one kind of window, and among the slow tests on the others."""
    marks = {kind: [] if kind == default else [pytest.mark.slow] for kind in KINDS}
    return pytest.mark.parametrize(
        "kind", [pytest.param(kind, marks=marks[kind]) for kind in KINDS]
    )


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
    assert_the_death_fails(call, "Create")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Allocate", "served"])
@pytest.mark.parametrize("call", ["attempt(fetch, 0)", "attempt(fetch, 1)"])
def test_so_it_does_in_the_other_kinds_of_window(call, kind):
    assert_the_death_fails(call, kind)


def assert_the_death_fails(call, kind):
    code, lines = outcome(
        kind=kind,
        body=f"""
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
    """,
    )
    assert (code != 0, lines) == (True, ["2 RankFailedError (1,)"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_polling_a_target_ends_when_it_dies_and_other_targets_work(kind):
    _, lines = outcome(
        kind=kind,
        body="""
        world.Barrier()
        if rank == 1:
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)
        if rank == 2:
            attempt(lambda: any(iter(lambda: not fetch(1), None)))
            print(fetch(0), flush=True)
    """,
    )
    assert lines == ["2 RankFailedError (1,)", "7"]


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


@every_kind("Allocate")
def test_a_cycle_of_locks_is_a_deadlock_that_can_be_undone(kind):
    assert outcome(
        kind=kind,
        body="""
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
    """,
    ) == (0, ["1 DeadlockError (1, 2)", "2 DeadlockError (1, 2)"])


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
@pytest.mark.parametrize("kind", ["Allocate", "served"])
def test_a_timeout_names_the_holder_and_its_line(kind):
    assert outcome(
        kind=kind,
        body="""
        if rank == 1:
            win.Lock(0)
        world.Barrier()
        if rank == 1:
            while not world.iprobe(2):
                time.sleep(0.01)
            win.Unlock(0)
        elif rank == 2:
            with nuvec_mpi.timeout(1):
                report = attempt(fetch, 0)
            world.send(None, 1)
            assert "rank 1 did not unlock rank 0" in report, report
            assert any("rank 1 " in line and "program.py:" in line for line in report.split("\\n"))
        assert fetch(0) == 7 if rank else True
        win.Free()
    """,
    ) == (0, ["2 RankTimeoutError (1,)"])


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


@is_direct
@pytest.mark.parametrize("kind", ["Allocate", pytest.param("Create", marks=pytest.mark.slow)])
def test_a_target_that_holds_the_gil_delays_nobody(kind):
    assert outcome(
        n=2,
        kind=kind,
        body="""
        pids = world.allgather(os.getpid())
        signal.signal(signal.SIGUSR1, lambda *_: None)
        world.Barrier()
        if rank == 0:
            ctypes.PyDLL(None).sleep(20)  # with the GIL, until the signal
            print(memoryview(win).cast("q")[0])
        else:
            time.sleep(0.1)
            with nuvec_mpi.timeout(5):
                win.Lock(0)
                win.Fetch_and_op(array("q", [1]), cell, 0)
                win.Compare_and_swap(array("q", [3]), array("q", [8]), cell, 0)
                win.Accumulate(array("q", [5]), 0, op=MPI.PROD)
                win.Unlock(0)
                print(fetch(0))
            os.kill(pids[0], signal.SIGUSR1)
        win.Free()
    """,
    ) == (0, ["15", "15"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Allocate", "served"])
def test_a_rank_that_dies_in_the_queue_is_passed_over(kind):
    _, lines = outcome(
        kind=kind,
        body="""
        if rank == 0:
            win.Lock(0)
        world.Barrier()
        if rank == 0:
            world.recv(source=2), time.sleep(0.1)
            win.Unlock(0)
        elif rank == 1:
            # Until it dies, all three wait for each other. With a thread, that is no deadlock.
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGKILL]).start()
            win.Lock(0)
        else:
            attempt(world.recv, None, 1)
            world.send(None, 0)
            print(fetch(0), flush=True)
    """,
    )
    assert lines == ["2 RankFailedError (1,)", "7"]


@is_direct
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Allocate", "Create"])
def test_a_rank_that_sleeps_is_woken_for_its_turn(kind):
    assert outcome(
        kind=kind,
        body="""
        from nuvec_mpi._engine.progress import Progress
        wait = Progress.wait_for_change  # with long naps, a lost wake-up outlasts the test
        Progress.wait_for_change = lambda self, over, nap, spin: wait(self, over, 1000, spin)
        others = world.group.Excl([rank])
        for turn in range(6):
            win.Lock(0), time.sleep(0.01), win.Unlock(0)
            world.Barrier()
            time.sleep(0.01 * (rank == turn % 3))
            win.Post(others), win.Start(others)
            time.sleep(0.01 * (rank == turn % 2))
            win.Complete(), win.Wait()
        win.Free()
        Progress.wait_for_change = wait
    """,
    ) == (0, [])


@is_direct
@pytest.mark.slow
def test_a_rank_that_is_stopped_or_killed_amid_an_accumulate():
    _, lines = outcome("""
        pids, ones = world.allgather(os.getpid()), array("q", [1]) * 2_000_000
        big = MPI.Win.Allocate(0 if rank else 8 * len(ones), 8, comm=world)
        big.Lock(0, MPI.LOCK_SHARED)
        while rank == 1:
            big.Accumulate(ones, 0)
        while rank == 2:
            os.kill(pids[1], signal.SIGSTOP), time.sleep(0.02)
            if big._window.calls.mutex_holder(0, -1) == 1:
                with nuvec_mpi.timeout(0.3):
                    attempt(big.Fetch_and_op, cell, cell, 0)
                os.kill(pids[1], signal.SIGKILL)
                big.Fetch_and_op(cell, cell, 0)
                print("went on", flush=True)
                break
            os.kill(pids[1], signal.SIGCONT), time.sleep(0.02)
    """)
    assert lines == ["2 RankTimeoutError (1,)", "went on"]


@is_direct
@pytest.mark.slow
def test_a_window_is_served_if_one_rank_cannot_do_without():
    assert outcome("""
        from nuvec_mpi._rma import creation, sharing
        print(type(win._window).__name__)
        if rank == 1:
            creation._can_reach, sharing._map = lambda offer: False, lambda *_: "no way"
        for win in MPI.Win.Create(bytearray(8), comm=world), MPI.Win.Allocate(8, comm=world):
            win.tomemory()[:] = array("q", [rank])
            world.Barrier()
            assert type(win._window).__name__ == "ServedWindow" and fetch(2) == 2
            win.Free()
    """) == (0, ["DirectWindow"] * 3)


@is_direct
@pytest.mark.slow
def test_a_window_keeps_no_descriptor_and_leaves_no_mapping():
    assert outcome(
        n=2,
        body="""
        before = len(os.listdir("/proc/self/fd"))
        windows = [MPI.Win.Allocate(8, comm=world) for _ in range(20)]
        assert len(os.listdir("/proc/self/fd")) < before + 10
        for each in [win, *windows]:
            each.Free()
        assert "nuvec-mpi-window" not in open("/proc/self/maps").read()
    """,
    ) == (0, [])


@is_direct
def test_a_forked_child_neither_takes_stores_nor_detaches_for_its_parent():
    code, _ = outcome(
        n=2,
        body="""
        dynamic = MPI.Win.Create_dynamic(comm=world)
        dynamic.Attach(cell)
        win.Fence()
        win.Put(array("q", [8]), 1 - rank)
        world.Barrier()
        if not os.fork():
            attempt(win.Sync), attempt(dynamic.Detach, cell)
            os._exit(0)
        os.wait()
        win.Fence()
        address = world.bcast(MPI.Get_address(cell))
        dynamic.Lock(0), dynamic.Get(array("q", [0]), 0, address), dynamic.Unlock(0)
        dynamic.Free()
        assert bytes(win.tomemory()) == bytes(array("q", [8]))
    """,
    )
    assert code == 0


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
