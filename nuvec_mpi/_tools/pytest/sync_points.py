"""Where the ranks of a pytest run wait for each other, and what that means for those in MPI.

A rank that waits at a meeting will send nothing until the others come. So a rank that
still waits for it in MPI either has that wait failed, or calls the meeting off.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, NamedTuple

from ..._base.deadline import NAP
from ..._base.errors import Fault, RankFailedError
from ..._bootstrap.supervisor import Message, Supervisor
from ..._dynamic.ports import Stranger
from ..._engine import sites
from ..._engine.context import Context, derive_id
from ..._engine.engine import Engine
from ..._protocol.operations import AnyOf, Operation
from ..._protocol.peer import Peer
from ..._runtime.world import PROCESS

#: Seconds without a word from a rank before we conclude that none is on its way: if it has
#: failed, if it waits to tear down, and if it has finished or we are a background thread.
_AFTER_FAILURE, _BEFORE_TEARDOWN, _AFTER_SUCCESS = 0.1, 0.2, 1.0
#: Seconds that a rank has at least, after a meeting, before its test times out.
_TO_REPORT = 2.0
#: The meeting to which a rank goes when it will run no more tests.
FINISH = "finish"


class Arrival(NamedTuple):
    """A rank at a meeting."""

    #: How it left its work early, as the rest of a sentence: "failed". Empty if it didn't.
    trouble: str
    #: What it brings.
    load: Any
    #: One of its communicators refuses further collectives.
    spoilt: bool
    #: It has other threads, which may still send.
    threaded: bool


class Meetings:
    """This rank's view of all the meetings. Every rank sees the same notes in the same order."""

    def __init__(self, line: Supervisor, rank: int) -> None:
        self.rank = rank
        #: The ranks of the test run.
        self.ranks: list[int] | None = None
        #: How each dead rank ended.
        self.gone: dict[int, str] = {}
        #: Whether a call of this rank has failed because another was in trouble.
        self.let_down = False
        self._line = line
        self._lock = threading.RLock()
        self._pid, self._thread = os.getpid(), threading.get_ident()
        self._arrivals: dict[str, dict[int, Arrival]] = {}
        self._called_off: set[str] = set()
        #: The meetings that this rank is heading for. Only the last can't be called off.
        self._ahead: tuple[str, ...] = ()
        self._asked = ""
        self._processes: dict[tuple[str, int], int] = {}
        self._last_heard: dict[Peer, tuple[int, float]] = {}

    def open(self) -> bool:
        """Wait for the other ranks. Return whether there are any that run pytest."""
        while self.ranks is None:
            self._listen(NAP)
        if len(self.ranks) < 2:
            return False
        introductions = self.meet("introductions", load=(socket.gethostname(), self._pid))
        self._processes = {arrival.load: rank for rank, arrival in introductions.items()}
        Engine.referee = self
        return True

    def close(self) -> None:
        """Hang up."""
        Engine.referee = None
        self._line.close()

    def tell_launcher(self, message: Message) -> None:
        """Send a note that is no arrival."""
        self._line.send(message)

    def head_for(self, *names: str) -> None:
        """Start the work that ends at these meetings."""
        with self._lock:
            self._ahead, self.let_down = names, False
            self._last_heard.clear()

    def meet(self, name: str, trouble: str = "", load: Any = None) -> dict[int, Arrival]:
        """Wait for every rank that can still come, and return them in order of arrival.

        Returns nothing if the meeting is called off. Its arrivals then come with `recall`.
        """
        spoilt = any(context.refusal is not None for context in self._contexts())
        arrival = trouble, load, spoilt, _has_threads()
        self._line.send({"event": "arrived", "name": name, "arrival": arrival})
        with _no_alarm():
            while name not in self._called_off:
                with self._lock:
                    if self._is_complete(name):
                        return self.recall(name)
                self._listen(NAP / 5)
        return {}

    def recall(self, name: str) -> dict[int, Arrival]:
        """Return the arrivals at a meeting that is over, and forget it."""
        with self._lock:
            self._called_off.discard(name)
            return self._arrivals.pop(name, {})

    def finished(self) -> dict[int, Arrival]:
        """Return the ranks that will run no more tests."""
        return self._arrivals.get(FINISH, {})

    def reset(self) -> None:
        """Leave all messages and failures behind. Every rank does so, after the same meeting."""
        for context in self._contexts():
            context.renew(derive_id(context.id, "renewed"))

    def _contexts(self) -> list[Context]:
        return [
            context
            for engine in PROCESS.engines
            if not engine.closed
            for context in list(engine.contexts.values())
            if all(self._rank_of(peer) is not None for peer in context.members)
        ]

    def _rank_of(self, peer: Peer) -> int | None:
        return self._processes.get((peer.card.hostname, peer.card.pid))

    def _is_complete(self, name: str) -> bool:
        here = self._arrivals.get(name, {})
        excused = self.gone.keys() | (self.finished() if name in self._ahead else ())
        return self.rank in here and all(r in here or r in excused for r in self.ranks or ())

    def _listen(self, seconds: float) -> None:
        if seconds:
            poller = select.poll()
            poller.register(self._line, select.POLLIN)
            poller.poll(1000 * seconds)
        with self._lock:
            notes = self._line.receive()
            if notes is None:
                os.kill(os.getpid(), signal.SIGKILL)  # no rank outlives its launcher
            for note in notes or ():
                self._read(note)

    def _read(self, note: Message) -> None:
        if note["event"] == "opened":
            self.ranks = note["ranks"]
        elif note["event"] == "gone":
            self.gone[note["rank"]] = note["text"]
        elif note["event"] == "arrived":
            self._arrivals.setdefault(note["name"], {})[note["rank"]] = Arrival(*note["arrival"])
        elif note["event"] == "call off":
            here = self._arrivals.get(note["name"], {})
            if here and note["rank"] not in here and not any(a.trouble for a in here.values()):
                self._called_off.add(note["name"])

    # The engine asks about every wait that lasts, and every poll that finds nothing.

    def objection(self, operation: Operation, waited: float | None) -> Fault | None:
        """Return why `operation` should be given up, if it should."""
        if os.getpid() != self._pid:
            return None
        with self._lock:
            self._listen(0)
            for name in self._ahead:
                here = self._arrivals.get(name, {})
                if name in self._called_off or self.rank in here:
                    continue
                if here := self.finished() | here:
                    return self._judge(operation, waited, name, here)
        return None

    def _judge(
        self, operation: Operation, waited: float | None, name: str, here: dict[int, Arrival]
    ) -> Fault | None:
        in_main = threading.get_ident() == self._thread
        troubled = [rank for rank, arrival in here.items() if arrival.trouble]
        if isinstance(operation, Stranger):  # a rank that has failed may have been that one
            failed = [rank for rank in troubled if here[rank].trouble == "failed"]
            self.let_down |= bool(failed and in_main)
            return _error(failed[0], "failed") if failed and in_main else None
        optional = name != self._ahead[-1]
        if troubled:
            patience = _AFTER_FAILURE
        else:
            patience = _BEFORE_TEARDOWN if optional and in_main else _AFTER_SUCCESS
        choices = [choice for leaf in operation.leaves() for choice in leaf.needs()]
        silent = {
            peer: rank
            for peer in {peer for choice in choices for peer in choice}
            if (rank := self._rank_of(peer)) is not None
            and rank in here
            and self._silence(peer) >= patience
        }
        if not silent or (waited is not None and waited < patience):
            return None
        if troubled:
            self.let_down = True
            return _error(troubled[0], here[troubled[0]].trouble)
        if optional:
            if self._asked != name:  # its teardown may be what we wait for
                self._asked = name
                self._line.send({"event": "call off", "name": name})
            return None
        idle = {peer for peer, rank in silent.items() if not here[rank].threaded}
        hopeless = [
            any(peer in idle for peer in choice)
            and all(
                peer in idle or (self._rank_of(peer) == self.rank and not _has_threads())
                for peer in choice
            )
            for choice in choices
        ]
        stuck = all(hopeless) if isinstance(operation, AnyOf) else any(hopeless)
        if stuck and in_main and waited is not None:  # a poll may well expect nothing
            return _error(min(silent[peer] for peer in idle), "has finished this test")
        return None

    def _silence(self, peer: Peer) -> float:
        """Return for how long, as far as we have looked, no data has moved to or from a peer."""
        count, since = self._last_heard.get(peer, (-1, 0.0))
        if count != peer.received or peer.landing or peer.accepted or peer.outbox:
            count, since = self._last_heard[peer] = peer.received, monotonic()
        return monotonic() - since


def _error(rank: int, what: str) -> Fault:
    call = sites.caller(sys._getframe())[0]
    return RankFailedError(f"{call} can't finish, because rank {rank} {what}", [rank])


def _has_threads() -> bool:
    """Return whether a thread of the program's could still send; pytest-timeout's never does."""
    return any(
        thread is not threading.main_thread() and not thread.name.startswith("pytest_timeout")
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
