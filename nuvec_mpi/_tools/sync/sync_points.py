"""Sync points: where ranks wait for each other outside MPI, as after each test or cell.

A rank that waits at one will send nothing until the others come. So a rank that still
waits for it in MPI either has that wait failed, or cancels the sync point.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

from ..._base.deadline import NAP
from ..._base.errors import Fault, RankFailedError
from ..._base.stacks import thread_frames
from ..._base.startup import NamedTuple
from ..._bootstrap.supervisor import LauncherMessage, Supervisor
from ..._engine import threads
from .engine_access import EngineAccess, PendingCall

#: Seconds without a word from a rank before we conclude that none is on its way: if it has
#: failed, if it waits to tear down, and if it has finished or we are a background thread.
_AFTER_FAILURE, _BEFORE_TEARDOWN, _AFTER_SUCCESS = 0.1, 0.2, 1.0
#: Seconds that a rank has at least, after a sync point, before its test times out.
_TO_REPORT = 2.0
#: The sync point to which a rank goes when it will run no more tests.
FINISH = "finish"


class Trouble(IntEnum):
    """How a rank has left its work early, if it has."""

    NONE = 0
    FAILED = 1
    SKIPPED = 2
    #: It will run no more tests.
    STOPPED = 3


_TROUBLE_WORDS = {
    Trouble.FAILED: "failed",
    Trouble.SKIPPED: "skipped this test",
    Trouble.STOPPED: "stopped",
}


class Arrival(NamedTuple):
    """A rank at a sync point."""

    trouble: Trouble
    #: The trouble as the rest of a sentence, if there is more to say than its name.
    reason: str
    #: What it brings.
    payload: Any
    #: One of its communicators refuses further collectives.
    needs_reset: bool
    #: It has other threads, which may still send.
    threaded: bool

    def describe(self) -> str:
        """Return its trouble as the rest of a sentence that starts with the rank."""
        return self.reason or _TROUBLE_WORDS[self.trouble]


class SyncPoints:
    """This rank's view of the sync points. Every rank sees the same notes in the same order."""

    def __init__(self, connection: Supervisor, rank: int) -> None:
        self.rank = rank
        #: The ranks that take part.
        self.ranks: list[int] | None = None
        #: How each dead rank ended.
        self.gone: dict[int, str] = {}
        #: Whether a call of this rank has failed because another was in trouble.
        self.failed_by_peer = False
        #: What the errors call the work that ends at a sync point.
        self.work = "test"
        self._connection = connection
        self._lock = threading.RLock()
        self._pid, self._thread = os.getpid(), threading.get_ident()
        self._arrivals: dict[str, dict[int, Arrival]] = {}
        self._cancelled: set[str] = set()
        #: The sync points that this rank is heading for. Only the last can't be cancelled.
        self._ahead: tuple[str, ...] = ()
        self._asked = ""
        self._engine = EngineAccess(self._objection)

    def open(self) -> bool:
        """Wait for the other ranks. Return whether there are any that take part."""
        while self.ranks is None:
            self._listen(NAP)
        if len(self.ranks) < 2:
            return False
        processes = self.wait_at("processes", payload=(socket.gethostname(), self._pid))
        self._engine.attach({arrival.payload: rank for rank, arrival in processes.items()})
        return True

    def close(self) -> None:
        """Take part no more."""
        self._engine.detach()
        self._connection.close()

    def tell_launcher(self, message: LauncherMessage) -> None:
        """Send a note that is no arrival."""
        self._connection.send(message)

    def expect(self, *names: str) -> None:
        """Start the work that ends at these sync points."""
        with self._lock:
            self._ahead, self.failed_by_peer = names, False
            self._engine.forget_silences()

    def wait_at(
        self, name: str, trouble: Trouble = Trouble.NONE, payload: Any = None, reason: str = ""
    ) -> dict[int, Arrival]:
        """Wait for every rank that can still come, and return them in order of arrival.

        Returns nothing if the sync point is cancelled. Its arrivals then come with `take_arrivals`.
        """
        threaded = _has_threads()
        arrival = int(trouble), reason, payload, self._engine.needs_reset(), threaded
        self._connection.send({"event": "arrived", "name": name, "arrival": arrival})
        with _no_alarm():
            while name not in self._cancelled:
                with self._lock:
                    if self._is_complete(name):
                        return self.take_arrivals(name)
                self._listen(NAP / 5)
                if threaded and not (threaded := _has_threads()):
                    self._connection.send({"event": "threads ended", "name": name})
        return {}

    def take_arrivals(self, name: str) -> dict[int, Arrival]:
        """Return the arrivals at a sync point that is over, and forget it."""
        with self._lock:
            self._cancelled.discard(name)
            return self._arrivals.pop(name, {})

    def finished(self) -> dict[int, Arrival]:
        """Return the ranks that will run no more tests."""
        return self._arrivals.get(FINISH, {})

    def reset(self) -> None:
        """Leave all messages and failures behind. Every rank does so, at the same sync point."""
        self._engine.reset()

    def collective_counts(self) -> dict[int, tuple[str, int]]:
        """Return the name of each communicator and its number of collectives, by its id."""
        return self._engine.collective_counts()

    def _is_complete(self, name: str) -> bool:
        here = self._arrivals.get(name, {})
        excused = self.gone.keys() | (self.finished() if name in self._ahead else ())
        return self.rank in here and all(r in here or r in excused for r in self.ranks or ())

    def _listen(self, seconds: float) -> None:
        if seconds:
            poller = select.poll()
            poller.register(self._connection, select.POLLIN)
            poller.poll(1000 * seconds)
        with self._lock:
            notes = self._connection.receive()
            if notes is None:
                os.kill(os.getpid(), signal.SIGKILL)  # no rank outlives its launcher
            for note in notes or ():
                self._read(note)

    def _read(self, note: LauncherMessage) -> None:
        if note["event"] == "opened":
            self.ranks = note["ranks"]
        elif note["event"] == "gone":
            self.gone[note["rank"]] = note["text"]
        elif note["event"] == "arrived":
            trouble, *rest = note["arrival"]
            arrival = Arrival(Trouble(trouble), *rest)
            self._arrivals.setdefault(note["name"], {})[note["rank"]] = arrival
        elif note["event"] == "threads ended":
            here = self._arrivals.get(note["name"], {})
            if note["rank"] in here:
                here[note["rank"]] = here[note["rank"]]._replace(threaded=False)
        elif note["event"] == "cancel":
            here = self._arrivals.get(note["name"], {})
            if here and note["rank"] not in here and not any(a.trouble for a in here.values()):
                self._cancelled.add(note["name"])

    def _objection(self, call: PendingCall) -> Fault | None:
        """Return why a pending MPI call should be given up, if it should."""
        if os.getpid() != self._pid:
            return None
        with self._lock:
            self._listen(0)
            for name in self._ahead:
                here = self._arrivals.get(name, {})
                if name in self._cancelled or self.rank in here:
                    continue
                if here := self.finished() | here:
                    return self._judge(call, name, here)
        return None

    def _judge(self, call: PendingCall, name: str, here: dict[int, Arrival]) -> Fault | None:
        in_main = threading.get_ident() == self._thread
        troubled = [rank for rank, arrival in here.items() if arrival.trouble]
        if call.awaits_unknown:  # a rank that has failed may have been that one
            failed = [rank for rank in troubled if here[rank].trouble is Trouble.FAILED]
            self.failed_by_peer |= bool(failed and in_main)
            return _error(call, failed[0], "failed") if failed and in_main else None
        optional = name != self._ahead[-1]
        if troubled:
            limit = _AFTER_FAILURE
        else:
            limit = _BEFORE_TEARDOWN if optional and in_main else _AFTER_SUCCESS
        needs = call.needs(watched=here)
        silent = {
            peer: peer.rank
            for need in needs
            for peer in need
            if peer.rank is not None and peer.silence >= limit
        }
        if not silent or (call.waited is not None and call.waited < limit):
            return None
        if troubled:
            self.failed_by_peer = True
            return _error(call, troubled[0], here[troubled[0]].describe())
        if optional:
            if self._asked != name:  # its teardown may be what we wait for
                self._asked = name
                self._connection.send({"event": "cancel", "name": name})
            return None
        idle = {peer for peer, rank in silent.items() if not here[rank].threaded}
        call.expect_nothing_from(idle)
        hopeless = [
            any(peer in idle for peer in need)
            and all(
                peer in idle or (peer.rank == self.rank and not _has_threads()) for peer in need
            )
            for need in needs
        ]
        stuck = all(hopeless) if call.needs_only_one else any(hopeless)
        if stuck and in_main and call.waited is not None:  # a poll may well expect nothing
            return _error(
                call, min(silent[peer] for peer in idle), f"has finished this {self.work}"
            )
        return None


def _error(call: PendingCall, rank: int, what: str) -> Fault:
    return RankFailedError(f"{call.name()} can't finish, because rank {rank} {what}", [rank])


def _has_threads() -> bool:
    """Return whether a thread of the program's could still send; pytest-timeout's never does."""
    frames = thread_frames()
    return any(
        thread is not threading.main_thread()
        and not thread.name.startswith("pytest_timeout")
        and not threads.does_chores(frames.get(thread.ident or 0))
        for thread in threading.enumerate()
    )


@contextmanager
def _no_alarm() -> Iterator[None]:
    """Stop pytest-timeout's clock on a rank that only waits: the late one gets that error."""
    left, interval = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        if left:  # an alarm during the report that follows would crash the run
            signal.setitimer(signal.ITIMER_REAL, max(left, _TO_REPORT), interval)
