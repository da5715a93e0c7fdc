"""A program for test_no_false_alarms.py."""

import sys
import time

from rank_tools import comm, hold_the_gil, rank

rest = comm.Split(rank > 0)
if rank == 0:
    comm.isend(bytes(1 << 20), 3)
    comm.bcast("early")
    sys.exit()
time.sleep(0.7)
assert comm.bcast(None) == "early"
assert rest.allgather(rank) == [1, 2, 3]
if rank == 1:
    comm.isend("never waited for", 2)
if rank == 2:
    hold_the_gil(1.2)
    assert comm.recv(source=1) == "never waited for"
    comm.send("last", 3)
if rank == 3:
    assert comm.recv(source=2) == "last"
    time.sleep(0.5)
    assert comm.recv(source=0) == bytes(1 << 20)
