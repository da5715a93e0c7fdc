"""A program for test_trace.py."""

import time
from threading import Thread

from mpi4py.util import pkl5

from nuvec_mpi import MPI
from nuvec_mpi._engine.blocked import blocked_in

comm = MPI.COMM_WORLD
rank = comm.rank
request, group = comm.Barrier_init(), comm.group


def report(is_waiting):
    while not is_waiting():
        time.sleep(0.001)
    comm.send(None, 1)


def late(is_waiting=lambda: blocked_in, waiters=(0, 2)):
    comm.Barrier()
    if rank == 1:
        for waiter in waiters:
            comm.recv(source=waiter)
        time.sleep(0.05)
    elif rank in waiters:
        Thread(target=report, args=[is_waiting]).start()


late()
request.Start()
request.Wait()
late()
comm.Agree(1)
late()
comm.Create_group(group)
late()
win = MPI.Win.Allocate(8, comm=comm)
late()
pkl5.Intracomm(comm).bcast(0, root=1)
rank == 1 and win.Lock(0)
blocked = comm._state.engine.blocked
late(lambda: any(getattr(wait.operation, "holders", ()) for wait in blocked.all()), [2])
rank == 2 and win.Lock(0)
rank and win.Unlock(0)
