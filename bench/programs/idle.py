"""Print the share of a core that the busiest rank uses while it waits for rank 0."""

import time

from mpi4py import MPI

comm = MPI.COMM_WORLD
comm.Barrier()
cpu, wall = time.process_time(), time.perf_counter()
if comm.rank == 0:
    time.sleep(1.5)
comm.Barrier()
shares = comm.allgather((time.process_time() - cpu) / (time.perf_counter() - wall))
if comm.rank == 0:
    print(max(shares[1:]))
