"""Putting a question to many ranks: it goes down a tree, and equal answers merge on the way up.

The asker sends it to the head of each block, which answers for itself at once, and then makes a
survey of its block. If a head is silent or has ended, the rank that asked it takes over its block.
This module knows nothing of what is asked.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from itertools import count
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from ..exit_states import PeerExit
from ..operations import Operation
from ..peers import Peer
from ..rank import Rank
from ..task import Task, TaskSteps
from . import tree

Answer = TypeVar("Answer", bound=Hashable)

#: Each answer, with the ranks that gave it.
_Merged = list[tuple[Any, tree.Runs]]

#: A head that has begun is heard from between any two looks. After so many misses it has stopped.
_MISSES = 3
#: Seconds for which a head still passes on the answers of ranks that it has given up on.
_LATE = 2.0


class Question(Generic[Answer]):
    """What is asked. It travels as a pickle, and its methods run under the asked rank's lock."""

    def answer(self, rank: Rank) -> Answer:
        """Return what this rank says."""
        raise NotImplementedError

    def concerns(self, rank: Rank) -> Iterable[Peer]:
        """Return the ranks of which the asker is to hear, if they have ended."""
        return ()


class Ping(Question[None]):
    """Are you there?"""

    def answer(self, rank: Rank) -> None:
        return None


class _Branch:
    """A rank that has been asked, for itself or as the head of a block."""

    def __init__(self, targets: list[Peer]) -> None:
        self.targets = targets
        #: Whether the question went without a link: through rank 0, or else by dialling.
        self.relayed = self.dialled = False
        self.heard = False
        self.misses = 0


class Survey(Operation, Generic[Answer]):
    """A question to some ranks, which is done when they have answered or stay silent."""

    def __init__(
        self, number: int, question: Question[Answer], targets: list[Peer], patient: bool
    ) -> None:
        self.number = number
        self.question = question
        self.targets = targets
        self.patient = patient
        self.may_dial = True
        self.flat = False
        self.answers: dict[Peer, Answer] = {}
        self.branches: dict[Peer, _Branch] = {}
        #: Whether anything has happened since the last look.
        self.moved = True
        #: At a head: who has asked, under which number, and the answers that it has yet to get.
        self.asker: tuple[Peer, int] | None = None
        self.unsent: dict[Peer, Answer] = {}


def _merge(answers: Mapping[Peer, Hashable]) -> _Merged:
    groups: dict[Hashable, list[Peer]] = {}
    for peer, answer in answers.items():
        groups.setdefault(answer, []).append(peer)
    return [(answer, tree.pack(group)) for answer, group in groups.items()]


