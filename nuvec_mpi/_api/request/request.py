"""Requests: the handles of operations that complete later."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from ..._base.constants import ERR_REQUEST
from ..._base.coroutines import Steps, coroutine_method, hash_request
from ..._core.active import core, load
from ..handle import Handle, predefine
from ..status import Status
from .completing import Batch, one
from .pending import State

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["REQUEST_NULL", "Request"]

_finish, _finish_all = core.finish, core.finish_all


@cache
def _awaiting() -> Callable[[Request, Status | None], Steps]:
    from .awaiting import wait_in_task  # here, to keep start-up short

    return wait_in_task


class Request(Handle[State]):
    """An operation that has been started. Dropping its request does not stop it."""

    __slots__ = ()
    _null_error = ERR_REQUEST

    def __new__(cls, request: Request | None = None) -> Self:
        return super().__new__(cls, request)

    @classmethod
    def _revive(cls, state: State | None) -> Self:
        if cls is Request and state is not None and state.persistent:
            from .persistent import Prequest  # handle classes name each other

            return Prequest._of(state)  # type: ignore[return-value]
        return cls._of(state)

    def __await__(self, status: Status | None = None) -> Steps:
        """Do `wait` in an asyncio task, while the loop runs its other tasks."""
        return _awaiting()(self, status)

    __hash__ = hash_request
    send, throw, close = map(coroutine_method, ("send", "throw", "close"))

    def Wait(self, status: Status | None = None) -> Literal[True]:
        """Block until the operation is complete."""
        if _finish(self, status, True) is None:
            one(self, status, True, False)
        return True

    def Test(self, status: Status | None = None) -> bool:
        """Return whether the operation is complete, and finish the request if so."""
        got = _finish(self, status, False)
        return one(self, status, False, False)[0] if got is None else got is not False

    def Get_status(self, status: Status | None = None) -> bool:
        """Return whether the operation is complete, and leave the request as it is."""
        return one(self, status, False, True)[0]

    @classmethod
    def Waitany(cls, requests: Sequence[Request], status: Status | None = None) -> int:
        """Block until one request is complete, and return its index."""
        return Batch(Request, requests).any(status, True, False)[0]

    @classmethod
    def Testany(cls, requests: Sequence[Request], status: Status | None = None) -> tuple[int, bool]:
        """Return the index of a complete request, and whether there was one."""
        return Batch(Request, requests).any(status, False, False)[:2]

    @classmethod
    def Get_status_any(
        cls, requests: Sequence[Request], status: Status | None = None
    ) -> tuple[int, bool]:
        """Like `Testany`, but leave the requests as they are."""
        return Batch(Request, requests).any(status, False, True)[:2]

    @classmethod
    def Waitall(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> Literal[True]:
        """Block until every request is complete."""
        if not _finish_all(requests, statuses, True):
            Batch(Request, requests).all(statuses, True, False)
        return True

    @classmethod
    def Testall(cls, requests: Sequence[Request], statuses: list[Status] | None = None) -> bool:
        """Return whether every request is complete, and finish them if so."""
        if (done := _finish_all(requests, statuses, False)) is not None:
            return done
        return Batch(Request, requests).all(statuses, False, False) is not None

    @classmethod
    def Get_status_all(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> bool:
        """Like `Testall`, but leave the requests as they are."""
        return Batch(Request, requests).all(statuses, False, True) is not None

    @classmethod
    def Waitsome(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> list[int] | None:
        """Block until some requests are complete, and return their indices."""
        return Batch(Request, requests).some(statuses, True, False)[0]

    @classmethod
    def Testsome(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> list[int] | None:
        """Return the indices of the complete requests, or None if none is active."""
        return Batch(Request, requests).some(statuses, False, False)[0]

    @classmethod
    def Get_status_some(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> list[int] | None:
        """Like `Testsome`, but leave the requests as they are."""
        return Batch(Request, requests).some(statuses, False, True)[0]

    def Cancel(self) -> None:
        """Try to cancel the operation. The status of a later wait says whether that worked."""
        state = self._live()
        if state.active:
            state.cancel()

    def Free(self) -> None:
        """Give up the request. Its operation still completes."""
        state = self._live()
        self._nullify()
        state.release()

    def wait(self, status: Status | None = None) -> Any:
        """Block until the operation is complete, and return the object received."""
        if (got := _finish(self, status, True)) is None:
            return one(self, status, True, False)[1]
        return None if isinstance(got, bool) else load(got)

    def test(self, status: Status | None = None) -> tuple[bool, Any | None]:
        """Return whether the operation is complete, and the object received."""
        if (got := _finish(self, status, False)) is None:
            return one(self, status, False, False)
        return (got, None) if isinstance(got, bool) else (True, load(got))

    def get_status(self, status: Status | None = None) -> bool:
        """Return whether the operation is complete, and leave the request as it is."""
        return Request.Get_status(self, status)

    @classmethod
    def waitany(cls, requests: Sequence[Request], status: Status | None = None) -> tuple[int, Any]:
        """Block until one request is complete, and return its index and object."""
        return Batch(Request, requests).any(status, True, False)[::2]

    @classmethod
    def testany(
        cls, requests: Sequence[Request], status: Status | None = None
    ) -> tuple[int, bool, Any | None]:
        """Return the index of a complete request, whether there was one, and its object."""
        return Batch(Request, requests).any(status, False, False)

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
        if _finish_all(requests, statuses, True):
            return [None] * len(requests)
        return Batch(Request, requests).all(statuses, True, False) or []

    @classmethod
    def testall(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> tuple[bool, list[Any] | None]:
        """Return whether every request is complete, and their objects if so."""
        if (done := _finish_all(requests, statuses, False)) is not None:
            return done, [None] * len(requests) if done else None
        objects = Batch(Request, requests).all(statuses, False, False)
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
        return Batch(Request, requests).some(statuses, True, False)

    @classmethod
    def testsome(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> tuple[list[int] | None, list[Any] | None]:
        """Return the indices and objects of the complete requests."""
        return Batch(Request, requests).some(statuses, False, False)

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
core.register("request", Request)
