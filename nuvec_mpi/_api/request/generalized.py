"""Requests that the program itself completes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._base.constants import ANY_SOURCE, ANY_TAG, ERR_REQUEST
from ..._base.errors import MPIError
from ..._engine.operations import Operation
from ..comm.predefined import COMM_SELF
from ..handle import callback_error
from ..status import Status
from .pending import Pending
from .request import Request

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["Grequest"]

Callback = Callable[..., None] | None


class _Generalized(Pending):
    def __init__(
        self, callbacks: dict[str, Callback], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.work = Operation()
        super().__init__(COMM_SELF._live(), self.work)
        self.obj: Any = None
        self._callbacks, self._args, self._kwargs = callbacks, args, kwargs

    def _call(self, name: str, *first: Any) -> None:
        callback = self._callbacks.get(name)
        if callback is not None:
            try:
                callback(*first, *self._args, **self._kwargs)
            except Exception as error:
                raise callback_error(error) from None

    def describe(self, status: Status) -> None:
        status._fill(ANY_SOURCE, ANY_TAG, 0)
        self._call("query", status)

    def result(self, status: Status | None) -> Any:
        try:
            self.describe(Status() if status is None else status)
        finally:
            self.release()
        return self.obj

    def cancel(self) -> None:
        self._call("cancel", self.work.done)

    def release(self) -> None:
        try:
            self._call("free")
        finally:
            self._callbacks = {}


class Grequest(Request):
    """A request for work that is done outside MPI."""

    __slots__ = ()

    def __new__(cls, request: Request | None = None) -> Self:
        self = super().__new__(cls, request)
        if not isinstance(self._state, _Generalized | None):
            raise TypeError("cannot make a Grequest from a request that is not generalized")
        return self

    @classmethod
    def Start(
        cls,
        query_fn: Callable[..., None] | None = None,
        free_fn: Callable[..., None] | None = None,
        cancel_fn: Callable[..., None] | None = None,
        args: tuple[Any] | None = None,
        kwargs: dict[str, Any] | None = None,
    ) -> Grequest:
        """Return a request that is complete once `Complete` has been called."""
        callbacks = {"query": query_fn, "free": free_fn, "cancel": cancel_fn}
        return cls._of(_Generalized(callbacks, tuple(args or ()), dict(kwargs or {})))

    def Complete(self) -> None:
        """Say that the work is done."""
        Grequest.complete(self)

    def complete(self, obj: Any = None) -> None:
        """Say that the work is done, and that `wait` is to return `obj`."""
        state = self._live()
        if not isinstance(state, _Generalized):
            raise MPIError(ERR_REQUEST, "this request is not from Grequest.Start")
        engine = state.context.engine
        with engine.lock:
            state.obj = obj
            state.work.finish()
            engine.progress.wake()
