"""For how long this rank has done nothing but wait or poll. Methods need the lock."""

from __future__ import annotations

import resource
import sys
from _thread import get_ident
from collections.abc import Callable, Iterable
from time import monotonic, perf_counter, process_time, thread_time

from ..._base.errors import Fault
from ..._base.stacks import stack_of, thread_frames
from ..._base.startup import NamedTuple
from ..._core import active
from .. import sites, threads
from ..blocked import BlockedCall
from ..operations import Operation
from ..polls import Poller
from ..progress import standby_threads
from ..rank import Rank
from .hints import HINTS, hints_for
from .stuck import ways_through
from .verdicts import condemn
from .waitgraph import Ways, ways_out

#: Seconds of processor time for each sample of polls, after the last that showed something new.
_SAMPLE_TIME = 0.002
#: The processor time that is no computing. In seconds: for a turn of a loop that polls, for each
#: request in a poll, for a sleep, and for a poll or a window's message that Python handles.
_TURN, _REQUEST, _SLEEP, _IN_PYTHON, _WINDOW_MESSAGE = 2.5e-6, 1e-7, 1e-4, 5e-5, 8e-4
#: A poll may take so many times as long as the progress that it makes, and a request in it so many
#: times as long in Python as in the compiled core.
_POLL_FACTOR, _PYTHON_FACTOR = 6, 50
#: The share of a core that waiting may take; and the further share that shows computing.
_WAITING_SHARE, _COMPUTING_SHARE = 0.02, 0.03
#: Credit comes back in a frame of its own, after more messages of a window than these.
_MESSAGES_PER_CREDIT = 4096


class _Counts(NamedTuple):
    """What a rank has done so far."""

    #: Whatever shows by changing that the rank gets on.
    signs: tuple[object, ...]
    frames: int
    window_messages: int
    polls: int
    reviewed: int
    sleeps: int
    #: Of processor time, with that of the subprocesses which have ended.
    seconds: float


