"""Looking for a deadlock around a blocked call, and ending the calls that are in one."""

from __future__ import annotations

from ..._base.errors import DeadlockError, Fault
from ..blocked import BlockedCall
from ..peers import Peer, PeerId
from ..rank import Rank
from ..task import TaskSteps
from . import waitgraph
from .lost_peers import error_for
from .mismatch import Mismatches
from .report import Report
from .surveys import Surveys
from .tables import tabulate
from .verdicts import condemn, opening


def probe(surveys: Surveys, mismatches: Mismatches, wait: BlockedCall) -> TaskSteps:
    """Ask the ranks that a wait depends on, and end it if it can never end by itself."""
    rank, peers = surveys.rank, surveys.rank.peers.by_id
    # Ranks in different collectives may both wait, with no frame to show it.
    for call in wait.calls()[:1]:
        yield (survey := surveys.ask({choice[0] for choice in call.needs()}, call.topic))
        for peer, report in survey.answers.items():
            theirs = report.signature
            if theirs and theirs[:2] != call.signature[:2] and not wait.is_over():
                with rank.lock:
                    mismatches.investigate(call, {peer: theirs})
                return
    proof, reports = waitgraph.prove(rank.me.id), {}
    try:
        asked = next(proof)
        while not wait.is_over():
            yield (survey := surveys.ask(filter(None, map(peers.get, asked))))
            reports.update(survey.answers)
            answers = {peer.id: report.stuck for peer, report in survey.answers.items()}
            asked = proof.send({id_: s for id_, s in answers.items() if s and id_ in asked})
    except StopIteration as proven:
        if proven.value:
            _pass_verdict(rank, {peers[id_]: reports[peers[id_]] for id_ in proven.value})


def _pass_verdict(rank: Rank, knot: dict[Peer, Report]) -> None:
    by_rank = sorted(knot.items(), key=lambda entry: entry[0].id)
    rows = {peer: f"{report.where}, for {report.awaited}" for peer, report in knot.items()}
    if len(knot) == 1:
        headline = f"{rank.peers.name_all(knot)} waits for something that no rank can still do"
    else:
        headline = f"{rank.peers.name_all(knot)} wait for each other"
    hints = dict.fromkeys(hint for _, report in by_rank for hint in report.hints)
    advice = "Check the order of the calls, and their sources and tags."
    error = DeadlockError(
        "\n".join([headline, tabulate(rank.peers, rows), *hints, advice]),
        [peer.card.rank for peer in knot],
    )
    # If a death is the cause, only those that the dead rank could have released fail.
    left_behind = [peer for peer, report in knot.items() if report.lost_peer]
    waits = {peer.id: stuck.waits for peer in left_behind or knot if (stuck := knot[peer].stuck)}
    with rank.lock:
        for peer_id in waits:
            rank.control.tell(rank.peers.by_id[peer_id], "deadlock", waits, error)


def on_deadlock(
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
