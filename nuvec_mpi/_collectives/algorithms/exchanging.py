"""A small block from each member for each, in a logarithmic number of messages.

The first member of each host collects the host's blocks. These leaders exchange them by Bruck's
algorithm: a block that must go d leaders further makes one move for each digit of d. Then they
hand them out. If there is only one host, every member is a leader.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._core.plan import Blocks
from ..builder import Builder, each_of, one_of
from .trees import RADIX, Tree, collect, distribute

#: A leader holds a block for each member, from each that it leads; but no more than so many.
MOST_BLOCKS = 65536


def _groups(steps: Builder) -> list[list[int]]:
    """Return each leader with the members that it leads."""
    hosts = steps.by_host(range(steps.count))
    size = max(1, MOST_BLOCKS // steps.count) if len(hosts) > 1 else 1
    return [host[at : at + size] for host in hosts for at in range(0, len(host), size)]


def exchange(steps: Builder, given: Blocks, into: Blocks) -> None:
    """Put the block that each member has `given` for this one `into` that member's place."""
    count, groups, sizes = steps.count, _groups(steps), each_of(given)
    place = next(at for at, group in enumerate(groups) if steps.me in group)
    group = groups[place]
    tree = Tree([group], steps.me)
    outgoing = steps.scratch_like(sizes * len(tree.members)) if tree.children else given
    if len(group) > 1:
        collect(steps, tree, given, outgoing)
    wanted = [sizes[member] for member in tree.members for _ in range(count)]
    incoming = steps.scratch_like(wanted) if tree.children else into
    if tree.parent is None:
        parcels = [
            [one_of(outgoing, at * count + to) for at in range(len(group)) for to in others]
            for others in groups[place:] + groups[:place]
        ]
        _pass_on(steps, groups, place, parcels, sizes)
        for distance, parcel in enumerate(parcels):
            senders = groups[place - distance]
            slots = [at * count + sender for sender in senders for at in range(len(group))]
            for slot, block in zip(slots, parcel, strict=True):
                steps.copy(one_of(incoming, slot), block)
    if len(group) > 1:
        distribute(steps, tree, incoming, into)
    steps.wait()


def _pass_on(
    steps: Builder,
    groups: Sequence[Sequence[int]],
    place: int,
    parcels: list[list[Blocks]],
    sizes: Sequence[Blocks],
) -> None:
    """Replace the parcel for the group at each distance ahead by that from so far behind."""
    count = len(groups)

    def contents(distance: int, moved: int) -> list[Blocks]:
        start = place - moved
        return [sizes[to] for _ in groups[start] for to in groups[(start + distance) % count]]

    stride = 1
    while stride < count:
        for jump in range(stride, min(stride * RADIX, count), stride):
            moving = [at for at in range(count) if at // stride % RADIX == jump // stride]
            leaving = [like for at in moving for like in contents(at, at % stride)]
            blocks = [block for at in moving for block in parcels[at]]
            steps.send(groups[(place + jump) % count][0], steps.in_a_row(blocks, leaving))
            arriving = [contents(at, at % stride + jump) for at in moving]
            room = steps.scratch_like([like for parcel in arriving for like in parcel])
            steps.receive(groups[place - jump][0], room, origin=steps.sender)
            places = iter(each_of(room))
            for at, parcel in zip(moving, arriving, strict=True):
                parcels[at] = [next(places) for _ in parcel]
        steps.wait()
        stride *= RADIX
