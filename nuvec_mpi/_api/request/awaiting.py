"""`await request`."""

from __future__ import annotations

from asyncio import CancelledError
from time import monotonic

from ..._base.constants import ERR_REQUEST
from ..._base.coroutines import (
    WAS_CANCELLED,
    Steps,
    note_cancelled,
    postpone_cancellation,
    was_cancelled,
)
from ..._base.errors import Fault, MPIError
from ..._engine.awaiting import TaskWait
from ..._engine.operations import AllOf, Operation
from ..._engine.transfers import Receive
from ..handle import expect
from ..status import Status
from .completing import RequestHandle, conclude
from .pending import Pending, pending_of

#: Seconds for which a task looks for its answer at each turn of the loop, before it sleeps.
_SPIN = 1e-4


def wait_in_task(request: RequestHandle, status: Status | None) -> Steps:
    """Wait for a request in a task, and return what `wait` does."""
    if status is not None:
        expect(status, Status)
    if was_cancelled(request):
        raise MPIError(ERR_REQUEST, WAS_CANCELLED)
    state = None if request._state is None else pending_of(request._state)
    if state is None or (operation := state.operation) is None:
        yield
        return conclude(request, status)
    receive, cancelled = _receive_in(operation), False
    while not (cancelled and operation.done):
        try:
            yield from _until_done(state, operation)
            break
        except CancelledError:
            if receive is None or not request or (cancelled and receive.done):
                raise
            if _cancel(request, state, receive, status):
                raise
            cancelled = True  # too late: the message is ours, and would be lost with the exception
        except Fault as error:
            # The program may have no hold on the request, so a receive must take no later message.
            if not (receive and request and _cancel(request, state, receive, status)):
                if receive is not None and operation.done:
                    break
                with state.context.engine.lock:
                    state.interrupt(error.again())
            raise state.context.raising(error) from None
    if cancelled:
        postpone_cancellation()
    return conclude(request, status)


# Reports take the name of a call from its outermost frame.
wait_in_task.__code__ = wait_in_task.__code__.replace(co_name="await")


def _cancel(
    request: RequestHandle, state: Pending, receive: Receive, status: Status | None
) -> bool:
    """Cancel a receive. Return False if it already has its message."""
    state.cancel()
    if receive.cancelled:
        if state.operation is not None and state.operation.done:
            conclude(request, status)
        if not request:
            note_cancelled(request)
    return receive.cancelled


def _receive_in(operation: Operation) -> Receive | None:
    parts = operation.operations if isinstance(operation, AllOf) else [operation]
    return next((part for part in parts if isinstance(part, Receive)), None)


def _until_done(state: Pending, operation: Operation) -> Steps:
    engine, end = state.context.engine, monotonic() + _SPIN
    yield  # even if it is done: a task whose requests always are must not starve the others
    while not operation.done:
        engine.progress.advance()
        if operation.done or monotonic() > end:
            break
        yield
    if operation.done:
        return
    wait = TaskWait(engine.waiter, operation)
    try:
        while not wait.is_over():
            yield from wait.sleep()
    finally:
        wait.close()
    if wait.verdict is not None:
        with engine.lock:  # the thread that passed it is still telling the other ranks
            raise wait.verdict
