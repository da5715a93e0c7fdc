"""Why a wait is taking so long: a deadlock, another collective, or a rank that is late."""

from __future__ import annotations

import sys
from collections.abc import Generator
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from .._base.deadline import Deadline
from .._base.errors import DeadlockError, Fault, RankTimeoutError
from .._protocol import waitgraph
from .._protocol.operations import Operation
from .._protocol.peer import Peer, PeerId
from .control import Pause, Survey
from .report import Report, Topic, hints_for, name_peers, tabulate
from .task import Steps, Task

if TYPE_CHECKING:
    from .engine import Engine
    from .waiting import Wait

#: Seconds more that silent ranks get to answer, before a timeout blames them.
_LAST_CALL = 0.2
#: Seconds for which a rank that has timed out still points others to the ranks that it blamed.
#: The deadlines along a chain of waits pass together, and are looked into in any order.
_EXCUSE = 2.0
#: Seconds for a nonblocking call to take a step that is due, and between looks at it.
_STEP_TIME, _STEP_POLL = 1.0, 0.002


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
    by_rank = sorted(knot.items(), key=lambda entry: entry[0].id)
    rows = {peer: f"{report.where}, for {report.awaited}" for peer, report in knot.items()}
    if len(knot) == 1:
        headline = f"{name_peers(engine, knot)} waits for something that no rank can still do"
    else:
        headline = f"{name_peers(engine, knot)} wait for each other"
    hints = dict.fromkeys(hint for _, report in by_rank for hint in report.hints)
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
        wait.condemn(DeadlockError(f"{_opening(wait, leaves)}: {error}", error.ranks))


def _opening(wait: Wait, leaves: list[Operation]) -> str:
    return f"{wait.name} on {wait.engine.label_of(leaves[0])}" if leaves else wait.name


class _Delay(NamedTuple):
    """Who holds a wait up."""

    #: "allgather on COMM_WORLD: rank 2 did not arrive", and where each rank is.
    headline: str
    details: str
    late: list[Peer]
    #: The ranks that share the wait.
    waiting: list[Peer]


def expire(wait: Wait) -> Steps:
    """End a wait whose deadline has passed, saying where every rank is."""
    delay = yield from _explain_delay(wait, inspect=True)
    report = (
        f"{delay.headline} within {wait.deadline.seconds:g} s\n{delay.details}\n"
        "If this wait is normal, raise NUVEC_MPI_TIMEOUT."
    )
    engine = wait.engine
    yield from _let_steps_finish(wait)
    with engine.lock:
        if not wait.is_over():
            engine.held_up_by = excuse = list(delay.late)
            engine.after(_EXCUSE, excuse.clear)
        wait.condemn(RankTimeoutError(report, [peer.card.rank for peer in delay.late]))


def notice(wait: Wait) -> Steps:
    """Say, once for each call site, who a long collective is waiting for."""
    engine, site = wait.engine, wait.site
    if site in engine.noticed:
        return
    delay = yield from _explain_delay(wait, inspect=False)
    if wait.is_over():
        return
    engine.noticed.add(site)
    limit = wait.deadline.seconds
    outlook = f"the deadline is {limit:g} s" if limit < inf else "there is no deadline"
    text = (
        f"{delay.headline} in the first {wait.deadline.elapsed:.0f} s\n{delay.details}\n"
        f"Still waiting; {outlook}."
    )
    if engine.supervisor is not None:
        engine.supervisor.send({"event": "notice", "key": site, "text": text})
    elif min(delay.waiting, key=lambda peer: peer.id, default=engine.me) is engine.me:
        print(f"nuvec-mpi: {text}", file=sys.stderr, flush=True)


def _let_steps_finish(wait: Wait) -> Steps:
    """Pause while a nonblocking call is between two steps: it awaits nobody, and may be done."""
    engine, deadline = wait.engine, Deadline(_STEP_TIME)
    while not (wait.is_over() or deadline.expired()):
        with engine.lock:
            if not any(isinstance(leaf, Task) for leaf in wait.operation.leaves()):
                return
        yield Pause(engine, _STEP_POLL)


