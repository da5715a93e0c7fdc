"""Rank 1 sends more than its first credit, before rank 0 can get round to receiving any."""

import sys

from nuvec_mpi import MPI

comm, case, size = MPI.COMM_WORLD, sys.argv[1], int(sys.argv[2])
twin, count = comm.Dup(), (40 << 20) // (size + 256)
DATA, DONE = 1, 2


def poll(call):
    while not call():
        pass


def tell(rank, on=comm):
    on.send(None, rank, DONE)


#: What rank 0 does before it receives, and what rank 1 does after it has sent.
first, last = {
    "barrier": (comm.Barrier, comm.Barrier),
    "another tag": (lambda: comm.recv(source=1, tag=DONE), lambda: tell(0)),
    "another communicator": (twin.probe, lambda: tell(0, twin)),
    "a third rank": (lambda: comm.recv(source=2), lambda: tell(2)),
    "iprobe": (lambda: poll(lambda: comm.iprobe(1, DONE)), lambda: tell(0)),
    "test": (lambda: poll(comm.Ibarrier().Test), lambda: comm.Ibarrier().Wait()),
    "its own sends": (lambda: send_all(1), lambda: receive_all(0)),
}[case]


def send_all(target):
    for index in range(count):
        comm.send((index, bytes(size)), target, DATA)


def receive_all(source):
    for index in range(count):
        assert comm.recv(source=source, tag=DATA) == (index, bytes(size))


if comm.rank == 0:
    first()
    receive_all(1)
elif comm.rank == 1:
    send_all(0)
    last()
else:
    comm.recv(source=1)
    tell(0)
