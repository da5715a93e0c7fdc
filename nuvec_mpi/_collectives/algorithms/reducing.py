"""Algorithms that combine data.

Buffers are folded from the left in rank order, ((a0 + a1) + a2) + ..., whatever the size,
the lane or the rank that does it. That gives the same bits everywhere, and suits
operations that don't commute. In each, `mine` is the target if the call is in place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

from ..._core.plan import NOTHING, Blocks
from ..builder import Builder, each_of, one_of, share_of, source, target
from .exchanging import exchange
from .moving import allgather_small
from .routing import Transfers, all_pairs, hand_over, transfer, with_root
from .trees import Tree, broadcast, collect, distribute, tree_of


class _Fold:
    """Combines one vector from each of some members into `out`."""

    def __init__(
        self,
        steps: Builder,
        members: Sequence[int],
        mine: Blocks,
        out: Blocks,
        at_once: bool = True,
    ) -> None:
        """Unless they are all received `at_once`, two of them are, and the others one by one."""
        self._steps, self._out = steps, out
        self._operands: list[Blocks] = []
        self._later: dict[int, int] = {}
        #: What the caller is to receive, before it calls `finish`.
        self.receives: list[tuple[int, Blocks]] = []
        for place, member in enumerate(members):
            if member == steps.me:
                block = mine
            elif at_once or len(self.receives) < 2:
                block = steps.scratch(out) if self.receives or mine == out else out
                self.receives.append((member, block))
            else:
                block, self._later[place] = self.receives[1][1], member
            self._operands.append(block)

    def finish(self) -> None:
        """Wait, and combine. The sums so far are kept where the first vector has arrived."""
        steps, total = self._steps, self._operands[0]
        steps.wait()
        for place, operand in enumerate(self._operands[1:], 1):
            if place in self._later:
                steps.receive(self._later[place], operand)
                steps.wait()
            to = self._out if place == len(self._operands) - 1 else self.receives[0][1]
            steps.combine(to, total, operand)
            total = to
        steps.copy(self._out, total)


def _fold_here(
    steps: Builder, operands: Sequence[Blocks], out: Blocks, spare: Blocks | None = None
) -> None:
    """Fold some blocks. The sums so far overwrite `spare`, which by default is the first."""
    total = operands[0]
    for place, operand in enumerate(operands[1:], 2):
        to = out if place == len(operands) else spare or total
        steps.combine(to, total, operand)
        total = to
    steps.copy(out, total)


def _start(steps: Builder, sends: Transfers, receives: Transfers) -> None:
    for member, blocks in sends:
        steps.send(member, blocks)
    for member, blocks in receives:
        steps.receive(member, blocks)


def reduce(steps: Builder, root: int | None, mine: Blocks, at_once: bool) -> None:
    """Have the root fold the vectors of its remote group, or in an intracommunicator its own."""
    if root != steps.me:
        with_root(steps, root, True, [] if root is None else [(root, mine)], [])
        return
    fold = _Fold(steps, steps.remote, mine, target(), at_once)
    with_root(steps, root, True, [], fold.receives)
    fold.finish()


def reduce_in_shares(steps: Builder, root: int, mine: Blocks, rounds: int) -> None:
    """Have each member fold one share of the vector for the root, a piece in each round.

    The pieces arrive in open blocks, so each round can use the last one's memory, in the cache.
    """
    me, count = steps.me, steps.count
    others = [(me + step) % count for step in range(1, count)]
    result = NOTHING
    for first in range(0, rounds * count, count):
        pieces = [share_of(mine, first + member, rounds * count) for member in range(count)]
        operands = [pieces[me] if at == me else steps.scratch(NOTHING) for at in range(count)]
        sends = [(member, pieces[member]) for member in others]
        _start(steps, sends, [(member, operands[member]) for member in reversed(others)])
        steps.release(result)
        places = [share_of(target(), first + member, rounds * count) for member in range(count)]
        spare = operands[0 if me else 1]
        result = places[me] if me == root else spare
        _fold_here(steps, operands, result, spare)
        for member in others:
            if operands[member] != result:
                steps.release(operands[member])
        if me == root:
            _start(steps, [], [(member, places[member]) for member in others])
        else:
            steps.send(root, result)


def allreduce_everywhere(steps: Builder, mine: Blocks) -> None:
    """Have each member fold all the vectors of its remote group."""
    fold = _Fold(steps, steps.remote, mine, target())
    sends = [(member, mine) for member in steps.remote if member != steps.me]
    transfer(steps, sends, fold.receives, all_pairs(steps))
    fold.finish()


def allreduce_at_hub(steps: Builder, mine: Blocks, at_once: bool) -> None:
    """Have the hub fold everything and send out the result."""
    if steps.me:
        steps.send(0, mine)
    else:
        fold = _Fold(steps, range(steps.count), mine, target(), at_once)
        _start(steps, [], fold.receives)
        fold.finish()
    _share_target(steps, range(steps.count))


def _share_target(steps: Builder, group: range) -> None:
    """Copy the target of a group's first member to the others'. Every member must call this."""
    if steps.uses_trees:
        if steps.me in group:
            broadcast(steps, tree_of(steps, group, group[0], 2), target())
    elif steps.me == group[0] and (steps.direct or steps.me == 0):
        _start(steps, [(member, target()) for member in group[1:]], [])
    else:
        for member in group[1:]:
            hand_over(steps, group[0], member, target(), target())


def allreduce_in_shares(steps: Builder, mine: Blocks) -> None:
    """Have each member fold one share of the vector, then gather the shares."""
    me, count = steps.me, steps.count
    others = [(me + step) % count for step in range(1, count)]
    pieces = [share_of(mine, member, count) for member in range(count)]
    shares = [share_of(target(), member, count) for member in range(count)]
    fold = _Fold(steps, range(count), pieces[me], shares[me])
    _start(steps, [(member, pieces[member]) for member in others], fold.receives)
    fold.finish()
    receives = [(member, shares[member]) for member in reversed(others)]
    _start(steps, [(member, shares[me]) for member in others], receives)


def reduce_scatter(steps: Builder) -> None:
    """Leave each member the fold of everybody's source for it."""
    fold = _Fold(steps, range(steps.count), source(steps.me), target())
    sends = [(member, source(member)) for member in range(steps.count) if member != steps.me]
    transfer(steps, sends, fold.receives, all_pairs(steps))
    fold.finish()


