"""Three ranks, of which rank 1 goes wrong in the way that the argument names."""

import ctypes
import os
import signal
import sys
import threading
import time
from contextlib import suppress

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
odd = comm.rank == 1
one, result = np.ones(1), np.zeros(1)


def leaves(code=0):
    if odd:
        sys.exit(code)  # leaves
    comm.allgather(0)


def fails():
    leaves(3)


def is_killed(number=signal.SIGKILL):
    if odd:
        os.kill(os.getpid(), number)
    comm.allgather(0)


def is_stopped():
    is_killed(signal.SIGSTOP)


def is_late():
    if odd:
        time.sleep(60)  # is late
    comm.Split(0).Barrier()


def is_late_with_the_gil():
    if odd:
        ctypes.PyDLL(None).sleep(60)  # is late with the gil
    comm.allreduce(1)


def is_late_for_counts():
    if odd:
        time.sleep(60)  # is late for counts
    comm.Reduce_scatter(np.ones(3), result)


def aborts():
    if odd:
        comm.Abort(7)  # aborts
    comm.allgather(0)


def other_collective():
    if odd:
        comm.Barrier()  # other collective
    comm.allgather(0)


def other_root():
    comm.bcast("text", root=int(odd))  # other root


def other_type():
    comm.Allreduce(*np.zeros((2, 1), "i8" if odd else "f8"))  # other type


def other_type_after_bytes():
    comm.Bcast([one, MPI.BYTE if odd else MPI.DOUBLE])
    time.sleep(0.6)
    comm.Bcast(np.zeros(1, "i8" if odd else "f8"))  # other type after bytes


def other_op():
    comm.Allreduce(one, result, MPI.MAX if odd else MPI.SUM)  # other op


def other_op_on_objects():
    comm.allreduce(1, MPI.MAX if odd else MPI.SUM)  # other op on objects


def other_op_once():
    half = comm.Split(comm.rank // 2)
    for step in range(10**9):
        if step == 1000 and odd:
            half.Allreduce(one, result, MPI.MAX)  # other op once
        else:
            half.Allreduce(one, result)


def cycle():
    comm.recv(source=(comm.rank + 1) % 3)  # cycle


def cycle_of_requests():
    requests = [comm.Irecv(np.zeros(1), (comm.rank + step) % 3) for step in (1, 2)]
    MPI.Request.Waitall(requests)  # cycle of requests


def other_tag():
    if comm.rank == 0:
        comm.send("text", 1, tag=5)
    if odd:
        comm.recv(source=0, tag=6)  # other tag


def cycle_of_persistent_requests():
    send, receive = (
        comm.Send_init(one, (comm.rank + 1) % 3),
        comm.Recv_init(result, (comm.rank - 1) % 3),
    )
    for step in range(9):
        MPI.Prequest.Startall([receive] if odd and step == 5 else [receive, send])
        MPI.Request.Waitall([receive, send])  # cycle of persistent requests
    comm.Barrier()


def between():
    """Return an intercommunicator between rank 0 and the others."""
    return comm.Split(min(comm.rank, 1)).Create_intercomm(0, comm, int(comm.rank == 0))


def cycle_between_groups():
    between().Dup().recv(source=0)  # cycle between groups


def other_op_between_groups():
    between().Allreduce(one, result, MPI.MAX if odd else MPI.SUM)  # other op between groups


def is_late_between_groups():
    other = between()
    if odd:
        time.sleep(60)  # is late between groups
    other.Barrier()


def no_root_between_groups():
    between().bcast("text", root=0)  # no root between groups


def skips_a_start():
    request = comm.Allreduce_init(one, result)
    for _ in range(3 - odd):
        request.Start()
        request.Wait()  # skips a start
    comm.Barrier()


def other_persistent_op():
    comm.Allreduce_init(one, result, MPI.MAX if odd else MPI.SUM).Free()  # other persistent op


def skips_its_neighbors():
    ring = comm.Create_cart([3], [True])
    if not odd:
        ring.neighbor_allgather(0)  # skips its neighbors
    ring.Barrier()


def gives_too_few():
    comm.Gatherv(np.ones(2 - odd), [np.zeros(6), [2, 2, 2]])  # gives too few


def gives_too_few_once():
    turned = comm.Split(0, -comm.rank - 2 * odd)
    for step in range(10**9):
        mine = np.ones(1 if odd and step == 1000 else 2)
        turned.Gatherv(mine, [np.zeros(6), [2, 2, 2]], 1)  # gives too few once


def takes_too_many():
    comm.Iscatterv([np.ones(3), [1, 1, 1]], np.zeros(1 + odd)).Wait()  # takes too many


def other_counts():
    comm.Alltoallv([np.ones(3), [1] * 3], [np.zeros(4), [1, 1, 1 + odd]])  # other counts


def other_type_with_counts():
    mine = np.ones(1, "i8" if odd else "f8")
    comm.Gatherv(mine, [np.zeros(3), [1, 1, 1]])  # other type with counts


def skips_a_call():
    with suppress(TypeError):
        comm.allgather(threading.Lock() if odd else 0)  # skips a call


def polls():
    while not comm.iprobe((comm.rank + 1) % 3):  # polls
        time.sleep(0.01)


def has_a_thread():
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
    comm.recv(source=(comm.rank + 1) % 3)  # has a thread


comm.Barrier()
globals()[sys.argv[1]]()
print("went on", flush=True)
