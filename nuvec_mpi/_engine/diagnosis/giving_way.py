"""Ending a deadlock by having ranks go on that wait only by choice, as the checker's sends do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..._base.rows import Row
from ..operations import Operation
from ..peers import Peer, PeerId
from ..rank import Rank
from .tables import tabulate


def _leaves(rank: Rank) -> Iterator[Operation]:
    for wait in rank.blocked.all() if rank.settings.check else ():
        yield from (leaf for leaf in wait.operation.leaves() if leaf.gives_way)


def awaited_by_choice(rank: Rank) -> frozenset[PeerId]:
    """Return the ranks that this one waits for in operations that give way. Hold the lock."""
    return frozenset(choice[0].id for leaf in _leaves(rank) for choice in leaf.needs())


def ask(rank: Rank, knot: Mapping[Peer, frozenset[PeerId]], rows: Mapping[Peer, Row]) -> bool:
    """Have some ranks of a deadlock go on, given each one's `awaited_by_choice`, if any can."""
    willing = {peer.id for peer, awaited in knot.items() if awaited}
    if not willing:
        return False
    # A wait for a rank that is itself about to go on may end well, so the others go first.
    everyone = {peer.id for peer in knot}
    awaited = set[PeerId]().union(*knot.values())
    chosen = (awaited & everyone) - willing or awaited & everyone or awaited
    table = tabulate(rank.peers, rows)
    with rank.lock:
        for peer, own in knot.items():
            if own & chosen:
                rank.control.urge(peer, "give way", own & chosen, table)
    return True


def on_asked(rank: Rank, sender: Peer, chosen: frozenset[PeerId], table: str) -> None:
    """Stop waiting for some ranks. Hold the lock."""
    for leaf in list(_leaves(rank)):
        if any(choice[0].id in chosen for choice in leaf.needs()):
            leaf.give_way(table)
    rank.progress.wake()
