"""The collectives that we make for our own ends, and the contexts of persistent ones."""

from __future__ import annotations

import sys
from _pickle import dumps, loads  # the pickle module would slow start-up
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._base.errors import MismatchError
from .._base.rows import Row
from .._base.stacks import stack_of
from .._core.active import Schedule
from .._core.codes import BLOCKING, NONBLOCKING, PERSISTENT
from .._core.plan import Plan
from .._engine import sites
from .._engine.context import Context, child_id
from .._engine.diagnosis.tables import tabulate
from .._engine.failure.collectives import announce_failure, fault_for
from .._engine.operations import Operation
from .._engine.signature import DUP, Signature
from .._engine.transfers import Call
from .algorithms import moving
from .builder import build, keep, source, target

#: The `total` of a trade, so that it can't pair with an exchange of the same kind.
_TRADING = 1


def exchange(context: Context, kind: int, part: bytes) -> list[bytes]:
    """Return every member's bytes, in both groups."""
    schedule = context.schedules.get(kind) or _prepare_exchange(context, kind)
    parts: list[Any] = context.core.run_payloads(schedule, kind, 0, (part,), None)
    for each in parts:
        if type(each) is not bytes:  # it was large
            return list(map(bytes, parts))
    return parts


def _prepare_exchange(context: Context, kind: int) -> Schedule:
    count = len(context.members)
    args = source(), target(0, count)
    schedule = build(context, kind, moving.allgather_small, args, 1, count).schedule
    keep(context, kind, schedule)
    return schedule


def start_exchange(
    context: Context, kind: int, part: bytes, then: Callable[[list[bytes]], object]
) -> Operation:
    """Start an `exchange`, which gives its result to a function before it is done."""
    algorithm = moving.allgather_then_call
    return _start(context, kind, algorithm, [part], lambda parts: then(list(map(bytes, parts))))


def trade(context: Context, kind: int, parts: list[bytes]) -> list[Any]:
    """Give each member its part, and return the buffers that they have for this one."""
    schedule = build(context, kind, moving.alltoall, (), len(parts), len(parts)).schedule
    return context.core.run_payloads(schedule, kind, _TRADING, parts, None)


def start_trade(
    context: Context, kind: int, parts: list[bytes], then: Callable[[list[Any]], object]
) -> Operation:
    """Start a `trade`, which gives its result to a function before it is done."""
    return _start(context, kind, moving.alltoall_then_call, parts, then, _TRADING)


def _start(
    context: Context,
    kind: int,
    algorithm: Callable[..., None],
    parts: list[bytes],
    then: Callable[[list[Any]], object],
    total: int = 0,
) -> Operation:
    def combine(received: list[Any]) -> bytes:
        then(received)
        return b""

    schedule = build(context, kind, algorithm, (), len(parts), 0).schedule
    plan = Plan(schedule, kind, [(memoryview(part), 0, 0) for part in parts], [])
    plan.total, plan.combine = total, combine
    return Call(context.core.run_plan(plan, NONBLOCKING)._state)


def share(context: Context, kind: int, value: Any) -> list[Any]:
    """Return every member's value, in both groups; for our own use, so with plain pickle."""
    return list(map(loads, exchange(context, kind, dumps(value, 4))))


def mismatch(context: Context, kind: int, headline: str, ranks: list[int]) -> MismatchError:
    """Return the error for arguments that differ, with each member's line. All must call this."""
    frame = sys._getframe(1)
    own = Row.at(sites.caller(frame)[0], stack_of(frame))
    rows = dict(zip(context.members, share(context, kind, own), strict=True))
    at_fault = [peer for peer in rows if peer.card.rank in ranks]
    return MismatchError(f"{headline}\n{tabulate(context.engine.peers, rows, at_fault)}", ranks)


def _skip(context: Context, kind: int, mode: int) -> None:
    """Take the next sequence number, with no message."""
    schedule = build(context, kind, moving.nothing, (), 0, 0).schedule
    context.core.run_plan(Plan(schedule, kind, [], []), mode)


def claim_id(context: Context) -> int:
    """Return a new context id, as every member does at this point."""
    context_id = child_id(context.id, context.next_seq)
    _skip(context, DUP, BLOCKING)
    return context_id


def persist(parent: Context, plan: Plan) -> Any:
    """Return the handle of a persistent collective.

    Ranks may start their persistent collectives in different orders, so each has a context,
    and so a count of starts, of its own. That ends with the request.
    """
    context_id = claim_id(parent)
    with parent.engine.lock:
        own = Context(parent.engine, context_id, parent.members, parent.split)
        own.belong_to(parent)
    try:
        return own.core.run_plan(plan, PERSISTENT)
    finally:
        own.free()


@contextmanager
def before(context: Context, kind: int) -> Iterator[None]:
    """Do work that leads up to a collective. If it raises, fail that call: others wait in it."""
    try:
        yield
    except BaseException as error:
        engine, seq = context.engine, context.next_seq
        with engine.lock:
            if not (context.revoked or context.refusal or seq in context.failed):
                fault = fault_for(engine, Signature(kind, 0, 0).name, context, error)
                announce_failure(engine, context, seq, fault, seq)
            _skip(context, kind, NONBLOCKING)
        raise
