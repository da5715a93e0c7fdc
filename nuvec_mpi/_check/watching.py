"""Finds the line that changes a buffer, by looking at the buffer after each line.

That is far too slow to go on for long. So only the first few requests from each site are watched,
and each of them only for a while. A later change is still found, but without its line.
"""

from __future__ import annotations

import sys
from _thread import _local
from collections.abc import Callable
from time import thread_time
from types import FrameType
from typing import Any

from .._base.stacks import steps_of
from .._core.plan import Trail
from .._engine.sites import is_ours
from .findings import Site

_REQUESTS_PER_SITE = 4
#: The processor's seconds after which a thread stops watching.
_BUDGET = 0.05
#: So many lines are watched even if that takes longer, as it does with large buffers.
_FIRST_LINES = 20

#: Is called with the line that has just run, and returns whether to go on.
Look = Callable[[Trail], bool]


class _Thread(_local):
    def __init__(self) -> None:
        self.looks: list[Look] = []
        self.line: Trail = ()
        self.lines = 0
        self.until = 0.0


_THREAD = _Thread()


def watch(site: Site, look: Look) -> None:
    """Have a function called after each of the next lines of this thread, if that is affordable."""
    if site.watched >= _REQUESTS_PER_SITE or sys.gettrace() not in (None, _step):
        return  # a debugger or a coverage tool keeps its place
    if sys.version_info < (3, 11) and _has_other_threads():
        return  # there, tracing can undo what another thread assigns to a closure's variable
    site.watched += 1
    thread = _THREAD
    thread.looks.append(look)
    thread.line, thread.lines, thread.until = site.steps, 0, thread_time() + _BUDGET
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not is_ours(frame):
            frame.f_trace = _step
        frame = frame.f_back
    sys.settrace(_step)


def _has_other_threads() -> bool:
    threading = sys.modules.get("threading")
    return threading is not None and threading.active_count() > 1


def _step(frame: FrameType, event: str, argument: object) -> Any:
    thread = _THREAD
    if event == "call":
        # What a library does counts for the line that has called it.
        path = frame.f_code.co_filename
        if thread_time() < thread.until or thread.lines < _FIRST_LINES:
            return None if is_ours(frame) or "-packages" in path else _step
        thread.looks = []
    elif event != "exception":
        thread.looks = [look for look in thread.looks if look(thread.line)]
        thread.line = steps_of(frame.f_back if event == "return" else frame)
        thread.lines += 1
        if thread.lines >= _FIRST_LINES and thread_time() > thread.until:
            thread.looks = []
    if not thread.looks and sys.gettrace() is _step:
        sys.settrace(None)
    return _step
