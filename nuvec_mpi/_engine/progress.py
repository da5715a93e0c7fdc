"""Moving bytes: who polls, who sleeps, and who takes over when nobody calls MPI."""

from __future__ import annotations

import _thread
import select
import socket
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import ceil
from os import sched_yield
from select import POLLIN, POLLOUT
from time import monotonic, sleep
from typing import TYPE_CHECKING

from .._base.deadline import NAP
from .._bootstrap.link import SocketLink
from .._bootstrap.shm import RingLink
from .._protocol.endpoint import Endpoint
from .._protocol.frames import ProtocolError
from .._protocol.operations import Operation
from .._protocol.peer import Peer
from .interrupts import sheltered

if TYPE_CHECKING:
    from .waiting import Wait

#: Seconds for which a waiter polls, yielding the core, before it sleeps in the kernel.
SPIN = 0.001
#: The standby thread looks this often whether the program has stopped calling MPI; less
#: often while it keeps calling, because each look takes the GIL from it.
_STANDBY_LOOKS = (0.004, 0.03)

#: The standby threads of all engines in this process. They never act for the program.
standby_threads: set[int] = set()


class _Bed:
    """Where one thread sleeps until a descriptor is ready or another thread nudges it."""

    def __init__(self) -> None:
        self._ear, self._mouth = socket.socketpair()
        self._ear.setblocking(False)
        self.poller = select.poll()
        self.poller.register(self._ear, POLLIN)
        self.taken = False

    def nudge(self) -> None:
        self._mouth.send(b"!")

    def forget_nudge(self) -> None:
        with suppress(OSError):
            self._ear.recv(64)

    def close(self) -> None:
        self._ear.close()
        self._mouth.close()


def _wait_at(gate: _thread.LockType, seconds: float) -> None:
    """Block in a frame that Ctrl-C may enter."""
    gate.acquire(timeout=seconds)


