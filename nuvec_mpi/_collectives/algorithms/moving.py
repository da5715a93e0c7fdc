"""Algorithms that only move data."""

from __future__ import annotations

from typing import NamedTuple

from ..._core.plan import NOTHING, Blocks
from ..builder import Builder, one_of, source, target
from .routing import MESH, all_pairs, transfer, with_root


def nothing(steps: Builder) -> None:
    """Only take a sequence number."""


def copy(steps: Builder, to: Blocks, block: Blocks) -> None:
    """Only copy a block, which halts the call if it doesn't fit."""
    steps.copy(to, block)


def star(steps: Builder, mine: Blocks, slots: Blocks) -> None:
    """Give every member each one's small block; with NOTHING for both, that is a barrier.

    Two members swap theirs. More send theirs to the hub, which sends back a bundle.
    """
    me, count = steps.me, steps.count
    if count > 2 and me:
        steps.send(0, mine)
        steps.receive(0, slots)
        return
    others = [member for member in range(count) if member != me]
    if count == 2:
        steps.send(1 - me, mine)
    for member in others:
        steps.receive(member, one_of(slots, member))
    steps.copy(one_of(slots, me), mine)
    if count > 2:
        steps.wait()
        for member in others:
            steps.send(member, slots)


def allgather(steps: Builder, mine: Blocks, present: tuple[bool, ...] | None = None) -> None:
    """Give every member each one's block, of any size. Only those `present` have one."""
    me, count = steps.me, steps.count
    owners = {member for member in range(count) if present is None or present[member]}

    def give(member: int, owner: int) -> None:
        if owner in owners:
            steps.send(member, mine if owner == me else target(owner))

    def take(member: int, owner: int) -> None:
        if owner in owners:
            steps.receive(member, target(owner), origin=owner)

    others = [(me + step) % count for step in range(1, count)]
    if steps.direct and count <= MESH:
        for member in others:
            give(member, me)
        for member in reversed(others):
            take(member, member)
    elif steps.direct:
        for step in range(count - 1):
            steps.wait()
            give((me + 1) % count, (me - step) % count)
            take((me - 1) % count, (me - step - 1) % count)
    elif me:
        give(0, me)
        for owner in sorted(others):
            take(0, owner)
    else:
        for owner in others:
            take(owner, owner)
        steps.wait()
        for member, owner in ((member, owner) for member in others for owner in range(count)):
            if owner != member:
                give(member, owner)
    if me in owners:
        steps.copy(target(me), mine)  # while the others' data is on its way


def allgather_across(steps: Builder) -> None:
    """In an intercommunicator: give each member the blocks of the other group."""
    sends = [(member, source()) for member in steps.remote]
    receives = [(member, target(at)) for at, member in enumerate(steps.remote)]
    transfer(steps, sends, receives, all_pairs(steps))


def _tree(steps: Builder, root: int) -> tuple[int | None, list[int]]:
    """Return this member's parent and children in a broadcast."""
    count, me = steps.count, steps.me
    if not steps.direct or count <= MESH // 2:
        fork = root if steps.direct else 0
        if me == fork:
            others = [member for member in range(count) if member not in (me, root)]
            return (None if me == root else root), others
        return (None, [fork]) if me == root else (fork, [])
    place = (me - root) % count
    lowest = place & -place or 1 << count.bit_length()
    strides = [1 << bit for bit in reversed(range(lowest.bit_length() - 1))]
    children = [(me + stride) % count for stride in strides if place + stride < count]
    return ((me - lowest) % count if place else None), children


def bcast(steps: Builder, root: int | None) -> None:
    """Copy the root's source to the others' target."""
    if steps.local != steps.remote:
        sends = [(member, source()) for member in steps.remote if root == steps.me]
        receives = [(root, target())] if root is not None and root != steps.me else []
        with_root(steps, root, False, sends, receives)
        return
    assert root is not None
    parent, children = _tree(steps, root)
    if parent is not None:
        steps.receive(parent, target(), origin=root)
        steps.wait()
    for child in children:
        steps.send(child, source() if parent is None else target())


def fan(steps: Builder, root: int | None, inward: bool, in_place: bool = False) -> None:
    """Move one block on each member into the root's many, or out of them."""
    me = steps.me
    one, many = (source(), target) if inward else (target(), source)
    pairs: list[tuple[int, Blocks]] = []
    if root == me:
        pairs = [(member, many(at)) for at, member in enumerate(steps.remote) if member != me]
    elif root is not None:
        pairs = [(root, one)]
    sends, receives = (pairs, []) if (root == me) != inward else ([], pairs)
    with_root(steps, root, inward, sends, receives)
    if root == me and me in steps.remote and not in_place:
        steps.copy(*((many(me), one) if inward else (one, many(me))))


def alltoall(steps: Builder, in_place: bool = False) -> None:
    """Send each member of the remote group its block, and receive one from each."""
    remote, me = steps.remote, steps.me
    # Each rank starts with its neighbour, so that they don't all start with rank 0.
    turns = [(me + step) % len(remote) for step in range(len(remote))]
    turns = [turn for turn in turns if remote[turn] != me]
    blocks = {turn: source(turn) for turn in turns}
    for turn in turns if in_place else ():
        blocks[turn] = steps.scratch(target(turn))
        steps.copy(blocks[turn], target(turn))
    sends = [(remote[turn], blocks[turn]) for turn in turns]
    receives = [(remote[turn], target(turn)) for turn in reversed(turns)]
    transfer(steps, sends, receives, all_pairs(steps))
    if me in remote and not in_place:
        steps.copy(target(me), source(me))


class Neighborhood(NamedTuple):
    """One member's edges in a topology. A neighbour may be PROC_NULL."""

    sources: tuple[int, ...]
    #: The place of each outgoing edge, and its member, in the order of sending.
    destinations: tuple[tuple[int, int], ...]
    #: Every edge of every member, if the hub must relay.
    edges: tuple[tuple[int, int], ...]


def neighbors(steps: Builder, neighborhood: Neighborhood, one_for_all: bool) -> None:
    """Send a block along each outgoing edge, and receive one along each incoming edge."""
    sends = [
        (member, source(0 if one_for_all else at))
        for at, member in neighborhood.destinations
        if member >= 0
    ]
    receives = [
        (member, target(at)) for at, member in enumerate(neighborhood.sources) if member >= 0
    ]
    transfer(steps, sends, receives, neighborhood.edges)


def star_then_call(steps: Builder) -> None:
    """Gather every member's source as `star` does, and hand them all to the plan's `combine`."""
    slots = steps.scratch(NOTHING, steps.count)
    star(steps, source(), slots)
    steps.wait()
    steps.combine(steps.scratch(NOTHING), slots, NOTHING)