class Activity:
    """One rank's account of itself. `look` is called every `period` seconds."""

    def __init__(
        self, rank: Rank, period: float, patience: float, rewatch: Callable[[], None]
    ) -> None:
        """`rewatch` is called when `is_sampling` has changed."""
        self._rank = rank
        self._period = period
        self._rewatch = rewatch
        # A rank that shares its core with many gets little of it, however hard it computes.
        self._share = 1 / min(max(rank.control.crowding / 4, 1), 4)
        self._most_surplus = _COMPUTING_SHARE * self._share * patience
        self.is_sampling = False
        #: Whether messages of windows have moved while it waited.
        self.serves_polls = False
        self._waited = 0.0
        self._looked_at = self._sampling_since = monotonic()
        #: The counts at the last look, and at the last one that found a change.
        self._counts: _Counts | None = None
        self._first: _Counts | None = None
        self._polls_seen = 0
        #: Whether it has polled since it last got on. A loop may sleep through many looks.
        self._has_polled = False
        #: Seconds of processor time: beyond what waiting takes, left for the sample, and spent on
        #: samples; and of one attempt at progress.
        self._surplus = self._sample_time = self._spent = self._progress_time = 0.0
        self._requests = 1
        #: What the next poll of each thread raises.
        self._verdicts: dict[int, Fault] = {}

    @property
    def waited(self) -> float:
        """The seconds for which it has waited; if a thread polls, until its last poll."""
        seen = [poller.seen_at for poller in self._rank.polls.waiting.values()]
        return max(self._waited - max(self._looked_at - min(seen, default=self._looked_at), 0), 0)

    def waits(self) -> list[BlockedCall]:
        """Return the blocked calls and awaits, but for those that are part of a poll."""
        calls, pollers = self._rank.blocked.threads(), self._rank.polls.waiting
        return [wait for thread in calls if thread not in pollers for wait in calls[thread]]

    def ways(self) -> Ways | None:
        """Return what could get it going, or None if it has moved on since the last look."""
        rank, waits = self._rank, self.waits()
        if not self._waited or self._has_moved(self._count()) or rank.exits.unsettled():
            return None
        ways = ways_through(rank, waits)
        if ways is None:
            return None
        ended = filter(rank.exits.is_silenced, rank.exits.known)
        silenced = {peer.id for peer in (*ended, *rank.blocked.idle_peers)}
        polled = {
            tuple(tuple(peer for peer in choice if peer not in silenced) for choice in way)
            for poller in rank.polls.waiting.values()
            for way in poller.ways
        }
        # If no thread is in MPI, the others wait for one that has died.
        ways = (*ways, *sorted(polled)) if waits or polled else (((rank.me.id,),),)
        return ways if all(ways) else None

    def bystanders(self) -> list[int] | None:
        """Return the threads that might yet act, or None if this rank is not waiting."""
        rank, frames = self._rank, thread_frames()
        waiting = {*rank.blocked.threads(), *rank.polls.waiting}
        if not (waiting or threads.crashes):
            return None
        frames = {thread: frames[thread] for thread in frames.keys() - standby_threads}
        return threads.bystanders(frames, waiting, rank.blocked.home)

    # Looking

    def look(self, paused: bool) -> None:
        """Add the time since the last look, or start again from 0."""
        rank, polls, now = self._rank, self._rank.polls, monotonic()
        gap = min(now - self._looked_at, 2 * self._period)  # the job may have been suspended
        self._looked_at = now
        seen, self._polls_seen = self._polls_seen, rank.progress.core.polls + polls.reviewed
        has_polled = seen != self._polls_seen
        may_wait = has_polled or self._has_polled or rank.blocked or threads.crashes
        counts = self._count() if may_wait and not paused else None
        if counts is None or self._counts is None or self._has_moved(counts):
            self._first, self._surplus, self.serves_polls = counts, 0.0, False
            self._has_polled = has_polled
            self._start_over()
            self._verdicts.clear()
            self._set_sampling(False)
        else:
            self.serves_polls |= counts.window_messages != self._counts.window_messages
            if self._has_computed(self._counts, counts, gap):
                self._start_over()
            polls.waiting = self._still_polling(now)
            self._waited = 0.0 if self.bystanders() is None else self._waited + gap
            if has_polled or (self._has_polled and self._counts is self._first):
                self._set_sampling(True)
            self._has_polled |= has_polled
        self._counts, self._spent = counts, 0.0

    def _start_over(self) -> None:
        polls = self._rank.polls
        self._waited, polls.by_thread, polls.waiting = 0.0, {}, {}

    def _count(self) -> _Counts:
        rank, polls, core = self._rank, self._rank.polls, self._rank.progress.core
        states = [core.peer_state(peer.number) for peer in (rank.me, *rank.progress.links)]
        calls = dict(rank.blocked.by_thread)
        waits = {wait.number for thread, wait in calls.items() if thread not in polls.by_thread}
        # Whether or not a large message gets on, it is the network that the rank waits for.
        arriving = object() if any(state[-1] for state in states) else None
        left = sum(peer.was_linked for peer in rank.exits.known)
        return _Counts(
            (waits, arriving, left, core.window_news + polls.window_news),
            sum(state[0] + state[1] for state in states),
            polls.window_messages,
            core.polls,
            polls.reviewed,
            resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw,
            process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]),
        )

    def _has_moved(self, new: _Counts) -> bool:
        if (old := self._first) is None or old.signs != new.signs:
            return True
        messages = new.window_messages - old.window_messages
        # A window's message is counted a moment after its frame, and each rank may have sent one.
        slack = messages and len(self._rank.progress.links) + messages // _MESSAGES_PER_CREDIT
        return new.frames - old.frames > messages + slack

    def _has_computed(self, old: _Counts, new: _Counts, gap: float) -> bool:
        """Return whether the process has used much more processor time than waiting takes."""
        requests = _REQUEST * self._requests
        per_poll = _TURN + _POLL_FACTOR * self._progress_time
        per_poll += requests if active.core.HAS_RINGS else _PYTHON_FACTOR * requests
        allowed = (
            _WAITING_SHARE * self._share * gap
            + self._spent
            + per_poll * (new.polls - old.polls)
            + (_IN_PYTHON + _PYTHON_FACTOR * requests) * (new.reviewed - old.reviewed)
            + _WINDOW_MESSAGE * (new.window_messages - old.window_messages)
            + _SLEEP * (new.sleeps - old.sleeps)
        )
        surplus = self._surplus + new.seconds - old.seconds - allowed
        self._surplus = min(max(surplus, 0.0), self._most_surplus)
        return surplus > self._most_surplus

    def _still_polling(self, now: float) -> dict[int, Poller]:
        """Return the pollers that have just polled, or sleep as they have between other polls."""
        polls, frames, recently = self._rank.polls, thread_frames(), 2 * self._period
        polls.by_thread = {key: each for key, each in polls.by_thread.items() if key in frames}
        return {
            thread: poller
            for thread, poller in polls.by_thread.items()
            if (age := now - poller.seen_at) <= recently
            or (age <= recently + 1.5 * poller.longest_gap and threads.is_asleep(frames[thread]))
        }

    # Samples of polls

    def _set_sampling(self, on: bool) -> None:
        self._sample_time = _SAMPLE_TIME
        if on != self.is_sampling:
            self.is_sampling, self._sampling_since = on, monotonic()
            self._rewatch()

    def sample(self, operation: Operation) -> None:
        """Note a poll that has found nothing, or raise its verdict. This takes the lock itself."""
        rank, began, now = self._rank, thread_time(), monotonic()
        if self._sample_time == _SAMPLE_TIME:
            self._progress_time = min(self._time_progress() for _ in range(3))
        with rank.lock:
            if not self.is_sampling:
                return
            poller = rank.polls.by_thread.setdefault(get_ident(), Poller(self._sampling_since))
            poller.longest_gap, poller.seen_at = max(poller.longest_gap, now - poller.seen_at), now
            if (verdict := self._verdicts.pop(get_ident(), None)) is not None:
                self._start_over()
                raise verdict
            is_new = self._learn(poller, operation)
            self._spent += (spent := thread_time() - began)
            self._sample_time = (_SAMPLE_TIME if is_new else self._sample_time) - spent
            if self._sample_time < 0 and not is_new and not self._verdicts:
                self._set_sampling(False)

    def _time_progress(self) -> float:
        began = perf_counter()
        self._rank.progress.core.poll()
        return perf_counter() - began

    def _learn(self, poller: Poller, operation: Operation) -> bool:
        """Add a poll to what is known of its thread. Return whether it was for something new."""
        ways = set(ways_out([operation], lambda peer: True))
        if operation.done or ways <= poller.ways:
            return False
        leaves = list(operation.leaves())
        if not poller.ways:
            frame = sys._getframe(1)
            poller.call, poller.stack = sites.caller(frame)[0], stack_of(frame)
            poller.hints = [hint for leaf in leaves[:HINTS] for hint in hints_for(self._rank, leaf)]
        self._requests = max(len(leaves), self._requests if poller.ways else 1)
        poller.ways |= ways
        return True

    def fail(self, error: Fault, pollers: Iterable[int]) -> None:
        """Fail every wait, and the next poll of each thread, if nothing has moved."""
        if not self._has_moved(self._count()):
            polling = {*pollers, *self._rank.polls.by_thread}
            self._verdicts = {thread: error.again() for thread in polling}
            self._set_sampling(bool(self._verdicts))
            for wait in self.waits():
                condemn(self._rank, wait, error.again())
            self._rank.exits.note(error)
