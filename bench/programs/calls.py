"""Time cases and check their results: `calls.py VENDOR SECONDS MODULE:FUNCTION:BYTES ...`.

Rank 0 prints a JSON list with the seconds that one pass of each case takes.
"""

import json
import sys
from importlib import import_module

from mpi4py import MPI
from timer import Timer


def main(vendor, budget, *cases):
    comm = MPI.COMM_WORLD
    if MPI.get_vendor()[0] != vendor:
        raise RuntimeError(f"meant to measure {vendor}, but got {MPI.get_vendor()[0]}")
    times = []
    for case in cases:
        module, function, nbytes = case.split(":")
        run = getattr(import_module(f"cases.{module}"), function)
        timer = Timer(comm, float(budget))
        if not run(comm, timer, int(nbytes)):
            # An exception would leave a real MPI's other ranks waiting.
            print(f"{case} gave rank {comm.rank} a wrong result", file=sys.stderr, flush=True)
            comm.Abort(1)
        times.append(timer.seconds)
    comm.Barrier()
    if comm.rank == 0:
        print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
