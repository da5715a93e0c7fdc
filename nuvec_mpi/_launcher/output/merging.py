"""Merging the ranks' output into ours, a whole line at a time.

A line that isn't finished is shown too, because it may be a prompt or binary data. The
other sources then wait for the end of that line, though not for ever, and not if it is a bar.
"""

from __future__ import annotations

import os
import select
import stat
from collections import deque
from collections.abc import Callable

from ..._base.deadline import Deadline
from ..loop import Loop

#: Bytes of one stream that may be on their way to the launcher's own output.
WINDOW = 1 << 20
#: Seconds that lines wait behind one that is being redrawn, for that drawing to be complete.
_BAR_HOLD = 0.02
#: Buffered text comes in multiples of this, cut anywhere. Its tail is hardly ever a prompt.
_BLOCK = 4096
#: Seconds before such a tail is shown, if nothing else could be held up by it.
_TAIL_DELAY = 0.1
#: The bytes of text, in any encoding that extends ASCII.
_TEXT = bytes([*range(7, 14), 27, *range(32, 256)])


class Source:
    """One stream of text. `on_taken` hears of the bytes that have left the launcher.

    `label` returns what starts each line. An unfinished line is shown after `delay` seconds.
    """

    def __init__(
        self,
        sink: Sink,
        label: Callable[[], bytes] = bytes,
        on_taken: Callable[[int], object] | None = None,
        delay: float = 0.0,
        order: tuple[int, ...] = (),
    ) -> None:
        self.label = label
        #: Sorts the sources whose lines are on a screen together.
        self.order = order
        self.pending = bytearray()
        #: How much of `pending` may be shown.
        self.ready = 0
        self.ended = False
        #: Whether its unfinished line has been ended for it, to make way for another source.
        self.cut_off = False
        self._sink = sink
        self._on_taken = on_taken
        self._delay = delay
        self._taken = 0
        self._timer: Deadline | None = None

    def feed(self, data: bytes) -> None:
        """Take the next bytes; none means that the stream has ended."""
        sink = self._sink
        if sink.divert(self, data):
            return
        self.ended = not data
        if b"\n" in data:
            self._cancel()
        self._append(data)
        unfinished = len(self.pending) - self.ready
        if self.ended or unfinished >= WINDOW // 2:
            self.flush()
            return
        if unfinished and self.ready and not (len(data) % _BLOCK or data.translate(None, _TEXT)):
            self._cancel()
            self._timer = sink.loop.later(_TAIL_DELAY, self._flush_tail)
        elif unfinished and self._timer is None:
            self._timer = sink.loop.later(self._delay, self.flush)
        sink.offer(self)

    def insert(self, data: bytes) -> None:
        """Show bytes that the sink has made of diverted ones, whose credit has been given."""
        self._taken -= len(data)
        self._append(data)
        self.flush()

    def take_back(self) -> bytes:
        """Remove and return the unfinished line that waits to be shown."""
        self._cancel()
        start = self.pending.rfind(b"\n") + 1
        line = bytes(self.pending[start:])
        del self.pending[start:]
        self.ready, self.cut_off = start, False
        self.taken(len(line))
        return line

    def flush(self) -> None:
        """Show everything, even an unfinished line."""
        self._cancel()
        self.ready = len(self.pending)
        self._sink.offer(self)

    def taken(self, size: int) -> None:
        """Count bytes that have been written."""
        self._taken += size
        if self._on_taken is not None and self._taken >= WINDOW // 4:
            self._on_taken(self._taken)
            self._taken = 0

    def _flush_tail(self) -> None:
        self._timer = None
        if self._sink.writers == {self}:
            self.flush()

    def _append(self, data: bytes) -> None:
        if (last := data.rfind(b"\n")) >= 0:
            self.ready = len(self.pending) + last + 1
        self.pending += data

    def _cancel(self) -> None:
        self._sink.loop.cancel(self._timer)
        self._timer = None


