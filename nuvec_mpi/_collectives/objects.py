"""Collectives on Python objects.

Pickling comes before the call counts as made, and unpickling after it has ended, so an
object that fails either leaves the communicator as it was. A rank gets a copy of its own
object, like everybody else. Only a reduction whose objects are combined on their way unpickles
within the call; an exception there fails it on the ranks that wait.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._base.arguments import integer
from .._core.active import Schedule, dump, load
from .._core.plan import NOTHING
from .._data.pickling import Payload, snapshot
from .._data.reduce import USER_DEFINED
from .._engine import signature as kinds
from .._engine.context import Context
from .algorithms import moving, reducing
from .builder import HANDFUL, build, keep, source, target
from .internal import before
from .plans import root_index, signed_root

Function = Callable[[Any, Any], Any]
#: A schedule, its call, and how many payloads this rank gives.
Prepared = tuple[Schedule, int, int]

#: A longer pickle doesn't travel in a bundle: an empty part announces it for a second step.
_INLINE = 8192
#: That step's `total`, so that it can't pair with the next call of a rank that was interrupted.
_SECOND_STEP = 1


def _prepare(context: Context, kind: int, root: int, op: int) -> Prepared:
    """Return how this rank makes one kind of call, and keep that under these three numbers."""
    me, count, remote = context.index, len(context.members), len(context.remote)
    center: int | None = None
    algorithm: Callable[..., None]
    args: tuple[Any, ...]
    if kind in (kinds.OBJECT_ALLGATHER, kinds.OBJECT_ALLREDUCE):
        algorithm, args, blocks = moving.allgather_small, (source(), target(0, count)), (1, count)
    elif kind == kinds.OBJECT_ALLTOALL:
        algorithm, args, blocks = moving.alltoall, (), (remote, remote)
    elif kind in (kinds.OBJECT_SCAN, kinds.OBJECT_EXSCAN):
        algorithm, args, blocks = reducing.prefix, (source(), target(), NOTHING), (1, 1)
    elif kind == kinds.OBJECT_BCAST:
        center = root_index(context, root)
        algorithm, args, blocks = moving.bcast, (center, 2), (int(center == me), 1)
    elif kind == kinds.OBJECT_REDUCE and count > HANDFUL:
        center = root_index(context, root)
        algorithm, args = reducing.reduce_in_group, (reducing.in_pairs, center, source())
        blocks = int(center in context.remote), int(center == me)
    else:
        center, inward = root_index(context, root), kind != kinds.OBJECT_SCATTER
        one, many = int(center in context.remote), remote if center == me else 0
        algorithm, args, blocks = moving.fan, (center, inward), (one, many) if inward else (many, 1)
    call = kinds.encode(kind, op, signed_root(context, center))
    prepared = build(context, call, algorithm, args, *blocks).schedule, call, blocks[0]
    keep(context, (kind, root, op), prepared)
    return prepared


def _prepared(context: Context, kind: int, root: int = 0, op: int = 0) -> Prepared:
    if type(root) is not int:
        root = integer(root)
    return context.schedules.get((kind, root, op)) or _prepare(context, kind, root, op)


def _gather_small(context: Context, kind: int, op: int, payload: Payload) -> list[Payload]:
    schedule, call, _ = _prepared(context, kind, 0, op)
    small = type(payload) is bytes and len(payload) <= _INLINE
    return context.entry.run_payloads(schedule, call, 0, (payload if small else b"",), None)


def _gather_rest(context: Context, call: int, payload: Payload, parts: list[Payload]) -> None:
    """Fetch the parts that were only announced."""
    args = source(), tuple(not part for part in parts)
    schedule = build(context, call, moving.allgather, args, 1, len(parts)).schedule
    large = context.entry.run_payloads(schedule, call, _SECOND_STEP, (payload,), None)
    parts[:] = [part or fetched for part, fetched in zip(parts, large, strict=True)]


def allgather(context: Context, obj: Any) -> list[Any]:
    """Return the objects of the remote group, which is all ranks in an intracommunicator."""
    payload = dump(obj)
    parts = _gather_small(context, kinds.OBJECT_ALLGATHER, 0, payload)
    if not all(parts):
        _gather_rest(context, kinds.OBJECT_ALLGATHER, payload, parts)
    if context.split:
        parts = parts[context.remote.start : context.remote.stop]
    return [*map(load, parts)]


def bcast(context: Context, obj: Any, root: int) -> Any:
    """Return the root's object."""
    schedule, call, is_root = _prepared(context, kinds.OBJECT_BCAST, root)
    if not is_root:
        return load(context.entry.run_payloads(schedule, call, 0, (), None)[0])
    payload = dump(obj)
    context.entry.run_payloads(schedule, call, 0, (payload,), None)
    return None if context.split else load(payload if type(payload) is bytes else snapshot(payload))


def gather(context: Context, obj: Any, root: int) -> list[Any] | None:
    """Return every rank's object on the root, and None elsewhere."""
    schedule, call, gives = _prepared(context, kinds.OBJECT_GATHER, root)
    parts = context.entry.run_payloads(schedule, call, 0, (dump(obj),) if gives else (), None)
    return [*map(load, parts)] if parts else None


