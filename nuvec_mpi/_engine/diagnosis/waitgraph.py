"""The proof that some ranks wait for each other for ever."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from ..operations import AnyOf, Operation
from ..peers import Peer, PeerId

#: One way for a rank to get going again: somebody from each of these lists must act.
Way = list[list[PeerId]]

#: So many of a Waitall's open operations stand for it. If they can't finish, neither can it; and
#: a rank that listed them all for whoever asks would have no time left to finish any.
SAMPLE = 4096


class Stuck(NamedTuple):
    """What a rank says of itself while all its threads are blocked in MPI."""

    waits: tuple[int, ...]  # a serial number for each blocked call
    ways: list[Way]
    counts: dict[PeerId, tuple[int, int]]  # frames sent to, and received from, each peer


def ways_out(awaited: Iterable[Operation], can_send: Callable[[Peer], bool]) -> Iterator[Way]:
    """Yield what would let any of these take its next step. An empty way needs nobody."""
    for whole in awaited:
        for operation in whole.operations if isinstance(whole, AnyOf) else [whole]:
            needs = [leaf.needs() for leaf in islice(operation.leaves(), SAMPLE)]
            choices = {tuple(choice) for leaf in needs for choice in leaf} if all(needs) else ()
            yield sorted([peer.id for peer in filter(can_send, choice)] for choice in choices)


#: Yields the ranks to ask, is sent the answers of those that are stuck, and returns the knot.
Proof = Generator[set[PeerId], Mapping[PeerId, Stuck], dict[PeerId, Stuck]]


def prove(start: PeerId) -> Proof:
    """Find a deadlock that `start` is in, or waits for. Return {} if there is none.

    A rank that is silent counts as running. The answers are from different moments, so
    they prove nothing until no frame is in flight and a second round finds no change.
    """
    states: dict[PeerId, Stuck] = {}
    asked: set[PeerId] = set()
    frontier = {start}
    while frontier:
        asked |= frontier
        states.update((yield frontier))
        hopeful = _unreleased(states, unknown_can_act=False, asked=asked)
        if start not in hopeful:
            return {}
        frontier = {peer for state in hopeful.values() for peer in _awaited(state)} - asked
    blocked = _unreleased(states, unknown_can_act=True, asked=asked)
    if start not in blocked or not _balanced(blocked):
        return {}
    again = yield set(blocked)
    if any(again.get(rank) != state for rank, state in blocked.items()):
        return {}
    return {rank: blocked[rank] for rank in _knot(start, blocked)}


def _awaited(state: Stuck) -> set[PeerId]:
    return {peer for way in state.ways for choice in way for peer in choice}


def _unreleased(
    states: Mapping[PeerId, Stuck], unknown_can_act: bool, asked: set[PeerId]
) -> dict[PeerId, Stuck]:
    """Return the ranks that remain when all that others could satisfy are released."""
    blocked = dict(states)

    def can_act(peer: PeerId) -> bool:
        return peer not in blocked and (unknown_can_act or peer in asked)

    while released := [
        rank
        for rank, state in blocked.items()
        if any(all(any(map(can_act, choice)) for choice in way) for way in state.ways)
    ]:
        for rank in released:
            del blocked[rank]
    return blocked


def _balanced(blocked: Mapping[PeerId, Stuck]) -> bool:
    return all(
        blocked[peer].counts.get(rank, (0, 0)) == (received, sent)
        for rank, state in blocked.items()
        for peer, (sent, received) in state.counts.items()
        if peer in blocked
    )


def _knot(start: PeerId, blocked: Mapping[PeerId, Stuck]) -> set[PeerId]:
    """Return the ranks that hold each other up, without those that merely wait for them."""
    edges = {rank: _awaited(state) & blocked.keys() for rank, state in blocked.items()}

    def reach(rank: PeerId) -> set[PeerId]:
        found, frontier = {rank}, {rank}
        while frontier := set().union(*(edges[peer] for peer in frontier)) - found:
            found |= frontier
        return found

    return min(map(reach, sorted(reach(start))), key=len)
