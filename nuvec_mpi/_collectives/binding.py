"""Putting a schedule and the regions of a call's buffers together, as a plan."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from .._base.startup import NamedTuple
from .._core import codes
from .._core.plan import Block, Plan, Rule
from .._core.staging import Staging
from .._data import specs
from .._data.reduce import Combine, Reduction
from .._data.region import Mapped, Region, allocate, may_overlap
from .._engine.context import Context
from .._engine.diagnosis.disagreement import warn_of_order
from .._engine.signature import encode
from .algorithms import moving
from .builder import build, has_type_maps, source, target

LARGEST = 2**62


class Side(NamedTuple):
    """The regions of one buffer argument, and how the core may cut such an argument itself."""

    regions: Sequence[Region] = ()
    form: int | None = codes.IGNORED


UNUSED = Side()


def single(spec: Any, writable: bool) -> Side:
    """Read a BufSpec."""
    return Side([specs.single(spec, writable)], codes.EQUAL)


def equal_blocks(spec: Any, writable: bool, count: int) -> Side:
    """Read a BufSpecB of `count` blocks."""
    whole = specs.blocks(spec, writable, count)
    each = whole.count // (count or 1)
    blocks = [whole.part(block * each, each) for block in range(count)]
    for block in blocks:
        block.order = whole.order
    return Side(blocks, codes.EQUAL)


def vector(spec: Any, writable: bool, count: int) -> Side:
    """Read a BufSpecV."""
    return Side(specs.vector(spec, writable, count), codes.VECTOR)


def vector_w(spec: Any, writable: bool, count: int) -> Side:
    """Read a BufSpecW."""
    return Side(specs.vector_w(spec, writable, count), codes.TYPED)


#: Reads a spec of several blocks: one of the three above.
Splitter = Callable[[Any, bool, int], Side]


class Choice(NamedTuple):
    """An algorithm with its arguments, and the sizes in the signature for which it is chosen."""

    algorithm: Callable[..., None]
    args: tuple[Hashable, ...] = ()
    #: None if the choice depends on more than the size, the root and what is in place.
    sizes: tuple[int, int] | None = (0, LARGEST)


class Draft:
    """A call whose buffers have been read. A planner fills in the rest, and then calls `bind`."""

    def __init__(self, context: Context, kind: int, send: Side, receive: Side) -> None:
        self._context = context
        self._sides = send, receive
        self.kind = kind
        #: The member, if the ranks know and must agree on it.
        self.root = -1
        #: The source and the target that stand for the same data.
        self.twins: tuple[int, int] | None = None
        self._like: tuple[int, int] | None = None
        self._sizing = codes.UNSIZED
        self._op: tuple[Reduction, Region | None] | None = None
        self.staging = Staging()

    def sign(
        self, area: int, block: int, sizing: int = codes.BLOCK_SIZE, across: bool = False
    ) -> int:
        """Have the signature describe a block, and return its total.

        Between groups that is left out, unless the size must be the same `across` them.
        """
        if across or not self._context.split:
            self._like, self._sizing = (area, block), sizing
        return self._total()

    def reduce_by(self, op: Reduction, like: Region | None) -> None:
        """Take the op, for items of a region's type."""
        self._op = op, like

    def _total(self) -> int:
        if self._like is None or self._sizing == codes.UNSIZED:
            return 0
        regions = self._sides[self._like[0]].regions
        if self._sizing == codes.BLOCK_SIZE:
            return regions[self._like[1]].nbytes
        return sum([region.nbytes for region in regions])

    def _rule(self, sizes: tuple[int, int] | None) -> Rule | None:
        (_, send_form), (_, receive_form) = self._sides
        if sizes is None or send_form is None or receive_form is None:
            return None
        call, has_op = encode(self.kind, 0, self.root), self._op is not None
        twins, like = self.twins or (-1, -1), self._like or (-1, -1)
        return call, has_op, send_form, receive_form, *twins, *like, self._sizing, *sizes

    def _refusal(self) -> Choice | None:
        """Return what to do instead if this rank's own data does not fit its own slot."""
        if self.twins is None:
            return None
        mine, slot = (side.regions[at] for side, at in zip(self._sides, self.twins, strict=True))
        if mine.nbytes == slot.nbytes and not self._context.engine.clash(
            mine.element, slot.element
        ):
            return None
        return Choice(moving.copy, (target(self.twins[1]), source(self.twins[0])), None)

    def bind(self, choice: Choice) -> Plan:
        """Return the plan."""
        (sources, _), (targets, _) = self._sides
        algorithm, args, sizes = self._refusal() or choice
        op, items = self._op or (None, None)
        call = encode(self.kind, op.code if op else 0, self.root)
        combine = op.bind(items) if op and items else None
        built = build(
            self._context, call, algorithm, args, len(sources), len(targets), self._rule(sizes)
        )
        # If the two buffers share memory, everything is read before anything can arrive.
        filled = [next((each for each in side if each.nbytes), None) for side in (sources, targets)]
        shared = bool(filled[0] and filled[1] and may_overlap(filled[0], filled[1]))
        plan = Plan(
            built.schedule,
            call,
            [self._block(region, shared, True, False) for region in sources],
            [
                self._block(region, False, at in built.read, at in built.written)
                for at, region in enumerate(targets)
            ],
        )
        plan.total, plan.staging = self._total(), self.staging or None
        if self._like is not None:
            like = self._sides[self._like[0]].regions[self._like[1]]
            plan.element, plan.order = like.element, like.order
        if combine is not None and items is not None:
            plan.unit, plan.scalar = items.unit, items.datatype.scalar
            plan.combine = partial(_combine_copies, combine)
        return plan

    def _block(self, region: Region, copied: bool, read: bool, written: bool) -> Block:
        view: memoryview | Mapped | None = region.view
        if view is None and self._op is None and has_type_maps():
            view = region.mapped()
        if view is None or copied:
            view = self.staging.add(region, read, written)
        return view, region.element, region.order


def _combine_copies(combine: Combine, operands: list[Any]) -> memoryview:
    left, right = memoryview(operands[0]), memoryview(operands[1])
    out = allocate(len(left))
    combine(left, right, out)
    return out


def check_alike(mine: Region, result: Region, count: int) -> None:
    """Refuse a reduction whose two buffers differ in type, or whose input hasn't `count` items."""
    if mine.datatype is not result.datatype and (
        mine.unit != result.unit or mine.element != result.element
    ):
        raise ValueError("the send and receive buffers of a reduction have different datatypes")
    if mine.count != count:
        raise ValueError(f"a reduction's send count is {mine.count}, but its result needs {count}")
    if mine.order != result.order and mine.order and result.order:
        warn_of_order()
