"""A job for test_status.py. Each rank does what its argument says, until the test lets it go."""

import ctypes
import os
import signal
import sys

from rank_tools import comm, rank, until


def helper(call, *args):
    return call(*args)  # helper


def sleep_in_c():
    """Sleep in a way that any signal would cut short."""
    print("ready", flush=True)
    while "end" not in os.listdir(os.environ["STEPS"]):
        assert ctypes.CDLL(None).usleep(20_000) == 0  # sleeps


def hold_the_gil():
    path = os.path.join(os.environ["STEPS"], "end")
    ctypes.PyDLL(None).system(f"echo ready; until [ -e {path} ]; do sleep 0.05; done".encode())


what = sys.argv[1 + rank]
for _ in range(2000):
    comm.allreduce(1)
helper(comm.Barrier)  # last
if what == "gil":
    hold_the_gil()
elif what != "sleep":
    print("ready", flush=True)
if what == "stop":
    os.kill(os.getpid(), signal.SIGSTOP)
elif what == "sleep":
    sleep_in_c()  # runs
elif what == "leave":
    sys.exit()
if what == "wait" or "wait" in sys.argv:
    helper(comm.Barrier)  # waits
until("end")
