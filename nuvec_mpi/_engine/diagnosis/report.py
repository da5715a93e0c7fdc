"""What a rank answers when another asks where it is. Hold the lock."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import islice
from types import FrameType

from ..._base.rows import Row
from ..._base.stacks import Stack, stack_at, stack_of, thread_frames
from ..._base.startup import NamedTuple
from .. import sites
from ..failure.collectives import trail_of
from ..operations import Operation
from ..peers import Peer, PeerId
from ..rank import Rank
from ..signature import Signature, Topic
from ..transfers import open_call
from .surveys import Question
from .waitgraph import SAMPLE


class Report(NamedTuple):
    """Where a rank is."""

    where: Row
    #: The ranks that its blocked calls need, if it has nothing else to do; or has just needed.
    blocked_on: tuple[PeerId, ...] = ()
    #: Whether it has reached the topic's collective; if it is known, what it called and where.
    arrived: bool = False
    signature: Signature | None = None
    site: Stack = ()


class Where(Question[Report]):
    """Where are you? And given a topic: what did you call there?"""

    def __init__(self, topic: Topic | None = None) -> None:
        self.topic = topic

    def answer(self, rank: Rank) -> Report:
        report = report_of(rank)
        return report if self.topic is None else _with_topic(rank, report, self.topic)

    def concerns(self, rank: Rank) -> Iterable[Peer]:
        context = rank.contexts.get(self.topic[0]) if self.topic else None
        return context.members if context else ()


def open_leaves(rank: Rank) -> list[Operation]:
    """Return what the blocked calls wait for, or a sample of it."""
    return [leaf for wait in rank.blocked.all() for leaf in islice(wait.operation.leaves(), SAMPLE)]


def report_of(rank: Rank) -> Report:
    """Describe this rank."""
    where, blocked = _where(rank, thread_frames()), rank.blocked
    if blocked.home in blocked.threads():
        choices = [choice for leaf in open_leaves(rank) for choice in leaf.needs()]
        return Report(where, tuple(sorted({each[0].id for each in choices if len(each) == 1})))
    if missing := blocked.not_joined():
        return Report(Row("starting MPI"), tuple(peer.id for peer in missing))
    if blocked.held_up_by:
        where = where._replace(text=f"{where.text}, after a timeout")
        return Report(where, tuple(peer.id for peer in blocked.held_up_by))
    return Report(where)


def _with_topic(rank: Rank, report: Report, topic: Topic) -> Report:
    context = rank.contexts.get(topic[0])
    begun = context is not None and context.next_seq > topic[1]
    call = open_call(context, topic[1]) if context else None
    if call is None:
        signature, site = recall(rank, topic)
        return report._replace(arrived=begun or bool(signature), signature=signature, site=site)
    site = stack_at(trail_of(call))
    return report._replace(arrived=True, signature=call.signature, site=site)


def recall(rank: Rank, topic: Topic) -> tuple[Signature | None, Stack]:
    """Return the signature and line of a collective that has ended, if they were kept."""
    signature, trail = rank.contexts.recent_collectives().get(topic, (None, ()))
    return signature, stack_at(trail)


def recall_all(rank: Rank) -> dict[Topic, tuple[Signature, Stack]]:
    """Return all that `recall` could tell, for when this rank is no longer there to ask."""
    recent = rank.contexts.recent_collectives()
    site_of = {trail: stack_at(trail) for trail in {trail for _, trail in recent.values()}}
    return {topic: (made, site_of[trail]) for topic, (made, trail) in recent.items()}


def _where(rank: Rank, frames: Mapping[int, FrameType]) -> Row:
    waits, home = rank.blocked.threads(), rank.blocked.home
    doing = {thread: [call.row for call in calls[:SAMPLE]] for thread, calls in waits.items()}
    doing |= {thread: [poll.row] for thread, poll in dict(rank.polls.waiting).items()}
    rows = [row for each in sorted(doing, key=lambda each: each != home) for row in doing[each]]
    if home not in doing and home in frames:
        name, stack = sites.caller(frames[home])[0], stack_of(frames[home])
        rows.insert(0, Row.at(f"waiting in {name}", stack) if name else Row.running(stack))
    first, *others = dict.fromkeys(rows or [Row("running")])
    return first._replace(also=tuple(others))
