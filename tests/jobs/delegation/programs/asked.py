"""Four ranks in different states, until the folder that the argument names has a file `end`."""

import ctypes
import os
import signal
import sys
import time

from mpi4py import MPI

comm, end = MPI.COMM_WORLD, os.path.join(sys.argv[1], "end")
comm.Barrier()  # last
print(f"{comm.rank} {os.getpid()}\n", end="", flush=True)
if comm.rank == 1:
    while not os.path.exists(end):
        assert ctypes.CDLL(None).usleep(50_000) == 0  # runs
if comm.rank == 2:
    ctypes.PyDLL(None).system(f"until [ -e {end} ]; do sleep 0.05; done".encode())
if comm.rank == 3:
    time.sleep(0.3)
    os.kill(os.getpid(), signal.SIGSTOP)
comm.allgather(0)  # waits
