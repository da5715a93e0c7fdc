"""Ends a process that is stuck in C with the GIL held, and prints its stacks."""

from __future__ import annotations

import ctypes
import faulthandler
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SIGNAL = signal.SIGVTALRM
#: The most seconds that a timer takes.
_LONGEST = 1e9


@contextmanager
def kill_after(seconds: float) -> Iterator[None]:
    """End the process if the block takes longer than `seconds`.

    It dies of a signal where it can. Hydra leaves the other ranks running if it reaps one
    that has merely exited, as it may while it is busy with that rank's last output.
    """
    seconds = min(seconds, _LONGEST)
    with ExitStack() as stack:
        if not _signal_after(seconds, stack):
            faulthandler.dump_traceback_later(seconds, exit=True, file=2)
            stack.callback(faulthandler.cancel_dump_traceback_later)
        yield


def _signal_after(seconds: float, stack: ExitStack) -> bool:
    """Set a timer of our own, since `setitimer` has one for the whole program."""
    libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
    if sys.platform != "linux" or not hasattr(libc, "timer_create"):
        return False
    event = (ctypes.c_int * 16)()  # struct sigevent: a pointer, then the signal
    event[ctypes.sizeof(ctypes.c_void_p) // ctypes.sizeof(ctypes.c_int)] = _SIGNAL
    taken = signal.getsignal(_SIGNAL) != signal.SIG_DFL
    if taken or libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)):
        return False
    faulthandler.register(_SIGNAL, file=2, chain=True)  # for good: threads' timers may overlap
    stack.callback(libc.timer_delete, timer)
    once = (ctypes.c_long * 4)(0, 0, int(seconds), int(seconds % 1 * 1e9))  # struct itimerspec
    return not libc.timer_settime(timer, 0, once, None)
