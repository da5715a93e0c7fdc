"""A program for test_run.py."""

import functools
import os
import threading

import beside
import eager

from nuvec_mpi import MPI, run

comm = MPI.COMM_WORLD
assert eager.ONES == [1]
scale = 1


class Point:
    def scaled(self):
        return scale


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def outer(offset):
    def inner(a, b):
        import mpi4py.MPI

        assert comm == mpi4py.MPI.COMM_WORLD
        point, function = comm.bcast((Point(), outer))
        assert type(point) is Point and function is outer
        assert comm.bcast(fibonacci)(80) == 23416728348467685
        return comm.rank + offset, comm.allreduce(beside.double(a) + b), Point()

    return inner


before = sorted(os.listdir("/dev/fd")), threading.active_count()
results = run(outer(10), 2, 1)
assert [result[:2] for result in results] == [(10, 20), (11, 20), (12, 20), (13, 20)]
scale = 5
assert type(results[0][2]) is Point and results[0][2].scaled() == 5
thread = threading.Thread(target=lambda: results.append(run(lambda: comm.size, n=2)))
thread.start()
thread.join()
assert results[-1] == [2, 2]
assert (sorted(os.listdir("/dev/fd")), threading.active_count()) == before
