"""What is learned about a traced call while it runs."""

from __future__ import annotations

import threading
from itertools import count
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._core.active import Request
    from .._engine.operations import Operation

#: A context's id, a sequence number and the number of members.
CollectiveKey = tuple[int, int, int]


class CallNotes:
    """What the lower layers have seen of the call that a thread is making."""

    def __init__(self) -> None:
        self.pickled: list[int] = []
        self.unpickled = 0
        #: The size of the message of each receive that it has ended.
        self.arrived: dict[Request, int] = {}
        #: The core's requests that were not done when it started them or began to wait.
        self.open: set[Request] = set()
        #: That of the last of those to finish.
        self.finish_order = 0
        #: What was unfinished at the start of each wait in Python that still goes on.
        self.waits: list[list[Operation]] = []
        self.awaited = -1
        #: The collective that it has waited for, and one that it has begun, which may be on
        #: another context than its handle's.
        self.collective: CollectiveKey | None = None
        self.begun: CollectiveKey | None = None

    @property
    def received(self) -> int:
        """The bytes that it has received: as messages, or else as the objects of a collective."""
        return sum(self.arrived.values()) or self.unpickled


class TracedThread(threading.local):
    """A thread's number in the trace, and the notes of the call that it is in."""

    _numbers = count()
    notes: CallNotes | None = None

    def __init__(self) -> None:
        self.number = next(self._numbers)
