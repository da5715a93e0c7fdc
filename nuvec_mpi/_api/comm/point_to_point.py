"""A communicator's point-to-point calls."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from ..._base.constants import ANY_SOURCE, ANY_TAG, PROC_NULL
from ..._core.active import dump, load
from ..._core.codes import BLOCKING, NONBLOCKING, PERSISTENT
from ..._data.specs import single
from ..info import INFO_NULL, Info
from ..message import Message
from ..messaging import PendingExchange, exchange_objects, payload_for, send_buffered
from ..request.pending import Pending
from ..request.persistent import Prequest
from ..request.request import Request
from ..status import Status
from .base import CommBase

if TYPE_CHECKING:
    from ..typing import Buffer, BufSpec


class PointToPoint(CommBase):
    """Sends, receives and probes."""

    __slots__ = ()

    def Send(self, buf: BufSpec, dest: int, tag: int = 0) -> None:
        """Send a buffer. It may be reused when this returns."""
        (self._state or self._live()).entry.send(buf, dest, tag, False, BLOCKING)

    def Recv(
        self,
        buf: BufSpec,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        """Receive a message into a buffer."""
        (self._state or self._live()).entry.receive(buf, source, tag, status, BLOCKING)

    def Sendrecv(
        self,
        sendbuf: BufSpec,
        dest: int,
        sendtag: int = 0,
        recvbuf: BufSpec | None = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        """Send one buffer and receive into another, at the same time."""
        core = (self._state or self._live()).entry
        core.exchange(sendbuf, dest, sendtag, recvbuf, source, recvtag, status, BLOCKING)

    def Sendrecv_replace(
        self,
        buf: BufSpec,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        """Send a buffer, and receive into the same one."""
        core = (self._state or self._live()).entry
        core.exchange(buf, dest, sendtag, buf, source, recvtag, status, BLOCKING)

    def Isend(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Start to send a buffer."""
        return (self._state or self._live()).entry.send(buf, dest, tag, False, NONBLOCKING)

    def Irecv(self, buf: BufSpec, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        """Start to receive into a buffer."""
        return (self._state or self._live()).entry.receive(buf, source, tag, None, NONBLOCKING)

    def Isendrecv(
        self,
        sendbuf: BufSpec,
        dest: int,
        sendtag: int = 0,
        recvbuf: BufSpec | None = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:
        """Start a `Sendrecv`."""
        state = self._live()
        both = state.core.exchange(
            sendbuf, dest, sendtag, recvbuf, source, recvtag, None, NONBLOCKING
        )
        assert both is not None
        return Request._of(PendingExchange(state, *both))

    def Isendrecv_replace(
        self,
        buf: BufSpec,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:
        """Start a `Sendrecv_replace`."""
        return PointToPoint.Isendrecv(self, buf, dest, sendtag, buf, source, recvtag)

    def Probe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Literal[True]:
        """Block until a message fits, and leave it to be received."""
        (self._state or self._live()).entry.probe(source, tag, status, False, True)
        return True

    def Iprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> bool:
        """Return whether a message that fits is waiting."""
        return (self._state or self._live()).entry.probe(source, tag, status, False, False) is True

    def Mprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message:
        """Block until a message fits, and take it out of matching."""
        return Message._match(self, source, tag, status, True)  # type: ignore[no-any-return]

    def Improbe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message | None:
        """Take a message that fits out of matching, or return None."""
        return Message._match(self, source, tag, status, False)  # type: ignore[no-any-return]

    def Send_init(self, buf: BufSpec, dest: int, tag: int = 0) -> Prequest:
        """Set up a persistent send."""
        return (self._state or self._live()).entry.send(buf, dest, tag, False, PERSISTENT)

    def Recv_init(self, buf: BufSpec, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Prequest:
        """Set up a persistent receive."""
        return (self._state or self._live()).entry.receive(buf, source, tag, None, PERSISTENT)

    def Psend_init(
        self, buf: BufSpec, partitions: int, dest: int, tag: int = 0, info: Info = INFO_NULL
    ) -> Prequest:
        """Set up a send whose partitions become ready one by one."""
        from ..request.partitioned import send_init  # here, to keep start-up short

        return Prequest._of(send_init(self._live(), buf, partitions, dest, tag))

    def Precv_init(
        self,
        buf: BufSpec,
        partitions: int,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Set up the receive for a partitioned send."""
        from ..request.partitioned import receive_init  # here, to keep start-up short

        return Prequest._of(receive_init(self._live(), buf, partitions, source, tag))

    def Bsend(self, buf: BufSpec, dest: int, tag: int = 0) -> None:
        """Send a copy of a buffer, without waiting."""
        send_buffered(self._live(), buf, dest, tag, False)

    def Ssend(self, buf: BufSpec, dest: int, tag: int = 0) -> None:
        """Send a buffer, and block until its receive has started."""
        (self._state or self._live()).entry.send(buf, dest, tag, True, BLOCKING)

    def Rsend(self, buf: BufSpec, dest: int, tag: int = 0) -> None:
        """Send a buffer whose receive has started."""
        (self._state or self._live()).entry.send(buf, dest, tag, False, BLOCKING)

    def Ibsend(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Start a `Bsend`."""
        state = self._live()
        return Request._of(Pending(state, send_buffered(state, buf, dest, tag, False)))

    def Issend(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Start an `Ssend`."""
        return (self._state or self._live()).entry.send(buf, dest, tag, True, NONBLOCKING)

    def Irsend(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Start an `Rsend`."""
        return (self._state or self._live()).entry.send(buf, dest, tag, False, NONBLOCKING)

    def Bsend_init(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Set up a persistent `Bsend`."""
        state = self._live()
        if state.check_address(dest, tag, False)[0] != PROC_NULL:
            single(buf, False)
        return Prequest._of(
            Pending(state, None, lambda: send_buffered(state, buf, dest, tag, False))
        )

    def Ssend_init(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Set up a persistent `Ssend`."""
        return (self._state or self._live()).entry.send(buf, dest, tag, True, PERSISTENT)

    def Rsend_init(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Set up a persistent `Rsend`."""
        return (self._state or self._live()).entry.send(buf, dest, tag, False, PERSISTENT)

    def Attach_buffer(self, buf: Buffer | None) -> None:
        """Attach a buffer for this communicator's buffered sends."""
        self._live().send_buffer.attach(buf)

    def Detach_buffer(self) -> Buffer | None:
        """Detach and return the buffer."""
        return self._live().send_buffer.detach()  # type: ignore[no-any-return]

    def Flush_buffer(self) -> None:
        """Block until the buffered sends have left."""
        PointToPoint.Iflush_buffer(self).Wait()

    def Iflush_buffer(self) -> Request:
        """Start a `Flush_buffer`."""
        state = self._live()
        return state.send_buffer.flush(state)

    # Objects

    def send(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Send an object."""
        core = (self._state or self._live()).entry
        core.send_payload(b"" if dest == PROC_NULL else dump(obj), dest, tag, False, BLOCKING)

    def bsend(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Send an object, without waiting."""
        send_buffered(self._live(), obj, dest, tag, True)

    def ssend(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Send an object, and block until its receive has started."""
        core = (self._state or self._live()).entry
        core.send_payload(b"" if dest == PROC_NULL else dump(obj), dest, tag, True, BLOCKING)

    def recv(
        self,
        buf: Buffer | None = None,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        """Receive and return an object. No buffer is needed, whatever its size."""
        core = (self._state or self._live()).entry
        if buf is not None:
            import warnings  # here, to keep start-up short

            warnings.warn("recv ignores its 'buf' argument, which is deprecated", stacklevel=2)
        return load(core.receive_payload(source, tag, status, BLOCKING))

    def sendrecv(
        self,
        sendobj: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Buffer | None = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        """Send one object and receive another, at the same time."""
        return exchange_objects(self._live(), sendobj, dest, sendtag, source, recvtag, status)

    def isend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """Start to send an object, as it is now."""
        core = (self._state or self._live()).entry
        return core.send_payload(payload_for(obj, dest), dest, tag, False, NONBLOCKING)

    def ibsend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """Start a `bsend`."""
        state = self._live()
        return Request._of(Pending(state, send_buffered(state, obj, dest, tag, True)))

    def issend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """Start an `ssend`."""
        core = (self._state or self._live()).entry
        return core.send_payload(payload_for(obj, dest), dest, tag, True, NONBLOCKING)

    def irecv(
        self, buf: Buffer | None = None, source: int = ANY_SOURCE, tag: int = ANY_TAG
    ) -> Request:
        """Start to receive an object. No buffer is needed, whatever its size."""
        return (self._state or self._live()).entry.receive_payload(source, tag, None, NONBLOCKING)

    def probe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Literal[True]:
        """Block until a message fits, and leave it to be received."""
        (self._state or self._live()).entry.probe(source, tag, status, False, True)
        return True

    def iprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> bool:
        """Return whether a message that fits is waiting."""
        return (self._state or self._live()).entry.probe(source, tag, status, False, False) is True

    def mprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message:
        """Block until a message fits, and take it out of matching."""
        return PointToPoint.Mprobe(self, source, tag, status)

    def improbe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message | None:
        """Take a message that fits out of matching, or return None."""
        return PointToPoint.Improbe(self, source, tag, status)
