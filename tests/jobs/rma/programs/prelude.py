"""What each program of test_window_faults.py starts with."""

from array import array

from nuvec_mpi import MPI

world = MPI.COMM_WORLD
rank, cell = world.rank, array("q", [0])
win = MPI.Win.Create(array("q", [7]), 8, comm=world)


def attempt(call, *args):
    try:
        call(*args)
    except MPI.Exception as error:
        print(rank, type(error).__name__, error.ranks, flush=True)


def fetch(target):
    win.Lock(target)
    win.Get(cell, target)
    win.Unlock(target)
    return cell[0]
