"""Accesses to a window's memory, and which of them conflict. No I/O."""

from __future__ import annotations

from collections.abc import Iterable
from heapq import heappop, heappush
from math import inf
from time import monotonic

from .._base.rows import Row
from .._base.startup import NamedTuple
from .footprints import Footprint, Index
from .stores import Witness


class Effect(NamedTuple):
    """What an access does. An atomic one has an element type, and an op unless any goes with it."""

    writes: bool
    element: int | None = None
    op: int | None = None

    def conflicts(self, other: Effect, same_op: bool) -> bool:
        """Return whether the two may not meet. With `same_op`, atomics must agree on the op."""
        if not (self.writes or other.writes):
            return False
        if self.element is None or other.element is None:
            return True
        if self.element and other.element and self.element != other.element:
            return True
        return same_op and None not in (self.op, other.op) and self.op != other.op


class Access:
    """One origin's access to one target. The footprint counts from the window's start."""

    def __init__(self, origin: int, effect: Effect, footprint: Footprint, row: Row) -> None:
        self.origin, self.effect, self.footprint, self.row = origin, effect, footprint, row
        #: When it was made and completed, and when its origin first could have told anybody that.
        self.start, self.completed, self.end = monotonic(), inf, inf
        #: What it counts as among other origins' accesses under shared locks.
        self.shared_effect = effect
        self.witness: Witness | None = None


class Accesses:
    """Accesses to one target that are under way together."""

    def __init__(self) -> None:
        self._by_effect: dict[tuple[Effect, int], Index[Access]] = {}

    def add(self, access: Access) -> None:
        """Add one."""
        if (key := (access.effect, access.origin)) not in self._by_effect:
            self._by_effect[key] = Index()
        self._by_effect[key].add(access.footprint, access)

    def remove(self, access: Access) -> None:
        """Remove one, if it is there."""
        if index := self._by_effect.get((access.effect, access.origin)):
            index.remove(access.footprint, access)

    def rival_of(self, access: Access, own: bool, same_op: bool = False) -> Access | None:
        """Return one that conflicts with an access: of its `own` origin, or else of another."""
        for (effect, origin), index in list(self._by_effect.items()):
            if (origin == access.origin) == own and effect.conflicts(access.effect, same_op):
                for other in index.overlapping(access.footprint):
                    return other
        return None


def find_conflict(
    timed: Iterable[tuple[float, float, Access]], same_op: bool
) -> tuple[Access, Access] | None:
    """Return two accesses of different origins that conflict, and whose times overlap."""
    under_way = Accesses()
    ends: list[tuple[float, int, Access]] = []
    for start, end, access in sorted(timed, key=lambda entry: entry[0]):
        while ends and ends[0][0] <= start:
            under_way.remove(heappop(ends)[2])
        if rival := under_way.rival_of(access, False, same_op):
            return rival, access
        under_way.add(access)
        heappush(ends, (end, id(access), access))
    return None
