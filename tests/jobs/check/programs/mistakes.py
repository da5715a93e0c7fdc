"""On 3 ranks: each case must give some rank a CheckError that has its words and GUILTY lines.

A case leaves no operation half done, so that the next can follow.
"""

import inspect
import sys
import time
from contextlib import contextmanager
from itertools import product

import numpy as np

import nuvec_mpi
from nuvec_mpi import MPI

comm = MPI.COMM_WORLD
rank, left, right = comm.rank, (comm.rank - 1) % 3, (comm.rank + 1) % 3
ring = comm.Create_cart([3], [True])
CASES, reports = [], []
CHANGED, SHARED, BLOCKS = "was changed before", "memory that a pending", "blocks overlap"
BUFFERED, PICKLE, CONFLICT = "only because its message was buffered", "pickled", "conflict"


def case(words, *variants):
    def add(function):
        CASES.extend((function, words, each) for each in variants or [None])

    return add


@contextmanager
def caught():
    try:
        yield
    except nuvec_mpi.CheckError as error:
        reports.append(str(error))


def column(count=3):
    return MPI.DOUBLE.Create_vector(count, 1, 3).Create_resized(0, 8).Commit()


@case(CHANGED, 4, 1 << 16)
def send_buffer_changed(count):
    data = np.ones(count)
    request = comm.Isend(data, right)  # GUILTY
    data[-1] = 2  # GUILTY
    comm.Recv(np.zeros(count), left)
    with caught():
        request.Wait()


@case(CHANGED, "early", "late")
def receive_buffer_changed(when):
    box = np.zeros((3, 3))
    sent = comm.Isend(np.ones(3), right) if when == "early" else None
    comm.Barrier()
    request = comm.Irecv(box[:, 1], left)  # GUILTY
    box[2] = 5  # GUILTY
    comm.Barrier()
    with caught():
        MPI.Request.Waitall([sent or comm.Isend(np.ones(3), right), request])


@case(CHANGED, 0, 1)
def collective_buffer_changed(which):
    buffers = np.ones(3), np.zeros(3)
    request = comm.Ialltoallv(*buffers)  # GUILTY
    buffers[which][rank] = 7  # GUILTY
    with caught():
        while not request.Test():
            pass


@case(CHANGED)
def persistent_buffer_changed(_):
    data = np.ones(2)
    request = ring.Neighbor_alltoall_init(data, np.zeros(2))
    request.Start()  # GUILTY
    data += 1  # GUILTY
    with caught():
        MPI.Request.Waitany([request])


@case(CHANGED)
def partition_changed(_):
    data = np.ones(4)
    both = [comm.Psend_init(data, 2, right), comm.Precv_init(np.zeros(4), 2, left)]
    MPI.Prequest.Startall(both)
    both[0].Pready(0)  # GUILTY
    data[2:] = 3
    data[:2] = 3  # GUILTY
    both[0].Pready(1)
    with caught():
        MPI.Request.Waitall(both)


@case(CHANGED)
def changed_after_watching_has_ended(_):
    data = np.ones(1)
    for step in range(10):
        request = comm.Ibcast(data, 0)  # GUILTY
        data[0] += step == 9
        with caught():
            request.Wait()  # GUILTY


@case(CHANGED, "Iwrite_at", "Iread_at_all")
def file_buffer_changed(name):
    file, data = MPI.File.Open(comm, sys.argv[1], MPI.MODE_CREATE | MPI.MODE_RDWR), np.ones(2)
    request = getattr(file, name)(16 * rank, data)  # GUILTY
    data[0] = 9  # GUILTY
    with caught():
        request.Wait()
    file.Close()


@case(SHARED, *range(5))
def buffer_shared(which):
    box = np.zeros(9)
    request = comm.Irecv([box[1:], 1, column()], left)  # GUILTY
    calls = [
        lambda: comm.Irecv(box[4:5], left),
        lambda: comm.Send(box[7:], right),
        lambda: comm.Iallreduce(np.ones(3), box[::2][:3]),
        lambda: comm.Bcast(box, 0),
        lambda: comm.Send_init(box, right).Start(),
    ]
    with caught():
        calls[which]()  # GUILTY
    comm.Send(np.ones(3), right)
    request.Wait()


@case(BLOCKS, *range(5))
def blocks_overlap(which):
    box, twice = np.zeros(9), MPI.DOUBLE.Create_indexed([2, 1], [0, 1]).Commit()
    columns = [column()] * 3
    calls = [
        lambda: comm.Allgatherv(np.ones(2), [box, (2, 2, 2), (0, 1, 4), MPI.DOUBLE]),
        lambda: comm.Ialltoallw([box + 1, columns], [box, [1] * 3, [0, 8, 0], columns]),
        lambda: ring.Neighbor_allgatherv_init(np.ones(2), [box, (2, 2), (3, 2), MPI.DOUBLE]),
        lambda: comm.Recv([box, 1, twice], left),
        lambda: comm.Allgather(np.ones(3), [box, 1, column().Create_resized(0, 0).Commit()]),
    ]
    with caught():
        calls[which]()  # GUILTY


