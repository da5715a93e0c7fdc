"""Binds a buffer collective's arguments, and chooses its algorithm.

One plan serves the blocking, nonblocking and persistent forms. Whatever is wrong with
the arguments regardless of the other ranks' is raised here, before the call counts as
made. An algorithm is chosen only from values that all ranks share.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from .._base.arguments import integer
from .._base.constants import ERR_COUNT, ERR_ROOT, PROC_NULL, ROOT
from .._base.errors import MPIError
from .._data import specs
from .._data.reduce import USER_DEFINED, Combine, Reduction
from .._data.region import EMPTY, Region, allocate, may_overlap
from .._data.sentinels import is_in_place
from .._engine import signature as kinds
from .._engine.call import Call
from .._engine.context import Context
from .._engine.signature import encode
from . import mesh, moving, reducing, star
from .driver import Plan, Rounds, warn_of_order
from .star import exchange_now

#: Parts up to this size go round the star, if their sum stays below the second figure.
_SMALL, _SMALL_SUM = 4096, 256 * 1024
#: A reduction is shared out when each rank's share has this many bytes.
_SHARE = 32 * 1024

#: Reads a spec of several blocks: `specs.vector`, `specs.vector_w` or `equal_blocks`.
Splitter = Callable[[Any, bool, int], list[Region]]


def equal_blocks(spec: Any, writable: bool, count: int) -> list[Region]:
    """Return the regions of a spec of `count` equal blocks."""
    return _cut(specs.blocks(spec, writable, count), count)


def _cut(whole: Region, count: int) -> list[Region]:
    each = whole.count // (count or 1)
    blocks = [whole.part(block * each, each) for block in range(count)]
    if whole.order:
        for block in blocks:
            block.order = whole.order
    return blocks


def root_index(context: Context, root: int) -> int | None:
    """Return the root's index, or None for a rank that only stands by."""
    if type(root) is not int:
        root = integer(root)
    if 0 <= root < len(context.remote):
        return context.remote[root]
    if context.split and root in (ROOT, PROC_NULL):
        return context.index if root == ROOT else None
    detail = f"the root is {root}, but the ranks go from 0 to {len(context.remote) - 1}"
    raise context.raising(MPIError(ERR_ROOT, detail))


def rooted(context: Context, kind: int, root: int | None, op: int = 0) -> int:
    """Return the signature of a call with a root. Between groups, not all know the root."""
    return encode(kind, op, -1 if context.split or root is None else root)


def _plan(
    context: Context,
    call: int,
    like: Region | None,
    algorithm: Callable[..., Rounds[Any]],
    *args: Any,
    own: tuple[Region, Region] | None = None,
    sized: bool = True,
) -> Plan:
    """Return a plan whose signature describes `like`, after a look at this rank's `own` slot."""
    if own is not None and not _fits(context, *own):
        algorithm, args = moving.refuse, own
    if like is None or context.split:
        return Plan(context, call, algorithm, args)
    total = like.nbytes if sized else 0
    return Plan(context, call, algorithm, args, total, like.element, like.order)


def _fits(context: Context, mine: Region, slot: Region) -> bool:
    if mine.order != slot.order and mine.order and slot.order:
        warn_of_order()
    return mine.nbytes == slot.nbytes and not context.engine.clash(mine.element, slot.element)


class _Small(Plan):
    """A plan that swaps small parts round the star, and then joins or combines them."""

    __slots__ = ()

    def run(self) -> None:
        mine, result, combine = self.args
        data = mine.pack().tobytes()
        parts = exchange_now(self.context, self.call, data, self.total, self.element, self.order)
        result.unpack(b"".join(parts) if combine is None else _folded(parts, combine))


def _small(call: Call, mine: Region, result: Region, combine: Combine | None) -> Rounds[None]:
    parts = yield from star.exchange(call, mine.pack())
    result.unpack(b"".join(parts) if combine is None else _folded(parts, combine))


