"""Whether only another rank could get this one going again. Hold the lock."""

from __future__ import annotations

from collections.abc import Mapping
from types import FrameType

from .. import sites
from ..blocked import blocked_in
from ..peers import PeerId
from ..progress import standby_threads
from ..rank import Rank
from ..transfers import open_calls
from .waitgraph import Stuck, ways_out


def stuck_state(rank: Rank, stacks: Mapping[int, FrameType]) -> Stuck | None:
    """Return what this rank waits for, if it can do nothing else.

    Other threads move bytes meanwhile. So the counts are taken first, and they stand only if
    nothing has changed by the end.
    """
    waits, progress = rank.blocked.all(), rank.progress
    if not waits or rank.exits.unsettled():
        return None
    other_ranks = _ranks_of_other_threads(rank, stacks)
    if other_ranks is None:
        return None
    changes = progress.core.changes
    known = [peer for peer in rank.peers.by_id.values() if peer is not rank.me]
    traffic = {peer: progress.traffic(peer) for peer in known}
    if any(each.arriving for each in traffic.values()) or any(wait.is_over() for wait in waits):
        return None
    awaited = [wait.operation for wait in waits]
    awaited += [call for context in rank.contexts for call in open_calls(context)]
    ways = list(ways_out(awaited, lambda peer: not rank.exits.is_silenced(peer)))
    if not all(ways) or progress.core.has_events or progress.core.changes != changes:
        return None
    return Stuck(
        tuple(sorted(wait.number for wait in waits)),
        [*ways, *([[other]] for other in sorted(other_ranks))],
        {peer.id: (each.sent, each.received) for peer, each in traffic.items() if any(each[:2])},
    )


def _ranks_of_other_threads(rank: Rank, stacks: Mapping[int, FrameType]) -> set[PeerId] | None:
    """Return the ranks that our process's other threads wait as, or None if a thread runs.

    Any thread may use any communicator, so whatever releases such a rank may release us.
    """
    found = set()
    threads = stacks.keys() - standby_threads - set(rank.blocked.by_thread)
    chores = {thread for thread in threads if sites.does_chores(stacks[thread])}
    active = stacks.keys() - chores
    for thread in threads - chores:
        other = blocked_in.get(thread)
        if other is not None and other is not rank.me and other.id in rank.peers.by_id:
            found.add(other.id)
        elif active.isdisjoint(sites.joined_by(stacks[thread])):
            return None
    return found
