"""What a rank answers when another asks where it is."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

from .._base.constants import ANY_TAG
from .._base.wording import name_ranks, table
from .._protocol.frames import CONTEXT, TAG
from .._protocol.operations import AnyOf, Operation, Receive
from .._protocol.peer import Peer
from .._protocol.waitgraph import Stuck, Way
from . import sites
from .progress import standby_threads
from .signature import Signature

if TYPE_CHECKING:
    from .engine import Engine

#: One collective: a context's id and a sequence number.
Topic = tuple[int, int]
#: A collective that has ended: its topic, signature and line.
Record = tuple[int, int, Signature, str]

_HINTS = 3


class Report(NamedTuple):
    """Where a rank is."""

    where: str
    #: Only if every thread is blocked in MPI: then, whom they wait for and what nearly matches.
    stuck: Stuck | None = None
    awaited: str = ""
    hints: tuple[str, ...] = ()
    #: A wildcard receive of this rank could have been matched by a rank that has died.
    bereaved: bool = False
    #: Whether it has reached the topic's collective; if it is known, what it called and where.
    arrived: bool = False
    signature: Signature | None = None
    site: str = ""


def report_of(engine: Engine, topic: Topic | None = None) -> Report:
    """Describe this rank. Hold the lock."""
    stacks = sys._current_frames()
    report = Report(_where(engine, stacks))
    if is_stuck(engine, stacks):
        leaves = [leaf for wait in engine.waits.values() for leaf in wait.operation.leaves()]
        choices = [choice for leaf in leaves for choice in leaf.needs()]
        awaited = {peer for choice in choices for peer in choice}
        either = all(len(choice) > 1 for choice in choices)
        report = report._replace(
            stuck=_stuck(engine),
            awaited="any rank" if either else name_peers(engine, awaited),
            hints=tuple(hint for leaf in leaves[:_HINTS] for hint in near_misses(engine, leaf)),
            bereaved=bool(engine.fates.dead(awaited)),
        )
    if topic is None:
        return report
    context = engine.contexts.get(topic[0] + 1)
    call = context.active.get(topic[1]) if context else None
    if call is None:
        signature, site = recall(engine.history, topic)
        arrived = signature is not None or (context is not None and context.next_seq > topic[1])
        return report._replace(arrived=arrived, signature=signature, site=site)
    site = call.site
    if not site and call.thread in stacks:
        site = sites.place(sites.caller(_outermost_call(stacks[call.thread]))[1])
    return report._replace(arrived=True, signature=call.signature, site=site)


def _outermost_call(frame: FrameType) -> FrameType:
    """Skip what the standard library does for us, down to one of our own frames."""
    while not sites.caller(frame)[0] and frame.f_back is not None:
        frame = frame.f_back
    return frame


def recall(history: Iterable[Record], topic: Topic) -> tuple[Signature | None, str]:
    """Return the signature and line of a collective that has ended, if they were kept."""
    return next((record[2:] for record in history if record[:2] == topic), (None, ""))


def _where(engine: Engine, stacks: Mapping[int, FrameType]) -> str:
    places = [f"waiting in {wait.name} at {wait.site}" for wait in engine.waits.values()]
    if engine.home not in engine.waits and engine.home in stacks:
        frame = stacks[engine.home]
        name, outside = sites.caller(frame)
        if name:
            places.insert(0, f"waiting in {name} at {sites.place(outside)}")
        else:
            places.insert(0, f"running at {sites.running_at(frame)}")
    return ", and ".join(dict.fromkeys(places)) or "running"


def is_stuck(engine: Engine, stacks: Mapping[int, FrameType]) -> bool:
    """Return whether only another rank could get this one going again."""
    return (
        bool(engine.waits)
        and stacks.keys() - standby_threads <= engine.waits.keys()
        and not any(wait.is_over() for wait in engine.waits.values())
        and not engine.fates.unsettled()
        and all(_ways(engine))
    )


def _ways(engine: Engine) -> Iterator[Way]:
    """Yield what would let a thread, or a collective in the background, take its next step."""
    starts: list[Operation] = []
    for wait in engine.waits.values():
        operation = wait.operation
        starts += operation.operations if isinstance(operation, AnyOf) else [operation]
    starts += [call for context in engine.contexts.values() for call in context.active.values()]
    for start in starts:
        needs = [leaf.needs() for leaf in start.leaves()]
        if not all(needs):
            yield []  # it will finish by itself
        else:
            choices = {tuple(choice) for leaf in needs for choice in leaf}
            yield sorted(
                [peer.id for peer in choice if not engine.fates.is_silenced(peer)]
                for choice in choices
            )


def _stuck(engine: Engine) -> Stuck:
    peers = engine.peers.values()
    return Stuck(
        tuple(sorted(wait.number for wait in engine.waits.values())),
        list(_ways(engine)),
        {peer.id: (peer.sent, peer.received) for peer in peers if peer.sent or peer.received},
    )


def near_misses(engine: Engine, leaf: Operation) -> list[str]:
    """Describe queued messages that differ from a receive only in source, tag or communicator."""
    if not isinstance(leaf, Receive):
        return []
    hints = []
    for context_id in engine.matcher.arrivals:
        context = engine.contexts.get(context_id + 1)
        for envelope in islice(engine.matcher.envelopes(context_id), 1000 if context else 0):
            tag = envelope.header[TAG]
            same = (
                envelope.header[CONTEXT] == leaf.context,
                leaf.peer in (envelope.peer, None),
                leaf.tag in (tag, ANY_TAG),
            )
            if context is not None and sum(same) == 2:
                wanted = "any tag" if leaf.tag == ANY_TAG else f"tag {leaf.tag}"
                hints.append(
                    f"{engine.name_of(engine.me)} waits for {wanted}, and has an unreceived "
                    f"message from {engine.name_of(envelope.peer)} with tag {tag} "
                    f"on {context.label}"
                )
    return list(dict.fromkeys(hints))[:_HINTS]


def name_peers(engine: Engine, peers: Iterable[Peer]) -> str:
    """Return "ranks 0-1, 3", setting ranks of other jobs apart."""
    peers = list(peers)
    own = [peer.card.rank for peer in peers if peer.card.job == engine.me.card.job]
    other = [peer.card.rank for peer in peers if peer.card.job != engine.me.card.job]
    names = [name_ranks(own)] if own else []
    return " and ".join(names + ([f"{name_ranks(other)} of another job"] if other else []))


def tabulate(engine: Engine, texts: Mapping[Peer, str]) -> str:
    """Return a table of what ranks do, with those that do the same on one line."""
    groups: dict[str, list[Peer]] = {}
    for peer in sorted(texts, key=lambda peer: peer.id):
        groups.setdefault(texts[peer], []).append(peer)
    return table((name_peers(engine, peers), text) for text, peers in groups.items())
