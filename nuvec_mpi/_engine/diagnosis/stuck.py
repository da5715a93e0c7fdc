"""Whether only another rank could get this one going again. Hold the lock."""

from __future__ import annotations

from ..._base.stacks import thread_frames
from ..blocked import BlockedCall, blocked_in
from ..peers import PeerId
from ..progress import standby_threads
from ..rank import Rank
from ..threads import Role, has_unstarted_tasks, joined_by, role_of
from ..transfers import open_calls
from .waitgraph import Stuck, Ways, ways_out


def is_idle(rank: Rank) -> bool:
    """Return whether this rank may be stuck, as far as that is quick to tell."""
    if rank.exits.unsettled() or _ranks_of_other_threads(rank) is None:
        return False
    state_of = rank.progress.core.peer_state
    return not any(state_of(peer.number)[-1] for peer in rank.progress.links)  # nothing arrives


def ways_of(rank: Rank) -> Ways | None:
    """Return what could get this rank going, or None if it needs nobody. This proves nothing."""
    waits, other_ranks = rank.blocked.all(), _ranks_of_other_threads(rank)
    if not waits or other_ranks is None or (ways := ways_through(rank, waits)) is None:
        return None
    return (*ways, *(((other,),) for other in sorted(other_ranks)))


def ways_through(rank: Rank, waits: list[BlockedCall]) -> Ways | None:
    """Return what could move some waits or any collective on, or None if one needs nobody."""
    if any(wait.is_over() for wait in waits):
        return None
    awaited = [wait.operation for wait in waits]
    awaited += [call for context in rank.contexts for call in open_calls(context)]
    awaited += [task for context in rank.contexts for task in context.tasks if not task.done]
    idle = rank.blocked.idle_peers
    ways = tuple(ways_out(awaited, lambda peer: not (peer in idle or rank.exits.is_silenced(peer))))
    return ways if all(ways) else None


def stuck_state(rank: Rank) -> Stuck | None:
    """Return what this rank waits for, if it can do nothing else.

    Other threads move bytes meanwhile. So the counts are taken first, and they stand only if
    nothing has changed by the end.
    """
    waits, core = rank.blocked.all(), rank.progress.core
    changes = core.changes
    known = [peer for peer in rank.peers.by_id.values() if peer is not rank.me]
    traffic = {peer: rank.progress.traffic(peer) for peer in known}
    if rank.exits.unsettled() or any(each.arriving for each in traffic.values()):
        return None
    # In this order: a task that has left its queue since shows on its worker's stack.
    ways = None if has_unstarted_tasks() else ways_of(rank)
    if ways is None:
        return None
    if core.has_events or core.changes != changes or waits != rank.blocked.all():
        return None
    counts = [
        (peer.id, each.sent, each.received) for peer, each in traffic.items() if any(each[:2])
    ]
    return Stuck(tuple(sorted(wait.number for wait in waits)), ways, tuple(counts))


def _ranks_of_other_threads(rank: Rank) -> set[PeerId] | None:
    """Return the ranks that our process's other threads wait as, or None if a thread runs.

    Any thread may use any communicator, so whatever releases such a rank may release us.
    """
    found, stacks = set(), thread_frames()
    threads = stacks.keys() - standby_threads - set(rank.blocked.by_thread)
    idle = {thread for thread in threads if role_of(stacks[thread]) is Role.IDLE}
    active = stacks.keys() - idle
    for thread in threads - idle:
        other = blocked_in.get(thread)
        if other is not None and other is not rank.me and other.id in rank.peers.by_id:
            found.add(other.id)
        elif active.isdisjoint(joined_by(stacks[thread])):
            return None
    return found
