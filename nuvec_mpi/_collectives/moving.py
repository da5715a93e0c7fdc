"""Algorithms that only move data. They address members by index, and know no socket."""

from __future__ import annotations

import marshal
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._data import memory
from .._data.pickling import Payload
from .._data.region import Region, may_overlap
from .._engine.call import Call
from .._engine.context import Context
from .._engine.signature import amount
from .._protocol.frames import ELEMENT, FLAGS, ORDER
from .._protocol.operations import Receive
from .driver import Rounds

#: Up to this many ranks, each may talk to all; beyond, rings and trees keep the links few.
MESH = 8

#: For whom, what, and the region that it was packed from.
Outgoing = tuple[int, Payload | memoryview, Region | None]
#: From whom, and where it goes; without a region it is returned as a payload.
Incoming = tuple[int, Region | None]


class _Look(NamedTuple):
    """The type and memory order of data that is passed on."""

    element: int
    order: int


def _look_of(receive: Receive) -> _Look:
    return _Look(receive.header[ELEMENT], receive.header[FLAGS] & ORDER)


def is_mesh(context: Context) -> bool:
    """Return whether every member may send straight to every other."""
    return len(context.members) <= (MESH if context.direct else 2)


def copy(source: Region, target: Region) -> None:
    """Copy a rank's own data to its slot."""
    if source is target or not source.nbytes:
        return
    if source.view is not None and target.view is not None:
        memory.copy(source.view, target.view[: source.nbytes])
    else:
        piecemeal = target.view is None and may_overlap(source, target)
        target.unpack(source.detached() if piecemeal else source.pack())


def refuse(call: Call, mine: Region, slot: Region) -> Rounds[None]:
    """Fail a collective everywhere, because this rank's data does not fit its own slot."""
    with call.engine.lock:
        call.check_fit(call.engine.me, mine.nbytes, mine.element, 0, slot)
    yield


def shuffle(
    call: Call, sends: Sequence[Outgoing], receives: Sequence[Incoming], via_hub: bool = True
) -> Rounds[list[Payload]]:
    """Make any set of transfers. Without the direct lane, every member must call this."""
    context = call.context
    if via_hub and not context.direct and len(context.members) > 2:
        route = _through_hub if context.index else _as_hub
        return (yield from route(call, sends, receives))
    for index, payload, like in sends:
        call.send(index, payload, like)
    posted = [call.receive(index, region) for index, region in receives]
    yield
    return [receive.payload for receive in posted]


def _through_hub(
    call: Call, sends: Sequence[Outgoing], receives: Sequence[Incoming]
) -> Rounds[list[Payload]]:
    me = call.context.index
    relayed = [send for send in sends if send[0] not in (0, me)]
    slots = [(index, slot and (slot.nbytes, slot.element)) for index, slot in receives]
    manifest = [send[0] for send in relayed], [slot for slot in slots if slot[0] not in (0, me)]
    call.send(0, marshal.dumps(manifest, 2))
    for index, payload, like in sends:
        if index in (0, me):
            call.send(index, payload, like)
    for _, payload, like in relayed:
        call.send(0, payload, like)
    posted = {
        place: call.receive(me if index == me else 0, region)
        for place, (index, region) in sorted(enumerate(receives), key=lambda entry: entry[1][0])
    }
    yield
    return [posted[place].payload for place in range(len(receives))]


def _as_hub(
    call: Call, sends: Sequence[Outgoing], receives: Sequence[Incoming]
) -> Rounds[list[Payload]]:
    members = call.context.members
    leaves = range(1, len(members))
    listed = [call.receive(leaf) for leaf in leaves]
    own = yield from shuffle(call, sends, receives, via_hub=False)
    manifests: list[Any] = [None, *(marshal.loads(each.payload) for each in listed)]  # type: ignore[arg-type]
    cargo = [
        (source, target, call.receive(source))
        for source in leaves
        for target in manifests[source][0]
    ]
    yield
    slots: dict[tuple[int, int], list[tuple[int, int] | None]] = {}
    for target in leaves:
        for source, slot in manifests[target][1]:
            slots.setdefault((source, target), []).append(slot)
    for source, target, receive in cargo:
        sent = (receive.nbytes, receive.header[ELEMENT])
        slot = (slots.get((source, target)) or [(0, 0)]).pop(0)
        if slot and (slot[0] != sent[0] or call.engine.clash(sent[1], slot[1])):
            call.misfit(members[source], amount(*sent), members[target], amount(*slot))
        call.send(target, receive.payload, _look_of(receive))
    yield
    return own


