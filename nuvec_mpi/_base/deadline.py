"""The one mechanism that bounds every wait."""

from __future__ import annotations

import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic

#: The longest that a waiter sleeps before it looks at its deadline again.
NAP = 0.25
#: A longer gap between two looks means that the process was suspended, or the GIL was taken.
_SUSPENDED = 1.0
_THIS_THREAD = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)

_override: ContextVar[float | None] = ContextVar("nuvec_mpi.timeout", default=None)


def _count_sleeps() -> int:
    return resource.getrusage(_THIS_THREAD).ru_nvcsw


class Deadline:
    """A time budget that spans every step of one operation.

    It counts only time in which the process could run, so a job that is suspended
    and resumed does not time out. For that, a waiter sleeps at most `nap()` at a time.
    """

    __slots__ = ("_looked", "_sleeps", "elapsed", "seconds")

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.elapsed = 0.0
        self._looked = monotonic()
        self._sleeps = _count_sleeps()

    def remaining(self) -> float:
        """Return the seconds left, never less than zero."""
        now = monotonic()
        gap = now - self._looked
        sleeps, self._sleeps = self._sleeps, _count_sleeps()
        if gap >= _SUSPENDED:
            # A thread that awaits the GIL wakes at each switch interval. A suspended one doesn't.
            awake = max(self._sleeps - sleeps, 0) * sys.getswitchinterval()
            gap = gap if 2 * awake > gap else NAP + awake
        self._looked = now
        self.elapsed += gap
        return max(self.seconds - self.elapsed, 0.0)

    def expired(self) -> bool:
        """Return whether the budget is spent."""
        return self.remaining() == 0.0

    def nap(self) -> float:
        """Return how many seconds the waiter may sleep now."""
        return min(self.remaining(), NAP)

    def hold(self) -> None:
        """Leave the time since the last look uncounted."""
        self._looked = monotonic()


def checked_seconds(seconds: object) -> float:
    """Return a caller's timeout as a float, or say what is wrong with it."""
    if isinstance(seconds, bool) or not hasattr(seconds, "__float__"):
        raise TypeError(f"a timeout is a number of seconds, not {seconds!r}")
    value = float(seconds)
    if not value > 0:
        raise ValueError(f"a timeout must be above 0 seconds (inf for none), not {seconds!r}")
    return value


@contextmanager
def timeout(seconds: float) -> Iterator[None]:
    """Give each wait in this block, in this thread, at most `seconds`."""
    token = _override.set(checked_seconds(seconds))
    try:
        yield
    finally:
        _override.reset(token)


#: Return the seconds of the innermost `timeout` block, or None outside of one.
block_timeout = _override.get
