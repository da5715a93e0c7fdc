"""The direct lane: a link's bytes on a TCP socket."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from contextlib import suppress
from os import sched_yield
from time import monotonic

#: The most that one `read` returns. Longer bodies are read straight to where they belong.
READ_SIZE = 16384
#: Seconds for which `read_soon` polls.
SOON = 0.0003
_READ_INTO_LIMIT = 1 << 30


class SocketLink:
    """A non-blocking socket that keeps its errors for the engine to find."""

    can_pull = False

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        #: The peer has closed its end, or `error` says what happened.
        self.ended = False
        self.error: OSError | None = None

    def _failed(self, error: OSError) -> None:
        if not isinstance(error, BlockingIOError):
            self.error = self.error or error

    def write(self, data: bytes) -> int:
        try:
            return self.sock.send(data, _NO_SIGNAL)
        except OSError as error:
            self._failed(error)
            return 0

    def write_many(self, parts: list[memoryview]) -> int:
        try:
            return self.sock.sendmsg(parts, (), _NO_SIGNAL)
        except OSError as error:
            self._failed(error)
            return 0

    def read(self, limit: int = READ_SIZE) -> bytes:
        try:
            data = self.sock.recv(limit)
        except BlockingIOError:
            return b""
        except OSError as error:
            self._failed(error)
            data = b""
        if not data:
            self.ended = True
        return data

    def read_soon(self, limit: int) -> bytes:
        end = 0.0
        while True:
            try:
                return self.sock.recv(limit)  # the next `read` finds the end again
            except BlockingIOError:
                sched_yield()
                if monotonic() > (end := end or monotonic() + SOON):
                    return b""
            except OSError as error:
                self._failed(error)
                return b""

    def read_into(self, view: memoryview) -> int:
        try:
            count = self.sock.recv_into(view, min(len(view), _READ_INTO_LIMIT))
        except BlockingIOError:
            return 0
        except OSError as error:
            self._failed(error)
            count = 0
        if not count:
            self.ended = True
        return count

    def expose(self, parts: list[memoryview]) -> tuple[int, list[int]]:
        return 0, [0] * len(parts)

    def withdraw(self) -> None:
        """Nothing is ever exposed on a socket."""

    def pull(
        self, generation: int, spans: Sequence[tuple[int, int]], targets: list[memoryview]
    ) -> bool:
        return False

    def unsent(self) -> bool:
        """Return whether closing now could lose bytes that were written."""
        import fcntl
        import termios

        try:
            return any(fcntl.ioctl(self.sock, termios.TIOCOUTQ, bytes(4)))
        except OSError:
            return True

    def half_close(self) -> None:
        """Tell the peer that nothing more will be written."""
        with suppress(OSError):
            self.sock.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Close this process's descriptor, and no more: a forked child calls this too."""
        self.sock.close()


# A program may have restored SIGPIPE's default action, which would kill us.
_NO_SIGNAL: int = getattr(socket, "MSG_NOSIGNAL", 0)
