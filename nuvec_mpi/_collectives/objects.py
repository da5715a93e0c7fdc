"""Collectives on Python objects.

Pickling comes before the call counts as made, and unpickling after it has ended, so an
object that fails either leaves the communicator as it was. A rank gets a copy of its own
object, like everybody else.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._data.pickling import Payload, dump, load, snapshot
from .._data.reduce import USER_DEFINED
from .._engine import signature as kinds
from .._engine.call import Call
from .._engine.context import Context
from . import moving, reducing, star
from .driver import Plan, Rounds
from .plans import root_index, rooted

Function = Callable[[Any, Any], Any]

#: A longer pickle doesn't go round the star: an empty part announces it for a second step.
_INLINE = 8192
#: That step's `total`, so that it can't pair with the next call of a rank that was interrupted.
_SECOND_STEP = 1


def _announce(context: Context, call: int, payload: Payload) -> list[Any]:
    small = isinstance(payload, bytes) and len(payload) <= _INLINE
    return star.exchange_now(context, call, payload if small else b"")  # type: ignore[arg-type]


def _complete(context: Context, call: int, payload: Payload, parts: list[Any]) -> list[Any]:
    """Fetch the parts that were only announced."""
    present = [not part for part in parts]
    args = (payload, [None] * len(parts), present)
    large = Plan(context, call, moving.allgather, args, _SECOND_STEP).run()
    large[context.index] = snapshot(payload)
    return [part or fetched for part, fetched in zip(parts, large, strict=True)]


def allgather(context: Context, obj: Any) -> list[Any]:
    """Return the objects of the remote group, which is all ranks in an intracommunicator."""
    payload = dump(obj)
    parts = _announce(context, kinds.OBJECT_ALLGATHER, payload)
    if not all(parts):
        parts = _complete(context, kinds.OBJECT_ALLGATHER, payload, parts)
    if context.split:
        parts = parts[context.remote.start : context.remote.stop]
    return list(map(load, parts))


def share(context: Context, kind: int, value: Any) -> list[Any]:
    """Return every member's value, in both groups; for our own use, so with plain pickle."""
    from _pickle import dumps, loads

    return list(map(loads, star.exchange_now(context, kind, dumps(value, 4))))


def _shuffle(
    context: Context, call: int, sends: Iterable[tuple[int, Payload]], sources: Iterable[int]
) -> list[Any]:
    """Send payloads, and return the objects that come from `sources`."""
    args = ([(target, payload, None) for target, payload in sends], [(s, None) for s in sources])
    return list(map(load, Plan(context, call, moving.shuffle, args).run()))


def bcast(context: Context, obj: Any, root: int) -> Any:
    """Return the root's object."""
    source = root_index(context, root)
    call = rooted(context, kinds.OBJECT_BCAST, source)
    is_root = source == context.index
    payload = dump(obj) if is_root else b""
    if context.split:
        sends = [(target, payload) for target in context.remote if is_root]
        sources = [] if is_root or source is None else [source]
        return next(iter(_shuffle(context, call, sends, sources)), None)
    payload = Plan(context, call, moving.bcast, (source, None, payload)).run()
    return load(snapshot(payload) if is_root else payload)


def gather(
    context: Context, obj: Any, root: int, kind: int = kinds.OBJECT_GATHER, op: int = 0
) -> list[Any] | None:
    """Return every rank's object on the root, and None elsewhere."""
    target = root_index(context, root)
    sends = [(target, dump(obj))] if target is not None and target in context.remote else []
    is_root = target == context.index
    call = rooted(context, kind, target, op)
    objects = _shuffle(context, call, sends, context.remote if is_root else ())
    return objects if is_root else None


def dump_each(objects: Iterable[Any] | None, count: int) -> list[Payload]:
    """Return a payload for each of `count` objects."""
    items = [None] * count if objects is None else list(objects)
    if len(items) != count:
        raise ValueError(f"expecting {count} items, got {len(items)}")
    return list(map(dump, items))


