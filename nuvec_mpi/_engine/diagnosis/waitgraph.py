"""The proof that some ranks wait for each other for ever."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from itertools import islice

from ..._base.startup import NamedTuple
from ..operations import AnyOf, Operation
from ..peers import Peer, PeerId

#: One way for a rank to get going again: somebody from each of these choices must act.
Way = tuple[tuple[PeerId, ...], ...]
Ways = tuple[Way, ...]
#: The frames that a rank has sent to each peer, and received from it.
Counts = tuple[tuple[PeerId, int, int], ...]

#: So many of a Waitall's open operations stand for it. If they can't finish, neither can it; and
#: a rank that listed them all for whoever asks would have no time left to finish any.
SAMPLE = 4096
#: A chain of waits is followed for so many rounds of questions. Then one round asks everybody.
_ROUNDS = 4


class Stuck(NamedTuple):
    """What a rank says of itself while all its threads are blocked in MPI."""

    waits: tuple[int, ...]  # a serial number for each blocked call
    ways: Ways
    counts: Counts


def ways_out(awaited: Iterable[Operation], can_send: Callable[[Peer], bool]) -> Iterator[Way]:
    """Yield what would let any of these take its next step. An empty way needs nobody."""
    for whole in awaited:
        for operation in whole.operations if isinstance(whole, AnyOf) else [whole]:
            needs = [leaf.needs() for leaf in islice(operation.leaves(), SAMPLE)]
            choices = {tuple(choice) for leaf in needs for choice in leaf} if all(needs) else ()
            yield tuple(
                sorted(tuple(peer.id for peer in filter(can_send, choice)) for choice in choices)
            )


def search(
    starts: Iterable[PeerId], everybody: Iterable[PeerId]
) -> Generator[set[PeerId], Mapping[PeerId, Ways], set[PeerId]]:
    """Return the ranks that seem to wait for ever, among `starts` and those that they wait for.

    It yields the ranks to ask, and is sent the ways of those that wait. A rank that is silent
    counts as running.
    """
    ways: dict[PeerId, Ways] = {}
    asked: set[PeerId] = set()
    frontier, rounds = set(starts), 0
    while frontier:
        asked |= frontier
        ways.update((yield frontier))
        hopeful = unreleased(ways, asked.__contains__)
        frontier = set().union(*map(awaited_by, {ways[rank] for rank in hopeful})) - asked
        if frontier and (rounds := rounds + 1) == _ROUNDS:
            frontier |= set(everybody) - asked
    return unreleased(ways)


def prove(
    suspects: set[PeerId],
) -> Generator[set[PeerId], Mapping[PeerId, Stuck], dict[PeerId, set[PeerId]]]:
    """Return those of some ranks that wait for ever, each with those of them that it waits for.

    It yields the ranks to ask, and is sent the answers of those that are stuck. The answers are
    from different moments, so they prove nothing of a rank until no frame is in flight between it
    and the others, and a second round finds no change. Any other rank counts as running.
    """
    states = dict((yield suspects)) if suspects else {}
    blocked = unreleased({rank: state.ways for rank, state in states.items()})
    blocked -= unbalanced({rank: states[rank].counts for rank in blocked})
    blocked = unreleased({rank: states[rank].ways for rank in blocked})
    again = (yield blocked) if blocked else {}
    steady = {rank: states[rank].ways for rank in blocked if again.get(rank) == states[rank]}
    blocked = unreleased(steady)
    return {rank: awaited_by(steady[rank]) & blocked for rank in blocked}


def awaited_by(ways: Ways) -> set[PeerId]:
    """Return every rank that has a part in some way."""
    return {peer for way in ways for choice in way for peer in choice}


def unreleased(
    ways: Mapping[PeerId, Ways], is_running: Callable[[PeerId], bool] = lambda rank: True
) -> set[PeerId]:
    """Return the ranks that remain when all that others could satisfy are released.

    `is_running` says whether a rank that is not in `ways` can act.
    """
    groups: dict[Ways, list[PeerId]] = {}
    for rank, each in ways.items():
        groups.setdefault(each, []).append(rank)
    waiting = list(groups.items())
    waiting_for: dict[PeerId, list[int]] = {}
    for number, (each, _) in enumerate(waiting):
        for peer in awaited_by(each):
            waiting_for.setdefault(peer, []).append(number)
    blocked, due = set(ways), set(range(len(waiting)))

    def can_act(peer: PeerId) -> bool:
        return peer not in blocked and (peer in ways or is_running(peer))

    while due:
        stirred: set[int] = set()
        for each, ranks in map(waiting.__getitem__, due):
            if ranks[0] in blocked and any(
                all(any(map(can_act, choice)) for choice in way) for way in each
            ):
                blocked.difference_update(ranks)
                stirred.update(*(waiting_for.get(rank, ()) for rank in ranks))
        due = stirred
    return blocked


def unbalanced(states: Mapping[PeerId, Counts]) -> set[PeerId]:
    """Return the ranks at both ends of a frame that has been sent, but not received."""
    counts = {
        (rank, peer): (sent, received)
        for rank, state in states.items()
        for peer, sent, received in state
        if peer in states
    }
    pairs = [pair for pair, each in counts.items() if counts.get(pair[::-1], (0, 0)) != each[::-1]]
    return {rank for pair in pairs for rank in pair}


def knots(edges: Mapping[PeerId, set[PeerId]]) -> list[set[PeerId]]:
    """Return the ranks that hold each other up, without those that merely wait for them."""
    backwards: dict[PeerId, set[PeerId]] = {rank: set() for rank in edges}
    for rank, awaited in edges.items():
        for peer in awaited:
            backwards[peer].add(rank)
    found, left = [], set(edges)
    for rank in sorted(edges):
        start = rank
        while start in left:
            ahead = _reach(start, edges, left)
            behind = set(_reach(start, backwards, left))
            if behind.issuperset(ahead) and all(edges[peer] <= behind for peer in ahead):
                found.append(set(ahead))
            left -= behind
            start = ahead[-1]  # a long chain is passed over in one step
    return found


def _reach(start: PeerId, edges: Mapping[PeerId, set[PeerId]], within: set[PeerId]) -> list[PeerId]:
    """Return the ranks that edges lead to, the nearest first."""
    order, found = [start], {start}
    for rank in order:
        new = (edges[rank] & within) - found
        order += new
        found |= new
    return order
