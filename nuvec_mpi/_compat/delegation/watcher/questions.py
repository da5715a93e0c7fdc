"""How a watcher asks. The watchers are ranks of a star of their own, and use its surveys."""

from __future__ import annotations

import socket
import time
from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any, TypeVar

from ...._base.deadline import Deadline
from ...._base.settings import Settings
from ...._engine.diagnosis.surveys import Question
from ...._engine.engine import Engine
from ...._engine.peers import Card
from ...._engine.rank import Rank
from ...._runtime.assembly import link_key
from ..side_channel import Plan
from .history import History
from .host import Host
from .local_rank import LocalRank
from .shares import Shares

Answer = TypeVar("Answer", bound=Hashable)

#: Seconds for which a watcher's answer is awaited.
_PATIENCE = 5.0
#: Seconds between asking whether the ranks have done something.
POLL = 0.04
_PARTS = {"history": History, "shares": Shares}


class SilenceError(Exception):
    """Some watcher has not answered, so that nothing can be concluded this time."""


class Watcher(Engine):
    """A host's engine. The first host's is the leader."""

    def __init__(
        self, plan: Plan, index: int, host: Host, settings: Settings, listener: socket.socket | None
    ) -> None:
        cards = [
            Card(plan.job, number, each.identity, each.name, 0, True, each.addresses)
            for number, each in enumerate(plan.hosts)
        ]
        self.plan, self.host, self.was_asked = plan, host, False
        self._places: dict[int, tuple[str, int]] = {}
        super().__init__(cards, index, settings, link_key(plan.secret, plan.job), listener)
        with self.lock:
            self.progress.stand_by()

    def ask_hosts(self, method: Callable[..., Answer], *arguments: Any) -> list[Answer]:
        """Return what a method of `Host` returns on each host."""
        return self._ask(_OfHost(method, arguments))

    def ask_ranks(self, method: Callable[..., Answer], *arguments: Any) -> dict[int, Answer]:
        """Return what a method of `LocalRank` or of one of its parts returns for each rank."""
        answers = {}
        for host, groups in zip(
            self.plan.hosts, self._ask(_OfRanks(method, arguments)), strict=True
        ):
            for answer, bits in groups:
                while bits:
                    answers[host.ranks[(bits & -bits).bit_length() - 1]] = answer
                    bits &= bits - 1
        return dict(sorted(answers.items()))

    def poll(self, start: Callable[..., Any], is_done: Callable[..., bool], seconds: float) -> None:
        """Have every rank begin something, and wait for so long that all have done it."""
        self.ask_ranks(start)
        self.wait_for(is_done, seconds)

    def wait_for(self, is_done: Callable[..., bool], seconds: float) -> None:
        """Wait for at most so long until something is true of every rank."""
        deadline = Deadline(seconds)
        while not (deadline.expired() or all(self.ask_ranks(is_done).values())):
            time.sleep(POLL)

    def prompt(self, seconds: float) -> None:
        """Have every rank's Python say where its threads are, as far as it can in that time."""
        self.poll(LocalRank.prompt, LocalRank.has_answered, seconds)

    def places(self) -> dict[int, tuple[str, int]]:
        """Return each rank's host and process id."""
        if len(self._places) < self.plan.size:
            names = {rank: host.name for host in self.plan.hosts for rank in host.ranks}
            pids = self.ask_ranks(attrgetter("pid"))
            self._places = {rank: (names[rank], pid) for rank, pid in pids.items()}
        return self._places

    def _ask(self, question: Question[Answer]) -> list[Answer]:
        world, deadline = self.peers.world, Deadline(_PATIENCE)
        survey = self.surveys.ask(world, question)
        while len(survey.answers) < len(world):
            if deadline.expired() or self.exits.known:
                raise SilenceError
            self.progress.wait_for_change(lambda: len(survey.answers) == len(world), 0.02, False)
        return [survey.answers[peer] for peer in world]


class _OfHost(Question[Any]):
    def __init__(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.method, self.arguments = method, arguments

    def answer(self, rank: Rank) -> Any:
        assert isinstance(rank, Watcher)
        rank.was_asked = True
        return self._answer(rank.host)

    def _answer(self, host: Host) -> Any:
        return self.method(host, *self.arguments)


class _OfRanks(_OfHost):
    """An answer has a bit for each rank that gives it, so that hosts alike answer alike."""

    def _answer(self, host: Host) -> Any:
        groups: dict[Hashable, int] = {}
        part = next((n for n, c in _PARTS.items() if self.method in vars(c).values()), None)
        for place, number in enumerate(host.numbers):
            if (rank := host.ranks.get(number)) is not None:
                answer = self.method(getattr(rank, part) if part else rank, *self.arguments)
                groups[answer] = groups.get(answer, 0) | 1 << place
        return tuple(groups.items())
