"""A program for test_interrupts.py."""

import itertools
import signal
import sys
import time

from nuvec_mpi import MPI
from nuvec_mpi._engine.task import Task

engine = MPI.COMM_WORLD._state.engine


def steps():
    yield from ()


def is_lost(count):
    lines = itertools.count()

    def trace(frame, event, _):
        if frame.f_code.co_name in ("dispatch", "_resume"):
            if next(lines) == count:
                sent.append(frame.f_code.co_name)
                signal.raise_signal(signal.SIGINT)
            return trace

    with engine.lock:
        sent, task = [], Task(engine.progress, steps()).schedule()
    try:
        sys.settrace(trace)
        engine.progress.advance()
        sys.settrace(None)
        while sent:  # until it is raised
            time.sleep(0.001)
    except KeyboardInterrupt:
        sys.settrace(None)
    engine.progress.advance()
    return sent, not task.done


outcomes = [is_lost(count) for count in range(60)]
assert (["_resume"], False) in outcomes and not any(lost for _, lost in outcomes), outcomes
