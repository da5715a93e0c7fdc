"""Finding out, from outside, what a rank that doesn't answer is doing."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from ..._base.deadline import Deadline
from ..._base.stacks import Stack, stack_from
from ..._bootstrap.supervisor import STACK_SIGNAL
from .. import processes
from ..loop import Loop
from .rank_listener import RankListener

_DUMP_TIMEOUT = 0.4
#: A dump has no end mark. It is complete when it has stayed this long at a main thread's start,
#: or at the mark of a stack that was cut.
_QUIET = 0.04
_STARTS = (b" in <module>\n", b" in _run_module_as_main\n", b"  ...\n")
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_OURS = re.compile(r"[/\\]nuvec_mpi[/\\]|^<frozen ")
_STANDARD = re.compile(r"/lib(64)?/python3\.\d+t?/(?!.*-packages)")
_ASLEEP = ("threading.py", "selectors.py", "queue.py")


def inspect(
    loop: Loop,
    listener: RankListener,
    pids: dict[int, int],
    answer: Callable[[dict[int, tuple[str, Stack]]], object],
) -> None:
    """Call `answer` within half a second, with what was found of each rank in `pids`.

    That is a state and a stack. Only "holds_gil" has a stack; the other states are "stopped",
    "outside_mpi" and "silent".
    """
    found: dict[int, tuple[str, Stack]] = {}
    asked: dict[int, int] = {}
    for rank, pid in pids.items():
        connection = listener.of_rank(rank)
        if processes.is_stopped(connection.pid if connection else pid):
            found[rank] = "stopped", ()
        elif connection is None or not connection.writes_stacks:
            found[rank] = "outside_mpi", ()
        else:
            asked[rank] = connection.pid
            if connection.pid not in listener.stacks:  # or else another inspection is under way
                listener.stacks[connection.pid] = bytearray()
                processes.signal_process(connection.pid, STACK_SIGNAL)
    dumps = {rank: listener.stacks[pid] for rank, pid in asked.items()}
    deadline = Deadline(_DUMP_TIMEOUT)

    def look(before: list[int]) -> None:
        sizes = [len(dump) for dump in dumps.values()]
        whole = sizes == before and all(dump.endswith(_STARTS) for dump in dumps.values())
        if not (whole or deadline.expired()):
            loop.later(_QUIET, lambda: look(sizes))
            return
        for rank, dump in dumps.items():
            listener.stacks.pop(asked[rank], None)
            stack = running_at(dump.decode(errors="replace"))
            found[rank] = "holds_gil" if stack else "silent", stack
        answer(found)

    look([])


def running_at(dump: str) -> Stack:
    """Return the program's frames in the thread of a faulthandler dump that seems to run."""
    threads = [_FRAME.findall(block) for block in reversed(dump.split("\n\n"))]  # main is last

    def is_waiting(frames: list[tuple[str, str, str]]) -> bool:
        return not frames or bool(_OURS.search(frames[0][0])) or frames[0][0].endswith(_ASLEEP)

    for frames in sorted(threads, key=is_waiting):
        if own := [each for each in frames if not _runs_the_program(each[0])]:
            return stack_from((_name(path), int(line), function) for path, line, function in own)
    return ()


def _runs_the_program(path: str) -> bool:
    return bool(_OURS.search(path) or _STANDARD.search(path))


def _name(path: str) -> str:
    """Return a file's name in a dump as a report has it. We don't know the rank's folder."""
    path = path.encode().decode("unicode_escape", "replace")
    return path if "-packages" in path else os.path.basename(path)
