"""Polls, deadlines, and waits for requests of several worlds."""

import os

import pytest
from faults import program, run
from harness import free_port, load, run_job


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="ranks can't be put on one core")
def test_a_poll_does_not_give_the_processor_away(core):
    run(program(load("core/programs/polls.py")), 2, flags=[], CASE="sharing").assert_healthy()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="ranks can't be put on one core")
def test_spreading_the_ranks_leaves_each_its_own_affinity():
    source = program("""
        allowed = os.sched_getaffinity(0)
        mine = {min(allowed)} if rank == 3 else allowed
        for _ in range(5):
            os.sched_setaffinity(0, {min(allowed)})
            comm.Barrier()
            os.sched_setaffinity(0, mine)
            for _ in range(300):
                comm.Barrier()
                assert os.sched_getaffinity(0) == mine
    """)
    run(source, 4, flags=[]).assert_healthy()


def test_a_deadline_passes_beside_a_thread_that_holds_the_gil(core):
    source = program("""
        comm.Barrier()
        if rank == 0:
            once_blocked(hold_the_gil, 3)
            with nuvec_mpi.timeout(3):
                attempt("wait", comm.recv, source=1)
            reach("over")
        until("over")
    """)
    # If the time without the GIL were taken for a suspension, the wait would last twice as long.
    run(source, 2).raised("wait", [0], "RankTimeoutError", [1], within=5)


def test_requests_of_two_worlds_are_waited_for_together(core):
    result = run_job(load("core/programs/two_worlds.py"), 2, f"127.0.0.1:{free_port()}")
    assert (result.code, result.err) == (0, ""), result.err
