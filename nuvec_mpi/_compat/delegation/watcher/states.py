"""What watchers tell each other of ranks. Ranks in the same state have equal values."""

from __future__ import annotations

from enum import Enum

from ...._base.rows import Row
from ...._base.startup import NamedTuple


class Phase(Enum):
    """How far a rank has got."""

    RUNNING = "it may call MPI"
    STOPPED = "a signal or a debugger has stopped it"
    FINISHED = "it is in MPI_Finalize or past that, or its program has ended without"
    DEAD = "its process has ended without a word"
    ABORTING = "it is ending the job, and says why itself"


class Transfer(NamedTuple):
    """One thing that a call or a request waits for: see `TransferRecord`."""

    kind: int
    context: int
    peer: int
    tag: int
    bytes: int


class Wait(NamedTuple):
    """A thread in an MPI call, or in a loop that polls."""

    name: str
    transfers: tuple[Transfer, ...]
    #: Whether it needs all of its transfers, and not just one.
    needs_all: bool = True
    polls: bool = False
    #: Its deadline in seconds, if that has passed.
    expired: float = 0.0


class RankState(NamedTuple):
    """What is read of a rank without its help."""

    phase: Phase
    waits: tuple[Wait, ...] = ()
    #: For how long no call has returned; and for how much of that no thread has computed.
    seconds: float = 0.0
    idle_seconds: float = 0.0
    #: If it has ended: the rest of a sentence that says how, its exit code, and when it died.
    farewell: str = ""
    code: int = 0
    died_at: float = 0.0

    @property
    def has_ended(self) -> bool:
        """Whether it will start nothing more."""
        return self.phase in (Phase.FINISHED, Phase.DEAD) and not self.waits


class Member(NamedTuple):
    """A rank's part in a context."""

    context: int
    #: Its rank there, less its rank in the world.
    offset: int
    size: int
    #: How many collectives it has made, and whether one has returned an error.
    seq: int
    failed: bool
    label: str
    #: On an intercommunicator: the numbers of the other group.
    remote: tuple[int, int] = (0, 0)


class Traffic(NamedTuple):
    """A rank's messages on some contexts. Each peer is given less the rank's own number there."""

    #: The context, the peer, the latest tag, and how many messages were sent and received.
    channels: tuple[tuple[int, int, int, int, int], ...]
    #: The context, the source or None for any, and the tag, of each receive that is open.
    receives: tuple[tuple[int, int | None, int], ...]
    #: Whether these tell all.
    complete: bool


class Description(NamedTuple):
    """What a report says of a rank, for which its Python has been asked."""

    row: Row
    #: Whether a thread does the program's work; or else, the threads that might yet.
    at_work: bool = False
    doubts: tuple[str, ...] = ()
    #: The rest of a sentence about the last collective that raised.
    raised: str = ""


class Progress(NamedTuple):
    """How far some members of a context have got in its collectives."""

    size: int
    members: int
    least: int
    most: int
    #: Whether they will make no more, and none has failed.
    closed: bool

    def joined(self, other: Progress | None) -> Progress:
        """Return the progress of both groups together."""
        if other is None:
            return self
        least, most = min(self.least, other.least), max(self.most, other.most)
        members, closed = self.members + other.members, self.closed and other.closed
        return Progress(self.size, members, least, most, closed)


class Sums(NamedTuple):
    """The sums of a `ContextRecord` after `point` collectives. `balance` is that of `members`."""

    context: int
    point: int
    calls: int
    elements: int
    balance: int
    members: int


class Pulse(NamedTuple):
    """What the leader hears of a host several times a second."""

    progress: tuple[tuple[int, Progress], ...]
    #: A rank has waited for a while. A deadline has passed, or a rank has died.
    waiting: bool
    urgent: bool
    #: A rank ends the job. A rank awaits the comparison of calls.
    aborting: bool
    consulting: bool
    #: All ranks have made their last calls. All have finalized or exited. All have exited.
    finalizing: bool
    finalized: bool
    gone: bool
