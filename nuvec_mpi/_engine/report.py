"""What a rank answers when another asks where it is."""

from __future__ import annotations

import sys
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import islice
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

from .._base.constants import ANY_TAG
from .._base.wording import name_ranks, table
from .._protocol.frames import CALL, CONTEXT, EAGER_LIMIT, TAG, WINDOW
from .._protocol.operations import Envelope, Operation, Receive, Send
from .._protocol.peer import Peer, PeerId
from .._protocol.waitgraph import SAMPLE, Stuck, Way, counts_of, ways_out
from . import sites
from .progress import standby_threads
from .signature import Signature

if TYPE_CHECKING:
    from .engine import Engine

#: One collective: a context's id and a sequence number.
Topic = tuple[int, int]
#: A collective that has ended: its topic, signature and line, and its context's `members` and
#: `failed`. Not the context itself, which may hold a window's memory.
Record = tuple[int, int, Signature, sites.Trail, tuple[Peer, ...], Container[int]]

_HINTS = 3

#: The engine that each blocked thread of this process waits in.
blocked_in: dict[int, Engine] = {}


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
    bereaved: bool = False
    #: Whether it has reached the topic's collective; if it is known, what it called and where.
    arrived: bool = False
    signature: Signature | None = None
    site: sites.Site = ()


def report_of(engine: Engine, topic: Topic | None = None) -> Report:
    """Describe this rank. Hold the lock."""
    stacks = sys._current_frames()
    operations = [wait.operation for wait in engine.waits.values()]
    leaves = [leaf for operation in operations for leaf in islice(operation.leaves(), SAMPLE)]
    choices = [choice for leaf in leaves for choice in leaf.needs()]
    report = Report(_where(engine, stacks))
    if engine.home in engine.waits:
        needed = {choice[0].id for choice in choices if len(choice) == 1}
        report = report._replace(blocked_on=tuple(needed))
    elif engine.held_up_by:
        report = report._replace(
            where=f"{report.where}, after a timeout",
            blocked_on=tuple(peer.id for peer in engine.held_up_by),
        )
    if is_stuck(engine, stacks):
        awaited = {peer for choice in choices for peer in choice}
        either = all(len(choice) > 1 for choice in choices)
        hints = [hint for leaf in leaves[:_HINTS] for hint in hints_for(engine, leaf)]
        ended = {
            peer: fate.headline for peer, fate in engine.fates.known.items() if peer in awaited
        }
        report = report._replace(
            stuck=_stuck(engine, stacks),
            awaited="any rank" if either else name_peers(engine, awaited),
            hints=(*hints, *sentences(engine, ended)[:_HINTS]),
            bereaved=bool(engine.fates.dead(awaited)),
        )
    if topic is None:
        return report
    context = engine.contexts.get(topic[0] + 1)
    call = context.active.get(topic[1]) if context else None
    if call is None:
        signature, site = recall(engine, topic)
        arrived = signature is not None or (context is not None and context.next_seq > topic[1])
        return report._replace(arrived=arrived, signature=signature, site=site)
    trail = call.site
    if not trail and call.thread in stacks:
        trail = sites.trail(_outermost_call(stacks[call.thread]))
    return report._replace(arrived=True, signature=call.signature, site=sites.site_of(trail))


def _outermost_call(frame: FrameType) -> FrameType:
    """Skip what the standard library does for us, down to one of our own frames."""
    while not sites.caller(frame)[0] and frame.f_back is not None:
        frame = frame.f_back
    return frame


def recall(engine: Engine, topic: Topic) -> tuple[Signature | None, sites.Site]:
    """Return the signature and line of a collective that has ended, if they were kept."""
    for context_id, seq, signature, trail, _, _ in engine.history:
        if (context_id, seq) == topic:
            return signature, sites.site_of(trail)
    return None, ()


def memoirs(engine: Engine) -> dict[Topic, tuple[Signature, sites.Site]]:
    """Return all that `recall` could tell, for when this rank is no longer there to ask."""
    site_of = {trail: sites.site_of(trail) for trail in {record[3] for record in engine.history}}
    return {(id_, seq): (made, site_of[trail]) for id_, seq, made, trail, _, _ in engine.history}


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
        and _housemates(engine, stacks) is not None
        and not any(wait.is_over() for wait in engine.waits.values())
        and not engine.fates.unsettled()
        and all(_ways(engine))
    )


