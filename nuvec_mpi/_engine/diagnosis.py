"""Why a wait is taking so long: a deadlock, another collective, or a rank that is late."""

from __future__ import annotations

import sys
from collections.abc import Generator
from typing import TYPE_CHECKING

from .._base.errors import DeadlockError, Fault, RankTimeoutError
from .._protocol import waitgraph
from .._protocol.operations import Operation
from .._protocol.peer import Peer, PeerId
from .report import Report, name_peers, near_misses, tabulate
from .task import Steps

if TYPE_CHECKING:
    from .engine import Engine
    from .waiting import Wait


def probe(wait: Wait) -> Steps:
    """Ask the ranks that a wait depends on, and end it if it can never end by itself."""
    engine = wait.engine
    with engine.lock:
        awaited = [(call, {choice[0] for choice in call.needs()}) for call in wait.calls()[:1]]
    # Ranks in different collectives may both wait, with no frame to show it.
    for call, peers in awaited:
        yield (survey := engine.control.survey(peers, (call.context.id, call.seq)))
        for peer, report in survey.answers.items():
            theirs = report.signature
            if theirs and theirs[:2] != call.signature[:2] and not wait.is_over():
                call.investigate({peer: theirs})
                return
    proof, reports = waitgraph.prove(engine.me.id), {}
    try:
        asked = next(proof)
        while not wait.is_over():
            yield (survey := engine.control.survey(filter(None, map(engine.peers.get, asked))))
            reports.update(survey.answers)
            answers = {peer.id: report.stuck for peer, report in survey.answers.items()}
            asked = proof.send({id_: s for id_, s in answers.items() if s and id_ in asked})
    except StopIteration as proven:
        if proven.value:
            _pass_verdict(
                engine, {engine.peers[id_]: reports[engine.peers[id_]] for id_ in proven.value}
            )


def _pass_verdict(engine: Engine, knot: dict[Peer, Report]) -> None:
    rows = {peer: f"{report.where}, for {report.awaited}" for peer, report in knot.items()}
    if len(knot) == 1:
        headline = f"{name_peers(engine, knot)} waits for something that no rank can still do"
    else:
        headline = f"{name_peers(engine, knot)} wait for each other"
    hints = [hint for report in knot.values() for hint in report.hints]
    advice = "Check the order of the calls, and their sources and tags."
    error = DeadlockError(
        "\n".join([headline, tabulate(engine, rows), *hints, advice]),
        [peer.card.rank for peer in knot],
    )
    # If a death is the cause, only those that the dead rank could have released fail.
    bereaved = [peer for peer, report in knot.items() if report.bereaved]
    waits = {peer.id: stuck.waits for peer in bereaved or knot if (stuck := knot[peer].stuck)}
    with engine.lock:
        for peer_id in waits:
            engine.control.tell(engine.peers[peer_id], "deadlock", waits, error)


def on_deadlock(
    engine: Engine, sender: Peer, waits: dict[PeerId, tuple[int, ...]], error: Fault
) -> None:
    """End the waits that were proven hopeless, if they still go on."""
    mine = [wait for wait in engine.waits.values() if wait.number in waits[engine.me.id]]
    mine = [wait for wait in mine if not wait.is_over()]
    if mine:
        # Before whatever we do next reaches the others, which would let them off.
        for peer in list(engine.links):
            if peer.id in waits and peer is not sender:
                engine.control.tell(peer, "deadlock", waits, error)
    for wait in mine:
        leaves = list(wait.operation.leaves())
        for leaf in leaves:
            dead = engine.fates.dead(peer for choice in leaf.needs() for peer in choice)
            if dead:
                wait.condemn(engine.fates.error(leaf, dead))
        wait.condemn(error.again())


def expire(wait: Wait) -> Steps:
    """End a wait whose deadline has passed, saying where every rank is."""
    report, late = yield from _find_late(wait, "within", inspect=True)
    advice = "If this wait is normal, raise NUVEC_MPI_TIMEOUT."
    with wait.engine.lock:
        wait.condemn(RankTimeoutError(f"{report}\n{advice}", [peer.card.rank for peer in late]))


def notice(wait: Wait) -> Steps:
    """Say, once for each call site, who a long collective is waiting for."""
    engine, site = wait.engine, wait.site
    with engine.lock:
        calls = wait.calls()
    if not calls or site in engine.noticed:
        return
    report, late = yield from _find_late(wait, "in the first", inspect=False)
    if wait.is_over():
        return
    engine.noticed.add(site)
    text = f"{report}\nStill waiting; the deadline is {wait.deadline.seconds:g} s."
    if engine.supervisor is not None:
        engine.supervisor.send({"event": "notice", "key": site, "text": text})
    elif next(peer for peer in calls[0].context.members if peer not in late) is engine.me:
        print(f"nuvec-mpi: {text}", file=sys.stderr, flush=True)


def _find_late(
    wait: Wait, within: str, inspect: bool
) -> Generator[Operation, None, tuple[str, list[Peer]]]:
    engine = wait.engine
    with engine.lock:
        leaves, calls = list(wait.operation.leaves()), wait.calls()
        awaited = {peer for leaf in leaves for choice in leaf.needs() for peer in choice}
        hints = [hint for leaf in leaves[:1] for hint in near_misses(engine, leaf)]
    opening, verb, topic, involved = wait.name, "answer", None, awaited | {engine.me}
    if calls:
        context = calls[0].context
        verb, topic, involved = "arrive", (context.id, calls[0].seq), set(context.members)
    if leaves:
        opening += f" on {engine.label_of(leaves[0])}"
    yield (survey := engine.control.survey(involved, topic))
    answers = survey.answers
    silent = involved - answers.keys() - engine.fates.known.keys()
    rows = dict.fromkeys(silent, "not answering: it holds the GIL, or is stopped")
    if inspect and silent and not wait.is_over():
        yield (inspection := engine.inspect(silent))
        rows.update(inspection.findings)
    with engine.lock:
        ended = {peer: fate for peer, fate in engine.fates.known.items() if peer in involved}
    rows.update({peer: fate.headline for peer, fate in ended.items()})
    rows.update({peer: answers[peer].where for peer in involved & answers.keys()})
    late = [peer for peer in awaited if peer not in ended and peer is not engine.me]
    if calls:
        absent = [peer for peer in involved & answers.keys() if not answers[peer].arrived]
        verb = "arrive" if absent or silent else "do its part"
        late = [*absent, *silent] or late
    late = late or list(awaited)
    for peer in late:
        rows[peer] += f" ({peer.card.hostname}, pid {peer.card.pid})"
    seconds = min(wait.deadline.seconds, round(wait.deadline.elapsed))
    if inspect:
        seconds = wait.deadline.seconds
    who = f"{name_peers(engine, late)} did not {verb}" if late else "it did not finish"
    headline = f"{opening}: {who} {within} {seconds:g} s"
    return "\n".join([headline, tabulate(engine, rows), *hints]), late
