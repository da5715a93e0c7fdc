"""Answers `nuvec-mpirun --status` for this host's ranks, which need do nothing for that."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from operator import attrgetter

from ...._status.record import Record
from ...._status.state import ANY, State
from ..record import COLLECTING
from .local_rank import LocalRank
from .questions import SilenceError, Watcher
from .states import Wait
from .waits import Waits, contexts_of

#: Seconds for the ranks' Python to say where it is. The command waits for one second in all.
_ANSWER_TIME = 0.4


class Status:
    """Any host's watcher asks the others for itself, so that this works without the leader."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._is_asked = threading.Event()
        #: The records that have been asked about the whole job.
        self._for_job: set[Record] = set()

    def add(self, rank: LocalRank) -> None:
        """Answer for a rank from now on. Hold the lock."""
        if rank.status is not None:
            self._watcher.host.watch(rank.status.fileno(), partial(self._on_question, rank.status))

    def _on_question(self, record: Record) -> None:
        if record.take_question():
            self._for_job.add(record)
        self._is_asked.set()

    def run(self) -> None:
        """Answer for ever."""
        while self._is_asked.wait():
            self._is_asked.clear()
            with suppress(SilenceError):
                self._answer(self._states())

    def _answer(self, states: dict[int, State]) -> None:
        with self._watcher.lock:
            for number, rank in self._watcher.host.ranks.items():
                if rank.status is not None and number in states:
                    rank.status.answer({number: states[number]}, whole=False)
                    if rank.status in self._for_job:
                        rank.status.answer(states, whole=True)
            self._for_job.clear()

    def _states(self) -> dict[int, State]:
        watcher = self._watcher
        watcher.prompt(_ANSWER_TIME)
        doing, read = watcher.ask_ranks(LocalRank.doing), watcher.ask_ranks(LocalRank.state)
        waits = Waits(read, watcher.ask_ranks(LocalRank.members, contexts_of(read.values())))
        verdicts = watcher.ask_hosts(attrgetter("verdicts"))[0]
        whole = {each: _joined(each, waits) for each in set(doing.values())}
        verdict, places = "\n".join(verdicts), watcher.places()
        return {
            rank: whole[each]._replace(host=places[rank][0], pid=places[rank][1], verdict=verdict)
            for rank, each in doing.items()
        }


def _joined(threads: Iterable[tuple[State, Wait | None]], waits: Waits) -> State:
    """Return a rank's state, given those of its threads, with whom each waits for."""
    states = []
    for state, wait in threads:
        transfers = wait.transfers if wait else ()
        sets = {waits.awaited(each) for each in transfers}
        ranks = set[int]().union(*({ANY} if each is None else each for each in sets))
        calls = [f"{each.context} {each.tag}" for each in transfers if each.kind == COLLECTING]
        states.append(state._replace(waits_for=tuple(sorted(ranks)), collective="".join(calls[:1])))
    return states[0]._replace(also=tuple(states[1:]))
