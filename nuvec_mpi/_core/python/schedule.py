"""The steps of one rank in a collective, checked once so that running them needs no checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..codes import SCRATCH, SOURCE, STEP_COMBINE, STEP_COPY, STEP_RECEIVE, STEP_SEND, STEP_WAIT

if TYPE_CHECKING:
    from ..plan import Blocks, Rule, Step


def _checked(blocks: Sequence[int], sizes: tuple[int, int, int]) -> Blocks:
    area, first, count, part, parts = blocks
    inside = 0 <= area <= SCRATCH and first >= 0 and count >= 0
    if not inside or (count and first + count > sizes[area]):
        raise ValueError(f"the schedule has no such blocks as {blocks}")
    if not 0 <= part < parts or (parts > 1 and count != 1):
        raise ValueError(f"{blocks} is not a share of one block")
    return area, first, count, part, parts


class Schedule:
    """See `interface.Schedule`. This core always calls the planner, so it needs no rule."""

    def __init__(
        self,
        steps: Sequence[Step],
        scratch: Sequence[tuple[int, ...]],
        sources: int,
        targets: int,
        synchronizing: bool,
        rule: Rule | None,
    ) -> None:
        self.sources = sources
        self.targets = targets
        self.synchronizing = synchronizing
        self.scratch = [_checked(like, (sources, targets, 0)) for like in scratch]
        if any(like[2] > 1 for like in self.scratch):
            raise ValueError("a scratch block can't be like several others")
        self.steps: list[Step] = []
        #: How many members a context must have.
        self.members = 0
        sizes = sources, targets, len(scratch)
        for step in steps:
            kind, member, origin = step[:3]
            first, second, third = (_checked(blocks, sizes) for blocks in step[3:])
            if not STEP_SEND <= kind <= STEP_WAIT:
                raise ValueError(f"there is no step of kind {kind}")
            if member < 0 or origin < 0:
                raise ValueError(f"there is no member {min(member, origin)}")
            local = kind in (STEP_COPY, STEP_COMBINE)
            if (local or kind == STEP_RECEIVE) and first[0] == SOURCE and first[2]:
                raise ValueError("a step writes to a source")
            if (local and first[2] != 1) or (kind == STEP_COPY and second[2] != 1):
                raise ValueError("a copy or a result must be one block")
            self.members = max(self.members, member + 1)
            self.steps.append((kind, member, origin, first, second, third))
