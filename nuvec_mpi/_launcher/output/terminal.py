"""Output to a terminal. Lines that ranks redraw stay at the bottom, and the rest scroll above."""

from __future__ import annotations

import os
import termios
from collections.abc import Callable
from contextlib import suppress

from ..._base.deadline import Deadline
from ..loop import Loop
from .merging import Sink, Source
from .redrawn import REDRAW, WHOLE_SCREEN, RedrawnLines
from .tty import in_background, terminal_size

#: Seconds between two drawings of the redrawn lines.
_FRAME = 0.02
#: Seconds for which a finished line stays among them, in case its rank goes back up to it.
_SETTLING = 0.1
#: A redrawn line takes one row, however long it is, so that we know how many to erase.
_NO_WRAP, _WRAP = b"\x1b[?7l", b"\x1b[?7h"
_HIDE_CURSOR, _SHOW_CURSOR = b"\x1b[?25l", b"\x1b[?25h"


class TerminalSink(Sink):
    """A sink that is a terminal. If it isn't `shared` by ranks, their bytes pass unchanged."""

    hold = 0.5

    def __init__(
        self, loop: Loop, fd: int, on_error: Callable[[OSError], object], shared: bool
    ) -> None:
        super().__init__(loop, fd, on_error)
        self._shared = shared and os.environ.get("TERM") != "dumb"
        self._redrawn: dict[Source, RedrawnLines] = {}
        self._settling: dict[Source, Deadline] = {}
        self._frame: Deadline | None = None
        self._rows_drawn = 0
        self._cursor_hidden = False
        self._own = Source(self)
        self._modes = None if in_background(fd) else termios.tcgetattr(fd)

    def divert(self, source: Source, data: bytes) -> bool:
        lines = self._redrawn.get(source)
        if lines is None and not (self._shared and REDRAW.search(data)):
            return False
        if not data or WHOLE_SCREEN.search(data) or (lines is None and self._is_read_by_key()):
            self._stop_redrawing(source)
            return False
        if lines is None:
            lines = self._start_redrawing(source)
        lines.feed(data)
        source.taken(len(data))
        may_be_prompt = lines.on_new_row and lines.rows[-1] and not lines.cursor_hidden
        if may_be_prompt or len(lines.rows) > self._height():
            self._settle(source)
        if source not in self._settling:
            self._settling[source] = self.loop.later(_SETTLING, lambda: self._settle(source))
        self._draw_soon()
        return True

    def offer(self, source: Source) -> None:
        if source.ready and source not in self._redrawn:
            self._settle_bars()
        super().offer(source)

    def write_now(self, source: Source, data: bytes) -> None:
        self._settle_bars()
        super().write_now(source, data)

    def close(self) -> None:
        """Undo what a rank that was killed may have left: a hidden cursor, or no echo."""
        if self._cursor_hidden:
            self._queue(_SHOW_CURSOR, self._own, 0)
        with suppress(termios.error):
            if self._modes and not in_background(self.fd) and self._is_read_by_key():
                termios.tcsetattr(self.fd, termios.TCSANOW, self._modes)

    def _is_read_by_key(self) -> bool:
        """Return whether someone, such as readline, has turned off the terminal's own editing."""
        try:
            return bool(~termios.tcgetattr(self.fd)[3] & (termios.ICANON | termios.ECHO))
        except termios.error:
            return False

    def _height(self) -> int:
        return max((terminal_size(self.fd)[0] or 24) - 1, 2)

    def _start_redrawing(self, source: Source) -> RedrawnLines:
        self._redrawn[source] = lines = RedrawnLines()
        if source is self._mid_line:
            self._queue(b"\r\x1b[K", self._own, 0)
            lines.feed(self._open_line)
            self._mid_line = None
        lines.feed(source.take_back())
        self._serve()
        return lines

    def _settle_bars(self) -> None:
        """Put the one-line bars that have ended before whatever is written next."""
        for source in list(self._settling):
            lines = self._redrawn.get(source)
            if lines and len(lines.rows) > 1 and not (lines.reach or lines.cursor_hidden):
                self._settle(source)

    def _settle(self, source: Source) -> None:
        self.loop.cancel(self._settling.pop(source, None))
        if (lines := self._redrawn.get(source)) is None:
            return
        if lines.on_new_row and not lines.cursor_hidden and (lines.rows[-1] or not lines.reach):
            self._stop_redrawing(source)
        elif finished := lines.take_finished(self._height()):
            source.insert(finished)

    def _stop_redrawing(self, source: Source) -> None:
        self.loop.cancel(self._settling.pop(source, None))
        if (lines := self._redrawn.get(source)) is not None:
            self._erase()
            source.insert(lines.take_all())
            del self._redrawn[source]

    def _queue(self, data: bytes, source: Source, size: int) -> None:
        self._erase()
        if b"\x1b[?25" in data:
            self._cursor_hidden = data.rfind(_HIDE_CURSOR) > data.rfind(_SHOW_CURSOR)
        super()._queue(data, source, size)

    def _erase(self) -> None:
        if codes := self._erasure():
            super()._queue(codes, self._own, 0)
        self._draw_soon()

    def _erasure(self) -> bytes:
        rows, self._rows_drawn = self._rows_drawn, 0
        return b"\r" + b"\x1b[A" * (rows - 1) + b"\x1b[J" if rows else b""

    def _draw_soon(self) -> None:
        if self._redrawn and self._frame is None:
            self._frame = self.loop.later(_FRAME, self._draw)

    def _draw(self) -> None:
        self._frame = None
        if self.backlog:
            return self._draw_soon()
        if self._mid_line is not None and not self._mid_line.ended:
            return None  # it may be a prompt
        sources = sorted(self._redrawn, key=lambda source: source.order)
        rows = [each.label() + row for each in sources for row in self._redrawn[each].visible()]
        if len(rows) > (height := self._height()):
            rows[height - 1 :] = [b"(%d more lines)" % (len(rows) - height + 1)]
        codes = self._erasure()
        if rows:
            codes += b"\n" * (self._mid_line is not None) + _NO_WRAP + b"\n".join(rows) + _WRAP
            self._mid_line, self._rows_drawn = None, len(rows)
        return super()._queue(codes, self._own, 0) if codes else None
