"""The steps of one rank in a collective, checked once so that running them needs no checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..codes import SCRATCH, STEP_COMBINE, STEP_COPY, STEP_RECEIVE, STEP_SEND, STEP_WAIT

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
        self.scratch = [_checked(like, (sources, targets, at)) for at, like in enumerate(scratch)]
        self.steps: list[Step] = []
        #: How many members a context must have.
        self.members = 0
        sizes = sources, targets, len(scratch)
        for step in steps:
            kind, member, origin = step[:3]
            first, second, third = (_checked(blocks, sizes) for blocks in step[3:])
            if not STEP_SEND <= kind <= STEP_WAIT:
                raise ValueError(f"there is no step of kind {kind}")
            if kind in (STEP_SEND, STEP_RECEIVE):
                if member < 0:
                    raise ValueError(f"there is no member {member}")
                self.members = max(self.members, member + 1)
            if kind == STEP_COPY and max(first[2], 1) != max(second[2], 1):
                raise ValueError(f"{second} can't be copied to {first}")
            if kind == STEP_COMBINE and first[2] > 1:
                raise ValueError(f"a result can't be put into {first}")
            self.steps.append((kind, member, origin, first, second, third))
