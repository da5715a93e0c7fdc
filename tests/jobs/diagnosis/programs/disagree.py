"""A program for test_mismatches.py."""

import os
from array import array

from rank_tools import attempt, comm, rank, size

from nuvec_mpi import MPI

odd = rank == int(os.environ["ODD"])


def allgather(count, code="d", room=None):
    out = array(code, [0]) * (size * (room or count))
    comm.Allgather(array(code, [rank]) * count, out)  # helper


def allreduce(count, op, how="blocking"):
    data = array("d", [rank]) * count
    if how == "blocking":
        return comm.Allreduce(MPI.IN_PLACE, data, op)
    if how == "nonblocking":
        return comm.Iallreduce(MPI.IN_PLACE, data, op).Wait()
    request = comm.Allreduce_init(MPI.IN_PLACE, data, op)
    request.Start()
    request.Wait()


def collective():
    if odd:
        return comm.Barrier()  # Barrier
    return comm.allgather(bytes(100_000))  # allgather


def count():
    if odd:
        return allgather(3)  # three
    return allgather(2)  # two


op = MPI.MAX if odd else MPI.SUM
cases = {
    "collective": collective,
    "count": count,
    "large count": lambda: allgather(50_000 + odd),
    "small and large": lambda: allgather(50_000 if odd else 1),
    "type": lambda: allgather(1, "q" if odd else "d"),
    "large type": lambda: allgather(50_000, "q" if odd else "d"),
    "own slot": lambda: allgather(2 + odd, room=2),
    "op": lambda: allreduce(1, op),
    "large op": lambda: allreduce(100_000, op),
    "nonblocking": lambda: allreduce(1, op, "nonblocking"),
    "persistent": lambda: allreduce(1, op, "persistent"),
    "object op": lambda: comm.allreduce(1, op),
}
for label, case in cases.items():
    comm.Barrier()
    attempt(label, case)
    attempt("after " + label, comm.allgather, label)
