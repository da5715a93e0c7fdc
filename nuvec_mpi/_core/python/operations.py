"""Messages, and the operations that send and receive them. These are only data."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._base.constants import PROC_NULL
from ..._base.startup import NamedTuple
from ..codes import NO_FAULT, PROBE, RECEIVE, SEND
from ..frames import ORDER

if TYPE_CHECKING:
    from ..._data.pickling import Payload


class Head(NamedTuple):
    """All that is known of a message before its payload. `peer` is its sender."""

    peer: int
    flags: int
    element: int
    context: int
    tag: int
    call: int
    total: int
    nbytes: int

    @property
    def order(self) -> int:
        """The memory order of the array that was sent."""
        return self.flags & ORDER


def orders_differ(one: int, other: int) -> bool:
    """Return whether two memory orders are both known, and not the same."""
    return bool(one and other and one != other)


def flat(data: bytes | memoryview) -> memoryview:
    """Return contiguous memory as a view of its bytes."""
    view = memoryview(data)
    return view.cast("B") if view.nbytes else memoryview(bytearray())


def parts_of(payload: Payload | memoryview) -> list[memoryview]:
    """Return the parts of any payload."""
    return [flat(part) for part in payload] if isinstance(payload, list) else [flat(payload)]


def copy_into(target: memoryview, payload: Payload | memoryview) -> None:
    """Copy as much of a payload as fits."""
    for part in parts_of(payload):
        if count := min(len(part), len(target)):
            target[:count] = part[:count]
            target = target[count:]


class Operation:
    """One start of a request, or one transfer of a collective.

    The attributes that `Request` has too mean the same here.
    """

    kind: int
    context = 0
    peer = PROC_NULL
    tag = 0
    nbytes = 0
    element = 0
    order = 0
    done = cancelled = rendezvous = starved = scrambled = False
    fault = NO_FAULT
    matched: Head | None = None
    on_done: Callable[[Any], None] | None = None

    def finish(self, fault: int = NO_FAULT) -> None:
        """End it, and tell whoever waits for it. Only the first call counts."""
        if not self.done:
            self.done, self.fault = True, fault
            on_done, self.on_done = self.on_done, None
            self.let_go()
            if on_done is not None:
                on_done(self)

    def let_go(self) -> None:
        """Forget the memory that it was given."""


class Frame:
    """What is yet to be written of one frame, and the send that is complete when it has been."""

    __slots__ = ("begun", "parts", "send")

    def __init__(self, parts: list[memoryview], send: Send | None) -> None:
        self.parts = deque(filter(len, parts))
        self.send = send
        self.begun = False


class Send(Operation):
    """A message on its way out."""

    kind = SEND
    flags = call = total = 0
    #: The number of its RTS, if it has made one.
    number = 0
    retracting = False
    #: Its EAGER or DATA frame, while that is in the output.
    frame: Frame | None = None
    #: The message of a synchronous send to this rank itself.
    envelope: Envelope | None = None

    def __init__(
        self,
        peer: int,
        tag: int,
        payload: Payload | memoryview,
        element: int = 0,
        order: int = 0,
        synchronous: bool = False,
    ) -> None:
        self.peer = peer
        self.tag = tag
        self.parts = parts_of(payload) or [flat(b"")]  # an RTS has at least one span
        self.listed = isinstance(payload, list)
        self.nbytes = sum(map(len, self.parts))
        self.element = element
        self.order = order
        self.synchronous = synchronous

    def let_go(self) -> None:
        self.parts = []
        self.frame = self.envelope = None


class Receive(Operation):
    """A wish for one message. Without a buffer to go `into`, that is left in `payload`."""

    kind = RECEIVE
    serial = 0
    payload: Payload | memoryview = b""
    #: The buffer, while the receive is kept from writing to it.
    withheld: memoryview | None = None
    #: The message that it has matched, while the payload is to come, or that a probe has claimed.
    envelope: Envelope | None = None

    def __init__(
        self, peer: int, tag: int, into: memoryview | None = None, element: int = 0, order: int = 0
    ) -> None:
        self.peer = peer
        self.tag = tag
        self.into = into
        self.nbytes = -1 if into is None else len(into)
        self.element = element
        self.order = order

    def let_go(self) -> None:
        self.into = None


class Probe(Receive):
    """A wish to see a message's envelope; with `claim`, to take it out of matching too."""

    kind = PROBE

    def __init__(self, peer: int, tag: int, claim: bool) -> None:
        super().__init__(peer, tag)
        self.claim = claim


class Envelope:
    """A message at its receiver, from its first frame until a receive has its payload."""

    #: The credit to give back for it.
    cost = 0
    #: A probe has taken it, so its sender can no longer retract it.
    claimed = False
    #: A synchronous send from this rank to itself, which is complete on the match.
    send: Send | None = None

    # The rest is for a message that began with an RTS.
    number = 0
    sizes: tuple[int, ...] = ()
    #: A CTS has been sent.
    asked = False
    #: Where the rest of the DATA goes. What is `missing` beyond these is dropped.
    targets: deque[memoryview]
    missing = 0
    receive: Receive | None = None

    def __init__(self, head: Head, payload: Payload | memoryview | None) -> None:
        self.head = head
        #: Memory of its own, unless the DATA goes straight to a receive's buffer.
        self.payload = payload
        self.whole = payload is not None
