"""Showing the output of kept ranks on the caller's `sys.stdout` and `sys.stderr`.

Lines from different ranks never mix. A *bar* is a line that its rank redraws after a carriage
return, as progress bars do.
"""

from __future__ import annotations

import codecs
from itertools import groupby
from time import monotonic

from ..run.background_job import write_text

#: Seconds before an unfinished line is shown. `print` writes the end of a line separately.
_DELAY = 0.3
_CURSOR_UP = "\x1b[A"


class Line:
    """The current line of one stream of one rank."""

    def __init__(self, label: str, stream: int) -> None:
        self.label = label
        self.stream = "stdout" if stream == 1 else "stderr"
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        #: What has yet to be shown, and since when. For a bar, all of its latest state.
        self.text = ""
        self.since: float | None = None
        self.is_begun = self.is_bar = False
        #: By how many lines the rank has moved the cursor up, to draw a bar further down later.
        self.raised = 0


class Console:
    """Only the caller's thread uses it, because that is how Jupyter finds the right cell."""

    def __init__(self) -> None:
        self._lines: dict[tuple[int | None, int], Line] = {}
        self._unwritten: list[tuple[str, str]] = []
        #: The unfinished line that was written last, and its width if it is a bar.
        self._open: Line | None = None
        self._width = 0

    def label(self, rank: int) -> str:
        """Return what starts each line of a rank."""
        return ""

    def show(self, rank: int, item: bytes) -> None:
        """Show what a rank has given to `rank.show`. Only a notebook's ranks do that."""

    def write(self, rank: int | None, stream: int, data: bytes) -> None:
        """Take the next bytes of a rank, or of the launcher."""
        if (line := self._lines.get((rank, stream))) is None:
            line = self._lines[rank, stream] = Line(
                "" if rank is None else self.label(rank), stream
            )
        for number, piece in enumerate(line.decoder.decode(data).split("\n")):
            if number and line.raised:
                line.raised -= 1
            elif number:
                line.text = line.text.removesuffix("\r")
                self._show_line(line, ends=True)
            if piece:
                line.raised += piece.count(_CURSOR_UP)
                line.text += piece.replace(_CURSOR_UP, "")
                line.since = line.since or monotonic()

    def say(self, text: str) -> None:
        """Show a message of our own."""
        self.write(None, 2, f"nuvec-mpi: {text}\n".encode(errors="backslashreplace"))

    def flush(self) -> None:
        """Write all that is due."""
        due = monotonic() - _DELAY
        for line in self._lines.values():
            if line.since is not None and line.since <= due:
                self._show_line(line, ends=False)
        self._write_out()

    def _write_out(self) -> None:
        unwritten, self._unwritten = self._unwritten, []
        for stream, pieces in groupby(unwritten, key=lambda piece: piece[0]):
            write_text(stream, "".join(text for _, text in pieces))

    def finish(self) -> None:
        """End every line, and write it."""
        for line in self._lines.values():
            if line.text or line.is_begun:
                self._show_line(line, ends=True)
            line.raised = 0
        self.flush()

    def draw_bar(self, line: Line, text: str, ends: bool) -> None:
        """Show the latest state of a bar. All bars take turns on the last line."""
        self.end_open_line()
        if text:
            self._unwritten.append((line.stream, line.label + text + "\n" * ends))
            if not ends:
                self._open, self._width = line, len(line.label + text)

    def end_open_line(self) -> None:
        """Get to the start of an empty line."""
        if self._open is not None:
            erased = f"\r{' ' * self._width}\r"
            self._unwritten.append((self._open.stream, erased if self._width else "\n"))
            self._open, self._width = None, 0

    def _show_line(self, line: Line, ends: bool) -> None:
        if line.is_bar or "\r" in line.text:
            state = line.text.rstrip("\r").rpartition("\r")[2]
            line.text, line.is_bar = state + "\r" * line.text.endswith("\r"), not ends
            self.draw_bar(line, state.rstrip(), ends)
        elif line.text or self._open is line or not line.is_begun:
            if self._open is not line:
                self.end_open_line()
                line.text = line.label + line.text
            self._unwritten.append((line.stream, line.text + "\n" * ends))
            self._open = None if ends else line
        if not line.is_bar:
            line.text = ""
        line.since, line.is_begun = None, not ends