def _folded(parts: list[bytes], combine: Combine) -> memoryview:
    out = allocate(len(parts[0]))
    reducing.fold(list(map(memoryview, parts)), combine, out)  # type: ignore[arg-type]
    return out


class _Mesh(Plan):
    """A plan in which a few ranks each send their block to all the others."""

    __slots__ = ()

    def run(self) -> None:
        mine, result = self.args
        if (
            mine.view is None
            or result.view is None
            or not mesh.allgather_now(self, mine.view, result)
        ):
            super().run()


def _mesh(call: Call, mine: Region, result: Region) -> Rounds[Any]:
    return moving.allgather(call, mine, _cut(result, len(call.context.members)))


def barrier(context: Context, kind: int = kinds.BARRIER) -> Plan:
    """Plan a barrier."""
    return Plan(context, kind, star.exchange, (b"",))


def bcast(context: Context, buf: Any, root: int) -> Plan:
    """Plan a Bcast."""
    source = root_index(context, root)
    call = rooted(context, kinds.BCAST, source)
    region = EMPTY if source is None else specs.single(buf, source != context.index)
    if not context.split:
        return _plan(context, call, region, moving.bcast, source, region)
    sends = [(target, region) for target in context.remote if source == context.index]
    receives = [(source, region)] if source in context.remote else []
    return _plan(context, call, None, moving.transfer, sends, receives)


def gather(context: Context, sendbuf: Any, recvbuf: Any, root: int, split: Splitter) -> Plan:
    """Plan a Gather or a Gatherv."""
    kind = kinds.GATHER if split is equal_blocks else kinds.GATHERV
    return _fan(context, kind, sendbuf, recvbuf, root, split, inward=True)


def scatter(context: Context, sendbuf: Any, recvbuf: Any, root: int, split: Splitter) -> Plan:
    """Plan a Scatter or a Scatterv."""
    kind = kinds.SCATTER if split is equal_blocks else kinds.SCATTERV
    return _fan(context, kind, recvbuf, sendbuf, root, split, inward=False)


def _fan(
    context: Context, kind: int, one: Any, many: Any, root: int, split: Splitter, inward: bool
) -> Plan:
    """Plan the transfers between `one` block on each rank and `many` on the root."""
    center, me = root_index(context, root), context.index
    pairs: list[tuple[int, Region]] = []
    like = own = None
    if center == me:
        blocks = split(many, inward, len(context.remote))
        pairs = [pair for pair in zip(context.remote, blocks, strict=True) if pair[0] != me]
        if not context.split:
            like = blocks[me]
            if not is_in_place(one):
                mine = specs.single(one, not inward)
                own = (mine, like) if inward else (like, mine)
    elif center is not None:
        like = specs.single(one, not inward)
        pairs = [(center, like)]
    sends, receives = (pairs, []) if (center == me) != inward else ([], pairs)
    call, sized = rooted(context, kind, center), split is equal_blocks
    return _plan(context, call, like, moving.transfer, sends, receives, own, own=own, sized=sized)


def allgather(context: Context, sendbuf: Any, recvbuf: Any) -> Plan:
    """Plan an Allgather."""
    count = len(context.remote)
    result = specs.blocks(recvbuf, True, count)
    size = result.nbytes // count
    small = size <= _SMALL and result.nbytes <= _SMALL_SUM
    if context.split or not (small or moving.is_mesh(context)):
        return _allgather(context, kinds.ALLGATHER, sendbuf, _cut(result, count))
    if is_in_place(sendbuf):
        mine = _cut(result, count)[context.index]
    else:
        mine = specs.single(sendbuf, False)
        if not small and may_overlap(mine, result):
            return _allgather(context, kinds.ALLGATHER, sendbuf, _cut(result, count))
    if mine.nbytes != size or mine.element != result.element or mine.order:
        slot = _cut(result, count)[context.index]
        if not _fits(context, mine, slot):
            return _plan(context, kinds.ALLGATHER, slot, moving.refuse, mine, slot)
    if not small:
        return _Mesh(
            context, kinds.ALLGATHER, _mesh, (mine, result), size, result.element, mine.order
        )
    args = (mine, result, None)
    return _Small(context, kinds.ALLGATHER, _small, args, size, result.element, mine.order)


