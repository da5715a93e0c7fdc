"""Keeps Ctrl-C from landing between a system call and its bookkeeping."""

from __future__ import annotations

import _thread
import signal
import time
from contextlib import suppress
from types import FrameType
from typing import Any
from weakref import WeakSet

_RETRY = 0.001
_locks: WeakSet[Any] = WeakSet()


def defer_under(lock: _thread.RLock) -> None:
    """From now on, raise KeyboardInterrupt only while the main thread doesn't hold `lock`.

    A handler of the program's own is left alone. If that raises under the lock, the
    engine marks itself broken instead.
    """
    _locks.add(lock)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with suppress(ValueError):  # only the main thread may, and only it is ever interrupted
            signal.signal(signal.SIGINT, _on_interrupt)


def _on_interrupt(number: int, frame: FrameType | None) -> None:
    if not any(lock._is_owned() for lock in _locks):
        signal.default_int_handler(number, frame)
    # Trying again costs the usual path nothing, unlike a flag that every release checks.
    _thread.start_new_thread(_interrupt_again, (_thread.get_ident(),))


def _interrupt_again(thread: int) -> None:
    time.sleep(_RETRY)
    signal.pthread_kill(thread, signal.SIGINT)
