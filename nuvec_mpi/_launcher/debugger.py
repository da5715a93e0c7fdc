"""`breakpoint()` in a rank: pdb, talking through the launcher. PYTHONBREAKPOINT names it."""

from __future__ import annotations

import io
import os
import pdb
import select
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Any

from .._bootstrap.supervisor import VARIABLE, LauncherMessage, Supervisor


class _Prompt(str):
    """Text that travels with the request for its answer, so that Ctrl-C after it finds a reader."""

    def __str__(self) -> str:
        return self  # `input` converts its prompt before it writes it


class _Terminal(io.TextIOBase):
    """The launcher's standard input and output, as a file."""

    def __init__(self, connection: Supervisor) -> None:
        self.connection = connection
        self._unsent = ""
        self._at_prompt = False

    def ask(self, event: str) -> LauncherMessage:
        """Send a request, and wait for its answer for as long as the person takes."""
        text, self._unsent = self._unsent, ""
        self.connection.send({"event": event, "text": text})
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        while (answers := self.connection.receive()) == []:
            poller.poll()
        return answers[-1] if answers else {"event": "command", "data": b""}

    def write(self, text: str, /) -> int:
        self._unsent += text
        self._at_prompt = isinstance(text, _Prompt)
        if text.endswith("\n"):
            self.flush()
        return len(text)

    def flush(self) -> None:
        if self._unsent and not self._at_prompt:
            self.connection.send({"event": "print", "text": self._unsent})
            self._unsent = ""

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        answer = self.ask("read")
        if answer["event"] == "interrupt":
            raise KeyboardInterrupt
        return str(answer["data"], errors="replace")


#: Each thread's connection and debugger, so that its breakpoints and turn last from stop to stop.
_local = threading.local()


def _terminal() -> _Terminal | None:
    """Return this thread's connection to the launcher, unless this process can't reach it."""
    if getattr(_local, "pid", None) != os.getpid():
        _local.pid, _local.terminal, _local.debugger = os.getpid(), None, None
        with suppress(KeyError, ValueError, OSError):
            rank = int(os.environ["NUVEC_MPI_RANK"])
            _local.terminal = _Terminal(Supervisor(os.environ[VARIABLE], rank, "prompt"))
    return _local.terminal  # type: ignore[no-any-return]


def _serves_mpi(frame: FrameType | None) -> bool:
    """Return whether a frame is this package's, or the standard library's on its behalf."""
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names and not package.startswith("namedtuple_"):
            return package == "nuvec_mpi"
        frame = frame.f_back
    return False


class Debugger(pdb.Pdb):
    """Waits for its turn before each prompt, and gives the turn up when the program goes on."""

    def __init__(self, *_: Any, **__: Any) -> None:
        """Take whatever arguments pytest gives, and talk through the launcher anyway."""
        terminal: Any = _terminal()
        super().__init__(stdin=terminal, stdout=terminal, nosigint=True)
        self.prompt = _Prompt(f"[rank {os.environ['NUVEC_MPI_RANK']}] (Pdb) ")
        self.terminal: _Terminal = terminal
        self._continuing = False

    def stop_here(self, frame: FrameType) -> bool:
        # A step into an MPI call could stop where it holds the engine's lock.
        return not _serves_mpi(frame) and super().stop_here(frame)

    def set_continue(self) -> None:
        super().set_continue()
        self._continuing = True

    def interaction(self, *args: Any) -> None:
        self._continuing = False
        self.terminal.ask("stopped")
        try:
            super().interaction(*args)
        finally:
            done = self._continuing or self.quitting
            self.terminal.connection.send({"event": "continuing" if done else "stepping"})

    def do_interact(self, arg: str) -> None:
        # Python's console would read the rank's own input, and leave it marked as interactive.
        before = {name: vars(sys).get(name) for name in ("stdin", "stdout", "stderr", "ps1", "ps2")}
        sys.stdin = sys.stdout = sys.stderr = self.terminal
        sys.ps1 = _Prompt(before["ps1"] or ">>> ")
        try:
            super().do_interact(arg)
        finally:
            vars(sys).update(before)
            for name in ("ps1", "ps2"):
                if before[name] is None:
                    delattr(sys, name)

    do_interact.__doc__ = pdb.Pdb.do_interact.__doc__


def set_trace(*, header: str | None = None, **_: object) -> None:
    """Stop in the caller's frame."""
    caller: FrameType = sys._getframe(1)
    kind = pdb.Pdb if _terminal() is None else Debugger
    _local.debugger = _local.debugger or kind()
    if header is not None:
        _local.debugger.message(header)
    _local.debugger.set_trace(caller)