def prefix(steps: Builder, mine: Blocks, before: Blocks, like: Blocks) -> None:
    """Put the fold of the lower members' blocks into `before`, except on the first member.

    The sum so far goes along a chain, in a scratch block `like` another, or in an open one.
    """
    total = mine
    for member in range(1, steps.count):
        hand_over(steps, member - 1, member, total, before)
        if steps.me == member < steps.count - 1:
            steps.combine(total := steps.scratch(like), before, mine)


def scan(steps: Builder, mine: Blocks, inclusive: bool) -> None:
    """Leave each member the fold of the lower members' vectors, and its own if `inclusive`."""
    before = steps.scratch(target()) if steps.me else NOTHING
    prefix(steps, mine, before, target())
    if steps.me and inclusive:
        steps.combine(target(), before, mine)
    elif steps.me or inclusive:
        steps.copy(target(), before if steps.me else mine)


# Small vectors travel unreduced.


def _collect(steps: Builder, top: int, mine: Blocks) -> tuple[Tree, Blocks, list[Blocks]]:
    """Return the tree, this member's slots, and on the top, those in the order of the ranks."""
    tree = tree_of(steps, range(steps.count), top)
    slots = steps.scratch(mine, len(tree.members)) if tree.children else NOTHING
    collect(steps, tree, mine, slots)
    return (
        tree,
        slots,
        [slot for _, slot in sorted(zip(tree.members, each_of(slots), strict=False))],
    )


def reduce_small(steps: Builder, root: int, mine: Blocks) -> None:
    """Have the root fold what a tree brings it."""
    operands = _collect(steps, root, mine)[2]
    if steps.me == root:
        _fold_here(steps, operands, target())


def allreduce_small(steps: Builder, mine: Blocks) -> None:
    """Have the hub fold what a tree brings it, for each group, and send the results back down."""
    tree, _, operands = _collect(steps, 0, mine)
    groups = _groups(steps)
    results = steps.scratch(mine, 2) if len(groups) > 1 else target()
    for group, result in zip(groups, each_of(results), strict=True):
        if steps.me == 0:
            _fold_here(steps, operands[group.start : group.stop], result)
    broadcast(steps, tree, results, origin=steps.sender)
    steps.copy(target(), one_of(results, groups.index(steps.remote)))


def allreduce_gathered(steps: Builder, mine: Blocks) -> None:
    """Have each of a handful of members gather all the vectors, and fold them."""
    operands = steps.scratch(mine, steps.count)
    allgather_small(steps, mine, operands)
    steps.wait()
    _fold_here(steps, each_of(operands), target())


