"""Derived datatypes, windows and new communicators."""

import numpy as np
from mpi4py import MPI

from . import neighbours, pattern


def column(comm, timer, nbytes):
    """Send a square grid's last column to the right, into the first column there."""
    left, right = neighbours(comm)
    side = nbytes // 8
    grid = pattern(comm.rank, side * nbytes)
    vector = MPI.DOUBLE.Create_vector(side, 1, side).Commit()
    last = grid[side - 1 :]
    for _ in timer:
        comm.Sendrecv([last, 1, vector], dest=right, recvbuf=[grid, 1, vector], source=left)
    vector.Free()
    expected = pattern(comm.rank, side * nbytes)
    expected[::side] = pattern(left, side * nbytes)[side - 1 :: side]
    return np.array_equal(grid, expected)


def put_with_fence(comm, timer, nbytes):
    left, right = neighbours(comm)
    mine = pattern(comm.rank, nbytes)
    window = MPI.Win.Allocate(nbytes, disp_unit=8, comm=comm)
    window.Fence()
    for _ in timer:
        window.Put(mine, right)
        window.Fence()
    correct = np.array_equal(np.frombuffer(window.tomemory()), pattern(left, nbytes))
    window.Free()
    return correct


def fetch_and_op(comm, timer, nbytes):
    """Every rank draws numbers from a counter on rank 0."""
    one, drawn = np.ones(1, np.int64), np.zeros(1, np.int64)
    window = MPI.Win.Allocate(8 if comm.rank == 0 else 0, disp_unit=8, comm=comm)
    if comm.rank == 0:
        window.Lock(0)
        window.Put(drawn, 0)
        window.Unlock(0)
    passes = 0
    for _ in timer:
        window.Lock(0, MPI.LOCK_SHARED)
        window.Fetch_and_op(one, drawn, 0, op=MPI.SUM)
        window.Unlock(0)
        passes += 1
    window.Free()
    return comm.allreduce(int(drawn[0]), op=MPI.MAX) == comm.size * passes - 1


def split(comm, timer, nbytes):
    for _ in timer:
        half = comm.Split(color=comm.rank % 2, key=comm.rank)
        half.Free()
    half = comm.Split(color=comm.rank % 2, key=comm.rank)
    members = half.allgather(comm.rank)
    half.Free()
    return members == list(range(comm.rank % 2, comm.size, 2))


def dup(comm, timer, nbytes):
    for _ in timer:
        comm.Dup().Free()
    twin = comm.Dup()
    members = twin.allgather(comm.rank)
    twin.Free()
    return members == list(range(comm.size))


def create_cart(comm, timer, nbytes):
    for _ in timer:
        comm.Create_cart([comm.size], periods=[True]).Free()
    ring = comm.Create_cart([comm.size], periods=[True])
    found = ring.Shift(0, 1)
    ring.Free()
    return found == neighbours(comm)
