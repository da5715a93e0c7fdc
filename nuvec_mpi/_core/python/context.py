"""The calls that are made on a communicator: their checks, and their brief waits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from ..._base.constants import ANY_SOURCE, ANY_TAG, PROC_NULL
from ..._data.predefined import BYTE
from ..._data.region import Region, may_overlap
from ..codes import BLOCKING, NONBLOCKING, PERSISTENT
from ..frames import EAGER_LIMIT
from ..plan import Plan
from ..staging import Staging, place
from .collective import Collective
from .endpoint import Endpoint
from .operations import Operation, Probe, Receive, Send, flat
from .registry import ROLES, is_status
from .request import Request, begin, give_up, launch
from .scope import Scope
from .sites import note_call

if TYPE_CHECKING:
    from ..._data.pickling import Payload
    from ..interface import Owner, Planner

_TAG_LIMIT = 2**31
_OWN_TAG_LIMIT = 2**63


def _place(spec: Any, peer: int, writable: bool) -> tuple[memoryview, int, int, Staging | None]:
    return (flat(b""), 0, 0, None) if peer == PROC_NULL else place(spec, writable)


def _overlap(one: memoryview, other: memoryview) -> bool:
    return may_overlap(Region(one, len(one), BYTE), Region(other, len(other), BYTE))


def _check_id(context_id: int) -> None:
    if context_id % 2 or not 0 <= context_id < 2**64:
        raise ValueError(f"a context can't have the id {context_id}")


class Context(Scope):
    """See `interface.Context`."""

    def __init__(
        self,
        endpoint: Endpoint,
        owner: Owner,
        context_id: int,
        members: Sequence[int],
        rank: int,
        remote: range,
    ) -> None:
        _check_id(context_id)
        self._members = tuple(members)
        if not all(0 <= peer < len(endpoint.protocol.peers) for peer in self._members):
            raise ValueError("a member is not a peer of the endpoint")
        if not all(0 <= index < len(self._members) for index in remote):
            raise ValueError("the remote group is not among the members")
        self._remote = tuple(self._members[index] for index in remote)
        with endpoint.section:
            super().__init__(endpoint, owner, endpoint.protocol.open_context(context_id, 0), rank)

    def __del__(self) -> None:
        if hasattr(self, "numbering"):  # the constructor may have raised
            endpoint = self.endpoint
            endpoint.section.pending.append(
                partial(endpoint.protocol.close_context, self.numbering)
            )

    @property
    def next_seq(self) -> int:
        return self.numbering.next_seq

    # Arguments

    def _in_range(self, rank: Any, tag: Any, receiving: bool, tag_limit: int) -> bool:
        return (
            type(rank) is int
            and type(tag) is int
            and (ANY_SOURCE if receiving else PROC_NULL) <= rank < len(self._remote)
            and ((ANY_TAG if receiving else 0) <= tag < tag_limit or rank == PROC_NULL)
        )

    def _address(self, rank: Any, tag: Any, receiving: bool) -> tuple[int, int]:
        """Return the peer and the tag for a call of the program."""
        note_call(-1 - receiving)
        if not self._in_range(rank, tag, receiving, _TAG_LIMIT):
            rank, tag = self.owner.check_address(rank, tag, receiving)
        return self._own_address(rank, tag, receiving)

    def _own_address(self, rank: int, tag: int, receiving: bool) -> tuple[int, int]:
        if not self._in_range(rank, tag, receiving, _OWN_TAG_LIMIT):
            raise ValueError(f"rank {rank} or tag {tag} is out of range")
        return (rank if rank < 0 else self._remote[rank]), tag

    def _check_status(self, status: Any) -> None:
        if not is_status(status):
            self.owner.check_status(status)
            raise TypeError(f"expected a status, got {type(status).__name__}")

    # The three modes

    def _call(self, request: Request, mode: int, status: Any = None) -> Any:
        if mode == BLOCKING:
            self._block(status, request)
            return None
        handle = object.__new__(ROLES["persistent" if mode == PERSISTENT else "request"])
        handle._state = request
        if mode != PERSISTENT:
            launch(request)
        elif request.collective is None and (self.stopped or self.endpoint.protocol.closed):
            self.owner.check_usable(-1)
        return handle

    def _block(self, status: Any, *requests: Request) -> None:
        def needs_no_progress() -> bool:
            first = requests[0]
            return (first.done and requests[-1].done) or first.paused or first.halted

        try:
            begin(*requests)
            self.endpoint.wait_briefly(needs_no_progress)
            self._conclude(status, *requests)
        except BaseException as error:
            give_up(error, *requests)
            raise
        for request in requests:
            request.observe(True)
        self.endpoint.dispatch_pending()

    def _conclude(self, status: Any, *requests: Request) -> None:
        if not all(request.regular for request in requests):
            self.owner.complete(status, *requests)
        elif status is not None:
            requests[0].describe(status)

    # Messages

    def send(self, spec: Any, dest: Any, tag: Any, synchronous: bool, mode: int, /) -> Any:
        peer, tag = self._address(dest, tag, False)
        view, element, order, staging = _place(spec, peer, False)
        make = partial(Send, peer, tag, view, element, order, bool(synchronous))
        return self._call(Request(self, make, mode, staging), mode)

    def send_payload(
        self, payload: Payload, dest: Any, tag: Any, synchronous: bool, mode: int, /
    ) -> Any:
        peer, tag = self._address(dest, tag, False)
        if peer == PROC_NULL:
            payload = b""
        elif isinstance(payload, list):
            payload = payload[:]
        make = partial(Send, peer, tag, payload, 0, 0, bool(synchronous))
        return self._call(Request(self, make, mode), mode)

    def receive(self, spec: Any, source: Any, tag: Any, status: Any, mode: int, /) -> Any:
        peer, tag = self._address(source, tag, True)
        self._check_status(status)
        view, element, order, staging = _place(spec, peer, True)
        make = partial(Receive, peer, tag, view, element, order)
        return self._call(Request(self, make, mode, staging), mode, status)

    def receive_payload(self, source: Any, tag: Any, status: Any, mode: int, /) -> Any:
        peer, tag = self._address(source, tag, True)
        self._check_status(status)
        request = Request(self, partial(Receive, peer, tag), mode)
        handle = self._call(request, mode, status)
        return request.take_payload() if mode == BLOCKING else handle

    def exchange(
        self, sendspec: Any, dest: Any, sendtag: Any, recvspec: Any, source: Any, recvtag: Any,
        status: Any, mode: int, /,
    ) -> tuple[Request, Request] | None:  # fmt: skip
        if mode == PERSISTENT:
            raise ValueError("an exchange can't be persistent")
        source, recvtag = self._address(source, recvtag, True)
        dest, sendtag = self._address(dest, sendtag, False)
        self._check_status(status)
        room, element, order, staging = _place(recvspec, source, True)
        make = partial(Receive, source, recvtag, room, element, order)
        receive = Request(self, make, mode, staging)
        data, element, order, staging = _place(sendspec, dest, False)
        # A small message is copied sooner than its overlap is ruled out. Where a staged receive
        # ends up is not known here.
        if staging is None and (
            len(data) <= EAGER_LIMIT or receive.staging is not None or _overlap(data, room)
        ):
            data = memoryview(bytes(data))
        send = Request(self, partial(Send, dest, sendtag, data, element, order), mode, staging)
        if mode == BLOCKING:
            self._block(status, receive, send)
            return None
        launch(receive, send)
        return receive, send

    def probe(
        self, source: Any, tag: Any, status: Any, claim: bool, blocking: bool, /
    ) -> Request | bool:
        peer, tag = self._address(source, tag, True)
        self._check_status(status)
        make = partial(Probe, peer, tag, bool(claim))
        probe = Request(self, make, BLOCKING if blocking else NONBLOCKING)
        probe.observed = bool(blocking)
        if blocking:
            self._block(status, probe)
        elif not self._poll(probe, status):
            return False
        return probe if claim and peer != PROC_NULL else True

    def _poll(self, probe: Request, status: Any) -> bool:
        endpoint = self.endpoint
        try:
            begin(probe)
            if not probe.done:
                endpoint.poll_for(lambda: probe.done)
            endpoint.dispatch_pending()
            if endpoint.watchful and not probe.done:
                self.owner.poll_failed(probe)
        finally:
            probe.withdraw()
        if probe.cancelled:
            return False
        self._conclude(status, probe)
        return True

    def start_send(
        self, data: Payload | memoryview, dest: int, tag: int, element: int, order: int, /
    ) -> Request:
        peer, tag = self._own_address(dest, tag, False)
        data = data[:] if isinstance(data, list) else data
        return self._start_own(partial(Send, peer, tag, data, element, order))

    def start_receive(self, into: memoryview | None, source: int, tag: int, /) -> Request:
        peer, tag = self._own_address(source, tag, True)
        if into is not None and (into := flat(into)).readonly:
            raise BufferError("a receive needs writable memory")
        return self._start_own(partial(Receive, peer, tag, into))

    def _start_own(self, make: Callable[[], Operation]) -> Request:
        request = Request(self, make, NONBLOCKING)
        request.observed = False
        operation = request.prepare()
        with self.endpoint.section:
            request.begin(operation)
        return request

    # Collectives

    def collective(
        self, planner: Planner, sendbuf: Any, recvbuf: Any, op: Any, root: Any, mode: int, /
    ) -> Any:
        return self.run_plan(planner(self.owner, sendbuf, recvbuf, op, root), mode)

    def run_plan(self, plan: Plan, mode: int, /) -> Any:
        make = partial(Collective, self.endpoint, self._members, plan)
        return self._call(Request(self, make, mode, plan.staging), mode)

    def run_payloads(
        self, schedule: Any, call: int, total: int, sources: Sequence[Payload],
        combine: Callable[[list[Payload]], Payload] | None, /,
    ) -> list[Payload]:  # fmt: skip
        plan = Plan(schedule, call, (), ())
        plan.total, plan.combine = total, combine
        make = partial(Collective, self.endpoint, self._members, plan, list(sources))
        request = Request(self, make, BLOCKING)
        self._block(None, request)
        assert request.collective is not None
        return cast("list[Payload]", request.collective.take_results())

    # The context itself

    def requests(self) -> list[Any]:
        with self.endpoint.section:
            return list(self.open_requests)

    def discard(self, seq: int = -1, /) -> None:
        with self.endpoint.section:
            protocol, context_id = self.endpoint.protocol, self.numbering.id
            if seq < 0:
                protocol.discard_all(context_id)
            protocol.discard_all(context_id + 1, max(seq, ANY_TAG))

    def stop(self) -> None:
        with self.endpoint.section:
            self.stopped = True

    def renew(self, context_id: int, next_seq: int = 0, /) -> None:
        _check_id(context_id)
        with self.endpoint.section:
            self.endpoint.protocol.close_context(self.numbering)
            self.numbering = self.endpoint.protocol.open_context(context_id, next_seq)
            self.troubled, self.stopped = True, False

    def free(self) -> bool:
        with self.endpoint.section:
            self.freeing = not self.close_if_idle()
            return not self.freeing
