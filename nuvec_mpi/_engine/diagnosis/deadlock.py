"""Looking for deadlocks, and ending the calls that are in one."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from functools import partial
from time import monotonic

from ..._base.errors import DeadlockError, Fault
from ..._base.rows import Row, few
from ..._base.startup import NamedTuple
from ..failure.collectives import latest_failures
from ..operations import Operation
from ..peers import Peer, PeerId
from ..rank import Rank
from ..signature import Signature, Topic
from ..transfers import open_calls
from . import giving_way, tree, waitgraph
from .hints import HINTS, hints_for
from .inquiries import Inquiries
from .leader import Leader, Subject
from .lost_peers import error_for
from .mismatch import Mismatches
from .report import open_leaves, report_of
from .stuck import stuck_state, ways_of
from .surveys import Question, Surveys
from .tables import sentences, tabulate
from .verdicts import condemn, opening
from .waitgraph import Stuck, Ways


class _Collective(NamedTuple):
    """A collective that a rank is blocked in."""

    topic: Topic
    signature: Signature
    needs: tuple[PeerId, ...]


class _Outline(NamedTuple):
    """What a rank waits for. Ranks that wait alike have the same, so that their answers merge."""

    ways: Ways | None
    collectives: tuple[_Collective, ...]


class _Evidence(NamedTuple):
    """What a stuck rank adds to the proof, and to the report."""

    stuck: Stuck
    row: Row
    hints: tuple[str, ...]
    #: A wildcard receive of this rank could have been matched by a rank that has died.
    lost_peer: bool
    #: The ranks that it waits for only by choice.
    optional: frozenset[PeerId] = frozenset()
    #: Its open collectives, and the latest that it knows to have failed.
    open: tuple[Topic, ...] = ()
    failed: tuple[Topic, ...] = ()


class _Awaiting(Question[_Outline]):
    """Whom do you wait for? That is all that most inquiries ask."""

    def answer(self, rank: Rank) -> _Outline:
        waits = rank.blocked.all()
        if any(tree.is_crowd(wait.choices) and wait.needs() != wait.choices for wait in waits):
            return _Outline(None, ())  # it is getting on, and will speak up if that ends
        rank.blocked.searched_at = monotonic()
        collectives = [
            _Collective(call.topic, call.signature, tuple({each[0].id for each in call.needs()}))
            for wait in waits
            for call in wait.calls()[:1]
        ]
        return _Outline(ways_of(rank), tuple(collectives))


class _Called(Question[tuple[Signature | None, ...]]):
    """What did you call in these collectives?"""

    def __init__(self, topics: list[Topic]) -> None:
        self.topics = topics

    def answer(self, rank: Rank) -> tuple[Signature | None, ...]:
        called = {topic: made for topic, (made, _) in rank.contexts.recent_collectives().items()}
        contexts = filter(None, map(rank.contexts.get, {topic[0] for topic in self.topics}))
        called |= {call.topic: call.signature for each in contexts for call in open_calls(each)}
        return tuple(map(called.get, self.topics))


class _Stuck(Question[_Evidence | None]):
    """Are you stuck, and what has passed between you and the others?"""

    def answer(self, rank: Rank) -> _Evidence | None:
        if (stuck := stuck_state(rank)) is None:
            return None
        leaves = open_leaves(rank)
        choices = [choice for leaf in leaves for choice in leaf.needs()]
        awaited = {peer for choice in choices for peer in choice}
        either = all(len(choice) > 1 for choice in choices)
        whom = "any rank" if either else rank.peers.name_all(awaited)
        hints = [hint for leaf in leaves[:HINTS] for hint in hints_for(rank, leaf)]
        ended = {peer: news.text for peer, news in rank.exits.known.items() if peer in awaited}
        return _Evidence(
            stuck,
            report_of(rank).where._replace(note=f", for {whom}"),
            (*hints, *sentences(rank.peers, ended)[:HINTS]),
            bool(rank.exits.dead(awaited)),
            giving_way.awaited_by_choice(rank),
            tuple(call.topic for context in rank.contexts for call in open_calls(context)),
            latest_failures(rank),
        )


class Deadlocks(Inquiries):
    """One rank's part in the search for deadlocks. Methods that are not steps need the lock."""

    def __init__(self, surveys: Surveys, leader: Leader, mismatches: Mismatches) -> None:
        super().__init__(surveys)
        self._leader = leader
        self._mismatches = mismatches
        rank = self._rank
        #: Whether the next inquiry may be handed on.
        self._may_delegate = False
        leader.handlers["deadlock"] = self._on_referred
        rank.control.handlers["search"] = self._on_delegated
        rank.control.handlers["disagrees"] = self._on_disagreement
        rank.control.handlers["give way"] = partial(giving_way.on_asked, rank)
        rank.control.handlers["deadlock"] = partial(_on_deadlock, rank)

    def suspect(self) -> None:
        """Have this rank's waits looked into."""
        self._leader.refer(("deadlock",))

    def _on_referred(self, subject: Subject, peers: set[Peer]) -> None:
        self._may_delegate = True
        self._take_up(peers)

    def _on_delegated(self, sender: Peer, runs: tree.Runs) -> None:
        self._take_up(tree.unpack(self._rank.peers, runs))

    def _inquire(self, starts: set[Peer]) -> Generator[Operation, None, bool]:
        """End the waits that can never end by themselves. Return whether there were any."""
        rank = self._rank
        with rank.lock:
            may_delegate, self._may_delegate = self._may_delegate, False
        outlines, suspects = yield from self._search(starts, _Awaiting(), lambda each: each.ways)
        with rank.lock:
            self._follow_up(outlines, may_delegate)
        disagreeing = yield from self._compare_calls(outlines)
        proof, evidence = waitgraph.prove(suspects - disagreeing), dict[PeerId, _Evidence]()
        try:
            asked = next(proof)
            while True:
                heard = yield from self._ask(asked, _Stuck())
                evidence = {id_: each for id_, each in heard.items() if each}
                for id_ in self._spread_failures(evidence):
                    del evidence[id_]
                asked = proof.send({id_: each.stuck for id_, each in evidence.items()})
        except StopIteration as end:
            for knot in waitgraph.knots(end.value):
                _pass_verdict(rank, {rank.peers.by_id[id_]: evidence[id_] for id_ in knot})
            return bool(end.value or disagreeing)

    def _spread_failures(self, evidence: Mapping[PeerId, _Evidence]) -> list[PeerId]:
        """Return the ranks that have yet to hear that their collective has failed, and will now.

        That news may have gone by way of another rank, so the counts of frames don't show it.
        """
        rank = self._rank
        knows = {topic: id_ for id_, each in evidence.items() for topic in each.failed}
        with rank.lock:
            for topic in knows.keys() & {
                topic for each in evidence.values() for topic in each.open
            }:
                rank.control.urge(rank.peers.by_id[knows[topic]], "repeat failure", *topic)
        return [id_ for id_, each in evidence.items() if knows.keys() & each.open]

    def _follow_up(self, outlines: Mapping[PeerId, _Outline], may_delegate: bool) -> None:
        """Tell waiters which of their ranks have ended. Leave strangers to one that knows them."""
        rank, peers = self._rank, self._rank.peers.by_id
        groups: dict[_Outline, list[Peer]] = {}
        for id_, outline in outlines.items():
            groups.setdefault(outline, []).append(peers[id_])
        delegated: dict[frozenset[PeerId], list[Peer]] = {}
        for outline, group in groups.items():
            awaited = waitgraph.awaited_by(outline.ways or ())
            awaited.update(*(call.needs for call in outline.collectives))
            self._tell_of_exits(group, awaited)
            if may_delegate and (strangers := frozenset(awaited.difference(peers))):
                ours = [peer for peer in group if peer.card.job == rank.me.card.job]
                delegated.setdefault(strangers, []).extend(ours)
        for group in filter(None, delegated.values()):
            rank.control.urge(group[0], "search", tree.pack(group))

    def _compare_calls(
        self, outlines: Mapping[PeerId, _Outline]
    ) -> Generator[Operation, None, set[PeerId]]:
        """Find ranks that wait in different collectives, which no frame may show. Return them."""
        rank = self._rank
        waits = [(id_, call) for id_, each in outlines.items() for call in each.collectives]
        called = {(id_, call.topic): call.signature for id_, call in waits}
        awaited = {(peer, call.topic) for _, call in waits for peer in call.needs}
        if unknown := awaited - called.keys():
            topics = list({topic for _, topic in unknown})
            answers = yield from self._ask({peer for peer, _ in unknown}, _Called(topics))
            for id_, signatures in answers.items():
                pairs = zip(topics, signatures, strict=True)
                called |= {(id_, topic): theirs for topic, theirs in pairs if theirs}
        found: set[Topic] = set()
        for id_, call in waits:
            for peer in call.needs:
                theirs = called.get((peer, call.topic))
                if theirs and theirs[:2] != call.signature[:2] and call.topic not in found:
                    found.add(call.topic)
                    with rank.lock:
                        waiter = rank.peers.by_id[id_]
                        rank.control.urge(waiter, "disagrees", call.topic, peer, theirs)
        return {id_ for id_, call in waits if call.topic in found}

    def _on_disagreement(self, sender: Peer, topic: Topic, peer: PeerId, theirs: Signature) -> None:
        rank = self._rank
        for wait in rank.blocked.all():
            for call in wait.calls():
                if call.topic == topic and not wait.is_over():
                    self._mismatches.investigate(call, {rank.peers.by_id[peer]: theirs})


