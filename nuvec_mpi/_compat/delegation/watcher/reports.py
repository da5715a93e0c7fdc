"""The reports on a delegated job, in the form that they have on the star. All is plain data."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from ...._base.errors import DeadlockError, Fault, MismatchError, RankFailedError, RankTimeoutError
from ...._base.rows import Row, few, tabulate
from ...._base.wording import name_ranks
from ...._engine.diagnosis.disagreement import advice_on
from ..functions import KINDS
from ..record import ANY, COLLECTING, RECEIVING, SENDING
from .comparison import Mismatch
from .shares import Misfit
from .states import Description, Phase, Wait
from .waits import Waits

Descriptions = Mapping[int, Description]
#: Returns " (node7, pid 4312)" for a rank.
Locator = Callable[[int], str]

_COLLECTIVES = {name.lower() for name in KINDS}


def _raised(described: Descriptions, ranks: Iterable[int]) -> list[str]:
    texts = {rank: described[rank].raised for rank in sorted(ranks) if described[rank].raised}
    groups: dict[str, list[int]] = {}
    for rank, text in texts.items():
        groups.setdefault(text, []).append(rank)
    return [f"Earlier, on {name_ranks(group)}, {text}" for text, group in groups.items()]


def _misfit(name: str, pair: Misfit) -> str:
    giver, taker, given, expected = pair
    if "reduce_scatter" in name.lower():
        return f"rank {giver} takes {given} bytes, but rank {taker} has {expected} bytes for it"
    other = "its own slot holds" if giver == taker else f"rank {taker} expects"
    return f"rank {giver} gives {given} bytes, but {other} {expected} bytes"


def mismatch(
    found: Mismatch, label: str, arrived: Mapping[int, bool], described: Descriptions
) -> Fault:
    """Return the error that shows each side and its line."""
    rows: dict[int, Row] = {}
    for rank, has_arrived in arrived.items():
        row = described[rank].row
        if made := found.made.get(rank):
            rows[rank] = Row.at(str(made), made.stack)
        elif has_arrived or not found.made:
            rows[rank] = row._replace(text=f"now {row.text}")
        else:
            rows[rank] = row._replace(text=f"not in this call: {row.text}")
    usual = [made for rank, made in found.made.items() if rank not in found.odd]
    name = next((made.name for made in (*usual, *found.made.values())), "an earlier call")
    cause = _misfit(name, found.misfit) if found.misfit else f"ranks disagree on {found.subject}"
    lines = [
        f"{name} on {label}: {cause}",
        tabulate(rows, first=found.odd),
    ]
    lines += few(_raised(described, found.odd))
    if found.subject == "the root" and any(made.side for made in found.made.values()):
        lines.append("The root passes MPI.ROOT, and the rest of its group MPI.PROC_NULL.")
    if not found.made:
        lines.append("Its line is no longer known. NUVEC_MPI_CHECK=1 stops the job at that call.")
    return MismatchError("\n".join([*lines, advice_on(found.subject)]), found.odd)


class Scene:
    """What all ranks wait for, and where they are."""

    def __init__(self, waits: Waits, described: Descriptions, locate: Locator) -> None:
        self._waits, self._states = waits, waits.states
        self._described, self._locate = described, locate
        self._has_departures = any(state.has_ended for state in self._states.values())

    def _awaited(self, rank: int) -> set[frozenset[int] | None]:
        waits = self._states[rank].waits
        transfers = {each for wait in waits for each in self._waits.unfinished(rank, wait)}
        return set(map(self._waits.awaited, transfers))

    def _all_awaited(self, ranks: Iterable[int]) -> set[int]:
        sets = {each for rank in ranks for each in self._awaited(rank) if each}
        return set().union(*sets)

    def rows(self, ranks: Iterable[int]) -> dict[int, Row]:
        """Return the row of each rank, with whom it waits for."""
        names: dict[frozenset[frozenset[int] | None], str] = {}
        rows = {}
        for rank in sorted(ranks):
            if (awaited := frozenset(self._awaited(rank))) not in names:
                named = set[int]().union(*filter(None, awaited))
                whom = name_ranks(named) if named else "any rank" * (None in awaited)
                names[awaited] = whom and f", for {whom}"
            rows[rank] = self._described[rank].row._replace(note=names[awaited])
        return rows

    def hints(self, rank: int) -> Iterator[str]:
        """Yield sentences that may explain why a rank's calls don't finish."""
        for wait in self._states[rank].waits:
            for each in wait.transfers:
                if each.kind == SENDING and each.bytes and len(wait.transfers) == 1:
                    yield (
                        f"rank {rank} sends {each.bytes} bytes with tag {each.tag}, "
                        "and waits for the receive, as a large send does"
                    )
                if each.kind != RECEIVING:
                    continue
                sources = self._waits.awaited(each)
                wanted = "any tag" if each.tag == ANY else f"tag {each.tag}"
                for sender, tag, _ in self._waits.unreceived(rank, each.context):
                    if (sources is None or sender in sources) != (each.tag in (ANY, tag)):
                        yield (
                            f"rank {rank} waits for {wanted}, and has an unreceived message from "
                            f"rank {sender} with tag {tag}{self._waits.label(wait)}"
                        )

    def departures(self, rank: int) -> Iterator[str]:
        """Yield a sentence about each of a few ranks that a rank waits for, and that have ended."""
        if self._has_departures:
            ended = [each for each in self._all_awaited([rank]) if self._states[each].has_ended]
            yield from (f"rank {each} {self._states[each].farewell}" for each in sorted(ended)[:3])

    def _table(self, ranks: Iterable[int], blamed: Collection[int]) -> str:
        rows = {rank: self._described[rank].row for rank in sorted(ranks)}
        rows |= {rank: rows[rank]._replace(note=self._locate(rank)) for rank in blamed}
        return tabulate(rows, first=blamed)

    def _opening(self, wait: Wait) -> str:
        return wait.name + self._waits.label(wait)

    def delay(self, rank: int, wait: Wait) -> tuple[str, str, set[int]]:
        """Return who holds a wait up: the start of a headline, the details, and those ranks."""
        sets = [self._waits.awaited(each) for each in wait.transfers]
        late = set[int]().union(*filter(None, sets)) - {rank}
        shown = {rank, *late}
        is_collective = wait.name.lower() in _COLLECTIVES
        for each in set(wait.transfers):
            if is_collective or each.kind == COLLECTING or each.peer == ANY:
                shown |= self._waits.members(each)
        if not late:  # nothing says whom it needs, so the suspects are those that are not in MPI
            shown = shown if len(shown) > 1 else set(self._states)
            late = {other for other in shown if not self._states[other].waits}
        reached, frontier = set(late), set(late)
        while frontier := self._all_awaited(frontier) - reached:
            reached |= frontier
        origins = {other for other in reached if not self._all_awaited([other])} - {rank}
        between = late - origins if origins and not is_collective else set()
        aside = f", awaited by {name_ranks(between)}," if between else ""
        late = origins or late
        verb = (
            "arrive"
            if is_collective or COLLECTING in (t.kind for t in wait.transfers)
            else "answer"
        )
        who = f"{name_ranks(late)}{aside} did not {verb}" if late else "it did not finish"
        lines = [
            self._table(shown | reached, late),
            *few([*self.hints(rank), *_raised(self._described, late)]),
        ]
        return f"{self._opening(wait)}: {who}", "\n".join(lines), late

    def timeout(self, rank: int, wait: Wait) -> Fault:
        """Return the error for a wait whose deadline has passed."""
        headline, details, late = self.delay(rank, wait)
        advice = "If this wait is normal, raise NUVEC_MPI_TIMEOUT."
        return RankTimeoutError(f"{headline} within {wait.expired:g} s\n{details}\n{advice}", late)

    def death(self, rank: int) -> str:
        """Return what is said of the first rank to die. The others may have been killed since."""
        headline = f"rank {rank} {self._described[rank].row.text}{self._locate(rank)}"
        waiting = [other for other in self._states if self._states[other].waits and other != rank]
        return "\n".join([headline, self._table(waiting, ())]) if waiting else headline

    def deadlock(self, stuck: Collection[int], knot: Collection[int]) -> Fault:
        """Return the error for ranks that wait for ever, because of those in a knot."""
        first = min(knot)
        opening = self._opening(self._states[first].waits[0])
        ended = {rank for rank in self._all_awaited(knot) if self._states[rank].has_ended}
        hints = [hint for rank in sorted(knot)[:8] for hint in self.hints(rank)]
        shown = ended | set(stuck)
        if ended and not hints:
            story = self._states[min(ended)].farewell
            alike = [rank for rank in ended if self._states[rank].farewell == story]
            lines = [f"{opening}: {name_ranks(alike)} {story}", self._table(shown, ())]
            lines += few(_raised(self._described, ended))
            if self._states[min(ended)].phase is not Phase.DEAD:
                lines.append("This call needs a rank that has ended. Did it leave too early?")
            return RankFailedError("\n".join(lines), ended)
        if len(knot) == 1:
            headline = f"rank {first} waits for something that no rank can still do"
        else:
            headline = f"{name_ranks(knot)} wait for each other"
        lines = [f"{opening}: {headline}", tabulate(self.rows(shown), first=knot)]
        lines += few([*hints, *_raised(self._described, knot)])
        advice = "Check the order of the calls, and their sources and tags."
        return DeadlockError("\n".join([*lines, advice]), [*knot, *ended])
