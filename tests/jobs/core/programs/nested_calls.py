"""Two ranks exchange data, while a signal handler or a destructor also sends and receives."""

import gc
import os
import random
import signal
import sys
import threading

import numpy as np

from nuvec_mpi import MPI

comm, trigger = MPI.COMM_WORLD, sys.argv[1]
rank, other = comm.rank, 1 - comm.rank
ROW, OBJECT, NOTICE = range(3)
busy = threading.Lock()
calls, sent, seen, pending = 0, 0, [], None


def nested():
    """Send a notice and look for one. Return False once the program has stopped that."""
    global calls, sent, pending
    if not busy.acquire(blocking=False):
        return False
    try:
        calls += 1
        comm.send(sent, other, NOTICE)
        sent += 1
        pending = pending or comm.irecv(source=other, tag=NOTICE)
        done, notice = pending.test()
        if done:
            seen.append(notice)
        assert MPI.COMM_SELF.allgather(calls) == [calls]
    except MPI.Exception as error:
        # The Python core may refuse a call, which then must not have happened.
        assert os.environ["NUVEC_MPI_CORE"] == "python" and str(error), error
    finally:
        busy.release()
    return True


def on_alarm(*_):
    if nested():
        signal.setitimer(signal.ITIMER_REAL, random.uniform(20e-6, 500e-6))


class Garbage:
    """A cycle, so that the collector picks the moment. It leaves another behind."""

    def __init__(self):
        self.me = self

    def __del__(self):
        if nested():
            Garbage()


class Buffer(bytearray):
    """Its last reference is that of a request, so it goes when MPI lets go of it."""

    def __del__(self):
        nested()


def row(sender, turn, index):
    count = 20_000 if index == 7 else 1 + index
    return np.arange(count) + 10**5 * index + 10**7 * (2 * turn + sender)


def exchange(turn):
    wrap = Buffer if trigger == "buffer" else bytearray
    requests = [comm.Isend(wrap(row(rank, turn, index)), other, ROW) for index in range(20)]
    for index in range(20):
        want = row(other, turn, index)
        got = np.zeros_like(want)
        comm.Recv([got, MPI.BYTE], other, ROW)
        assert np.array_equal(got, want), (turn, index)
    MPI.Request.Waitall(requests)
    assert comm.sendrecv((rank, turn), other, OBJECT, None, other, OBJECT) == (other, turn)
    total = row(rank, turn, 3)
    comm.Allreduce(MPI.IN_PLACE, total)
    assert np.array_equal(total, row(0, turn, 3) + row(1, turn, 3))


comm.Barrier()
if trigger == "signal":
    signal.signal(signal.SIGALRM, on_alarm)
    on_alarm()
elif trigger == "collector":
    Garbage()
turn = 0
while turn < 30 or comm.allreduce(calls, MPI.MIN) < 500:
    if trigger == "collector":
        gc.set_threshold(3 + turn % 13, 2)
        gc.collect(1)
    exchange(turn)
    turn += 1
busy.acquire()
signal.setitimer(signal.ITIMER_REAL, 0)

expected = comm.allgather(sent)[other]
while len(seen) < expected:
    seen.append((pending or comm.irecv(source=other, tag=NOTICE)).wait())
assert seen == list(range(expected))
comm.Barrier()
if pending:
    assert not pending.Test(), "a notice came twice"
    pending.Cancel()
    pending.Wait()
assert not comm.iprobe(), "a message came twice"
