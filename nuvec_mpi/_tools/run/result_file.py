"""The file through which `run` and its ranks exchange the call and its results.

It holds a slot for each rank, then the call, then the answers in the order in which they came.
"""

from __future__ import annotations

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from struct import Struct
from typing import IO

from ..._base import anonymous
from ..._base.startup import NamedTuple

#: Filled last, so that a rank that is killed as it writes has not answered.
_SLOT = Struct("=Q?")


class Answer(NamedTuple):
    """Where a rank has left its answer, and whether that is an exception."""

    start: int
    failed: bool


class ResultFile:
    """One process's access to the file, which others open by its `path`."""

    def __init__(self, file: IO[bytes], path: str, ranks: int) -> None:
        self.path = path
        self._file = file
        self._ranks = ranks

    def at_call(self) -> IO[bytes]:
        """Return the file, at the place of the call."""
        self._file.seek(self._ranks * _SLOT.size)
        return self._file

    def add(self, rank: int, data: bytes, failed: bool) -> None:
        """Add a rank's answer."""
        file = self._file
        fcntl.lockf(file, fcntl.LOCK_EX)
        try:
            start = file.seek(0, os.SEEK_END)
            file.truncate(start + len(data))
        finally:
            fcntl.lockf(file, fcntl.LOCK_UN)
        file.write(data)
        file.flush()
        os.pwrite(file.fileno(), _SLOT.pack(start, failed), rank * _SLOT.size)

    def answers(self) -> dict[int, Answer]:
        """Return the answers by rank, the last in the file first."""
        slots = os.pread(self._file.fileno(), self._ranks * _SLOT.size, 0)
        found = {r: Answer(*slot) for r, slot in enumerate(_SLOT.iter_unpack(slots)) if slot[0]}
        return dict(sorted(found.items(), key=lambda item: -item[1].start))

    @contextmanager
    def take(self, answer: Answer) -> Iterator[IO[bytes]]:
        """Give the file, at an answer. Then free the memory from there on."""
        self._file.seek(answer.start)
        yield self._file
        self._file.truncate(answer.start)


@contextmanager
def create(ranks: int) -> Iterator[ResultFile]:
    """Make the file. On Linux it has no name, so no way of ending can leave it behind."""
    try:
        descriptor = anonymous.create("nuvec-mpi-run")
    except OSError:
        pass
    else:
        with open(descriptor, "w+b") as file:
            path = f"/proc/{os.getpid()}/fd/{file.fileno()}"
            if _children_can_open(path, file):
                yield ResultFile(file, path, ranks)
                return
    with tempfile.NamedTemporaryFile(prefix="nuvec-mpi-") as named:
        yield ResultFile(named.file, named.name, ranks)


def _children_can_open(path: str, file: IO[bytes]) -> bool:
    with suppress(OSError):
        # The folder is root's in a process that has changed its user.
        ours = os.stat(os.path.dirname(path)).st_uid == os.geteuid()
        return ours and os.path.samestat(os.stat(path), os.fstat(file.fileno()))
    return False
