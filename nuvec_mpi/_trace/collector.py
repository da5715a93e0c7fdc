"""`--trace`, in the launcher: turns the ranks' records into a file in the Chrome trace format."""

from __future__ import annotations

import json
from collections.abc import Sequence
from time import monotonic_ns

from .._bootstrap.supervisor import LauncherMessage
from .json_file import JsonFile
from .launcher_parts import TracedRank
from .records import BEGIN, END, END_TAKING_PART, RECORD, SITE, TEXT
from .summary import Summary


class _Stream:
    """The records of one process. A rank that is a script may run several, in turn."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.started = monotonic_ns()
        self.unread = b""
        self.texts: dict[int, bytes] = {}
        #: By site: what the summary calls it, and the start of its events.
        self.sites: dict[int, tuple[str, str]] = {}
        #: By thread: the site, start and size of the call that it is in.
        self.calls: dict[int, tuple[int, int, int]] = {}
        #: Since when some thread has been in a call.
        self.waiting_since = 0

    def site(self, number: int) -> tuple[str, str]:
        if number not in self.sites:
            call, summary, *callers = self.texts.pop(number).decode(errors="replace").split("\n")
            name, _, place = call.partition(" ")
            more = f',"called_from":{json.dumps(callers)}' if callers else ""
            start = f',\n{{"name":{json.dumps(name)},"cat":"MPI","ph":"X","pid":{self.rank}'
            self.sites[number] = (
                f"{name} at {summary}",
                f'{start},"args":{{"site":{json.dumps(place)}{more}',
            )
        return self.sites[number]


class Collector:
    """Serves the named ranks' "trace" connections. Raises OSError if it can't begin the file."""

    def __init__(self, path: str, ranks: Sequence[str]) -> None:
        self._path = path
        self._origin = monotonic_ns()
        self._streams: dict[tuple[int, int], _Stream] = {}
        self._summary = Summary(len(ranks))
        names = [
            {"name": name, "ph": "M", "pid": number, "tid": 0, "ts": 0, "args": args}
            for number, rank in enumerate(ranks)
            for name, args in (
                ("process_name", {"name": rank}),
                ("process_sort_index", {"sort_index": number}),
            )
        ]
        self._file = JsonFile(path, ",\n".join(map(json.dumps, names)))

    def hear(self, rank: TracedRank, connection: int, message: LauncherMessage) -> None:
        """Handle what a rank says, or what its agent has read from its pipe."""
        key = rank.number, connection
        if message["event"] == "clock":
            rank.host.tell({"now": monotonic_ns(), "shared": not rank.host.name}, connection)
        elif message["event"] == "pipe":
            self.open(key)
            rank.host.send(
                "open_trace", path=message["path"], rank=rank.number, connection=connection
            )
            rank.host.tell({"event": "opened"}, connection)
        elif message["event"] == "records" and key in self._streams:
            if message["data"]:
                self.read(key, message["data"])
            else:
                self._end(self._streams.pop(key))

    def lose(self, rank: TracedRank) -> None:
        """Take note that a rank has ended."""
        for key in [key for key in self._streams if key[0] == rank.number]:
            self._end(self._streams.pop(key))

    def close(self) -> tuple[str, bool]:
        """Finish the file. Return the report, and whether the file is whole."""
        while self._streams:
            self._end(self._streams.popitem()[1])
        self._file.close()
        headline = f"wrote a trace of {sum(self._summary.calls):,} MPI calls to {self._path}"
        if self._file.error:
            headline = f"the trace in {self._path} ends early: {self._file.error}"
        return f"{headline}\n{self._summary.tables()}", not self._file.error

    def open(self, key: tuple[int, int]) -> None:
        """Begin the records of a process, which is known by its rank and any number."""
        self._streams[key] = _Stream(key[0])

    def read(self, key: tuple[int, int], data: bytes) -> None:
        """Add more of them."""
        stream = self._streams[key]
        data = stream.unread + data
        whole = len(data) - len(data) % RECORD.size
        data, stream.unread = data[:whole], data[whole:]
        summary, rank, calls, events = self._summary, stream.rank, stream.calls, []
        for place, record in enumerate(RECORD.iter_unpack(data)):
            kind, thread, site, awaited, now, size, context, seq, members = record
            if kind == SITE:
                _, site, piece = TEXT.unpack_from(data, place * RECORD.size)
                stream.texts[site] = stream.texts.get(site, b"") + piece.rstrip(b"\0")
            elif kind == BEGIN:
                if not calls:
                    stream.waiting_since = now
                calls[thread] = site, now, size
            elif thread in calls:
                start = calls[thread][1]
                events.append(self._event(stream, thread, now, size))
                where = stream.sites[site][0]
                if kind != END and members > 1:
                    visit = rank, where, start, now
                    summary.collective((context, seq), members, visit, kind == END_TAKING_PART)
                elif awaited >= 0:
                    summary.blame(awaited, rank, where, now - start)
        self._file.append("".join(events))

    def _event(self, stream: _Stream, thread: int, end: int, size: int, more: str = "") -> str:
        """End the call that a thread is in, and return its event."""
        site, start, _ = stream.calls.pop(thread)
        self._summary.calls[stream.rank] += 1
        if not stream.calls:
            self._summary.waited[stream.rank] += end - stream.waiting_since
        times = f'"ts":{(start - self._origin) / 1000:.3f},"dur":{max(end - start, 0) / 1000:.3f}'
        return f'{stream.site(site)[1]},"bytes":{size}{more}}},"tid":{thread},{times}}}'

    def _end(self, stream: _Stream) -> None:
        now = monotonic_ns()
        self._summary.lived[stream.rank] += now - stream.started
        for thread, (_, _, size) in list(stream.calls.items()):
            self._file.append(self._event(stream, thread, now, size, ',"unfinished":true'))
