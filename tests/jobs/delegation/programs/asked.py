"""Four ranks in different states, until the folder that the argument names has a file `end`."""

import ctypes
import os
import signal
import sys
import time
from functools import partial

from mpi4py import MPI

comm, end = MPI.COMM_WORLD, os.path.join(sys.argv[1], "end")
comm.Barrier()  # last
print(f"{comm.rank} {os.getpid()}\n", end="", flush=True)
if comm.rank == 1:
    # The whole loop is on one line, so that any sample of the stack names that.
    usleep, looks = ctypes.CDLL(None).usleep, iter(partial(os.access, end, os.F_OK), True)
    assert not any(usleep(50_000) for _ in looks)  # runs
if comm.rank == 2:
    ctypes.PyDLL(None).system(f"until [ -e {end} ]; do sleep 0.05; done".encode())
if comm.rank == 3:
    time.sleep(0.3)
    os.kill(os.getpid(), signal.SIGSTOP)
comm.allgather(0)  # waits
