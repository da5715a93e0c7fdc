"""Requests: the handles of operations that complete later."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ..._base.constants import ANY_SOURCE, ANY_TAG, ERR_IN_STATUS, ERR_REQUEST, SUCCESS, UNDEFINED
from ..._base.errors import Fault, MPIError
from ..._protocol.operations import AllOf, AnyOf, Operation, Send
from ..handle import Handle, expect, predefine
from ..status import Status

if TYPE_CHECKING:
    from typing_extensions import Self

    from ..._engine.context import Context

__all__ = ["REQUEST_NULL", "Request"]

#: An operation that needed no waiting.
DONE = Operation()
DONE.done = True


class Pending:
    """A request's state. This class serves sends, and whatever has no result.

    `operation` is None while it is inactive. Only a persistent request has a `starter`.
    """

    def __init__(
        self,
        context: Context,
        operation: Operation | None,
        starter: Callable[[], Operation] | None = None,
    ) -> None:
        self.context = context
        self.operation = operation
        self.starter = starter

    def describe(self, status: Status) -> None:
        """Fill in the status of the operation, which is done."""
        assert self.operation is not None
        status._fill(ANY_SOURCE, ANY_TAG, 0, self.operation.cancelled)

    def result(self, status: Status | None) -> Any:
        """Return what the operation, which is done, gives to `wait`."""
        if status is not None:
            self.describe(status)

    def interrupt(self, error: BaseException) -> None:
        """Take note that a wait has ended with a timeout or a deadlock. Hold the lock."""

    def cancel(self) -> None:
        """Cancel the operation, if that is still possible."""
        if isinstance(self.operation, Send):
            engine = self.context.engine
            with engine.lock:
                engine.retract(self.operation)
                engine.wake()

    def release(self) -> None:
        """Take note that the request has been freed. Its operation goes on."""


def _error_of(operation: Operation) -> BaseException | None:
    if isinstance(operation, AllOf):
        errors = [_error_of(part) for part in operation.operations]
        return next((error for error in errors if error is not None), None)
    return operation.error


def _empty(status: Status | None) -> None:
    if status is not None:
        expect(status, Status)._fill(ANY_SOURCE, ANY_TAG, 0)
        status.error = SUCCESS


def _settle(whole: Operation, states: Iterable[Pending], context: Context, blocking: bool) -> None:
    """Make progress with the operations of some requests; if `blocking`, until `whole` is done."""
    if not blocking:
        context.engine.test(whole)
    elif not whole.done:
        try:
            context.engine.wait(whole)
        except Fault as error:
            with context.engine.lock:
                for state in states:
                    state.interrupt(error.again())
            context.raising(error)
            raise


def _conclude(request: Request, status: Status | None, keep: bool = False) -> Any:
    """Finish a request that is done or inactive, or only describe it if it is to `keep`."""
    state = request._state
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


def _retire(request: Request, state: Pending) -> None:
    state.operation = None
    if state.starter is None:
        request._nullify()


def _one(request: Request, status: Status | None, blocking: bool, keep: bool) -> tuple[bool, Any]:
    """Return whether a request is done, and its result."""
    state = request._state
    if state is not None and (operation := state.operation) is not None:
        _settle(operation, (state,), state.context, blocking)
        if not operation.done:
            return False, None
    return True, _conclude(request, status, keep)


class _Batch:
    """The requests of one call. Programs pass thousands, in a loop, so each costs little."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.requests = list(requests)
        for kind in set(map(type, self.requests)):
            if not issubclass(kind, Request):
                raise TypeError(f"expected Request, got {kind.__name__}")
        #: The operations that `settle` found, by their requests' places in the list.
        self.active: dict[int, Operation] = {}

    def settle(self, everything: bool, blocking: bool) -> list[int]:
        """Make progress, and return the places of the requests that are done."""
        self.active = active = {
            place: operation
            for place, request in enumerate(self.requests)
            if (state := request._state) is not None and (operation := state.operation) is not None
        }
        if active:
            operations = list(active.values())
            kind = AllOf if everything else AnyOf
            whole = operations[0] if len(operations) == 1 else kind(operations)
            states = (state for place in active if (state := self.requests[place]._state))
            _settle(whole, states, self.requests[next(iter(active))]._live().context, blocking)
        return [place for place, operation in active.items() if operation.done]

    def any(self, status: Status | None, blocking: bool, keep: bool) -> tuple[int, bool, Any]:
        """Return the place of one request that is done, whether there is one, and its result."""
        for place, request in enumerate(self.requests):
            if (state := request._state) and (operation := state.operation) and operation.done:
                return place, True, _conclude(request, status, keep)
        done = self.settle(False, blocking)
        if done:
            return done[0], True, _conclude(self.requests[done[0]], status, keep)
        if not self.active:
            _empty(status)
        return UNDEFINED, not self.active, None

    def all(self, statuses: list[Status] | None, blocking: bool, keep: bool) -> list[Any] | None:
        """Return every result, or None if some request is not done."""
        done = self.settle(True, blocking)
        self._raise_fault(done)
        if len(done) < len(self.active):
            return None
        return self._conclude_each(range(len(self.requests)), statuses, keep)

    def some(
        self, statuses: list[Status] | None, blocking: bool, keep: bool
    ) -> tuple[list[int] | None, list[Any] | None]:
        """Return the places and results of the requests that are done; None if none is active."""
        done = self.settle(False, blocking)
        if not self.active:
            return None, None
        self._raise_fault(done)
        return done, self._conclude_each(done, statuses, keep)

    def _raise_fault(self, done: list[int]) -> None:
        """Raise for the first request that failed, and leave the others to be waited for."""
        for place in done:
            if _error_of(self.active[place]) is not None:
                _conclude(self.requests[place], None)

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
                results.append(_conclude(self.requests[place], status, keep))
            except MPIError as error:
                failure = error if failure is None else failure
                if status is not None:
                    status.error = error.error_code
        if failure is not None:
            raise failure if isinstance(failure, Fault) else MPIError(ERR_IN_STATUS, str(failure))
        return results


