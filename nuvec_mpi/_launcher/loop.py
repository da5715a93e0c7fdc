"""The event loop of the launcher and of its agents, and a message channel on it."""

from __future__ import annotations

import os
import selectors
import signal
import sys
from collections.abc import Callable, Iterable
from selectors import EVENT_READ, EVENT_WRITE

from .._base.deadline import Deadline
from .._bootstrap.supervisor import LauncherMessage, decode, encode

Callback = Callable[[], object]
CHUNK = 1 << 16


def read_some(fd: int, limit: int = CHUNK) -> bytes | None:
    """Return what `fd` has: nothing at its end or on an error, None if it would block."""
    try:
        return os.read(fd, limit)
    except BlockingIOError:
        return None
    except OSError:
        return b""


class Loop:
    """Calls back when a descriptor is ready, a signal comes or a deadline passes."""

    def __init__(self) -> None:
        # Standard input may be a file, which epoll refuses, or a terminal, which macOS's poll does.
        mac = sys.platform == "darwin"
        self._selector = selectors.SelectSelector() if mac else selectors.PollSelector()
        self._callbacks: dict[tuple[int, int], Callback] = {}
        self._timers: dict[Deadline, Callback] = {}

    def on_readable(self, fd: int, callback: Callback | None) -> None:
        """Call `callback` whenever `fd` can be read; None stops that."""
        self._watch(fd, EVENT_READ, callback)

    def on_writable(self, fd: int, callback: Callback | None) -> None:
        """Call `callback` whenever `fd` can be written; None stops that."""
        self._watch(fd, EVENT_WRITE, callback)

    def _watch(self, fd: int, event: int, callback: Callback | None) -> None:
        watched = self._callbacks.pop((fd, event), None) is not None
        if callback is not None:
            self._callbacks[fd, event] = callback
        if watched == (callback is not None):
            return
        if fd in self._selector.get_map():
            self._selector.unregister(fd)
        if events := sum(e for e in (EVENT_READ, EVENT_WRITE) if (fd, e) in self._callbacks):
            self._selector.register(fd, events)

    def close_fd(self, fd: int) -> None:
        """Stop watching `fd`, and close it."""
        self.on_readable(fd, None)
        self.on_writable(fd, None)
        os.close(fd)

    def on_signals(self, numbers: Iterable[int], callback: Callable[[int], object]) -> None:
        """Take over these signals for the rest of the process's life."""
        wanted = set(numbers)
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in wanted:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, wanted)

        def deliver() -> None:
            for number in dict.fromkeys(os.read(reader, CHUNK)):
                if number in wanted:
                    callback(number)

        self.on_readable(reader, deliver)

    def later(self, seconds: float, callback: Callback) -> Deadline:
        """Call `callback` once, after `seconds` in which this process was not suspended."""
        timer = Deadline(seconds)
        self._timers[timer] = callback
        return timer

    def cancel(self, timer: Deadline | None) -> None:
        """Forget a timer, unless it has already gone off."""
        if timer is not None:
            self._timers.pop(timer, None)

    def run_until(self, done: Callable[[], object]) -> None:
        """Serve callbacks until `done()` is true."""
        while not done():
            nap = min((timer.nap() for timer in self._timers), default=None)
            for key, events in self._selector.select(nap):
                for event in (EVENT_READ, EVENT_WRITE):
                    if events & event and (callback := self._callbacks.get((key.fd, event))):
                        callback()
            self.run_due()

    def run_due(self) -> None:
        """Serve the timers whose time has come."""
        for timer in [timer for timer in self._timers if timer.expired()]:
            if callback := self._timers.pop(timer, None):
                callback()


class MessageChannel:
    """Messages both ways over descriptors that it owns. Sending never blocks.

    Nothing is decoded until the peer has sent `opening`. With `on_preamble`, text may come
    first (a login script's, say); without, any other start closes the channel.
    """

    def __init__(
        self,
        loop: Loop,
        reader: int,
        writer: int,
        on_message: Callable[[LauncherMessage], object],
        on_close: Callback,
        opening: bytes = b"",
        on_preamble: Callable[[bytes], object] | None = None,
    ) -> None:
        self.closed = False
        self.on_message = on_message
        self.unsent = bytearray()
        self._loop = loop
        self._reader = reader
        self._writer = writer
        self._on_close = on_close
        self._opening = opening
        self._on_preamble = on_preamble
        self._received = bytearray()
        os.set_blocking(reader, False)
        os.set_blocking(writer, False)
        loop.on_readable(reader, self._read)

    def send(self, message: LauncherMessage) -> None:
        """Queue a message."""
        self.send_bytes(encode(message))

    def send_bytes(self, data: bytes) -> None:
        """Queue bytes that are not a message: the opening that the peer expects."""
        if not self.closed:
            self.unsent += data
            self._write()

    def drain(self) -> None:
        """Handle everything that has already arrived."""
        while not self.closed and self._read():
            pass

    def detach(self) -> int:
        """Stop serving a one-socket channel, and hand its descriptor to the caller."""
        self.closed = True
        self._loop.on_readable(self._reader, None)
        return self._reader

    def close(self) -> None:
        """Close the descriptors and tell the owner, once."""
        if not self.closed:
            self.closed = True
            self.unsent.clear()
            for fd in {self._reader, self._writer}:
                self._loop.close_fd(fd)
            self._on_close()

    def _write(self) -> None:
        try:
            del self.unsent[: os.write(self._writer, self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()  # the reading side finds the end, after the peer's last message
        self._loop.on_writable(self._writer, self._write if self.unsent else None)

    def _read(self) -> bool:
        data = read_some(self._reader, 4 * CHUNK)
        if data == b"":
            self.close()
        if not data:
            return False
        self._received += data
        if not self._opening or self._open():
            for message in decode(self._received):
                self.on_message(message)
        return True

    def _open(self) -> bool:
        size = len(self._opening)
        if self._on_preamble is not None:
            start = self._received.find(self._opening)
            preamble = start if start >= 0 else self._received.rfind(b"\n") + 1
            self._on_preamble(bytes(self._received[:preamble]))
            del self._received[:preamble]
            if start < 0:
                return False
        if len(self._received) < size:
            return False
        # Compared as one number, so the time taken says nothing about a password.
        if int.from_bytes(self._received[:size], "big") ^ int.from_bytes(self._opening, "big"):
            self.close()
            return False
        del self._received[:size]
        self._opening = b""
        return True
