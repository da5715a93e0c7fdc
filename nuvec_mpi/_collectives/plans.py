"""The planners: each checks a buffer collective's arguments, and chooses its algorithm.

A planner takes the context, `sendbuf`, `recvbuf`, `op` and `root`, and serves the blocking,
nonblocking and persistent forms. Whatever is wrong with the arguments regardless of the other
ranks' is raised here, before the call counts as made. An algorithm is chosen only from values
that all ranks share.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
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
from .algorithms import exchanging, moving, reducing
from .algorithms.trees import RADIX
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
from .builder import HANDFUL, relays, source, swaps, target, uses_trees
from .internal import exchange

#: Blocks up to this size travel in bundles, if those of all ranks stay below the second figure.
_SMALL, _SMALL_SUM = 4096, 1024 * 1024
#: The same where each rank has a block for each. The sum is that of a host's ranks.
_TINY, _TINY_SUM = 1024, 4 * 1024 * 1024
#: A reduction is shared out when each rank's share has this many bytes.
_SHARE = 32 * 1024
#: The pieces in which a Reduce folds a share suit a core's cache.
_PIECE = 256 * 1024
#: A rank that combines larger vectors than this takes them one at a time.
_AT_ONCE = 64 * 1024

#: The greatest size for which an algorithm is chosen, the algorithm, and its arguments.
Option = tuple[int, Callable[..., None], tuple[Hashable, ...]]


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


def _by_size(total: int, *options: Option) -> Choice:
    """Choose the first option whose limit a size is within. A limit of -1 rules one out."""
    least = 0
    for limit, algorithm, args in options:
        if total <= limit:
            return Choice(algorithm, args, (least, limit))
        least = max(least, limit + 1)
    raise OverflowError(f"a collective can't move {total} bytes")


def _small(context: Context) -> int:
    """Return the size up to which blocks travel in bundles."""
    return min(_SMALL, _SMALL_SUM // len(context.members))


def _tree_limit(context: Context) -> int:
    """Return the size up to which blocks go along a tree, or -1."""
    return _small(context) if uses_trees(context) and not context.split else -1


def _exchange_limit(context: Context) -> int:
    """Return the size up to which blocks from each rank for each are passed on, or -1."""
    if context.split or not uses_trees(context):
        return -1
    count, hosts = len(context.members), Counter(peer.card.host for peer in context.members)
    held = min(count * max(hosts.values()), exchanging.MOST_BLOCKS) if len(hosts) > 1 else count
    return min(_TINY, _TINY_SUM // held)


def _barrier(kind: int, context: Context, *unused: Any) -> Plan:
    choice = Choice(moving.allgather_small, (NOTHING, NOTHING))
    return Draft(context, kind, UNUSED, UNUSED).bind(choice)


def bcast(context: Context, sendbuf: Any, recvbuf: Any, op: None, root: int) -> Plan:
    """Plan a Bcast, whose one buffer is given twice."""
    center = root_index(context, root)
    send = single(sendbuf, False) if center == context.index else UNUSED
    receive = UNUSED if center in (context.index, None) else single(recvbuf, True)
    draft = Draft(context, kinds.BCAST, send, receive)
    draft.root = signed_root(context, center)
    total = draft.sign(SOURCE if send.regions else TARGET, 0)
    wide = _SMALL if uses_trees(context) else -1, moving.bcast, (center, RADIX)
    return draft.bind(_by_size(total, wide, (LARGEST, moving.bcast, (center, 2))))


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
        total = draft.sign(TARGET if inward else SOURCE, me, sizing)
    else:
        total = draft.sign(SOURCE if inward else TARGET, 0, sizing)
    if one.regions and many.regions:
        draft.twins = (0, me) if inward else (me, 0)
    limit = _small(context) if not inward and relays(context) else _tree_limit(context)
    limit = limit if split is equal_blocks else -1
    by_tree, in_place = moving.gather_by_tree if inward else moving.scatter_by_tree, not one.regions
    straight = LARGEST, moving.fan, (center, inward, in_place)
    return draft.bind(_by_size(total, (limit, by_tree, (center, in_place)), straight))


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
        limit, total = _small(context), draft.sign(TARGET, me)
    else:
        limit, total = _small(context) * count, draft.sign(TARGET, me, AREA_SIZE)
    small = limit, moving.allgather_small, (mine, target(0, count))
    return draft.bind(_by_size(total, small, (LARGEST, moving.allgather, (mine,))))


def _alltoall(
    kind: int, split: Splitter, context: Context, sendbuf: Any, recvbuf: Any, *unused: Any
) -> Plan:
    count, me = len(context.remote), context.index
    slots = split(recvbuf, True, count)
    in_place = not context.split and is_in_place(sendbuf)
    draft = Draft(context, kind, UNUSED if in_place else split(sendbuf, False, count), slots)
    if not (in_place or context.split):
        draft.twins = me, me
    if split is not equal_blocks:
        return draft.bind(Choice(moving.alltoall, (in_place,)))
    small = _exchange_limit(context), moving.alltoall_small, (in_place,)
    straight = LARGEST, moving.alltoall, (in_place,)
    return draft.bind(_by_size(draft.sign(TARGET, me), small, straight))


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
    return draft, mine, draft.sign(TARGET, 0, across=True)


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
    if not context.direct and len(context.members) > 2:
        return draft.bind(Choice(reducing.reduce_in_group, (reducing.in_turn, center, mine)))
    count, whole_only = len(context.remote), context.split or reduction.code == USER_DEFINED
    # Between two ranks, shares would add half to the bytes that move.
    whole = LARGEST if whole_only or count <= 2 else 2 * count * _SHARE - 1
    choice = _by_size(
        total,
        (_tree_limit(context), reducing.reduce_small, (center, mine)),
        (whole if count <= HANDFUL else _AT_ONCE, reducing.reduce, (center, mine, True)),
        (whole, reducing.reduce, (center, mine, False)),
        *[
            (rounds * count * _PIECE, reducing.reduce_in_shares, (center, mine, rounds))
            for rounds in (1, 4, 16)
        ],
        (LARGEST, reducing.reduce_in_shares, (center, mine, 64)),
    )
    return draft.bind(choice._replace(sizes=None) if whole_only else choice)


def allreduce(context: Context, sendbuf: Any, recvbuf: Any, op: Any, root: int) -> Plan:
    """Plan an Allreduce."""
    draft, mine, total = _reduction(context, kinds.ALLREDUCE, sendbuf, recvbuf, op)
    count = len(context.members)
    if context.split or count == 1:
        return draft.bind(_allreduce_across(context, mine, total))
    # Programs' functions count on whole vectors: of records sent as BYTE, say, or for a top-k.
    user_defined = reduction_of(op).code == USER_DEFINED
    whole = count * _SHARE - 1
    gathers = count > 2 and swaps(context) and not user_defined
    choice = _by_size(
        total,
        (_tree_limit(context), reducing.allreduce_small, (mine,)),
        (_TINY if gathers else -1, reducing.allreduce_gathered, (mine,)),
        (whole if count == 2 else -1, reducing.allreduce_everywhere, (mine,)),
        (min(whole, _AT_ONCE), reducing.allreduce_at_hub, (mine, True)),
        (
            whole if context.direct and not user_defined else LARGEST,
            reducing.allreduce_at_hub,
            (mine, False),
        ),
        (LARGEST, reducing.allreduce_in_shares, (mine,)),
    )
    return draft.bind(choice._replace(sizes=None) if user_defined else choice)


def _allreduce_across(context: Context, mine: Blocks, total: int) -> Choice:
    """Choose how each rank gets the fold of its remote group."""
    count = len(context.members)
    flat = LARGEST if count <= 2 else _AT_ONCE if count <= HANDFUL else -1
    return _by_size(
        total,
        (flat, reducing.allreduce_everywhere, (mine,)),
        (_small(context) if uses_trees(context) else -1, reducing.allreduce_small, (mine,)),
        (LARGEST, reducing.allreduce_in_groups, (reducing.in_turn, mine)),
    )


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
        choice = _allreduce_across(context, source(), draft.sign(SOURCE, 0, across=True))
    else:
        pieces = Side(list(map(whole.part, starts, counts)), form)
        draft = Draft(context, kinds.REDUCE_SCATTER, pieces, Side([result], EQUAL))
        draft.twins = context.index, 0
        total = draft.sign(SOURCE, context.index, AREA_SIZE)
        choice = _scatter_shares(context, total, counts, form == EQUAL)
    draft.reduce_by(reduction_of(op), whole)
    return draft.bind(choice)


def _scatter_shares(context: Context, total: int, counts: list[int], always_even: bool) -> Choice:
    """Choose how a Reduce_scatter moves its shares."""
    count = len(counts)
    if count <= HANDFUL:
        return Choice(reducing.reduce_scatter)
    # A rank that takes all the shares for it at once holds `count` times its own.
    at_once = context.direct and max(counts) * count <= HANDFUL * sum(counts)
    small = max(_exchange_limit(context) * count, -1)
    choice = _by_size(
        total,
        (small, reducing.reduce_scatter_small, ()),
        (_AT_ONCE, reducing.reduce_scatter, ()),
        (LARGEST, reducing.reduce_scatter if at_once else reducing.reduce_scatter_in_turn, ()),
    )
    return choice if always_even or total <= max(small, _AT_ONCE) else choice._replace(sizes=None)


def _scan(
    inclusive: bool, context: Context, sendbuf: Any, recvbuf: Any, op: Any, root: int
) -> Plan:
    kind = kinds.SCAN if inclusive else kinds.EXSCAN
    draft, mine, total = _reduction(context, kind, sendbuf, recvbuf, op)
    small = _tree_limit(context), reducing.scan_small, (mine, inclusive)
    return draft.bind(_by_size(total, small, (LARGEST, reducing.scan, (mine, inclusive))))


barrier = partial(_barrier, kinds.BARRIER)
idup = partial(_barrier, kinds.DUP)
fence = partial(_barrier, kinds.FENCE)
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