class Request(Handle[Pending]):
    """An operation that has been started. Dropping its request does not stop it."""

    __slots__ = ()
    _null_error = ERR_REQUEST

    def __new__(cls, request: Request | None = None) -> Self:
        return super().__new__(cls, request)

    @classmethod
    def _revive(cls, state: Pending | None) -> Self:
        if cls is Request and state is not None and state.starter is not None:
            from .persistent import Prequest  # handle classes name each other

            return Prequest._of(state)  # type: ignore[return-value]
        return cls._of(state)

    def Wait(self, status: Status | None = None) -> Literal[True]:
        """Block until the operation is complete."""
        _one(self, status, True, False)
        return True

    def Test(self, status: Status | None = None) -> bool:
        """Return whether the operation is complete, and finish the request if so."""
        return _one(self, status, False, False)[0]

    def Get_status(self, status: Status | None = None) -> bool:
        """Return whether the operation is complete, and leave the request as it is."""
        return _one(self, status, False, True)[0]

    @classmethod
    def Waitany(cls, requests: Sequence[Request], status: Status | None = None) -> int:
        """Block until one request is complete, and return its index."""
        return _Batch(requests).any(status, True, False)[0]

    @classmethod
    def Testany(cls, requests: Sequence[Request], status: Status | None = None) -> tuple[int, bool]:
        """Return the index of a complete request, and whether there was one."""
        return _Batch(requests).any(status, False, False)[:2]

    @classmethod
    def Get_status_any(
        cls, requests: Sequence[Request], status: Status | None = None
    ) -> tuple[int, bool]:
        """Like `Testany`, but leave the requests as they are."""
        return _Batch(requests).any(status, False, True)[:2]

    @classmethod
    def Waitall(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> Literal[True]:
        """Block until every request is complete."""
        _Batch(requests).all(statuses, True, False)
        return True

    @classmethod
    def Testall(cls, requests: Sequence[Request], statuses: list[Status] | None = None) -> bool:
        """Return whether every request is complete, and finish them if so."""
        return _Batch(requests).all(statuses, False, False) is not None

    @classmethod
    def Get_status_all(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> bool:
        """Like `Testall`, but leave the requests as they are."""
        return _Batch(requests).all(statuses, False, True) is not None

    @classmethod
    def Waitsome(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> list[int] | None:
        """Block until some requests are complete, and return their indices."""
        return _Batch(requests).some(statuses, True, False)[0]

    @classmethod
    def Testsome(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> list[int] | None:
        """Return the indices of the complete requests, or None if none is active."""
        return _Batch(requests).some(statuses, False, False)[0]

    @classmethod
    def Get_status_some(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> list[int] | None:
        """Like `Testsome`, but leave the requests as they are."""
        return _Batch(requests).some(statuses, False, True)[0]

    def Cancel(self) -> None:
        """Try to cancel the operation. The status of a later wait says whether that worked."""
        state = self._live()
        if state.operation is not None:
            state.cancel()

    def Free(self) -> None:
        """Give up the request. Its operation still completes."""
        state = self._live()
        self._nullify()
        state.release()

    def wait(self, status: Status | None = None) -> Any:
        """Block until the operation is complete, and return the object received."""
        return _one(self, status, True, False)[1]

    def test(self, status: Status | None = None) -> tuple[bool, Any | None]:
        """Return whether the operation is complete, and the object received."""
        return _one(self, status, False, False)

    def get_status(self, status: Status | None = None) -> bool:
        """Return whether the operation is complete, and leave the request as it is."""
        return Request.Get_status(self, status)

    @classmethod
    def waitany(cls, requests: Sequence[Request], status: Status | None = None) -> tuple[int, Any]:
        """Block until one request is complete, and return its index and object."""
        return _Batch(requests).any(status, True, False)[::2]

    @classmethod
    def testany(
        cls, requests: Sequence[Request], status: Status | None = None
    ) -> tuple[int, bool, Any | None]:
        """Return the index of a complete request, whether there was one, and its object."""
        return _Batch(requests).any(status, False, False)

    @classmethod
    def get_status_any(
        cls, requests: Sequence[Request], status: Status | None = None
    ) -> tuple[int, bool]:
        """Like `Testany`, but leave the requests as they are."""
        return Request.Get_status_any(requests, status)

    @classmethod
    def waitall(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> list[Any]:
        """Block until every request is complete, and return their objects."""
        return _Batch(requests).all(statuses, True, False) or []

    @classmethod
    def testall(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> tuple[bool, list[Any] | None]:
        """Return whether every request is complete, and their objects if so."""
        objects = _Batch(requests).all(statuses, False, False)
        return objects is not None, objects

    @classmethod
    def get_status_all(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> bool:
        """Like `Testall`, but leave the requests as they are."""
        return Request.Get_status_all(requests, statuses)

    @classmethod
    def waitsome(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> tuple[list[int] | None, list[Any] | None]:
        """Block until some requests are complete, and return their indices and objects."""
        return _Batch(requests).some(statuses, True, False)

    @classmethod
    def testsome(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> tuple[list[int] | None, list[Any] | None]:
        """Return the indices and objects of the complete requests."""
        return _Batch(requests).some(statuses, False, False)

    @classmethod
    def get_status_some(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> list[int] | None:
        """Like `Testsome`, but leave the requests as they are."""
        return Request.Get_status_some(requests, statuses)

    def cancel(self) -> None:
        """Try to cancel the operation."""
        Request.Cancel(self)


REQUEST_NULL = predefine(Request(), "REQUEST_NULL")
