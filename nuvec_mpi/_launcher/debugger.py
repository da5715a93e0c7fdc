"""`breakpoint()` in a rank: pdb, talking through the launcher. PYTHONBREAKPOINT names it."""

from __future__ import annotations

import io
import os
import pdb
import select
import sys
import threading
from types import FrameType
from typing import Any

from .._transport.supervisor import VARIABLE, Message, Supervisor


class _Terminal(io.TextIOBase):
    """The launcher's standard input and output, as a file."""

    def __init__(self, line: Supervisor) -> None:
        self.line = line
        self._unsent = ""

    def ask(self, event: str) -> Message:
        """Send a request, and wait for its answer for as long as the person takes."""
        self.line.send({"event": event})
        poller = select.poll()
        poller.register(self.line, select.POLLIN)
        while (answers := self.line.receive()) == []:
            poller.poll()
        return answers[-1] if answers else {"event": "command", "data": b""}

    def write(self, text: str, /) -> int:
        self._unsent += text
        if text.endswith("\n"):
            self.flush()
        return len(text)

    def flush(self) -> None:
        if self._unsent:
            self.line.send({"event": "print", "text": self._unsent})
            self._unsent = ""

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        answer = self.ask("read")
        if answer["event"] == "interrupt":
            raise KeyboardInterrupt
        return str(answer["data"], errors="replace")


class _Debugger(pdb.Pdb):
    """Waits for its turn before each prompt, and gives the turn up when the program goes on."""

    def __init__(self, terminal: Any, rank: int) -> None:
        super().__init__(stdin=terminal, stdout=terminal, nosigint=True)
        self.prompt = f"[rank {rank}] (Pdb) "
        self.terminal: _Terminal = terminal
        self._continuing = False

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
            self.terminal.line.send({"event": "continuing" if done else "stepping"})


#: Each thread's debugger, kept so that its breakpoints and its turn last from stop to stop.
_local = threading.local()


def set_trace(*, header: str | None = None, **_: object) -> None:
    """Stop in the caller's frame."""
    caller: FrameType = sys._getframe(1)
    if getattr(_local, "pid", None) != os.getpid():
        try:
            rank = int(os.environ["NUVEC_MPI_RANK"])
            line = Supervisor(os.environ[VARIABLE], rank, "prompt")
        except (KeyError, ValueError, OSError):  # the launcher is out of this process's reach
            _local.debugger = pdb.Pdb()
        else:
            _local.debugger = _Debugger(_Terminal(line), rank)
        _local.pid = os.getpid()
    if header is not None:
        _local.debugger.message(header)
    _local.debugger.set_trace(caller)
