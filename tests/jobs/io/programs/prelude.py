"""What each program of test_file_faults.py starts with."""

import sys

from nuvec_mpi import MPI

world = MPI.COMM_WORLD
rank = world.rank
file = MPI.File.Open(world, sys.argv[1], MPI.MODE_CREATE | MPI.MODE_RDWR)
NAMES = {getattr(MPI, name): name for name in dir(MPI) if name.startswith("ERR_")}


def attempt(call, *args):
    try:
        call(*args)
    except MPI.Exception as error:
        if hasattr(error, "ranks"):
            print(rank, type(error).__name__, error.ranks, flush=True)
        else:
            print(rank, NAMES[error.error_class], flush=True)
