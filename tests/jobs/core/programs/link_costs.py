"""A program for test_shared_memory.py."""

import contextlib
import os
import sys
import time

from rank_tools import comm, note, rank, size

from nuvec_mpi import MPI

# It is eager, and goes round the smallest ring several times.
message = os.urandom(60_000)


def is_socket_or_ring(number):
    with contextlib.suppress(FileNotFoundError):
        return os.readlink(f"/proc/self/fd/{number}").startswith(("socket:", "/memfd:nuvec-mpi-"))
    return False


def descriptors():
    engine = comm._state.engine
    with engine.lock:
        return sum(map(is_socket_or_ring, os.listdir("/proc/self/fd"))) - len(engine.progress.links)


def descriptors_beyond(before):
    """Two ranks may dial each other at once, and the spare call is closed a little later."""
    deadline = time.monotonic() + 10
    while (extra := descriptors() - before) and time.monotonic() < deadline:
        time.sleep(0.01)
    return extra


def rings():
    with open("/proc/self/maps") as maps:
        spans = [row.split()[0].split("-") for row in maps if "/memfd:nuvec-mpi-" in row]
    return [int(end, 16) - int(start, 16) for start, end in spans]


if parent := MPI.Comm.Get_parent():
    parent.send(parent.recv(source=0), 0)
    parent.recv(source=0)
elif spawns := int(os.environ.get("SPAWNS", "0")):
    children = [comm.Spawn(sys.executable, [__file__]) for _ in range(spawns)]
    for child in children:
        assert child.sendrecv(message, 0, source=0) == message
    note("rings", rings())
    for child in children:
        child.send(None, 0)
else:
    before = descriptors() if rank == 0 else None
    before = comm.bcast(before)
    for step in range(1, size):
        right, left = (rank + step) % size, (rank - step) % size
        assert len(comm.sendrecv(message, right, source=left)) == len(message)
    comm.Barrier()
    note("rings", rings())
    note("descriptors beyond the links", descriptors_beyond(before))
    comm.Barrier()
