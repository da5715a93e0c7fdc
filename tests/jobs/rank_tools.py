"""What the ranks of a test use to act in order and to report. See `faults.program`."""

import json
import os
import threading
import time

from nuvec_mpi import MPI

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size


def attempt(label, call, *args, **keywords):
    began, kind, ranks, value = time.monotonic(), None, (), None
    try:
        value = call(*args, **keywords)
    except BaseException as error:
        kind, ranks, value = type(error).__name__, getattr(error, "ranks", ()), str(error)
    fields = [label, rank, kind, list(ranks), value, began, time.monotonic()]
    os.write(1, ("outcome " + json.dumps(fields, default=repr) + "\n").encode())


def note(label, value=None):
    attempt(label, lambda: value)


def hold_the_gil(seconds):
    import ctypes

    ctypes.PyDLL(None).usleep(int(seconds * 1e6))


def reach(step):
    os.mkdir(os.path.join(os.environ["STEPS"], str(step)))


def until(*steps):
    while not set(os.listdir(os.environ["STEPS"])).issuperset(map(str, steps)):
        time.sleep(0.005)


def once_blocked(action, *args):
    from nuvec_mpi._engine.blocked import blocked_in

    caller = threading.get_ident()

    def watch():
        while caller not in blocked_in:
            time.sleep(0.002)
        action(*args)

    threading.Thread(target=watch, daemon=True).start()
