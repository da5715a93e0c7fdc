"""The core's requests, as operations that the engine can wait for and look into.

These are views: each keeps nothing but its request, and is only made when a call needs Python.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._base.constants import ANY_SOURCE, ERR_NO_MEM
from .._base.deadline import Deadline
from .._base.errors import MPIError
from .._core import codes
from .._core.active import Request
from .._core.frames import RTS_LIMIT
from .context_state import ContextState
from .operations import Operation
from .peers import Peer
from .signature import Signature, Topic


class Transfer(Operation):
    """Any request of the core."""

    def __init__(self, request: Request, context: ContextState | None = None) -> None:
        self.request = request
        self.context: ContextState = context or request.context.owner

    @property
    def done(self) -> bool:  # type: ignore[override]
        return self.request.done

    @property
    def cancelled(self) -> bool:  # type: ignore[override]
        return self.request.cancelled

    @property
    def error(self) -> BaseException | None:  # type: ignore[override]
        fault = self.request.fault
        return self.request.error if fault == codes.NO_FAULT else self._error_for(fault)

    def _error_for(self, fault: int) -> BaseException:
        table, request = self.context.table, self.request
        if fault == codes.CLOSED:
            assert table.progress.broken is not None
            return table.progress.broken()
        if fault == codes.NO_MEMORY:
            nbytes = matched[2] if (matched := request.matched) else request.nbytes
            return MemoryError(f"there is no memory for a message of {nbytes:,} bytes")
        receiver = table.peers.name(table.peers.by_number[request.peer])
        if fault == codes.PEER_NO_MEMORY:
            detail = f"{receiver} had no memory for a message of {request.nbytes:,} bytes"
            return MPIError(ERR_NO_MEM, f"{detail}, and raises MemoryError")
        return MPIError(
            ERR_NO_MEM,
            f"{RTS_LIMIT:,} sends to {receiver} are waiting for their receives, "
            "which is the limit; wait for some before you start more",
        )

    @property
    def peer(self) -> Peer | None:
        """The rank that a message names."""
        return self.context.table.peers.by_number.get(self.request.peer)

    def fail(self, error: BaseException) -> None:
        self.request.fail(error)

    def abandon(self, error: BaseException) -> None:
        self.request.fail(error)

    def listen(self, listener: Callable[[], object]) -> bool:
        return self.request.listen(listener)


class Send(Transfer):
    """A message that has not left yet."""

    def needs(self) -> list[Sequence[Peer]]:
        return [(peer,)] if (peer := self.peer) else []


class Receive(Transfer):
    """A receive or a probe."""

    @property
    def source(self) -> Peer | None:
        """The sender of the message that it has matched."""
        matched = self.request.matched
        return self.context.table.peers.by_number[matched[0]] if matched else None

    def needs(self) -> list[Sequence[Peer]]:
        if peer := self.source or self.peer:
            return [(peer,)]
        return [self.context.peers] if self.request.peer == ANY_SOURCE else []


class Call(Transfer):
    """A collective."""

    collective = True
    #: One deadline spans all the waits of a blocking call.
    deadline: Deadline | None = None

    @property
    def done(self) -> bool:  # type: ignore[override]
        """Whether it has ended, or needs its own thread to combine data."""
        request = self.request
        return request.done or (request.paused and request.thread != 0)

    @property
    def seq(self) -> int:
        """Its number on its context."""
        return self.request.tag

    @property
    def topic(self) -> Topic:
        """What other ranks know it by."""
        return self.context.id, self.seq

    @property
    def signature(self) -> Signature:
        """What the other ranks must agree with."""
        return Signature(*self.request.signature)

    def abandon(self, error: BaseException) -> None:
        """A collective is never dropped in silence: see `failure.collectives`."""

    def transfers(self) -> list[tuple[int, Peer, bool]]:
        """Return what `Request.transfers` does, with peers for their numbers."""
        peers = self.context.table.peers.by_number
        return [(kind, peers[number], tied) for kind, number, tied in self.request.transfers()]

    def needs(self) -> list[Sequence[Peer]]:
        return [] if self.request.halted else [(peer,) for _, peer, _ in self.transfers()]


_CLASSES = {codes.SEND: Send, codes.RECEIVE: Receive, codes.PROBE: Receive, codes.COLLECTIVE: Call}


def operation_of(request: Request) -> Transfer:
    """Return the view that suits a request."""
    return _CLASSES[request.kind](request)


def open_calls(context: ContextState) -> list[Call]:
    """Return a context's collectives that are under way."""
    return list(map(Call, context.open_collectives().values()))


def open_call(context: ContextState, seq: int) -> Call | None:
    """Return one of those by its number."""
    request = context.open_collectives().get(seq)
    return None if request is None else Call(request)


def label_of(leaf: Operation) -> str:
    """Return what reports call the communicator of an operation."""
    context: ContextState | None = getattr(leaf, "context", None)
    return context.label if context else "a communicator"
