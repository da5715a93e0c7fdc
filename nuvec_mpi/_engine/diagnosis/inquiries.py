"""What the searches for deadlocks and for stalls share.

A rank that has waited for a while only tells the leader so. The leader makes one inquiry at a
time for all of them, and rests after each.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable

from ..operations import Operation
from ..peers import Peer, PeerId
from ..task import Pause, Task, TaskSteps
from . import waitgraph
from .surveys import Answer, Question, Surveys

#: Seconds of rest for each answer that a core has given, which is some 50 times what it costs.
_REST_PER_ANSWER = 0.02
#: More cores than these earn no shorter rest, since the leader reads all the answers alone.
_MOST_CORES = 32
_SHORTEST_REST = 0.05


class Inquiries:
    """A leader's inquiries of one kind. Methods that are not steps need the lock."""

    def __init__(self, surveys: Surveys) -> None:
        self._surveys = surveys
        self._rank = surveys.rank
        #: The ranks for the next inquiry to start from.
        self._suspects: set[Peer] = set()
        self._task: Task | None = None
        self._busy = False
        self._answers = 0

    def check(self) -> None:
        """Raise, once, what has gone wrong in an inquiry."""
        if self._task is not None and (error := self._task.error) is not None:
            self._task = None
            raise error

    def _inquire(self, starts: set[Peer]) -> Generator[Operation, None, bool]:
        """Look into the waits of some ranks. Return whether any has been ended."""
        raise NotImplementedError

    def _take_up(self, suspects: Iterable[Peer]) -> None:
        self._suspects.update(suspects)
        if not self._busy:
            self._busy = True
            self._task = Task(self._rank.progress, self._serve()).schedule()

    def _serve(self) -> TaskSteps:
        rank = self._rank
        hosts = len({peer.card.host for peer in rank.peers.world})
        cores = min(hosts * (os.cpu_count() or 1), _MOST_CORES)
        try:
            while True:
                with rank.lock:
                    suspects, self._suspects = self._suspects, set()
                    if not suspects or rank.exits.own is not None:
                        self._busy = False
                        return
                self._answers = 0
                faulty = yield from self._inquire(suspects)
                rest = 0 if faulty else _REST_PER_ANSWER * self._answers / cores
                yield Pause(rank.progress, max(rest, _SHORTEST_REST))
        except BaseException:
            self._busy = False
            raise

    def _ask(
        self, ids: Iterable[PeerId], question: Question[Answer]
    ) -> Generator[Operation, None, dict[PeerId, Answer]]:
        peers = filter(None, map(self._rank.peers.by_id.get, ids))
        yield (survey := self._surveys.ask(peers, question, patient=False))
        self._answers += len(survey.answers)
        return {peer.id: answer for peer, answer in survey.answers.items()}

    def _search(
        self,
        starts: set[Peer],
        question: Question[Answer],
        ways_in: Callable[[Answer], waitgraph.Ways | None],
    ) -> Generator[Operation, None, tuple[dict[PeerId, Answer], set[PeerId]]]:
        """Ask some ranks, then those that they wait for, and so on.

        Return the answers, and the ranks that seem to wait for ever.
        """
        heard: dict[PeerId, Answer] = {}
        world = [each.id for each in self._rank.peers.world]
        search = waitgraph.search([each.id for each in starts], world)
        try:
            asked = next(search)
            while True:
                answers = yield from self._ask(asked, question)
                heard |= answers
                asked = search.send(
                    {id_: ways for id_, each in answers.items() if (ways := ways_in(each))}
                )
        except StopIteration as end:
            return heard, end.value

    def _tell_of_exits(self, group: Iterable[Peer], awaited: set[PeerId]) -> None:
        """Tell waiters which of the ranks that they wait for have ended."""
        rank = self._rank
        if ended := [peer for peer in rank.exits.known if peer.id in awaited]:
            for peer in set(group) - {rank.me}:
                rank.exits.pass_on(peer, ended)
