"""A job that this process has spawned, and the launcher that runs it for us."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from io import TextIOWrapper
from select import POLLIN

from .._bootstrap.supervisor import LauncherMessage, decode, encode
from .._engine.engine import Engine
from .._engine.peers import Peer

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
#: The program's own folder is left off the path: its files could hide the standard library's.
_START = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[1]]; "
    "from nuvec_mpi._launcher.spawner import main; main()"
)
#: Seconds for the launcher to kill its ranks and pass on their last output.
_KILL_WAIT = 5.0


class SpawnedJob:
    """The launcher kills its ranks when our end of its line closes, as it does if we die."""

    def __init__(
        self, programs: list[tuple[object, ...]], exported: dict[str, str], keep_going: bool
    ) -> None:
        """Start a job. Each of `programs` holds the arguments of the launcher's `Program`."""
        _write_whole_lines()
        self._line, theirs = socket.socketpair()
        self._line.settimeout(None)
        self._pending = bytearray()
        with theirs:
            try:
                self._launcher = subprocess.Popen(
                    [sys.executable, "-S", "-c", _START, _ROOT], stdin=theirs.fileno()
                )
            except OSError:
                self._line.close()
                raise
        self._tell("start", programs=programs, exported=exported, keep_going=keep_going)

    def _tell(self, event: str, **details: object) -> None:
        with suppress(OSError):
            frame = encode({"event": event, **details})
            self._line.sendall(frame, getattr(socket, "MSG_NOSIGNAL", 0))

    def fileno(self) -> int:
        """Return the descriptor that is readable when the launcher has news."""
        return self._line.fileno()

    def _news(self) -> list[LauncherMessage] | None:
        """Return what the launcher has said, or None if it has ended."""
        try:
            data = self._line.recv(1 << 16, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        except OSError:
            return None
        self._pending += data
        return decode(self._pending) if data else None

    def trouble(self) -> str:
        """While its ranks have yet to join us: return why they never will, or nothing."""
        news = self._news()
        for message in news or ():
            if message["event"] == "refused":
                return str(message["text"])
            return f"spawned rank {message['rank']} {message['text']} before it started MPI"
        return "the launcher of the new ranks has ended" if news is None else ""

    def follow(self, engine: Engine, ranks: Sequence[Peer]) -> None:
        """From now on, tell the engine how each of the job's ranks ends."""

        def on_news(events: int) -> None:
            news = self._news()
            if news is None:
                engine.progress.unwatch(self.fileno())
                self.disown()
            for message in news or ():
                engine.exits.exited(ranks[message["rank"]], message["text"])

        with engine.lock:
            engine.progress.watch(self.fileno(), POLLIN, on_news)

    def notify_failure(self, by_choice: bool = False) -> None:
        """Say that this process has failed. The ranks get their grace as if one of them had."""
        self._tell("failed", by_choice=by_choice)

    def has_succeeded(self) -> bool:
        """Return whether the job has ended, and ended well."""
        return self.fileno() < 0 and self._launcher.poll() == 0

    def wait(self) -> int:
        """Let the job run to its end, however long that takes, and return its exit code."""
        try:
            code = self._launcher.wait()
        except KeyboardInterrupt:
            self.kill()
            code = -signal.SIGINT
        return code if code >= 0 else 128 - code

    def kill(self) -> None:
        """End the job now."""
        self.disown()
        with suppress(subprocess.TimeoutExpired):
            self._launcher.wait(_KILL_WAIT)

    def disown(self) -> None:
        """Close our end of the line. In a forked child, that leaves the job as it is."""
        self._line.close()


def _write_whole_lines() -> None:
    """An unbuffered `print` writes a line in pieces, and a child's could land between them."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper) and not stream.closed:
            stream.flush()
            stream.reconfigure(write_through=False, line_buffering=True)
