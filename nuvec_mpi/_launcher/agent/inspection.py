"""Finding out, from outside, what a rank that doesn't answer is doing."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from ..._base.deadline import Deadline
from ..._bootstrap.supervisor import STACK_SIGNAL
from .. import processes
from ..loop import Loop
from .rank_listener import Switchboard

_PATIENCE = 0.4
#: A dump has no end mark. It is complete when it has stayed this long at a main thread's start.
_QUIET = 0.04
_STARTS = (b" in <module>\n", b" in _run_module_as_main\n")
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_OURS = re.compile(r"[/\\]nuvec_mpi[/\\]|^<frozen ")
_ASLEEP = ("threading.py", "selectors.py", "queue.py")


def inspect(
    loop: Loop,
    switchboard: Switchboard,
    pids: dict[int, int],
    answer: Callable[[dict[int, str]], object],
) -> None:
    """Call `answer` within half a second, with a phrase for each rank in `pids`."""
    found: dict[int, str] = {}
    asked: dict[int, int] = {}
    for rank, pid in pids.items():
        line = switchboard.of_rank(rank)
        if processes.is_stopped(line.pid if line else pid):
            found[rank] = "stopped by a signal (SIGSTOP)"
        elif line is None or not line.writes_stacks:
            found[rank] = "running outside MPI"
        else:
            asked[rank] = line.pid
            if line.pid not in switchboard.stacks:  # or else another inspection is under way
                switchboard.stacks[line.pid] = bytearray()
                processes.signal_process(line.pid, STACK_SIGNAL)
    dumps = {rank: switchboard.stacks[pid] for rank, pid in asked.items()}
    deadline = Deadline(_PATIENCE)

    def look(before: list[int]) -> None:
        sizes = [len(dump) for dump in dumps.values()]
        whole = sizes == before and all(dump.endswith(_STARTS) for dump in dumps.values())
        if not (whole or deadline.expired()):
            loop.later(_QUIET, lambda: look(sizes))
            return
        for rank, dump in dumps.items():
            switchboard.stacks.pop(asked[rank], None)
            found[rank] = describe_stacks(dump.decode(errors="replace"))
        answer(found)

    look([])


def describe_stacks(dump: str) -> str:
    """Return the program's line in the thread of a faulthandler dump that seems to be running."""
    threads = [_FRAME.findall(block) for block in reversed(dump.split("\n\n"))]  # main is last

    def is_waiting(frames: list[tuple[str, str, str]]) -> bool:
        return not frames or bool(_OURS.search(frames[0][0])) or frames[0][0].endswith(_ASLEEP)

    for frames in sorted(threads, key=is_waiting):
        for path, line, function in frames:
            if not _OURS.search(path) and not path.endswith(_ASLEEP):
                name = os.path.basename(path).encode().decode("unicode_escape", "replace")
                return f"holds the GIL at {name}:{line} in {function}"
    return "does not answer"
