"""A send, a receive, a probe or a collective, as Python sees it."""

from __future__ import annotations

from _thread import get_ident
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, cast

from ..._base.constants import ANY_SOURCE, ANY_TAG, PROC_NULL
from .. import codes
from ..frames import ABSENCE
from ..staging import Staging, place
from .collective import Collective, Problem
from .operations import Envelope, Operation, Probe, Receive, Send, copy_into
from .registry import ROLES, fill_status
from .scope import Scope
from .sites import note_call, trail

if TYPE_CHECKING:
    from ..._data.pickling import Payload
    from ..plan import Trail

_NOBODY = object()


class Request:
    """See `interface.Request`. Members that it doesn't list are for this package."""

    active = False
    done = True
    error: BaseException | None = None
    finish_order = 0
    site: Trail = ()
    #: Whether the observer hears of it.
    observed = True
    _unreleased = False
    #: The key of what is to be done if it is dropped before it is released.
    _cleanup = 0
    #: The kind of its latest ON_PAUSED or ON_HALTED event, until that is out of date.
    _stop_event: int | None = None
    _listener: object = _NOBODY
    #: The message that a receive is for, if a probe has claimed one.
    _claimed: Envelope | None = None
    _operation = Operation()

    def __init__(
        self, scope: Scope, make: Callable[[], Operation], mode: int, staging: Staging | None = None
    ) -> None:
        """Take the function that makes the operation for each start.

        That function holds the program's buffers. So other references to them can be dropped
        in the section, without a destructor running there.
        """
        self.scope = scope
        self.staging = staging
        self.persistent = mode == codes.PERSISTENT
        self.thread = get_ident() if mode == codes.BLOCKING else 0
        self._make: Callable[[], Operation] | None = make
        self._operation = make()
        if self.persistent:
            with scope.endpoint.section:
                scope.unreleased += 1
                self._unreleased = True
                self._cleanup = scope.endpoint.section.when_dropped(self, scope.note_release)

    @property
    def kind(self) -> int:
        return self._operation.kind

    @property
    def context(self) -> Any:
        return self.scope

    @property
    def cancelled(self) -> bool:
        return self._operation.cancelled

    @property
    def fault(self) -> int:
        return self._operation.fault

    @property
    def regular(self) -> bool:
        """Whether it is done, and Python has nothing to add."""
        if not self.done:
            return False
        operation, head = self._operation, self._operation.matched
        if self.error is not None or self.staging is not None or self.withheld:
            return False
        if operation.fault or operation.scrambled:
            return False
        if head is None or operation.nbytes < 0:
            return True
        clash = self.scope.endpoint.protocol.clash(head.element, operation.element, head.nbytes)
        return head.nbytes <= operation.nbytes and not clash

    # Starting

    @property
    def startable(self) -> bool:
        """Whether it is persistent, and neither active nor released."""
        return self._unreleased and not self.active

    def start(self) -> None:
        if not self.startable:
            raise ValueError("only a persistent request that is not active can be started")
        launch(self)

    def prepare(self) -> Operation:
        """Do the part of a start that may run the program's code, and return what is to start."""
        if self.staging is not None:
            self.staging.load()
        operation = self._operation
        if self.persistent and self._make is not None:
            operation = self._make()
        if isinstance(operation, Collective):
            note_call(operation.call & 0xFF)
            if not (self.thread and operation.schedule.synchronizing):
                self.site = trail()
        return operation

    def begin(self, operation: Operation) -> None:
        """Start, in the section. A collective only takes its number."""
        scope, endpoint = self.scope, self.scope.endpoint
        protocol, numbering = endpoint.protocol, scope.numbering
        endpoint.section.drop(self._operation, self.error)
        self._operation, self.error = operation, None
        self.done, self.active = False, True
        if protocol.reopen_context(numbering):  # it has been freed, so it closes again after this
            scope.freeing = scope.troubled = True
        scope.open_requests[self] = None
        endpoint.open_requests[self] = self._end
        endpoint.calls += 1
        operation.context, operation.on_done = numbering.id, self._finished
        if isinstance(operation, Collective):
            operation.context, operation.tag = numbering.id + 1, numbering.next_seq
            operation.on_stop = self._stopped
            numbering.next_seq += 1
            if self.site:
                endpoint.recent.append((numbering.id, operation.tag, *self.signature, self.site))
        if protocol.closed:
            operation.finish(codes.CLOSED)
        elif isinstance(operation, Collective):
            operation.enter()
        elif operation.peer == PROC_NULL:
            operation.finish()
        elif isinstance(operation, Send):
            operation.total = scope.rank
            protocol.send(operation)
        elif isinstance(operation, Receive):
            envelope, self._claimed = self._claimed, None
            if envelope is None:
                protocol.post(operation)
            else:
                protocol.deliver(envelope, operation)

    def observe(self, ended: bool) -> None:
        """Tell the observer that it has started, or that its wait has ended."""
        if self.observed and (observer := ROLES["observer"]) is not None:
            observer(self, ended)

    # Ending

    def _finished(self, operation: Operation) -> None:
        scope, endpoint = self.scope, self.scope.endpoint
        endpoint.section.drop(self)
        self._withdraw_stop_event()
        del scope.open_requests[self], endpoint.open_requests[self]
        if not self._unreleased:
            self._let_go()
        if isinstance(operation, Probe) and operation.claim:
            discard = partial(endpoint.protocol.discard_claimed, operation)
            endpoint.section.when_dropped(self, discard)
        self.finish_order = endpoint.finished = endpoint.finished + 1
        listener, self._listener = self._listener, _NOBODY
        if endpoint.protocol.closed:
            endpoint.section.drop(listener)
        elif listener is not _NOBODY:
            endpoint.events.add(codes.ON_DONE, self, listener)
        elif self.staging is not None and not self.thread and self.kind != codes.SEND:
            endpoint.events.add(codes.ON_DONE, self, None)
        # Other threads read this outside the section, so all else must be in place.
        self.done = True
        endpoint.events.note_change()
        if scope.freeing:
            endpoint.section.pending.append(scope.retire_if_idle)

    def _let_go(self) -> None:
        self.scope.endpoint.section.drop(self._make)
        self._make = None

    def _stopped(self, event: int) -> None:
        events = self.scope.endpoint.events
        self._withdraw_stop_event()
        if event == codes.ON_PAUSED and self.thread:
            events.note_change()
        else:
            self._stop_event = event
            events.add(event, self)

    def _withdraw_stop_event(self) -> None:
        if self._stop_event is not None:
            self.scope.endpoint.events.withdraw((self._stop_event, self))
            self._stop_event = None

    def _end(self, fault: int) -> None:
        operation, protocol = self._operation, self.scope.endpoint.protocol
        if isinstance(operation, Send):
            protocol.abandon_send(operation)
            operation.fault = fault
        elif isinstance(operation, Receive):
            protocol.abandon_receive(operation)
            operation.withheld = None
            operation.finish(fault)
        elif isinstance(operation, Collective):
            operation.abandon()
            operation.finish(fault)
        self._finished(operation)

    def fail(self, error: BaseException) -> bool:
        with self.scope.endpoint.section:
            if self.done:
                return False
            self.error = error
            self._end(codes.NO_FAULT)
            return True

    def cancel(self) -> None:
        endpoint = self.scope.endpoint
        with endpoint.section:
            operation = self._operation
            if self.done:
                return
            if isinstance(operation, Send):
                endpoint.protocol.retract(operation)
            elif isinstance(operation, Receive) and endpoint.protocol.unpost(operation):
                operation.cancelled = True
                operation.finish()

    def withdraw(self) -> None:
        """Cancel a probe that has found nothing. Nobody waits for it, so it is not a change."""
        scope, endpoint = self.scope, self.scope.endpoint
        with endpoint.section:
            probe = self._operation
            if not self.done and isinstance(probe, Probe) and endpoint.protocol.unpost(probe):
                probe.on_done, probe.cancelled, self.done = None, True, True
                del scope.open_requests[self], endpoint.open_requests[self]
                scope.retire_if_idle()

    def listen(self, listener: object) -> bool:
        section = self.scope.endpoint.section
        with section:
            if not self.done:
                section.drop(self._listener)
                self._listener = listener
            return not self.done

    def deactivate(self) -> bool:
        """Retire it. Return False if it isn't done, or if another thread was first."""
        with self.scope.endpoint.section:
            if not (self.active and self.done):
                return False
            self.active = False
            return True

    def retire(self) -> None:
        self.deactivate()

    def release(self) -> None:
        with self.scope.endpoint.section:
            if self._unreleased:
                self._unreleased = False
                if self.done:
                    self._operation.let_go()
                    self._let_go()
                self.scope.endpoint.section.forget(self._cleanup)
                self.scope.note_release()

    # Messages

    @property
    def peer(self) -> int:
        return self._operation.peer

    @property
    def tag(self) -> int:
        return self._operation.tag

    @property
    def nbytes(self) -> int:
        return self._operation.nbytes

    @property
    def element(self) -> int:
        return self._operation.element

    @property
    def rendezvous(self) -> bool:
        return self._operation.rendezvous

    @property
    def starved(self) -> bool:
        return self._operation.starved

    @property
    def matched(self) -> tuple[int, int, int, int] | None:
        head = self._operation.matched
        return None if head is None else (head.peer, head.tag, head.nbytes, head.element)

    @property
    def scrambled(self) -> bool:
        return self._operation.scrambled

    @property
    def withheld(self) -> bool:
        operation = self._operation
        return isinstance(operation, Receive) and operation.withheld is not None

    @property
    def has_payload(self) -> bool:
        """Whether it is a receive without a buffer that has matched a message."""
        return self.kind == codes.RECEIVE and self.nbytes < 0 and self.matched is not None

    def take_payload(self) -> Payload:
        with self.scope.endpoint.section:
            operation = self._operation
            if not isinstance(operation, Receive) or operation.nbytes >= 0:
                return b""
            payload, operation.payload = operation.payload, b""
            return cast("Payload", payload)

    def describe(self, status: Any) -> None:
        operation, head = self._operation, self._operation.matched
        if head is not None:
            kept = head.nbytes if operation.nbytes < 0 else min(head.nbytes, operation.nbytes)
            fill_status(status, head.total, head.tag, kept)
        elif isinstance(operation, Receive) and operation.peer == PROC_NULL:
            fill_status(status, PROC_NULL, ANY_TAG, 0)
        else:
            fill_status(status, ANY_SOURCE, ANY_TAG, 0, self.cancelled)

    def withhold(self) -> bool:
        with self.scope.endpoint.section:
            operation = self._operation
            if self.withheld:
                return True
            if self.done or not isinstance(operation, Receive) or operation.matched is not None:
                return False
            operation.withheld, operation.into = operation.into, None
            return True

    def restore(self) -> None:
        section = self.scope.endpoint.section
        with section:
            operation = self._operation
            if self.done and isinstance(operation, Receive) and operation.withheld is not None:
                copy_into(operation.withheld, operation.payload)
                section.drop(operation.withheld)
                operation.withheld, operation.payload = None, b""

    def receive(self, spec: Any, into_buffer: bool) -> Request:
        probe = self._operation
        view, element, order, staging = place(spec, True) if into_buffer else (None, 0, 0, None)
        with self.scope.endpoint.section:
            if not isinstance(probe, Probe) or (envelope := probe.envelope) is None:
                raise ValueError("the request is not a probe that holds a message")
            probe.envelope = None
        make = partial(Receive, envelope.head.peer, envelope.head.tag, view, element, order)
        request = Request(self.scope, make, codes.NONBLOCKING, staging)
        request._claimed = envelope
        try:
            launch(request)
        finally:
            probe.envelope, request._claimed = request._claimed, None  # if it was refused
        return request

    # Collectives

    @property
    def collective(self) -> Collective | None:
        """Its operation, if that is a collective."""
        operation = self._operation
        return operation if isinstance(operation, Collective) else None

    @property
    def signature(self) -> tuple[int, int, int]:
        call = self.collective
        return (0, 0, self.element) if call is None else (call.call, call.total, call.element)

    @property
    def halted(self) -> bool:
        return (call := self.collective) is not None and call.halted

    @property
    def problem(self) -> Problem | None:
        return None if (call := self.collective) is None else call.problem

    @property
    def paused(self) -> bool:
        return (call := self.collective) is not None and call.paused

    @property
    def combine(self) -> Callable[[list[Payload]], Payload | memoryview] | None:
        return None if (call := self.collective) is None else call.combine

    def operands(self) -> list[Payload] | None:
        with self.scope.endpoint.section:
            return None if (call := self.collective) is None else call.operands()

    def resume(self, result: Payload | memoryview) -> None:
        with self.scope.endpoint.section:
            if (call := self.collective) is not None and call.paused:
                self._withdraw_stop_event()
                call.resume(result)

    def halt(self) -> bool:
        with self.scope.endpoint.section:
            if self.done or (call := self.collective) is None or not call.halt():
                return False
            self._withdraw_stop_event()
            return True

    def transfers(self) -> list[tuple[int, int, bool]]:
        with self.scope.endpoint.section:
            transfers = () if (call := self.collective) is None else call.transfers
            return [(t.kind, t.peer, t.rendezvous or t.matched is not None) for t in transfers]


