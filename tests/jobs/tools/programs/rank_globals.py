"""`run` warns of globals that come from the caller's rank and size, and of no others."""

import io
import warnings

import numpy as np

import nuvec_mpi
from nuvec_mpi import MPI
from nuvec_mpi._tools.run import copied_globals, serialize

comm = MPI.COMM_WORLD
rank, size, total = comm.rank, comm.size, 12
who = MPI.COMM_WORLD.Get_rank()
is_root = who == 0
if total:
    mine = range(total)[rank::size]
nprocs = int("1")
batch_size, start = 1, 0
length = np.zeros(1).size
reused = comm.rank
reused = 0
results = len([lambda: comm.rank])
offset = partial = 0
offset += 3 * rank
total += 0
for index in mine:
    partial += index
if is_root:
    role = title = "server"
else:
    role = "worker"


def named(function, n=2):
    functions = serialize.pack_call(io.BytesIO(), function, ())[1]
    return sorted(copied_globals.rank_dependent(functions, n))


def helper():
    return [who for _ in mine]


class Solver:
    def solve(self):
        return is_root


def local():
    rank = comm.rank
    return rank


def assigns():
    global rank
    rank = comm.rank
    return local() + rank


def closure():
    my_rank = comm.rank
    return lambda: my_rank


assert named(lambda: helper()) == ["mine", "who"]
assert named(Solver().solve) == ["is_root"]
assert named(lambda: (offset, partial, role, title)) == ["offset", "partial", "role"]
assert named(lambda: nprocs) == ["nprocs"]
assert named(closure()) == ["my_rank"]
assert named(lambda: (total, batch_size, start, length, reused, results, comm.rank)) == []
assert named(local) == named(assigns) == named(lambda: rank, n=1) == []

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert nuvec_mpi.run(lambda: (rank, size), n=2) == [(0, 1)] * 2
(warning,) = caught
assert "a copy of rank = 0, size = 1," in str(warning.message)
assert (warning.category, warning.filename) == (RuntimeWarning, __file__)
