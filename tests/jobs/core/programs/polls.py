"""Rank 1 makes every kind of poll, and none finds anything."""

import os
import signal
import time

from rank_tools import comm, rank, reach, until

from nuvec_mpi import MPI

twin = comm.Dup()
if rank == 1:
    requests = [comm.irecv(source=0), twin.Ibarrier()]
POLLS = {
    "Iprobe": lambda: comm.Iprobe(0, 9),
    "iprobe": lambda: comm.iprobe(),
    "improbe": lambda: comm.improbe(),
    "test": lambda: requests[0].test()[0],
    "Get_status": lambda: requests[0].Get_status(),
    "Testall": lambda: MPI.Request.Testall(requests[:1]),
    "Testany": lambda: MPI.Request.Testany(requests[:1])[1],
    "Testsome": lambda: MPI.Request.Testsome(requests[:1]),
    "Test of a collective": lambda: requests[1].Test(),
}


def alarms(name, poll):
    """A handler raises in the middle of the poll, many times."""

    def expire(*_):
        raise TimeoutError

    def poll_for_ever():
        # Python 3.14 can let a handler's exception escape a `try` that ends with such a loop.
        while True:
            assert not poll(), name

    signal.signal(signal.SIGALRM, expire)
    for turn in range(60 if rank == 1 else 0):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.0002 + 0.00001 * turn)
            poll_for_ever()
        except TimeoutError:
            pass
    reach(name) if rank == 1 else until(name)


def sharing(name, poll):
    """Both ranks compute on one core. The scheduler gives them equal shares, whatever its load."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    comm.Barrier()
    began = time.thread_time()
    if rank == 1:
        while time.thread_time() - began < 0.05:
            sum(range(3000))
            assert not poll(), name
        reach(name)
    while name not in os.listdir(os.environ["STEPS"]):
        sum(range(3000))
    computing, polling = comm.allgather(time.thread_time() - began)
    assert computing < 4 * polling, f"{name} left {polling:.3f} s, against {computing:.3f} s"


for name, poll in POLLS.items():
    {"alarms": alarms, "sharing": sharing}[os.environ["CASE"]](name, poll)
if rank == 0:
    comm.send("still usable", 1)
    twin.Ibarrier().Wait()
else:
    assert MPI.Request.waitall(requests) == ["still usable", None]
assert comm.allgather(rank) == [0, 1]
