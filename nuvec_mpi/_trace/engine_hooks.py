"""All that tracing knows of the engine's insides.

It rebinds functions and methods of the lower layers to wrappers that fill in a call's notes,
so that they cost nothing in a job that is not traced.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from time import monotonic_ns
from typing import Any

from .._api import messaging
from .._collectives import objects
from .._collectives.driver import Plan
from .._data import pickling
from .._engine import expecting
from .._engine.agreement import Agreement
from .._engine.call import Call
from .._engine.context import Context
from .._engine.engine import Engine
from .._protocol.operations import Operation, Receive
from .._protocol.peer import Peer
from .._rma.locks import Claim
from .._runtime.world import PROCESS
from .call_notes import CallNotes, TracedThread


def context_of(handle: object) -> Context | None:
    """Return where the collectives of a communicator, a window or a file take place."""
    state = getattr(handle, "_state", None)
    state = getattr(state, "window", None) or getattr(state, "opened", state)
    return state if isinstance(state, Context) else None


def _payload_size(payload: Any) -> int:
    return sum(map(len, payload)) if isinstance(payload, list) else len(payload)


def _last_awaited(leaves: Iterable[Operation], notes: CallNotes) -> None:
    last = max(leaves, key=lambda leaf: getattr(leaf, "finished_at", 0), default=None)
    if isinstance(last, Call):
        notes.collective = last.context.id, last.seq, len(last.context.members)
    elif isinstance(last, Agreement):
        notes.collective = _key_of(last)
    elif isinstance(last, Claim):  # its peer only keeps the queue
        notes.awaited = _rank_of(last.holders[0] if last.holders else None)
    else:
        notes.awaited = _rank_of(getattr(last, "source", None) or getattr(last, "peer", None))


def _key_of(agreement: Agreement) -> tuple[int, int, int]:
    context = agreement._context
    return context.collective_id, agreement.number, len(context.members)  # apart from its calls


def _rank_of(peer: Peer | None) -> int:
    world = PROCESS.world
    return peer.card.rank if peer and world and peer.card.job == world.me.card.job else -1


def watch_lower_layers(thread: TracedThread) -> None:
    """Have the sizes of messages, and the ranks that waits were for, noted."""
    dump, load, judge, finish = pickling.dump, pickling.load, messaging.judge, Operation.finish
    receive_now, share = expecting.receive_now, objects.share
    start, agree = Plan.start, Agreement.__init__

    def note_next(context: Context) -> None:
        if thread.notes is not None:
            thread.notes.begun = context.id, context.next_seq, len(context.members)

    def _share(context: Context, *args: Any) -> Any:
        if thread.notes is not None and not thread.notes.begun:  # ranks meet in the first
            note_next(context)
        return share(context, *args)

    def _start(plan: Plan, context: Context | None = None) -> Any:
        note_next(context or plan.context)
        return start(plan, context)

    def _agree(agreement: Agreement, context: Context, flag: int) -> None:
        agree(agreement, context, flag)
        if thread.notes is not None:
            thread.notes.begun = _key_of(agreement)

    def _dump(obj: Any) -> Any:
        payload = dump(obj)
        if thread.notes is not None:
            thread.notes.pickled.append(_payload_size(payload))
        return payload

    def _load(payload: Any) -> Any:
        if thread.notes is not None:
            thread.notes.received += _payload_size(payload)
        return load(payload)

    def _judge(state: Any, receive: Receive, region: Any) -> None:
        if thread.notes is not None:
            thread.notes.received += receive.nbytes
        judge(state, receive, region)

    def _receive_now(context: Context, peer: Peer, tag: int, region: Any) -> Any:
        message = receive_now(context, peer, tag, region)
        if message and thread.notes is not None:
            thread.notes.awaited = _rank_of(peer)
            thread.notes.received += len(message[1]) if region else 0  # `load` counts an object
        return message

    def _finish(operation: Any) -> None:
        operation.finished_at = monotonic_ns()
        finish(operation)

    def watched(wait: Callable[..., None]) -> Callable[..., None]:
        def _wait(engine: Engine, operation: Operation, *args: Any) -> None:
            with engine.lock:
                leaves = list(operation.leaves())
            try:
                wait(engine, operation, *args)
            finally:
                if leaves and thread.notes is not None:
                    _last_awaited(leaves, thread.notes)

        return _wait

    replacements = {
        id(dump): _dump,
        id(load): _load,
        id(judge): _judge,
        id(receive_now): _receive_now,
        id(share): _share,
    }
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("nuvec_mpi._"):  # each has imported them by name
            for name, value in list(vars(module).items()):
                if id(value) in replacements:
                    setattr(module, name, replacements[id(value)])
    Operation.finish = _finish  # type: ignore[assignment]
    Plan.start, Agreement.__init__ = _start, _agree  # type: ignore[method-assign,assignment]
    for name in ("wait", "complete"):
        setattr(Engine, name, watched(getattr(Engine, name)))
