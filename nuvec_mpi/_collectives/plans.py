"""The planners: each checks a buffer collective's arguments, and chooses its algorithm.

A planner takes the context, `sendbuf`, `recvbuf`, `op` and `root`, and serves the blocking,
nonblocking and persistent forms. Whatever is wrong with the arguments regardless of the other
ranks' is raised here, before the call counts as made. An algorithm is chosen only from values
that all ranks share.
"""

from __future__ import annotations

from functools import partial
from itertools import accumulate
from typing import Any

from .._base.arguments import integer
from .._base.constants import ERR_COUNT, ERR_ROOT, PROC_NULL, ROOT
from .._core.codes import AREA_SIZE, BLOCK_SIZE, COUNTED, EQUAL, SOURCE, TARGET, UNSIZED
from .._core.plan import NOTHING, Blocks, Plan
from .._data import specs
from .._data.reduce import USER_DEFINED, reduction_of
from .._data.region import Region, allocate
from .._data.sentinels import is_in_place
from .._engine import signature as kinds
from .._engine.context import Context
from .algorithms import moving, reducing
from .binding import (
    LARGEST,
    UNUSED,
    Choice,
    Draft,
    Side,
    Splitter,
    check_alike,
    equal_blocks,
    single,
    vector,
    vector_w,
)
from .builder import source, target
from .internal import exchange

#: Blocks up to this size go round the star, if their sum stays below the second figure.
_SMALL, _SMALL_SUM = 4096, 256 * 1024
#: A reduction is shared out when each rank's share has this many bytes.
_SHARE = 32 * 1024
#: A rank that combines whole vectors takes no more than this many bytes of them at a time.
_BATCH_BYTES = 32 * 1024 * 1024


def root_index(context: Context, root: int) -> int | None:
    """Return the root's index, or None for a rank that only stands by."""
    root = integer(root)
    if 0 <= root < len(context.remote):
        return context.remote[root]
    if context.split and root in (ROOT, PROC_NULL):
        return context.index if root == ROOT else None
    detail = f"the root is {root}, but the ranks go from 0 to {len(context.remote) - 1}"
    raise context.refuse(ERR_ROOT, detail)


def signed_root(context: Context, root: int | None) -> int:
    """Return the root for a signature. Between groups, not all ranks know it."""
    return -1 if context.split or root is None else root


def _up_to(limit: int, total: int) -> tuple[bool, tuple[int, int]]:
    """Return whether a total is within a limit, and the totals for which the answer is the same."""
    return (True, (0, limit)) if total <= limit else (False, (limit + 1, LARGEST))


def _barrier(kind: int, context: Context, *unused: Any) -> Plan:
    return Draft(context, kind, UNUSED, UNUSED).bind(Choice(moving.star, (NOTHING, NOTHING)))


def bcast(context: Context, sendbuf: Any, recvbuf: Any, op: None, root: int) -> Plan:
    """Plan a Bcast, whose one buffer is given twice."""
    center = root_index(context, root)
    send = single(sendbuf, False) if center == context.index else UNUSED
    receive = UNUSED if center in (context.index, None) else single(recvbuf, True)
    draft = Draft(context, kinds.BCAST, send, receive)
    draft.root = signed_root(context, center)
    draft.sign(SOURCE if send.regions else TARGET, 0)
    return draft.bind(Choice(moving.bcast, (center,)))


def _fan(
    kind: int, split: Splitter, inward: bool,
    context: Context, sendbuf: Any, recvbuf: Any, op: None, root: int,
) -> Plan:  # fmt: skip
    """Plan the transfers between one block on each rank and many on the root."""
    center, me = root_index(context, root), context.index
    one_spec, many_spec = (sendbuf, recvbuf) if inward else (recvbuf, sendbuf)
    one = many = UNUSED
    if center == me:
        many = split(many_spec, inward, len(context.remote))
    if center is not None and (center != me or not (context.split or is_in_place(one_spec))):
        one = single(one_spec, not inward)
    draft = Draft(context, kind, *((one, many) if inward else (many, one)))
    draft.root = signed_root(context, center)
    sizing = BLOCK_SIZE if split is equal_blocks else UNSIZED
    if center == me:
        draft.sign(TARGET if inward else SOURCE, me, sizing)
    else:
        draft.sign(SOURCE if inward else TARGET, 0, sizing)
    if one.regions and many.regions:
        draft.twins = (0, me) if inward else (me, 0)
    return draft.bind(Choice(moving.fan, (center, inward, not one.regions)))


