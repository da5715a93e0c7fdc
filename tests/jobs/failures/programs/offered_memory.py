"""A program for test_deaths.py."""

from rank_tools import attempt, comm, rank, reach, until

import nuvec_mpi
from nuvec_mpi import MPI
from nuvec_mpi._runtime.world import PROCESS

data = bytearray(1 << 20)
if rank == 0:
    comm.Isend(data, 1)
    comm.Barrier()
    until("deaf")
    with nuvec_mpi.timeout(0.1):
        MPI.Finalize()
    data[:] = b"x" * len(data)
    reach("reused")
    until("done")
else:
    comm.Barrier()
    with PROCESS.world.lock:
        reach("deaf")
        until("reused")
    attempt("late", comm.Recv, data, 0)
    reach("done")
