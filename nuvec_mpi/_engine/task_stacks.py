"""Where an asyncio task is in the user's program, read from any thread."""

from __future__ import annotations

import asyncio
import gc
from collections.abc import Iterator
from functools import partial
from types import CellType, FrameType, FunctionType
from typing import Any

from .._base.stacks import Stack, stack_at, steps_of

#: How many tasks and futures are looked at for one stack.
_MOST = 32


def stack_of_task(task: asyncio.Future[Any] | None, thread: FrameType | None) -> Stack:
    """Return its line, the lines of the tasks that await it, and that which runs the loop."""
    frames: list[FrameType] = []
    seen = [task]
    for future in seen:
        if isinstance(future, asyncio.Task):
            frames += reversed(list(_frames_of(future.get_coro())))
        if len(seen) < _MOST:
            seen += [each for each in _woken_by(future) if each not in seen][:1]
    steps = [(frame.f_code, frame.f_lasti) for frame in frames]
    return stack_at(dict.fromkeys([*steps, *steps_of(thread)]))


def _frames_of(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "gi_frame", None):
        yield frame
        coroutine = getattr(coroutine, "cr_await", None) or getattr(coroutine, "gi_yieldfrom", None)


def _woken_by(future: Any) -> Iterator[asyncio.Future[Any]]:
    """Yield the futures that a future's callbacks hold, as those of `gather` and `wait_for` do."""
    held = [callback for callback, _ in getattr(future, "_callbacks", None) or ()]
    for each in held:
        if isinstance(each, asyncio.Future):
            yield each
        elif type(each).__name__ == "TaskGroup":
            held.append(getattr(each, "_parent_task", None))
        elif len(held) > _MOST:
            pass
        elif isinstance(each, FunctionType):
            held += [*(each.__closure__ or ()), *(each.__defaults__ or ())]
        elif isinstance(each, CellType):
            held += gc.get_referents(each)
        elif isinstance(each, partial):
            held += each.args
        elif callable(each):
            held.append(getattr(each, "__self__", None))
