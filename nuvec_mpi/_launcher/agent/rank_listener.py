"""The agent's end of the lines that `_transport.supervisor` opens."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Callable

from ..._bootstrap.supervisor import PASSWORD_BYTES, Message
from ..loop import Channel, Loop, read_some

#: Callers beyond the ranks' own that may be waiting to give the password. The oldest goes first.
STRANGERS = 16


class Line:
    """One caller. It is a stranger, with no `purpose`, until its hello has come."""

    channel: Channel

    def __init__(self, number: int) -> None:
        self.number = number
        self.purpose = ""
        self.rank = -1
        self.pid = 0
        #: Whether the process answers STACK_SIGNAL, instead of dying of it.
        self.writes_stacks = False


class Switchboard:
    """Takes calls from this host's ranks, and passes what they say to `on_message`."""

    def __init__(self, loop: Loop, on_message: Callable[[Line, Message], object]) -> None:
        self.lines: dict[int, Line] = {}
        #: What faulthandler has written, by process id.
        self.stacks: dict[int, bytearray] = {}
        self._loop = loop
        self._on_message = on_message
        self._strangers: dict[int, Line] = {}
        self._calls = 0
        self._theirs, self._ours = os.urandom(PASSWORD_BYTES), os.urandom(PASSWORD_BYTES)
        # Neither kind of address is a file, so neither can be left behind.
        if sys.platform == "linux":
            address = f"nuvec-mpi-{os.urandom(8).hex()}"
            self._listener = socket.socket(socket.AF_UNIX)
            self._listener.bind("\0" + address)
        else:
            self._listener = socket.socket()
            self._listener.bind(("127.0.0.1", 0))
            address = str(self._listener.getsockname()[1])
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        loop.on_readable(self._listener.fileno(), self._accept)
        #: The value of the ranks' NUVEC_MPI_SUPERVISOR.
        self.contact = f"{address},{self._theirs.hex()},{self._ours.hex()}"

    def of_rank(self, rank: int) -> Line | None:
        """Return the line of the process that is `rank` now."""
        lines = reversed(self.lines.values())
        return next((line for line in lines if (line.rank, line.purpose) == (rank, "rank")), None)

    def drain(self, rank: int) -> None:
        """Pass on everything that `rank` has said so far."""
        self._accept()
        for line in [*self._strangers.values(), *self.lines.values()]:
            if line.rank in (rank, -1):
                line.channel.drain()

    def _accept(self) -> None:
        for _ in range(socket.SOMAXCONN):
            try:
                fd = self._listener.accept()[0].detach()
            except OSError:
                return
            self._answer(fd)

    def _answer(self, fd: int) -> None:
        self._calls += 1
        line = self._strangers[self._calls] = Line(self._calls)
        line.channel = Channel(
            self._loop,
            fd,
            fd,
            lambda message: self._hear(line, message),
            lambda: self._hang_up(line),
            opening=self._theirs,
        )
        line.channel.drain()
        if len(self._strangers) > STRANGERS:
            oldest = next(iter(self._strangers.values()))
            oldest.channel.drain()
            if not oldest.purpose:
                oldest.channel.close()

    def _hear(self, line: Line, message: Message) -> None:
        if not line.purpose:
            self._greet(line, message)
        elif message["event"] == "stacks":
            line.writes_stacks = True
        else:
            self._on_message(line, message)

    def _greet(self, line: Line, hello: Message) -> None:
        del self._strangers[line.number]
        line.purpose, line.rank, line.pid = hello["purpose"], hello["rank"], hello["pid"]
        if line.purpose == "stacks":
            fd = line.channel.detach()
            self._loop.on_readable(fd, lambda: self._read_stacks(fd, line.pid))
            return
        if earlier := self.of_rank(line.rank):  # a script's previous program has the first word
            earlier.channel.drain()
        self.lines[line.number] = line
        line.channel.send_bytes(self._ours)
        self._on_message(line, {"event": "attached"})

    def _read_stacks(self, fd: int, pid: int) -> None:
        data = read_some(fd)
        if data == b"":
            self._loop.close_fd(fd)
        elif data and pid in self.stacks:
            self.stacks[pid] += data

    def _hang_up(self, line: Line) -> None:
        self._strangers.pop(line.number, None)
        if self.lines.pop(line.number, None):
            self._on_message(line, {"event": "detached"})
