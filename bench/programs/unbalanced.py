"""Print the seconds for a job in which, at each step, one rank has ten times the work."""

import time

from mpi4py import MPI

STEPS, WORK = 12, 200_000

comm = MPI.COMM_WORLD
comm.Barrier()
started = time.perf_counter()
for step in range(STEPS):
    amounts = [WORK * (10 if step % comm.size == rank else 1) for rank in range(comm.size)]
    total = comm.allreduce(sum(range(amounts[comm.rank])))
    if total != sum(amount * (amount - 1) // 2 for amount in amounts):
        raise RuntimeError("allreduce gave a wrong result")
if comm.rank == 0:
    print(time.perf_counter() - started)
