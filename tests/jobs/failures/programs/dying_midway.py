"""A program for test_recovery.py."""

import os
import sys

from mpi4py import MPI

from nuvec_mpi._engine.failure import agreement

comm = MPI.COMM_WORLD
left, tell = int(sys.argv[1 + comm.rank]) if comm.rank < 2 else -1, agreement.Agreements.tell


def tell_or_die(*message):
    global left
    left -= 1
    if left == 0:
        os._exit(9)
    tell(*message)


agreement.Agreements.tell = tell_or_die
comm.Barrier()
shrunk = comm.Shrink()
if comm.rank > 1:
    print(shrunk.group.Translate_ranks(None, comm.group))
