"""The states of requests, as Python sees them.

Most requests are the core's, which finishes them by itself if all goes well. If not, a
`PendingTransfer` is made to stand for one. The others have a `Pending` of their own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._base.constants import ANY_SOURCE, ANY_TAG
from ..._core import active
from ..._core.active import load
from ..._core.codes import RECEIVE
from ..._engine.context import Context
from ..._engine.operations import Operation
from ..._engine.transfers import operation_of
from ..status import Status


class Pending:
    """A request's state. This class serves whatever has no result.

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
        self.persistent = starter is not None

    @property
    def active(self) -> bool:
        """Whether it has been started, and not retired since."""
        return self.operation is not None

    def start(self) -> None:
        """Start a persistent request that is inactive."""
        assert self.starter is not None
        self.context.check_usable()
        self.operation = self.starter()

    def describe(self, status: Status) -> None:
        """Fill in the status of the operation, which is done."""
        assert self.operation is not None
        status._fill(ANY_SOURCE, ANY_TAG, 0, self.operation.cancelled)

    def result(self, status: Status | None) -> Any:
        """Return what the operation, which is done, gives to `wait`."""
        if status is not None:
            self.describe(status)

    def retire(self) -> None:
        """Become inactive."""
        self.operation = None

    def interrupt(self, error: BaseException) -> None:
        """Take note that a wait has ended with a timeout or a deadlock. Hold the lock."""

    def cancel(self) -> None:
        """Cancel the operation, if that is still possible."""

    def release(self) -> None:
        """Take note that the request has been freed. Its operation goes on."""


class PendingTransfer(Pending):
    """A view of a request of the core."""

    def __init__(self, request: active.Request) -> None:
        super().__init__(request.context.owner, operation_of(request) if request.active else None)
        self.persistent = request.persistent
        self._request = request

    def describe(self, status: Status) -> None:
        self._request.describe(status)

    def result(self, status: Status | None) -> Any:
        request = self._request
        self.context.conclude(request, status)
        is_object = request.kind == RECEIVE and request.nbytes < 0
        return load(request.take_payload()) if is_object else None

    def retire(self) -> None:
        self._request.retire()

    def interrupt(self, error: BaseException) -> None:
        # The program may reuse its buffer now, or wait again: only then is it written.
        request = self._request
        if request.kind == RECEIVE and request.nbytes >= 0 and not request.withhold():
            request.fail(error)

    def cancel(self) -> None:
        self._request.cancel()


#: What a request's handle refers to.
State = Pending | active.Request


def pending_of(state: State) -> Pending:
    """Return a state, or the view of it."""
    return state if isinstance(state, Pending) else PendingTransfer(state)
