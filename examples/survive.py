"""Count the primes below a million, lose a rank on the way, and still get the right answer.

    nuvec-mpirun --keep-going -n 4 python examples/survive.py [RANK ...]

The given ranks (by default, rank 0) kill themselves in the middle of the work. The launcher
reports that, and exits with their code when the survivors have finished.
"""

import os
import signal
import sys
from math import isqrt

from mpi4py import MPI

LIMIT, BLOCKS = 1_000_000, 40
VICTIMS = [int(word) for word in sys.argv[1:]] or [0]


def count_primes(block):
    """Return the number of primes in one block of the range."""
    low, high = max(block * LIMIT // BLOCKS, 2), (block + 1) * LIMIT // BLOCKS
    composite = set()
    for divisor in range(2, isqrt(high) + 1):
        composite.update(range(max(divisor, -(-low // divisor)) * divisor, high, divisor))
    return high - low - len(composite)


def work(comm, counts):
    """Fill in the blocks that `counts` lacks, one for each rank at a time."""
    found = counts
    while True:
        # The first round also evens out what the ranks had heard before a failure.
        for theirs in comm.allgather(found):
            counts.update(theirs)
        missing = [block for block in range(BLOCKS) if block not in counts]
        if not missing:
            return
        found = {block: count_primes(block) for block in missing[comm.rank : comm.rank + 1]}
        rank = MPI.COMM_WORLD.rank
        if rank in VICTIMS and len(counts) >= 10 * (1 + VICTIMS.index(rank)):
            os.kill(os.getpid(), signal.SIGKILL)


def is_failure(error):
    return error.Get_error_class() in (MPI.ERR_PROC_FAILED, MPI.ERR_REVOKED)


def all_succeed(comm, counts):
    """Try the work. Every survivor gets the same answer, so they all stop or all try again."""
    succeeded = True
    try:
        work(comm, counts)
    except MPI.Exception as error:
        if not is_failure(error):
            raise
        comm.Revoke()  # others may be waiting for us, and know of no failure
        succeeded = False
    try:
        return bool(comm.Agree(succeeded))
    except MPI.Exception as error:
        if not is_failure(error):
            raise
        return False


def main():
    comm, counts = MPI.COMM_WORLD.Dup(), {}
    while not all_succeed(comm, counts):
        damaged, comm = comm, comm.Shrink()
        damaged.Free()
    if comm.rank == 0:
        ranks = f"{comm.size} of {MPI.COMM_WORLD.size} ranks"
        print(f"{sum(counts.values())} primes below {LIMIT}, with {ranks} left")


if __name__ == "__main__":
    main()
