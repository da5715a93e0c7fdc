"""A program for test_timeouts.py."""

import time

from rank_tools import attempt, comm, note, rank

import nuvec_mpi

twin, data = comm.Dup(), bytearray(4)


def until_told():
    while not comm.iprobe(0, 9):
        time.sleep(0.01)


if rank == 2:
    until_told()
with nuvec_mpi.timeout(0.3 if rank == 0 else 20):
    if rank != 2:
        attempt("gather", comm.gather, rank)
    attempt("refused", comm.Barrier)
    if rank == 0:
        attempt("Recv", comm.Recv, data, 1, 1)
        request = comm.irecv(source=1, tag=2)
        attempt("wait", request.wait)
        comm.send(None, 1, tag=9)
        comm.send(None, 2, tag=9)
if rank == 1:
    until_told()
attempt("twin", twin.allreduce, 1)
if rank == 1:
    comm.Send(b"late", 0, 1)
    comm.send("second", 0, 2)
if rank == 0:
    attempt("wait again", request.wait)
    note("untouched", list(data))
    attempt("Recv again", lambda: comm.Recv(data, 1, 1) or data.decode())
twin.Barrier()
nuvec_mpi.reset(comm)
attempt("reset", comm.gather, -rank)
