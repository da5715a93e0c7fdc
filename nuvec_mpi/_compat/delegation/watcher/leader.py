"""The leader's inquiries. It is the first host's watcher, and the only one that reports."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from math import inf
from typing import Any

from ...._base.deadline import Deadline
from ...._base.errors import Fault, RankTimeoutError
from ...._base.rows import Row
from ...._base.wording import name_ranks
from ...._engine.diagnosis import stalls, waitgraph
from ...._engine.peers import PeerId
from ...._engine.waiting import NOTICE_AFTER
from ..record import COLLECTING
from . import reports
from .comparison import Comparison
from .host import LONG_WAIT, Host
from .local_rank import LocalRank
from .questions import POLL, SilenceError, Watcher
from .states import Description, Phase, Pulse, RankState
from .waits import Waits, contexts_of, node, ranks_among

#: Seconds between pulses, and at least between two looks into long waits.
_PULSE, _REST = 0.4, 0.3
#: A rest lasts so many times as long as the look before it.
_REST_FACTOR = 5
#: Seconds for ranks to answer in Python or to count their threads.
_ANSWER_TIME = 0.5
#: Seconds for a launcher to pass a report on, and for a library to abort.
_FORWARDING, _ABORTING = 0.2, 3.0
#: How many counts of messages all ranks together may list.
_LISTED = 150_000
_UNPROVEN = "Without the compiled core, no deadlock is proven and no mismatch is found."


class Leader:
    """`say` writes a notice or a report."""

    def __init__(self, watcher: Watcher, say: Callable[[str], None]) -> None:
        self._watcher, self._say = watcher, say
        self._ask = watcher.ask_ranks
        self._comparison = Comparison(watcher)
        #: Set to cut the pause before the next pulse short.
        self.news = threading.Event()
        #: Called as the job ends, with whether the ranks have made their last calls.
        self.on_end: Callable[[bool], None] = lambda is_complete: None
        self._host = watcher.host
        self._rested_at = 0.0
        self._said: set[object] = set()
        self._stall_limit = watcher.settings.stall_timeout or inf

    def run(self) -> None:
        """Watch the job until it has ended, or the side channel has broken."""
        has_let_finalize = False
        while not self._watcher.exits.known:
            self.news.clear()
            with suppress(SilenceError):
                pulses = self._watcher.ask_hosts(Host.pulse)
                if not has_let_finalize and all(pulse.finalizing for pulse in pulses):
                    self._watcher.ask_hosts(Host.let_finalize)
                    has_let_finalize = True
                if (error := self.inquire(pulses)) is not None:
                    self._end_job(error)
                    return
                if all(pulse.finalized or pulse.gone for pulse in pulses):
                    self.on_end(True)
                if any(pulse.consulting for pulse in pulses):
                    self._watcher.ask_hosts(Host.release)
                if all(pulse.gone for pulse in pulses):
                    return
            self.news.wait(_PULSE)

    def inquire(self, pulses: list[Pulse]) -> Fault | None:
        """Give any notice that is due. Return the error that is to end the job, if there is one."""
        if found := self._comparison.find(pulses):
            return reports.mismatch(found, *self._comparison.members_of(found), self.describe())
        began = time.monotonic()
        if any(pulse.aborting for pulse in pulses):
            return None
        if not any(pulse.waiting for pulse in pulses):
            self._host.verdicts = ()
        if not any(each.urgent or (each.waiting and began >= self._rested_at) for each in pulses):
            return None
        try:
            return self._look_into_waits()
        finally:
            self._rested_at = began + max(_REST, _REST_FACTOR * (time.monotonic() - began))

    def _look_into_waits(self) -> Fault | None:
        states = self._ask(LocalRank.mark)
        if any(state.phase is Phase.ABORTING for state in states.values()):
            return None
        contexts = contexts_of(states.values())
        members = self._ask(LocalRank.members, contexts)
        waits = Waits(states, members)
        self._mention_death(waits)
        overdue = [(rank, w) for rank, state in states.items() for w in state.waits if w.expired]
        if ranks_among(waitgraph.unreleased(self._lasting(waits, certain=False))):
            if self._watcher.plan.compiled:
                most = max(_LISTED // len(states), 16)
                waits = Waits(states, members, self._ask(LocalRank.traffic, contexts, most))
                if error := self._prove_deadlock(waits):
                    return error
            if error := self._notice_stalls(waits):
                return error
        else:
            self._host.verdicts = ()
        if overdue:
            rank, wait = min(overdue, key=lambda each: not each[1].transfers)
            scene = self._scene(waits, final=True)
            return scene.timeout(rank, wait)
        self._notice_long_collectives(waits)
        return None

    def _lasting(self, waits: Waits, certain: bool) -> dict[PeerId, waitgraph.Ways]:
        """Return the graph without the ranks that have only just begun to wait."""
        states = waits.states
        if any(state.has_ended and state.seconds < LONG_WAIT for state in states.values()):
            return {}
        graph = waits.graph(certain)
        return {n: ways for n, ways in graph.items() if n[0] or states[n[1]].seconds >= LONG_WAIT}

    def _prove_deadlock(self, waits: Waits) -> Fault | None:
        """The states are from different moments. They prove nothing unless they still stand."""
        graph = self._lasting(waits, certain=True)
        if not ranks_among(waitgraph.unreleased(graph)):
            return None
        self._watcher.prompt(POLL * 2)  # it excuses some threads
        self._watcher.poll(LocalRank.count_threads, LocalRank.count_threads, _ANSWER_TIME * 2)
        is_stuck = self._ask(LocalRank.is_stuck)
        graph = {n: ways for n, ways in graph.items() if n[0] or is_stuck[n[1]]}
        blocked = waitgraph.unreleased(graph)
        edges = {n: waitgraph.awaited_by(graph[n]) & blocked for n in blocked}
        if not (stuck := ranks_among(blocked)):
            return None
        causes = set[PeerId]().union(*waitgraph.knots(edges))
        groups = {n for n in causes if n[0] and not edges[n]}  # of ranks that have ended
        knot = ranks_among(causes) | ranks_among(n for n in blocked if edges[n] & groups)
        return self._scene(waits, final=True).deadlock(stuck, knot or stuck)

    def _notice_stalls(self, waits: Waits) -> Fault | None:
        limit, states = self._stall_limit, waits.states
        patience, graph = min(stalls.NOTICE_AFTER, limit), self._lasting(waits, certain=False)
        accounts = {
            n: stalls.Account(Row(str(n)), inf if n[0] else states[n[1]].idle_seconds, ways)
            for n, ways in graph.items()
        }
        if not any(ranks_among(each.ranks) for each in stalls.find_stalls(accounts, patience)):
            self._host.verdicts = ()
            return None
        described, is_unchanged = self.describe(), self._ask(LocalRank.is_unchanged)
        scene = reports.Scene(waits, described, self._locate)
        for rank, row in scene.rows(ranks_among(graph)).items():
            each, account = described[rank], accounts[node(rank)]
            seconds = account.seconds if is_unchanged[rank] and not each.at_work else 0
            hints = (*scene.hints(rank), *scene.departures(rank))
            hints += () if self._watcher.plan.compiled else (_UNPROVEN,)
            accounts[node(rank)] = stalls.Account(row, seconds, account.ways, each.doubts, hints)
        self._host.verdicts = ()
        for seconds in dict.fromkeys((limit, patience)):
            for stall in stalls.find_stalls(accounts, seconds) if seconds < inf else ():
                ranks = frozenset(map(node, ranks_among(stall.ranks)))
                if not ranks:
                    continue
                stall = stalls.Stall(ranks, stall.causes & ranks or ranks)
                text = stalls.describe_stall(stall, accounts, _name_nodes, seconds, limit)
                if seconds == limit:
                    return RankTimeoutError(text, ranks_among(stall.causes))
                self._host.verdicts += (text.partition("\n")[0],)
                self._say_once(frozenset(accounts[n].row[:2] for n in stall.causes), text)
        return None

    def _notice_long_collectives(self, waits: Waits) -> None:
        """Say, once for each call site, who a long collective is waiting for."""
        for rank, state in waits.states.items():
            for wait in state.waits if state.seconds >= NOTICE_AFTER else ():
                calls = [each for each in wait.transfers if each.kind == COLLECTING]
                if calls and not wait.polls and calls[0][:4] not in self._said:
                    self._said.add(calls[0][:4])
                    described = self.describe()
                    scene = reports.Scene(waits, described, self._locate)
                    headline, details, _ = scene.delay(rank, wait)
                    text = f"{headline} in the first {state.seconds:.0f} s\n{details}"
                    self._say_once(described[rank].row, f"{text}\nStill waiting.")

    def _mention_death(self, waits: Waits) -> None:
        """A launcher ends the job at once, unless it was told that the others may go on."""
        dead = {rank: each for rank, each in waits.states.items() if each.phase is Phase.DEAD}
        if dead and Phase.DEAD not in self._said:
            scene = reports.Scene(waits, self._ask(LocalRank.description), self._locate)
            self._say_once(Phase.DEAD, scene.death(min(dead, key=lambda r: dead[r].died_at)))

    def _say_once(self, subject: object, text: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            self._say(f"nuvec-mpi: {text}")

    def describe(self, final: bool = False) -> Mapping[int, Description]:
        """Return where every rank is. Only if the job is to end may that disturb one."""
        self._watcher.prompt(_ANSWER_TIME)
        described = self._ask(LocalRank.description)  # first: after a signal, ranks may move on
        if final and any(self._ask(LocalRank.dump_stack).values()):
            self._watcher.wait_for(LocalRank.has_dumped, _ANSWER_TIME)
            time.sleep(3 * POLL)  # a stack is written frame by frame
            for rank, stack in self._ask(LocalRank.dumped_stack).items():
                if stack:
                    row = Row.running(stack, "holding the GIL")
                    row = row._replace(also=described[rank].row.also)
                    described[rank] = described[rank]._replace(row=row)
        return described

    def _scene(self, waits: Waits, final: bool) -> reports.Scene:
        return reports.Scene(waits, self.describe(final), self._locate)

    def _locate(self, rank: int) -> str:
        name, pid = self._watcher.places()[rank]
        return f" ({name}, pid {pid})"

    def _end_job(self, error: Fault) -> None:
        """A real library can't cancel a call, so there is no exception to catch."""
        self._say(f"nuvec_mpi.{type(error).__name__}: {error}")
        self.on_end(False)
        states: Mapping[int, RankState] = self._ask(LocalRank.state)
        code = next((states[rank].code for rank in error.ranks if states[rank].code), 1)
        able = [rank for rank, can in self._ask(LocalRank.condemn, code).items() if can]
        with suppress(SilenceError):
            self._watcher.wait_for(LocalRank.has_answered, _ANSWER_TIME)  # by flushing its output
        time.sleep(_FORWARDING)
        for aborter in (*able[:1], None):
            with suppress(SilenceError):
                self._ask(LocalRank.end, aborter)
                deadline = Deadline(_ABORTING)
                while not deadline.expired():
                    if all(pulse.gone for pulse in self._watcher.ask_hosts(Host.pulse)):
                        return
                    time.sleep(POLL)


def _name_nodes(nodes: Any) -> str:
    return name_ranks(ranks_among(nodes))
