"""Finding out where the ranks are: for Ctrl-\\, and for a rank that reports on a late one."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..._base.deadline import Deadline
from ..._base.wording import name_ranks, table
from ..loop import Loop
from .host import Host
from .rank import Rank

#: Seconds for a rank to say where it is, and then for its agent to find out.
_PATIENCE = 0.5


class Census:
    """Asks the ranks where they are, and the agents about those that don't say."""

    def __init__(self, loop: Loop, ranks: list[Rank], say: Callable[[str], object]) -> None:
        self._loop = loop
        self._ranks = ranks
        self._say = say
        self._inspections: dict[int, Callable[[Host, dict[int, str]], None]] = {}
        self._inspections_made = 0
        self._places: dict[int, str] = {}
        self._awaited: set[int] = set()
        self._timer: Deadline | None = None

    def inspect(self, numbers: Iterable[int], answer: Callable[[dict[int, str]], object]) -> None:
        """Call `answer` once, with what can be seen of these ranks from outside."""
        ranks = [self._ranks[number] for number in numbers if 0 <= number < len(self._ranks)]
        found = {rank.number: rank.fate for rank in ranks if rank.fate}
        hosts = {rank.host for rank in ranks if not rank.fate}
        serial = self._inspections_made = self._inspections_made + 1

        def conclude() -> None:
            if self._inspections.pop(serial, None):
                answer(found)

        def collect(host: Host, part: dict[int, str]) -> None:
            found.update(part)
            hosts.discard(host)
            if not hosts:
                conclude()

        self._inspections[serial] = collect
        self._loop.later(_PATIENCE if hosts else 0, conclude)
        for host in hosts:
            host.send("inspect", id=serial, ranks=[rank.number for rank in ranks])

    def inspected(self, serial: int, host: Host, found: dict[int, str]) -> None:
        """Take an agent's answer."""
        if collect := self._inspections.get(serial):
            collect(host, found)

    def take(self) -> None:
        """Print where every rank is, within about a second."""
        if self._awaited:
            return
        self._places = {}
        for rank in self._ranks:
            if rank.line is not None and not (rank.fate or rank.assembling or rank.finalized):
                self._awaited.add(rank.number)
                rank.tell({"event": "where"})
        self._timer = self._loop.later(_PATIENCE if self._awaited else 0, self._look)

    def answered(self, rank: Rank, place: str) -> None:
        """Take a rank's own answer."""
        if rank.number in self._awaited:
            self._awaited.remove(rank.number)
            self._places[rank.number] = place
            if not self._awaited:
                self._look()

    def _look(self) -> None:
        self._loop.cancel(self._timer)
        self._awaited.clear()
        places = self._places
        silent = [rank.number for rank in self._ranks if rank.number not in places]
        self.inspect(silent, lambda found: self._print(places, found))

    def _print(self, places: dict[int, str], found: dict[int, str]) -> None:
        groups: dict[str, list[int]] = {}
        for rank in self._ranks:
            place = places.get(rank.number) or found.get(rank.number, "does not answer")
            if place.startswith("holds the GIL") and (rank.assembling or rank.finalized):
                doing = "waiting for the others to start" if rank.assembling else "finalized, now"
                place = place.replace("holds the GIL", doing)
            groups.setdefault(place, []).append(rank.number)
        rows = []
        for place, numbers in groups.items():
            first = self._ranks[numbers[0]]
            if len(numbers) == 1 and first.pid and not first.fate and "pid " not in place:
                place += f" ({first.host}, pid {first.pid})"
            rows.append((name_ranks(numbers), place))
        self._say(f"where the ranks are:\n{table(rows)}")
