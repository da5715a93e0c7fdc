"""Communicators and requests are made and freed over and over, and memory must stop growing."""

import ctypes
import gc
import sys

import numpy as np

from nuvec_mpi import MPI

world = MPI.COMM_WORLD
rank, other = world.rank, 1 - world.rank
TURNS = 100


class HeapInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [("fields", ctypes.c_size_t * 10)]


def usage():
    """Return the number of Python's blocks, and the bytes that `malloc` has given out."""
    gc.collect()
    world.Iprobe()  # the Python core's destructors leave their work to the next call
    gc.collect()
    heap = 0
    if mallinfo:
        fields = mallinfo().fields
        heap = fields[4] + fields[7]  # in mappings of their own, and in the arenas
    return np.array([sys.getallocatedblocks(), heap])


mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None)
if mallinfo:
    mallinfo.restype = HeapInfo


def on_a_duplicate(use):
    def turn():
        comm = world.Dup()
        use(comm)
        comm.Barrier()
        comm.Free()

    return turn


def collectives(comm):
    comm.Allreduce(MPI.IN_PLACE, np.zeros(3))
    comm.Ibcast(np.zeros(3)).Wait()
    comm.Barrier_init().Free()


def pending_when_freed():
    comm, room, total = world.Dup(), bytearray(70_000), np.ones(1)
    requests = [
        comm.Irecv(room, other),
        comm.Isend(bytes([rank]) * len(room), other),
        comm.Iallreduce(MPI.IN_PLACE, total),
    ]
    comm.Free()
    MPI.Request.Waitall(requests)
    assert room == bytes([other]) * len(room) and total[0] == 2


def freed_requests():
    for size in (8, 70_000):
        world.Isend(bytearray(size), other, 1).Free()
        world.Recv(bytearray(size), other, 1)
        world.Irecv(bytearray(size), other, 2).Free()
        world.Send(bytearray(size), other, 2)


def persistent_requests():
    requests = [world.Recv_init(bytearray(8), other), world.Send_init(bytearray(8), other)]
    MPI.Prequest.Startall(requests)
    MPI.Request.Waitall(requests)
    for request in requests:
        request.Free()


def cancelled_request():
    request = world.Irecv(bytearray(8), other, next(tags))
    request.Cancel()
    request.Free()


tags = iter(range(100, 30_000))
CASES = {
    "agreement": on_a_duplicate(lambda comm: comm.Agree(1)),
    "unreceived message": on_a_duplicate(lambda comm: comm.send(bytes(1000), other)),
    "unreceived message to itself": on_a_duplicate(lambda comm: comm.send(bytes(1000), rank)),
    "collectives": on_a_duplicate(collectives),
    "pending when freed": pending_when_freed,
    "freed requests": freed_requests,
    "persistent requests": persistent_requests,
    "cancelled request": cancelled_request,
}

leaks = {}
for name, turn in CASES.items():
    # A cache may take some rounds to fill, but a leak shows in every round.
    for _ in range(30):
        before = usage()
        for _ in range(TURNS):
            turn()
        world.Barrier()
        blocks, heap = usage() - before
        if world.allreduce(blocks < TURNS / 2 and heap < 16 * TURNS, MPI.LAND):
            break
    else:
        leaks[name] = f"{blocks} blocks and {heap} bytes in {TURNS} turns"
assert not leaks, leaks
