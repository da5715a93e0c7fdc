"""What each program of test_window_faults.py starts with."""

import os
from array import array

from nuvec_mpi import MPI

world = MPI.COMM_WORLD
rank, cell = world.rank, array("q", [0])
if os.environ["WINDOW"] == "Create":
    win = MPI.Win.Create(array("q", [7]), 8, comm=world)
else:
    win = MPI.Win.Allocate(8, 8, comm=world)
    win.tomemory()[:] = array("q", [7])
    world.Barrier()


def attempt(call, *args):
    try:
        call(*args)
    except MPI.Exception as error:
        print(rank, type(error).__name__, error.ranks, flush=True)
        return str(error)


def fetch(target):
    win.Lock(target)
    win.Get(cell, target)
    win.Unlock(target)
    return cell[0]
