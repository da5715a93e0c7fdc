"""Whether some ranks are stalled, and what is said of it. All here is plain data.

A *stall* is what would be a deadlock, if no rank polled or had another thread.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ..._base.rows import Row, few, tabulate
from ..._base.startup import NamedTuple
from ..peers import PeerId
from .waitgraph import Ways, awaited_by, knots, unreleased

#: Seconds after which a stall gets its notice.
NOTICE_AFTER = 5.0
#: More stalls than these, in one job at one time, share a notice.
_MOST_NOTICES = 8

#: Returns "ranks 0-1, 3".
Namer = Callable[[Any], str]


class Account(NamedTuple):
    """What a rank says of itself."""

    row: Row
    #: For how long it has only waited or polled, with no message moving; and what would end that.
    seconds: float = 0.0
    ways: Ways = ()
    #: What keeps its wait from being a proof. Each is the rest of a sentence about the rank.
    doubts: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    #: The exceptions that have ended threads of it, likewise.
    crashes: tuple[str, ...] = ()


class Stall(NamedTuple):
    """Ranks that no running rank can release, and those of them that hold the others up."""

    ranks: frozenset[PeerId]
    causes: frozenset[PeerId]


def find_stalls(accounts: Mapping[PeerId, Account], seconds: float) -> list[Stall]:
    """Return the stalls that have lasted so long. A rank without an account counts as running.

    Ranks that have finished must be left out of every choice, which may leave it empty.
    Ranks that have been in a stall for half the time are named with it, to spare a second notice.
    """

    def stalled(least: float) -> set[PeerId]:
        return unreleased(
            {
                id_: each.ways
                for id_, each in accounts.items()
                if each.ways and each.seconds >= least
            }
        )

    due, all_ = stalled(seconds), stalled(seconds / 2)
    edges = {id_: awaited_by(accounts[id_].ways) & all_ for id_ in all_}
    causes = frozenset().union(*knots(edges))
    parts = [part for part in _connected(edges, accounts) if part & due]
    if len(parts) > _MOST_NOTICES:
        parts = [frozenset().union(*parts)]
    return [Stall(part, part & causes or part) for part in parts]


def _connected(
    edges: Mapping[PeerId, set[PeerId]], accounts: Mapping[PeerId, Account]
) -> list[frozenset[PeerId]]:
    """Group the ranks that wait for each other, at one place, or for the same finished ranks."""
    links: dict[object, set[Any]] = {id_: set(awaited) for id_, awaited in edges.items()}
    for id_, awaited in edges.items():
        row = accounts[id_].row
        shared = [(row.text, row.callers), *(() if awaited else [row.note])]
        links[id_].update(shared)
        for other in (*awaited, *shared):
            links.setdefault(other, set()).add(id_)
    parts, left = [], set(edges)
    while left:
        reached, frontier = set[Any](), {min(left)}
        while frontier:
            reached |= frontier
            frontier = set().union(*map(links.__getitem__, frontier)) - reached
        parts.append(frozenset(left & reached))
        left -= reached
    return parts


def waiting_for(accounts: Mapping[PeerId, Account], awaited: PeerId, seconds: float) -> set[PeerId]:
    """Return the ranks that have waited so long for one rank."""
    long = {id_: each.ways for id_, each in accounts.items() if each.seconds >= seconds}
    named = {ways: awaited in awaited_by(ways) for ways in set(long.values())}
    return {id_ for id_, ways in long.items() if named[ways] and id_ != awaited}


def describe_stall(
    stall: Stall, accounts: Mapping[PeerId, Account], name: Namer, seconds: float, limit: float
) -> str:
    """Return the notice after `seconds`, or the error if that is the `limit`, which may be inf."""
    have = "has" if len(stall.ranks) == 1 else "have"
    headline = (
        f"{name(stall.ranks)} {have} waited {seconds:g} s for what no running rank can provide"
    )
    doubts = _sentences(stall.ranks, lambda id_: accounts[id_].doubts, name)
    if seconds >= limit:
        outlook = "If this wait is normal, raise NUVEC_MPI_STALL_TIMEOUT."
    elif limit < float("inf"):
        outlook = f"Still waiting; this becomes an error after {limit:g} s."
    else:
        outlook = "Still waiting. NUVEC_MPI_STALL_TIMEOUT=SECONDS makes this an error."
    reasons = ["It may yet end by itself, because of:", *(f"  {each}" for each in doubts)]
    lines = [*_details(stall.ranks, stall.causes, accounts, name), *(reasons if doubts else ())]
    return "\n".join([f"a stall: {headline}", *lines, outlook])


def describe_crash(
    crashed: Collection[PeerId],
    waiters: Collection[PeerId],
    accounts: Mapping[PeerId, Account],
    name: Namer,
    seconds: float,
) -> str:
    """Return the notice for ranks that wait for others, in which a thread has died."""
    have = "has" if len(waiters) == 1 else "have"
    headline = (
        f"{name(waiters)} {have} waited {seconds:g} s for {name(crashed)}, where a thread has died"
    )
    details = _details({*waiters, *crashed}, crashed, accounts, name)
    return "\n".join([headline, *details, "Still waiting."])


def _details(
    ranks: Collection[PeerId],
    first: Collection[PeerId],
    accounts: Mapping[PeerId, Account],
    name: Namer,
) -> list[str]:
    rows = {id_: accounts[id_].row for id_ in sorted(ranks)}
    crashes = _sentences(ranks, lambda id_: accounts[id_].crashes, name)
    hints = few(hint for id_ in rows for hint in accounts[id_].hints)
    return [tabulate(rows, name, first), *crashes, *hints]


def _sentences(
    ranks: Iterable[PeerId], texts_of: Callable[[PeerId], Iterable[str]], name: Namer
) -> list[str]:
    groups: dict[str, list[PeerId]] = {}
    for id_ in sorted(ranks):
        for text in texts_of(id_):
            groups.setdefault(text, []).append(id_)
    return few(f"{name(group)}: {text}" for text, group in groups.items())
