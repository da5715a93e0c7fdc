"""Start, gather once and exit."""

from mpi4py import MPI

comm = MPI.COMM_WORLD
if comm.allgather(comm.rank) != list(range(comm.size)):
    raise RuntimeError("allgather gave a wrong result")
if comm.rank == 0:
    print(comm.size)
