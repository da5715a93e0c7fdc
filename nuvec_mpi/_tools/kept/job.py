"""The job of ranks that are kept. It runs in a thread, where no interrupt can upset it."""

from __future__ import annotations

import os
import signal
import socket
import threading
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ..._base.errors import RankFailedError
from ..._base.wording import name_ranks
from ..._bootstrap.supervisor import LauncherMessage
from ..._launcher.job import Job
from ..._launcher.job.rank import Rank
from ..._launcher.loop import CHUNK, read_some
from ..._launcher.plan import JobPlan
from ..._launcher.processes import reserve_descriptors
from .console import Console
from .failures import Counts, Failure, cause_of
from .rank import DISPLAYS, ORDERS

#: Seconds after an interrupt, and after a failure, at which we say who is still running.
_AFTER_INTERRUPT, _AFTER_FAILURE = 1.0, 3.0
#: Seconds for the ranks to end before they are killed: when one has died, and when asked to.
_AFTER_LOSS, _TO_QUIT = 1.0, 5.0
#: The agent, which inherits our limit, has two pipes and five connections for each rank.
_DESCRIPTORS = 7


class Call:
    """How far the ranks are with one order. The job's thread fills it in."""

    def __init__(self, order: LauncherMessage) -> None:
        self.order = order
        self.begun: set[int] = set()
        self.ended: set[int] = set()
        #: The ranks that are ready for the next order, with their counts of collectives.
        self.ready: dict[int, Counts] = {}
        #: In the order in which they came.
        self.failures: dict[int, Failure] = {}
        #: The caller's globals in whose place the ranks have used their own variables.
        self.kept: set[str] = set()
        self.interrupted = False
        #: Whether the user has been told that the next interrupt ends the ranks.
        self.warned = False


class _Displays:
    """Takes what the ranks have to show besides text."""

    def __init__(self, keep: Callable[[int, bytes], object]) -> None:
        self._keep = keep

    def hear(self, rank: Rank, connection: int, message: LauncherMessage) -> None:
        if message["event"] == "show":
            self._keep(rank.number, message["item"])
            rank.host.tell({"event": "taken"}, connection)

    def lose(self, rank: Rank) -> None:
        """`KeptJob` sees to that."""


