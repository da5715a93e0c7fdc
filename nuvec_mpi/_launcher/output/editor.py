"""Typing a debugger's command at a terminal, with the usual keys and a history.

The readline module would do this, but it blocks, and the launcher has a job to run meanwhile.
"""

from __future__ import annotations

import codecs
import re
import termios
from contextlib import suppress

_KEYS = {
    "start": ("\x01", "\x1b[H", "\x1bOH", "\x1b[1~"),
    "end": ("\x05", "\x1b[F", "\x1bOF", "\x1b[4~"),
    "left": ("\x02", "\x1b[D", "\x1bOD"),
    "right": ("\x06", "\x1b[C", "\x1bOC"),
    "older": ("\x10", "\x1b[A", "\x1bOA"),
    "newer": ("\x0e", "\x1b[B", "\x1bOB"),
    "backspace": ("\x7f", "\b"),
    "delete": ("\x04", "\x1b[3~"),
    "erase word": ("\x17",),
    "erase to start": ("\x15",),
    "erase to end": ("\x0b",),
}
_ACTIONS = {key: action for action, keys in _KEYS.items() for key in keys}
_UNFINISHED_KEY = re.compile(r"\x1b(\[[0-?]*|O)?")


class LineEditor:
    """One line being typed at the terminal `fd`. A finished line is added to `history`."""

    def __init__(self, fd: int, prompt: str, history: list[str]) -> None:
        #: The line with its newline once it is finished, or nothing after Ctrl-D.
        self.result: bytes | None = None
        self._fd, self._prompt, self._history = fd, prompt, history
        self._lines = [*history, ""]
        self._index = len(history)
        self._cursor = 0
        self._key = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._modes = termios.tcgetattr(fd)
        modes = termios.tcgetattr(fd)
        modes[3] &= ~(termios.ICANON | termios.ECHO)
        modes[6][termios.VMIN], modes[6][termios.VTIME] = 1, 0
        termios.tcsetattr(fd, termios.TCSANOW, modes)

    def close(self) -> None:
        """Give the terminal its modes back."""
        with suppress(termios.error):
            termios.tcsetattr(self._fd, termios.TCSANOW, self._modes)

    def press(self, byte: bytes) -> None:
        """Take the next byte from the terminal; none means that it is gone."""
        key = self._key = self._key + self._decoder.decode(byte)
        line = self._lines[self._index]
        if not byte or (key in ("\x04", "\0") and not line):  # typed ahead, Ctrl-D comes as NUL
            self.result = b""
        elif key[-1:] in ("\r", "\n"):
            if line.strip() and [line] != self._history[-1:]:
                self._history.append(line)
            self._cursor, self.result = len(line), f"{line}\n".encode()
        elif not _UNFINISHED_KEY.fullmatch(key):
            self._key = ""
            self._edit("    " if key == "\t" else key)

    def draw(self, columns: int) -> bytes:
        """Return what shows the prompt and as much of the line as fits, over the current row."""
        room = max((columns or 80) - len(self._prompt) - 1, 1)
        first = max(self._cursor - room, 0)
        shown = self._lines[self._index][first : first + room]
        before = f"\r{self._prompt}{shown[: self._cursor - first]}"
        whole = f"\r{self._prompt}{shown}\x1b[K"
        return (whole + before * (self._cursor < first + len(shown))).encode(errors="replace")

    def _edit(self, key: str) -> None:
        line, action = self._lines[self._index], _ACTIONS.get(key)
        before, after = line[: self._cursor], line[self._cursor :]
        if action in ("older", "newer"):
            step = 1 if action == "newer" else -1
            self._index = min(max(self._index + step, 0), len(self._lines) - 1)
            before, after = self._lines[self._index], ""
        elif action is not None:
            before, after = {
                "start": ("", line),
                "end": (line, ""),
                "left": (before[:-1], before[-1:] + after),
                "right": (before + after[:1], after[1:]),
                "backspace": (before[:-1], after),
                "delete": (before, after[1:]),
                "erase word": (before[: before.rstrip().rfind(" ") + 1], after),
                "erase to start": ("", after),
                "erase to end": (before, ""),
            }[action]
        elif key.isprintable():
            before += key
        self._lines[self._index], self._cursor = before + after, len(before)
