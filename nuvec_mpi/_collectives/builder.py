"""Writing down one member's steps in a collective, as the schedule that the core runs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

from .._base.startup import NamedTuple
from .._core import codes
from .._core.active import Schedule, core
from .._core.plan import NOTHING, Blocks, Rule, Step
from .._engine.context import Context
from .._engine.signature import SYNCHRONIZING, kind_of

#: A context that has made this many schedules starts again with none.
_KEPT_SCHEDULES = 1024
#: Up to so many members talk to each other directly. More use trees.
HANDFUL = 4


def has_type_maps() -> bool:
    """Return whether the core that runs the schedules takes blocks with gaps."""
    return core.HAS_TYPE_MAPS


def source(first: int = 0, count: int = 1) -> Blocks:
    """Return some of the blocks that the caller gives."""
    return codes.SOURCE, first, count, 0, 1


def target(first: int = 0, count: int = 1) -> Blocks:
    """Return some of the blocks that the caller gets."""
    return codes.TARGET, first, count, 0, 1


def some_of(blocks: Blocks, first: int, count: int) -> Blocks:
    """Return a run of several blocks."""
    return (blocks[0], blocks[1] + first, count, 0, 1) if blocks[2] else NOTHING


def one_of(blocks: Blocks, index: int) -> Blocks:
    """Return one of several blocks."""
    return some_of(blocks, index, 1)


def each_of(blocks: Blocks) -> list[Blocks]:
    """Return several blocks one by one."""
    return [one_of(blocks, index) for index in range(blocks[2])]


def share_of(block: Blocks, part: int, parts: int) -> Blocks:
    """Return one of so many nearly equal shares of a block."""
    return block[0], block[1], 1, part, parts


def uses_trees(context: Context) -> bool:
    """Return whether a context's small collectives go along trees."""
    return context.direct and len(context.members) > HANDFUL


def swaps(context: Context) -> bool:
    """Return whether each member sends its small block to all, when all need all.

    That takes one round in place of two. It pays for two members, and for a handful in shared
    memory. Over TCP, its further messages cost more than the round.
    """
    members = context.members
    if len(members) <= 2:
        return True
    if not context.direct or len(members) > HANDFUL:
        return False
    return all(peer.card.rings and peer.card.host == members[0].card.host for peer in members)


def relays(context: Context) -> bool:
    """Return whether a handful of members pass a root's data on, along a binary tree.

    That pays for sockets on one host, where a message takes long to send but not to arrive.
    """
    members = context.members
    if len(members) != HANDFUL or context.split or not context.direct or swaps(context):
        return False
    return all(peer.card.host == members[0].card.host for peer in members)


class Builder:
    """The steps so far. Sends and receives only start; `wait` is for all of them."""

    def __init__(self, context: Context) -> None:
        self.me = context.index
        self.count = len(context.members)
        self.local, self.remote = context.local, context.remote
        #: Whether members may send to each other. If not, they go through the hub, member 0.
        self.direct = context.direct or self.count <= 2
        self.uses_trees, self.swaps = uses_trees(context), swaps(context)
        self.relays = relays(context)
        #: As the origin of some blocks, this stands for whoever sends them.
        self.sender = self.count
        self._members = context.members
        self.steps: list[Step] = []
        self.scratch_blocks: list[Blocks] = []
        #: The targets whose old contents it uses, and those that it changes.
        self.read: set[int] = set()
        self.written: set[int] = set()

    def by_host(self, members: Iterable[int]) -> list[list[int]]:
        """Return some members as one group for each host, keeping their order."""
        hosts: dict[str, list[int]] = {}
        for member in members:
            hosts.setdefault(self._members[member].card.host, []).append(member)
        return list(hosts.values())

    def _note(self, written: Blocks, *read: Blocks) -> None:
        for area, first, count, _, _ in read:
            if area == codes.TARGET:
                self.read |= set(range(first, first + count)) - self.written
        if written[0] == codes.TARGET:
            self.written.update(range(written[1], written[1] + written[2]))

    def scratch(self, like: Blocks, count: int = 1) -> Blocks:
        """Return new blocks of the size and type of another; open ones, if that is NOTHING."""
        return self.scratch_like([like] * count)

    def scratch_like(self, likes: Sequence[Blocks]) -> Blocks:
        """Return a new block for each of some others."""
        self.scratch_blocks += likes
        return codes.SCRATCH, len(self.scratch_blocks) - len(likes), len(likes), 0, 1

    def in_a_row(self, blocks: Sequence[Blocks], likes: Sequence[Blocks]) -> Blocks:
        """Return some blocks as a run, which they are copied into unless they are one."""
        row = some_of(blocks[0], 0, len(blocks))
        if each_of(row) != blocks:
            row = self.scratch_like(likes)
            for to, block in zip(each_of(row), blocks, strict=True):
                self.copy(to, block)
        return row

    def send(self, member: int, blocks: Blocks) -> None:
        """Start to send a block, or several as a bundle."""
        self._note(NOTHING, blocks)
        self.steps.append((codes.STEP_SEND, member, member, blocks, NOTHING, NOTHING))

    def receive(self, member: int, blocks: Blocks, origin: int | None = None) -> None:
        """Start to receive them. `origin` is whose data it is, if the member only passes it on."""
        self._note(blocks)
        origin = member if origin is None else origin
        self.steps.append((codes.STEP_RECEIVE, member, origin, blocks, NOTHING, NOTHING))

    def copy(self, to: Blocks, block: Blocks) -> None:
        """Copy a block, unless it is there already."""
        if to != block:
            self._note(to, block)
            self.steps.append((codes.STEP_COPY, 0, 0, to, block, NOTHING))

    def combine(self, to: Blocks, left: Blocks, right: Blocks) -> None:
        """Apply the call's op."""
        self._note(to, left, right)
        self.steps.append((codes.STEP_COMBINE, 0, 0, to, left, right))

    def wait(self) -> None:
        """Wait for the transfers so far. The end of a schedule does that too."""
        self.steps.append((codes.STEP_WAIT, 0, 0, NOTHING, NOTHING, NOTHING))

    def release(self, block: Blocks) -> None:
        """Wait likewise, and then free a block's memory if it is scratch that began open."""
        self.steps.append((codes.STEP_WAIT, 0, 0, block, NOTHING, NOTHING))


class Built(NamedTuple):
    """A schedule, and the `read` and `written` of its builder."""

    schedule: Schedule
    read: set[int]
    written: set[int]


def build(
    context: Context,
    call: int,
    algorithm: Callable[..., None],
    args: tuple[Hashable, ...],
    sources: int,
    targets: int,
    rule: Rule | None = None,
) -> Built:
    """Return the schedule that `algorithm(builder, *args)` writes for so many blocks."""
    synchronizing = kind_of(call) in SYNCHRONIZING
    key = algorithm, args, sources, targets, synchronizing, rule
    built: Built | None = context.schedules.get(key)
    if built is None:
        builder = Builder(context)
        algorithm(builder, *args)
        scratch = builder.scratch_blocks
        schedule = core.Schedule(builder.steps, scratch, sources, targets, synchronizing, rule)
        built = Built(schedule, builder.read, builder.written)
        keep(context, key, built)
    return built


def keep(context: Context, key: Hashable, value: object) -> None:
    """Add to a context's schedules."""
    if len(context.schedules) >= _KEPT_SCHEDULES:
        context.schedules.clear()
    context.schedules[key] = value
