"""A program for test_deaths.py."""

import signal
from contextlib import suppress

from rank_tools import attempt, comm, rank, reach, until

from nuvec_mpi import MPI
from nuvec_mpi._runtime.world import PROCESS

data = bytearray(1 << 20)
if rank == 0:
    comm.Isend(data, 1)
    comm.Barrier()
    until("deaf")
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with suppress(KeyboardInterrupt):  # nothing else ends the wait for rank 1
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
