"""What this rank's threads poll for in vain.

The core only counts polls, so that they stay quick. When no message has moved for a while, it is
asked to show a sample of them: see `diagnosis/activity.py`.
"""

from __future__ import annotations

from time import monotonic

from .._base.rows import Row
from .._base.stacks import Stack
from .peers import PeerId

#: A program that fetches more bytes than these from a window is reading, and not polling.
_LONGEST_FLAG = 64


class Poller:
    """A thread that has polled since the last message moved."""

    def __init__(self, seen_at: float) -> None:
        #: What would end each of its polls: somebody from each of some choices must act.
        self.ways: set[tuple[tuple[PeerId, ...], ...]] = set()
        #: The first call with which it polled, and sentences that may say why that is in vain.
        self.call = ""
        self.stack: Stack = ()
        self.hints: list[str] = []
        #: When it was first and last seen to poll, and the longest time for which it was not.
        self.began = monotonic()
        self.seen_at = seen_at
        self.longest_gap = 0.0

    @property
    def row(self) -> Row:
        """How a report shows it."""
        return Row.at(f"polling with {self.call}" if self.call else "polling", self.stack)


class Polls:
    """One engine's. The counts need no lock, since one that is lost does no harm."""

    def __init__(self) -> None:
        self.by_thread: dict[int, Poller] = {}
        #: Those of them that are taken to wait, since they still poll and do nothing else.
        self.waiting: dict[int, Poller] = {}
        #: How many polls Python has looked at.
        self.reviewed = 0
        #: How many messages windows have sent and received, which a poll of a window may take.
        self.window_messages = 0
        #: How many accesses that Python has made to windows have stored or found something new.
        self.window_news = 0
        self._fetched = b""

    def note_access(self, fetched: bytes | memoryview = b"") -> None:
        """Count an access to a window, unless it has only fetched what the last one did."""
        flag = bytes(fetched) if len(fetched) <= _LONGEST_FLAG else b""
        if not flag or flag != self._fetched:
            self._fetched = flag
            self.window_news += 1
