"""Where a thread is in the user's program, as plain data that can go to another process."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from types import CodeType, FrameType

from .startup import NamedTuple

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
#: A stack with more different frames than twice this keeps so many at each end.
_END = 40


class Frame(NamedTuple):
    """A line that a thread is at. One that is in its stack several times is `recursive`."""

    path: str
    line: int
    function: str
    recursive: bool = False

    @property
    def place(self) -> str:
        """The file and the line: "train.py:41"."""
        return f"{self.path}:{self.line}"

    @property
    def is_own(self) -> bool:
        """Whether it is the user's own code, and not that of an installed package."""
        return "-packages" not in self.path

    def __str__(self) -> str:
        return f"{self.place} in {self.function}" + ", recursively" * self.recursive


#: From the innermost frame outward.
Stack = tuple[Frame, ...]


def thread_frames() -> dict[int, FrameType]:
    """Return each thread's innermost frame. For this thread, that is outside the caller's own.

    A frame that holds itself in a variable is a cycle. It would keep all outer frames, and so the
    program's buffers, until the next garbage collection.
    """
    frames = sys._current_frames()  # noqa: TID251
    frames[get_ident()] = sys._getframe(1).f_back or sys._getframe(1)
    return frames


def stack_of(frame: FrameType | None) -> Stack:
    """Return a thread's stack, from where it has called this package or else from `frame`."""
    return stack_at(steps_of(frame))


def steps_of(frame: FrameType | None) -> tuple[tuple[CodeType, int], ...]:
    """Return the code and the offset of each frame that `stack_of` looks at. This is quicker."""
    while frame and frame.f_code.co_filename.startswith(PACKAGE) and frame.f_back:
        frame = frame.f_back
    steps = []
    while frame is not None:
        steps.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(steps)


def stack_at(steps: Iterable[tuple[CodeType, int]]) -> Stack:
    """Return the stack that some code objects, each with an offset into it, stand for."""
    return stack_from((code.co_filename, line_at(code, at), code.co_name) for code, at in steps)


def stack_from(frames: Iterable[tuple[str, int, str]]) -> Stack:
    """Return a stack, given each frame's path, line and function, from the innermost outward.

    Frames that merely run the program are left out, unless there are no others.
    """
    counts = Counter(frames)
    kept = [each for each in counts if not _runs_the_program(each[0])] or list(counts)[:1]
    del kept[_END:-_END]
    return tuple(Frame(_shorten(each[0]), *each[1:], counts[each] > 1) for each in kept)


def line_at(code: CodeType, offset: int) -> int:
    """Return the line of an instruction."""
    line = code.co_firstlineno
    for start, _, number in code.co_lines():
        if start > offset:
            break
        line = number or line
    return line


def one_line(stack: Stack) -> str:
    """Return "stats.py:12, called from train.py:41", for use within a sentence."""
    own = [frame for frame in stack[1:] if frame.is_own]
    del own[2:-1]
    return ", called from ".join(frame.place for frame in (*stack[:1], *own)) or "an unknown line"


def _shorten(path: str) -> str:
    if os.path.isabs(path):
        # The current folder may be gone. Any OSError would include a handler's TimeoutError.
        with suppress(FileNotFoundError, PermissionError):
            return path.removeprefix(os.getcwd() + os.sep)
    return path


def _runs_the_program(path: str) -> bool:
    standard = path.startswith((_STANDARD_LIBRARY, "<frozen ")) and "-packages" not in path
    return standard or path.startswith(PACKAGE)
