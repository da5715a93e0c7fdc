"""Collectives on Python objects."""

import numpy as np

from . import pattern, small_object


def allgather(comm, timer, nbytes):
    mine = small_object(comm.rank)
    for _ in timer:
        result = comm.allgather(mine)
    return result == [small_object(rank) for rank in range(comm.size)]


def allreduce(comm, timer, nbytes):
    mine = comm.rank + 0.5
    for _ in timer:
        result = comm.allreduce(mine)
    return result == comm.size**2 / 2


def bcast(comm, timer, nbytes):
    mine = small_object(0) if comm.rank == 0 else None
    for _ in timer:
        result = comm.bcast(mine, root=0)
    return result == small_object(0)


def gather(comm, timer, nbytes):
    mine = small_object(comm.rank)
    for _ in timer:
        result = comm.gather(mine, root=0)
    return result == ([small_object(rank) for rank in range(comm.size)] if comm.rank == 0 else None)


def allgather_array(comm, timer, nbytes):
    mine = {"rank": comm.rank, "data": pattern(comm.rank, nbytes)}
    for _ in timer:
        result = comm.allgather(mine)
    return [item["rank"] for item in result] == list(range(comm.size)) and all(
        np.array_equal(item["data"], pattern(item["rank"], nbytes)) for item in result
    )