def allgatherv(context: Context, sendbuf: Any, recvbuf: Any) -> Plan:
    """Plan an Allgatherv."""
    slots = specs.vector(recvbuf, True, len(context.remote))
    return _allgather(context, kinds.ALLGATHERV, sendbuf, slots)


def _allgather(context: Context, kind: int, sendbuf: Any, slots: list[Region]) -> Plan:
    if context.split:
        mine = specs.single(sendbuf, False)
        sends = [(target, mine) for target in context.remote]
        receives = list(zip(context.remote, slots, strict=True))
        return _plan(context, kind, None, moving.transfer, sends, receives)
    slot = slots[context.index]
    mine = slot if is_in_place(sendbuf) else specs.single(sendbuf, False)
    plan = _plan(context, kind, slot, moving.allgather, mine, slots, own=(mine, slot))
    if kind == kinds.ALLGATHERV:
        plan.total = sum([slot.nbytes for slot in slots])
        if plan.total <= _SMALL * len(slots) and plan.algorithm is moving.allgather:
            plan.algorithm = _small_allgatherv
    return plan


def _small_allgatherv(call: Call, mine: Region, slots: list[Region]) -> Rounds[None]:
    parts = yield from star.exchange(call, mine.pack())
    for peer, part, slot in zip(call.context.members, parts, slots, strict=True):
        if call.check_fit(peer, len(part), 0, 0, slot):
            slot.unpack(part)
    yield


def alltoall(context: Context, kind: int, sendbuf: Any, recvbuf: Any, split: Splitter) -> Plan:
    """Plan an Alltoall in any of its forms."""
    remote, me = context.remote, context.index
    slots = split(recvbuf, True, len(remote))
    in_place = not context.split and is_in_place(sendbuf)
    blocks = slots if in_place else split(sendbuf, False, len(remote))
    # Each rank starts with its neighbour, so that they don't all start with rank 0.
    turns = [(context.rank + step) % len(remote) for step in range(len(remote))]
    sends = [(remote[turn], blocks[turn]) for turn in turns if remote[turn] != me]
    receives = [(remote[turn], slots[turn]) for turn in reversed(turns) if remote[turn] != me]
    own = None if context.split else (blocks[me], slots[me])
    like = own[1] if own and kind == kinds.ALLTOALL else None
    return _plan(context, kind, like, moving.transfer, sends, receives, own, own=own)


def neighbors(
    context: Context,
    kind: int,
    sends: Sequence[tuple[int, Region]],
    receives: Sequence[tuple[int, Region]],
) -> Plan:
    """Plan a neighbourhood collective."""
    sends, receives = ([pair for pair in side if pair[0] >= 0] for side in (sends, receives))
    return _plan(context, kind, None, moving.transfer, sends, receives)


def _operands(context: Context, sendbuf: Any, recvbuf: Any) -> tuple[Region, Region]:
    """Return a reduction's input and output, which are one region if it is in place."""
    result = specs.single(recvbuf, True)
    if not context.split and (sendbuf is recvbuf or is_in_place(sendbuf)):
        return result, result
    mine = specs.single(sendbuf, False)
    _check_alike(mine, result, result.count)
    return mine, result


def _check_alike(mine: Region, result: Region, count: int) -> None:
    if mine.datatype is not result.datatype and (
        mine.unit != result.unit or mine.element != result.element
    ):
        raise ValueError("the send and receive buffers of a reduction have different datatypes")
    if mine.count != count:
        raise ValueError(f"a reduction's send count is {mine.count}, but its result needs {count}")
    if mine.order != result.order and mine.order and result.order:
        warn_of_order()


