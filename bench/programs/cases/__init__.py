"""What is timed. A case is `f(comm, timer, nbytes)`, and returns whether its result was right."""

import numpy as np


def pattern(owner, nbytes):
    """Return float64 data that tells every owner and offset apart, and sums without rounding."""
    return np.arange(nbytes // 8, dtype=np.float64) + (owner + 1) * 2.0**24


def blocks(owners, nbytes):
    return np.concatenate([pattern(owner, nbytes) for owner in owners])


def neighbours(comm):
    """Return the ranks to the left and to the right, in a ring."""
    return (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size


def small_object(rank):
    return {"rank": rank, "loss": 0.5, "name": "worker"}
