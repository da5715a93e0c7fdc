"""Which ranks are stalled, decided from their accounts and their threads' stacks."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import QueueListener

from nuvec_mpi._base.rows import Row
from nuvec_mpi._base.stacks import thread_frames
from nuvec_mpi._engine.diagnosis.stalls import Account, find_stalls
from nuvec_mpi._engine.threads import Role, has_unstarted_tasks, role_of


def stalls_among(*waits):
    """Each wait is the seconds, and the ranks of which any could end it. None is a running rank."""
    accounts = {
        ("job", rank): Account(
            Row(f"line {rank}"), wait[0], ((tuple(("job", r) for r in wait[1:]),),)
        )
        for rank, wait in enumerate(waits)
        if wait
    }
    return [
        ({rank for _, rank in stall.ranks}, {rank for _, rank in stall.causes})
        for stall in find_stalls(accounts, 5)
    ]


def test_ranks_that_a_running_one_can_release_are_not_stalled():
    assert stalls_among(None, (99, 0), (99, 1)) == []
    assert stalls_among(None, (99, 0, 2), (99, 1)) == []


def test_a_stall_is_due_when_all_that_cause_it_have_waited_long_enough():
    assert stalls_among((99, 1), (4, 0)) == []
    assert stalls_among((99, 1), (5, 0), (3, 0), (1, 0)) == [({0, 1, 2}, {0, 1})]


def test_separate_stalls_are_kept_apart_unless_there_are_many():
    assert stalls_among((5, 1), (5, 0), (5, 3), (5, 2)) == [({0, 1}, {0, 1}), ({2, 3}, {2, 3})]
    assert len(stalls_among(*[(5, rank ^ 1) for rank in range(100)])) == 1


def test_ranks_that_wait_for_a_finished_one_share_a_stall():
    assert stalls_among(None, (5,), (5,)) == [({1, 2}, {1, 2})]


def comes_to(thread, role):
    end = time.monotonic() + 10
    while role_of(thread_frames()[thread.ident]) is not role and time.monotonic() < end:
        time.sleep(0.001)
    return time.monotonic() < end


def test_the_roles_of_threads():
    stop, listener = threading.Event(), QueueListener(queue.Queue())
    threads = {
        Role.PARKED: threading.Thread(target=stop.wait),
        Role.NAPPING: threading.Thread(target=stop.wait, args=[60]),
    }
    listener.start()
    with ThreadPoolExecutor(1) as pool:
        try:
            for role, thread in threads.items():
                thread.start()
                assert comes_to(thread, role)
            assert comes_to(listener._thread, Role.IDLE)
            worker = pool.submit(threading.current_thread).result()
            assert comes_to(worker, Role.IDLE)
            pool.submit((tasks := queue.SimpleQueue()).get, timeout=60)
            assert comes_to(worker, Role.WORKING)
            tasks.put(None)
        finally:
            stop.set()
            listener.stop()


def test_a_task_that_no_worker_has_begun_is_found():
    stop = threading.Event()
    with ThreadPoolExecutor(1) as idle, ThreadPoolExecutor(1) as busy:
        assert comes_to(idle.submit(threading.current_thread).result(), Role.IDLE)
        assert not has_unstarted_tasks()
        busy.submit(stop.wait, 60), busy.submit(int)
        found = has_unstarted_tasks()
        stop.set()
    assert found
