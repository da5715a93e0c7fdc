"""From the frames that a rank has recorded or sent, to a call's name and the program's stack."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile

from ...._base.stacks import PACKAGE, Stack, stack_from
from ..record import SITES, Record

#: A frame's path, line and function.
Step = tuple[str, int, str]

_MPI4PY = f"{os.sep}mpi4py{os.sep}"
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


def recorded(record: Record, site: int) -> tuple[str, Stack]:
    """Return the method that was called at a site, or "" for compiled code, and the stack."""
    steps = list(_outermost_first(record, site))[::-1]
    method = steps.pop(0)[2] if steps and not steps[0][1] else ""
    return program_part(method, steps)


def _outermost_first(record: Record, site: int) -> Iterator[Step]:
    memory = memoryview(record).cast("B")[Record.site_text.offset :]
    while 0 < site < SITES:
        node = record.sites[site]
        text = bytes(memory[node.text : node.text + 4096]).partition(b"\0")[0]
        function, _, path = text.decode(errors="replace").partition("\n")
        yield path, node.line, function
        site = node.parent if node.parent < site else 0


def program_part(method: str, steps: Iterable[Step]) -> tuple[str, Stack]:
    """Return the program's own call and its stack: mpi4py's Python may have called `method`."""
    steps = list(steps)
    outer = list(dropwhile(lambda step: step[0].startswith(PACKAGE) or _MPI4PY in step[0], steps))
    for path, _, function in steps[: len(steps) - len(outer)] if outer else ():
        if f"{_MPI4PY}util" in path and function[0] not in "_<":
            method = function
    return method, stack_from(outer or steps)


def dumped(dump: bytes) -> Stack:
    """Return the main thread's stack, from what `faulthandler` has written."""
    main = dump.decode("unicode_escape", "replace").split("\n\n")[-1]
    return stack_from((path, int(line), name) for path, line, name in _DUMPED_FRAME.findall(main))
