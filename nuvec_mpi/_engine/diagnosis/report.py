"""What a rank answers when another asks where it is. Hold the lock."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from itertools import islice
from types import FrameType
from typing import NamedTuple

from .. import sites
from ..failure.collectives import trail_of
from ..peers import PeerId
from ..rank import Rank
from ..signature import Signature, Topic
from ..transfers import open_call
from .hints import HINTS, hints_for
from .stuck import stuck_state
from .tables import sentences
from .waitgraph import SAMPLE, Stuck


class Report(NamedTuple):
    """Where a rank is."""

    where: str
    #: The ranks that its blocked calls need, if it has nothing else to do; or has just needed.
    blocked_on: tuple[PeerId, ...] = ()
    #: Only if every thread is blocked in MPI: then, whom they wait for and what nearly matches.
    stuck: Stuck | None = None
    awaited: str = ""
    hints: tuple[str, ...] = ()
    #: A wildcard receive of this rank could have been matched by a rank that has died.
    lost_peer: bool = False
    #: Whether it has reached the topic's collective; if it is known, what it called and where.
    arrived: bool = False
    signature: Signature | None = None
    site: sites.Site = ()


def report_of(rank: Rank, topic: Topic | None = None) -> Report:
    """Describe this rank."""
    stacks, blocked = sys._current_frames(), rank.blocked
    operations = [wait.operation for wait in blocked.all()]
    leaves = [leaf for operation in operations for leaf in islice(operation.leaves(), SAMPLE)]
    choices = [choice for leaf in leaves for choice in leaf.needs()]
    report = Report(_where(rank, stacks))
    if blocked.home in blocked.by_thread:
        needed = {choice[0].id for choice in choices if len(choice) == 1}
        report = report._replace(blocked_on=tuple(needed))
    elif blocked.held_up_by:
        report = report._replace(
            where=f"{report.where}, after a timeout",
            blocked_on=tuple(peer.id for peer in blocked.held_up_by),
        )
    if stuck := stuck_state(rank, stacks):
        awaited = {peer for choice in choices for peer in choice}
        either = all(len(choice) > 1 for choice in choices)
        hints = [hint for leaf in leaves[:HINTS] for hint in hints_for(rank, leaf)]
        ended = {peer: news.text for peer, news in rank.exits.known.items() if peer in awaited}
        report = report._replace(
            stuck=stuck,
            awaited="any rank" if either else rank.peers.name_all(awaited),
            hints=(*hints, *sentences(rank.peers, ended)[:HINTS]),
            lost_peer=bool(rank.exits.dead(awaited)),
        )
    return report if topic is None else _with_topic(rank, report, topic)


def _with_topic(rank: Rank, report: Report, topic: Topic) -> Report:
    context = rank.contexts.get(topic[0])
    begun = context is not None and context.next_seq > topic[1]
    call = open_call(context, topic[1]) if context else None
    if call is None:
        signature, site = recall(rank, topic)
        return report._replace(arrived=begun or bool(signature), signature=signature, site=site)
    site = sites.site_of(trail_of(call))
    return report._replace(arrived=True, signature=call.signature, site=site)


def recall(rank: Rank, topic: Topic) -> tuple[Signature | None, sites.Site]:
    """Return the signature and line of a collective that has ended, if they were kept."""
    signature, trail = rank.contexts.recent_collectives().get(topic, (None, ()))
    return signature, sites.site_of(trail)


def recall_all(rank: Rank) -> dict[Topic, tuple[Signature, sites.Site]]:
    """Return all that `recall` could tell, for when this rank is no longer there to ask."""
    recent = rank.contexts.recent_collectives()
    site_of = {trail: sites.site_of(trail) for trail in {trail for _, trail in recent.values()}}
    return {topic: (made, site_of[trail]) for topic, (made, trail) in recent.items()}


def _where(rank: Rank, stacks: Mapping[int, FrameType]) -> str:
    waits, home = dict(rank.blocked.by_thread), rank.blocked.home
    places = [f"waiting in {wait.name} at {wait.site}" for wait in waits.values()]
    if home not in waits and home in stacks:
        name, outside = sites.caller(stacks[home])
        if name:
            places.insert(0, f"waiting in {name} at {sites.place(outside)}")
        else:
            places.insert(0, f"running at {sites.running_at(stacks[home])}")
    return ", and ".join(dict.fromkeys(places)) or "running"
