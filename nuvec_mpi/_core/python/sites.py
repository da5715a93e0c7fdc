"""Where the program has made a call."""

from __future__ import annotations

import sys
from time import monotonic
from types import FrameType

from ..._base.stacks import PACKAGE
from ..plan import Trail
from .registry import ROLES

_TRAIL_LENGTH = 3

#: By the kind of call: until when the role "call" is not to hear of it.
_muted: dict[int, float] = {}


def note_call(kind: int) -> None:
    """Say that the program begins a call, if that is due."""
    if monotonic() >= _muted.get(kind, 0.0) and (note := ROLES["call"]) is not None:
        _muted[kind] = note() + monotonic()


def trail() -> Trail:
    """Return where the program has made the call that this thread is in."""
    if (take := ROLES["trail"]) is not None:
        return tuple(take())
    inner = sys._getframe(1)
    while inner.f_code.co_filename.startswith(PACKAGE) and inner.f_back is not None:
        inner = inner.f_back
    frame: FrameType | None = inner
    steps: Trail = ()
    while frame is not None and len(steps) < _TRAIL_LENGTH:
        steps += ((frame.f_code, frame.f_lasti),)
        frame = frame.f_back
    return steps
