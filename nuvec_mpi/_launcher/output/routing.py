"""Where each rank's output goes: to the launcher's own streams, to files, or to both."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol

from ..loop import Loop
from ..plan import JobPlan, LaunchError
from .merging import Sink, Source
from .tty import terminal_size

if TYPE_CHECKING:
    from .terminal import TerminalSink

#: Seconds before an unfinished line is shown. `print` writes a line's end by itself, just after.
_DELAY = 0.002
#: The same for a job without input. It has no prompts, and may share its output with its parent.
_UNATTENDED_DELAY = 0.1
_STREAM_NAMES = {1: "stdout", 2: "stderr"}

#: Rows and columns.
Size = tuple[int, int]


class Agent(Protocol):
    """The way to one host's agent. As a string, it is the host's name."""

    def send(self, event: str, **fields: object) -> None: ...


class Output:
    """A job's output. `agents` has the agent of each rank."""

    def __init__(
        self,
        loop: Loop,
        plan: JobPlan,
        agents: Sequence[Agent],
        stdio: tuple[int | None, int, int],
        on_error: Callable[[OSError], object],
    ) -> None:
        stdin, stdout, stderr = stdio
        self._loop, self._plan, self._agents, self._on_error = loop, plan, agents, on_error
        self._delay = _UNATTENDED_DELAY if stdin is None else _DELAY
        self._host_numbers = {agent: number for number, agent in enumerate(dict.fromkeys(agents))}
        self._terminals: list[TerminalSink] = []
        self.out = self.err = self._sink(stdout, on_error)
        if not os.path.sameopenfile(stdout, stderr):
            self.err = self._sink(stderr, lambda error: None)
        self._own = Source(self.err)
        self._sources: dict[tuple[int, int], list[Source]] = {}
        self._files: dict[tuple[int, int], Sink] = {}  # by rank and stream

    def _sink(self, fd: int, on_error: Callable[[OSError], object]) -> Sink:
        if not os.isatty(fd):
            return Sink(self._loop, fd, on_error)
        from .terminal import TerminalSink  # here, to keep start-up short

        sink = TerminalSink(self._loop, fd, on_error, shared=len(self._agents) > 1)
        self._terminals.append(sink)
        return sink

    def open_files(self, reserve: Callable[[int], object]) -> None:
        """Create the plan's files, after calling `reserve` with their number."""
        paths = {
            (rank, stream): pattern.format(**self._fields(rank, stream), seconds=int(time.time()))
            for stream, pattern in self._plan.output_files.items()
            for rank in range(len(self._agents))
        }
        reserve(len(set(paths.values())))
        by_inode = {_inode(sink.fd): sink for sink in (self.out, self.err)}
        for key, path in paths.items():
            try:
                if not (os.path.exists(path) and _inode(path) in by_inode):
                    if not os.path.exists(folder := os.path.dirname(path) or os.curdir):
                        os.makedirs(folder, exist_ok=True)
                    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK | os.O_NOCTTY
                    fd = os.open(path, flags, 0o666)
                    by_inode[_inode(fd)] = Sink(self._loop, fd, self._on_error)
                self._files[key] = by_inode[_inode(path)]
            except OSError as error:
                raise LaunchError(f"can't write output to {path}: {error.strerror}", 1) from None

    def streams(self) -> list[Size | None]:
        """Return what a rank's stdout and stderr are to be: a terminal of a size, or a pipe.

        A single entry serves both, which keeps them in order.
        """
        plan, sizes = self._plan, list[Size | None]()
        for stream, sink in ((1, self.out), (2, self.err)):
            if sink in self._terminals and stream not in plan.output_files:
                rows, columns = terminal_size(sink.fd)
                label = self._label(len(self._agents) - 1, stream)()
                sizes.append((rows, columns and max(columns - len(label), 1)))
            else:
                sizes.append(None)
        alike = self.out is self.err and all(sizes) and "{stream}" not in plan.label
        return sizes[:1] if alike or plan.merge_stderr else sizes

    def feed(self, rank: int, stream: int, data: bytes) -> None:
        """Take a rank's next bytes; none means that the stream has ended."""
        if (rank, stream) not in self._sources:
            self._sources[rank, stream] = self._new_sources(rank, stream)
        for source in self._sources[rank, stream]:
            source.feed(data)

    def _new_sources(self, rank: int, stream: int) -> list[Source]:
        own = self.out if stream == 1 else self.err
        file = self._files.get((rank, stream), own)
        first, *others = dict.fromkeys([own, file] if self._plan.copy_output else [file])
        source = partial(
            Source, label=self._label(rank, stream), delay=self._delay, order=(rank, stream)
        )

        def credit(size: int) -> None:
            self._agents[rank].send("credit", rank=rank, stream=stream, bytes=size)

        return [source(first, on_taken=credit), *map(source, others)]

    def _fields(self, rank: int, stream: int) -> dict[str, object]:
        agent = self._agents[rank]
        hosts = {"host": str(agent), "host_number": self._host_numbers[agent]}
        return {"rank": rank, "stream": _STREAM_NAMES[stream], **hosts}

    def _label(self, rank: int, stream: int) -> Callable[[], bytes]:
        if not self._plan.label:
            return bytes
        fill = partial(self._plan.label.format, **self._fields(rank, stream))
        return lambda: os.fsencode(fill(time=time.ctime(), seconds=int(time.time())))

    def say(self, text: str) -> None:
        """Print a report of the launcher's own."""
        line = f"nuvec-mpirun: {text.rstrip()}\n"
        self.err.write_now(self._own, line.encode(errors="backslashreplace"))

    def finish(self) -> None:
        """End every rank's streams, and stop holding lines back."""
        for rank, stream in sorted(self._sources):
            self.feed(rank, stream, b"")
        for sink in self._sinks():
            sink.release()
        for terminal in self._terminals:
            terminal.close()

    def written(self) -> bool:
        """Return whether the readers have taken everything."""
        return not any(sink.backlog for sink in self._sinks())

    def _sinks(self) -> set[Sink]:
        return {self.out, self.err, *self._files.values()}


def _inode(file: int | str) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino
