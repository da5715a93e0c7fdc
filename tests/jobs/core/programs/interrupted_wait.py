"""A program for test_interrupts.py."""

import signal
import time

from rank_tools import attempt, comm, rank


def ring(number, frame):
    raise TimeoutError("alarm")


signal.signal(signal.SIGALRM, ring)
twin = comm.Dup()
if rank == 0:
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    attempt("recv", comm.recv, source=1)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    attempt("collective", comm.allgather, "first")
    comm.send("go", 1)
    attempt("recv again", comm.recv, source=1)
else:
    while not comm.iprobe(0):
        time.sleep(0.01)
    attempt("partner", comm.allgather, "first")
    comm.send("kept", 0)
attempt("next", comm.allgather, "second")
