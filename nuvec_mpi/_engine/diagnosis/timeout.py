"""Saying who is late, when a wait has been long or its deadline has passed."""

from __future__ import annotations

import sys
from collections.abc import Generator
from math import inf

from ..._base.deadline import Deadline
from ..._base.errors import RankTimeoutError
from ..._base.rows import Row
from ..._base.startup import NamedTuple
from ..blocked import BlockedCall
from ..operations import Operation
from ..peers import Peer
from ..signature import Topic
from ..task import Pause, Task, TaskSteps
from ..transfers import Call
from .hints import hints_for
from .launcher import Launcher
from .leader import Leader
from .report import Report, Where
from .surveys import Survey, Surveys
from .tables import tabulate
from .tree import is_crowd
from .verdicts import condemn, opening

#: Seconds more that silent ranks get to answer, before a timeout blames them.
_LAST_CALL = 0.2
#: Seconds for which a rank that has timed out still points others to the ranks that it blamed.
#: The deadlines along a chain of waits pass together, and are looked into in any order.
_EXCUSE = 2.0
#: Seconds for which ranks that come to a collective later leave its notice to the first.
_NOTICE_HOLD = 3600.0
#: Seconds for a nonblocking call to take a step that is due, and between looks at it.
_STEP_TIME, _STEP_POLL = 1.0, 0.002


class _Delay(NamedTuple):
    """Who holds a wait up."""

    #: "allgather on COMM_WORLD: rank 2 did not arrive", and where each rank is.
    headline: str
    details: str
    late: list[Peer]
    #: The ranks that share the wait.
    waiting: list[Peer]


def _is_between_steps(leaf: Operation) -> bool:
    return isinstance(leaf, Task) or (isinstance(leaf, Call) and leaf.request.paused)


