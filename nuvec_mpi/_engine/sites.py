"""Where a thread is in the user's program, read from its stack on demand."""

from __future__ import annotations

import sys
from types import FrameType

from .._base.stacks import PACKAGE, one_line, stack_at, stack_of


def is_ours(frame: FrameType) -> bool:
    """Return whether a frame runs this package's code."""
    return frame.f_code.co_filename.startswith(PACKAGE)


def place(frame: FrameType) -> str:
    """Return "train.py:41", with the folder if the file is not below the current one."""
    return stack_at([(frame.f_code, frame.f_lasti)])[0].place


def here() -> str:
    """Return where the program has made the call that this thread is in, for a sentence."""
    return one_line(stack_of(sys._getframe()))


def caller(frame: FrameType) -> tuple[str, FrameType]:
    """Return the name of the MPI call that `frame` serves, and the frame that made it."""
    name = ""
    while frame.f_code.co_filename.startswith(PACKAGE) and frame.f_back is not None:
        if frame.f_code.co_name[0] not in "_<":
            name = frame.f_code.co_name
        frame = frame.f_back
    return name, frame


def innermost_of_ours(frame: FrameType) -> FrameType:
    """Skip what the standard library does for us, down to one of our own frames."""
    while not caller(frame)[0] and frame.f_back is not None:
        frame = frame.f_back
    return frame


def warn(text: str) -> None:
    """Give a RuntimeWarning at the program's line."""
    import warnings  # here, to keep start-up short

    frame, level = sys._getframe(), 1
    outside = caller(frame)[1]
    while frame is not outside and frame.f_back is not None:
        frame, level = frame.f_back, level + 1
    warnings.warn(text, RuntimeWarning, stacklevel=level)
