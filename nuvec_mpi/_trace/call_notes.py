"""What is learned about a traced call while it runs."""

from __future__ import annotations

import threading
from itertools import count


class CallNotes:
    """What the lower layers have seen of the call that a thread is making."""

    __slots__ = ("awaited", "begun", "collective", "pickled", "received")

    def __init__(self) -> None:
        self.pickled: list[int] = []
        self.received = 0
        self.awaited = -1
        #: The collective that it has waited for, and one that it has begun on another context
        #: than its handle's. Each is a context's id, a sequence number and a size.
        self.collective: tuple[int, int, int] | None = None
        self.begun: tuple[int, int, int] | None = None


class TracedThread(threading.local):
    """A thread's number in the trace, and the notes of the call that it is in."""

    _numbers = count()
    notes: CallNotes | None = None

    def __init__(self) -> None:
        self.number = next(self._numbers)
