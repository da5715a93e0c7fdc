"""Healthy programs that look like failing ones. Each pause outlasts several looks for trouble."""

import os
import signal
import time

import pytest
from faults import LANES, Run, program, run
from harness import load, start_job

from nuvec_mpi._bootstrap import shm


def healthy(source, n=3, **options):
    job = run(program(source), n, **options)
    job.assert_healthy()
    return job


@pytest.mark.slow
@pytest.mark.parametrize(("lanes", "launcher"), [(None, True), ("direct", False)])
def test_a_rank_that_holds_the_gil(lanes, launcher):
    source = """
        for slow in (0, 2):
            if rank == slow:
                hold_the_gil(1.5)
            if rank == 1:
                comm.Send(bytes(8 << 20), slow)
            if rank == slow:
                comm.Recv(bytearray(8 << 20), 1)
            assert comm.allgather(rank) == [0, 1, 2]
    """
    healthy(source, lanes=lanes, launcher=launcher)


@pytest.mark.slow
def test_a_rank_that_polls_and_one_whose_other_thread_will_send():
    polling = """
        if rank == 0:
            request, end = comm.irecv(source=1), time.monotonic() + 1.5
            while time.monotonic() < end:
                assert not request.test()[0] and not comm.iprobe()
                time.sleep(0.001)
            comm.send("go", 1)
            assert request.wait() == "go"
        else:
            comm.send(comm.recv(source=0), 0)
    """
    threaded = """
        if rank == 0:
            threading.Timer(1, comm.send, ("go", 1)).start()
            assert comm.recv(source=1) == "go"
            threading.Timer(0.7, comm.send, ("to myself", 0)).start()
            assert comm.recv() == "to myself"
            waiter = threading.Thread(target=attempt, args=("joined", comm.recv))
            waiter.start()
            waiter.join(0.8)
            comm.send("go", 1)
        else:
            for _ in range(2):
                comm.send(comm.recv(source=0), 0)
    """
    healthy(polling, 2)
    healthy(threaded, 2)


def test_an_exception_that_the_program_shows_through_the_excepthook():
    source = program("""
        import code

        threading.excepthook = lambda caught: sys.excepthook(*caught[:3])
        if rank:
            try:
                raise KeyError("by hand")
            except KeyError:
                sys.excepthook(*sys.exc_info())
            code.InteractiveInterpreter().runsource("raise KeyError('by a console')")
            thread = threading.Thread(target={}.pop, args=["by a thread"])
            thread.start()
            thread.join()
        attempt("after", comm.allreduce, 1)
    """)
    job = run(source, 2)
    job.returned("after", [0, 1], 2)
    assert (job.code, job.err.count("KeyError: 'by "), job.err.count("nuvec-mpirun")) == (0, 3, 0)


def test_an_idle_worker_is_off_the_clock():
    healthy(load("diagnosis/programs/idle_worker.py"))


@pytest.mark.slow
@pytest.mark.parametrize(("lanes", "launcher"), [(None, True), ("none", False)])
def test_ranks_that_finish_far_apart_with_rank_0_first(lanes, launcher):
    source = load("diagnosis/programs/finish_far_apart.py")
    healthy(source, 4, lanes=lanes, launcher=launcher)


@pytest.mark.slow
def test_a_message_from_a_rank_that_has_said_goodbye_before_it_could_connect():
    healthy("""
        comm.Barrier()
        if rank == 1:
            time.sleep(0.2)
            comm.isend("owed", 2)
        if rank == 2:
            hold_the_gil(0.8)
            assert comm.recv(tag=0) == "owed"
    """)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("lanes", LANES)
def test_messages_that_are_never_received(lanes):
    source = """
        for other in range(size):
            comm.send("small", other)
            comm.isend(bytes(1 << 20), other)
            comm.irecv(source=other, tag=9)
        if rank == 1:
            time.sleep(0.5)
            for _ in range(1000):
                comm.send(bytes(1000), 0)
                comm.send(bytes(1000), 2)
    """
    healthy(source, lanes=lanes)


@pytest.mark.slow
def test_a_whole_job_suspended_for_longer_than_its_timeout():
    source = program("""
        resumed = []
        signal.signal(signal.SIGCONT, lambda *_: resumed.append(True))
        comm.Barrier()
        if rank == 2:
            comm.Probe(0)  # sent once rank 0's clock is running
            print("waiting", flush=True)
            while not resumed:
                time.sleep(0.01)
        if rank == 0:
            once_blocked(comm.send, None, 2)
        with nuvec_mpi.timeout(1.5):
            attempt("resumed", comm.allreduce, 1)
    """)
    with start_job(source) as job:
        job.expect("waiting")
        processes = job.processes()
        for number, pause in ((signal.SIGSTOP, 2), (signal.SIGCONT, 0)):
            for pid in processes:
                os.kill(pid, number)
            time.sleep(pause)
        result = Run(job.wait())
    result.assert_healthy()
    result.returned("resumed", range(3), 3)
    assert result.of("resumed", range(3))[0].seconds > 2


@pytest.mark.slow_after(1)
@pytest.mark.skipif(not shm.AVAILABLE, reason="this system has no shm lane")
@pytest.mark.parametrize("lane", ["None", "memory"])
def test_a_rank_that_finishes_while_its_dial_is_being_answered(lane):
    source = load("diagnosis/programs/finish_while_dialling.py")
    healthy(source, lanes="shm,direct", launcher=False, LANE=lane)
