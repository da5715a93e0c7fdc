"""Time MPI calls and check their results: `calls.py VENDOR SECONDS KIND:BYTES ...`.

Rank 0 prints a JSON list with the seconds that one call of each case takes.
"""

import json
import statistics
import sys
from time import perf_counter

import numpy as np

BATCHES = 5


def pattern(rank, nbytes):
    return np.arange(nbytes // 8, dtype=np.float64) + rank


# A case returns the call to time, and a function that makes it once more and checks the result.
def barrier(comm, nbytes):
    return lambda: comm.Barrier(), lambda: comm.Barrier() is None


def allgather_dict(comm, nbytes):
    items = [{"rank": rank, "loss": 0.5, "name": "worker"} for rank in range(comm.size)]
    mine = items[comm.rank]
    return lambda: comm.allgather(mine), lambda: comm.allgather(mine) == items


def allgather_array(comm, nbytes):
    mine = pattern(comm.rank, nbytes)

    def check():
        parts = comm.allgather(mine)
        return len(parts) == comm.size and all(
            np.array_equal(part, mine + (rank - comm.rank)) for rank, part in enumerate(parts)
        )

    return lambda: comm.allgather(mine), check


def allgather(comm, nbytes):
    mine = pattern(comm.rank, nbytes)
    result = np.empty(comm.size * mine.size)

    def check():
        result.fill(-1)
        comm.Allgather(mine, result)
        parts = enumerate(result.reshape(comm.size, -1))
        return all(np.array_equal(part, mine + (rank - comm.rank)) for rank, part in parts)

    return lambda: comm.Allgather(mine, result), check


def allreduce(comm, nbytes):
    mine = pattern(comm.rank, nbytes)
    result = np.empty_like(mine)

    def check():
        result.fill(-1)
        comm.Allreduce(mine, result)
        return np.array_equal(result, pattern(0, nbytes) * comm.size + sum(range(comm.size)))

    return lambda: comm.Allreduce(mine, result), check


def round_trip(comm, nbytes):
    mine = pattern(comm.rank, nbytes)
    result = np.empty_like(mine)

    def ping():
        comm.Send(mine, 1)
        comm.Recv(result, 1)

    def pong():
        comm.Recv(result, 0)
        comm.Send(mine, 0)

    call = {0: ping, 1: pong}.get(comm.rank, lambda: None)

    def check():
        result.fill(-1)
        call()
        return comm.rank > 1 or np.array_equal(result, pattern(1 - comm.rank, nbytes))

    return call, check


KINDS = {
    case.__name__: case
    for case in (barrier, allgather_dict, allgather_array, allgather, allreduce, round_trip)
}


def batch(comm, call, repeats):
    """Return the slowest rank's seconds for `repeats` calls. Every rank gets the same number."""
    comm.Barrier()
    started = perf_counter()
    for _ in range(repeats):
        call()
    mine, everyone = np.array([perf_counter() - started]), np.empty(comm.size)
    comm.Allgather(mine, everyone)
    return float(everyone.max())


def measure(comm, call, budget):
    """Return the median seconds for a call, in about `budget` seconds however slow it is."""
    repeats, seconds = 1, batch(comm, call, 1)  # this warms up too
    if seconds > 2 * budget:
        return min(seconds, batch(comm, call, 1))
    while seconds < budget / BATCHES / 4:
        repeats *= 4
        seconds = batch(comm, call, repeats)
    repeats = max(1, round(repeats * budget / BATCHES / seconds))
    times = []
    while len(times) < 3 or (len(times) < BATCHES and sum(times) < budget):
        times.append(batch(comm, call, repeats))
    return statistics.median(times) / repeats


def main(vendor, budget, *cases):
    if vendor == "gloo":
        from gloo import GlooWorld

        comm = GlooWorld()
    else:
        from mpi4py import MPI

        comm = MPI.COMM_WORLD
        if MPI.get_vendor()[0] != vendor:
            raise RuntimeError(f"meant to measure {vendor}, but got {MPI.get_vendor()[0]}")
    times = []
    for case in cases:
        kind, nbytes = case.split(":")
        call, check = KINDS[kind](comm, int(nbytes))
        times.append(measure(comm, call, float(budget)))
        if not check():
            raise RuntimeError(f"{case} gave rank {comm.rank} a wrong result")
    comm.Barrier()
    if comm.rank == 0:
        print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