def reduce(context: Context, sendbuf: Any, recvbuf: Any, op: Reduction, root: int) -> Plan:
    """Plan a Reduce."""
    center = root_index(context, root)
    mine = result = None
    if center != context.index:
        mine = None if center is None else specs.single(sendbuf, False)
    elif context.split:
        result = specs.single(recvbuf, True)
    else:
        mine, result = _operands(context, sendbuf, recvbuf)
    like = result or mine
    combine = None if like is None else op.bind(like)
    call = rooted(context, kinds.REDUCE, center, op.code)
    return _plan(context, call, like, reducing.reduce, center, mine, result, combine)


def allreduce(context: Context, sendbuf: Any, recvbuf: Any, op: Reduction) -> Plan:
    """Plan an Allreduce."""
    mine, result = _operands(context, sendbuf, recvbuf)
    combine = op.bind(result)
    call, count, nbytes = encode(kinds.ALLREDUCE, op.code), len(context.members), result.nbytes
    if context.split:
        return _plan(context, call, None, reducing.reduce_across, mine, result, result, 0, combine)
    if count <= moving.MESH and nbytes <= _SMALL:
        args = (mine, result, combine)
        return _Small(context, call, _small, args, nbytes, result.element, mine.order)
    # Programs' functions count on whole vectors: of records sent as BYTE, say, or for a top-k.
    shared = context.direct and count > 1 and nbytes >= count * _SHARE and op.code != USER_DEFINED
    algorithm = reducing.allreduce_in_shares if shared else reducing.allreduce_at_hub
    return _plan(context, call, result, algorithm, mine, result, combine)


def reduce_scatter_block(context: Context, sendbuf: Any, recvbuf: Any, op: Reduction) -> Plan:
    """Plan a Reduce_scatter_block."""
    if not context.split and is_in_place(sendbuf):
        whole = specs.blocks(recvbuf, True, context.size)
        return _reduce_scatter(
            context, whole, None, [whole.count // context.size] * context.size, op
        )
    whole, result = specs.blocks(sendbuf, False, context.size), specs.single(recvbuf, True)
    return _reduce_scatter(context, whole, result, [result.count] * context.size, op)


def reduce_scatter(
    context: Context, sendbuf: Any, recvbuf: Any, recvcounts: Sequence[int] | None, op: Reduction
) -> Plan:
    """Plan a Reduce_scatter. Without counts, the ranks first tell each other theirs."""
    result = specs.single(recvbuf, True)
    in_place = not context.split and is_in_place(sendbuf)
    whole = result if in_place else specs.single(sendbuf, False)
    if recvcounts is not None:
        counts = specs.integers(recvcounts, context.size)
    elif in_place or context.split:
        raise TypeError("recvcounts is needed in place, and in an intercommunicator")
    else:
        told = exchange_now(context, kinds.REDUCE_SCATTER, b"%d" % result.count)
        counts = list(map(int, told))
    return _reduce_scatter(context, whole, None if in_place else result, counts, op)


def _reduce_scatter(
    context: Context, whole: Region, result: Region | None, counts: list[int], op: Reduction
) -> Plan:
    if min(counts) < 0:
        raise context.raising(MPIError(ERR_COUNT, f"a count is negative: {min(counts)}"))
    _check_alike(whole, result or whole, sum(counts))
    count, starts = counts[context.rank], list(accumulate(counts, initial=0))
    if result is not None and result.count != count:
        raise ValueError(f"the receive count is {result.count}, but this rank's share is {count}")
    result = result or whole.part(0, count)
    call, combine = encode(kinds.REDUCE_SCATTER, op.code), op.bind(whole)
    if context.split:
        args = (whole, whole, result, starts[context.rank], combine)
        return _plan(context, call, None, reducing.reduce_across, *args)
    pieces = list(map(whole.part, starts, counts))
    return _plan(context, call, whole, reducing.reduce_scatter, pieces, result, combine)


def scan(context: Context, sendbuf: Any, recvbuf: Any, op: Reduction, inclusive: bool) -> Plan:
    """Plan a Scan or an Exscan."""
    mine, result = _operands(context, sendbuf, recvbuf)
    call = encode(kinds.SCAN if inclusive else kinds.EXSCAN, op.code)
    return _plan(context, call, result, reducing.scan, mine, result, op.bind(result), inclusive)
