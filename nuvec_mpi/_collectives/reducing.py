"""Algorithms that combine data.

Every one folds from the left in rank order, ((a0 + a1) + a2) + ..., whatever the size,
the lane or the rank that does it. That gives the same bits everywhere, and suits
operations that don't commute.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from .._data.reduce import Combine
from .._data.region import Region, allocate, may_overlap
from .._engine.call import Call
from .driver import Rounds
from .moving import Outgoing, shuffle

#: A rank that combines whole vectors takes no more than this many bytes of them at a time.
_BATCH_BYTES = 32 * 1024 * 1024


def fold(operands: Sequence[Any], combine: Combine, out: memoryview) -> None:
    """Combine packed operands into `out`, which may be one of the first two."""
    total = operands[0]
    for operand in operands[1:]:
        combine(total, operand, out)
        total = out
    if total is not out:
        out[:] = total


def _target(result: Region) -> memoryview:
    """Return where to compute a result: in place if that can be done."""
    return allocate(result.nbytes) if result.view is None else result.view


def _input(mine: Region, result: Region) -> memoryview:
    """Return packed data that stays as it is while `result` is written, unless it is in place."""
    return mine.detached() if mine is not result and may_overlap(mine, result) else mine.pack()


def _store(result: Region, out: memoryview) -> None:
    if result.view is None:
        result.unpack(out)


def _gather_and_fold(
    call: Call,
    sends: Sequence[Outgoing],
    sources: Sequence[int],
    own: memoryview | None,
    in_place: bool,
    like: Region,
    combine: Combine,
    out: memoryview,
    via_hub: bool = True,
) -> Rounds[None]:
    """Make `sends`, and leave in `out` the fold of one vector from each source."""
    me = call.context.index
    if in_place and own is not None and me not in sources[:2]:
        own, in_place = memoryview(bytes(own)), False
    operands, receives, free = [], [], not in_place
    for place, source in enumerate(sources):
        if source == me and own is not None:
            operands.append(own)
        else:
            operands.append(out if free and place < 2 else allocate(len(out)))
            receives.append((source, Region(operands[-1], like.count, like.datatype, like.order)))
            free = False
    yield from shuffle(call, sends, receives, via_hub)
    fold(operands, combine, out)


def reduce(
    call: Call,
    root: int | None,
    mine: Region | None,
    result: Region | None,
    combine: Combine,
    via_hub: bool = True,
) -> Rounds[None]:
    """Fold the vectors of the root's remote group, which is its own in an intracommunicator."""
    context = call.context
    if result is None:
        sends = [] if root is None or mine is None else [(root, mine.pack(), mine)]
        yield from shuffle(call, sends, [], via_hub)
        return
    own, out = None if mine is None else _input(mine, result), _target(result)
    in_place = mine is result and result.view is not None
    sources = context.remote
    batch = max(_BATCH_BYTES // (result.nbytes or 1), 2)
    if via_hub and not context.direct:
        batch = len(sources)
    if in_place and own is not None and context.index not in sources[:batch]:
        own, in_place = memoryview(bytes(own)), False
    yield from _gather_and_fold(
        call, [], sources[:batch], own, in_place, result, combine, out, via_hub
    )
    spare = allocate(result.nbytes if len(sources) > batch else 0)
    for source in sources[batch:]:
        if source != context.index:
            call.receive(source, Region(spare, result.count, result.datatype, result.order))
            yield
        combine(out, own if source == context.index and own is not None else spare, out)
    _store(result, out)


def allreduce_at_hub(call: Call, mine: Region, result: Region, combine: Combine) -> Rounds[None]:
    """Have the hub fold everything and send out the result."""
    if call.context.index:
        call.send(0, mine.pack(), mine)
        yield
        call.receive(0, result)
    else:
        yield from reduce(call, 0, mine, result, combine, via_hub=False)
        data = result.pack()
        for leaf in range(1, len(call.context.members)):
            call.send(leaf, data, result)
    yield


def allreduce_in_shares(call: Call, mine: Region, result: Region, combine: Combine) -> Rounds[None]:
    """Have each rank fold one share of the vector, then gather the shares."""
    count, me = len(call.context.members), call.context.index
    bounds = [result.count * index // count for index in range(count + 1)]
    data, out, unit = _input(mine, result), _target(result), result.unit
    whole = Region(out, result.count, result.datatype)
    shares = [whole.part(low, high - low) for low, high in pairwise(bounds)]
    pieces = [data[low * unit : high * unit] for low, high in pairwise(bounds)]
    others = [(me + step) % count for step in range(1, count)]
    share = shares[me]
    share.order = result.order
    yield from _gather_and_fold(
        call,
        [(index, pieces[index], mine) for index in others],
        range(count),
        pieces[me],
        mine is result and result.view is not None,
        share,
        combine,
        share.pack(),
    )
    sends: list[Outgoing] = [(index, share.pack(), share) for index in others]
    yield from shuffle(call, sends, [(index, shares[index]) for index in reversed(others)])
    _store(result, out)


def reduce_across(
    call: Call, mine: Region, like: Region, result: Region, first: int, combine: Combine
) -> Rounds[None]:
    """In an intercommunicator: fold the other group's vectors, and keep from item `first` on."""
    remote, data, out = call.context.remote, mine.pack(), allocate(like.nbytes)
    sends: list[Outgoing] = [(index, data, mine) for index in remote]
    yield from _gather_and_fold(call, sends, remote, None, False, like, combine, out)
    result.unpack(out[first * like.unit :][: result.nbytes])


def reduce_scatter(
    call: Call, pieces: Sequence[Region], result: Region, combine: Combine
) -> Rounds[None]:
    """Leave each rank the fold of everybody's piece for it."""
    me = call.context.index
    sends: list[Outgoing] = [
        (index, piece.pack(), piece) for index, piece in enumerate(pieces) if index != me
    ]
    own = pieces[me].pack()
    out = allocate(result.nbytes) if may_overlap(pieces[me], result) else _target(result)
    yield from _gather_and_fold(call, sends, range(len(pieces)), own, False, result, combine, out)
    if out is not result.view:
        result.unpack(out)


def prefix(call: Call, mine: Any, join: Callable[[Any, Any], Any]) -> Rounds[Any]:
    """Return the fold of the lower ranks' payloads, or None on the first rank."""
    context = call.context
    count, me = len(context.members), context.index
    before = None
    if context.direct:
        if me:
            receive = call.receive(me - 1)
            yield
            before = receive.payload
        if me + 1 < count:
            call.send(me + 1, mine if before is None else join(before, mine))
    elif me:
        call.send(0, mine)
        receive = call.receive(0)
        yield
        return receive.payload
    else:
        for leaf in range(1, count):
            call.send(leaf, mine)
            receive = call.receive(leaf)
            yield
            mine = join(mine, receive.payload)
    yield
    return before


def scan(
    call: Call, mine: Region, result: Region, combine: Combine, inclusive: bool
) -> Rounds[None]:
    """Leave each rank the fold of the lower ranks' vectors, and its own if `inclusive`."""

    def join(left: bytes | memoryview, right: bytes | memoryview) -> memoryview:
        out = allocate(len(left))
        combine(memoryview(left), memoryview(right), out)
        return out

    data = mine.pack()
    before = yield from prefix(call, data, join)
    if inclusive:
        result.unpack(data if before is None else join(before, data))
    elif before is not None:
        result.unpack(before)