def _explain_delay(wait: Wait, inspect: bool) -> Generator[Operation, None, _Delay]:
    engine = wait.engine
    yield from _let_steps_finish(wait)
    with engine.lock:
        leaves, calls = list(wait.operation.leaves()), wait.calls()
        awaited = {peer for leaf in leaves for choice in leaf.needs() for peer in choice}
        hints = [hint for leaf in leaves[:1] for hint in hints_for(engine, leaf)]
    members = set(calls[0].context.members if calls else ())
    topic = (calls[0].context.id, calls[0].seq) if calls else None
    answers, findings = yield from _canvass(wait, {engine.me, *awaited, *members}, topic, inspect)
    with engine.lock:
        ended = dict(engine.fates.known)
    rows = {peer: ended[peer].headline for peer in (awaited | members) & ended.keys()}
    rows |= findings
    rows |= {peer: report.where for peer, report in answers.items()}
    absent = {peer for peer in members & answers.keys() if not answers[peer].arrived}
    absent |= members & findings.keys()
    late = absent or awaited - ended.keys() - {engine.me} or awaited
    verb = "arrive" if absent else "do its part" if calls else "answer"
    verb = getattr(leaves[0], "verb", verb) if leaves else verb
    origins = _origins(engine, late, answers) - ended.keys()
    aside = f", awaited by {name_peers(engine, late - origins)}," if late - origins else ""
    if origins:
        verb, late = verb if origins <= late else "answer", origins
    else:
        aside = ""
    for peer in late & rows.keys():
        rows[peer] += f" ({peer.card.hostname}, pid {peer.card.pid})"
    who = f"{name_peers(engine, late)}{aside} did not {verb}" if late else "it did not finish"
    return _Delay(
        f"{_opening(wait, leaves)}: {who}",
        "\n".join([tabulate(engine, rows), *hints]),
        list(late),
        [peer for peer, report in answers.items() if report.arrived and report.blocked_on],
    )


def _canvass(
    wait: Wait, peers: set[Peer], topic: Topic | None, inspect: bool
) -> Generator[Operation, None, tuple[dict[Peer, Report], dict[Peer, str]]]:
    """Ask ranks where they are, then those that they wait for, and so on.

    Return the answers, and what is known of the ranks that gave none.
    """
    engine, asked = wait.engine, set[Peer]()
    surveys: list[Survey] = []

    def answers() -> dict[Peer, Report]:
        heard = {peer: report for each in surveys for peer, report in each.answers.items()}
        return {peer: heard[peer] for peer in asked & heard.keys()}

    def silent() -> set[Peer]:
        with engine.lock:
            return asked - answers().keys() - engine.fates.known.keys()

    while peers:
        asked |= peers
        surveys.append(engine.control.survey(peers, topic))
        yield surveys[-1]
        peers = {peer for each in answers().values() for peer in _holding(engine, each)} - asked
    findings: dict[Peer, str] = {}
    if silent() and not wait.is_over():
        last_call = Pause(engine, _LAST_CALL)
        if inspect:
            yield (inspection := engine.inspect(silent()))
            findings = inspection.findings
        yield last_call
    with engine.lock:
        unknown = "not answering: it holds the GIL, or is stopped"
        return answers(), {peer: findings.get(peer, unknown) for peer in silent()}


def _holding(engine: Engine, report: Report) -> list[Peer]:
    return [engine.peers[rank] for rank in report.blocked_on if rank in engine.peers]


def _origins(engine: Engine, late: set[Peer], answers: dict[Peer, Report]) -> set[Peer]:
    """Follow ranks that are only late because they wait for others, to those that don't."""
    seen, frontier, found = set(late), list(late), set()
    while frontier:
        peer = frontier.pop()
        holding = set(_holding(engine, answers[peer])) if peer in answers else set()
        if not holding and peer is not engine.me:
            found.add(peer)
        frontier += holding - seen
        seen |= holding
    return found
