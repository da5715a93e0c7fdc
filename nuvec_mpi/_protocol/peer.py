"""Another rank, and the ordered stream of frames between it and us."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, Protocol

from .frames import WINDOW

if TYPE_CHECKING:
    from .operations import Envelope, Receive, Send

#: (job, rank in that job's world).
PeerId = tuple[str, int]

_BUFFERS_PER_WRITE = 512  # sendmsg takes at most 1,024
_BYTES_PER_WRITE = 1 << 30


class Card(NamedTuple):
    """What a rank tells the others about itself."""

    job: str
    rank: int
    host: str  # equal for ranks that share a kernel and its loopback
    hostname: str
    pid: int
    direct: bool  # whether collectives may leave the star
    addresses: tuple[tuple[str, int], ...]


class Link(Protocol):
    """A reliable stream of bytes that never blocks."""

    #: Whether `pull` may succeed.
    can_pull: bool

    def write(self, data: bytes) -> int:
        """Send what fits and return how much that was."""

    def write_many(self, parts: list[memoryview]) -> int:
        """Like `write`, for the concatenation of `parts`."""

    def read(self) -> bytes:
        """Return some of the bytes that have arrived, if any have."""

    def read_soon(self, limit: int) -> bytes:
        """Like `read`, but return at most `limit` bytes and poll briefly for them."""

    def read_into(self, view: memoryview) -> int:
        """Store bytes that have arrived and return how many."""

    def expose(self, parts: list[memoryview]) -> tuple[int, list[int]]:
        """Return a generation, and the address (or 0) at which the peer may `pull` each part."""

    def withdraw(self) -> None:
        """Start a new generation: nothing exposed so far can be pulled any more."""

    def pull(
        self, generation: int, spans: Sequence[tuple[int, int]], targets: list[memoryview]
    ) -> bool:
        """Fill each target from its span of the peer's memory, if that is possible."""


class Peer:
    """Our side of the conversation with one rank."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.id: PeerId = (card.job, card.rank)
        self.link: Link | None = None
        self.was_linked = False
        #: Bytes that the link had no room for, each with the send that ends with them.
        self.outbox: deque[tuple[memoryview, Send | None]] = deque()
        #: The start of a frame whose header is incomplete.
        self.partial = b""
        #: Where the rest of the current frame's body goes, what to do then, and for whom.
        self.landing: deque[memoryview] | None = None
        self.landed: Callable[[], None] | None = None
        self.lands_for: Receive | None = None
        #: Frames other than CONTROL. Equal counts on both sides mean that none is in flight.
        self.sent = 0
        self.received = 0
        self.credit = WINDOW
        self.owed = 0
        #: Rendezvous in progress, by the number of the offer.
        self.offers_out: dict[int, Send] = {}
        self.offers_in: dict[int, Envelope] = {}
        self.accepted: dict[int, tuple[Receive, list[memoryview]]] = {}

    def __repr__(self) -> str:
        return f"Peer{self.id}"

    def flush(self) -> bool:
        """Write as much of the outbox as the link takes. Return whether it took any."""
        link, outbox = self.link, self.outbox
        if link is None or not outbox:
            return False
        batch, room = [], _BYTES_PER_WRITE
        for view, _ in islice(outbox, _BUFFERS_PER_WRITE):
            batch.append(view[:room])
            room -= len(view)
            if room <= 0:
                break
        left = written = link.write_many(batch)
        while outbox:
            view, send = outbox[0]
            if left < len(view):
                outbox[0] = (view[left:], send)
                break
            left -= len(view)
            outbox.popleft()
            if send is not None:
                send.finish()
        return written > 0
