"""The one place where a call blocks for long, and all that can end the wait."""

from __future__ import annotations

import sys
from _thread import get_ident
from collections.abc import Callable, Sequence
from math import inf
from time import monotonic, thread_time
from typing import ClassVar, Protocol

from .._base.deadline import NAP, block_timeout
from .._base.errors import Fault
from .._base.settings import COLLECTIVE_TIMEOUT
from .blocked import BlockedCall, blocked_in
from .connections import Connections
from .diagnosis import lost_peers
from .diagnosis.deadlock import Deadlocks
from .diagnosis.launcher import Launcher
from .diagnosis.leader import Leader
from .diagnosis.mismatch import Mismatches
from .diagnosis.stall_watch import StallWatch
from .diagnosis.stuck import is_idle
from .diagnosis.surveys import Surveys
from .diagnosis.timeout import Timeouts
from .diagnosis.tree import is_crowd
from .diagnosis.verdicts import condemn
from .operations import AllOf, AnyOf, Operation
from .peers import Peer
from .task import Task
from .transfers import Call

#: Seconds in a collective after which a notice says who is awaited.
NOTICE_AFTER = 60.0
#: Seconds between searches for a deadlock: at first, and at most. The last rank to block has one
#: made at once, so the others can slow down; but a wildcard isn't told when its senders finish.
_SHORTEST_GAP, _LONGEST_GAP, _LONGEST_WILDCARD_GAP = NAP / 2, 30.0, 1.5
#: Ranks that share a core share its time for this too. For each of them, so many seconds lie
#: between two reviews of a wait, and between two searches that it asks for.
_REVIEW_SHARE, _SEARCH_SHARE = 0.02, 0.04
#: A deadline takes a much longer sleep for a suspension.
_LONGEST_NAP = 0.6
#: A review of a long Waitall is slow, so each is followed by this many times as long without.
_REST = 10
#: Seconds between turns for the requests of other engines.
_OTHER_ENGINES = 0.002


class Referee(Protocol):
    """Knows of ranks that are alive but will not do their part, as a test runner does."""

    def objection(self, operation: Operation, waited: float | None) -> Fault | None:
        """Return the error that ends a wait of so many seconds, or a poll if that is None."""


class Waiter:
    """Waits and polls for one engine. The caller does not hold the lock."""

    #: Called with each operation that a call begins to wait for, and with it and True after.
    observer: ClassVar[Callable[[Operation, bool], None] | None] = None

    def __init__(
        self,
        surveys: Surveys,
        leader: Leader,
        mismatches: Mismatches,
        launcher: Launcher,
        connections: Connections,
    ) -> None:
        self.rank = surveys.rank
        self.mismatches = mismatches
        self.launcher = launcher
        self.connections = connections
        self.timeouts = Timeouts(surveys, leader, launcher)
        self.deadlocks = Deadlocks(surveys, leader, mismatches)
        self.stalls = StallWatch(surveys, leader, launcher, self._rewatch)
        self.referee: Referee | None = None

    def set_referee(self, referee: Referee | None) -> None:
        """Ask this about every wait that lasts, and every poll that finds nothing."""
        with self.rank.lock:
            self.referee = referee
            self._rewatch()

    def _rewatch(self) -> None:
        """Tell the core which polls to show us. Hold the lock."""
        core = self.rank.progress.core
        core.sampling = self.stalls.activity.is_sampling
        core.watchful = bool(self.referee or self.rank.exits.known or core.sampling)

    def wait(
        self, operation: Operation, final: bool = False, also: Callable[[], object] | None = None
    ) -> None:
        """Block until `operation` is done; its `error` says whether it failed.

        Raises on a timeout or deadlock. If the wait is `final`, the operation is abandoned then.
        `also` is called again and again meanwhile.
        """
        if (observer := Waiter.observer) is not None:
            observer(operation, False)
        try:
            if not self.rank.progress.wait_briefly(operation):
                Wait(self, operation, final).run(also)
        finally:
            if observer is not None:
                observer(operation, True)

    def test(self, operation: Operation) -> bool:
        """Make progress without waiting. Return whether `operation` is done."""
        if not operation.done:
            self.rank.progress.poll()
        if not operation.done:
            self.review_poll(operation)
        return operation.done

    def review_poll(self, operation: Operation) -> None:
        """Raise, or fail the operation, if polling for it is of no use."""
        rank = self.rank
        if rank.progress.broken is not None:
            raise rank.progress.broken()
        if rank.exits.known and any(
            lost_peers.culprits(rank, leaf, False) for leaf in operation.leaves()
        ):
            with rank.lock:
                lost_peers.fail_doomed(rank, self.mismatches, operation, False, polling=True)
        if self.referee and (objection := self.referee.objection(operation, None)):
            raise objection
        self.note_poll(operation)

    def note_poll(self, operation: Operation) -> None:
        """Count a poll that has found nothing. Raise if it is part of a stall that is to end."""
        self.rank.polls.reviewed += 1
        if self.stalls.activity.is_sampling:
            self.stalls.activity.sample(operation)


