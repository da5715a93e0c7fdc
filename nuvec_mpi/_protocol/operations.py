"""Things that a rank can wait for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._data.pickling import Payload
    from .._data.region import Region
    from .frames import Header
    from .peer import Peer

_is_done = attrgetter("done")


class Operation:
    """Something that completes later. Only the holder of the engine's lock changes it."""

    done = False
    cancelled = False
    #: It isn't a `Call`, but needs every member of a context as one does.
    collective = False
    error: BaseException | None = None
    parent: Operation | None = None

    def finish(self) -> None:
        """Mark this as done and tell whatever it is a part of."""
        self.done = True
        parent = self.parent
        if parent is not None:
            self.parent = None
            parent.child_done(self)

    def child_done(self, child: Any) -> None:
        """Take note that an operation whose parent this is has finished."""

    def leaves(self) -> Iterator[Operation]:
        """Yield the unfinished operations that this one comes down to."""
        if not self.done:
            yield self

    def needs(self) -> list[Sequence[Peer]]:
        """Return who must act for a leaf to finish: one peer from each sequence."""
        return []


class Send(Operation):
    """A message that has not left yet."""

    #: The number of its offer, if it made one.
    number = 0
    #: Nobody waits for it, or cares whether it arrives.
    abandoned = False

    def __init__(self, peer: Peer, header: Header, parts: list[memoryview]) -> None:
        self.peer = peer
        self.header = header
        self.parts = parts

    def needs(self) -> list[Sequence[Peer]]:
        return [(self.peer,)]


class Envelope:
    """A message that has arrived, or has been offered, before its receive."""

    __slots__ = ("claimed", "header", "nbytes", "offer", "payload", "peer", "send", "serial")

    def __init__(self, peer: Peer, header: Header, nbytes: int, payload: Payload) -> None:
        self.peer = peer
        self.header = header
        self.nbytes = nbytes
        self.payload = payload
        #: Number, generation, whether it has parts, and each part's address and size.
        self.offer: tuple[int, int, bool, list[tuple[int, int]]] | None = None
        #: A synchronous send from this rank to itself, which finishes on the match.
        self.send: Send | None = None
        #: A matched probe has taken it, so its sender can no longer retract it.
        self.claimed = False
        self.serial = 0


class Receive(Operation):
    """A wish for one message from `peer`, or, if that is None, from any of `senders`.

    The payload goes into `into`, or through a copy into `region`. With neither, it is left
    in `payload`. What doesn't fit is dropped; `nbytes` is the size as sent.
    """

    senders: Sequence[Peer] = ()
    serial = 0
    #: Set on the match.
    source: Peer | None = None
    header: Header
    nbytes = 0
    payload: Payload = b""

    def __init__(
        self,
        context: int,
        peer: Peer | None,
        tag: int,
        into: memoryview | None = None,
        region: Region | None = None,
    ) -> None:
        self.context = context
        self.peer = peer
        self.tag = tag
        self.into = into
        self.region = region

    def needs(self) -> list[Sequence[Peer]]:
        peer = self.source or self.peer
        return [self.senders if peer is None else (peer,)]


class Probe(Receive):
    """A wish to see a message's envelope; with `claim`, to take it out of matching too."""

    claim = False
    envelope: Envelope


class AllOf(Operation):
    """Done when all of its operations are, or one of them has failed."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self.operations = operations
        self._first_open = 0

    @property
    def done(self) -> bool:  # type: ignore[override]
        # Threads read this without the lock, so each counts for itself. A stale note is harmless.
        at, operations = self._first_open, self.operations
        while at < len(operations) and operations[at].done:
            self._first_open = at = at + 1
        return at == len(operations) or self.error is not None

    def leaves(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield from operation.leaves()


class AnyOf(AllOf):
    """Done when one of its operations is."""

    @property
    def done(self) -> bool:  # type: ignore[override]
        return any(map(_is_done, self.operations))