class Timeouts:
    """The notices and timeouts of one rank."""

    def __init__(self, surveys: Surveys, leader: Leader, launcher: Launcher) -> None:
        self._leader = leader
        self._surveys = surveys
        self._launcher = launcher
        self._rank = surveys.rank
        self._noticed: set[str] = set()

    def expire(self, wait: BlockedCall) -> TaskSteps:
        """End a wait whose deadline has passed, saying where every rank is."""
        with self._rank.lock:
            calls = wait.calls()
        if calls and is_crowd(calls[0].context.members):
            # Whoever explains it fails the call on every member.
            yield from self._leader.await_turn(("timeout", calls[0].topic), wait.is_over)
            if wait.is_over():
                return
        delay = yield from self._explain(wait, inspect=True)
        report = (
            f"{delay.headline} within {wait.deadline.seconds:g} s\n{delay.details}\n"
            "If this wait is normal, raise NUVEC_MPI_TIMEOUT."
        )
        rank = self._rank
        yield from self._let_steps_finish(wait)
        with rank.lock:
            if not wait.is_over():
                rank.blocked.held_up_by = excuse = list(delay.late)
                rank.progress.after(_EXCUSE, excuse.clear)
            condemn(rank, wait, RankTimeoutError(report, [peer.card.rank for peer in delay.late]))

    def notice(self, wait: BlockedCall) -> TaskSteps:
        """Say, once for each call site, who a long collective is waiting for."""
        me, site = self._rank.me, wait.site
        if site in self._noticed:
            return
        with self._rank.lock:
            calls = wait.calls()
        chosen = bool(calls) and is_crowd(calls[0].context.members)
        if chosen:
            yield (turn := self._leader.claim(("notice", calls[0].topic), _NOTICE_HOLD))
            if not turn.granted:
                if not wait.is_over():
                    self._noticed.add(site)
                return
        delay = yield from self._explain(wait, inspect=False)
        if wait.is_over():
            return
        self._noticed.add(site)
        limit = wait.deadline.seconds
        outlook = f"the deadline is {limit:g} s" if limit < inf else "there is no deadline"
        text = (
            f"{delay.headline} in the first {wait.deadline.elapsed:.0f} s\n{delay.details}\n"
            f"Still waiting; {outlook}."
        )
        if (supervisor := self._launcher.supervisor) is not None:
            supervisor.send({"event": "notice", "key": site, "text": text})
        elif chosen or min(delay.waiting, key=lambda peer: peer.id, default=me) is me:
            print(f"nuvec-mpi: {text}", file=sys.stderr, flush=True)

    def _let_steps_finish(self, wait: BlockedCall) -> TaskSteps:
        """Pause while a nonblocking call is between two steps, and so awaits nobody."""
        deadline = Deadline(_STEP_TIME)
        while not (wait.is_over() or deadline.expired()):
            with self._rank.lock:
                if not any(map(_is_between_steps, wait.operation.leaves())):
                    return
            yield Pause(self._rank.progress, _STEP_POLL)

    def _explain(self, wait: BlockedCall, inspect: bool) -> Generator[Operation, None, _Delay]:
        rank, name = self._rank, self._rank.peers.name_all
        yield from self._let_steps_finish(wait)
        with rank.lock:
            leaves, calls = list(wait.operation.leaves()), wait.calls()
            awaited = {peer for leaf in leaves for choice in leaf.needs() for peer in choice}
            hints = [hint for leaf in leaves[:1] for hint in hints_for(rank, leaf)]
        members = set(calls[0].context.members if calls else ())
        topic = calls[0].topic if calls else None
        asked = {rank.me, *awaited, *members}
        answers, findings = yield from self._ask_along(wait, asked, topic, inspect)
        with rank.lock:
            ended = dict(rank.exits.known)
        rows = {peer: Row(ended[peer].text) for peer in (awaited | members) & ended.keys()}
        rows |= findings
        rows |= {peer: report.where for peer, report in answers.items()}
        absent = {peer for peer in members & answers.keys() if not answers[peer].arrived}
        absent |= members & findings.keys()
        late = absent or awaited - ended.keys() - {rank.me} or awaited
        verb = "arrive" if absent else "do its part" if calls else "answer"
        verb = getattr(leaves[0], "verb", verb) if leaves else verb
        origins = self._origins(late, answers) - ended.keys()
        aside = f", awaited by {name(late - origins)}," if late - origins else ""
        if origins:
            verb, late = verb if origins <= late else "answer", origins
        else:
            aside = ""
        for peer in late & rows.keys():
            rows[peer] = rows[peer]._replace(note=f" ({peer.card.hostname}, pid {peer.card.pid})")
        who = f"{name(late)}{aside} did not {verb}" if late else "it did not finish"
        return _Delay(
            f"{opening(wait, leaves)}: {who}",
            "\n".join([tabulate(rank.peers, rows, late), *hints]),
            list(late),
            [peer for peer, report in answers.items() if report.arrived and report.blocked_on],
        )

    def _ask_along(
        self, wait: BlockedCall, peers: set[Peer], topic: Topic | None, inspect: bool
    ) -> Generator[Operation, None, tuple[dict[Peer, Report], dict[Peer, Row]]]:
        """Ask ranks where they are, then those that they wait for, and so on.

        Return the answers, and what is known of the ranks that gave none.
        """
        rank, asked = self._rank, set[Peer]()
        surveys: list[Survey[Report]] = []

        def answers() -> dict[Peer, Report]:
            heard = {peer: report for each in surveys for peer, report in each.answers.items()}
            return {peer: heard[peer] for peer in asked & heard.keys()}

        def silent() -> set[Peer]:
            with rank.lock:
                return asked - answers().keys() - rank.exits.known.keys()

        while peers:
            asked |= peers
            surveys.append(self._surveys.ask(peers, Where(topic)))
            yield surveys[-1]
            peers = {peer for each in answers().values() for peer in self._holding(each)} - asked
        findings: dict[Peer, Row] = {}
        if silent() and not wait.is_over():
            last_call = Pause(rank.progress, _LAST_CALL)
            if inspect:
                yield (inspection := self._launcher.inspect(silent()))
                findings = inspection.findings
            yield last_call
        with rank.lock:
            unknown = Row("not answering: it holds the GIL, or is stopped")
            return answers(), {peer: findings.get(peer, unknown) for peer in silent()}

    def _holding(self, report: Report) -> list[Peer]:
        return list(filter(None, map(self._rank.peers.by_id.get, report.blocked_on)))

    def _origins(self, late: set[Peer], answers: dict[Peer, Report]) -> set[Peer]:
        """Follow ranks that are only late because they wait for others, to those that don't."""
        seen, frontier, found = set(late), list(late), set()
        while frontier:
            peer = frontier.pop()
            holding = set(self._holding(answers[peer])) if peer in answers else set()
            if not holding and peer is not self._rank.me:
                found.add(peer)
            frontier += holding - seen
            seen |= holding
        return found
