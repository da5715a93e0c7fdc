"""Trees of members, in which each host is one branch, and moving blocks along them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from ..._core.plan import Blocks
from ..builder import Builder, one_of, some_of

#: Each level of a tree joins so many branches. A wider tree has fewer rounds, and busier ranks.
RADIX = 4


def _branches(place: int, count: int, radix: int) -> tuple[int | None, list[range]]:
    """Return the parent of a place in a k-nomial tree, and the places under each child."""
    stride, branches = 1, []
    while stride < count and place % (stride * radix) == 0:
        starts = range(place + stride, min(place + stride * radix, count), stride)
        branches += [range(start, min(start + stride, count)) for start in starts]
        stride *= radix
    return (place - place % (stride * radix) if place else None), branches


class Tree:
    """One member's place in a tree. Only the first member of a group has links outside it."""

    def __init__(self, groups: Sequence[Sequence[int]], me: int, radix: int = RADIX) -> None:
        #: All members, the top first. Every branch is a run of these.
        self.order = order = [member for group in groups for member in group]
        starts, place = list(accumulate(map(len, groups), initial=0)), order.index(me)
        group = bisect_right(starts, place) - 1
        first = starts[group]
        above, inner = _branches(place - first, len(groups[group]), radix)
        spans = [(first + span.start, first + span.stop) for span in inner]
        self.parent = None if above is None else order[first + above]
        if above is None:
            above, outer = _branches(group, len(groups), radix)
            spans += [(starts[span.start], starts[span.stop]) for span in outer]
            self.parent = None if above is None else order[starts[above]]
        #: This member, and all below it.
        self.members = order[place : spans[-1][1] if spans else place + 1]
        #: Each child, with the place and length of its branch in `members`; the largest first.
        self.children = [(order[low], low - place, high - low) for low, high in reversed(spans)]


def tree_of(steps: Builder, members: range, top: int, radix: int = RADIX) -> Tree:
    """Return the tree of some members, this one among them, that starts at `top`."""
    turned = [*range(top, members.stop), *range(members.start, top)]
    return Tree(steps.by_host(turned), steps.me, radix)


def collect(steps: Builder, tree: Tree, mine: Blocks, slots: Blocks) -> None:
    """Pass each member's blocks up to the top.

    `slots` has room for those of `tree.members`, and holds them afterwards. A leaf needs none.
    """
    width = mine[2]
    if tree.parent is not None and not tree.children:
        steps.send(tree.parent, mine)
        return
    for child, first, count in tree.children:
        in_order = width == 1 and tree.members[first : first + count] == [
            *range(child, child + count)
        ]
        branch = some_of(slots, first * width, count * width)
        steps.receive(child, branch, origin=child if in_order else steps.sender)
    for at in range(width):
        steps.copy(one_of(slots, at), one_of(mine, at))
    steps.wait()
    if tree.parent is not None:
        steps.send(tree.parent, slots)


def distribute(steps: Builder, tree: Tree, slots: Blocks, mine: Blocks) -> None:
    """Do the reverse: bring each member its own blocks, out of the top's `slots`."""
    width = mine[2]
    if tree.parent is not None:
        steps.receive(tree.parent, slots if tree.children else mine, origin=steps.sender)
        steps.wait()
        if not tree.children:
            return
    for child, first, count in tree.children:
        steps.send(child, some_of(slots, first * width, count * width))
    for at in range(width):
        steps.copy(one_of(mine, at), one_of(slots, at))


def broadcast(steps: Builder, tree: Tree, blocks: Blocks, origin: int | None = None) -> None:
    """Copy the top's blocks to those of all the others."""
    if tree.parent is not None:
        steps.receive(tree.parent, blocks, tree.order[0] if origin is None else origin)
        steps.wait()
    for child, _, _ in tree.children:
        steps.send(child, blocks)
