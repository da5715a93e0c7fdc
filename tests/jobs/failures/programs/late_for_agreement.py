"""A program for test_recovery.py."""

import time

from mpi4py import MPI

import nuvec_mpi

if MPI.COMM_WORLD.rank == 2:
    while not (MPI.COMM_WORLD.iprobe(0) and MPI.COMM_WORLD.iprobe(1)):
        time.sleep(0.01)
else:
    try:  # the chair, rank 0, has left the call when rank 1 asks why it waits
        with nuvec_mpi.timeout(0.6 + 0.3 * MPI.COMM_WORLD.rank):
            MPI.COMM_WORLD.Agree(1)
    except nuvec_mpi.RankTimeoutError as error:
        print(error.ranks)
        MPI.COMM_WORLD.send(None, 2)
        while MPI.COMM_WORLD.rank == 0 and not MPI.COMM_WORLD.iprobe(1):
            time.sleep(0.01)
        MPI.COMM_WORLD.send(None, 0)