def dump_each(objects: Iterable[Any] | None, count: int) -> list[Payload]:
    """Return a payload for each of `count` objects."""
    items = [None] * count if objects is None else list(objects)
    if len(items) != count:
        raise ValueError(f"expecting {count} items, got {len(items)}")
    return [*map(dump, items)]


def scatter(context: Context, objects: Iterable[Any] | None, root: int) -> Any:
    """Return this rank's item of the root's sequence."""
    schedule, call, count = _prepared(context, kinds.OBJECT_SCATTER, root)
    payloads = dump_each(objects, count) if count else ()
    return load(context.entry.run_payloads(schedule, call, 0, payloads, None)[0])


def alltoall(context: Context, objects: Iterable[Any] | None) -> list[Any]:
    """Return the item that each rank has for this one."""
    schedule, call, count = _prepared(context, kinds.OBJECT_ALLTOALL)
    return [
        *map(load, context.entry.run_payloads(schedule, call, 0, dump_each(objects, count), None))
    ]


def neighbors(
    context: Context, neighborhood: moving.Neighborhood, kind: int, payloads: Sequence[Payload]
) -> list[Any]:
    """Return an object from each source, and None for a source that is PROC_NULL."""
    args = neighborhood, kind == kinds.OBJECT_NEIGHBOR_ALLGATHER
    built = build(context, kind, moving.neighbors, args, len(payloads), len(neighborhood.sources))
    return [*map(load, context.entry.run_payloads(built.schedule, kind, 0, payloads, None))]


def _fold(objects: list[Any], function: Function) -> Any:
    """Combine neighbours, then their results, and so on: the brackets that mpi4py sets."""
    while len(objects) > 2:
        odd = objects[-1:] if len(objects) % 2 else []
        objects = [*map(function, objects[::2], objects[1::2]), *odd]
    return function(*objects) if len(objects) == 2 else objects[0]


def reduce(context: Context, obj: Any, function: Function, op: int, root: int) -> Any:
    """Return the fold of every rank's object on the root, and None elsewhere."""
    schedule, call, gives = _prepared(context, kinds.OBJECT_REDUCE, root, op)
    combine = _combiner(function) if len(context.members) > HANDFUL else None
    parts = context.entry.run_payloads(schedule, call, 0, (dump(obj),) if gives else (), combine)
    return _fold([*map(load, parts)], function) if parts else None


def allreduce(context: Context, obj: Any, function: Function, op: int) -> Any:
    """Return the fold of the remote group's objects."""
    payload = dump(obj)
    # Such a function runs once, as in mpi4py: `list(set(a) | set(b))` differs between processes.
    once = op == USER_DEFINED
    if once and context.split:
        return _fold_in_pairs(context, payload, function, op, 0)
    parts = _gather_small(context, kinds.OBJECT_ALLREDUCE, op, payload)
    if not all(parts):
        if once or len(parts) > 2:
            return _fold_in_pairs(context, payload, function, op, _SECOND_STEP)
        _gather_rest(context, kinds.encode(kinds.OBJECT_ALLREDUCE, op), payload, parts)
    elif once:
        return _fold_at_hub(context, parts, function, op)
    if context.split:
        parts = parts[context.remote.start : context.remote.stop]
    return _fold([*map(load, parts)], function)


def _combiner(function: Function) -> Callable[[list[Payload]], Payload]:
    def combine(payloads: list[Payload]) -> Payload:
        objects = [*map(load, payloads)]
        payloads.clear()  # they are large copies, which the caller would keep
        return dump(function(*objects))

    return combine


def _fold_in_pairs(
    context: Context, payload: Payload, function: Function, op: int, step: int
) -> Any:
    call, args = kinds.encode(kinds.OBJECT_ALLREDUCE, op), (reducing.in_pairs, source())
    schedule = build(context, call, reducing.allreduce_in_groups, args, 1, 1).schedule
    return load(
        context.entry.run_payloads(schedule, call, step, (payload,), _combiner(function))[0]
    )


def _fold_at_hub(context: Context, parts: list[Payload], function: Function, op: int) -> Any:
    """Have the hub alone fold the objects that every rank has, and send out the result."""
    call = kinds.encode(kinds.OBJECT_ALLREDUCE, op)
    schedule = _prepared(context, kinds.OBJECT_BCAST)[0]
    if context.index:
        return load(context.entry.run_payloads(schedule, call, _SECOND_STEP, (), None)[0])
    with before(context, kinds.OBJECT_ALLREDUCE):
        result = dump(_fold([*map(load, parts)], function))
    context.entry.run_payloads(schedule, call, _SECOND_STEP, (result,), None)
    return load(snapshot(result))


def scan(context: Context, obj: Any, function: Function, op: int, inclusive: bool) -> Any:
    """Return the fold of the lower ranks' objects, and this rank's if `inclusive`."""
    kind = kinds.OBJECT_SCAN if inclusive else kinds.OBJECT_EXSCAN
    payload, (schedule, call, _) = dump(obj), _prepared(context, kind, 0, op)
    (lower,) = context.entry.run_payloads(schedule, call, 0, (payload,), _combiner(function))
    if not inclusive:
        return load(lower)
    own = load(snapshot(payload))
    return function(load(lower), own) if context.index else own