def transfer(
    call: Call,
    sends: Sequence[tuple[int, Region]],
    receives: Sequence[tuple[int, Region]],
    own: tuple[Region, Region] | None = None,
) -> Rounds[None]:
    """Move regions, and copy `own` from its first to its second."""
    source, target = _any_filled(sends, own and own[0]), _any_filled(receives, own and own[1])
    # If the two buffers share memory, everything is read before anything can arrive.
    shared = source is not None and target is not None and may_overlap(source, target)
    outgoing: list[Outgoing] = [
        (index, region.detached() if shared else region.pack(), region) for index, region in sends
    ]
    if own is not None and shared:
        copy(*own)
    rounds = shuffle(call, outgoing, receives)
    next(rounds)
    if own is not None and not shared:
        copy(*own)  # while the others' data is on its way
    yield
    yield from rounds


def _any_filled(blocks: Sequence[tuple[int, Region]], own: Region | None) -> Region | None:
    """Return a block of one buffer that is not empty, if there is any."""
    for _, region in blocks:
        if region.nbytes:
            return region
    return own


def _tree(context: Context, root: int) -> tuple[int | None, list[int]]:
    """Return this member's parent and children in a broadcast."""
    count, me = len(context.members), context.index
    if not context.direct or count <= MESH // 2:
        fork = root if context.direct else 0
        if me == fork:
            others = [index for index in range(count) if index not in (me, root)]
            return (None if me == root else root), others
        return (None, [fork]) if me == root else (fork, [])
    place = (me - root) % count
    lowest = place & -place or 1 << count.bit_length()
    steps = [1 << bit for bit in reversed(range(lowest.bit_length() - 1))]
    children = [(me + step) % count for step in steps if place + step < count]
    return ((me - lowest) % count if place else None), children


def bcast(call: Call, root: int, region: Region | None, payload: Any = None) -> Rounds[Payload]:
    """Spread the root's `region` or, without regions, its `payload`, which is returned."""
    parent, children = _tree(call.context, root)
    like: Region | _Look | None = region
    if parent is not None:
        receive = call.receive(parent, region)
        yield
        payload, like = receive.payload, _look_of(receive)
    if children:
        data = payload if region is None else region.pack()
        for child in children:
            call.send(child, data, like)
        yield
    return payload  # type: ignore[no-any-return]


def allgather(
    call: Call, mine: Any, slots: Sequence[Region | None], present: Sequence[bool] | None = None
) -> Rounds[list[Payload]]:
    """Give every member each one's part: a region for its slot, or a payload to return.

    Only the members that are `present` have a part.
    """
    context = call.context
    count, me = len(context.members), context.index
    parts: list[Any] = [b""] * count
    like, home = mine if isinstance(mine, Region) else None, slots[me]
    if like is not None and home is not None and may_overlap(like, home):
        copy(like, home)  # out of the way of the parts that arrive
        like = home
    parts[me] = mine if like is None else like.pack()
    owners = [index for index in range(count) if present is None or present[index]]
    landed: dict[int, Receive] = {}

    def give(target: int, owner: int) -> None:
        slot = slots[owner]
        if owner == me:
            call.send(target, parts[me], like)
        else:
            data = landed[owner].payload if slot is None else slot.pack()
            call.send(target, data, _look_of(landed[owner]))

    def take(source: int, owner: int) -> None:
        landed[owner] = call.receive(source, slots[owner])

    def keep() -> None:
        if like is not None and home is not None and like is not home:
            home.unpack(parts[me])

    if is_mesh(context):
        others = [(me + step) % count for step in range(1, count)]
        for target in others if me in owners else ():
            give(target, me)
        keep()
        for source in reversed(others):
            if source in owners:
                take(source, source)
        yield
    elif context.direct:
        keep()
        for step in range(count - 1):
            passing, coming = (me - step) % count, (me - step - 1) % count
            if present is None or present[passing]:
                give((me + 1) % count, passing)
            if present is None or present[coming]:
                take((me - 1) % count, coming)
            yield
    else:
        keep()
        if me and me in owners:
            give(0, me)
        for owner in owners:
            if owner != me:
                take(0 if me else owner, owner)
        yield
        for target in range(1, 1 if me else count):
            for owner in owners:
                if owner != target:
                    give(target, owner)
        yield
    for owner, receive in landed.items():
        parts[owner] = receive.payload
    return parts
