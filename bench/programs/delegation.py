"""Print the seconds that some calls take, as JSON.

Rank 0 calls on a communicator of its own while the other sleeps, and its quickest batch counts.
Between two ranks, the time differs from job to job by more than delegation adds.
"""

import json
from time import perf_counter, sleep

import numpy as np
from mpi4py import MPI

BATCHES, REPEATS = 101, 300

comm = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank)
mine, result = np.ones(1), np.empty(1)
calls = {
    "Barrier": lambda: comm.Barrier(),
    "Allreduce": lambda: comm.Allreduce(mine, result),
    "allgather": lambda: comm.allgather(1),
    "allreduce": lambda: comm.allreduce(1),
    "Sendrecv": lambda: comm.Sendrecv(mine, 0, recvbuf=result),
    "sendrecv": lambda: comm.sendrecv(1, 0),
    "Iprobe": lambda: comm.Iprobe(),
    "Irecv, Send, Wait": lambda: (comm.Irecv(result), comm.Send(mine, 0))[0].Wait(),
}


def batch(call):
    started = perf_counter()
    for _ in range(REPEATS):
        call()
    return (perf_counter() - started) / REPEATS


if MPI.COMM_WORLD.rank == 0:
    batches = [{name: batch(call) for name, call in calls.items()} for _ in range(BATCHES)]
    print(json.dumps({name: min(each[name] for each in batches) for name in calls}))
done = MPI.COMM_WORLD.Ibarrier()
while not done.Test():
    sleep(0.1)
