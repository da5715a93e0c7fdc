"""Algorithms that combine data.

Every one folds from the left in rank order, ((a0 + a1) + a2) + ..., whatever the size,
the lane or the rank that does it. That gives the same bits everywhere, and suits
operations that don't commute. In each, `mine` is the target if the call is in place.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._core.plan import NOTHING, Blocks
from ..builder import Builder, one_of, share_of, source, target
from .routing import Transfers, all_pairs, transfer, with_root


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


def _start(steps: Builder, sends: Transfers, receives: Transfers) -> None:
    for member, blocks in sends:
        steps.send(member, blocks)
    for member, blocks in receives:
        steps.receive(member, blocks)


def reduce(steps: Builder, root: int | None, mine: Blocks, at_once: bool) -> None:
    """Fold the vectors of the root's remote group, which is its own in an intracommunicator."""
    if root != steps.me:
        with_root(steps, root, True, [] if root is None else [(root, mine)], [])
        return
    fold = _Fold(steps, steps.remote, mine, target(), at_once or not steps.direct)
    with_root(steps, root, True, [], fold.receives)
    fold.finish()


def allreduce_everywhere(steps: Builder, mine: Blocks) -> None:
    """Have each member fold all the vectors of its remote group."""
    fold = _Fold(steps, steps.remote, mine, target())
    sends = [(member, mine) for member in steps.remote if member != steps.me]
    transfer(steps, sends, fold.receives, all_pairs(steps))
    fold.finish()


def allreduce_at_hub(steps: Builder, mine: Blocks, at_once: bool) -> None:
    """Have the hub fold everything and send out the result."""
    if steps.me:
        _start(steps, [(0, mine)], [(0, target())])
        return
    fold = _Fold(steps, range(steps.count), mine, target(), at_once)
    _start(steps, [], fold.receives)
    fold.finish()
    _start(steps, [(member, target()) for member in range(1, steps.count)], [])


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


def fold_objects_at_hub(steps: Builder) -> None:
    """Have the hub combine all the objects of a group in one step, for its remote group."""
    if steps.me:
        _start(steps, [(0, source())], [(0, target())])
        return
    objects = steps.scratch(NOTHING, steps.count)
    _start(steps, [], [(member, one_of(objects, member)) for member in range(1, steps.count)])
    steps.copy(one_of(objects, 0), source())
    steps.wait()
    for group, others in {steps.remote: steps.local, steps.local: steps.remote}.items():
        result = target() if 0 in others else steps.scratch(NOTHING)
        steps.combine(result, (objects[0], objects[1] + group.start, len(group), 0, 1), NOTHING)
        _start(steps, [(member, result) for member in others if member], [])


def prefix(steps: Builder, mine: Blocks, before: Blocks, like: Blocks) -> None:
    """Put the fold of the lower members' blocks into `before`, except on the first member.

    The sums so far are kept in scratch blocks `like` another, or in open ones.
    """
    me, count = steps.me, steps.count
    if steps.direct:
        total = mine
        if me:
            steps.receive(me - 1, before)
            steps.wait()
        if 0 < me < count - 1:
            steps.combine(total := steps.scratch(like), before, mine)
        if me < count - 1:
            steps.send(me + 1, total)
    elif me:
        _start(steps, [(0, mine)], [(0, before)])
    else:
        total, sized = mine, steps.scratch(like, 2)
        for member in range(1, count):
            spare = steps.scratch(NOTHING, 2) if like == NOTHING else sized
            _start(steps, [(member, total)], [(member, one_of(spare, 0))])
            steps.wait()
            if member < count - 1:
                steps.combine(one_of(spare, 1), total, one_of(spare, 0))
                total = one_of(spare, 1)
    steps.wait()


def scan(steps: Builder, mine: Blocks, inclusive: bool) -> None:
    """Leave each member the fold of the lower members' vectors, and its own if `inclusive`."""
    before = steps.scratch(target()) if steps.me else NOTHING
    prefix(steps, mine, before, target())
    if steps.me and inclusive:
        steps.combine(target(), before, mine)
    elif steps.me or inclusive:
        steps.copy(target(), before if steps.me else mine)
