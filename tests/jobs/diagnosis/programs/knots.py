"""A program for test_deadlocks.py."""

import threading

from rank_tools import attempt, comm, rank, size

import nuvec_mpi
from nuvec_mpi import MPI

right, left = (rank + 1) % size, (rank - 1) % size
twin = comm.Dup()
twin.name = "twin"


def cycle():
    comm.recv(source=right)  # cycle


def wrong_tag():
    comm.send("near", left, tag=1)
    comm.recv(source=right, tag=2)


def wrong_communicator():
    twin.send("near", left, tag=7)
    comm.recv(source=right, tag=7)


def either():
    MPI.Request.waitany([comm.irecv(source=left, tag=4), comm.issend(None, right, tag=3)])


def in_a_thread():
    thread = threading.Thread(target=attempt, args=("thread", cycle))
    thread.start()
    thread.join()


cases = {
    "cycle": cycle,
    "wildcard": comm.recv,
    "large sends": lambda: comm.Send(bytes(1 << 20), right),
    "wrong tag": wrong_tag,
    "wrong communicator": wrong_communicator,
    "waitany": either,
    "collectives": lambda: (twin if rank else comm).Barrier(),
    "mixed": lambda: comm.Barrier() if rank else comm.probe(size - 1),
    "joined": in_a_thread,
}
for label, case in cases.items():
    attempt(label, case)
    nuvec_mpi.reset(comm)
    nuvec_mpi.reset(twin)
    attempt("after " + label, comm.allreduce, 1)
