"""The agent's end of the connections that `_bootstrap.supervisor` opens."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Callable

from ..._bootstrap.supervisor import PASSWORD_BYTES, LauncherMessage
from ..loop import Loop, MessageChannel, read_some

#: Connections that may be waiting to give the password. Beyond these, the oldest is closed.
MOST_UNAUTHENTICATED = 16


class RankConnection:
    """One connection. It has no `purpose` until its password and its hello have come."""

    channel: MessageChannel

    def __init__(self, number: int) -> None:
        self.number = number
        self.purpose = ""
        self.rank = -1
        self.pid = 0
        #: Whether the process answers STACK_SIGNAL, instead of dying of it.
        self.writes_stacks = False


class RankListener:
    """Accepts this host's ranks, and passes what they say to `on_message`."""

    def __init__(
        self, loop: Loop, on_message: Callable[[RankConnection, LauncherMessage], object]
    ) -> None:
        self.connections: dict[int, RankConnection] = {}
        #: What faulthandler has written, by process id.
        self.stacks: dict[int, bytearray] = {}
        self._loop = loop
        self._on_message = on_message
        self._unauthenticated: dict[int, RankConnection] = {}
        self._accepted = 0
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

    def of_rank(self, rank: int) -> RankConnection | None:
        """Return the connection of the process that is `rank` now."""
        connections = reversed(self.connections.values())
        return next(
            (
                connection
                for connection in connections
                if (connection.rank, connection.purpose) == (rank, "rank")
            ),
            None,
        )

    def drain(self, rank: int) -> None:
        """Pass on everything that `rank` has said so far."""
        self._accept()
        for connection in [*self._unauthenticated.values(), *self.connections.values()]:
            if connection.rank in (rank, -1):
                connection.channel.drain()

    def _accept(self) -> None:
        for _ in range(socket.SOMAXCONN):
            try:
                fd = self._listener.accept()[0].detach()
            except OSError:
                return
            self._add(fd)

    def _add(self, fd: int) -> None:
        self._accepted += 1
        connection = self._unauthenticated[self._accepted] = RankConnection(self._accepted)
        connection.channel = MessageChannel(
            self._loop,
            fd,
            fd,
            lambda message: self._hear(connection, message),
            lambda: self._on_close(connection),
            opening=self._theirs,
        )
        connection.channel.drain()
        if len(self._unauthenticated) > MOST_UNAUTHENTICATED:
            oldest = next(iter(self._unauthenticated.values()))
            oldest.channel.drain()
            if not oldest.purpose:
                oldest.channel.close()

    def _hear(self, connection: RankConnection, message: LauncherMessage) -> None:
        if not connection.purpose:
            self._on_hello(connection, message)
        elif message["event"] == "stacks":
            connection.writes_stacks = True
        else:
            self._on_message(connection, message)

    def _on_hello(self, connection: RankConnection, hello: LauncherMessage) -> None:
        del self._unauthenticated[connection.number]
        connection.purpose, connection.rank, connection.pid = (
            hello["purpose"],
            hello["rank"],
            hello["pid"],
        )
        if connection.purpose == "stacks":
            fd = connection.channel.detach()
            self._loop.on_readable(fd, lambda: self._read_stacks(fd, connection.pid))
            return
        if earlier := self.of_rank(connection.rank):  # a script's previous program comes first
            earlier.channel.drain()
        self.connections[connection.number] = connection
        connection.channel.send_bytes(self._ours)
        self._on_message(connection, {"event": "attached"})

    def _read_stacks(self, fd: int, pid: int) -> None:
        data = read_some(fd)
        if data == b"":
            self._loop.close_fd(fd)
        elif data and pid in self.stacks:
            self.stacks[pid] += data

    def _on_close(self, connection: RankConnection) -> None:
        self._unauthenticated.pop(connection.number, None)
        if self.connections.pop(connection.number, None):
            self._on_message(connection, {"event": "detached"})