class Progress(Endpoint):
    """An endpoint whose links are real, and which several threads may share."""

    def __init__(self, me: Peer) -> None:
        super().__init__(me)
        #: Guards all state. Never held across a sleep, pickling or the user's code.
        self.lock = _thread.RLock()
        self.links: dict[Peer, SocketLink] = {}
        #: Work to do outside the lock.
        self.ready: deque[Callable[[], None]] = deque()
        #: The blocked calls that have outlasted their spin, by thread.
        self.waits: dict[int, Wait] = {}
        #: Counts the calls that make progress, so that the standby thread sees them stop.
        self.calls = 0
        #: The standby thread asks the next call to look at every descriptor and timer.
        self.due = False
        self.closed = False
        #: How to wake each sleeping thread.
        self.asleep: list[Callable[[], None]] = []
        #: Peers whose `partial` may hold whole frames: see the module `expecting`.
        self.unparsed: set[Peer] = set()
        self._rings: tuple[tuple[Peer, RingLink], ...] = ()
        self._on_sockets = False
        self._stalled: set[Peer] = set()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._poller = select.poll()
        self._beds: tuple[_Bed, ...] = (_Bed(), _Bed())
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._timer_numbers = count()
        self._parked: _thread.LockType | None = None
        self._standing_by = False

    @abstractmethod
    def need_link(self, peer: Peer) -> None:
        """Start to connect to a peer that has no link."""

    @abstractmethod
    def link_ended(self, peer: Peer, error: Exception | None) -> None:
        """Handle the end of a link, all of whose bytes have been read."""

    @abstractmethod
    def break_down(self, cause: BaseException) -> None:
        """Give up, because an exception has left the state half changed."""

    # Descriptors, timers and links. The caller holds the lock.

    def watch(self, descriptor: int, events: int, handler: Callable[[int], None]) -> None:
        """Call `handler(events)`, under the lock, whenever the descriptor is ready."""
        self._handlers[descriptor] = handler
        for poller in (self._poller, *(bed.poller for bed in self._beds)):
            poller.register(descriptor, events)
        self.wake()

    def unwatch(self, descriptor: int) -> None:
        """Stop watching a descriptor, before it is closed."""
        if self._handlers.pop(descriptor, None) is not None:
            for poller in (self._poller, *(bed.poller for bed in self._beds)):
                poller.unregister(descriptor)
            self.wake()

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        """Call `action`, under the lock, when the time has passed."""
        heappush(self._timers, (monotonic() + seconds, next(self._timer_numbers), action))
        self.wake()

    def attach(self, peer: Peer, link: SocketLink) -> None:
        """Start to use a link."""
        peer.link = self.links[peer] = link
        peer.was_linked = True
        self._sort_links()
        self.watch(link.sock.fileno(), POLLIN, partial(self._on_event, peer, link))
        peer.flush()
        if peer.outbox:
            self.backlog(peer)

    def detach(self, peer: Peer) -> None:
        """Close a peer's link, if it has one."""
        link = self.links.pop(peer, None)
        if link is not None:
            peer.link = None
            self._stalled.discard(peer)
            self._sort_links()
            self.unwatch(link.sock.fileno())
            link.close()

    def _sort_links(self) -> None:
        links = self.links.items()
        self._rings = tuple((peer, link) for peer, link in links if isinstance(link, RingLink))
        self._on_sockets = len(self._rings) < len(links)

    def backlog(self, peer: Peer) -> None:
        link = self.links.get(peer)
        if link is None:
            self.need_link(peer)
        elif isinstance(link, RingLink):
            self._stalled.add(peer)
            self.wake()
        else:
            descriptor = link.sock.fileno()
            self.watch(descriptor, POLLIN | POLLOUT, self._handlers[descriptor])

    def _on_event(self, peer: Peer, link: SocketLink, events: int) -> None:
        if isinstance(link, RingLink):
            link.answer_bell()
        else:
            if events & POLLOUT:
                peer.flush()
                if not peer.outbox:
                    descriptor = link.sock.fileno()
                    self.watch(descriptor, POLLIN, self._handlers[descriptor])
            if events != POLLOUT:
                self._serve(peer)
        if link.ended:
            self.drain(peer)
            if peer.link is link:
                self.link_ended(peer, link.error)

    def _serve(self, peer: Peer) -> bool:
        try:
            if peer in self.unparsed:
                self.unparsed.remove(peer)
                if peer.partial:
                    self.feed(peer, b"")
                    return True
            return self.read(peer)
        except ProtocolError as error:
            self.link_ended(peer, error)
            return False

    def drain(self, peer: Peer) -> None:
        """Handle everything that has arrived from a peer."""
        while self._serve(peer):
            pass

    def wake(self) -> None:
        """Make every sleeping thread look again at what it waits for."""
        while self.asleep:
            self.asleep.pop()()

    # Making progress. The caller does not hold the lock.

    @sheltered
    def sweep(self, thorough: bool = True) -> bool:
        """Do what can be done without waiting. Return whether there was anything.

        Unless it is `thorough`, it makes no system call for links in shared memory.
        """
        moved = False
        with self.lock:
            try:
                while self.unparsed:
                    moved |= self._serve(next(iter(self.unparsed)))
                for peer, link in self._rings:
                    if link.readable():
                        moved = True
                        self._serve(peer)
                if self._stalled:
                    moved |= any([peer.flush() for peer in self._stalled])
                    self._stalled = {peer for peer in self._stalled if peer.outbox}
                if thorough or self.due:
                    thorough, self.due = True, False
                    while self._timers and self._timers[0][0] <= monotonic():
                        heappop(self._timers)[2]()
                        moved = True
                if thorough or self._on_sockets:
                    for descriptor, events in self._poller.poll(0):
                        if descriptor in self._handlers:
                            self._handlers[descriptor](events)
                            moved = True
            except BaseException as cause:
                self.break_down(cause)
                raise
            if moved and self.asleep:
                self.wake()
        while self.ready:
            try:
                work = self.ready.popleft()
            except IndexError:
                break  # another thread was quicker
            work()
            moved = True
        return moved

    def spin(self, operation: Operation) -> bool:
        """Poll for a short while. Return whether the operation is done."""
        self.calls += 1
        sweep = self.sweep
        end = monotonic() + SPIN
        turn = 0
        while True:
            turn += 1
            moved = sweep(not turn & 15)
            if operation.done:
                return True
            if monotonic() > end:
                return False
            if not moved:
                sched_yield()

    @sheltered
    def sleep(self, operation: Operation, seconds: float) -> None:
        """Sleep until something may have happened. One thread polls for all sleepers."""
        with self.lock:
            if operation.done or self.ready or self.unparsed or self.closed:
                return
            bed, gate = self._beds[0], None
            if bed.taken:
                gate = _thread.allocate_lock()
                gate.acquire()
                self.asleep.append(gate.release)
            else:
                bed.taken = True
                self.asleep.append(bed.nudge)
        if gate is None:
            self._sleep_in(bed, seconds)
        else:
            _wait_at(gate, seconds)

    @sheltered
    def _sleep_in(self, bed: _Bed, seconds: float) -> None:
        try:
            self._doze(bed, seconds)
        finally:
            with self.lock:
                bed.taken = False
                if bed.nudge in self.asleep:
                    self.asleep.remove(bed.nudge)
                else:
                    bed.forget_nudge()
                for _, link in self._rings:
                    link.rouse()
                self.wake()  # another sleeper takes over the polling

    def _doze(self, bed: _Bed, seconds: float) -> None:
        with self.lock:
            if self._timers:
                seconds = min(seconds, max(self._timers[0][0] - monotonic(), 0.0))
            rings = [(link, peer in self._stalled) for peer, link in self._rings]
        # A peer can miss that we doze, but only for a moment: see RingLink.doze.
        for milliseconds in (1, ceil(seconds * 1000))[not rings :]:
            if not all([link.doze(writing) for link, writing in rings]):
                break
            if bed.poller.poll(milliseconds):
                break

    # The standby thread

    def stand_by(self) -> None:
        """Start the thread that makes progress while the program doesn't call MPI."""
        if not self._standing_by:
            self._standing_by = True
            # Not a threading.Thread: programs that join or count their threads would see it.
            _thread.start_new_thread(self._stand_by, ())

    def release_standby(self) -> None:
        """Tell the standby thread that no call is blocked any more. Hold the lock."""
        if self._parked is not None:
            self._parked.release()
            self._parked = None

    def _stand_by(self) -> None:
        standby_threads.add(_thread.get_ident())
        seen, (pause, longest) = -1, _STANDBY_LOOKS
        try:
            while not self.closed:
                if self.waits:
                    self._park()
                elif self.calls != seen:
                    seen, self.due = self.calls, True
                    sleep(pause)
                    pause = min(2 * pause, longest)
                elif not self.sweep():
                    pause = _STANDBY_LOOKS[0]
                    with self.lock:
                        if self.closed or self.ready or self.unparsed:
                            continue
                        bed = self._beds[1]
                        self.asleep.append(bed.nudge)
                    self._sleep_in(bed, 4 * NAP)
        except Exception as cause:
            with self.lock:
                self.break_down(cause)
        finally:
            standby_threads.discard(_thread.get_ident())

    def _park(self) -> None:
        gate = _thread.allocate_lock()
        with self.lock:
            if self.waits and not self.closed:
                gate.acquire()
                self._parked = gate
        gate.acquire()

    def shut(self) -> None:
        """Close every link, and let every thread go. Hold the lock."""
        self.closed = True
        self.wake()
        self.release_standby()
        self._timers.clear()
        for peer in list(self.links):
            self.detach(peer)
        for descriptor in list(self._handlers):
            self.unwatch(descriptor)
        for bed in self._beds:
            bed.close()
