"""A program for test_interrupts.py."""

import os
import random
import signal

from rank_tools import comm, note, rank

from nuvec_mpi import MPI

HANDLERS = {"installed": signal.getsignal(signal.SIGINT), "default": signal.default_int_handler}


def ring(number, frame, handler=HANDLERS[os.environ["HANDLER"]]):
    global armed
    if armed:
        armed = False  # and stays so if the handler raises
        handler(number, frame)
        armed = True


armed, alarms, random = False, 0, random.Random(1)
signal.signal(signal.SIGALRM, ring)
signal.signal(signal.SIGINT, ring)
comm.Barrier()
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.00037)
for turn in range(300):
    message = bytes([turn % 251]) * random.choice([1, 30_000, 700_000])
    room = bytearray(len(message))
    requests = [comm.Irecv(room, 1 - rank), comm.Isend(message, 1 - rank)]
    while True:
        try:
            armed = True
            done = MPI.Request.Get_status_all(requests)
            armed = False
        except KeyboardInterrupt:
            armed, alarms, done = False, alarms + 1, False
        except MPI.Exception:
            armed = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise
        if done:
            break
    MPI.Request.Waitall(requests)
    assert room == message
signal.setitimer(signal.ITIMER_REAL, 0)
note("alarms", alarms > 10)
