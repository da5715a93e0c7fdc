"""The launcher's standard input, which ranks at a breakpoint take turns to borrow.

A rank on this host reads its input straight from our descriptor. For a rank elsewhere
we read it here, a chunk each time that its agent asks.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from ..._base.deadline import Deadline
from ..._bootstrap.supervisor import LauncherMessage
from ..loop import Loop, read_some
from .merging import Sink, Source
from .tty import in_background, terminal_size

if TYPE_CHECKING:
    from .editor import LineEditor

#: Seconds for which a rank that takes a step keeps its turn. It may be waiting for the next rank.
_STEP = 0.5


class AgentHandle(Protocol):
    """The way to one host's agent, and through it to that host's ranks."""

    def send(self, event: str, **fields: object) -> None: ...

    def tell(self, message: LauncherMessage, connection: int) -> None: ...


_Caller = tuple[AgentHandle, int]


class Console:
    """Serves `debugger` on the ranks. `on_pause` hears when someone is at a prompt."""

    def __init__(
        self, loop: Loop, fd: int | None, sink: Sink, on_pause: Callable[[bool], object]
    ) -> None:
        self.paused = False
        self._loop = loop
        self._fd = fd
        self._sink = sink
        self._source = Source(sink)
        self._source.ended = True  # so that no rank's output waits behind the prompt
        self._on_pause = on_pause
        self._wants_input: AgentHandle | None = None
        self._stopped: dict[_Caller, None] = {}  # in order of arrival
        self._turn: _Caller | None = None
        self._step: Deadline | None = None
        self._command: bytearray | None = None  # being typed
        self._editor: LineEditor | None = None
        self._history: list[str] = []

    def feed(self, host: AgentHandle) -> None:
        """Send `host` the next chunk of input, when there is one."""
        self._wants_input = host
        self._listen()

    def hear(self, host: AgentHandle, connection: int, message: LauncherMessage) -> None:
        """Act on a message from a debugger."""
        caller, event = (host, connection), message["event"]
        text = message.get("text", "")
        if event == "read":  # before the prompt shows, so that the terminal echoes nothing
            self._start_editing(text.rpartition("\n")[2])
        if text:
            self._sink.write_now(self._source, text.encode(errors="backslashreplace"))
        if event == "stopped":
            self._stopped[caller] = None
            if caller == self._turn:
                self._loop.cancel(self._step)
                host.tell({"event": "turn"}, connection)
        elif event == "read":
            self._command = bytearray()
        elif event in ("stepping", "continuing", "detached"):
            self._stopped.pop(caller, None)
            if caller == self._turn:
                self.close()
                self._loop.cancel(self._step)
                self._step = self._loop.later(_STEP * (event == "stepping"), self._pass_turn)
        if self._turn is None:
            self._pass_turn()
        if self.paused != bool(self._stopped):
            self.paused = not self.paused
            self._on_pause(self.paused)
        self._listen()

    def interrupt(self) -> bool:
        """Give Ctrl-C to the prompt that is being typed at, if there is one."""
        if self._command is None or self._fd is None or not os.isatty(self._fd):
            return False
        self._answer({"event": "interrupt"})
        return True

    def close(self) -> None:
        """Drop the command that is being typed."""
        if self._editor is not None:
            self._editor.close()
        self._command = self._editor = None

    def _start_editing(self, prompt: str) -> None:
        fd, usable = self._fd, os.environ.get("TERM") != "dumb" and os.isatty(self._sink.fd)
        if usable and fd is not None and os.isatty(fd) and not in_background(fd):
            from .editor import LineEditor  # here, to keep start-up short

            self.close()
            self._editor = LineEditor(fd, prompt, self._history)

    def _pass_turn(self) -> None:
        self._turn = next(iter(self._stopped), None)
        if self._turn is not None:
            self._turn[0].tell({"event": "turn"}, self._turn[1])

    def _answer(self, message: LauncherMessage) -> None:
        self.close()
        if self._turn is not None:
            self._turn[0].tell(message, self._turn[1])
        self._listen()

    def _listen(self) -> None:
        if self._fd is not None:
            wanted = self._command is not None or (self._wants_input and not self.paused)
            self._loop.on_readable(self._fd, self._read if wanted else None)
        elif self._command is not None:
            self._answer({"event": "command", "data": b""})

    def _read(self) -> None:
        assert self._fd is not None
        if in_background(self._fd):  # reading would stop the launcher
            self._loop.on_readable(self._fd, None)
            self._loop.later(0.25, self._listen)
        elif self._editor is not None:
            self._read_key(self._fd, self._editor)
        elif self._command is not None:
            self._read_command(self._fd, self._command)
        elif self._wants_input is not None and (data := read_some(self._fd)) is not None:
            self._wants_input.send("input", data=data)
            self._wants_input = None
            self._listen()

    def _read_key(self, fd: int, editor: LineEditor) -> None:
        if (byte := read_some(fd, 1)) is None:
            return
        editor.press(byte)
        shown = editor.draw(terminal_size(self._sink.fd)[1])
        self._sink.write_now(self._source, shown + b"\n" * bool(editor.result))
        if editor.result is not None:
            self._answer({"event": "command", "data": editor.result})

    def _read_command(self, fd: int, command: bytearray) -> None:
        byte = read_some(fd, 1)  # what follows this line is not ours to take
        command += byte or b""
        if byte in (b"", b"\n"):
            if byte and os.isatty(fd):
                self._sink.end_line(self._source)
            self._answer({"event": "command", "data": bytes(command)})
