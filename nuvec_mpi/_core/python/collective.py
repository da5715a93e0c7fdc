"""Runs a schedule: one collective on one rank, and the checks on what arrives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..._base.startup import NamedTuple
from ..._data.memory import allocate
from .. import codes
from ..frames import BUNDLE_SIZE, NO_CREDIT
from .endpoint import Endpoint
from .operations import Head, Operation, Receive, Send, copy_into, flat, orders_differ, parts_of
from .protocol import duplicate
from .schedule import Schedule

if TYPE_CHECKING:
    from ..._data.pickling import Payload
    from ..plan import Blocks, Plan, Step

Problem = tuple[int, int, int, int, int, int, int, int, int]


def _size(payload: Payload | memoryview) -> int:
    return sum(map(len, parts_of(payload)))


class _Block:
    """A block's memory; or if it began as an open one, the payload that has been put into it."""

    def __init__(self, view: memoryview | None, element: int = 0, order: int = 0) -> None:
        self.view = view
        self.element = element
        self.order = order
        self.payload: Payload | memoryview = b""
        self.open = view is None


class _Piece(NamedTuple):
    """A block, and the part of its memory that a step names."""

    block: _Block
    view: memoryview | None

    @property
    def contents(self) -> Payload | memoryview:
        return self.block.payload if self.view is None else self.view


def _bound(view: object, element: int, order: int) -> _Block:
    if not isinstance(view, bytes | memoryview):
        raise TypeError("expected bytes or a memoryview")
    return _Block(flat(view), element, order)