def _housemates(engine: Engine, stacks: Mapping[int, FrameType]) -> set[PeerId] | None:
    """Return the ranks that our process's other threads wait as, or None if a thread runs.

    Any thread may use any communicator, so whatever releases such a rank may release us.
    """
    found = set()
    threads = stacks.keys() - standby_threads - engine.waits.keys()
    chores = {thread for thread in threads if sites.does_chores(stacks[thread])}
    active = stacks.keys() - chores
    for thread in threads - chores:
        other = blocked_in.get(thread)
        if other is not None and other is not engine and other.me.id in engine.peers:
            found.add(other.me.id)
        elif active.isdisjoint(sites.joined_by(stacks[thread])):
            return None
    return found


def _ways(engine: Engine) -> Iterator[Way]:
    """Return what would let a thread, or a collective in the background, take its next step."""
    awaited = [wait.operation for wait in engine.waits.values()]
    awaited += [call for context in engine.contexts.values() for call in context.active.values()]
    return ways_out(awaited, lambda peer: not engine.fates.is_silenced(peer))


def _stuck(engine: Engine, stacks: Mapping[int, FrameType]) -> Stuck | None:
    housemates = _housemates(engine, stacks)
    if housemates is None:
        return None
    return Stuck(
        tuple(sorted(wait.number for wait in engine.waits.values())),
        [*_ways(engine), *([[rank]] for rank in sorted(housemates))],
        counts_of(engine.peers.values()),
    )


def near_misses(engine: Engine, receive: Receive) -> list[Envelope]:
    """Return queued messages that differ from a receive only in source, tag or communicator."""
    return [
        envelope
        for context_id in engine.matcher.arrivals
        if context_id + 1 in engine.contexts
        for envelope in islice(engine.matcher.envelopes(context_id), 1000)
        if (context_id == receive.context)
        + (receive.peer in (envelope.peer, None))
        + (receive.tag in (envelope.header[TAG], ANY_TAG))
        == 2
    ]


def hints_for(engine: Engine, leaf: Operation) -> list[str]:
    """Return sentences that may explain why a send or a receive does not finish."""
    me = engine.name_of(engine.me)
    if isinstance(leaf, Send) and leaf.number and not leaf.header[CALL]:
        nbytes = sum(map(len, leaf.parts))
        text = f"{me} sends {nbytes} bytes with tag {leaf.header[TAG]}, and waits for the receive"
        if nbytes > EAGER_LIMIT:
            return [f"{text}, as a send of more than {EAGER_LIMIT >> 10} KiB does"]
        if leaf.peer.credit < 2 * EAGER_LIMIT:
            return [f"{text}, since its unreceived messages fill the {WINDOW >> 20} MiB allowed"]
        return [text]
    if not isinstance(leaf, Receive):
        return []
    wanted = "any tag" if leaf.tag == ANY_TAG else f"tag {leaf.tag}"
    hints = (
        f"{me} waits for {wanted}, and has an unreceived message from "
        f"{engine.name_of(envelope.peer)} with tag {envelope.header[TAG]} "
        f"on {engine.contexts[envelope.header[CONTEXT] + 1].label}"
        for envelope in near_misses(engine, leaf)
    )
    return list(dict.fromkeys(hints))[:_HINTS]


def name_peers(engine: Engine, peers: Iterable[Peer]) -> str:
    """Return "ranks 0-1, 3", setting ranks of other jobs apart."""
    peers = list(peers)
    own = [peer.card.rank for peer in peers if peer.card.job == engine.me.card.job]
    other = [peer.card.rank for peer in peers if peer.card.job != engine.me.card.job]
    names = [name_ranks(own)] if own else []
    return " and ".join(names + ([f"{name_ranks(other)} of another job"] if other else []))


def _grouped(engine: Engine, texts: Mapping[Peer, str]) -> list[tuple[str, str]]:
    groups: dict[str, list[Peer]] = {}
    for peer in sorted(texts, key=lambda peer: peer.id):
        groups.setdefault(texts[peer], []).append(peer)
    return [(name_peers(engine, peers), text) for text, peers in groups.items()]


def tabulate(engine: Engine, texts: Mapping[Peer, str]) -> str:
    """Return a table of what ranks do, with those that do the same on one line."""
    return table(_grouped(engine, texts))


def sentences(engine: Engine, texts: Mapping[Peer, str]) -> list[str]:
    """Return the same as sentences: "ranks 1-2 exited with code 3"."""
    return [f"{who} {text}" for who, text in _grouped(engine, texts)]