def hear_of_sends():
    """A sender learns some time after the receive that its message has been taken."""
    for _ in range(3):
        with caught():
            comm.Barrier()


@case(BUFFERED, "send", "Send")
def sends_first(name):
    with caught():
        getattr(comm, name)(np.ones(2), right)  # GUILTY
    with caught():
        comm.recv(source=left) if name == "send" else comm.Recv(np.zeros(2), left)
    hear_of_sends()


@case(BUFFERED)
def send_completed_across_a_barrier(_):
    if rank == 2:
        comm.isend("x", 0).wait()  # GUILTY
    with caught():
        comm.Barrier()
    if rank == 0:
        comm.recv()
    hear_of_sends()


@case(PICKLE, 2, 1 << 16)
def pickle_into_a_buffer(count):
    request = comm.Irecv(np.zeros(1 << 17), left)  # GUILTY
    comm.send(np.ones(count), right)
    with caught():
        request.Wait()


@contextmanager
def window(kind="Allocate"):
    win = MPI.Win.Allocate(72, 8, comm=comm) if kind == "Allocate" else None
    win = win or MPI.Win.Create(np.zeros(9), 8, comm=comm)
    yield win
    with caught():
        win.Free()


@case(CONFLICT, *range(4))
def conflict_between_fences(which):
    with window("Create") as win:
        calls = [
            lambda: win.Put(np.ones(3), 0, (1, 1, column())),
            lambda: win.Get(np.ones(2), 0, 3),
            lambda: win.Accumulate(np.ones(1), 0, 4, MPI.PROD),
            lambda: win.Accumulate(np.ones(1, "i8"), 0, 4),
        ]
        win.Fence()
        if rank == 1:
            win.Accumulate(np.ones(1), 0, 4)  # GUILTY
        if rank == 2:
            calls[which]()  # GUILTY
        with caught():
            win.Fence()


@case(CONFLICT, *product(["Allocate", "Create"], ["Put", "Get"], [0, 1]))
def own_store_between_fences(variant):
    kind, name, late = variant
    with window(kind) as win:
        memory = np.frombuffer(win.tomemory())
        memory[:] = 0
        win.Fence()  # GUILTY
        time.sleep(0.01 * (rank == late))
        if rank == 0:
            memory[1] = 7
        if rank == 1:
            getattr(win, name)(np.ones(2), 0)  # GUILTY
        with caught():
            win.Fence()


@case(CONFLICT)
def conflict_after_start(_):
    with window() as win:
        if rank == 0:
            win.Post(comm.group.Excl([0]))
            with caught():
                win.Wait()
        else:
            win.Start(comm.group.Incl([0]))
            win.Put(np.ones(2), 0, rank)  # GUILTY
            win.Complete()


@case(CONFLICT, "Barrier", "Free")
def conflict_under_shared_locks(end):
    with window() as win:
        win.Lock(0, MPI.LOCK_SHARED)
        win.Put(np.ones(2), 0, rank)  # GUILTY
        win.Unlock(0)
        if end == "Barrier":
            with caught():
                comm.Barrier()


@case(CONFLICT)
def flush_is_missing(_):
    with window() as win:
        win.Lock_all()
        if rank == 1:
            win.Put(np.ones(1), 0)  # GUILTY
        comm.Barrier()
        if rank == 2:
            win.Get(np.ones(1), 0)  # GUILTY
        win.Unlock_all()


@case(CONFLICT)
def conflict_of_one_origin(_):
    with window() as win:
        win.Lock(right)
        win.Put(np.ones(2), right)  # GUILTY
        win.Flush_local(right)
        with caught():
            win.Get(np.ones(1), right, 1)  # GUILTY
        win.Unlock(right)


@case(CONFLICT)
def conflict_with_part_of_an_item(_):
    spread = MPI.DOUBLE.Create_vector(2, 1, 2).Commit()
    with window() as win:
        win.Lock(right)
        win.Put(np.ones(1), right, (0, 1, spread))  # GUILTY
        win.Get(np.ones(2), right, 1)
        with caught():
            win.Get(np.ones(1), right)  # GUILTY
        win.Unlock(right)


@case(CHANGED, "Put", "Get")
def origin_changed(name):
    with window() as win:
        data = np.ones(2)
        win.Fence()
        getattr(win, name)(data, right)  # GUILTY
        data[0] = 5  # GUILTY
        with caught():
            win.Fence()


for function, words, variant in CASES:
    reports.clear()
    function(variant)
    source, first = inspect.getsourcelines(function)
    guilty = [f"mistakes.py:{first + at}" for at, line in enumerate(source) if "GUILTY" in line]
    found = [report for each in comm.allgather(reports) for report in each]
    what = f"{function.__name__}({variant!r})"
    assert found, f"{what} was not reported"
    for report in found:
        assert all(each in report for each in (words, *guilty)), f"{what}: {guilty}\n{report}"
if rank == 0:
    print("all were reported")