def begin(*requests: Request) -> None:
    """Start a collective, or messages of one context together, under the owner's checks."""
    scope, endpoint = requests[0].scope, requests[0].scope.endpoint
    operations = [request.prepare() for request in requests]
    if isinstance(collective := operations[0], Collective):
        with endpoint.section:
            requests[0].begin(collective)
            absent, endpoint.last_collective = monotonic() - endpoint.last_collective, monotonic()
            doubtful = scope.troubled or absent > ABSENCE or bool(endpoint.events)
            if not (admitting := doubtful and not collective.done):
                collective.advance()
        requests[0].observe(False)
        if admitting:
            scope.owner.admit(requests[0])
            with endpoint.section:
                collective.advance()
        return
    asked: set[int] = set()
    while True:
        with endpoint.section:
            doubt = next((peer for peer in _doubts(scope, operations) if peer not in asked), None)
            if doubt is None:
                for request, operation in zip(requests, operations, strict=True):
                    request.begin(operation)
                break
        scope.owner.check_usable(doubt)
        asked.add(doubt)
    for request in requests:
        request.observe(False)


def _doubts(scope: Scope, operations: list[Operation]) -> list[int]:
    """Return the arguments with which the owner's `check_usable` is due."""
    protocol = scope.endpoint.protocol
    if scope.stopped or protocol.closed:
        return [-1]
    peers = [each.peer for each in operations if each.kind == codes.SEND]
    return [peer for peer in peers if peer != PROC_NULL and protocol.peers[peer].failed]


def give_up(error: BaseException, *requests: Request) -> None:
    """Fail those requests that are open, since the call that has made them is about to raise."""
    for request in requests:
        try:
            if not request.done and request.kind == codes.COLLECTIVE:
                request.scope.owner.abandon(request, error)
        finally:
            request.fail(error)


def launch(*requests: Request) -> None:
    """Start requests that the caller doesn't wait for."""
    try:
        begin(*requests)
        requests[0].scope.endpoint.dispatch_pending()
    except BaseException as error:
        give_up(error, *requests)
        raise
