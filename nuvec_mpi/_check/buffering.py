"""Finds the sends that get through only because they are buffered, and those never received.

A send that would be buffered waits for its receive instead, as MPI allows. If the search for
deadlocks proves that it would wait for ever, it is let go. That is an error once its message is
received after all. If the message never is, that is what the summary says.
"""

from __future__ import annotations

from math import inf
from time import monotonic

from .._base.deadline import block_timeout
from .._core import active
from .._core.codes import CLOSED, NONBLOCKING
from .._core.frames import EAGER_LIMIT
from .._data.predefined import BYTE
from .._data.region import Region
from .._engine.context import Context
from .._engine.operations import Operation
from .._engine.transfers import Send
from . import findings
from .findings import Site

#: Seconds after which a send is let go with no proof, so that the checker causes no hang.
_PATIENCE = 10.0
#: With more unreceived messages than this, further ones are sent as usual.
_MOST_OPEN = 20_000
_UNRECEIVED = "A message was never received."

STANDARD, BUFFERED, SYNCHRONOUS = range(3)


class _Ledger:
    """The sends that may be open, and how many there may be before the others are dropped."""

    def __init__(self) -> None:
        self.sends: dict[Send, Site] = {}
        self.limit = 0


_LEDGER = _Ledger()
#: The sends that have been let go for a deadlock, with the table that shows it.
let_go: dict[HeldSend, str] = {}


class HeldSend(Send):
    """A send from a copy, which is done when it is received or let go, and never fails."""

    gives_way = True
    error = None

    def __init__(self, request: active.Request, site: Site, waits: bool) -> None:
        super().__init__(request)
        self.site = site
        self._waits = waits
        self._expiry = inf

    @property
    def done(self) -> bool:  # type: ignore[override]
        if not self._waits or self.request.done:
            return True
        engine = self.request.context.owner.engine
        if self._expiry == inf:
            timeout = block_timeout() or engine.settings.timeout or inf
            self._expiry = monotonic() + min(_PATIENCE, timeout / 2)
        if monotonic() > self._expiry:
            self._waits, self.site.buffers = False, True
        return not self._waits or self.peer in engine.exits.known

    def fail(self, error: BaseException) -> None:
        self._waits = False

    def give_way(self, table: str) -> None:
        self._waits, self.site.buffers = False, True
        let_go[self] = table


def copy_of(region: Region) -> Region:
    """Return a region for the same message, which no write to the memory changes."""
    copy = Region(region.detached(), region.nbytes, BYTE, region.order)
    copy.element = region.element
    return copy


def start_send(
    site: Site, context: Context, region: Region, dest: int, tag: int, mode: int
) -> Operation:
    """Start a send whose arguments are right, and return what to wait for."""
    is_buffered = mode == BUFFERED or (
        mode == STANDARD
        and (region.nbytes <= EAGER_LIMIT or context.peers[dest] is context.engine.me)
    )
    if is_buffered:
        region = copy_of(region)
    ledger = _LEDGER
    if len(ledger.sends) >= ledger.limit:
        for send in list(ledger.sends):
            if send.request.done and send.request.fault != CLOSED:
                ledger.sends.pop(send, None)
        ledger.limit = 2 * len(ledger.sends) + 64
    synchronous = not is_buffered or len(ledger.sends) < _MOST_OPEN
    handle: object = context.core.send(region, dest, tag, synchronous, NONBLOCKING)
    request: active.Request = handle._state  # type: ignore[attr-defined]
    waits = mode == STANDARD and not site.buffers
    send = HeldSend(request, site, waits) if is_buffered else Send(request)
    ledger.sends[send] = site
    return send


def check_let_go() -> None:
    """Raise if a message has been received whose send could not have waited for that."""
    for send in [send for send in list(let_go) if send.request.done]:
        request, table = send.request, let_go.pop(send, None)
        if table and not (request.error is not None or request.fault or request.cancelled):
            for other in [other for other in list(let_go) if other.site is send.site]:
                let_go.pop(other, None)
            raise findings.error(
                f"{send.site.row.text} got through only because its message was buffered. "
                "Without that, this is a deadlock:",
                table,
                "Post the receive first with Irecv, or use Sendrecv, or Bsend.",
            )


def warn_of_unreceived() -> None:
    """At exit, add the messages that no receive has matched to the summary."""
    sends, _LEDGER.sends = _LEDGER.sends, {}
    for send, site in sends.items():
        request = send.request
        is_open = not request.done or request.fault == CLOSED
        if is_open and not request.context.owner.engine.exits.dead([send.peer]):
            findings.warn(_UNRECEIVED, site)
