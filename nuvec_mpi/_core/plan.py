"""A collective as data: what the core is given to run.

A collective's memory is three lists of *blocks*: the sources, the targets, and scratch. A
schedule names blocks only by number, so one schedule serves every size, type and buffer. An *open*
block has no size until a message, a copy or a result is put into it, and then keeps that size.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._data.pickling import Payload
    from .._data.region import Mapped
    from .staging import Staging

#: The program's frames at a call, innermost first, as code and offset: cheap to take.
Trail = tuple[tuple[CodeType, int], ...]

#: Some blocks: area, first, count, part, parts. With a count of 0 it is an empty block. With
#: `parts` above 1 it is a share of one block of n items: from n * part // parts, up to the next's.
Blocks = tuple[int, int, int, int, int]
NOTHING: Blocks = (0, 0, 0, 0, 1)

#: kind, member, origin, and three `Blocks`. HandshakeSteps are taken in order.
#:
#: STEP_SEND starts to send the first to the member, and STEP_RECEIVE to receive into it. Several
#: blocks travel as a bundle, which has the signature's element type and order. A single block
#: travels with its own, and takes on those of a message that has them. A message must have the
#: call and total of the signature; unless its block is open, it must have the block's size and
#: an element type that doesn't clash. If not, the collective halts. The data is `origin`'s, or
#: for block i of a bundle, that of member `origin + i`.
#: STEP_COPY puts the second into the first, under the same checks.
#: STEP_COMBINE puts the second combined with the third into the first, which may be either.
#: STEP_WAIT waits for the transfers so far, as the end of the schedule does. Then, if the first
#: is a scratch block that is like NOTHING, it frees that block's data and makes it open again.
Step = tuple[int, int, int, Blocks, Blocks, Blocks]

#: How the core may bind a schedule's arguments by itself, the next time that the same planner is
#: called with the same root and the same arguments in place. The items are:
#: - the call, without its op; and whether there is an op;
#: - how `sendbuf` is cut into the sources, and `recvbuf` into the targets;
#: - a source and a target that must have the same size and type, or -1 for both;
#: - the area and number of the block that gives the signature its element type and order, or -1
#:   for both; and what the signature's total is;
#: - the least and the greatest total for which the planner would choose this schedule.
Rule = tuple[int, bool, int, int, int, int, int, int, int, int, int]

#: A block's bytes, element type and memory order. Only a core that `HAS_TYPE_MAPS` takes `Mapped`.
Block = tuple["memoryview | Mapped", int, int]


class Plan:
    """A schedule with its arguments bound.

    Scratch blocks have the size, type and order of the blocks that they are like, or are open
    if those are NOTHING. COMBINE steps use the core's kernel for the op in `call` and for
    `scalar` if it has one. If not, the collective pauses until Python has called `combine`.
    """

    __slots__ = (
        "call",
        "combine",
        "element",
        "order",
        "scalar",
        "schedule",
        "sources",
        "staging",
        "targets",
        "total",
        "unit",
    )

    def __init__(
        self, schedule: Any, call: int, sources: Sequence[Block], targets: Sequence[Block]
    ) -> None:
        self.schedule = schedule
        self.sources = sources
        self.targets = targets
        #: The signature, and the memory order that goes with it.
        self.call = call
        self.total = self.element = self.order = 0
        #: The size of an item, and the code of the numbers in it (see `TypeState.traits`).
        self.unit = 1
        self.scalar = 0
        self.combine: Callable[[list[Payload]], Payload | memoryview] | None = None
        self.staging: Staging | None = None
