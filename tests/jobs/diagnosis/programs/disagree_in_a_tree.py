"""A program for test_trees.py."""

import os
from array import array

from rank_tools import attempt, comm, rank, size

from nuvec_mpi import MPI

odd = rank == int(os.environ["ODD"])


def call(name, given, room, *more, code="d"):
    getattr(comm, name)(array(code, [rank]) * given, array(code, [0]) * room, *more)


def then_barrier(*args, **keywords):
    """Ranks that only send may leave a rooted call before its mismatch is seen."""
    try:
        call(*args, **keywords)
    finally:
        comm.Barrier()


count = 2000 if odd else 1
cases = {
    "call": lambda: call("Alltoall" if odd else "Allgather", size if odd else 1, size),
    "Allreduce": lambda: call("Allreduce", count, count),
    "Alltoall": lambda: call("Alltoall", size * count, size * count),
    "Reduce_scatter": lambda: call("Reduce_scatter_block", size * count, count),
    "type": lambda: call("Alltoall", size, size, code="q" if odd else "d"),
    "op": lambda: call("Scan", 1, 1, MPI.MAX if odd else MPI.SUM),
    "Gather": lambda: then_barrier("Gather", count, size * count),
    "root": lambda: then_barrier("Reduce", 1, 1, MPI.SUM, rank if odd else 2),
}
for label, case in cases.items():
    comm.Barrier()
    attempt(label, case)
    attempt("after " + label, comm.allgather, label)
