"""All that tracing knows of the engine's insides.

The core, the engine and the pickler each call an observer if one is set. Those here fill in the
notes of the call that the thread is making.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.active import Request, core
from .._core.codes import COLLECTIVE, RECEIVE
from .._data.pickling import CODEC, Payload
from .._engine.context import Context
from .._engine.failure.agreement import Agreement
from .._engine.operations import Operation
from .._engine.peers import Peer
from .._engine.transfers import Call, Transfer, operation_of
from .._engine.waiting import Waiter
from .._rma.locks import Claim
from .._runtime.world import PROCESS
from .call_notes import CallNotes, CollectiveKey, TracedThread


def context_of(handle: object) -> Context | None:
    """Return where the collectives of a communicator, a window or a file take place."""
    state = getattr(handle, "_state", None)
    state = getattr(state, "window", None) or getattr(state, "opened", state)
    return state if isinstance(state, Context) else None


def open_requests(handles: Any) -> set[Request]:
    """Return the core's requests that a wait for a handle, or for several, has to wait for."""
    given = handles if isinstance(handles, Sequence) else [handles]
    states: list[Any] = [getattr(handle, "_state", None) for handle in given]
    return {state for state in states if hasattr(state, "matched") and not state.done}


def _key_of(collective: Call | Agreement) -> CollectiveKey:
    context = collective.context
    if isinstance(collective, Call):
        return context.id, collective.seq, len(context.members)
    return context.id + 1, collective.number, len(context.members)  # apart from its calls


def _rank_of(peer: Peer | None) -> int:
    world = PROCESS.world
    return peer.card.rank if peer and world and peer.card.job == world.me.card.job else -1


def _lateness(leaf: Operation) -> tuple[bool, bool, int]:
    """Sort by the time of finishing. The core's numbers can't be compared with Python's."""
    if isinstance(leaf, Transfer):
        return leaf.done, False, leaf.request.finish_order if leaf.done else 0
    return leaf.done, leaf.done, leaf.finish_order


def _blame(last: Operation, notes: CallNotes) -> None:
    if isinstance(last, (Call, Agreement)):
        notes.collective = _key_of(last)
    elif isinstance(last, Claim):  # its peer only keeps the queue
        notes.awaited = _rank_of(last.holders[0] if last.holders else None)
    else:
        notes.awaited = _rank_of(getattr(last, "source", None) or getattr(last, "peer", None))


class _Observers:
    def __init__(self, thread: TracedThread) -> None:
        self._thread = thread

    def on_request(self, request: Request, ended: bool) -> None:
        if ended:
            self.on_concluded(request)
        elif (notes := self._thread.notes) is not None:
            if not request.done:
                notes.open.add(request)
            # Ranks meet in the first collective of a call. Of a Startall's, the last one counts.
            if request.kind == COLLECTIVE and (request.persistent or not notes.begun):
                notes.begun = _key_of(Call(request))

    def on_concluded(self, request: Request) -> None:
        """Both Python and the core may tell of one request."""
        if (notes := self._thread.notes) is None:
            return
        if request.kind == RECEIVE and (matched := request.matched):
            notes.arrived[request] = matched[2]
        if request in notes.open and request.finish_order >= notes.finish_order:
            notes.finish_order, notes.collective, notes.awaited = request.finish_order, None, -1
            _blame(operation_of(request), notes)

    def on_wait(self, operation: Operation, ended: bool) -> None:
        if (notes := self._thread.notes) is None:
            return
        if not ended:
            notes.waits.append(list(operation.leaves()))
        elif leaves := notes.waits.pop():
            notes.open.clear()  # the others had finished before these
            _blame(max(leaves, key=_lateness), notes)

    def on_agreement(self, agreement: Agreement) -> None:
        if (notes := self._thread.notes) is not None:
            notes.begun = _key_of(agreement)

    def on_payload(self, payload: Payload | memoryview, outgoing: bool) -> None:
        if (notes := self._thread.notes) is not None:
            size = sum(map(len, payload)) if isinstance(payload, list) else len(payload)
            if outgoing:
                notes.pickled.append(size)
            else:
                notes.unpickled += size


def watch_lower_layers(thread: TracedThread) -> None:
    """Have the sizes of messages, and the ranks that waits were for, noted."""
    observers = _Observers(thread)
    core.register("observer", observers.on_request)
    Context.observer = observers.on_concluded
    Waiter.observer = observers.on_wait
    Agreement.observer = observers.on_agreement
    CODEC.observer = observers.on_payload