class Surveys:
    """The questions that one rank has asked, or passes on."""

    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self._numbers = count(1)
        self._open: dict[int, Survey[Any]] = {}
        #: A survey that is done still takes answers, for as long as somebody keeps it.
        self._kept: WeakValueDictionary[int, Survey[Any]] = WeakValueDictionary()
        self._inquiries: list[Task] = []
        rank.control.handlers["ask"] = self._on_ask
        rank.control.handlers["answer"] = self._on_answer
        rank.exits.on_exit.append(self._on_exit)

    def inquire(self, steps: TaskSteps) -> None:
        """Start a task that this rank is to finish before it leaves. Hold the lock."""
        task = Task(self.rank.progress, steps).schedule()
        self.rank.progress.after(0, self.rank.progress.wake)  # an event, for the standby thread
        self._inquiries = [*(other for other in self._inquiries if not other.done), task]

    def are_settled(self) -> bool:
        """Return whether all those tasks have ended."""
        return all(task.done for task in self._inquiries)

    def ask(
        self,
        peers: Iterable[Peer],
        question: Question[Answer],
        may_dial: bool = True,
        patient: bool = True,
        flat: bool = False,
    ) -> Survey[Answer]:
        """Put a question to ranks. If rank 0 passes nothing on, they are dialled.

        Unless the survey is `patient`, it doesn't wait for those that are known to be silent.
        If it is `flat`, each answers for itself, and so after what else it has told this rank.
        """
        with self.rank.lock:
            targets = sorted(set(peers), key=lambda peer: peer.id)
            survey = Survey(next(self._numbers), question, targets, patient)
            survey.may_dial = survey.moved = may_dial
            survey.flat = flat
            self._begin(survey)
        return survey

    # Asking

    def _begin(self, survey: Survey[Any]) -> None:
        self._open[survey.number] = self._kept[survey.number] = survey
        self._spread(survey, survey.targets)
        self._finish_if_answered(survey)
        if not survey.done:
            self.rank.progress.after(self.rank.control.patience, partial(self._look_at, survey))

    def _can_serve(self, survey: Survey[Any], peer: Peer) -> bool:
        if survey.flat or not peer.card.direct:  # such a rank may reach nobody but rank 0
            return False
        return peer not in self.rank.exits.known and not self.rank.control.is_silent(peer)

    def _spread(self, survey: Survey[Any], targets: list[Peer]) -> None:
        rank = self.rank
        settled = survey.answers.keys() | rank.exits.known.keys()
        targets = [peer for peer in targets if peer not in settled]
        # These are asked all the same: an answer, however late, shows that they are back.
        silent = set() if survey.patient else set(filter(rank.control.is_silent, targets))
        awaited = [peer for peer in targets if peer not in silent]
        shares = tree.branches(rank.peers, awaited, partial(self._can_serve, survey))
        branches = {peer: _Branch(share) for peer, share in shares.items()}
        survey.branches |= branches
        branches |= {peer: _Branch([peer]) for peer in silent}
        # This rank answers first: once the others' answers are pending, it is not stuck.
        for peer in sorted(branches, key=lambda peer: peer is not rank.me):
            branch = branches[peer]
            if peer.link is None and peer is not rank.me:
                # A head's links serve again and again. Anybody else's would make a full mesh.
                branch.dialled = survey.asker is not None and peer.card.direct
                branch.relayed = not branch.dialled and rank.control.can_relay(peer)
            self._send(survey, peer, branch, direct=branch.dialled)
            if branch.relayed:
                self._bypass_rank_0(survey, peer, branch)

    def _send(self, survey: Survey[Any], peer: Peer, branch: _Branch, direct: bool) -> None:
        message = survey.number, survey.question, tree.pack(branch.targets), survey.patient
        self.rank.control.expect(peer)
        self.rank.control.tell(peer, "ask", *message, direct=direct)

    def _bypass_rank_0(self, survey: Survey[Any], peer: Peer, branch: _Branch) -> None:
        """Ask again directly if rank 0 passes nothing on, and else find out whether it does."""
        control, rank0 = self.rank.control, self.rank.peers.rank0
        if control.can_relay(peer) and not control.is_silent(rank0):
            if control.expect(rank0):
                control.tell(rank0, "ask", 0, Ping(), [], False)
        elif survey.may_dial:
            branch.relayed, branch.misses, survey.moved = False, 0, True
            self._send(survey, peer, branch, direct=True)

    def _look_at(self, survey: Survey[Any]) -> None:
        """Go round those that are silent. End the survey if nothing happens any more."""
        if survey.done:
            return
        control = self.rank.control
        for peer, branch in list(survey.branches.items()):
            branch.misses += 1
            if branch.relayed and not branch.heard:
                self._bypass_rank_0(survey, peer, branch)
            elif branch.dialled and peer.link is None and control.can_relay(peer):
                branch.dialled = False  # a firewall may be in the way
                self._send(survey, peer, branch, direct=False)
            if branch.targets != [peer]:
                survey.moved = True
                if branch.misses >= (_MISSES if branch.heard else 1):
                    self._take_over(survey, peer)
        if survey.branches and survey.moved:
            survey.moved = False
            self._pass_up(survey)
            self.rank.progress.after(control.patience, partial(self._look_at, survey))
        else:
            self._finish(survey)

    def _take_over(self, survey: Survey[Any], head: Peer) -> None:
        self.rank.control.give_up_on(head)
        self._spread(survey, survey.branches.pop(head).targets)

    def _on_exit(self, peer: Peer, news: PeerExit) -> None:
        for survey in list(self._open.values()):
            if peer in survey.branches:
                self._take_over(survey, peer)
                self._finish_if_answered(survey)

    def _on_answer(self, sender: Peer, number: int, merged: _Merged, last: bool) -> None:
        survey = self._kept.get(number)
        if survey is None:
            return
        peers = self.rank.peers
        answers = {peer: answer for answer, runs in merged for peer in tree.unpack(peers, runs)}
        survey.answers = survey.answers | answers  # tasks read it without the lock
        survey.unsent |= answers
        survey.moved = True
        if (branch := survey.branches.get(sender)) is not None:
            branch.heard, branch.misses = True, 0
            if last:
                del survey.branches[sender]
        if survey.done:
            self._pass_up(survey)
        self._finish_if_answered(survey)

    def _finish_if_answered(self, survey: Survey[Any]) -> None:
        if not survey.branches:
            self._finish(survey)

    def _finish(self, survey: Survey[Any]) -> None:
        if self._open.pop(survey.number, None) is None:
            return
        survey.finish()
        if survey.asker is not None:
            rank = self.rank
            rank.exits.pass_on(survey.asker[0], {*survey.targets, *survey.question.concerns(rank)})
            self._pass_up(survey)
            if len(survey.answers) < len(survey.targets):
                rank.progress.after(_LATE, partial(self._forget, survey))

    def _forget(self, survey: Survey[Any]) -> None:
        del self._kept[survey.number]

    # Answering

    def _pass_up(self, survey: Survey[Any]) -> None:
        if survey.asker is not None:
            (asker, number), merged, survey.unsent = survey.asker, _merge(survey.unsent), {}
            self.rank.control.tell(asker, "answer", number, merged, survey.done)

    def _on_ask(self, sender: Peer, *message: Any) -> None:
        # A rank with events pending is not stuck, and those may be only the others' questions.
        self.rank.progress.after_events(partial(self._answer, sender, *message))

    def _answer(
        self, sender: Peer, number: int, question: Question[Any], runs: tree.Runs, patient: bool
    ) -> None:
        rank = self.rank
        if sender is not rank.me:
            rank.exits.pass_on(sender, question.concerns(rank))
            if rank.exits.own is not None:
                rank.exits.pass_on(sender, [rank.me])
                return
        targets = tree.unpack(rank.peers, runs)
        own = {rank.me: question.answer(rank)} if rank.me in targets else {}
        others = [peer for peer in targets if peer is not rank.me]
        rank.control.tell(sender, "answer", number, _merge(own), not others)
        if others:
            survey = Survey(next(self._numbers), question, others, patient)
            survey.asker = sender, number
            self._begin(survey)