def scatter(context: Context, objects: Iterable[Any] | None, root: int) -> Any:
    """Return this rank's item of the root's sequence."""
    source, remote = root_index(context, root), context.remote
    payloads = dump_each(objects, len(remote)) if source == context.index else []
    sources = [source] if source is not None and source in remote else []
    call = rooted(context, kinds.OBJECT_SCATTER, source)
    return next(iter(_shuffle(context, call, zip(remote, payloads, strict=False), sources)), None)


def alltoall(context: Context, objects: Iterable[Any] | None) -> list[Any]:
    """Return the item that each rank has for this one."""
    remote = context.remote
    sends = zip(remote, dump_each(objects, len(remote)), strict=True)
    return _shuffle(context, kinds.OBJECT_ALLTOALL, sends, remote)


def neighbors(
    context: Context, kind: int, sends: Sequence[tuple[int, Payload]], sources: Sequence[int]
) -> list[Any]:
    """Return an object from each source, and None for a source that is PROC_NULL."""
    real = [source for source in sources if source >= 0]
    received = iter(_shuffle(context, kind, [send for send in sends if send[0] >= 0], real))
    return [next(received) if source >= 0 else None for source in sources]


def _fold(objects: list[Any], function: Function) -> Any:
    """Combine neighbours, then their results, and so on: the brackets that mpi4py sets."""
    while len(objects) > 1:
        odd = objects[-1:] if len(objects) % 2 else []
        objects = [*map(function, objects[::2], objects[1::2]), *odd]
    return objects[0]


def reduce(context: Context, obj: Any, function: Function, op: int, root: int) -> Any:
    """Return the fold of every rank's object on the root, and None elsewhere."""
    objects = gather(context, obj, root, kinds.OBJECT_REDUCE, op)
    return None if objects is None else _fold(objects, function)


def allreduce(context: Context, obj: Any, function: Function, op: int) -> Any:
    """Return the fold of the remote group's objects."""
    call, payload = kinds.encode(kinds.OBJECT_ALLREDUCE, op), dump(obj)
    if op == USER_DEFINED:
        # It runs on one rank, as in mpi4py: `list(set(a) | set(b))` differs between processes.
        return load(Plan(context, call, _fold_at_hub, (payload, function)).run())
    parts = _announce(context, call, payload)
    if not all(parts):
        if len(parts) > 2 and not context.split:
            return load(Plan(context, call, _fold_at_hub, (payload, function), _SECOND_STEP).run())
        parts = _complete(context, call, payload, parts)
    return _fold(list(map(load, parts[context.remote.start : context.remote.stop])), function)


def _fold_at_hub(call: Call, payload: Payload, function: Function) -> Rounds[Payload]:
    context = call.context
    is_hub, count = context.index == 0, len(context.members)
    sources = [(index, None) for index in range(count) if is_hub]
    parts = yield from moving.shuffle(call, [(0, payload, None)], sources, via_hub=False)
    folds = {}
    for group in filter(None, (range(context.split), range(context.split, count))):
        folded = dump(_fold([load(parts[at]) for at in group], function)) if is_hub else b""
        folds[group] = yield from moving.bcast(call, 0, None, folded)
    return folds[context.remote]


def scan(context: Context, obj: Any, function: Function, op: int, inclusive: bool) -> Any:
    """Return the fold of the lower ranks' objects, and this rank's if `inclusive`."""

    def copy_of(payload: Payload) -> Any:
        return load(snapshot(payload))

    payload = dump(obj)
    call = kinds.encode(kinds.OBJECT_SCAN if inclusive else kinds.OBJECT_EXSCAN, op)
    args = (payload, lambda left, right: dump(function(copy_of(left), copy_of(right))))
    before = Plan(context, call, reducing.prefix, args).run()
    if before is None:
        return copy_of(payload) if inclusive else None
    return function(load(before), copy_of(payload)) if inclusive else load(before)
