"""Print the seconds that delegation adds to a call, as JSON.

Two jobs differ by more than a microsecond, so one job alternates between the timed method and
mpi4py's own, which it wraps.
"""

import json
import statistics
from time import perf_counter

import numpy as np
from mpi4py import MPI

PAIRS, REPEATS = 41, 500

comm = MPI.COMM_WORLD
calls = {"Barrier": (), "allgather": (1,), "Allgather": (np.ones(1), np.empty(comm.size))}


def batch(method, arguments):
    comm.Barrier()
    started = perf_counter()
    for _ in range(REPEATS):
        method(*arguments)
    return (perf_counter() - started) / REPEATS


added = {}
for name, arguments in calls.items():
    timed, arguments = getattr(MPI.Comm, name), (comm, *arguments)
    added[name] = statistics.median(
        batch(timed, arguments) - batch(timed.__wrapped__, arguments) for _ in range(PAIRS)
    )
if comm.rank == 0:
    print(json.dumps(added))
