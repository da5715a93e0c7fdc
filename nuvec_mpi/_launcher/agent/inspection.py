"""Finding out, from outside, what a rank that doesn't answer is doing."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from ..._base.deadline import Deadline
from ..._bootstrap.supervisor import STACK_SIGNAL
from .. import processes
from ..loop import Loop
from .rank_listener import RankListener

_DUMP_TIMEOUT = 0.4
#: A dump has no end mark. It is complete when it has stayed this long at a main thread's start.
_QUIET = 0.04
_STARTS = (b" in <module>\n", b" in _run_module_as_main\n")
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_OURS = re.compile(r"[/\\]nuvec_mpi[/\\]|^<frozen ")
_ASLEEP = ("threading.py", "selectors.py", "queue.py")


def inspect(
    loop: Loop,
    listener: RankListener,
    pids: dict[int, int],
    answer: Callable[[dict[int, tuple[str, str]]], object],
) -> None:
    """Call `answer` within half a second, with what was found of each rank in `pids`.

    That is a state and a place. Only "holds_gil" has a place; the other states are "stopped",
    "outside_mpi" and "silent".
    """
    found: dict[int, tuple[str, str]] = {}
    asked: dict[int, int] = {}
    for rank, pid in pids.items():
        connection = listener.of_rank(rank)
        if processes.is_stopped(connection.pid if connection else pid):
            found[rank] = "stopped", ""
        elif connection is None or not connection.writes_stacks:
            found[rank] = "outside_mpi", ""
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
            place = running_at(dump.decode(errors="replace"))
            found[rank] = "holds_gil" if place else "silent", place
        answer(found)

    look([])


def running_at(dump: str) -> str:
    """Return the program's line in the thread of a faulthandler dump that seems to run, if any."""
    threads = [_FRAME.findall(block) for block in reversed(dump.split("\n\n"))]  # main is last

    def is_waiting(frames: list[tuple[str, str, str]]) -> bool:
        return not frames or bool(_OURS.search(frames[0][0])) or frames[0][0].endswith(_ASLEEP)

    for frames in sorted(threads, key=is_waiting):
        for path, line, function in frames:
            if not _OURS.search(path) and not path.endswith(_ASLEEP):
                name = os.path.basename(path).encode().decode("unicode_escape", "replace")
                return f"{name}:{line} in {function}"
    return ""
