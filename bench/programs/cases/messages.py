"""Point-to-point calls. Round trips run in all pairs of ranks at once, and the rest in a ring."""

import numpy as np
from mpi4py import MPI

from . import neighbours, pattern, small_object

IN_FLIGHT = 64


def _partner(comm):
    """The last of an odd number of ranks has none."""
    return comm.rank ^ 1 if comm.rank ^ 1 < comm.size else MPI.PROC_NULL


def round_trip(comm, timer, nbytes):
    partner = _partner(comm)
    mine, theirs = pattern(comm.rank, nbytes), np.zeros(nbytes // 8)
    if comm.rank % 2 == 0:
        for _ in timer:
            comm.Send(mine, dest=partner, tag=1)
            comm.Recv(theirs, source=partner, tag=1)
    else:
        for _ in timer:
            comm.Recv(theirs, source=partner, tag=1)
            comm.Send(mine, dest=partner, tag=1)
    return partner == MPI.PROC_NULL or np.array_equal(theirs, pattern(partner, nbytes))


def object_round_trip(comm, timer, nbytes):
    partner = _partner(comm)
    mine, status = small_object(comm.rank), MPI.Status()
    if partner == MPI.PROC_NULL:
        for _ in timer:
            pass
        return True
    if comm.rank % 2 == 0:
        for _ in timer:
            comm.send(mine, dest=partner, tag=2)
            theirs = comm.recv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG, status=status)
    else:
        for _ in timer:
            theirs = comm.recv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG, status=status)
            comm.send(mine, dest=status.Get_source(), tag=2)
    return (theirs, status.source, status.tag) == (small_object(partner), partner, 2)


def sendrecv(comm, timer, nbytes):
    left, right = neighbours(comm)
    mine, theirs = pattern(comm.rank, nbytes), np.zeros(nbytes // 8)
    for _ in timer:
        comm.Sendrecv(mine, dest=right, recvbuf=theirs, source=left)
    return np.array_equal(theirs, pattern(left, nbytes))


def _halo_arrived(comm, from_left, from_right):
    left, right = neighbours(comm)
    expected = pattern(left, from_left.nbytes), -pattern(right, from_right.nbytes)
    return np.array_equal((from_left, from_right), expected)


def halo(comm, timer, nbytes):
    left, right = neighbours(comm)
    to_right, to_left = pattern(comm.rank, nbytes), -pattern(comm.rank, nbytes)
    from_left, from_right = np.zeros_like(to_right), np.zeros_like(to_left)
    for _ in timer:
        requests = [
            comm.Irecv(from_left, source=left, tag=0),
            comm.Irecv(from_right, source=right, tag=1),
            comm.Isend(to_right, dest=right, tag=0),
            comm.Isend(to_left, dest=left, tag=1),
        ]
        MPI.Request.Waitall(requests)
    return _halo_arrived(comm, from_left, from_right)


def persistent_halo(comm, timer, nbytes):
    left, right = neighbours(comm)
    to_right, to_left = pattern(comm.rank, nbytes), -pattern(comm.rank, nbytes)
    from_left, from_right = np.zeros_like(to_right), np.zeros_like(to_left)
    requests = [
        comm.Recv_init(from_left, source=left, tag=0),
        comm.Recv_init(from_right, source=right, tag=1),
        comm.Send_init(to_right, dest=right, tag=0),
        comm.Send_init(to_left, dest=left, tag=1),
    ]
    for _ in timer:
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
    for request in requests:
        request.Free()
    return _halo_arrived(comm, from_left, from_right)


def in_flight(comm, timer, nbytes):
    left, right = neighbours(comm)
    outgoing = [pattern(comm.rank * IN_FLIGHT + tag, nbytes) for tag in range(IN_FLIGHT)]
    incoming = [np.zeros_like(data) for data in outgoing]
    for _ in timer:
        requests = [comm.Irecv(data, source=left, tag=tag) for tag, data in enumerate(incoming)]
        requests += [comm.Isend(data, dest=right, tag=tag) for tag, data in enumerate(outgoing)]
        MPI.Request.Waitall(requests)
    expected = [pattern(left * IN_FLIGHT + tag, nbytes) for tag in range(IN_FLIGHT)]
    return np.array_equal(incoming, expected)


def iprobe(comm, timer, nbytes):
    for _ in timer:
        found = comm.Iprobe(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG)
    return not found
