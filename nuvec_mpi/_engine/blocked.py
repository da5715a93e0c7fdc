"""The calls that this rank's threads are blocked in."""

from __future__ import annotations

import sys
from _thread import get_ident
from collections.abc import Callable, Sequence
from itertools import count
from math import inf
from types import FrameType
from typing import Protocol

from .._base.deadline import Deadline
from .._base.errors import Fault
from .._base.rows import Row
from .._base.stacks import Stack, stack_of
from . import sites
from .operations import Operation
from .peers import Peer
from .transfers import Call

_numbers = count()

#: The rank that each blocked thread of this process waits as. A process may be several.
blocked_in: dict[int, Peer] = {}


class BlockedCall:
    """A call that has outlasted its brief wait. After a `final` one, nobody can wait again."""

    def __init__(self, operation: Operation, final: bool, frame: FrameType) -> None:
        self.operation = operation
        self.final = final
        self.number = next(_numbers)
        #: Set, under the lock, to end the wait with an error.
        self.verdict: Fault | None = None
        self.deadline = Deadline(inf)
        #: Whom it waited for when it was last reviewed.
        self.choices: list[Sequence[Peer]] = []
        self._frame = frame

    @property
    def name(self) -> str:
        """The MPI call that waits."""
        return sites.caller(self._frame)[0]

    @property
    def stack(self) -> Stack:
        """The program's line, and those that led to it."""
        return stack_of(self._frame)

    @property
    def site(self) -> str:
        """The same as a text, which tells calls from different places apart."""
        return " ".join(frame.place for frame in self.stack)

    @property
    def row(self) -> Row:
        """What a report says of it."""
        return Row.at(f"waiting in {self.name}", self.stack)

    def calls(self) -> list[Call]:
        """Return the collectives that this waits for."""
        return [leaf for leaf in self.operation.leaves() if isinstance(leaf, Call)]

    def needs(self) -> list[Sequence[Peer]]:
        """Return whom it waits for now: one rank of each sequence."""
        return [choice for leaf in self.operation.leaves() for choice in leaf.needs()]

    def is_over(self) -> bool:
        """Return whether the thread is about to go on."""
        return self.operation.done or self.verdict is not None


class TaskWaits(Protocol):
    """The waits of asyncio tasks: see `awaiting.py`."""

    def by_thread(self) -> dict[int, list[BlockedCall]]: ...


class BlockedCalls:
    """One engine's. Each thread adds and removes its own, without the lock."""

    def __init__(self) -> None:
        self.by_thread: dict[int, BlockedCall] = {}
        #: Set at the first long `await`. A thread that only awaits is never in `by_thread`.
        self.tasks: TaskWaits | None = None
        #: The thread that reports speak of when none is blocked.
        self.home = get_ident()
        #: The ranks that a timeout has just blamed. They are why this rank is late, in turn.
        self.held_up_by: list[Peer] = []
        #: Returns the ranks whose first links this rank needs before its program can begin.
        self.not_joined: Callable[[], list[Peer]] = list
        #: The ranks that are alive but will send nothing, as one that has finished a test.
        self.idle_peers: set[Peer] = set()
        #: When a search for deadlocks last took these calls in, or was asked to.
        self.searched_at = -inf
        #: The headline of the stall that this rank is in, once that has had its notice.
        self.stall: str | None = None
        #: Hears of each wait that lasts: with True at each review, and with False at its end.
        self.observer: Callable[[BlockedCall, bool], None] = lambda wait, ongoing: None

    def __bool__(self) -> bool:
        return bool(self.by_thread or (self.tasks and self.tasks.by_thread()))

    def threads(self) -> dict[int, list[BlockedCall]]:
        """Return what each thread waits for: a blocked call, or the awaits of an idle loop."""
        blocked = {thread: [call] for thread, call in dict(self.by_thread).items()}
        return self.tasks.by_thread() | blocked if self.tasks else blocked

    def all(self) -> list[BlockedCall]:
        """Return the calls that are blocked now, and those awaits."""
        if sys.is_finalizing():  # the other threads are gone, and their frames with them
            return [call for thread, call in self.by_thread.items() if thread == get_ident()]
        return [call for calls in self.threads().values() for call in calls]
