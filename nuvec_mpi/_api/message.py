"""Messages that a matched probe has taken out of matching."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._base.constants import ANY_SOURCE, ANY_TAG, ERR_REQUEST, PROC_NULL
from .._data.specs import single
from . import messaging
from .comm.base import CommBase, CommState, self_state
from .handle import Handle, expect, predefine
from .messaging import PendingReceive
from .request.request import DONE, Request
from .status import Status

if TYPE_CHECKING:
    from typing_extensions import Self

    from .._protocol.operations import Envelope
    from .comm.comm import Comm
    from .typing import BufSpec

__all__ = ["MESSAGE_NO_PROC", "MESSAGE_NULL", "Message"]


class Matched:
    """An envelope and its communicator, or neither for a message from PROC_NULL."""

    def __init__(self, found: tuple[CommState, Envelope] | None = None) -> None:
        self.found = found


_NO_PROC = Matched()


class Message(Handle[Matched]):
    """A message that only this handle can receive."""

    __slots__ = ()
    _null_error = ERR_REQUEST

    def __new__(cls, message: Message | None = None) -> Self:
        return super().__new__(cls, message)

    def _dispose(self) -> None:
        Message.irecv(self)

    @classmethod
    def _match(
        cls, comm: CommBase, source: int, tag: int, status: Status | None, blocking: bool
    ) -> Any:
        state = expect(comm, CommBase)._live()
        if source == PROC_NULL:
            messaging.conclude(state, DONE, status)
            return cls._of(_NO_PROC)
        envelope = messaging.probe(state, source, tag, status, True, blocking)
        return None if envelope is None else cls._of(Matched((state, envelope)))

    def _start(self, buf: BufSpec | None, as_object: bool) -> Request:
        found = self._live().found
        if found is None:
            pending = PendingReceive(self_state(), DONE)
        else:
            region = None if as_object else single(buf, True)
            pending = PendingReceive(found[0], messaging.receive_matched(*found, region))
        self._nullify()
        return Request._of(pending)

    @classmethod
    def Probe(
        cls, comm: Comm, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Self:
        """Block until a message fits, and take it."""
        return cls._match(comm, source, tag, status, True)  # type: ignore[no-any-return]

    @classmethod
    def Iprobe(
        cls, comm: Comm, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Self | None:
        """Take a message that fits, or return None."""
        return cls._match(comm, source, tag, status, False)  # type: ignore[no-any-return]

    def Recv(self, buf: BufSpec, status: Status | None = None) -> None:
        """Receive the message into a buffer."""
        self._start(buf, False).Wait(status)

    def Irecv(self, buf: BufSpec) -> Request:
        """Start to receive the message into a buffer."""
        return self._start(buf, False)

    @classmethod
    def probe(
        cls, comm: Comm, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Self:
        """Block until a message fits, and take it."""
        return cls._match(comm, source, tag, status, True)  # type: ignore[no-any-return]

    @classmethod
    def iprobe(
        cls, comm: Comm, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Self | None:
        """Take a message that fits, or return None."""
        return cls._match(comm, source, tag, status, False)  # type: ignore[no-any-return]

    def recv(self, status: Status | None = None) -> Any:
        """Return the object in the message."""
        return self._start(None, True).wait(status)

    def irecv(self) -> Request:
        """Start to receive the object in the message."""
        return self._start(None, True)


MESSAGE_NULL = predefine(Message(), "MESSAGE_NULL")
MESSAGE_NO_PROC = predefine(Message._of(_NO_PROC), "MESSAGE_NO_PROC")
