"""A link: an authenticated connection to another rank, whose bytes the core moves."""

from __future__ import annotations

import socket
from contextlib import suppress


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
        import fcntl  # here, to keep start-up short
        import termios

        try:
            return not self.rings and any(fcntl.ioctl(self.sock, termios.TIOCOUTQ, bytes(4)))
        except OSError:
            return True

    def half_close(self) -> None:
        """Tell the peer that nothing more will be written."""
        with suppress(OSError):
            self.sock.shutdown(socket.SHUT_WR)
