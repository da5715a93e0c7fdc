"""A program for test_deadlocks.py."""

import os
import threading

from rank_tools import attempt, reach, until

import nuvec_mpi

address = os.environ["ADDRESS"]


def member(number):
    own = nuvec_mpi.connect(number, 3, address, key="k" * 16, timeout=10)
    attempt("cycle", own.recv, source=(number + 1) % 3)
    nuvec_mpi.reset(own)
    attempt("mismatch", own.Barrier if number == 1 else lambda: own.allgather(number))
    attempt("after", own.allgather, number)
    with nuvec_mpi.timeout(0.3):
        if number == 2:
            until(0, 1)
        attempt("late", own.Barrier)
    reach(number)


threads = [threading.Thread(target=member, args=(number,)) for number in range(3)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