class KeptJob:
    """Passes orders to the ranks, and keeps their output until the caller's thread shows it."""

    def __init__(self, plan: JobPlan, size: int) -> None:
        self.size = size
        self.pid = os.getpid()
        #: The launcher's reports.
        self.reports: list[str] = []
        #: Whether the ranks are gone, or on their way out.
        self.ending = False
        self.over = False
        self._lost: Rank | None = None
        self._plan = plan
        self._call = Call({})
        self._connections: dict[Rank, int] = {}
        self._unshown: deque[Callable[[Console], object]] = deque()
        self._showing = threading.RLock()
        self._owed: Counter[tuple[Rank, int]] = Counter()
        self._posted: deque[Callable[[], object]] = deque()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        #: Released when a call or the job is over. An interrupt could leave an Event locked.
        self._news = threading.Lock()
        self._thread = threading.Thread(target=self._work, name="nuvec-mpi ranks", daemon=True)
        self._thread.start()

    # For the caller's thread

    def start(self, call: Call) -> None:
        """Give the ranks an order."""
        self._post(partial(self._start, call))

    def interrupt(self) -> None:
        """Interrupt the call. If the ranks have ignored that before, kill them."""
        self._post(self._interrupt)

    def quit(self, patient: bool) -> None:
        """Have the ranks exit, or kill them."""
        self._post(partial(self._quit, _TO_QUIT if patient else 0))

    def wait(self, seconds: float) -> None:
        """Sleep, though not beyond the end of a call or of the job."""
        self._news.acquire(timeout=seconds)

    def show(self, console: Console) -> None:
        """Show the output that has come, which lets the ranks write more."""
        with self._showing:  # one thread may close the ranks during another's call
            for _ in range(len(self._unshown)):
                self._unshown.popleft()(console)
            console.flush()
        if self._owed:
            self._post(self._give_credit)

    def is_own_thread(self) -> bool:
        """Return whether this is the job's thread, in which the garbage collector may run."""
        return threading.current_thread() is self._thread

    def loss(self) -> RankFailedError:
        """Return the error that says why the job is over."""
        rank = self._lost
        ended = f"{rank.name()} {rank.exit_text}" if rank else "the ranks have ended"
        return RankFailedError(next(iter(self.reports), ended), [rank.number] if rank else [])

    def _post(self, action: Callable[[], object]) -> None:
        self._posted.append(action)
        with suppress(OSError):  # the job is over, or has yet to read earlier wake-ups
            self._waker.send(b"!", getattr(socket, "MSG_NOSIGNAL", 0))

    # In the job's thread

    def _work(self) -> None:
        reader, writer = os.pipe()  # for what the launcher itself says
        os.set_blocking(reader, False)

        def relay() -> bool:
            if data := read_some(reader):
                self._keep("write", None, 2, data)
            return bool(data)

        try:
            reserve_descriptors(_DESCRIPTORS * (self.size + 8), f"keeping {self.size} ranks")
            self._job = job = Job(self._plan, None, writer, writer, on_failure=self.reports.append)
            job.services |= {ORDERS: self, DISPLAYS: _Displays(partial(self._keep, "show"))}
            job.on_output = self._on_output
            job.loop.on_readable(reader, relay)
            job.loop.on_readable(self._woken.fileno(), self._run_posted)
            job.run()
            while relay():
                pass
        except Exception as error:
            self.reports.append(f"the ranks' launcher has failed: {error}")
        finally:
            os.close(reader)
            os.close(writer)
            self._waker.close()
            self._woken.close()
            self.ending = self.over = True
            self._wake_caller()

    def _run_posted(self) -> None:
        self._woken.recv(CHUNK)
        while self._posted:
            self._posted.popleft()()

    def _wake_caller(self) -> None:
        if self._news.locked():
            self._news.release()

    def _keep(self, method: str, *args: Any) -> None:
        self._unshown.append(lambda console: getattr(console, method)(*args))

    def _on_output(self, rank: Rank, stream: int, data: bytes) -> None:
        self._keep("write", rank.number, stream, data)
        self._owed[rank, stream] += len(data)

    def _give_credit(self) -> None:
        while self._owed:
            (rank, stream), size = self._owed.popitem()
            rank.host.send("credit", rank=rank.number, stream=stream, bytes=size)

    def _start(self, call: Call) -> None:
        self._call = call
        self._tell_all(call.order)

    def _tell_all(self, order: LauncherMessage) -> None:
        for rank, connection in self._connections.items():
            rank.host.tell(order, connection)

    def hear(self, rank: Rank, connection: int, message: LauncherMessage) -> None:
        """Handle what a rank says."""
        call, event = self._call, message["event"]
        if event == "attached":
            self._connections[rank] = connection
            if self.ending or call.order:
                rank.host.tell({"event": "quit"} if self.ending else call.order, connection)
        elif event == "kept":
            call.kept.update(message["names"])
        elif event == "begun":
            call.begun.add(rank.number)
            if call.interrupted:
                self._signal({rank.number})
        elif event == "ended":
            call.ended.add(rank.number)
            if message["failure"]:
                if not call.failures:
                    self._job.loop.later(_AFTER_FAILURE, partial(self._say_failure, call))
                call.failures[rank.number] = Failure(*message["failure"])
        elif event == "ready":
            call.ready[rank.number] = message["collectives"]
            if len(call.ready) == self.size:
                self._wake_caller()

    def lose(self, rank: Rank) -> None:
        """Take note that a rank has ended. The others are of no use without it."""
        if not self.ending:
            self._lost = rank
            self._quit(_AFTER_LOSS)

    def _quit(self, seconds: float) -> None:
        self.ending = True
        self._tell_all({"event": "quit"})
        self._job.loop.later(seconds, lambda: self._job.interrupt(signal.SIGKILL))

    def _running(self, call: Call) -> set[int]:
        return set() if self.ending else set(range(self.size)) - call.ended

    def _signal(self, ranks: set[int]) -> None:
        self._job.ranks[0].host.send("signal", ranks=list(ranks), name="SIGINT")

    def _interrupt(self) -> None:
        call = self._call
        if self.ending or (call.warned and self._running(call)):
            self.reports.append("the ranks were killed at a further interrupt")
            self._quit(0)
            return
        call.interrupted = True
        self._signal(call.begun - call.ended)
        self._job.loop.later(_AFTER_INTERRUPT, partial(self._say_ignored, call))

    def _say_ignored(self, call: Call) -> None:
        if not call.warned and (running := self._running(call)):
            call.warned = True
            self._keep(
                "say",
                f"still waiting for {name_ranks(running)} to stop. Interrupt again to kill all "
                "ranks, which loses their variables.",
            )

    def _say_failure(self, call: Call) -> None:
        if not call.interrupted and (running := self._running(call)):
            cause = cause_of(call.failures)
            self._keep(
                "say",
                f"rank {cause} {call.failures[cause].summary()}\n"
                f"The report follows when {name_ranks(running)} can stop; an interrupt hurries it.",
            )