def _pass_verdict(rank: Rank, knot: dict[Peer, _Evidence]) -> None:
    by_rank = sorted(knot.items(), key=lambda entry: entry[0].id)
    rows = {peer: each.row for peer, each in knot.items()}
    if giving_way.ask(rank, {peer: each.optional for peer, each in knot.items()}, rows):
        return
    if len(knot) == 1:
        headline = f"{rank.peers.name_all(knot)} waits for something that no rank can still do"
    else:
        headline = f"{rank.peers.name_all(knot)} wait for each other"
    hints = few(hint for _, each in by_rank for hint in each.hints)
    advice = "Check the order of the calls, and their sources and tags."
    error = DeadlockError(
        "\n".join([headline, tabulate(rank.peers, rows), *hints, advice]),
        [peer.card.rank for peer in knot],
    )
    # If a death is the cause, only those that the dead rank could have released fail.
    left_behind = [peer for peer, each in knot.items() if each.lost_peer]
    waits = {peer.id: knot[peer].stuck.waits for peer in left_behind or knot}
    with rank.lock:
        for peer_id in waits:
            rank.control.urge(rank.peers.by_id[peer_id], "deadlock", waits, error)


def _on_deadlock(
    rank: Rank, sender: Peer, waits: dict[PeerId, tuple[int, ...]], error: Fault
) -> None:
    """End the waits that were proven hopeless, if they still go on."""
    mine = [wait for wait in rank.blocked.all() if wait.number in waits[rank.me.id]]
    mine = [wait for wait in mine if not wait.is_over()]
    if mine:
        # Before whatever we do next reaches the others, which would let them off.
        for peer in list(rank.progress.links):
            if peer.id in waits and peer is not sender:
                rank.control.tell(peer, "deadlock", waits, error)
    for wait in mine:
        leaves = list(wait.operation.leaves())
        for leaf in leaves:
            dead = rank.exits.dead(peer for choice in leaf.needs() for peer in choice)
            if dead:
                condemn(rank, wait, error_for(rank, leaf, dead))
        condemn(rank, wait, DeadlockError(f"{opening(wait, leaves)}: {error}", error.ranks))
