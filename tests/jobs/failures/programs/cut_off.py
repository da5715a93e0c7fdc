"""A program for test_vanished_hosts.py."""

import os
import threading
import time

from rank_tools import attempt, comm, rank, size

from nuvec_mpi import MPI


def transfer():
    mine, result = bytes(4 << 20), bytearray(size * (4 << 20))
    comm.Allgather(mine, result)
    print("ready", flush=True)
    while True:
        comm.Allgather(mine, result)


def idle():
    comm.Barrier()
    print("ready", flush=True)
    comm.recv(source=(rank + 2) % 4 if os.environ["LAYOUT"] == "aabb" else 2 * (rank != 2))


neighbours = comm.Split_type(MPI.COMM_TYPE_SHARED)
if os.environ["CASE"] == "idle":
    threading.Thread(target=time.sleep, args=(60,), daemon=True).start()  # it might yet send
attempt("cut", globals()[os.environ["CASE"]])
attempt("neighbours", neighbours.allreduce, 1)
