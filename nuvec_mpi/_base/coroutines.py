"""What awaiting a request is like on both transports. Importing this doesn't import asyncio."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

#: The steps of one `await`.
Steps = Generator[Any, None, Any]

WAS_CANCELLED = (
    "this receive was cancelled with the task that awaited it; "
    "to keep it going, await asyncio.shield(task) of one task that awaits it"
)

#: By the id of an awaitable that a task runs as its coroutine. The steps keep the awaitable alive.
_under_way: dict[int, Steps] = {}
#: By their ids, the requests whose receives have been cancelled with a task.
_cancelled: dict[int, weakref.ref[Any]] = {}


def note_cancelled(request: object) -> None:
    """Remember why a request has become null, so that awaiting it again can't give None."""
    _cancelled[id(request)] = weakref.ref(request, partial(_cancelled.pop, id(request)))


def was_cancelled(request: object) -> bool:
    """Return whether `note_cancelled` has been called for it."""
    return id(request) in _cancelled


def _resume(awaitable: Any, method: str, *arguments: Any) -> Any:
    key = id(awaitable)
    if (steps := _under_way.pop(key, None)) is None:
        steps = awaitable.__await__()
        if method == "throw":
            next(steps)  # it yields before it does anything, and can then take the exception
    del awaitable  # a traceback must not keep it alive
    awaited = getattr(steps, method)(*arguments)
    if method != "close":
        _under_way[key] = steps
    return awaited


def coroutine_method(name: str) -> Any:
    """Return `send`, `throw` or `close` for a class with `__await__`, making it a coroutine.

    asyncio wraps any other awaitable in a coroutine of its own. If that one's task is cancelled
    before its first step, we never hear of it, and the receive goes on to swallow a message.
    """
    return property(lambda self: partial(_resume, self, name), doc="For asyncio's tasks.")


def hash_request(request: object) -> int:
    """Hash by identity, which `asyncio.gather` needs. mpi4py's requests have no hash at all."""
    asyncio = sys.modules.get("asyncio")
    if not (request or (asyncio and asyncio._get_running_loop())):
        raise TypeError(f"unhashable type: {type(request).__name__!r}")
    return object.__hash__(request)


def postpone_cancellation() -> None:
    """Cancel this task again at its next `await`, unless the cancellation is withdrawn by then.

    `asyncio.timeout` withdraws its own when its block ends.
    """
    import asyncio  # here, to keep start-up short

    task: Any = asyncio.current_task()
    count: Callable[[], int] = getattr(task, "cancelling", int)  # Python 3.10 doesn't count
    before = count()

    def cancel() -> None:
        if count() >= before and task.cancel() and before:
            task.uncancel()

    task.get_loop().call_soon(cancel)


class _WithStatus:
    send, throw, close = map(coroutine_method, ("send", "throw", "close"))

    def __init__(self, request: Any, status: Any) -> None:
        self._steps: Steps = request.__await__(status)

    def __await__(self) -> Steps:
        return (yield from self._steps)


def wait_async(request: Any, status: Any = None) -> Any:
    """Return what to await in place of `request`, to have `status` filled in as well."""
    if not hasattr(request, "Get_status"):
        raise TypeError(f"expected Request, got {type(request).__name__}")
    return _WithStatus(request, status)