class Sink:
    """One of the launcher's own outputs. A slow reader holds up the ranks, never the launcher."""

    #: Seconds that finished lines wait behind an unfinished one.
    hold = 3.0

    def __init__(self, loop: Loop, fd: int, on_error: Callable[[OSError], object]) -> None:
        self.loop = loop
        #: What is still to be written: the bytes, their source, and their size without labels.
        self.backlog: deque[tuple[memoryview, Source, int]] = deque()
        #: The sources that have had something to write.
        self.writers: set[Source] = set()
        self.fd = fd
        self._on_error = on_error
        self._broken = False
        #: The source whose unfinished line was written last.
        self._mid_line: Source | None = None
        #: The end of that line, without its label.
        self._open_line = b""
        self._waiting: dict[Source, None] = {}
        self._timer: Deadline | None = None
        self._waited = Deadline(self.hold)
        # The descriptor is shared with other processes, so it has to stay blocking.
        # A pipe that is writable takes this much without blocking.
        self._portion = WINDOW if stat.S_ISREG(os.fstat(fd).st_mode) else select.PIPE_BUF

    def divert(self, source: Source, data: bytes) -> bool:
        """Return whether the sink has taken a source's next bytes, to show them in another way."""
        return False

    def offer(self, source: Source) -> None:
        """Write what `source` has ready, as soon as no other line is in the way."""
        if source.pending:
            self.writers.add(source)
        if source is self._mid_line and source.pending:
            source.ready = source.ready or len(source.pending)
            if self._waiting:  # it may finish its line, but not begin another
                self._take(source, source.pending.rfind(b"\n") + 1 or source.ready)
            else:
                self._take(source, source.ready)
        if source.ready:
            self._waiting[source] = None
        self._serve()

    def write_now(self, source: Source, data: bytes) -> None:
        """Write `data` now, after the lines that wait, even if that cuts a line in two."""
        self.release()
        source.pending += data
        self._take(source, len(source.pending))

    def end_line(self, source: Source) -> None:
        """Note that the unfinished line of `source` was ended for it, by a terminal's echo."""
        if self._mid_line is source:
            self._mid_line = None
            self._serve()

    def release(self) -> None:
        """Write everything that waits behind an unfinished line."""
        while self._waiting:
            self._take_next()
        self._serve()

    def _serve(self) -> None:
        while self._waiting and (self._mid_line is None or self._mid_line.ended):
            self._take_next()
        if not self._waiting:
            self._stop_timer()
        elif self._timer is None:
            self._timer = self.loop.later(_BAR_HOLD, self._on_hold_expired)
            self._waited = Deadline(self.hold)

    def _stop_timer(self) -> None:
        self.loop.cancel(self._timer)
        self._timer = None

    def _on_hold_expired(self) -> None:
        self._timer = None
        if self.backlog:  # the delay is our reader's doing
            self._waited.hold()
        line = self._open_line
        is_bar = (b"\r" in line or b"\b" in line) and not line.translate(None, _TEXT)
        if not self.backlog and (is_bar or self._waited.expired()):
            self._take_next()
            self._serve()
        else:
            self._timer = self.loop.later(_BAR_HOLD, self._on_hold_expired)

    def _take_next(self) -> None:
        source = next(iter(self._waiting))
        del self._waiting[source]
        self._take(source, source.ready)

    def _take(self, source: Source, size: int) -> None:
        data = bytes(source.pending[:size])
        del source.pending[:size]
        source.ready = max(source.ready - size, 0)
        if data and source.cut_off:
            data, source.cut_off = data.removeprefix(b"\n"), False
        if not data:
            return source.taken(size)
        finished, goes_on = data.endswith(b"\n"), self._mid_line is source
        _, newline, tail = data.rpartition(b"\n")
        earlier = self._open_line if goes_on and not newline else b""
        self._open_line = (earlier + tail)[-_BLOCK:]
        if label := source.label():
            data = _labelled(data, label, not goes_on or earlier.endswith(b"\r"))
        if self._mid_line is not None and not goes_on:
            data, self._mid_line.cut_off = b"\n" + data, True
        if finished or size >= _BLOCK:  # a long line on its way is worth waiting for
            self._stop_timer()
        self._mid_line = None if finished else source
        return self._queue(data, source, size)

    def _queue(self, data: bytes, source: Source, size: int) -> None:
        self.backlog.append((memoryview(data), source, size))
        if len(self.backlog) == 1:
            self._write()

    def _cut(self, data: memoryview) -> memoryview:
        """Return one write's worth, in whole lines: a spawning parent shares the descriptor."""
        if len(data) <= self._portion:
            return data
        return data[: bytes(data[: self._portion]).rfind(b"\n") + 1 or self._portion]

    def _write(self) -> None:
        for _ in range(256):  # then the loop gets a turn
            if not self.backlog or not (self._broken or select.select([], [self.fd], [], 0)[1]):
                break
            data, source, size = self.backlog.popleft()
            try:
                written = len(data) if self._broken else os.write(self.fd, self._cut(data))
            except BlockingIOError:
                written = 0
            except OSError as error:
                written, self._broken = len(data), True
                self.loop.later(0, lambda error=error: self._on_error(error))  # type: ignore[misc]
            if written < len(data):
                self.backlog.appendleft((data[written:], source, size))
            else:
                source.taken(size)
        self.loop.on_writable(self.fd, self._write if self.backlog else None)


def _labelled(data: bytes, label: bytes, at_start: bool) -> bytes:
    """Return `data` with a label on each line, and on each new drawing of a line."""
    if b"\r" not in data:
        start = label if at_start else b""
        return start + data[:-1].replace(b"\n", b"\n" + label) + data[-1:]
    first, *rest = (part if part == b"\r" else label + part for part in data.splitlines(True))
    return b"".join([first if at_start else first.removeprefix(label), *rest])
