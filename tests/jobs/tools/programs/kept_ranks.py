"""`nuvec_mpi.Ranks` keeps variables, outlasts failures, and ends with the script."""

import os
import sys
import threading
import warnings
from dataclasses import dataclass

import nuvec_mpi
from nuvec_mpi import MPI

comm = MPI.COMM_WORLD
size = comm.size
pair = None
seen = []
scale = 1


@dataclass
class Point:
    x: int


def raised(call, *args, **options):
    try:
        call(*args, **options)
    except BaseException as error:
        return error
    raise AssertionError("nothing was raised")


def set_up():
    global pair
    pair = comm.Split(comm.rank // 2)
    return os.getpid()


def note():
    seen.append(scale * pair.allreduce(1))
    return seen


def fail():
    comm.send("stale", (comm.rank + 1) % 3)
    assert comm.rank != 1, "not on 1"
    pair.barrier()


def ring():
    return comm.sendrecv("fresh", (comm.rank + 1) % 3), pair.allreduce(1)


ranks = nuvec_mpi.Ranks(3)
pids = ranks.run(set_up)
assert ranks.run(note) == [[2], [2], [1]]
scale = 10
assert ranks.run(note) == [[2, 20], [2, 20], [1, 10]]
seen = ["anew"]
assert ranks.run(note)[2] == ["anew", 10]

ranks.push(point=Point(1), scale=5)
assert ranks.run(lambda: scale) == [5] * 3
assert ranks.pull("point") == [Point(1)] * 3
assert ranks.pull("seen", rank=2) == ["anew", 10]

error = raised(ranks.run, fail)
assert (type(error), str(error), error.rank) == (AssertionError, "not on 1", 1)
assert "rank 0   raised RankFailedError" in str(error.__cause__)
assert ranks.run(ring) == [("fresh", 2), ("fresh", 2), ("fresh", 1)]

# A message that is on its way outlasts a failure to fetch or send a variable.
ranks.run(lambda: comm.send("early", (comm.rank + 1) % 3))
assert isinstance(raised(ranks.pull, "missing"), NameError)
assert "lock, a lock, can't be pickled" in str(raised(ranks.push, lock=threading.Lock()))
assert "no rank 3" in str(raised(ranks.pull, "seen", 3))
assert ranks.run(lambda: comm.recv()) == ["early"] * 3

error = raised(ranks.run, lambda: comm.rank == 2 and sys.exit(3))
assert (type(error), error.ranks) == (nuvec_mpi.RankFailedError, (2,))
assert "SystemExit: 3" in str(error)

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    ranks.run(lambda: size)
assert "a copy of size = 1," in str(caught[0].message)
assert ranks.run(os.getpid) == pids

for call in (lambda: os._exit(0) if comm.rank == 1 else comm.barrier(), os.getpid):
    error = raised(ranks.run, call)
    assert (type(error), error.ranks) == (nuvec_mpi.RankFailedError, (1,))
    assert "rank 1 exited with code 0" in str(error)

ranks.restart(1)
assert isinstance(raised(ranks.pull, "point"), NameError)
ranks.run(lambda: __import__("atexit").register(print, "ended in good order") and None)
