"""`--trace`, on an agent: empties the pipes that this host's ranks write their records to."""

from __future__ import annotations

import os
from functools import partial

from .._bootstrap.supervisor import LauncherMessage
from .launcher_parts import EventLoop, LauncherChannel

#: Seconds between reads of a pipe that fills slowly. Waking for each record would slow its rank.
_PAUSE = 0.005
#: Bytes in one read. With this much unsent, the ranks are left to wait for the launcher.
_BATCH = 1 << 18


class TracePipes:
    """Passes each pipe's bytes on to the launcher."""

    def __init__(self, loop: EventLoop, launcher: LauncherChannel) -> None:
        self._loop = loop
        self._launcher = launcher
        #: The rank and the connection of each pipe.
        self._pipes: dict[int, tuple[int, int]] = {}

    def open(self, order: LauncherMessage) -> None:
        """Start to read a named pipe."""
        try:
            fd = os.open(order["path"], os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            return  # its rank has given up
        os.unlink(order["path"])
        self._pipes[fd] = order["rank"], order["connection"]
        self._watch(fd)

    def drain(self, rank: int | None = None) -> None:
        """Pass on all that a rank, or every rank, has written."""
        for fd, (owner, _) in list(self._pipes.items()):
            for _ in range(16):  # more than a pipe holds; a descendant may still be writing
                if rank not in (owner, None) or not self._read(fd):
                    break

    def _watch(self, fd: int) -> None:
        if fd in self._pipes:
            self._loop.on_readable(fd, partial(self._on_readable, fd))

    def _on_readable(self, fd: int) -> None:
        size = self._read(fd) if len(self._launcher.unsent) < _BATCH else 0
        if fd in self._pipes and size < _BATCH // 8:
            self._loop.on_readable(fd, None)
            self._loop.later(_PAUSE, partial(self._watch, fd))

    def _read(self, fd: int) -> int:
        try:
            data = os.read(fd, _BATCH)
        except BlockingIOError:
            return 0
        except OSError:
            data = b""
        rank, connection = self._pipes[fd]
        said = {"event": "said", "purpose": "trace", "rank": rank, "connection": connection}
        self._launcher.send(said | {"message": {"event": "records", "data": data}})
        if not data:
            del self._pipes[fd]
            self._loop.close_fd(fd)
        return len(data)