class Wait(BlockedCall):
    """A blocked call, which looks now and then into why it is still waiting."""

    def __init__(self, waiter: Waiter, operation: Operation, final: bool) -> None:
        super().__init__(operation, final, sys._getframe(1))
        self._waiter = waiter
        self._rank = waiter.rank
        #: None if the user has set no timeout: then only collectives are on the clock.
        self._seconds = block_timeout() or self._rank.settings.timeout
        self.deadline.seconds = self._seconds or inf
        if isinstance(operation, Call):
            self.deadline = operation.deadline = operation.deadline or self.deadline
        self._next_review = self.deadline.elapsed
        self._links_seen = 0
        #: From when on a search for deadlocks finds this wait as it is now.
        self._steady_at = inf
        self._exits_seen = 0
        self._was_idle = True
        self._noticed = False
        self._expiry: Task | None = None

    def _is_collective(self) -> bool:
        """Return whether a collective must finish first; a worker may wait for one or a task."""
        kinds = [leaf.collective for leaf in self.operation.leaves()]
        return any(kinds) and (all(kinds) or not isinstance(self.operation, AnyOf))

    def run(self, also: Callable[[], object] | None) -> None:
        """Block until the operation is done, or raise why it never will be."""
        rank, waits, thread = self._rank, self._rank.blocked.by_thread, get_ident()
        outer = waits.get(thread)  # a signal handler may call MPI
        try:
            waits[thread], blocked_in[thread] = self, rank.me
            while not self.is_over():
                nap = self._turn()
                if also is not None:
                    nap = min(nap, _OTHER_ENGINES)
                    also()
                rank.progress.wait_for_change(self._needs_a_turn, nap, spin=False)
        finally:
            waits.pop(thread, None)
            blocked_in.pop(thread, None)
            if outer is not None:
                waits[thread], blocked_in[thread] = outer, rank.me
            rank.blocked.observer(self, False)
        if self.verdict is not None:
            with rank.lock:  # the thread that passed it is still telling the other ranks
                raise self.verdict

    def _needs_a_turn(self) -> bool:
        return self.is_over() or self._rank.exits.changes != self._exits_seen

    def _turn(self) -> float:
        """Review the wait if that is due. Return for how many seconds it may then sleep."""
        rank, deadline = self._rank, self.deadline
        if rank.progress.broken is not None:
            raise rank.progress.broken()
        if self._waiter.launcher.paused:
            deadline.hold()
        nap = min(deadline.remaining(), _LONGEST_NAP)
        if (
            deadline.elapsed >= self._next_review
            or self._needs_a_turn()
            or not (nap or self._expiry)
        ):
            began = thread_time()
            with rank.lock:
                self._review()
            self._next_review += _REST * (thread_time() - began)
        return min(nap or NAP, self._next_review - deadline.elapsed)

    def _review(self) -> None:
        rank, waiter = self._rank, self._waiter
        operation, elapsed = self.operation, self.deadline.elapsed
        crowded_nap = min(_REVIEW_SHARE * rank.control.crowding, _LONGEST_NAP)
        self._next_review = elapsed + (NAP if rank.exits.known else max(NAP, crowded_nap))
        if self._expiry is not None and self._expiry.error is not None:
            raise self._expiry.error
        waiter.deadlocks.check()
        waiter.stalls.check()
        if rank.exits.changes != self._exits_seen:
            self._exits_seen = rank.exits.changes
            self._steady_at = monotonic()
        self._check_losses(patient=elapsed < NAP)
        if waiter.referee and (objection := waiter.referee.objection(operation, elapsed)):
            condemn(rank, self, objection)
        if self.is_over():
            return
        choices = self.needs()
        self._note_progress(choices)
        if elapsed >= _SHORTEST_GAP:
            rank.blocked.observer(self, True)
        for peer in {choice[0] for choice in choices if len(choice) == 1} - {rank.me}:
            waiter.connections.need_link(peer)  # so that we see it end
        collective = self._is_collective()
        self.deadline.seconds = self._seconds or (COLLECTIVE_TIMEOUT if collective else inf)
        if elapsed >= self.deadline.seconds:
            if self._expiry is None:
                self._expiry = Task(rank.progress, waiter.timeouts.expire(self)).schedule()
        elif elapsed >= NOTICE_AFTER and collective and not self._noticed:
            self._noticed = True
            Task(rank.progress, waiter.timeouts.notice(self)).schedule()
        elif choices and elapsed >= _SHORTEST_GAP:
            self._look_for_deadlock(wildcard=max(map(len, choices)) > 1)

    def _note_progress(self, choices: list[Sequence[Peer]]) -> None:
        """Put off the search for a wait that has moved on, or is still connecting to many ranks."""
        links = len(self._rank.progress.links)
        if choices != self.choices or (is_crowd(choices) and links != self._links_seen):
            self._steady_at = monotonic() + _SHORTEST_GAP
        self.choices, self._links_seen = choices, links

    def _check_losses(self, patient: bool) -> None:
        rank, operation = self._rank, self.operation
        if rank.exits.known:
            # Waitany can go on with its other requests when one's rank has simply finished.
            hopeful = isinstance(operation, AnyOf) and not all(
                lost_peers.culprits(rank, leaf, patient) for leaf in operation.leaves()
            )
            lost_peers.fail_doomed(rank, self._waiter.mismatches, operation, patient, hopeful)
        if isinstance(operation, AllOf):
            errors = (part.error for part in operation.operations if part.done)
            operation.error = next(filter(lambda error: error is not None, errors), None)

    def _look_for_deadlock(self, wildcard: bool) -> None:
        """Have a search made if none has seen this wait, and again whenever its age has doubled."""
        rank, now = self._rank, monotonic()
        idle = is_idle(rank)
        if idle and not self._was_idle:
            self._steady_at = now
        self._was_idle = idle
        due, searched_at = self._steady_at, rank.blocked.searched_at
        if searched_at >= due:
            longest = _LONGEST_WILDCARD_GAP if wildcard else _LONGEST_GAP
            shortest = max(_SHORTEST_GAP, _SEARCH_SHARE * rank.control.crowding)
            due = searched_at + max(min(searched_at - due, longest), shortest)
        if now >= due and (idle or self.calls()):
            rank.blocked.searched_at = now
            self._waiter.deadlocks.suspect()
