"""A program for test_timeouts.py."""

import os
import signal
import sys
import time

from rank_tools import attempt, comm, rank, reach, size, until

import nuvec_mpi

how, late = os.environ["HOW"], int(os.environ["LATE"])
comm.Barrier()
if rank == late:
    if how == "stop":
        os.kill(os.getpid(), signal.SIGSTOP)
    if how == "gil":
        sum(range(1 << 60))  # gil
    time.sleep(60)  # sleep
with nuvec_mpi.timeout(0.7):
    attempt("late", comm.Allgather, bytes(1 << 17), bytearray(size << 17))
attempt("next", comm.Barrier)
reach(rank)
until(*set(range(size)) - {late})
sys.exit(1)
