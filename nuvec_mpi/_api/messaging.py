"""One point-to-point message: its arguments checked, and its arrival judged."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._base.arguments import integer
from .._base.constants import ANY_SOURCE, ANY_TAG, ERR_RANK, ERR_TAG, ERR_TRUNCATE, PROC_NULL
from .._base.errors import MismatchError
from .._base.wording import table
from .._collectives.driver import warn_of_order
from .._data.pickling import Payload, dump, load, snapshot
from .._data.region import Region, may_overlap
from .._data.specs import single
from .._engine import sites
from .._engine.signature import amount
from .._protocol.frames import ELEMENT, FLAGS, ORDER, TAG
from .._protocol.operations import AllOf, Operation, Probe, Receive
from .comm.base import TAG_UB, CommState
from .handle import expect
from .request.request import DONE, Pending
from .send_buffer import PROCESS_BUFFER
from .status import Status

if TYPE_CHECKING:
    from .._protocol.operations import Envelope
    from .._protocol.peer import Peer

#: Send modes. A ready send is a standard one.
STANDARD, SYNCHRONOUS, BUFFERED = range(3)


def destination(state: CommState, dest: int, tag: int) -> Peer | None:
    """Return the peer that a send goes to, or None for PROC_NULL."""
    if (broken := state.engine.broken) is not None:
        raise state.raising(broken())  # a send need not wait, which is where others find out
    if type(dest) is not int:
        dest = integer(dest)
    if 0 <= dest < len(state.peers) and 0 <= tag <= TAG_UB:
        return state.peers[dest]
    if dest == PROC_NULL:
        state.check_revoked()
        return None
    raise _wrong(state, "destination", dest, tag)


def origin(state: CommState, source: int, tag: int) -> Peer | None:
    """Return the peer that a receive waits for, or None for any. Not for PROC_NULL."""
    if type(source) is not int:
        source = integer(source)
    if ANY_TAG <= tag <= TAG_UB:
        if 0 <= source < len(state.peers):
            return state.peers[source]
        if source == ANY_SOURCE:
            return None
    raise _wrong(state, "source", source, tag)


def _wrong(state: CommState, role: str, rank: int, tag: int) -> Exception:
    if 0 <= rank < len(state.peers) or (rank == ANY_SOURCE and role == "source"):
        return state.refuse(ERR_TAG, f"the tag is {tag}, but tags go from 0 to {TAG_UB}")
    last = len(state.peers) - 1
    return state.refuse(ERR_RANK, f"the {role} is {rank}, but the ranks go from 0 to {last}")


# Sending


def send_buffer(state: CommState, buf: Any, dest: int, tag: int, mode: int) -> Operation:
    """Start to send a buffer."""
    if type(tag) is not int:
        tag = integer(tag)
    peer = destination(state, dest, tag)
    if peer is None:
        return DONE
    region = single(buf, False)
    if mode == STANDARD:
        return state.send(peer, tag, region.pack(), region.element, region.order) or DONE
    return _send_region(state, peer, tag, region, mode)


def sender(state: CommState, buf: Any, dest: int, tag: int, mode: int) -> Callable[[], Operation]:
    """Return a function that starts to send what the buffer then holds."""
    tag = integer(tag)
    peer = destination(state, dest, tag)
    if peer is None:
        return lambda: DONE
    region = single(buf, False)
    return lambda: _send_region(state, peer, tag, region, mode)


def _send_region(state: CommState, peer: Peer, tag: int, region: Region, mode: int) -> Operation:
    data = bytes(region.pack()) if mode == BUFFERED else region.pack()
    return _send(state, peer, tag, data, mode, region.element, region.order)


def send_object(
    state: CommState, obj: Any, dest: int, tag: int, mode: int, blocking: bool
) -> Operation:
    """Start to send an object. Unless the caller is `blocking`, it may change the object."""
    if type(tag) is not int:
        tag = integer(tag)
    peer = destination(state, dest, tag)
    if peer is None:
        return DONE
    payload = dump(obj)
    if mode == BUFFERED or not blocking:
        payload = snapshot(payload)
    return _send(state, peer, tag, payload, mode)


def _send(
    state: CommState,
    peer: Peer,
    tag: int,
    payload: Payload | memoryview,
    mode: int,
    element: int = 0,
    order: int = 0,
) -> Operation:
    send = state.send(peer, tag, payload, element, order, mode == SYNCHRONOUS)
    if send is not None and mode == BUFFERED:
        own = state.send_buffer
        (PROCESS_BUFFER if own.attached is None else own).track(send)
        return DONE
    return send or DONE


# Receiving


def receiver(state: CommState, buf: Any, source: int, tag: int) -> Callable[[], Operation]:
    """Return a function that starts a receive into a buffer."""
    if source == PROC_NULL:
        state.check_revoked()
        return lambda: DONE
    if type(tag) is not int:
        tag = integer(tag)
    peer, region = origin(state, source, tag), single(buf, True)
    return lambda: state.post(Receive(state.id, peer, tag, region.view, region))


def exchange(
    state: CommState, sendbuf: Any, dest: int, sendtag: int, recvbuf: Any, source: int, recvtag: int
) -> AllOf:
    """Start a receive and a send, whose buffers may share memory."""
    if source == PROC_NULL or dest == PROC_NULL:
        start = receiver(state, recvbuf, source, recvtag)
        send = send_buffer(state, sendbuf, dest, sendtag, STANDARD)
        return AllOf([start(), send])
    if type(sendtag) is not int or type(recvtag) is not int:
        sendtag, recvtag = integer(sendtag), integer(recvtag)
    peer, room = origin(state, source, recvtag), single(recvbuf, True)
    target, region = destination(state, dest, sendtag), single(sendbuf, False)
    assert target is not None
    data = region.detached() if may_overlap(region, room) else region.pack()
    send = state.send(target, sendtag, data, region.element, region.order) or DONE
    return AllOf([state.post(Receive(state.id, peer, recvtag, room.view, room)), send])


def receive_object(state: CommState, source: int, tag: int) -> Operation:
    """Start to receive an object."""
    if source == PROC_NULL:
        state.check_revoked()
        return DONE
    if type(tag) is not int:
        tag = integer(tag)
    return state.post(Receive(state.id, origin(state, source, tag), tag))


def receive_matched(state: CommState, envelope: Envelope, region: Region | None) -> Receive:
    """Start to receive the message that a matched probe took."""
    into = None if region is None else region.view
    receive = Receive(state.id, envelope.peer, envelope.header[TAG], into, region)
    with state.engine.lock:
        if not (revoked := state.revoked):
            state.engine.deliver(envelope, receive)
            state.engine.wake()
            return receive
    raise state.raising(revoked.again())


def describe(state: CommState, receive: Operation, status: Status) -> None:
    """Fill in a status for a receive that is done."""
    if not isinstance(receive, Receive):
        status._fill(PROC_NULL, ANY_TAG, 0)
    elif receive.cancelled or receive.source is None:
        status._fill(ANY_SOURCE, ANY_TAG, 0, receive.cancelled)
    else:
        room = receive.nbytes if receive.region is None else receive.region.nbytes
        status._fill(state.rank_of[receive.source], receive.header[TAG], min(receive.nbytes, room))


def judge(state: CommState, receive: Receive, region: Region) -> None:
    """Raise if what arrived did not suit its buffer."""
    header, nbytes = receive.header, receive.nbytes
    assert receive.source is not None
    if nbytes > region.nbytes:
        sent = f"{state.engine.name_of(receive.source)} sent {nbytes} bytes with tag {header[TAG]}"
        raise state.refuse(ERR_TRUNCATE, f"{sent}, but the buffer holds {region.nbytes}")
    if nbytes and state.engine.clash(header[ELEMENT], region.element):
        raise state.raising(_mismatch(state, receive.source, receive, region))
    if region.order and header[FLAGS] & ORDER not in (0, region.order):
        warn_of_order()


def _mismatch(state: CommState, source: Peer, receive: Receive, region: Region) -> MismatchError:
    engine, header = state.engine, receive.header
    name, frame = sites.caller(sys._getframe())
    sent = f"sent {amount(receive.nbytes, header[ELEMENT])} with tag {header[TAG]}"
    taken = f"received into {amount(region.nbytes, region.element)} at {sites.place(frame)}"
    return MismatchError(
        f"{name} on {state.label}: ranks disagree on the element type\n"
        f"{table([(engine.name_of(source), sent), (engine.name_of(engine.me), taken)])}\n"
        "If that is intended, send the data as MPI.BYTE, or set NUVEC_MPI_TYPE_CHECK=0.",
        [source.card.rank, engine.me.card.rank],
    )


def conclude(state: CommState, receive: Operation, status: Status | None) -> Any:
    """Return the object of a receive that is done, or check its buffer."""
    if status is not None:
        describe(state, receive, status)
    if not isinstance(receive, Receive) or receive.cancelled:
        return None
    if receive.region is None:
        return load(receive.payload)
    judge(state, receive, receive.region)
    return None


class PendingReceive(Pending):
    """The state of a receive's request."""

    context: CommState
    #: The caller's buffer, while the receive is kept away from it.
    _withheld: Region | None = None

    def _receive(self) -> Operation:
        operation = self.operation
        assert operation is not None
        return operation.operations[0] if isinstance(operation, AllOf) else operation

    def describe(self, status: Status) -> None:
        describe(self.context, self._receive(), status)

    def result(self, status: Status | None) -> Any:
        receive, region = self._receive(), self._withheld
        if region is not None and isinstance(receive, Receive) and not receive.cancelled:
            self._withheld, receive.region, receive.done = None, region, False
            self.context.engine.store(receive, receive.payload)
        return conclude(self.context, receive, status)

    def interrupt(self, error: BaseException) -> None:
        receive = self._receive()
        if isinstance(receive, Receive) and not receive.done and receive.region is not None:
            if receive.source is None:
                # The program may reuse its buffer now, or wait again: only then is it written.
                self._withheld, receive.region, receive.into = receive.region, None, None
            elif isinstance(error, Exception):
                self.context.engine.fail(receive, error)

    def cancel(self) -> None:
        receive, engine = self._receive(), self.context.engine
        with engine.lock:
            if isinstance(receive, Receive) and engine.matcher.unpost(receive):
                receive.cancelled = True
                receive.finish()
                engine.wake()


# Probing


def probe(
    state: CommState, source: int, tag: int, status: Status | None, claim: bool, blocking: bool
) -> Envelope | None:
    """Return a message's envelope; None, unless `blocking`, if there is none yet."""
    engine, tag = state.engine, integer(tag)
    if status is not None:
        expect(status, Status)
    wish = Probe(state.id, origin(state, source, tag), tag)
    wish.senders, wish.claim = state.peers, claim
    with engine.lock:
        if not (revoked := state.revoked):
            engine.probe(wish)
    if revoked:
        raise state.raising(revoked.again())
    if not blocking and not wish.done:
        try:
            engine.test(wish)
        finally:
            with engine.lock:
                engine.abandon(wish)
        if not wish.done:
            return None
    engine.complete(wish, state)
    envelope = wish.envelope
    if status is not None:
        status._fill(state.rank_of[envelope.peer], envelope.header[TAG], envelope.nbytes)
    return envelope
