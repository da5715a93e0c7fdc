"""Showing the output of kept ranks on the caller's `sys.stdout` and `sys.stderr`.

Lines from different ranks never mix. A *bar* is one or more lines that their rank redraws, as
progress bars do.
"""

from __future__ import annotations

import codecs
from itertools import groupby
from time import monotonic

from ..._launcher.output.redrawn import REDRAW, RedrawnLines
from ..run.background_job import write_text

#: Seconds before an unfinished line is shown. `print` writes the end of a line separately.
_DELAY = 0.3
#: The most lines of one bar. Any above them are taken for finished.
_BAR_LINES = 100


class Line:
    """The current line of one stream of one rank."""

    def __init__(self, label: str, stream: int) -> None:
        self.label = label
        self.stream = "stdout" if stream == 1 else "stderr"
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        #: What has yet to be shown, and since when.
        self.text = ""
        self.since: float | None = None
        self.is_begun = False
        #: Takes the stream's bytes, for as long as the rank is drawing a bar.
        self.bar: RedrawnLines | None = None

    def labelled(self, rows: list[str]) -> str:
        """Return these rows of a bar as lines."""
        return "\n".join(self.label + row for row in rows)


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
        if line.bar is None and (redrawing := REDRAW.search(data)):
            start = data.rfind(b"\n", 0, redrawing.start()) + 1
            self._write_lines(line, data[:start])
            data = line.text.encode() + line.decoder.getstate()[0] + data[start:]
            line.text, line.bar = "", RedrawnLines()
            line.decoder.reset()
        if line.bar is None:
            self._write_lines(line, data)
        else:
            line.bar.feed(data)
            line.since = line.since or monotonic()
            # A newline alone may lead to a second bar, so that case waits for `flush`.
            if _is_over(line.bar) and line.bar.rows[-1]:
                self._end_bar(line, line.bar)

    def _write_lines(self, line: Line, data: bytes) -> None:
        for number, piece in enumerate(line.decoder.decode(data).split("\n")):
            if number:
                line.text = line.text.rstrip("\r")
                self._show_line(line, ends=True)
            if piece:
                line.text += piece
                line.since = line.since or monotonic()

    def say(self, text: str) -> None:
        """Show a message of our own."""
        self.write(None, 2, f"nuvec-mpi: {text}\n".encode(errors="backslashreplace"))

    def flush(self) -> None:
        """Write all that is due."""
        due = monotonic() - _DELAY
        for line in self._lines.values():
            if line.bar is not None and _is_over(line.bar):
                self._end_bar(line, line.bar)
            if line.since is None or line.since > due:
                continue
            if line.bar is None:
                self._show_line(line, ends=False)
            else:
                self._show_bar(line, line.bar)
        self._write_out()

    def _write_out(self) -> None:
        unwritten, self._unwritten = self._unwritten, []
        for stream, pieces in groupby(unwritten, key=lambda piece: piece[0]):
            write_text(stream, "".join(text for _, text in pieces))

    def finish(self) -> None:
        """End every line, and write it."""
        for line in self._lines.values():
            if line.bar is not None:
                self.draw_bar(line, _rows(line.bar.take_all()), ends=True)
                line.bar, line.since, line.is_begun = None, None, False
            elif line.text or line.is_begun:
                self._show_line(line, ends=True)
        self.flush()

    def draw_bar(self, line: Line, rows: list[str], ends: bool) -> None:
        """Show the latest state of a bar. Until they end, all bars take turns on the last line."""
        self.end_open_line()
        if rows:
            text = line.labelled(rows if ends else rows[:1])
            self._unwritten.append((line.stream, text + "\n" * ends))
            if not ends:
                self._open, self._width = line, len(text)

    def end_open_line(self) -> None:
        """Get to the start of an empty line."""
        if self._open is not None:
            erased = f"\r{' ' * self._width}\r"
            self._unwritten.append((self._open.stream, erased if self._width else "\n"))
            self._open, self._width = None, 0

    def _show_bar(self, line: Line, bar: RedrawnLines) -> None:
        if finished := _rows(bar.take_finished(_BAR_LINES)):
            self.draw_bar(line, finished, ends=True)
        self.draw_bar(line, _rows(b"\n".join(bar.visible())), ends=False)
        line.since = None

    def _end_bar(self, line: Line, bar: RedrawnLines) -> None:
        finished, _, rest = bar.take_all().rpartition(b"\n")
        self.draw_bar(line, _rows(finished), ends=True)
        line.bar, line.since, line.is_begun = None, None, False
        self._write_lines(line, rest)

    def _show_line(self, line: Line, ends: bool) -> None:
        if line.text or self._open is line or not line.is_begun:
            if self._open is not line:
                self.end_open_line()
                line.text = line.label + line.text
            self._unwritten.append((line.stream, line.text + "\n" * ends))
            self._open = None if ends else line
        line.text, line.since, line.is_begun = "", None, not ends


def _is_over(bar: RedrawnLines) -> bool:
    return bar.on_new_row and not (bar.cursor_hidden or bar.reach)


def _rows(drawing: bytes) -> list[str]:
    """Return the rows of a drawing, less the blank ones above and below it."""
    text = "\n".join(row.rstrip() for row in drawing.decode(errors="replace").split("\n"))
    return text.strip("\n").split("\n") if text.strip() else []
