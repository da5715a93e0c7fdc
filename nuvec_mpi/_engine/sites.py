"""Where a thread is in the user's program, read from its stack on demand."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from types import CodeType, FrameType

from .._core.plan import Trail

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep

#: A `Trail` as text: the line of the call, and the lines that led to it.
Site = tuple[str, ...]


def is_ours(frame: FrameType) -> bool:
    """Return whether a frame runs this package's code."""
    return frame.f_code.co_filename.startswith(_PACKAGE)


def place(frame: FrameType) -> str:
    """Return "train.py:41", with the folder if the file is not below the current one."""
    return _place(frame.f_code, frame.f_lasti)


def _place(code: CodeType, offset: int) -> str:
    path, line = code.co_filename, code.co_firstlineno
    for start, _, number in code.co_lines():
        if start > offset:
            break
        line = number or line
    if os.path.isabs(path):
        with suppress(OSError):  # the current folder may have been removed
            path = path.removeprefix(os.getcwd() + os.sep)
    return f"{path}:{line}"


def trail(frame: FrameType) -> Trail:
    """Return where the program made the MPI call that `frame` serves."""
    while frame.f_code.co_filename.startswith(_PACKAGE) and (outer := frame.f_back) is not None:
        frame = outer
    first = frame.f_code, frame.f_lasti
    if (second := frame.f_back) is None:
        return (first,)
    if (third := second.f_back) is None:
        return first, (second.f_code, second.f_lasti)
    return first, (second.f_code, second.f_lasti), (third.f_code, third.f_lasti)


def site_of(steps: Trail) -> Site:
    """Return a trail as text, without the frames that merely run the program."""
    own = [step for step in steps[1:] if not _is_library(step[0].co_filename)]
    return tuple(_place(*step) for step in (*steps[:1], *own))


def caller(frame: FrameType) -> tuple[str, FrameType]:
    """Return the name of the MPI call that `frame` serves, and the frame that made it."""
    name = ""
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back is not None:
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


def running_at(frame: FrameType) -> str:
    """Return "loader.py:88 in read_batch" for the innermost frame that is the user's own."""
    own: FrameType | None = frame
    while own is not None and _is_library(own.f_code.co_filename):
        own = own.f_back
    own = own or frame
    return f"{place(own)} in {own.f_code.co_name}{called_from(own)}"


def called_from(frame: FrameType) -> str:
    """Return ", called from train.py:41" for a frame of an installed package, and else ""."""
    outer = frame.f_back if "-packages" in frame.f_code.co_filename else None
    while outer is not None:
        if "-packages" not in (path := outer.f_code.co_filename) and not _is_library(path):
            return f", called from {place(outer)}"
        outer = outer.f_back
    return ""


def _is_library(path: str) -> bool:
    standard = path.startswith((_STANDARD_LIBRARY, "<frozen ")) and "-packages" not in path
    return standard or path.startswith(_PACKAGE)
