"""Waiting for requests and testing them, where the core leaves that to Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._base.constants import ANY_SOURCE, ANY_TAG, ERR_IN_STATUS, SUCCESS, UNDEFINED
from ..._base.errors import Fault, MPIError
from ..._core.active import core, load
from ..._engine.engine import Engine
from ..._engine.operations import AllOf, AnyOf, Operation
from ..handle import Handle, expect
from ..status import Status
from .pending import Pending, State, pending_of

RequestHandle = Handle[State]


class _Elsewhere(Operation):
    """Requests of other worlds. To this one's engine they need nobody."""

    def __init__(self, operations: list[Operation]) -> None:
        self._any = AnyOf(operations)

    @property
    def done(self) -> bool:  # type: ignore[override]
        return self._any.done


def _error_of(operation: Operation) -> BaseException | None:
    if isinstance(operation, AllOf):
        errors = [_error_of(part) for part in operation.operations]
        return next((error for error in errors if error is not None), None)
    return operation.error


def _empty(status: Status | None) -> None:
    if status is not None:
        expect(status, Status)._fill(ANY_SOURCE, ANY_TAG, 0)
        status.error = SUCCESS


def _active(request: RequestHandle) -> Pending | None:
    state = request._state
    return pending_of(state) if state is not None and state.active else None


def _settle(states: Sequence[Pending], everything: bool, blocking: bool) -> None:
    """Make progress with some requests; if `blocking`, until all of them are done, or any."""
    by_engine: dict[Engine, list[Operation]] = {}
    for state in states:
        if state.operation is not None:
            by_engine.setdefault(state.context.engine, []).append(state.operation)
    kind = AllOf if everything else AnyOf
    wholes = [
        (engine.waiter, operations[0] if len(operations) == 1 else kind(operations))
        for engine, operations in by_engine.items()
    ]

    def test_from(first: int) -> None:
        for waiter, whole in wholes[first:]:
            waiter.test(whole)

    if not blocking:
        return test_from(0)
    try:
        for at, (waiter, whole) in enumerate(wholes):
            others = [other for _, other in wholes[at + 1 :]]
            awaited = whole
            if others and not everything:
                awaited = AnyOf([*next(iter(by_engine.values())), _Elsewhere(others)])
            if not awaited.done:
                waiter.wait(awaited, also=(lambda at=at: test_from(at + 1)) if others else None)  # type: ignore[misc]
            if not everything or _error_of(whole) is not None:
                break
    except Fault as error:
        for state in states:
            with state.context.engine.lock:
                state.interrupt(error.again())
        states[0].context.raising(error)
        raise


def conclude(request: RequestHandle, status: Status | None, keep: bool = False) -> Any:
    """Finish a request that is done or inactive, or only describe it if it is to `keep`."""
    if not keep and (got := core.finish(request, status, False)) is not None:
        return None if isinstance(got, bool) else load(got)
    state = _active(request)
    if state is None or state.operation is None:
        return _empty(status)
    if status is not None:
        expect(status, Status)
    if keep:
        return None if status is None else state.describe(status)
    try:
        error = _error_of(state.operation)
        if error is not None:
            raise state.context.raising(error) if isinstance(error, MPIError) else error
        result = state.result(status)
    except Exception:  # after Ctrl-C the program may wait again, and must still get the outcome
        _retire(request, state)
        raise
    _retire(request, state)
    return result


def _retire(request: RequestHandle, state: Pending) -> None:
    state.retire()
    if not state.persistent:
        request._nullify()


def one(
    request: RequestHandle, status: Status | None, blocking: bool, keep: bool
) -> tuple[bool, Any]:
    """Return whether a request is done, and its result."""
    state = _active(request)
    if state is not None and (operation := state.operation) is not None:
        _settle([state], True, blocking)
        if not operation.done:
            return False, None
    return True, conclude(request, status, keep)


class Batch:
    """The requests of one call, all of which must be of one class."""

    def __init__(self, kind: type[RequestHandle], requests: Sequence[RequestHandle]) -> None:
        self._kind = kind
        self._requests = list(requests)
        self._active: dict[int, Pending] = {}

    def _settle(self, everything: bool, blocking: bool) -> list[int]:
        """Make progress, and return the places of the requests that are done."""
        for kind in set(map(type, self._requests)):
            if not issubclass(kind, self._kind):
                raise TypeError(f"expected Request, got {kind.__name__}")
        states = map(_active, self._requests)
        self._active = {place: state for place, state in enumerate(states) if state is not None}
        _settle(list(self._active.values()), everything, blocking)
        return [at for at, each in self._active.items() if each.operation and each.operation.done]

    def _find_done(self, blocking: bool, keep: bool) -> list[int] | None:
        """Return the places of those that are done, or None if none is active."""
        done = None if keep else core.find_done(self._requests, blocking)
        if done is None:
            done = self._settle(False, blocking)
            return done if self._active else None
        return done

    def any(self, status: Status | None, blocking: bool, keep: bool) -> tuple[int, bool, Any]:
        """Return the place of one request that is done, whether there is one, and its result."""
        done = self._find_done(blocking, keep)
        if done:
            return done[0], True, conclude(self._requests[done[0]], status, keep)
        if done is None:
            _empty(status)
        return UNDEFINED, done is None, None

    def all(self, statuses: list[Status] | None, blocking: bool, keep: bool) -> list[Any] | None:
        """Return every result, or None if some request is not done."""
        done = self._settle(True, blocking)
        self._raise_fault(done)
        if len(done) < len(self._active):
            return None
        return self._conclude_each(range(len(self._requests)), statuses, keep)

    def some(
        self, statuses: list[Status] | None, blocking: bool, keep: bool
    ) -> tuple[list[int] | None, list[Any] | None]:
        """Return the places and results of the requests that are done; None if none is active."""
        done = self._find_done(blocking, keep)
        if done is None:
            return None, None
        self._raise_fault(done)
        return done, self._conclude_each(done, statuses, keep)

    def _raise_fault(self, done: list[int]) -> None:
        """Raise for the first request that failed, and leave the others to be waited for."""
        for request in map(self._requests.__getitem__, done):
            state = request._state
            if isinstance(state, Pending):
                failed = state.operation is not None and _error_of(state.operation) is not None
            else:
                failed = state is not None and (state.error is not None or state.fault != 0)
            if failed:
                conclude(request, None)

    def _conclude_each(
        self, places: Sequence[int], statuses: list[Status] | None, keep: bool
    ) -> list[Any]:
        if isinstance(statuses, list):
            statuses += [Status() for _ in range(len(statuses), len(places))]
        results: list[Any] = []
        failure = None
        for slot, place in enumerate(places):
            status = statuses[slot] if statuses is not None and slot < len(statuses) else None
            _empty(status)
            try:
                results.append(conclude(self._requests[place], status, keep))
            except MPIError as error:
                failure = error if failure is None else failure
                if status is not None:
                    status.error = error.error_code
        if failure is not None:
            raise failure if isinstance(failure, Fault) else MPIError(ERR_IN_STATUS, str(failure))
        return results
