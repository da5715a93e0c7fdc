"""Correct programs for three ranks that look like faults. The arguments name those to run."""

import ctypes
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

#: Longer than it takes to prove a deadlock.
WHILE = 2.2

comm = MPI.COMM_WORLD
rank, after, before = comm.rank, (comm.rank + 1) % 3, (comm.rank - 1) % 3
library = ctypes.CDLL(MPI.__file__)
Handle = ctypes.c_int if MPI._sizeof(MPI.Comm) == 4 else ctypes.c_void_p


def handle(value):
    return Handle(MPI._handleof(value))


def another_thread_sends():
    if rank == 0:
        threading.Timer(WHILE, comm.send, [0, after]).start()
    count = comm.recv(source=before)
    if rank:
        comm.send(count + 1, after)


def a_native_thread_sends():
    if rank == 0:
        # Python does not know of a thread that has no `threading.Thread`.
        import _thread

        _thread.start_new_thread(lambda: (time.sleep(WHILE), comm.send(0, after)), ())
    comm.recv(source=before)
    if rank:
        comm.send(0, after)


def one_rank_calls_from_c():
    total, copy = np.array([rank + 1.0]), MPI.Intracomm()
    if rank == 1:
        library.MPI_Comm_dup(handle(comm), ctypes.c_void_p(MPI._addressof(copy)))
        mine = total.copy()
        buffers = [ctypes.c_void_p(each.ctypes.data) for each in (mine, total)]
        library.MPI_Allreduce(*buffers, 1, handle(MPI.DOUBLE), handle(MPI.SUM), handle(copy))
        library.MPI_Barrier(handle(comm))
    else:
        copy = comm.Dup()
        copy.Allreduce(MPI.IN_PLACE, total)
        comm.Barrier()
    assert total == 6 and copy.allgather(rank) == [0, 1, 2]
    copy.Free()


def arguments_differ_rightly():
    data, pairs = np.arange(6.0), MPI.DOUBLE.Create_contiguous(2).Commit()
    comm.Bcast([data, [MPI.DOUBLE, pairs, MPI.BYTE][rank]])
    comm.Gather(data[:2] if rank else MPI.IN_PLACE, None if rank else data)
    comm.Scatter(None if rank else [data, pairs], data[:2] if rank else MPI.IN_PLACE)
    comm.Gatherv(np.ones(rank + 1), None if rank else [data, [1, 2, 3]])
    comm.allgather("x" * rank)
    pkl5.Intracomm(comm).bcast(data if rank == 2 else None, 2)
    if rank:
        comm.Create_group(comm.group.Excl([0])).allreduce(1)
    half = comm.Split(rank % 2)
    for _ in range(half.size):
        half.allreduce(1)
    between = half.Create_intercomm(0, comm, 1 - rank % 2)
    between.bcast(1, [MPI.ROOT, 0, MPI.PROC_NULL][rank])
    between.Merge().Barrier()


def counts_differ_rightly():
    pairs, counts = MPI.DOUBLE.Create_contiguous(2).Commit(), [0, 2, 4]
    for each in (comm, comm.Split(0, -rank)):
        me = each.rank
        mine, whole = np.ones(counts[me]), [np.ones(6), counts]
        in_pairs = [np.ones(6), [0, 1, 2], pairs]
        for root in range(3):
            own = MPI.IN_PLACE if me == root else mine
            each.Gatherv(own, in_pairs, root)
            each.Igatherv([mine, MPI.BYTE] if me == 1 else mine, whole, root).Wait()
            each.Scatterv(in_pairs, own, root)
            each.Scatterv(whole, mine if me else np.ones(0, "i4"), root)
            each.scatter(each.gather("x" * me, root), root)
        each.Allgatherv(mine, whole)
        each.Allgatherv(MPI.IN_PLACE, whole)
        each.Alltoallv(whole, [np.ones(12), [counts[me]] * 3])
        each.Alltoallv(MPI.IN_PLACE, [np.ones(12), [me + other for other in range(3)]])
        each.Reduce_scatter(np.ones(6), mine, counts)
        each.alltoall(["x" * (me + 2 * other) for other in range(3)])


def two_groups():
    return comm.Split(min(rank, 1)).Create_intercomm(0, comm, int(rank == 0), tag=3)


