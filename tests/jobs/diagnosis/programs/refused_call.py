"""A program for test_mismatches.py."""

import threading

from rank_tools import attempt, comm, rank, size


class Fragile:
    def __reduce__(self):
        return int, ("cannot be rebuilt",)


if rank == 1:
    attempt("unpicklable", comm.allgather, threading.Lock())
    attempt("root", comm.bcast, None, size)
    attempt("read-only", comm.Bcast, b"frozen", 0)
    attempt("items", comm.alltoall, [1])
    attempt("rank", comm.send, None, size)
attempt("again", comm.allgather, rank)
attempt("unpickling", comm.bcast, Fragile())
for nbytes in (16, 1 << 20):
    if rank == 0:
        comm.Send(bytes(nbytes), 1)
    if rank == 1:
        attempt("truncation", comm.Recv, bytearray(8), 0)
attempt("after", comm.allgather, rank)
