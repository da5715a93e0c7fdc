"""Merging the ranks' output into ours, a whole line at a time.

A line that isn't finished is shown after a moment, because it may be a prompt. The
other sources then wait for the end of that line, though not for ever.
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
#: Seconds before an unfinished line is shown.
_PROMPT_DELAY = 0.1
#: Seconds that finished lines wait behind an unfinished one: on a terminal, and elsewhere.
_TERMINAL_HOLD, _HOLD = 0.5, 3.0
#: Buffered output comes in multiples of this, cut anywhere. Its tail is no prompt.
_BLOCK = 4096


class Source:
    """One stream of text. `on_taken` hears of the bytes that have left the launcher."""

    def __init__(
        self, sink: Sink, label: str = "", on_taken: Callable[[int], object] | None = None
    ) -> None:
        self.label = label.encode()
        self.pending = bytearray()
        #: How much of `pending` may be shown.
        self.ready = 0
        self.ended = False
        self._sink = sink
        self._on_taken = on_taken
        self._taken = 0
        self._timer: Deadline | None = None

    def feed(self, data: bytes) -> None:
        """Take the next bytes; none means that the stream has ended."""
        self.ended = not data
        if (last := data.rfind(b"\n")) >= 0:
            self.ready = len(self.pending) + last + 1
            self._cancel()
        self.pending += data
        unfinished = len(self.pending) - self.ready
        if self.ended or unfinished >= WINDOW // 2:
            self.flush()
            return
        if unfinished and self._timer is None and len(data) % _BLOCK:
            self._timer = self._sink.loop.later(_PROMPT_DELAY, self.flush)
        self._sink.offer(self)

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

    def _cancel(self) -> None:
        self._sink.loop.cancel(self._timer)
        self._timer = None


class Sink:
    """One of the launcher's own outputs. A slow reader holds up the ranks, never the launcher."""

    def __init__(self, loop: Loop, fd: int, on_error: Callable[[OSError], object]) -> None:
        self.loop = loop
        #: What is still to be written: the bytes, their source, and their size without labels.
        self.backlog: deque[tuple[memoryview, Source, int]] = deque()
        self._fd = fd
        self._on_error = on_error
        self._broken = False
        #: The source whose unfinished line was written last.
        self._mid_line: Source | None = None
        self._waiting: dict[Source, None] = {}
        self._timer: Deadline | None = None
        self._hold = _TERMINAL_HOLD if os.isatty(fd) else _HOLD
        # The descriptor is shared with other processes, so it has to stay blocking.
        # A pipe that is writable takes this much without blocking.
        self._portion = WINDOW if stat.S_ISREG(os.fstat(fd).st_mode) else select.PIPE_BUF

    def offer(self, source: Source) -> None:
        """Write what `source` has ready, as soon as no other line is in the way."""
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
            self._timer = self.loop.later(self._hold, self._on_hold_expired)

    def _stop_timer(self) -> None:
        self.loop.cancel(self._timer)
        self._timer = None

    def _on_hold_expired(self) -> None:
        self._timer = None
        if not self.backlog:  # or else the delay is our reader's doing
            self._take_next()
        self._serve()

    def _take_next(self) -> None:
        source = next(iter(self._waiting))
        del self._waiting[source]
        self._take(source, source.ready)

    def _take(self, source: Source, size: int) -> None:
        data = bytes(source.pending[:size])
        del source.pending[:size]
        source.ready = max(source.ready - size, 0)
        if not data:
            return
        finished = data.endswith(b"\n")
        if source.label:
            data = data[:-1].replace(b"\n", b"\n" + source.label) + data[-1:]
        if self._mid_line is not source:
            data = (b"" if self._mid_line is None else b"\n") + source.label + data
        if finished or size >= _BLOCK:  # a long line on its way is worth waiting for
            self._stop_timer()
        self._mid_line = None if finished else source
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
            if not self.backlog or not (self._broken or select.select([], [self._fd], [], 0)[1]):
                break
            data, source, size = self.backlog.popleft()
            try:
                written = len(data) if self._broken else os.write(self._fd, self._cut(data))
            except BlockingIOError:
                written = 0
            except OSError as error:
                written, self._broken = len(data), True
                self.loop.later(0, lambda error=error: self._on_error(error))  # type: ignore[misc]
            if written < len(data):
                self.backlog.appendleft((data[written:], source, size))
            else:
                source.taken(size)
        self.loop.on_writable(self._fd, self._write if self.backlog else None)


class Output:
    """The launcher's standard output and error. If they are one file, they share a sink."""

    def __init__(
        self, loop: Loop, stdout: int, stderr: int, on_error: Callable[[OSError], object]
    ) -> None:
        self.out = self.err = Sink(loop, stdout, on_error)
        if not os.path.sameopenfile(stdout, stderr):
            self.err = Sink(loop, stderr, lambda error: None)
        self._own = Source(self.err)

    def say(self, text: str) -> None:
        """Print a report of the launcher's own."""
        line = f"nuvec-mpirun: {text.rstrip()}\n"
        self.err.write_now(self._own, line.encode(errors="backslashreplace"))

    def release(self) -> None:
        """Stop holding lines back."""
        self.out.release()
        self.err.release()

    def written(self) -> bool:
        """Return whether the readers have taken everything."""
        return not (self.out.backlog or self.err.backlog)
