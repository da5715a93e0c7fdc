"""Two ranks, of which rank 1 is late for a collective, a message and a request."""

import ctypes
import time

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD.Split(0, -MPI.COMM_WORLD.rank)
delay, data = 0.4 * MPI.COMM_WORLD.rank, np.ones(4)
time.sleep(delay)
comm.Allreduce(MPI.IN_PLACE, data)  # collective
time.sleep(delay)
if delay:
    comm.send("text", 1)
    time.sleep(delay)
    comm.Send(data, 1)
else:
    comm.recv(source=0)  # message
    comm.Irecv(data).Wait()  # request
ctypes.PyDLL(MPI.__file__).MPI_Barrier(ctypes.c_void_p(MPI._handleof(comm)))  # compiled
for _ in range(15_000):
    comm.Barrier()
