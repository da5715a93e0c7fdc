"""A program for test_deaths.py."""

import os
import signal
import threading

from rank_tools import attempt, comm, note, rank, size

import nuvec_mpi

mine, result = bytearray([rank]) * (8 << 20), bytearray(size * (8 << 20))
living = comm.Split(rank == 1)


def for_ever():
    while True:
        comm.Allgather(mine, result)
        for other in (0, 2) if rank == 1 else (1,):
            comm.Sendrecv_replace(mine, other, source=other)


def die():
    note("death")
    os.kill(os.getpid(), signal.SIGKILL)


if rank == 1:
    threading.Timer(0.3, die).start()
with nuvec_mpi.timeout(10):
    attempt("transfer", for_ever)
attempt("living", living.allgather, rank)
