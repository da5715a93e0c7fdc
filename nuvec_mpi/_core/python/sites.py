"""Where the program has made a call."""

from __future__ import annotations

import os
import sys
from types import FrameType

from ..plan import Trail

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_TRAIL_LENGTH = 3


def trail() -> Trail:
    """Return where the program has made the call that this thread is in."""
    inner = sys._getframe(1)
    while inner.f_code.co_filename.startswith(_PACKAGE) and inner.f_back is not None:
        inner = inner.f_back
    frame: FrameType | None = inner
    steps: Trail = ()
    while frame is not None and len(steps) < _TRAIL_LENGTH:
        steps += ((frame.f_code, frame.f_lasti),)
        frame = frame.f_back
    return steps
