"""Answers `nuvec-mpirun --status`: for this rank, or for its whole job."""

from __future__ import annotations

import _thread
from collections.abc import Sequence
from select import POLLIN
from time import monotonic
from types import BuiltinFunctionType

from ..._base.stacks import stack_of, thread_frames
from ..._status.record import Record
from ..._status.state import ANY, State
from .. import sites
from ..blocked import BlockedCall
from ..last_call import LAST_CALL
from ..peers import Peer
from ..polls import Poller
from ..rank import Rank
from ..task import Pause, Task, TaskSteps
from .surveys import Question, Surveys

#: Seconds more that silent ranks get to answer.
_LAST_CALL = 0.6
_THREADS = 8


class _Doing(Question[State]):
    """What are you doing?"""

    def answer(self, rank: Rank) -> State:
        return state_of(rank)


class _Neighbours(Question[tuple[tuple[int, State | None], ...]]):
    """What do the records say of those of these ranks that are on your host?"""

    def __init__(self, numbers: list[int]) -> None:
        self.numbers = numbers

    def answer(self, rank: Rank) -> tuple[tuple[int, State | None], ...]:
        from ..._status.records import look_at  # here, to keep start-up short

        cards = [rank.peers.world[number].card for number in self.numbers]
        near = [card for card in cards if card.host == rank.me.card.host]
        return tuple((card.rank, look_at(card.job, card.pid)) for card in near)


def state_of(rank: Rank) -> State:
    """Return what this rank is doing. Hold the lock."""
    if rank.exits.own is not None:
        return State("ended", detail=rank.exits.own.text)
    waits, home = rank.blocked.threads(), rank.blocked.home
    doing = {
        thread: [_waiting(rank, wait) for wait in waits[thread][:_THREADS]] for thread in waits
    }
    doing |= {thread: [_polling(rank, each)] for thread, each in dict(rank.polls.waiting).items()}
    if home not in doing and (frame := thread_frames().get(home)) is not None:
        name = sites.caller(frame)[0]
        doing[home] = [State("waiting" if name else "running", name, stack_of(frame))]
    states = [
        state for each in sorted(doing, key=lambda each: each != home) for state in doing[each]
    ]
    first, *others = states or [State("running")]
    return first._replace(also=tuple(others[:_THREADS]), verdict=rank.blocked.stall or "")


def _waiting(rank: Rank, wait: BlockedCall) -> State:
    seconds = round(wait.deadline.elapsed, 1)
    collective = "".join(str(call.topic) for call in wait.calls()[:1])
    state = State("waiting", wait.name, wait.stack, seconds, collective=collective)
    return _needing(rank, state, wait.needs())


def _polling(rank: Rank, poller: Poller) -> State:
    state = State("polling", poller.call, poller.stack, round(monotonic() - poller.began, 1))
    choices = [[rank.peers.by_id[id_] for id_ in choice] for way in poller.ways for choice in way]
    return _needing(rank, state, choices)


def _needing(rank: Rank, state: State, choices: Sequence[Sequence[Peer]]) -> State:
    """Add to a state whom it waits for: somebody from each of the choices."""
    job = rank.me.card.job
    certain = {choice[0] for choice in choices if len(choice) == 1}
    numbers = {peer.card.rank for peer in certain if peer.card.job == job}
    numbers |= {ANY for choice in choices if len(choice) > 1}
    strangers = rank.peers.name_all(peer for peer in certain if peer.card.job != job)
    return state._replace(waits_for=tuple(sorted(numbers)), detail=strangers)


class Status:
    """One engine's record. Methods that are not steps need the lock, apart from `_on_wait`."""

    def __init__(self, surveys: Surveys) -> None:
        self._surveys = surveys
        self._rank = surveys.rank
        self._record: Record | None = None
        #: The wait that is in the record, and whom it was for.
        self._noted: tuple[BlockedCall, list[Sequence[Peer]]] | None = None
        self._inquiry: Task | None = None

    def open(self, agent: int) -> None:
        """Let `--status` find this rank from now on, and the pid of its agent if it has one."""
        rank, card = self._rank, self._rank.me.card
        hosts = (peer.card.hostname for peer in rank.peers.world)
        size = len(rank.peers.world)
        self._record = record = Record.create(card.job, card.rank, size, hosts, agent)
        if record is not None:
            LAST_CALL.add(record)
            rank.blocked.observer = self._on_wait
            rank.progress.watch(record.fileno(), POLLIN, lambda events: self._on_question(record))
            # A world of one needs the thread for nothing else. gevent's stand-in would block it.
            if isinstance(_thread.start_new_thread, BuiltinFunctionType):
                rank.progress.stand_by()

    def close(self) -> None:
        """Undo `open`, once the core watches nothing any more."""
        if (record := self._record) is not None:
            LAST_CALL.remove(record)
            record.close()

    def _on_wait(self, wait: BlockedCall, ongoing: bool) -> None:
        """Record one wait that lasts. For an `ongoing` one, the lock is held."""
        noted = self._noted
        if self._record is None or (noted is not None and noted[0] is not wait):
            return
        if ongoing and noted != (wait, wait.choices):
            self._noted = wait, wait.choices
            self._record.note_wait(_waiting(self._rank, wait))
        elif not ongoing and noted is not None:
            self._record.note_wait(None)
            self._noted = None

    def _on_question(self, record: Record) -> None:
        # As tasks, since an error in those doesn't reach the program.
        progress, whole = self._rank.progress, record.take_question()
        Task(progress, self._answer_for_self(record)).schedule()
        if whole and (self._inquiry is None or self._inquiry.done):
            self._inquiry = Task(progress, self._answer_for_job(record)).schedule()

    def _answer_for_self(self, record: Record) -> TaskSteps:
        with self._rank.lock:
            self._answer(record, {self._rank.me: state_of(self._rank)}, False)
        yield from ()

    def _answer_for_job(self, record: Record) -> TaskSteps:
        rank, world = self._rank, self._rank.peers.world
        yield (survey := self._surveys.ask(world, _Doing()))

        def silent() -> list[int]:
            with rank.lock:
                heard = survey.answers.keys() | rank.exits.known.keys()
            return [peer.card.rank for peer in world if peer not in heard]

        states = dict.fromkeys(world, State("unknown"))
        if silent():
            yield Pause(rank.progress, _LAST_CALL)
        if numbers := silent():
            hosts = {world[number].card.host for number in numbers}
            by_host = {peer.card.host: peer for peer in survey.answers if peer.card.host in hosts}
            yield (looks := self._surveys.ask(by_host.values(), _Neighbours(numbers)))
            for seen in looks.answers.values():
                states |= {world[number]: state for number, state in seen if state}
        with rank.lock:
            states |= survey.answers
            for peer in rank.exits.known.keys() & states:
                states[peer] = State("ended", detail=rank.exits.known[peer].text)
            self._answer(record, states, True)

    def _answer(self, record: Record, states: dict[Peer, State], whole: bool) -> None:
        placed = {
            peer.card.rank: state._replace(host=peer.card.hostname, pid=peer.card.pid)
            for peer, state in states.items()
        }
        record.answer(placed, whole)
