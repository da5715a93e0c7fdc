"""A lock under which the program's signal handlers and the garbage collector don't run.

Either could call MPI, or raise, while our state is half changed. Python has no way to mask
signals, since any thread may take one and the main thread then runs its handler. So the main
thread swaps each handler for one that only takes a note, and swaps them back afterwards.
Outside such a section nothing of ours is installed, which asyncio's Ctrl-C depends on.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps each result in an enum, slowly
import gc
import os
import sys
from _thread import RLock, get_ident
from collections.abc import Callable
from types import FrameType
from typing import Any

_NUMBERS = sorted(_signal.valid_signals())
_get_handler = _signal.getsignal


class _Signals:
    """Keeps the handlers from running in the main thread, for as long as `depth` is above 0."""

    def __init__(self) -> None:
        self.set_handler: Callable[[int, Any], Any] = _signal.signal
        self.depth = 0
        self._note = self._take_note
        self._seen: list[Any] = []
        self._handled: list[int] = []
        self._swapped: dict[int, Any] = {}
        self._arrived: dict[int, bool] = {}

    def hold(self) -> None:
        """Begin a section. If a handler raises here, it has not begun."""
        if not self.depth:
            handlers = list(map(_get_handler, _NUMBERS))
            if handlers != self._seen:
                pairs = zip(_NUMBERS, handlers, strict=True)
                self._handled = [number for number, handler in pairs if callable(handler)]
                self._seen = handlers
            try:
                # Until the last swap a handler can still run, call MPI, and so undo the others.
                while self._swap():
                    pass
            except BaseException:
                self._restore()
                raise
        self.depth += 1

    def _swap(self) -> bool:
        swapped = False
        for number in self._handled:
            handler = _get_handler(number)
            if handler is not self._note and callable(handler):
                self._swapped[number] = handler
                self.set_handler(number, self._note)
                self._swapped[number] = handler
                swapped = True
        return swapped

    def release(self) -> None:
        """End a section, and after the outermost, run the handlers of the signals that came."""
        self.depth -= 1
        if not self.depth:
            self._restore()

    def _take_note(self, number: int, frame: FrameType | None) -> None:
        self._arrived[number] = True

    def _restore(self) -> None:
        try:
            for number, handler in self._swapped.copy().items():
                if _get_handler(number) is self._note:
                    self.set_handler(number, handler)
                self._swapped.pop(number, None)
            for number in self._arrived.copy():
                if self._arrived.pop(number, False) and callable(handler := _get_handler(number)):
                    handler(number, sys._getframe())
        finally:
            if self._swapped or self._arrived:  # a handler has raised
                self._restore()


SIGNALS = _Signals()
#: Whether each thread that has asked is the main one. No other ever gets the main one's number.
_is_main: dict[int, bool] = {}
os.register_at_fork(after_in_child=_is_main.clear)


def in_main_thread() -> bool:
    """Return whether this is the thread that runs signal handlers."""
    try:
        return _is_main[get_ident()]
    except KeyError:
        pass
    # Python refuses other threads before the kernel can refuse this signal.
    is_main = True
    try:
        _signal.signal(_signal.SIGKILL, _signal.SIG_DFL)
    except (ValueError, OSError) as refusal:
        is_main = isinstance(refusal, OSError)
    return _is_main.setdefault(get_ident(), is_main)


class SignalsHeld:
    """A section that no signal handler interrupts. It excludes no other thread."""

    __slots__ = ()

    def __enter__(self) -> None:
        if in_main_thread():
            SIGNALS.hold()

    def __exit__(self, *raised: object) -> None:
        if in_main_thread():
            SIGNALS.release()


class Guard:
    """A reentrant lock. Never hold it across a sleep, pickling or the program's code."""

    __slots__ = ("_collecting", "_depth", "_held_signals", "_lock", "_owner")

    def __init__(self) -> None:
        self._lock = RLock()
        self._owner = self._depth = 0
        self._collecting = self._held_signals = False

    def __enter__(self) -> None:
        thread = get_ident()
        if self._owner == thread:
            self._depth += 1
            return
        if main := in_main_thread():
            SIGNALS.hold()
        self._lock.acquire()
        self._collecting = gc.isenabled()
        if self._collecting:
            gc.disable()
        self._owner, self._depth, self._held_signals = thread, 1, main

    def __exit__(self, *raised: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        main, self._owner = self._held_signals, 0
        if self._collecting:
            gc.enable()
        self._lock.release()
        if main:
            SIGNALS.release()

    def is_held(self) -> bool:
        """Return whether this thread holds the lock."""
        return self._owner == get_ident()

    def keep_from_others(self, seconds: float) -> None:
        """Wait for other threads to leave their sections, and let none begin another, ever."""
        self._lock.acquire(timeout=seconds)

    def reset_after_fork(self) -> None:
        """Take the lock away from a thread that the child doesn't have."""
        if not self.is_held():
            if self._owner and self._collecting:
                gc.enable()
            self._lock, self._owner, self._depth = RLock(), 0, 0
