"""A link: an authenticated connection to another rank, whose bytes the core moves."""

from __future__ import annotations

import socket
import sys
from contextlib import suppress

_SO_NWRITE = 0x1024  # of macOS, which Python's socket module lacks


class Link:
    """A non-blocking socket and, between ranks on one host, the memory of two rings.

    The rank that made the memory is `side` 0.
    """

    def __init__(self, sock: socket.socket, rings: memoryview | None = None, side: int = 0) -> None:
        self.sock = sock
        self.rings = rings
        self.side = side

    def unsent(self) -> bool:
        """Return whether closing now could lose bytes that were written."""
        try:
            return not self.rings and _has_unsent_bytes(self.sock)
        except OSError:
            return True

    def half_close(self) -> None:
        """Tell the peer that nothing more will be written."""
        with suppress(OSError):
            self.sock.shutdown(socket.SHUT_WR)


def _has_unsent_bytes(sock: socket.socket) -> bool:
    if sys.platform == "darwin":  # where TIOCOUTQ is only for terminals
        return sock.getsockopt(socket.SOL_SOCKET, _SO_NWRITE) > 0
    import fcntl  # here, to keep start-up short
    import termios

    return any(fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4)))
