"""Messages that a matched probe has taken out of matching."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._base.constants import ANY_SOURCE, ANY_TAG, ERR_REQUEST, PROC_NULL
from .._core import active
from .._core.codes import NONBLOCKING
from .comm.base import CommBase, self_state
from .handle import Handle, expect, predefine
from .request.request import Request
from .status import Status

if TYPE_CHECKING:
    from typing_extensions import Self

    from .comm.comm import Comm
    from .typing import BufSpec

__all__ = ["MESSAGE_NO_PROC", "MESSAGE_NULL", "Message"]


class Matched:
    """The probe that has claimed a message, or None for a message from PROC_NULL."""

    def __init__(self, probe: active.Request | None = None) -> None:
        self.probe = probe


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
        found = expect(comm, CommBase)._live().core.probe(source, tag, status, True, blocking)
        if isinstance(found, bool):
            return cls._of(_NO_PROC) if found else None
        return cls._of(Matched(found))

    def _start(self, buf: BufSpec | None, as_object: bool) -> Request:
        probe = self._live().probe
        request: Request
        if probe is None:
            request = self_state().core.receive_payload(PROC_NULL, ANY_TAG, None, NONBLOCKING)
        else:
            request = Request._of(probe.receive(buf, not as_object))
        self._nullify()
        return request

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
