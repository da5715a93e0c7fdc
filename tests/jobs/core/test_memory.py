"""What is freed or cancelled is given back, and a rank that has no memory left says so."""

import re
import sys

import pytest
from faults import program, run
from harness import load, run_job


def test_freed_communicators_and_requests_leave_nothing_behind(core):
    result = run_job(load("core/programs/freed_memory.py"), 2, timeout=60)
    assert (result.code, result.err) == (0, ""), result.err


def test_a_freed_request_lets_go_of_its_buffer_when_it_has_finished(core):
    source = program("""
        import weakref, numpy as np

        for count in (1, 100_000):
            data = np.zeros(count)
            alive = weakref.ref(data)
            (comm.Isend(data, 1) if rank == 0 else comm.Irecv(data, 0)).Free()
            del data
            while alive() is not None:
                comm.iprobe()
            comm.Barrier()
    """)
    run(source, 2).assert_healthy()


@pytest.mark.slow
def test_a_long_wait_or_poll_keeps_no_buffer_until_a_garbage_collection(core):
    source = program("""
        import gc, weakref, numpy as np

        def poll(request):
            while not request.Test():
                time.sleep(0.001)

        def reduce_late(finish):
            data = np.zeros(10)
            time.sleep(2 * rank)  # rank 0 looks at itself, and searches for a deadlock
            finish(comm.Iallreduce(MPI.IN_PLACE, data))
            return weakref.ref(data)

        gc.disable()
        for finish in (MPI.Request.Wait, poll):
            alive = reduce_late(finish)
            deadline = time.monotonic() + 5
            while alive() is not None and time.monotonic() < deadline:
                comm.iprobe()
            assert alive() is None, finish
    """)
    run(source, 2).assert_healthy()


def test_cancelling_is_not_quadratic(core):
    count = {"c": 200_000, "python": 50_000}[core]
    result = run_job(load("core/programs/many_cancels.py"), 1, count, timeout=25)
    assert (result.code, result.err) == (0, ""), result.err


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and a limit on address space")
@pytest.mark.slow_after(1)
@pytest.mark.parametrize("case", ["background", "recv", "bcast", "unreceived", "held back"])
def test_a_rank_that_runs_out_of_memory_says_so_and_is_not_called_dead(core, case):
    job = run(program(load("core/programs/out_of_memory.py")), 2, CASE=case)
    (sender,), (receiver,) = job.of("send", [0]), job.of("receive", [1])
    # A later line of an error may show `with_little_memory` in a stack.
    assert re.match("(?i).*memory", f"{receiver.kind} {receiver.value}"), receiver
    assert sender.kind is None or re.match("(?i).*memory", sender.value), sender
    assert "killed" not in job.out + job.err and "crashed" not in job.out + job.err
