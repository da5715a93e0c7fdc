"""The core's endpoint, and the handling of its events, descriptors and timers."""

from __future__ import annotations

import _thread
import mmap
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from itertools import count
from time import monotonic

from .._base.constants import ERR_INTERN, ERR_NO_MEM
from .._base.errors import MPIError
from .._base.startup import NamedTuple
from .._bootstrap.link import Link
from .._core import codes
from .._core.active import core
from .._core.guard import Guard, SignalsHeld
from .operations import Operation
from .peers import Peer

#: Seconds for which an operation is waited for before anybody looks into why.
_BRIEF_WAIT = 0.005
#: Each CONTROL frame ends a turn, so it takes several to handle what has arrived.
_CATCH_UP = 32
_RESERVE = 8 * 1024 * 1024
#: Seconds for another thread to finish a change of state, as the process exits.
_LAST_TURN = 5.0

#: The standby threads of all engines in this process. They never act for the program.
standby_threads: set[int] = set()


class Traffic(NamedTuple):
    """What has passed between this rank and a peer: see `Endpoint.peer_state`."""

    sent: int
    received: int
    writing: bool
    sending: bool
    arriving: bool


class Progress:
    """Hands each of the core's events to the part of the engine that has asked for it."""

    def __init__(self, type_check: bool) -> None:
        #: Guards all state of the engine. The core has a lock of its own.
        self.lock = Guard()
        self.core = core.Endpoint(self._dispatch_for_call, type_check)
        self.links: dict[Peer, Link] = {}
        #: Makes the error for any call, once the engine can't be used.
        self.broken: Callable[[], MPIError] | None = None
        #: By the kind of event. Each is called under the lock, with the rest of the event.
        self.handlers: dict[int, Callable[..., None]] = {
            codes.ON_READY: self._on_ready,
            codes.ON_ALARM: self._on_alarm,
            codes.ON_NO_MEMORY: self._on_no_memory,
        }
        #: Called under the lock when an exception has left the state half changed.
        self.on_breakdown: Callable[[str, int], None] = self.close
        self._steps: deque[Callable[[], None]] = deque()
        self._after_events: deque[Callable[[], None]] | None = None
        self._watches: dict[int, tuple[int, Callable[[int], None]]] = {}
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._timer_numbers = count()
        self._standing_by = False
        #: Held by a thread of our own while it handles events.
        self.on_duty = _thread.allocate_lock()
        #: Never touched. A rank that runs out of memory gives this up, to be able to say so.
        self._reserve = mmap.mmap(-1, _RESERVE, mmap.MAP_PRIVATE)

    @property
    def closed(self) -> bool:
        """Whether every descriptor has been closed."""
        return self.broken is not None

    def wake(self) -> None:
        """Make every waiting thread look again at what it waits for."""
        self.core.wake()

    def traffic(self, peer: Peer) -> Traffic:
        """Return how far the stream to and from a peer has got."""
        return Traffic(*self.core.peer_state(peer.number))

    # Descriptors, timers and links. The caller holds the lock.

    def watch(self, descriptor: int, events: int, handler: Callable[[int], None]) -> None:
        """Call `handler(events)`, under the lock, whenever the descriptor is ready."""
        self._watches[descriptor] = events, handler
        self.core.watch(descriptor, events)

    def unwatch(self, descriptor: int) -> None:
        """Stop watching a descriptor, before it is closed."""
        if self._watches.pop(descriptor, None) is not None:
            self.core.unwatch(descriptor)

    def _on_ready(self, descriptor: int, events: int) -> None:
        if (watch := self._watches.get(descriptor)) is not None:
            watch[1](events)
            if self._watches.get(descriptor) is watch:
                self.core.watch(descriptor, watch[0])

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        """Call `action`, under the lock, when the time has passed."""
        timer = (monotonic() + seconds, next(self._timer_numbers), action)
        heappush(self._timers, timer)
        if self._timers[0] is timer:
            self.core.set_alarm(seconds)

    def _on_alarm(self) -> None:
        now = monotonic()
        while self._timers and self._timers[0][0] <= now:
            heappop(self._timers)[2]()
        if self._timers:
            self.core.set_alarm(self._timers[0][0] - monotonic())

    def attach(self, peer: Peer, link: Link) -> None:
        """Start to use a link."""
        peer.link = self.links[peer] = link
        peer.was_linked = True
        self.core.attach(peer.number, link.sock.fileno(), link.rings, link.side, peer.card.pid)

    def detach(self, peer: Peer) -> None:
        """Close a peer's link, if it has one."""
        link = self.links.pop(peer, None)
        if link is not None:
            peer.link = None
            self.core.detach(peer.number)
            link.sock.close()

    def drain(self, peer: Peer) -> None:
        """Handle everything that has arrived from a peer."""
        while self.core.read(peer.number) | self._handle_events():
            pass

    def soon(self, step: Callable[[], None]) -> None:
        """Have a function called outside the lock, by the next thread that makes progress."""
        self._steps.append(step)
        self.core.wake()

    def after_events(self, action: Callable[[], None]) -> None:
        """Call `action`, under the lock, once the events that are pending have been handled."""
        if self._after_events is None:
            action()
        else:
            self._after_events.append(action)

    # Making progress. The caller does not hold the lock.

    def _handle_events(self) -> bool:
        handled = False
        while (event := self.core.next_event()) is not None:
            self.handlers[event[0]](*event[1:])
            handled = True
        return handled

    def dispatch(self) -> bool:
        """Handle the pending events, and take the steps that are due. Return whether any were."""
        moved = self.core.has_events
        if moved:
            with self.lock:
                outer, self._after_events = self._after_events, deque()
                try:
                    self._handle_events()
                    while self._after_events:
                        self._after_events.popleft()()
                except BaseException as cause:
                    self.break_down(cause)
                    raise
                finally:
                    self._after_events = outer
                self.core.wake()
        while self._steps:
            with SignalsHeld():  # a handler that raised here would lose the step
                try:
                    step = self._steps.popleft()
                except IndexError:
                    break  # another thread was quicker
                step()
            moved = True
        return moved

    def _dispatch_for_call(self) -> None:
        if not self.lock.is_held():
            self.dispatch()

    def advance(self) -> bool:
        """Do what can be done without waiting. Return whether there was anything."""
        return self.core.progress() | self.dispatch()

    def catch_up(self) -> None:
        """Handle what has arrived so far."""
        for _ in range(_CATCH_UP):
            if not self.advance():
                break

    def poll(self) -> None:
        """Make progress for a program that polls."""
        self.core.poll()
        self.dispatch()

    def wait_for_change(self, is_over: Callable[[], bool], seconds: float, spin: bool) -> bool:
        """Make progress; unless `is_over` then, wait for a change. Return whether it was over."""
        changes = self.core.changes
        self.dispatch()
        if is_over():
            return True
        if not self.closed:
            self.core.wait(changes, seconds, spin)
        return False

    def wait_briefly(self, operation: Operation) -> bool:
        """Wait for a moment. Return whether the operation is done."""
        end = monotonic() + _BRIEF_WAIT
        while (left := end - monotonic()) > 0 and not self.closed:
            if self.wait_for_change(lambda: operation.done, left, spin=True):
                break
        return operation.done

    # The standby thread

    def stand_by(self) -> None:
        """Start the thread that makes progress while the program doesn't call MPI."""
        if not self._standing_by and not sys.is_finalizing():
            self._standing_by = True
            if sys.version_info < (3, 13):
                # It takes whoever imports it first for the main thread, and awaits that at exit.
                # Ours could be first, by way of numpy.
                import threading  # noqa: F401  # here, to keep start-up short
            # Not a threading.Thread: programs that join or count their threads would see it.
            _thread.start_new_thread(self._stand_by, ())

    def _stand_by(self) -> None:
        standby_threads.add(_thread.get_ident())
        try:
            while self.core.stand_by():
                with self.on_duty:
                    self.dispatch()
        except Exception as cause:
            with self.lock:
                self.break_down(cause)
        finally:
            standby_threads.discard(_thread.get_ident())

    def halt_other_threads(self) -> None:
        """Keep them out for good. Python is about to stop them, even in the middle of a change."""
        self.on_duty.acquire(timeout=_LAST_TURN)
        self.lock.keep_from_others(_LAST_TURN)
        if section := getattr(self.core, "section", None):  # only the Python core has a guard
            section.keep_from_others(_LAST_TURN)

    # Ending. The caller holds the lock.

    def _on_no_memory(self) -> None:
        self.break_down(MemoryError())

    def break_down(self, cause: BaseException) -> None:
        """Give up, because an exception has left the state half changed."""
        self._reserve.close()
        detail = f"{cause!r} was raised in the middle of a transfer, so MPI can't be used any more"
        code = ERR_NO_MEM if isinstance(cause, MemoryError) else ERR_INTERN
        if isinstance(cause, MPIError):
            code, detail = cause.error_class, str(cause)
        if not self.closed:
            self.on_breakdown(detail, code)

    def close(self, reason: str, code: int) -> None:
        """Close every link, and let every thread go. Later calls raise, and give `reason`."""
        self.broken = partial(MPIError, code, reason)
        self._reserve.close()
        self.core.close()
        self._timers.clear()
        self._watches.clear()
        for peer in list(self.links):
            self.detach(peer)

    def forget_threads(self) -> None:
        """In a forked child: forget what the parent's other threads were doing."""
        self.lock.reset_after_fork()
        self._steps.clear()
