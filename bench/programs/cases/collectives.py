"""Collectives on buffers. The size is that of one block: what a rank has for one other rank."""

import math

import numpy as np
from mpi4py import MPI

from . import blocks, pattern


def _total(comm, nbytes):
    return sum(pattern(rank, nbytes) for rank in range(comm.size))


def barrier(comm, timer, nbytes):
    for _ in timer:
        comm.Barrier()
    return True


def bcast(comm, timer, nbytes):
    data = pattern(comm.rank, nbytes)
    for _ in timer:
        comm.Bcast(data, root=0)
    return np.array_equal(data, pattern(0, nbytes))


def gather(comm, timer, nbytes):
    mine = pattern(comm.rank, nbytes)
    result = np.zeros(comm.size * mine.size) if comm.rank == 0 else None
    for _ in timer:
        comm.Gather(mine, result, root=0)
    return comm.rank != 0 or np.array_equal(result, blocks(range(comm.size), nbytes))


def scatter(comm, timer, nbytes):
    data = blocks(range(comm.size), nbytes) if comm.rank == 0 else None
    mine = np.zeros(nbytes // 8)
    for _ in timer:
        comm.Scatter(data, mine, root=0)
    return np.array_equal(mine, pattern(comm.rank, nbytes))


def reduce(comm, timer, nbytes):
    mine = pattern(comm.rank, nbytes)
    result = np.zeros_like(mine) if comm.rank == 0 else None
    for _ in timer:
        comm.Reduce(mine, result, op=MPI.SUM, root=0)
    return comm.rank != 0 or np.array_equal(result, _total(comm, nbytes))


def _blocks_for_each(comm, nbytes):
    return blocks((comm.rank * comm.size + dest for dest in range(comm.size)), nbytes)


def _blocks_from_each(comm, nbytes):
    return blocks((source * comm.size + comm.rank for source in range(comm.size)), nbytes)


def alltoall(comm, timer, nbytes):
    mine = _blocks_for_each(comm, nbytes)
    result = np.zeros_like(mine)
    for _ in timer:
        comm.Alltoall(mine, result)
    return np.array_equal(result, _blocks_from_each(comm, nbytes))


def alltoallw(comm, timer, nbytes):
    """Turn a matrix that is split by rows into one split by columns, as a parallel FFT does."""
    rows = 1 << (int(math.log2(nbytes // 8)) // 2)
    columns = nbytes // 8 // rows
    mine = np.hstack(_blocks_for_each(comm, nbytes).reshape(comm.size, rows, columns))
    result = np.zeros((comm.size * rows, columns))

    def block(array, start):
        return MPI.DOUBLE.Create_subarray(array.shape, (rows, columns), start).Commit()

    send_types = [block(mine, (0, rank * columns)) for rank in range(comm.size)]
    receive_types = [block(result, (rank * rows, 0)) for rank in range(comm.size)]
    layout = ([1] * comm.size, [0] * comm.size)
    for _ in timer:
        comm.Alltoallw([mine, layout, send_types], [result, layout, receive_types])
    for datatype in send_types + receive_types:
        datatype.Free()
    return np.array_equal(result.ravel(), _blocks_from_each(comm, nbytes))


def allgatherv(comm, timer, nbytes):
    """Rank r gives r + 1 times the size."""
    parts = [pattern(rank, (rank + 1) * nbytes) for rank in range(comm.size)]
    counts = [part.size for part in parts]
    displacements = [sum(counts[:rank]) for rank in range(comm.size)]
    mine, result = parts[comm.rank], np.zeros(sum(counts))
    for _ in timer:
        comm.Allgatherv(mine, [result, counts, displacements, MPI.DOUBLE])
    return np.array_equal(result, np.concatenate(parts))


def allgather(comm, timer, nbytes):
    mine = pattern(comm.rank, nbytes)
    result = np.zeros(comm.size * mine.size)
    for _ in timer:
        comm.Allgather(mine, result)
    return np.array_equal(result, blocks(range(comm.size), nbytes))


def allgather_in_place(comm, timer, nbytes):
    result = np.zeros((comm.size, nbytes // 8))
    result[comm.rank] = pattern(comm.rank, nbytes)
    for _ in timer:
        comm.Allgather(MPI.IN_PLACE, result)
    return np.array_equal(result.ravel(), blocks(range(comm.size), nbytes))


def allreduce(comm, timer, nbytes):
    mine = pattern(comm.rank, nbytes)
    result = np.zeros_like(mine)
    for _ in timer:
        comm.Allreduce(mine, result, op=MPI.SUM)
    return np.array_equal(result, _total(comm, nbytes))


def allreduce_in_place(comm, timer, nbytes):
    data = np.zeros(nbytes // 8)  # Any other value would overflow in the loop.
    for _ in timer:
        comm.Allreduce(MPI.IN_PLACE, data, op=MPI.SUM)
    data += pattern(comm.rank, nbytes)
    comm.Allreduce(MPI.IN_PLACE, data, op=MPI.SUM)
    return np.array_equal(data, _total(comm, nbytes))


def iallreduce(comm, timer, nbytes):
    mine = pattern(comm.rank, nbytes)
    result = np.zeros_like(mine)
    for _ in timer:
        comm.Iallreduce(mine, result, op=MPI.SUM).Wait()
    return np.array_equal(result, _total(comm, nbytes))
