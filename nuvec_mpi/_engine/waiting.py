"""The one place where a call blocks, and all that can end the wait."""

from __future__ import annotations

import sys
from _thread import get_ident
from itertools import count
from math import inf
from time import thread_time
from typing import TYPE_CHECKING

from .._base.deadline import NAP, Deadline, block_timeout
from .._base.errors import Fault
from .._base.settings import COLLECTIVE_TIMEOUT
from .._protocol.operations import AllOf, AnyOf, Operation
from . import diagnosis, sites
from .call import Call
from .report import blocked_in, is_stuck
from .task import Task

if TYPE_CHECKING:
    from .engine import Engine

#: Seconds in a collective after which a notice says who is awaited.
NOTICE_AFTER = 60.0
#: Seconds between looks for a deadlock: at first, and at most. The last rank to block finds
#: it at once, so the others can slow down; but a wildcard isn't told when its senders finish.
_FIRST_PROBE, _LONGEST_GAP, _LONGEST_WILDCARD_GAP = 0.25, 30.0, 1.5
_FIRST_REVIEW = 0.02
#: A review of a long Waitall is slow, so each is followed by this many times as long without.
_REST = 10

_numbers = count()


class Wait:
    """A call that has outlasted its spin. If it is `final`, nobody can wait again after it."""

    def __init__(
        self,
        engine: Engine,
        operation: Operation,
        final: bool = False,
    ) -> None:
        self._final = final
        self.engine = engine
        self.operation = operation
        self.number = next(_numbers)
        self._frame = sys._getframe(1)
        #: Set, under the lock, to end the wait with an error.
        self.verdict: Fault | None = None
        #: None if the user has set no timeout: then only collectives are on the clock.
        self._seconds = block_timeout() or engine.timeout
        self.deadline = Deadline(self._seconds or inf)
        if isinstance(operation, Call):
            self.deadline = operation.deadline = operation.deadline or self.deadline
        self._next_review = self.deadline.elapsed + _FIRST_REVIEW
        self._next_probe, self._gap = self.deadline.elapsed + _FIRST_PROBE, _FIRST_PROBE
        self._fates_seen = 0
        self._was_stuck = True
        self._noticed = False
        self._probe: Task | None = None
        self._expiry: Task | None = None

    def _is_collective(self) -> bool:
        """Return whether a collective must finish first; a worker may wait for one or a task."""
        kinds = [isinstance(leaf, Call) or leaf.collective for leaf in self.operation.leaves()]
        return any(kinds) and (all(kinds) or not isinstance(self.operation, AnyOf))

    @property
    def name(self) -> str:
        """The MPI call that waits."""
        return sites.caller(self._frame)[0]

    @property
    def site(self) -> str:
        """The program's line."""
        frame = sites.caller(self._frame)[1]
        return sites.place(frame) + sites.called_from(frame)

    def calls(self) -> list[Call]:
        """Return the collectives that this waits for."""
        return [leaf for leaf in self.operation.leaves() if isinstance(leaf, Call)]

    def is_over(self) -> bool:
        """Return whether the thread is about to go on."""
        return self.operation.done or self.verdict is not None

    def condemn(self, error: Fault) -> None:
        """End the wait with an error, and its collectives on every rank. Hold the lock."""
        if not self.is_over():
            calls = self.calls()
            self.verdict = self.engine.fates.note(error)
            for call in calls:
                call.fail(error.again(), announce=True)
            if self._final:  # at once: a message that came now would be taken, and lost
                for leaf in list(self.operation.leaves()):
                    self.engine.abandon(leaf)
            self.engine.wake()

    def run(self) -> None:
        """Block until the operation is done, or raise why it never will be."""
        engine, operation, deadline = self.engine, self.operation, self.deadline
        thread = get_ident()
        outer = engine.waits.get(thread)  # a signal handler may call MPI
        try:
            with engine.lock:
                engine.waits[thread], blocked_in[thread] = self, engine
            while not self.is_over():
                if engine.broken is not None:
                    raise engine.broken()
                if engine.paused:
                    deadline.hold()
                nap = deadline.nap()
                if (
                    deadline.elapsed >= self._next_review
                    or engine.fates.changes != self._fates_seen
                    or not (nap or self._expiry)
                ):
                    began = thread_time()
                    self._review()
                    self._next_review += _REST * (thread_time() - began)
                if not engine.sweep():
                    engine.sleep(operation, min(nap or NAP, self._next_review - deadline.elapsed))
                elif not self.is_over():
                    engine.spin(operation)
        finally:
            with engine.lock:
                engine.waits.pop(thread, None)
                blocked_in.pop(thread, None)
                engine.calls += 1
                if outer is not None:
                    engine.waits[thread] = outer
                elif not engine.waits:
                    engine.release_standby()
        if self.verdict is not None:
            raise self.verdict

    def _review(self) -> None:
        engine, operation, elapsed = self.engine, self.operation, self.deadline.elapsed
        with engine.lock:
            self._next_review = elapsed + NAP
            for task in (self._probe, self._expiry):
                if task is not None and task.error is not None:
                    raise task.error  # a signal handler's, if it ran during that task
            if engine.fates.changes != self._fates_seen:
                self._fates_seen = engine.fates.changes
                self._next_probe, self._gap = elapsed, _FIRST_PROBE
            self._check_losses(patient=elapsed < NAP)
            if engine.referee and (objection := engine.referee.objection(operation, elapsed)):
                self.condemn(objection)
            if self.is_over():
                return
            choices = [choice for leaf in operation.leaves() for choice in leaf.needs()]
            for peer in {choice[0] for choice in choices if len(choice) == 1}:
                if peer.link is None and peer is not engine.me:
                    engine.need_link(peer)  # so that we see it end
            collective = self._is_collective()
            self.deadline.seconds = self._seconds or (COLLECTIVE_TIMEOUT if collective else inf)
            if elapsed >= self.deadline.seconds:
                self._expiry = self._expiry or Task(engine, diagnosis.expire(self)).schedule()
            elif elapsed >= NOTICE_AFTER and collective and not self._noticed:
                self._noticed = True
                Task(engine, diagnosis.notice(self)).schedule()
            elif choices and elapsed >= _FIRST_PROBE / 2:
                self._look_for_deadlock(wildcard=max(map(len, choices)) > 1)

    def _check_losses(self, patient: bool) -> None:
        engine, operation = self.engine, self.operation
        if engine.fates.known:
            # Waitany can go on with its other requests when one's rank has simply finished.
            hopeful = isinstance(operation, AnyOf) and not all(
                engine.fates.culprits(leaf, patient) for leaf in operation.leaves()
            )
            engine.fates.check(operation, patient, polling=hopeful)
        if isinstance(operation, AllOf):
            errors = (part.error for part in operation.operations if part.done)
            operation.error = next(filter(lambda error: error is not None, errors), None)

    def _look_for_deadlock(self, wildcard: bool) -> None:
        engine, elapsed = self.engine, self.deadline.elapsed
        stuck = is_stuck(engine, sys._current_frames())
        if stuck and not self._was_stuck:
            self._next_probe, self._gap = elapsed, _FIRST_PROBE
        self._was_stuck = stuck
        if elapsed >= self._next_probe and (self._probe is None or self._probe.done):
            self._next_probe = elapsed + self._gap
            self._gap = min(2 * self._gap, _LONGEST_WILDCARD_GAP if wildcard else _LONGEST_GAP)
            self._probe = Task(engine, diagnosis.probe(self)).schedule()
