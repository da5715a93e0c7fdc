"""One rank's links, queues and events, and the ways to make progress on them."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from itertools import islice
from math import inf
from select import POLLOUT
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any

from .. import codes, frames
from .events import Events
from .peer import Link, Peer
from .poller import Poller, Sleeper
from .protocol import Protocol
from .reader import Reader
from .section import Section

if TYPE_CHECKING:
    from ..plan import Trail

#: Seconds for which a brief wait polls.
_SPIN = 0.001
#: Polls that follow each other within this many seconds have had no work between them. After so
#: many of those in a row, the processor is given away once.
_TIGHT, _TIGHT_POLLS = 20e-6, 16
#: The standby thread looks this often whether the program has stopped calling MPI; less often
#: while it keeps calling, because each look takes the GIL from it.
_SHORTEST_NAP, _LONGEST_NAP = 0.004, 0.03
_RECENT_LIMIT = 64

_yield_processor: Callable[[], object] = getattr(os, "sched_yield", lambda: sleep(0))


class Endpoint:
    """See `interface.Endpoint`. Members that it doesn't list are for this package."""

    def __init__(self, dispatch: Callable[[], object], type_check: bool) -> None:
        self.watchful = self.sampling = False
        self.polls = self.window_news = 0
        self.section = Section()
        self._poller = Poller()
        self.events = Events(self._poller)
        self.protocol = Protocol(self._poller, self.events, type_check)
        #: For each request that is not done, oldest first: what ends it with a fault.
        self.open_requests: dict[object, Callable[[int], None]] = {}
        self.recent: deque[tuple[int, int, int, int, int, Trail]] = deque(maxlen=_RECENT_LIMIT)
        self.finished = 0
        #: Goes up with the program's calls, so that the standby thread sees them stop.
        self.calls = 0
        self.last_collective = 0.0
        self._dispatch = dispatch
        self._reader = Reader(self.protocol)
        self._linked: dict[int, Peer] = {}
        self._watched: set[int] = set()
        self._alarm = inf
        self._last_poll = 0.0
        self._tight_polls = 0
        self._pid = os.getpid()

    # Events

    @property
    def changes(self) -> int:
        return self.events.changes

    @property
    def has_events(self) -> bool:
        return bool(self.events)

    def next_event(self) -> tuple[Any, ...] | None:
        with self.section:
            return self.events.take()

    def dispatch_pending(self) -> None:
        """Have Python handle the pending events, if there are any."""
        if self.events:
            self._dispatch()

    # Peers and links

    def _peer(self, number: int, lowest: int = 0) -> Peer:
        if not lowest <= number < len(self.protocol.peers):
            raise ValueError(f"there is no such peer as {number}")
        return self.protocol.peers[number]

    def add_peer(self) -> int:
        with self.section:
            peers = self.protocol.peers
            peers.append(Peer(len(peers)))
            return len(peers) - 1

    def attach(
        self, peer: int, descriptor: int, rings: memoryview | None, side: int, pid: int
    ) -> None:
        if rings is not None:
            raise ValueError("the core in Python has no rings")
        with self.section:
            other = self._peer(peer, 1)
            if other.link is not None:
                raise ValueError(f"peer {peer} has a link already")
            if not self.protocol.closed:
                other.link = Link(descriptor)
                self._linked[descriptor] = other
                self.protocol.flush(other)

    def detach(self, peer: int) -> None:
        with self.section:
            self._detach(self._peer(peer))

    def _detach(self, peer: Peer) -> None:
        if peer.link is not None:
            self._poller.set_interest(peer.link.descriptor, 0)
            del self._linked[peer.link.descriptor]
            peer.link = None
            for envelope in peer.awaited.values():
                self.protocol.unexpected.remove(envelope)
            peer.awaited.clear()
            peer.wanted.clear()

    def mark_failed(self, peer: int) -> None:
        with self.section:
            self._peer(peer).failed = True

    def drop_output(self, peer: int, finish_eager: bool) -> None:
        with self.section:
            self.protocol.drop_output(self._peer(peer), finish_eager)

    def send_control(self, peer: int, body: bytes, counted: bool) -> None:
        if len(body) > frames.BODY_LIMIT:
            raise ValueError(f"a control message of {len(body)} bytes is too long")
        flags = frames.COUNTED if counted else 0
        frame = frames.HEADER.pack(frames.CONTROL, flags, 0, 0, 0, 0, 0, len(body)) + body
        with self.section:
            self.protocol.emit(self._peer(peer, 1), [memoryview(frame)], None, bool(counted))

    def resume(self, peer: int) -> None:
        with self.section:
            other = self._peer(peer)
            if other.link is not None:
                other.link.paused = False
                self._reader.parse(other, other.link)

    def read(self, peer: int) -> bool:
        with self.section:
            return self._reader.read(self._peer(peer))

    def peer_state(self, peer: int) -> tuple[int, int, bool, bool, bool]:
        with self.section:
            other = self._peer(peer)
            begun = other.link is not None and other.link.input[:1] == bytes([frames.EAGER])
            coming = begun or bool(other.awaited)
            return other.sent, other.received, bool(other.output), bool(other.open_sends), coming

    def unexpected(self, context_id: int, limit: int) -> list[tuple[int, int]]:
        with self.section:
            oldest = islice(self.protocol.unexpected.fitting(context_id), max(limit, 0))
            return [(envelope.head.peer, envelope.head.tag) for envelope in oldest]

    def recent_collectives(self) -> list[tuple[int, int, int, int, int, Trail]]:
        with self.section:
            return list(self.recent)

    # Progress

    def watch(self, descriptor: int, events: int) -> None:
        with self.section:
            if not self.protocol.closed:
                self._poller.set_interest(descriptor, events)
                self._watched.add(descriptor)

    def unwatch(self, descriptor: int) -> None:
        with self.section:
            self._unwatch(descriptor)
            self.events.drop_ready(descriptor)

    def _unwatch(self, descriptor: int) -> None:
        if descriptor in self._watched:
            self._watched.remove(descriptor)
            self._poller.set_interest(descriptor, 0)

    def set_alarm(self, seconds: float) -> None:
        with self.section:
            if not self.protocol.closed:
                self._alarm = monotonic() + seconds
                self._poller.wake()

    def progress(self) -> bool:
        with self.section:
            return self._progress()

    def _progress(self) -> bool:
        moved = False
        for descriptor, events in self._poller.ready():
            if (peer := self._linked.get(descriptor)) is None:
                self._unwatch(descriptor)
                self.events.add(codes.ON_READY, descriptor, events)
                moved = True
                continue
            if peer.output:
                moved |= self.protocol.flush(peer)
            if events != POLLOUT:
                moved |= self._reader.read(peer)
        if self._alarm < inf and self._alarm <= monotonic():
            self._alarm = inf
            self.events.add(codes.ON_ALARM)
            moved = True
        self.section.settle()
        return moved

    def _progress_toward(self, reached: Callable[[], bool]) -> bool:
        """Make progress, and lend credit if that was in vain. Return whether anything moved."""
        self.calls += 1
        moved = self._progress()
        if not reached():
            self.protocol.lend()
        return moved

    def poll(self) -> None:
        self.poll_for(bool)

    def poll_for(self, reached: Callable[[], bool]) -> None:
        """Poll once for something."""
        self.polls += 1
        tight = monotonic() - self._last_poll < _TIGHT
        with self.section:
            moved = self._progress_toward(reached)
        self._tight_polls = self._tight_polls + 1 if tight and not moved else 0
        if self._tight_polls >= _TIGHT_POLLS:
            self._tight_polls = 0
            _yield_processor()
        self._last_poll = monotonic()

    def wait_briefly(self, reached: Callable[[], bool]) -> None:
        """Poll until something is reached or an event is pending, but only for a moment."""
        end = monotonic() + _SPIN
        while not (reached() or self.events) and monotonic() < end:
            with self.section:
                moved = self._progress_toward(reached)
            if not moved:
                _yield_processor()

    def wait(self, changes: int, seconds: float, spin: bool) -> None:
        def over() -> bool:
            return self.events.changes != changes or bool(self.events) or self.protocol.closed

        start = monotonic()
        end, spin_end = start + seconds, start + (_SPIN if spin else 0.0)
        sleeper = None
        while True:
            with self.section:
                self._end_sleep(sleeper)
                moved = not over() and self._progress_toward(over)
                now = monotonic()
                if over() or now >= end:
                    return
                sleeper = None if moved or now < spin_end else self._poller.begin_sleep()
            if sleeper is not None:
                sleeper.sleep(min(end, self._alarm) - now)
            elif not moved:
                _yield_processor()

    def _end_sleep(self, sleeper: Sleeper | None) -> None:
        if sleeper is not None and not self.protocol.closed:
            self._poller.end_sleep(sleeper)

    def wake(self) -> None:
        with self.section:
            self.events.note_change()

    def stand_by(self) -> bool:
        seen, nap, sleeper = self.calls, _SHORTEST_NAP, None
        while True:
            with self.section:
                self._end_sleep(sleeper)
                if self.protocol.closed:
                    return False
                moved = self._progress()
                if self.events:
                    return True
                busy, seen = self.calls != seen, self.calls
                sleeper = None if busy or moved else self._poller.begin_sleep()
            if busy:
                sleep(nap)
                nap = min(2 * nap, _LONGEST_NAP)
            elif sleeper is not None:
                nap = _SHORTEST_NAP
                sleeper.sleep(self._alarm - monotonic())

    def close(self) -> None:
        forked = os.getpid() != self._pid
        if forked:
            self.section.reset_after_fork()
        with self.section:
            self._poller.close(forked)
            self._watched.clear()
            self._alarm = inf
            for peer in self.protocol.peers:
                self._detach(peer)
            self.protocol.close()
            for end in list(self.open_requests.values()):
                end(codes.CLOSED)
            self.section.drop(self.events.clear())
            self.events.note_change()
