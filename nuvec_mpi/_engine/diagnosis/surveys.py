"""Asking other ranks where they are, and answering them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import count
from weakref import WeakValueDictionary

from ..operations import Operation
from ..peers import Peer
from ..rank import Rank
from ..signature import Topic
from ..task import Task, TaskSteps
from .report import Report, report_of

#: A survey ends when no answer has come for this many seconds. Silence means running.
_PATIENCE = 0.2


class Survey(Operation):
    """A question to some ranks, which is done when they have answered or stay silent."""

    def __init__(self, peers: set[Peer], topic: Topic | None) -> None:
        self.silent = peers
        self.topic = topic
        self.answers: dict[Peer, Report] = {}


class Surveys:
    """The questions that one rank has asked."""

    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self._numbers = count()
        self._open: dict[int, Survey] = {}
        #: A survey that is done still takes answers, for as long as somebody keeps it.
        self._kept: WeakValueDictionary[int, Survey] = WeakValueDictionary()
        self._inquiries: list[Task] = []
        rank.control.handlers["ask"] = self._on_ask
        rank.control.handlers["answer"] = self._on_answer
        rank.exits.on_exit.append(lambda peer, news: self._close_hopeless())

    def inquire(self, steps: TaskSteps) -> None:
        """Start a task that this rank is to finish before it leaves. Hold the lock."""
        task = Task(self.rank.progress, steps).schedule()
        self.rank.progress.after(0, self.rank.progress.wake)  # an event, for the standby thread
        self._inquiries = [*(other for other in self._inquiries if not other.done), task]

    def are_settled(self) -> bool:
        """Return whether all those tasks have ended."""
        return all(task.done for task in self._inquiries)

    def ask(self, peers: Iterable[Peer], topic: Topic | None = None, direct: bool = True) -> Survey:
        """Ask ranks where they are and, given a topic, what they called there.

        If rank 0 passes nothing on, and `direct` allows it, they are dialled.
        """
        rank, control, rank0 = self.rank, self.rank.control, self.rank.peers.rank0
        with rank.lock:
            survey, number = Survey(set(peers), topic), next(self._numbers)
            self._open[number] = self._kept[number] = survey
            for peer in list(survey.silent):
                control.tell(peer, "ask", number, topic)
            if control.can_relay() and any(peer.link is None for peer in survey.silent):
                survey.silent.add(rank0)  # its silence would explain the others'
                control.tell(rank0, "ask", number, topic)
            self._close_hopeless()
            if not survey.done:
                rank.progress.after(_PATIENCE, partial(self._look_at, number, -1 if direct else 0))
        return survey

    def _look_at(self, number: int, answered: int) -> None:
        survey, rank = self._open.get(number), self.rank
        if survey is None:
            return
        if len(survey.answers) == answered:
            self._open.pop(number).finish()
            return
        if answered < 0 and (rank.peers.rank0 in survey.silent or not rank.control.can_relay()):
            # Those that have a link too: it may be newer than the question.
            for peer in survey.silent - {rank.peers.rank0}:
                rank.control.tell(peer, "ask", number, survey.topic, direct=True)
        rank.progress.after(_PATIENCE, partial(self._look_at, number, len(survey.answers)))

    def _close_hopeless(self) -> None:
        """Finish the surveys that can get no more answers."""
        for number, survey in list(self._open.items()):
            survey.silent.difference_update(self.rank.exits.known)
            if not survey.silent:
                self._open.pop(number).finish()

    def _on_ask(self, sender: Peer, number: int, topic: Topic | None) -> None:
        # A rank with events pending is not stuck, and those may be only the others' questions.
        self.rank.progress.after_events(partial(self._answer, sender, number, topic))

    def _answer(self, sender: Peer, number: int, topic: Topic | None) -> None:
        rank = self.rank
        context = rank.contexts.get(topic[0]) if topic else None
        if context is not None and sender is not rank.me:
            rank.exits.pass_on(sender, context.members)
        if rank.exits.own is None or sender is rank.me:
            rank.control.tell(sender, "answer", number, report_of(rank, topic))
        else:
            rank.exits.pass_on(sender, [rank.me])

    def _on_answer(self, sender: Peer, number: int, report: Report) -> None:
        survey = self._kept.get(number)
        if survey is not None:
            survey.answers = {**survey.answers, sender: report}  # tasks read it without the lock
            survey.silent.discard(sender)
            if not survey.silent and not survey.done:
                self._open.pop(number).finish()
