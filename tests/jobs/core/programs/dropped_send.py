"""A program for test_main_job.py."""

import pathlib
import sys
import time

import numpy as np

from nuvec_mpi import MPI

comm, flag = MPI.COMM_WORLD, pathlib.Path(sys.argv[1])
if comm.rank == 1:
    comm.Isend(np.full(2**20, 1.0), 2)
    while not flag.exists():
        time.sleep(0.01)
    comm.Isend(np.full(2**20, 2.0), 2)
elif comm.rank == 2:
    out = np.zeros(2**20)
    for want in (1, 2):
        comm.Recv(out, 1)
        assert set(out) == {want}
        flag.touch()
        time.sleep(0.3)
