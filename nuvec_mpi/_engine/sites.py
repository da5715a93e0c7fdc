"""Where a thread is in the user's program, read from its stack on demand."""

from __future__ import annotations

import os
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def is_ours(frame: FrameType) -> bool:
    """Return whether a frame runs this package's code."""
    return frame.f_code.co_filename.startswith(_PACKAGE)


def place(frame: FrameType, line: int | None = None) -> str:
    """Return "train.py:41", with the folder if the file is not below the current one."""
    path = frame.f_code.co_filename
    if os.path.isabs(path):
        try:
            path = path.removeprefix(os.getcwd() + os.sep)
        except OSError:
            pass  # the current folder has been removed
    return f"{path}:{line or frame.f_lineno}"


def caller(frame: FrameType) -> tuple[str, FrameType]:
    """Return the name of the MPI call that `frame` serves, and the frame that made it."""
    name = ""
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back is not None:
        if frame.f_code.co_name[0] not in "_<":
            name = frame.f_code.co_name
        frame = frame.f_back
    return name, frame


def running_at(frame: FrameType) -> str:
    """Return "loader.py:88 in read_batch" for the innermost frame that is the user's own."""
    own: FrameType | None = frame
    while own is not None and _is_library(own.f_code.co_filename):
        own = own.f_back
    own = own or frame
    return f"{place(own)} in {own.f_code.co_name}"


def _is_library(path: str) -> bool:
    standard = path.startswith((_STANDARD_LIBRARY, "<frozen ")) and "-packages" not in path
    return standard or path.startswith(_PACKAGE)
