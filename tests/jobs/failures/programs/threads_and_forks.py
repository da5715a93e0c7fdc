"""A program for test_deaths.py."""

import multiprocessing
import os
import threading
import time

from rank_tools import attempt, note, reach, until

import nuvec_mpi


def member(number, place):
    global rank
    own = nuvec_mpi.connect(number, 3, place, key="k" * 16)
    if number == 1:
        until(place)  # by now rank 2 has left, without a goodbye if it was forked
    gathered = own.gather(number)
    if number == 0:
        note("gather", gathered)
        attempt("barrier", own.Barrier)
    own.Free()


kinds = multiprocessing.get_context("fork").Process, threading.Thread
for kind, place in zip(kinds, os.environ["ADDRESSES"].split(), strict=True):
    members = [kind(target=member, args=(number, place)) for number in range(3)]
    [each.start() for each in members]
    members[2].join()
    time.sleep(0.4)  # for rank 0 to make what it will of that
    reach(place)
    [each.join() for each in members]
