"""A communicator's point-to-point calls."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from ..._base.arguments import integer
from ..._base.constants import ANY_SOURCE, ANY_TAG, PROC_NULL
from ..._data.pickling import load
from ..._data.specs import single
from ..._engine.expecting import receive_now
from ..._protocol.frames import TAG
from ..._protocol.operations import AllOf, Receive
from .. import messaging
from ..handle import expect
from ..info import INFO_NULL, Info
from ..message import Message
from ..messaging import BUFFERED, STANDARD, SYNCHRONOUS, PendingReceive, origin, send_buffer
from ..request.persistent import Prequest
from ..request.request import DONE, Pending, Request
from ..status import Status
from .base import CommBase, CommState

if TYPE_CHECKING:
    from ..typing import Buffer, BufSpec


def _finish_both(state: CommState, both: AllOf, status: Status | None) -> Any:
    state.engine.complete(both, state)
    for part in both.operations:
        state.engine.complete(part, state)  # it may be done, and have failed
    return messaging.conclude(state, both.operations[0], status)


class PointToPoint(CommBase):
    """Sends, receives and probes."""

    __slots__ = ()

    def _isend(self, buf: BufSpec, dest: int, tag: int, mode: int) -> Request:
        state = self._live()
        return Request._of(Pending(state, send_buffer(state, buf, dest, tag, mode)))

    def _send_init(self, buf: BufSpec, dest: int, tag: int, mode: int) -> Prequest:
        state = self._live()
        return Prequest._of(Pending(state, None, messaging.sender(state, buf, dest, tag, mode)))

    def _sendrecv(
        self, sendbuf: Any, dest: int, sendtag: int, recvbuf: Any, source: int, recvtag: int
    ) -> AllOf:
        return messaging.exchange(self._live(), sendbuf, dest, sendtag, recvbuf, source, recvtag)

    def Send(self, buf: BufSpec, dest: int, tag: int = 0) -> None:
        """Send a buffer. It may be reused when this returns."""
        state = self._state or self._live()
        send = send_buffer(state, buf, dest, tag, STANDARD)
        if send is not DONE:
            state.engine.complete(send, state)

    def Recv(
        self,
        buf: BufSpec,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        """Receive a message into a buffer."""
        state = self._state or self._live()
        if source == PROC_NULL:
            state.check_revoked()
            messaging.conclude(state, DONE, status)
            return
        if type(tag) is not int:
            tag = integer(tag)
        if status is not None and type(status) is not Status:
            expect(status, Status)
        peer, region = origin(state, source, tag), single(buf, True)
        if peer is not None and (message := receive_now(state, peer, tag, region)):
            region.unpack(message[1])
            if status is not None:
                status._fill(state.rank_of[peer], message[0][TAG], len(message[1]))
            return
        receive = Receive(state.id, peer, tag, region.view, region)
        state.engine.complete(state.post(receive), state)
        if status is not None:
            messaging.describe(state, receive, status)
        messaging.judge(state, receive, region)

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
        both = self._sendrecv(sendbuf, dest, sendtag, recvbuf, source, recvtag)
        _finish_both(self._live(), both, status)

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
        _finish_both(self._live(), self._sendrecv(buf, dest, sendtag, buf, source, recvtag), status)

    def Isend(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Start to send a buffer."""
        return self._isend(buf, dest, tag, STANDARD)

    def Irecv(self, buf: BufSpec, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        """Start to receive into a buffer."""
        state = self._live()
        return Request._of(PendingReceive(state, messaging.receiver(state, buf, source, tag)()))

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
        both = self._sendrecv(sendbuf, dest, sendtag, recvbuf, source, recvtag)
        return Request._of(PendingReceive(self._live(), both))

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

    def _probe(self, source: int, tag: int, status: Status | None, blocking: bool) -> bool:
        state = self._live()
        if source == PROC_NULL:
            messaging.conclude(state, DONE, status)
            return True
        return messaging.probe(state, source, tag, status, False, blocking) is not None

    def Probe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Literal[True]:
        """Block until a message fits, and leave it to be received."""
        self._probe(source, tag, status, True)
        return True

    def Iprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> bool:
        """Return whether a message that fits is waiting."""
        return self._probe(source, tag, status, False)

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
        return self._send_init(buf, dest, tag, STANDARD)

    def Recv_init(self, buf: BufSpec, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Prequest:
        """Set up a persistent receive."""
        state = self._live()
        return Prequest._of(
            PendingReceive(state, None, messaging.receiver(state, buf, source, tag))
        )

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
        send_buffer(self._live(), buf, dest, tag, BUFFERED)

    def Ssend(self, buf: BufSpec, dest: int, tag: int = 0) -> None:
        """Send a buffer, and block until its receive has started."""
        state = self._live()
        state.engine.complete(send_buffer(state, buf, dest, tag, SYNCHRONOUS), state)

    def Rsend(self, buf: BufSpec, dest: int, tag: int = 0) -> None:
        """Send a buffer whose receive has started."""
        PointToPoint.Send(self, buf, dest, tag)

    def Ibsend(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Start a `Bsend`."""
        return self._isend(buf, dest, tag, BUFFERED)

    def Issend(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Start an `Ssend`."""
        return self._isend(buf, dest, tag, SYNCHRONOUS)

    def Irsend(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Start an `Rsend`."""
        return self._isend(buf, dest, tag, STANDARD)

    def Bsend_init(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Set up a persistent `Bsend`."""
        return self._send_init(buf, dest, tag, BUFFERED)

    def Ssend_init(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Set up a persistent `Ssend`."""
        return self._send_init(buf, dest, tag, SYNCHRONOUS)

    def Rsend_init(self, buf: BufSpec, dest: int, tag: int = 0) -> Request:
        """Set up a persistent `Rsend`."""
        return self._send_init(buf, dest, tag, STANDARD)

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

    def _send_object(self, obj: Any, dest: int, tag: int, mode: int) -> None:
        state = self._state or self._live()
        send = messaging.send_object(state, obj, dest, tag, mode, True)
        if send is not DONE:
            state.engine.complete(send, state)

    def _isend_object(self, obj: Any, dest: int, tag: int, mode: int) -> Request:
        state = self._live()
        return Request._of(
            Pending(state, messaging.send_object(state, obj, dest, tag, mode, False))
        )

    def send(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Send an object."""
        self._send_object(obj, dest, tag, STANDARD)

    def bsend(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Send an object, without waiting."""
        self._send_object(obj, dest, tag, BUFFERED)

    def ssend(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Send an object, and block until its receive has started."""
        self._send_object(obj, dest, tag, SYNCHRONOUS)

    def recv(
        self,
        buf: Buffer | None = None,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        """Receive and return an object. No buffer is needed, whatever its size."""
        state = self._state or self._live()
        if buf is not None:
            import warnings  # here, to keep start-up short

            warnings.warn("recv ignores its 'buf' argument, which is deprecated", stacklevel=2)
        if type(tag) is not int:
            tag = integer(tag)
        if status is not None and type(status) is not Status:
            expect(status, Status)
        peer = None if source == PROC_NULL else origin(state, source, tag)
        if peer is not None and (message := receive_now(state, peer, tag, None)):
            if status is not None:
                status._fill(state.rank_of[peer], message[0][TAG], len(message[1]))
            return load(message[1])
        receive = messaging.receive_object(state, source, tag)
        state.engine.complete(receive, state)
        return messaging.conclude(state, receive, status)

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
        state = self._live()
        if source != PROC_NULL:
            origin(state, source, recvtag)
        send = messaging.send_object(state, sendobj, dest, sendtag, STANDARD, True)
        both = AllOf([messaging.receive_object(state, source, recvtag), send])
        return _finish_both(state, both, status)

    def isend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """Start to send an object, as it is now."""
        return self._isend_object(obj, dest, tag, STANDARD)

    def ibsend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """Start a `bsend`."""
        return self._isend_object(obj, dest, tag, BUFFERED)

    def issend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """Start an `ssend`."""
        return self._isend_object(obj, dest, tag, SYNCHRONOUS)

    def irecv(
        self, buf: Buffer | None = None, source: int = ANY_SOURCE, tag: int = ANY_TAG
    ) -> Request:
        """Start to receive an object. No buffer is needed, whatever its size."""
        state = self._live()
        return Request._of(PendingReceive(state, messaging.receive_object(state, source, tag)))

    def probe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Literal[True]:
        """Block until a message fits, and leave it to be received."""
        return PointToPoint.Probe(self, source, tag, status)

    def iprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> bool:
        """Return whether a message that fits is waiting."""
        return self._probe(source, tag, status, False)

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
