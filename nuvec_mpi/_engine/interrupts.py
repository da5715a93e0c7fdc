"""Where Ctrl-C lands: never amid the engine's bookkeeping, and ahead of the errors it causes."""

from __future__ import annotations

import _thread
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from types import CodeType, FrameType
from typing import Any, TypeVar
from weakref import WeakSet

from .._base.errors import MPIError, RankFailedError

F = TypeVar("F", bound=Callable[..., Any])

_RETRY = 0.001
#: Seconds by which one Ctrl-C may reach this rank later than it reached another.
_LAG = 0.3

_locks: WeakSet[Any] = WeakSet()
_sheltered: set[CodeType] = set()
_main_thread: int | None = None
#: A Ctrl-C has been put off, and is yet to be raised.
_owed = False
#: Another rank's Ctrl-C has turned out to be its own alone.
_spared = False
_raised_at = -inf


def defer_under(lock: _thread.RLock) -> None:
    """From now on, raise KeyboardInterrupt only while the main thread doesn't hold `lock`.

    A handler of the program's own is left alone. If that raises under the lock, the
    engine marks itself broken instead.
    """
    global _main_thread
    _locks.add(lock)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with suppress(ValueError):  # only the main thread may, and only it is ever interrupted
            signal.signal(signal.SIGINT, _on_interrupt)
            _main_thread = _thread.get_ident()


def sheltered(function: F) -> F:
    """Keep Ctrl-C out of a function's own lines, though not out of what it calls.

    This is for bookkeeping outside the lock. Those lines must never block.
    """
    _sheltered.add(function.__code__)
    return function


def give_way(error: MPIError) -> None:
    """Let a Ctrl-C that is on its way here be raised instead of `error`.

    The rank that is interrupted first fails the call on the others. If they raised that,
    the `except KeyboardInterrupt` with which a program saves its work would not run there.
    """
    global _owed, _spared
    if _thread.get_ident() != _main_thread or _is_locked():
        return
    if _owed or (not _spared and _follows_an_interrupt(error)):
        time.sleep(_LAG)
        _owed, _spared = False, True


def seconds_since_raised() -> float:
    """Return how long ago Ctrl-C last raised KeyboardInterrupt here."""
    return time.monotonic() - _raised_at


def _follows_an_interrupt(error: BaseException | None) -> bool:
    return isinstance(error, RankFailedError) and any(
        cause in str(error) for cause in ("KeyboardInterrupt", "SIGINT")
    )


def _is_locked() -> bool:
    return any(lock._is_owned() for lock in _locks)


def _on_interrupt(number: int, frame: FrameType | None) -> None:
    global _owed, _spared, _raised_at
    if _is_locked() or (frame is not None and frame.f_code in _sheltered):
        # Trying again costs the usual path nothing, unlike a flag that every release checks.
        with suppress(RuntimeError):  # no thread can start while Python exits
            _thread.start_new_thread(_interrupt_again, (_thread.get_ident(),))
            _owed = True
            return
    _owed = _spared = False
    _raised_at = time.monotonic()
    if _follows_an_interrupt(sys.exc_info()[1]):
        raise KeyboardInterrupt from None
    raise KeyboardInterrupt


def _interrupt_again(thread: int) -> None:
    time.sleep(_RETRY)
    signal.pthread_kill(thread, signal.SIGINT)
