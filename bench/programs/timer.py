"""A loop that times its own body on all ranks."""

import statistics
from itertools import chain, repeat
from time import perf_counter

import numpy as np

BATCHES = 3


class Timer:
    """`for _ in timer: BODY` runs for about `budget` seconds, and at least twice.

    Every rank makes the same number of passes. Afterwards `seconds` is the time for one pass.
    Within a batch the iterator is C code, so a pass costs no more than in `range`.
    """

    def __init__(self, comm, budget):
        self._comm = comm
        self._budget = budget
        self.seconds = None

    def __iter__(self):
        return chain.from_iterable(self._batches())

    def _batch(self, passes):
        """Run a batch and return the slowest rank's seconds for it.

        The closing barrier counts, since a root or a sender can leave the loop with its messages
        still under way.
        """
        self._comm.Barrier()
        started = perf_counter()
        yield repeat(None, passes)
        self._comm.Barrier()
        mine, everyone = np.array([perf_counter() - started]), np.empty(self._comm.size)
        self._comm.Allgather(mine, everyone)
        return float(everyone.max())

    def _batches(self):
        share = self._budget / BATCHES
        yield from self._batch(1)  # The first pass opens links and touches fresh pages.
        passes, seconds = 1, (yield from self._batch(1))
        times, spent = [], 0.0
        while True:
            # A shorter batch is mostly its barrier, and only tells how long to make the next.
            if seconds >= share / 2:
                times.append(seconds / passes)
                spent += seconds
            if len(times) == BATCHES or spent > 2 * self._budget:
                break
            passes = max(1, min(16 * passes, round(passes * share / seconds)))
            seconds = yield from self._batch(passes)
        self.seconds = statistics.median(times)
