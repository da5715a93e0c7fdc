"""Algorithms that only move data."""

from __future__ import annotations

from ..._base.startup import NamedTuple
from ..._core.codes import TARGET
from ..._core.plan import NOTHING, Blocks
from ..builder import HANDFUL, Builder, each_of, one_of, some_of, source, target
from .exchanging import exchange
from .routing import MESH, all_pairs, transfer, with_root
from .trees import RADIX, broadcast, collect, distribute, tree_of


def nothing(steps: Builder) -> None:
    """Only take a sequence number."""


def copy(steps: Builder, to: Blocks, block: Blocks) -> None:
    """Only copy a block, which halts the call if it doesn't fit."""
    steps.copy(to, block)


def allgather_small(steps: Builder, mine: Blocks, slots: Blocks) -> None:
    """Give every member each one's small block; with NOTHING for both, that is a barrier."""
    if steps.uses_trees:
        _allgather_by_tree(steps, mine, slots)
    elif steps.swaps:
        _each_to_all(steps, mine, slots)
    else:
        _star(steps, mine, slots)


def _each_to_all(steps: Builder, mine: Blocks, slots: Blocks) -> None:
    others = [(steps.me + step) % steps.count for step in range(1, steps.count)]
    for member in others:
        steps.send(member, mine)
    for member in others:
        steps.receive(member, one_of(slots, member))
    steps.copy(one_of(slots, steps.me), mine)


def _allgather_by_tree(steps: Builder, mine: Blocks, slots: Blocks) -> None:
    tree = tree_of(steps, range(steps.count), 0)
    places = [one_of(slots, member) for member in tree.members]
    branch = some_of(slots, steps.me, len(places))
    if slots != NOTHING and each_of(branch) != places:
        branch = steps.scratch_like(places if slots[0] == TARGET else [NOTHING] * len(places))
    collect(steps, tree, mine, branch)
    if tree.parent is None:
        for at, place in enumerate(places):
            steps.copy(place, one_of(branch, at))
    broadcast(steps, tree, slots)


def _star(steps: Builder, mine: Blocks, slots: Blocks) -> None:
    if steps.me:
        steps.send(0, mine)
        steps.receive(0, slots)
        return
    for member in range(1, steps.count):
        steps.receive(member, one_of(slots, member))
    steps.copy(one_of(slots, 0), mine)
    steps.wait()
    for member in range(1, steps.count):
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


def bcast(steps: Builder, root: int | None, radix: int) -> None:
    """Copy the root's source to the others' target. A large one suits a `radix` of 2."""
    me = steps.me
    if steps.local != steps.remote:
        _bcast_across(steps, root, radix)
        return
    assert root is not None
    block, fork = source() if me == root else target(), root if steps.direct else 0
    if steps.uses_trees or steps.relays:
        broadcast(steps, tree_of(steps, steps.local, root, radix), block)
    elif me == root != fork:
        steps.send(fork, block)
    else:
        if me != root:
            steps.receive(root if me == fork else fork, block, origin=root)
            steps.wait()
        for member in steps.local if me == fork else ():
            if member not in (me, root):
                steps.send(member, block)


def _bcast_across(steps: Builder, root: int | None, radix: int) -> None:
    receivers = steps.remote if root in (steps.me, None) else steps.local
    if not steps.direct or len(receivers) <= HANDFUL:
        sends = [(member, source()) for member in receivers if root == steps.me]
        receives = [(root, target())] if root is not None and root != steps.me else []
        with_root(steps, root, False, sends, receives)
    elif root == steps.me:
        steps.send(receivers[0], source())
    elif root is not None:
        tree = tree_of(steps, receivers, receivers[0], radix)
        tree.parent = root if tree.parent is None else tree.parent
        broadcast(steps, tree, target(), origin=root)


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


def gather_by_tree(steps: Builder, root: int, in_place: bool) -> None:
    """Do an inward `fan` of small, equal blocks."""
    tree, mine = tree_of(steps, steps.local, root), target(root) if in_place else source()
    slots = target(0, steps.count)
    if tree.members != list(steps.local):
        slots = steps.scratch(mine, len(tree.members)) if tree.children else NOTHING
    collect(steps, tree, mine, slots)
    for at, member in enumerate(tree.members if steps.me == root else ()):
        steps.copy(target(member), one_of(slots, at))


def scatter_by_tree(steps: Builder, root: int, in_place: bool) -> None:
    """Do an outward `fan` of small, equal blocks."""
    tree = tree_of(steps, steps.local, root, 2 if steps.relays else RADIX)
    if steps.me == root:
        blocks = [source(member) for member in tree.members]
        slots = steps.in_a_row(blocks, blocks)
    else:
        slots = steps.scratch(target(), len(tree.members)) if tree.children else NOTHING
    distribute(steps, tree, slots, one_of(slots, 0) if in_place else target())


def alltoall_small(steps: Builder, in_place: bool) -> None:
    """Do an `alltoall` of small, equal blocks."""
    exchange(steps, (target if in_place else source)(0, steps.count), target(0, steps.count))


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


def alltoall_then_call(steps: Builder) -> None:
    """Send each other member its source, and hand what they send to the plan's `combine`."""
    slots = steps.scratch(NOTHING, steps.count)
    others = [(steps.me + step) % steps.count for step in range(1, steps.count)]
    sends = [(member, source(member)) for member in others]
    receives = [(member, one_of(slots, member)) for member in reversed(others)]
    transfer(steps, sends, receives, all_pairs(steps))
    steps.copy(one_of(slots, steps.me), source(steps.me))
    steps.wait()
    steps.combine(steps.scratch(NOTHING), slots, NOTHING)


def allgather_then_call(steps: Builder) -> None:
    """Gather every member's small source, and hand them all to the plan's `combine`."""
    slots = steps.scratch(NOTHING, steps.count)
    allgather_small(steps, source(), slots)
    steps.wait()
    steps.combine(steps.scratch(NOTHING), slots, NOTHING)