def groups_differ_rightly():
    first = two_groups()
    for each in (first, first.Dup(), two_groups().Split(0, -rank)):
        others, root = each.remote_size, 0 if rank == 0 else [MPI.ROOT, MPI.PROC_NULL][each.rank]
        each.Allgather(np.ones(each.size), np.ones(others**2))
        each.Allreduce(np.ones(1), np.ones(1))
        each.Reduce_scatter_block(np.ones(2), np.ones(2 // each.size))
        each.Bcast(np.ones(1), root)
        for objects in (each, pkl5.Intercomm(each)):
            objects.reduce(1, root=root)
            objects.allreduce(1)
            objects.gather("x" * rank, root)
            objects.scatter([1] * others, root)
            objects.bcast(1, root)
            objects.alltoall([rank] * others)
        each.Merge().Barrier()
        each.Free()


def a_group_is_late():
    between = two_groups()
    if rank == 2:
        between.send(0, 0)
        time.sleep(WHILE)
        between.send(0, 0)
    if rank == 0:
        between.recv()
        between.recv(source=1)
    between.Barrier()


def requests_are_restarted():
    MPI.Attach_buffer(bytearray(1 << 22))
    requests = [comm.Recv_init(np.ones(30_000)), comm.Bsend_init(np.ones(30_000), after)]
    for finish in (MPI.Request.Waitall, MPI.Request.Waitany, MPI.Request.Waitsome) * 2:
        MPI.Prequest.Startall(requests)
        for _ in range(3):
            finish(requests)
    for request in requests:
        request.Free()
    MPI.Detach_buffer()
    requests = [comm.Allreduce_init(np.ones(1), np.ones(1)), comm.Barrier_init()]
    for _ in range(3):
        for request in requests[:: 1 if rank else -1]:
            request.Start()
        MPI.Request.Waitall(requests)
    for request in requests:
        request.Free()
    line = comm.Create_cart([3], [False])
    line.neighbor_alltoall([rank, "x" * rank])
    line.Ineighbor_allgather(np.ones(1), np.ones(2)).Wait()
    comm.Barrier()


def threads_use_their_own_communicators():
    def work(copy, op):
        for _ in range(20):
            copy.Allreduce(MPI.IN_PLACE, np.ones(1), op)

    tasks = [(comm.Dup(), op) for op in (MPI.SUM, MPI.MAX)]
    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(work, *task) for task in tasks[:: 1 if rank else -1]]:
            future.result()


def an_error_is_caught():
    if rank == 1:
        try:
            comm.Bcast(np.ones(1), root=7)
        except MPI.Exception:
            time.sleep(0.5)
    comm.Bcast(np.ones(1))


def a_child_is_forked():
    if not (pid := os.fork()):
        os._exit(0)
    assert os.wait()[0] == pid
    comm.Barrier()


def a_persistent_send_comes_late():
    request = comm.Send_init(np.ones(1), after)
    if rank == 0:
        time.sleep(WHILE)
        request.Start()
    comm.Recv(np.ones(1), before)
    if rank:
        request.Start()
    request.Wait()
    request.Free()
    request = comm.Barrier_init()
    time.sleep(WHILE * (rank == 1))
    request.Start()
    request.Wait()
    request.Free()


def one_rank_ends_early():
    if rank == 1:
        time.sleep(WHILE)
        comm.send("late", 2)
    if rank == 2:
        comm.recv()


def a_callback_of_finalize_sends():
    def send(*_):
        time.sleep(WHILE)
        comm.Send(np.ones(1), 1, 9)

    if rank == 0:
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=send), True)
    # This needs progress in Finalize. MPICH would print a complaint of its own.
    is_buffered = MPI.get_vendor()[0] == "Open MPI"
    if rank == 2 and is_buffered:
        MPI.Attach_buffer(bytearray(1 << 22))
        comm.Bsend([np.ones(600_000), 1, MPI.DOUBLE.Create_vector(300_000, 1, 2).Commit()], 1, 9)
    if rank == 1:
        comm.Recv(np.ones(1), 0, 9)
    if rank == 1 and is_buffered:
        comm.Recv(np.ones(300_000), 2, 9)
    MPI.Finalize()


for name in sys.argv[1:]:
    globals()[name]()
