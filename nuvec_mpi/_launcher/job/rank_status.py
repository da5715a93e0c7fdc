"""Finding out where the ranks are: for Ctrl-\\, and for a rank that reports on a late one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from ..._base.deadline import Deadline
from ..._base.rows import Row, tabulate
from ..._base.stacks import Frame
from ..._bootstrap.supervisor import LauncherMessage
from ..loop import Loop
from .host import Host
from .rank import Rank

#: Seconds for a rank to say where it is, and then for its agent to find out.
_ANSWER_TIMEOUT = 0.5
#: The words for each state that an agent's inspection finds.
_STATES = {
    "stopped": "stopped by a signal (SIGSTOP)",
    "outside_mpi": "running outside MPI",
    "holds_gil": "holds the GIL",
    "silent": "does not answer",
}

#: A state and a stack in plain tuples, by rank.
Findings = dict[int, tuple[str, list[Any]]]


class RankStatus:
    """Asks the ranks where they are, and the agents about those that don't say."""

    def __init__(self, loop: Loop, ranks: list[Rank], say: Callable[[str], object]) -> None:
        self._loop = loop
        self._ranks = ranks
        self._say = say
        self._inspections: dict[int, Callable[[Host, Findings], None]] = {}
        self._inspections_made = 0
        self._places: dict[int, Row] = {}
        self._awaited: set[int] = set()
        self._timer: Deadline | None = None

    def inspect(self, numbers: Iterable[int], answer: Callable[[dict[int, Row]], object]) -> None:
        """Call `answer` once, with what can be seen of these ranks from outside."""
        ranks = [self._ranks[number] for number in numbers if 0 <= number < len(self._ranks)]
        ended = {rank.number: Row(rank.exit_text) for rank in ranks if rank.ended}

        def in_words(found: Findings) -> None:
            answer(ended | {n: _row(_STATES[state], at) for n, (state, at) in found.items()})

        self._ask_agents(ranks, in_words)

    def _ask_agents(self, ranks: list[Rank], answer: Callable[[Findings], object]) -> None:
        found: Findings = {}
        hosts = {rank.host for rank in ranks if not rank.ended}
        serial = self._inspections_made = self._inspections_made + 1

        def conclude() -> None:
            if self._inspections.pop(serial, None):
                answer(found)

        def collect(host: Host, part: Findings) -> None:
            found.update(part)
            hosts.discard(host)
            if not hosts:
                conclude()

        self._inspections[serial] = collect
        self._loop.later(_ANSWER_TIMEOUT if hosts else 0, conclude)
        for host in hosts:
            host.send("inspect", id=serial, ranks=[rank.number for rank in ranks])

    def inspected(self, serial: int, host: Host, found: Findings) -> None:
        """Take an agent's answer."""
        if collect := self._inspections.get(serial):
            collect(host, found)

    def print_all(self) -> None:
        """Print where every rank is, within about a second."""
        if self._awaited:
            return
        self._places = {}
        for rank in self._ranks:
            if rank.connection is not None and not (
                rank.ended or rank.assembling or rank.finalized
            ):
                self._awaited.add(rank.number)
                rank.tell({"event": "where"})
        self._timer = self._loop.later(_ANSWER_TIMEOUT if self._awaited else 0, self._look)

    def answered(self, rank: Rank, said: LauncherMessage) -> None:
        """Take a rank's own answer. One of an earlier release gives only a text."""
        if rank.number in self._awaited:
            self._awaited.remove(rank.number)
            row = Row.from_plain(said["row"]) if "row" in said else Row(said["text"])
            self._places[rank.number] = row
            if not self._awaited:
                self._look()

    def _look(self) -> None:
        self._loop.cancel(self._timer)
        self._awaited.clear()
        places = self._places
        silent = [rank for rank in self._ranks if rank.number not in places]
        self._ask_agents(silent, lambda found: self._print(places, found))

    def _print(self, places: dict[int, Row], found: Findings) -> None:
        rows = {r.number: places.get(r.number) or _describe(r, found) for r in self._ranks}
        sizes = Counter(rows.values())
        for rank in self._ranks:
            if sizes[row := rows[rank.number]] == 1 and rank.pid and not rank.ended:
                rows[rank.number] = row._replace(note=f" ({rank.host}, pid {rank.pid})")
        self._say(f"where the ranks are:\n{tabulate(rows, first=rows.keys() - places.keys())}")


def _row(doing: str, frames: list[Any]) -> Row:
    return Row.running(tuple(Frame(*each) for each in frames), doing)


def _describe(rank: Rank, found: Findings) -> Row:
    """Return where a rank is that has not said so itself."""
    if rank.ended and rank.number not in found:
        return Row(rank.exit_text)
    state, frames = found.get(rank.number, ("silent", []))
    # Such a rank has no engine to answer with, so its silence says nothing about the GIL.
    if state == "holds_gil" and rank.assembling:
        return _row("waiting for the others to start", frames)
    if state == "holds_gil" and rank.finalized:
        return _row("finalized, now", frames)
    return _row(_STATES[state], frames)