def scan_small(steps: Builder, mine: Blocks, inclusive: bool) -> None:
    """Have the hub work out every member's result of a `scan`."""
    tree, slots, operands = _collect(steps, 0, mine)
    if steps.me == 0 and inclusive:
        for before, operand in pairwise(operands):
            steps.combine(operand, before, operand)
    elif steps.me == 0:
        totals = steps.scratch(mine, steps.count)
        results = [total for _, total in sorted(zip(tree.members, each_of(totals), strict=True))]
        steps.copy(results[1], operands[0])
        for member in range(2, steps.count):
            steps.combine(results[member], results[member - 1], operands[member - 1])
        slots = totals
    steps.wait()
    distribute(steps, tree, slots, target() if steps.me or inclusive else one_of(slots, 0))


def reduce_scatter_small(steps: Builder) -> None:
    """Do a `reduce_scatter` by exchanging the shares."""
    operands = steps.scratch(target(), steps.count)
    exchange(steps, source(0, steps.count), operands)
    _fold_here(steps, each_of(operands), target())


# Large operands are taken one at a time, so that no member holds more than a few.

#: Folds the blocks of a group on its first member, and returns where the result is there. That
#: is the last argument, unless that is NOTHING or the group has one member.
Folder = Callable[[Builder, range, Blocks, Blocks], Blocks]


def in_turn(steps: Builder, group: range, mine: Blocks, out: Blocks) -> Blocks:
    """Fold vectors from the left."""
    total, spare, folds = mine, NOTHING, steps.me == group[0] and len(group) > 1
    if folds:
        spare, out = steps.scratch(mine), steps.scratch(mine) if out == NOTHING else out
    for member in group[1:]:
        hand_over(steps, member, group[0], mine, spare)
        if folds:
            steps.combine(out, total, spare)
            total = out
    return total


def in_pairs(steps: Builder, group: range, mine: Blocks, out: Blocks) -> Blocks:
    """Combine the objects of neighbours, then their results, and so on, as mpi4py does."""
    total, stride = mine, 1
    while stride < len(group):
        for left in group[: -stride : 2 * stride]:
            right = steps.scratch(NOTHING) if steps.me == left else NOTHING
            hand_over(steps, left + stride, left, total, right)
            if steps.me == left:
                is_last = 2 * stride >= len(group) and out != NOTHING
                steps.combine(result := out if is_last else steps.scratch(NOTHING), total, right)
                steps.release(total)
                steps.release(right)
                total = result
        stride *= 2
    return total


def _groups(steps: Builder) -> list[range]:
    """Return the one or two groups, in the same order on every member."""
    return sorted({steps.local, steps.remote}, key=min)


def reduce_in_group(steps: Builder, fold: Folder, root: int | None, mine: Blocks) -> None:
    """Have the group that gives fold its own blocks, and then hand the result to the root."""
    across, with_root = steps.local != steps.remote, root in (steps.me, None)
    givers, takers = (steps.remote, steps.local) if with_root else (steps.local, steps.remote)
    total = fold(steps, givers, mine, target() if steps.me == root == givers[0] else NOTHING)
    # A hub that only stands by doesn't know which of its group is the root.
    for member in takers if across and not steps.direct else [] if root is None else [root]:
        if member != givers[0]:
            blocks = (total, target()) if member == root else (NOTHING, NOTHING)
            hand_over(steps, givers[0], member, *blocks)
        elif steps.me == root:
            steps.copy(target(), total)


def allreduce_in_groups(steps: Builder, fold: Folder, mine: Blocks) -> None:
    """Have each group fold its own blocks, and share the result with its remote group."""
    groups = _groups(steps)
    if len(groups) == 1:
        total = fold(steps, groups[0], mine, target())
        if steps.me == 0:
            steps.copy(target(), total)
    else:
        totals = [fold(steps, group, mine, NOTHING) for group in groups]
        for givers, takers, total in zip(groups, reversed(groups), totals, strict=True):
            hand_over(steps, givers[0], takers[0], total, target())
    for group in groups:
        _share_target(steps, group)


def reduce_scatter_in_turn(steps: Builder) -> None:
    """Do a `reduce_scatter` in which one member at a time hands out its shares."""
    me, spare = steps.me, steps.scratch(target())
    for giver in range(steps.count):
        for taker in range(steps.count):
            if taker != giver:
                hand_over(steps, giver, taker, source(taker), spare if giver else target())
        if giver:
            steps.combine(target(), target(), source(me) if giver == me else spare)
        elif me == 0:
            steps.copy(target(), source())