def _allgather(
    kind: int, split: Splitter, context: Context, sendbuf: Any, recvbuf: Any, *unused: Any
) -> Plan:
    count, me = len(context.remote), context.index
    slots = split(recvbuf, True, count)
    in_place = not context.split and is_in_place(sendbuf)
    draft = Draft(context, kind, UNUSED if in_place else single(sendbuf, False), slots)
    if context.split:
        return draft.bind(Choice(moving.allgather_across))
    draft.twins, mine = (None, target(me)) if in_place else ((0, me), source())
    if split is equal_blocks:
        small, sizes = _up_to(min(_SMALL, _SMALL_SUM // count), draft.sign(TARGET, me))
    else:
        small, sizes = _up_to(_SMALL * count, draft.sign(TARGET, me, AREA_SIZE))
    if small:
        return draft.bind(Choice(moving.star, (mine, target(0, count)), sizes))
    return draft.bind(Choice(moving.allgather, (mine,), sizes))


def _alltoall(
    kind: int, split: Splitter, context: Context, sendbuf: Any, recvbuf: Any, *unused: Any
) -> Plan:
    count, me = len(context.remote), context.index
    slots = split(recvbuf, True, count)
    in_place = not context.split and is_in_place(sendbuf)
    draft = Draft(context, kind, UNUSED if in_place else split(sendbuf, False, count), slots)
    if not (in_place or context.split):
        draft.twins = me, me
    if split is equal_blocks:
        draft.sign(TARGET, me)
    return draft.bind(Choice(moving.alltoall, (in_place,)))


def neighbors(
    context: Context,
    neighborhood: moving.Neighborhood,
    kind: int,
    split: Splitter,
    sendbuf: Any,
    recvbuf: Any,
) -> Plan:
    """Plan a neighbourhood collective."""
    one_for_all = kind == kinds.NEIGHBOR_ALLGATHER
    if one_for_all:
        send = single(sendbuf, False)
    else:
        send = split(sendbuf, False, len(neighborhood.destinations))
    draft = Draft(context, kind, send, split(recvbuf, True, len(neighborhood.sources)))
    return draft.bind(Choice(moving.neighbors, (neighborhood, one_for_all)))


def _reduction(
    context: Context, kind: int, sendbuf: Any, recvbuf: Any, op: Any
) -> tuple[Draft, Blocks, int]:
    """Return the draft of a reduction into one buffer, the block of its input, and its size."""
    reduction, receive = reduction_of(op), single(recvbuf, True)
    (result,) = receive.regions
    if not context.split and is_in_place(sendbuf):
        draft, mine = Draft(context, kind, UNUSED, receive), target()
    else:
        send = single(sendbuf, False)
        check_alike(send.regions[0], result, result.count)
        draft, mine = Draft(context, kind, send, receive), source()
        draft.twins = 0, 0
    draft.reduce_by(reduction, result)
    return draft, mine, draft.sign(TARGET, 0)


def reduce(context: Context, sendbuf: Any, recvbuf: Any, op: Any, root: int) -> Plan:
    """Plan a Reduce."""
    reduction, center = reduction_of(op), root_index(context, root)
    if center == context.index and not context.split:
        draft, mine, total = _reduction(context, kinds.REDUCE, sendbuf, recvbuf, op)
    else:
        send = UNUSED if center in (context.index, None) else single(sendbuf, False)
        receive = single(recvbuf, True) if center == context.index else UNUSED
        draft, mine = Draft(context, kinds.REDUCE, send, receive), source()
        like = next(iter([*send.regions, *receive.regions]), None)
        draft.reduce_by(reduction, like)
        total = draft.sign(SOURCE, 0) or (like.nbytes if like else 0)
    draft.root = signed_root(context, center)
    at_once, sizes = _up_to(_BATCH_BYTES // len(context.remote), total)
    args = (center, mine, at_once)
    return draft.bind(Choice(reducing.reduce, args, None if context.split else sizes))


def allreduce(context: Context, sendbuf: Any, recvbuf: Any, op: Any, root: int) -> Plan:
    """Plan an Allreduce."""
    draft, mine, total = _reduction(context, kinds.ALLREDUCE, sendbuf, recvbuf, op)
    count = len(context.members)
    if context.split or count == 1:
        return draft.bind(Choice(reducing.allreduce_everywhere, (mine,)))
    whole, sizes = _up_to(count * _SHARE - 1, total)
    at_once, batches = _up_to(_BATCH_BYTES // count, total)
    # Programs' functions count on whole vectors: of records sent as BYTE, say, or for a top-k.
    user_defined = reduction_of(op).code == USER_DEFINED
    if context.direct and not (whole or user_defined):
        return draft.bind(Choice(reducing.allreduce_in_shares, (mine,), sizes))
    both = None if user_defined else (max(sizes[0], batches[0]), min(sizes[1], batches[1]))
    if count == 2 and whole:
        return draft.bind(Choice(reducing.allreduce_everywhere, (mine,), both))
    return draft.bind(Choice(reducing.allreduce_at_hub, (mine, at_once), both))


def reduce_scatter_block(context: Context, sendbuf: Any, recvbuf: Any, op: Any, root: int) -> Plan:
    """Plan a Reduce_scatter_block."""
    size = context.size
    if not context.split and is_in_place(sendbuf):
        whole = specs.blocks(recvbuf, True, size)
        return _reduce_scatter(context, whole, None, [whole.count // size] * size, op, None)
    whole, result = specs.blocks(sendbuf, False, size), specs.single(recvbuf, True)
    return _reduce_scatter(context, whole, result, [result.count] * size, op, EQUAL)


def reduce_scatter(context: Context, sendbuf: Any, recvbuf: Any, op: Any, recvcounts: Any) -> Plan:
    """Plan a Reduce_scatter. Without counts, the ranks first tell each other theirs."""
    reduction_of(op)
    result = specs.single(recvbuf, True)
    in_place = not context.split and is_in_place(sendbuf)
    whole = result if in_place else specs.single(sendbuf, False)
    form = None
    if recvcounts is not None:
        counts, form = specs.integers(recvcounts, context.size), None if in_place else COUNTED
    elif in_place or context.split:
        raise TypeError("recvcounts is needed in place, and in an intercommunicator")
    else:
        counts = list(map(int, exchange(context, kinds.REDUCE_SCATTER, b"%d" % result.count)))
    return _reduce_scatter(context, whole, None if in_place else result, counts, op, form)


def _reduce_scatter(
    context: Context,
    whole: Region,
    result: Region | None,
    counts: list[int],
    op: Any,
    form: int | None,
) -> Plan:
    if min(counts) < 0:
        raise context.refuse(ERR_COUNT, f"a count is negative: {min(counts)}")
    check_alike(whole, result or whole, sum(counts))
    count, starts = counts[context.rank], list(accumulate(counts, initial=0))
    if result is not None and result.count != count:
        raise ValueError(f"the receive count is {result.count}, but this rank's share is {count}")
    result = result or whole.part(0, count)
    if context.split:  # each rank folds the other group's whole vectors, and keeps its share
        folded = Region(allocate(whole.nbytes), whole.count, whole.datatype)
        draft = Draft(context, kinds.REDUCE_SCATTER, Side([whole], None), Side([folded], None))
        draft.staging.store_from(folded.part(starts[context.rank], count).pack(), result)
        choice = Choice(reducing.allreduce_everywhere, (source(),))
    else:
        pieces = Side(list(map(whole.part, starts, counts)), form)
        draft = Draft(context, kinds.REDUCE_SCATTER, pieces, Side([result], EQUAL))
        draft.twins = context.index, 0
        draft.sign(SOURCE, context.index, AREA_SIZE)
        choice = Choice(reducing.reduce_scatter)
    draft.reduce_by(reduction_of(op), whole)
    return draft.bind(choice)


def _scan(
    inclusive: bool, context: Context, sendbuf: Any, recvbuf: Any, op: Any, root: int
) -> Plan:
    kind = kinds.SCAN if inclusive else kinds.EXSCAN
    draft, mine, _ = _reduction(context, kind, sendbuf, recvbuf, op)
    return draft.bind(Choice(reducing.scan, (mine, inclusive)))


barrier = partial(_barrier, kinds.BARRIER)
idup = partial(_barrier, kinds.DUP)
gather = partial(_fan, kinds.GATHER, equal_blocks, True)
gatherv = partial(_fan, kinds.GATHERV, vector, True)
scatter = partial(_fan, kinds.SCATTER, equal_blocks, False)
scatterv = partial(_fan, kinds.SCATTERV, vector, False)
allgather = partial(_allgather, kinds.ALLGATHER, equal_blocks)
allgatherv = partial(_allgather, kinds.ALLGATHERV, vector)
alltoall = partial(_alltoall, kinds.ALLTOALL, equal_blocks)
alltoallv = partial(_alltoall, kinds.ALLTOALLV, vector)
alltoallw = partial(_alltoall, kinds.ALLTOALLW, vector_w)
scan = partial(_scan, True)
exscan = partial(_scan, False)