class Collective(Operation):
    """One start of a plan. Apart from the constructor, it runs in the endpoint's section."""

    kind = codes.COLLECTIVE
    halted = paused = False
    problem: Problem | None = None
    #: Called with ON_PAUSED or ON_HALTED.
    on_stop: Callable[[int], None] | None = None

    def __init__(
        self,
        endpoint: Endpoint,
        members: Sequence[int],
        plan: Plan,
        payloads: Sequence[Payload] | None = None,
    ) -> None:
        """Take the blocks of a plan; or else `payloads` as the sources, and open targets."""
        schedule = plan.schedule
        if not isinstance(schedule, Schedule):
            raise TypeError(f"expected a schedule of this core, got {type(schedule).__name__}")
        if payloads is None:
            sources = [_bound(*block) for block in plan.sources]
            targets = [_bound(*block) for block in plan.targets]
        else:
            sources = [_Block(None) for _ in payloads]
            targets = [_Block(None) for _ in range(schedule.targets)]
            for block, payload in zip(sources, payloads, strict=True):
                block.payload, block.open = payload, False
        if (len(sources), len(targets)) != (schedule.sources, schedule.targets):
            raise ValueError("the schedule is for other numbers of blocks")
        if schedule.members > len(members):
            raise ValueError(f"the schedule needs {schedule.members} members")
        self.schedule = schedule
        self.call, self.total = plan.call, plan.total
        self.element, self.order = plan.element, plan.order
        self.combine = plan.combine
        #: The open transfers, each with its step.
        self.transfers: dict[Send | Receive, Step] = {}
        self._protocol, self._section = endpoint.protocol, endpoint.section
        self._members = members
        self._unit = max(plan.unit, 1)
        self._areas: tuple[list[_Block], ...] = (sources, targets, [])
        self._results = [] if payloads is None else targets
        self._next_step = 0
        self._operands_taken = False

    def take_results(self) -> list[Payload | memoryview]:
        """Return what the open targets hold, and let go of it."""
        results, self._results = self._results, []
        return [block.payload for block in results]

    # Beginning and ending

    def enter(self) -> None:
        """Become active under `context` and `tag`, but take no step yet."""
        self._protocol.inspectors[self.context, self.tag] = self._check_signature
        for envelope in self._protocol.unexpected.fitting(self.context, tag=self.tag):
            self._check_signature(envelope.head)
        for like in self.schedule.scratch:
            (model,) = self._pieces(like)
            block = _Block(None)
            if like[2] and not model.block.open:
                nbytes = _size(model.contents)
                try:
                    block = _Block(allocate(nbytes), model.block.element, model.block.order)
                except MemoryError:
                    self._lack_memory(0)
                    return
            self._areas[codes.SCRATCH].append(block)

    def abandon(self) -> None:
        """Never touch the blocks again, and drop the messages that have come for them."""
        self.on_done = None
        for transfer in self.transfers:
            if isinstance(transfer, Send):
                self._protocol.abandon_send(transfer)
            else:
                self._protocol.abandon_receive(transfer)
        self.transfers.clear()
        self._protocol.discard_all(self.context, self.tag)
        self._section.drop(self._results)
        self._results = []

    def let_go(self) -> None:
        if self._protocol.inspectors.get((self.context, self.tag)) == self._check_signature:
            del self._protocol.inspectors[self.context, self.tag]
        self._section.drop(self._areas)
        self._areas, self.paused = (), False
        self.on_stop = None

    def halt(self, problem: Problem | None = None) -> bool:
        """Take no more steps. Return False if it was done or halted already."""
        if self.done or self.halted:
            return False
        self.halted, self.paused, self.problem = True, False, problem
        if problem is not None and self.on_stop is not None:
            self.on_stop(codes.ON_HALTED)
        return True

    # HandshakeSteps

    def advance(self) -> None:
        """Take steps until one has to wait."""
        steps = self.schedule.steps
        while not (self.done or self.halted or self.paused):
            at_end = self._next_step == len(steps)
            if self.transfers and (at_end or steps[self._next_step][0] == codes.STEP_WAIT):
                return
            if at_end:
                for envelope in list(self._protocol.unexpected.fitting(self.context, tag=self.tag)):
                    self._protocol.drop_stray(envelope)
                self.finish()
                return
            self._next_step += 1
            try:
                self._take(steps[self._next_step - 1])
            except MemoryError:
                self._lack_memory(0)

    def _pieces(self, blocks: Blocks) -> list[_Piece]:
        area, first, count, part, parts = blocks
        if not count:
            return [_Piece(_Block(empty := flat(b"")), empty)]
        chosen = self._areas[area][first : first + count]
        if parts == 1 or (view := chosen[0].view) is None:
            return [_Piece(block, block.view) for block in chosen]
        items = len(view) // self._unit
        start, end = items * part // parts, items * (part + 1) // parts
        return [_Piece(chosen[0], view[start * self._unit : end * self._unit])]

    def _take(self, step: Step) -> None:
        kind, member, _, first, second, _ = step
        if kind == codes.STEP_SEND:
            send = self._make_send(self._members[member], self._pieces(first))
            self._adopt(send, step)
            self._protocol.send(send)
        elif kind == codes.STEP_RECEIVE:
            into = self._pieces(first)[0].view if first[2] <= 1 else None
            receive = Receive(self._members[member], self.tag, into)
            self._adopt(receive, step)
            self._protocol.post(receive)
        elif kind == codes.STEP_COPY:
            (source,) = self._pieces(second)
            self._store_own(first, source.contents, source.block.element, source.block.order)
        elif kind == codes.STEP_COMBINE:
            self.paused, self._operands_taken = True, False
            if self.on_stop is not None:
                self.on_stop(codes.ON_PAUSED)
        elif first[0] == codes.SCRATCH and first[2] == 1 and not self.schedule.scratch[first[1]][2]:
            self._section.drop(self._areas[codes.SCRATCH][first[1]])
            self._areas[codes.SCRATCH][first[1]] = _Block(None)

    def _make_send(self, peer: int, pieces: list[_Piece]) -> Send:
        if len(pieces) == 1:
            block = pieces[0].block
            send = Send(peer, self.tag, pieces[0].contents, block.element, block.order)
        else:
            sizes = [BUNDLE_SIZE.pack(_size(piece.contents)) for piece in pieces]
            parts = [part for piece in pieces for part in parts_of(piece.contents)]
            send = Send(peer, self.tag, b"".join([*sizes, *parts]), self.element, self.order)
        send.call, send.total = self.call, self.total
        send.flags = NO_CREDIT if self.schedule.synchronizing else 0
        return send

    def _adopt(self, transfer: Send | Receive, step: Step) -> None:
        transfer.context, transfer.on_done = self.context, self._transfer_done
        self.transfers[transfer] = step

    def _store_own(
        self, blocks: Blocks, data: Payload | memoryview, element: int, order: int
    ) -> None:
        (piece,) = self._pieces(blocks)
        head = Head(0, order, element, self.context, self.tag, self.call, self.total, _size(data))
        self._store(piece, head, 0, duplicate(data) if piece.view is None else data)

    def _store(
        self, piece: _Piece, head: Head, origin: int, data: Payload | memoryview | None
    ) -> None:
        """Put data into a block, or halt if it doesn't suit. If it is None, it is there already."""
        block, room = piece.block, _size(piece.contents)
        if not block.open:
            self.scrambled |= orders_differ(head.order, block.order)
            if head.nbytes != room or self._protocol.clash(head.element, block.element, room):
                self._report(codes.MISFIT, head, origin, room, block.element)
                return
        if data is not None and piece.view is not None:
            copy_into(piece.view, data)
        elif data is not None:
            self._section.drop(block.payload)
            block.payload, block.open = data, False
        block.element = head.element or block.element
        block.order = head.order or block.order

    def operands(self) -> list[Payload] | None:
        """Return copies of the blocks to combine, once for each pause."""
        if not self.paused or self._operands_taken:
            return None
        named = [blocks for blocks in self.schedule.steps[self._next_step - 1][4:] if blocks[2]]
        copies = [duplicate(piece.contents) for blocks in named for piece in self._pieces(blocks)]
        self._operands_taken = True
        return copies

    def resume(self, result: Payload | memoryview) -> None:
        """Store the result of a COMBINE step, and go on."""
        if not self.paused:
            return
        self._store_own(self.schedule.steps[self._next_step - 1][3], result, 0, 0)
        self.paused = False
        self.advance()

    # What arrives

    def _transfer_done(self, transfer: Send | Receive) -> None:
        step = self.transfers.pop(transfer)
        head = transfer.matched
        if transfer.fault:
            self._lack_memory(transfer.peer if transfer.fault == codes.PEER_NO_MEMORY else 0)
        elif head is not None and isinstance(transfer, Receive) and not self.halted:
            self._check_signature(head)
            try:
                if not self.halted:
                    self._accept(head, transfer.payload, self._pieces(step[3]), step[2])
            except MemoryError:
                self._lack_memory(0)
        if not self.transfers:
            # The protocol is in the middle of a frame, and further steps would call it again.
            self._section.pending.append(self.advance)

    def _accept(
        self, head: Head, payload: Payload | memoryview, pieces: list[_Piece], origin: int
    ) -> None:
        owners = [*self._members[origin : origin + len(pieces)], *[head.peer] * len(pieces)]
        if len(pieces) == 1:
            self._store(pieces[0], head, owners[0], payload if pieces[0].view is None else None)
            return
        bundle = flat(b"".join(payload) if isinstance(payload, list) else payload)
        at = BUNDLE_SIZE.size * len(pieces)
        sizes = (
            [size for (size,) in BUNDLE_SIZE.iter_unpack(bundle[:at])] if at <= len(bundle) else []
        )
        if at + sum(sizes) != len(bundle):
            self._report(codes.MISFIT, head, head.peer, 0, 0)
            return
        for piece, size, owner in zip(pieces, sizes, owners, strict=False):
            data, at = bundle[at : at + size], at + size
            if not self.halted:
                kept = bytes(data) if piece.view is None else data
                self._store(piece, head._replace(nbytes=size), owner, kept)

    def _check_signature(self, head: Head) -> None:
        if (head.call, head.total) != (self.call, self.total):
            self._report(codes.OTHER_SIGNATURE, head, head.peer, 0, 0)

    def _report(self, why: int, head: Head, origin: int, room: int, element: int) -> None:
        message = head.call, head.total, head.element, head.nbytes
        self.halt((why, head.peer, origin, *message, room, element))

    def _lack_memory(self, peer: int) -> None:
        self.halt((codes.OUT_OF_MEMORY, peer, peer, 0, 0, 0, 0, 0, 0))
