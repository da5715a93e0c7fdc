"""The standard streams of one host's ranks."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..._bootstrap.supervisor import LauncherMessage
from ..loop import Loop, read_some
from ..output.merging import WINDOW

#: A quarter of the pseudo-terminals that a system has by default. Other logins need some too.
_MOST_TERMINALS = 1024 if sys.platform == "linux" else 128
#: No key reaches a rank's terminal, so a pager there would wait for ever.
_NO_PAGER = dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat")

#: A terminal's rows and columns, or None for a pipe.
Size = tuple[int, int] | None


class _Output:
    """Our end of a rank's standard output or error."""

    def __init__(self, rank: int, stream: int, fd: int) -> None:
        self.rank = rank
        self.stream = stream
        self.fd = fd
        self.credit = WINDOW


class RankStreams:
    """Sends the launcher what ranks write, as far as it has given credit, and feeds them input."""

    def __init__(self, loop: Loop, send: Callable[[LauncherMessage], object]) -> None:
        self._loop = loop
        self._send = send
        self._outputs: dict[tuple[int, int], _Output] = {}
        self._terminals: list[tuple[int, int]] = []
        self._input_fd: int | None = None
        self._input = bytearray()

    def open(self, rank: int, order: LauncherMessage, env: dict[str, str]) -> list[int]:
        """Return a rank's three descriptors, for the caller to close, and adapt `env` to them."""
        stdio = [self._open_input(rank, order)]
        for stream, size in enumerate(order["streams"], 1):
            if terminal := size and len(self._terminals) < _MOST_TERMINALS and _open_terminal(size):
                self._terminals.append((rank, stream))
                env |= _NO_PAGER
            reader, writer = terminal or os.pipe()
            stdio.append(writer)
            os.set_blocking(reader, False)
            self._outputs[rank, stream] = output = _Output(rank, stream, reader)
            self._watch(output)
        return stdio if len(stdio) == 3 else [*stdio, os.dup(stdio[1])]

    def resize(self, sizes: Sequence[Size]) -> None:
        """Give the terminals the launcher's new size."""
        for rank, stream in self._terminals:
            if (output := self._outputs.get((rank, stream))) and (size := sizes[stream - 1]):
                _set_size(output.fd, size)

    def drain(self, rank: int | None = None) -> None:
        """Send all that a rank has written so far, or that every rank has."""
        for key in list(self._outputs) if rank is None else [(rank, 1), (rank, 2)]:
            budget = WINDOW  # no pipe holds more, and someone may still be writing to this one
            while budget > 0 and key in self._outputs and (size := self._read(self._outputs[key])):
                budget -= size

    def credit(self, order: LauncherMessage) -> None:
        """Take note that the launcher has passed some output on."""
        if output := self._outputs.get((order["rank"], order["stream"])):
            output.credit += order["bytes"]
            self._watch(output)

    def take_input(self, order: LauncherMessage) -> None:
        """Feed the rank that reads the launcher's input."""
        self._input += order["data"]
        self._write_input()

    def _watch(self, output: _Output) -> None:
        read = (lambda: self._read(output)) if output.credit > 0 else None
        self._loop.on_readable(output.fd, read)

    def _read(self, output: _Output) -> int:
        data = read_some(output.fd)
        if data is None:
            return 0
        self._send({"event": "output", "rank": output.rank, "stream": output.stream, "data": data})
        output.credit -= len(data)
        if not data:
            self._loop.close_fd(self._outputs.pop((output.rank, output.stream)).fd)
        elif output.credit <= 0:
            self._watch(output)
        return len(data)

    def _open_input(self, rank: int, order: LauncherMessage) -> int:
        if rank != order["input_rank"]:
            return os.open(os.devnull, os.O_RDONLY)
        if order["input_fd"] is not None:
            return os.dup(order["input_fd"])
        reader, self._input_fd = os.pipe()
        os.set_blocking(self._input_fd, False)
        self._send({"event": "input_wanted"})
        return reader

    def _write_input(self) -> None:
        """Feed the rank. Being called with nothing to write is the end of its input."""
        if (fd := self._input_fd) is None:
            return
        try:
            written = os.write(fd, self._input) if self._input else 0
        except BlockingIOError:
            self._loop.on_writable(fd, self._write_input)
            return
        except OSError:
            written = 0
        if not written:
            self._loop.close_fd(fd)
            self._input_fd = None
            return
        del self._input[:written]
        self._loop.on_writable(fd, self._write_input if self._input else None)
        if not self._input:
            self._send({"event": "input_wanted"})


def _open_terminal(size: tuple[int, int]) -> tuple[int, int] | None:
    """Return both ends of a pseudo-terminal that changes no byte, or None if there is none left."""
    import termios  # here, to keep start-up short

    try:
        ours, theirs = os.openpty()
    except OSError:
        return None
    modes = termios.tcgetattr(theirs)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    _set_size(ours, size)
    return ours, theirs


def _set_size(fd: int, size: tuple[int, int]) -> None:
    import fcntl  # here, to keep start-up short
    import struct
    import termios

    with suppress(OSError):
        fcntl.ioctl(fd, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
