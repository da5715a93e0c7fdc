"""`await request` for mpi4py's own requests. A real MPI has nothing to wait on, so this polls."""

from __future__ import annotations

import ctypes
import gc
import sys
from collections.abc import Callable
from math import inf
from types import ModuleType
from typing import Any

from ..._base import coroutines
from ..._base.deadline import NAP, Deadline, block_timeout
from ..._base.errors import RankTimeoutError
from ..._base.stacks import one_line, stack_of

#: A task pauses for this share of the time that it has waited; in seconds, at least and at most.
_PAUSE_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 2e-5, 0.005
#: With many tasks, each may pause for so many seconds for each of them.
_PAUSE_PER_TASK = 5e-4
#: Seconds for which a cancelled task waits for a buffer's transfer, which may well be a send.
_LAST_CHANCE = 0.25
#: The same for the receive of an object, which is small and would be lost.
_OBJECT_CHANCE = 10.0
#: Where `tp_basicsize`, `tp_as_async` and `tp_hash` are in a type, in words after its header.
_BASIC_SIZE, _AS_ASYNC, _HASH = 2, 8, 13


class _Awaiter:
    def __init__(self, mpi: ModuleType, timeout: float | None) -> None:
        self._mpi = mpi
        self._timeout = timeout or inf
        self._tasks = 0
        #: Requests that nobody awaits any more. mpi4py would free their buffers with them.
        self._left: list[Any] = []

    def wait(self, request: Any, status: Any) -> coroutines.Steps:
        """Wait for a request in a task, and return what its `wait` does."""
        import asyncio  # here, to keep start-up short

        if coroutines.was_cancelled(request):
            raise self._mpi.Exception(self._mpi.ERR_REQUEST) from RuntimeError(
                coroutines.WAS_CANCELLED
            )
        status = self._mpi.Status() if status is None else status
        deadline = Deadline(block_timeout() or self._timeout)
        cancellation: BaseException | None = None
        give_up_at = inf
        self._tasks += 1
        try:
            while True:
                try:
                    yield from asyncio.sleep(self._pause(deadline)).__await__()
                except asyncio.CancelledError as error:
                    if cancellation is None:
                        give_up_at = deadline.elapsed + self._cancel(request)
                    cancellation = error
                if cancellation is not None and give_up_at <= deadline.elapsed:
                    raise cancellation
                done, result = request.test(status)
                if done:
                    break
                if cancellation is None and deadline.expired():
                    cancellation = self._overdue(deadline.seconds)
                    give_up_at = deadline.elapsed + self._cancel(request)
        except BaseException:
            self._left = [each for each in [*self._left, request] if not each.Get_status()]
            raise
        finally:
            self._tasks -= 1
        if cancellation is not None:
            if status.Is_cancelled():
                if not request:
                    coroutines.note_cancelled(request)
                raise cancellation
            if isinstance(cancellation, asyncio.CancelledError):
                coroutines.postpone_cancellation()
        return result

    def _pause(self, deadline: Deadline) -> float:
        longest = min(max(_LONGEST_PAUSE, _PAUSE_PER_TASK * self._tasks), deadline.nap() or NAP)
        pause = min(_PAUSE_SHARE * deadline.elapsed, longest)
        return pause if pause >= _SHORTEST_PAUSE else 0

    def _cancel(self, request: Any) -> float:
        """Cancel what may be a receive. Return for how many seconds to wait for the outcome.

        MPI doesn't tell a request's kind, and forbids cancelling most. Its buffer gives a hint.
        """
        held = {type(each).__name__ for each in gc.get_referents(request)}
        if held.isdisjoint(("_p_req_buf", "_p_msg_p2p")) or not request:
            return 0.0
        if not request.Get_status():
            try:
                request.Cancel()
            except self._mpi.Exception:  # it is partitioned, or a window's
                return 0.0
        return _OBJECT_CHANCE if "_p_req_buf" in held else _LAST_CHANCE

    def _overdue(self, seconds: float) -> RankTimeoutError:
        rank, site = self._mpi.COMM_WORLD.Get_rank(), one_line(stack_of(sys._getframe()))
        return RankTimeoutError(
            f"await did not finish within {seconds:g} s\n"
            f"  rank {rank}   waiting in await at {site}\n"
            "If this wait is normal, raise NUVEC_MPI_TIMEOUT.",
            [],
        )


def make_awaitable(
    mpi: ModuleType, timeout: float | None, add: Callable[[type, dict[str, Any]], None]
) -> None:
    """Let tasks await mpi4py's requests. `add` puts members into an extension type."""
    awaiter = _Awaiter(mpi, timeout)
    members = {
        "__await__": lambda request, status=None: awaiter.wait(request, status),
        "__hash__": coroutines.hash_request,
        **{name: coroutines.coroutine_method(name) for name in ("send", "throw", "close")},
    }
    # Python finds the first two through a type's slots, which only a class statement fills.
    model = type("Model", (), members)
    for owner in (mpi.Request, mpi.Prequest, mpi.Grequest):
        slots = _slots_of(owner)
        if slots[_BASIC_SIZE] == owner.__basicsize__:  # or else this Python has another layout
            add(owner, members | {"_slots_from": model})
            for slot in (_AS_ASYNC, _HASH):
                slots[slot] = _slots_of(model)[slot]


def _slots_of(owner: type) -> Any:
    return (ctypes.c_size_t * (_HASH + 1)).from_address(id(owner) + object.__basicsize__)
