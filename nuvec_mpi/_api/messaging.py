"""The point-to-point calls that are more than one request of the core."""

from __future__ import annotations

from typing import Any

from .._base.constants import PROC_NULL
from .._core import active
from .._core.active import core, dump, load
from .._core.codes import NONBLOCKING
from .._data.pickling import Payload, snapshot
from .._data.specs import single
from .._engine.operations import DONE, AllOf, Operation
from .._engine.transfers import Receive, Send
from .comm.base import CommState
from .handle import Handle, expect
from .request.pending import Pending, PendingTransfer
from .send_buffer import PROCESS_BUFFER
from .status import Status


def payload_for(obj: Any, dest: int) -> Payload:
    """Return the payload of an object as it is now. Nothing is pickled for PROC_NULL."""
    return b"" if dest == PROC_NULL else snapshot(dump(obj))


def send_buffered(state: CommState, data: Any, dest: int, tag: int, is_object: bool) -> Operation:
    """Start to send a copy of a buffer or an object, which nobody waits for."""
    dest, tag = state.check_address(dest, tag, False)
    state.check_usable(-1 if dest == PROC_NULL else state.peers[dest].number)
    if dest == PROC_NULL:
        return DONE
    if is_object:
        request = state.core.start_send(payload_for(data, dest), dest, tag, 0, 0)
    else:
        region = single(data, False)
        request = state.core.start_send(
            bytes(region.pack()), dest, tag, region.element, region.order
        )
    send, own = Send(request), state.send_buffer
    if send.done:
        state.finish(send)
    else:
        (PROCESS_BUFFER if own.attached is None else own).track(send)
    return DONE


def exchange_objects(
    state: CommState, obj: Any, dest: int, sendtag: int, source: int, recvtag: int, status: Any
) -> Any:
    """Send one object and receive another, at the same time."""
    source, recvtag = state.check_address(source, recvtag, True)
    if status is not None:
        expect(status, Status)
    payload = b"" if dest == PROC_NULL else dump(obj)
    sending: Handle[Any] = state.core.send_payload(payload, dest, sendtag, False, NONBLOCKING)
    requests: list[Any] = [sending._state]
    try:
        receiving: Handle[Any] = state.core.receive_payload(source, recvtag, None, NONBLOCKING)
        requests.insert(0, receiving._state)
        got = core.finish(sending, None, True) and core.finish(receiving, status, True)
        if not got:
            state.complete(status, *requests)
            got = requests[0].take_payload()
    except BaseException as error:
        for request in requests:
            request.fail(error)
        raise
    return None if isinstance(got, bool) else load(got)


class PendingExchange(Pending):
    """The state of a request from `Isendrecv`, which its receive speaks for."""

    def __init__(self, state: CommState, receive: active.Request, send: active.Request) -> None:
        super().__init__(state, AllOf([Receive(receive), Send(send)]))
        self._receive = PendingTransfer(receive)

    def describe(self, status: Status) -> None:
        self._receive.describe(status)

    def result(self, status: Status | None) -> Any:
        return self._receive.result(status)

    def interrupt(self, error: BaseException) -> None:
        self._receive.interrupt(error)

    def cancel(self) -> None:
        self._receive.cancel()
