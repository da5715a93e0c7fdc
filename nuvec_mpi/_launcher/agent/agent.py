"""An agent's main loop.

It is a process apart from the launcher so that it outlives a SIGKILL of it, and can clean up.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ..._base import usual_names
from ..._base.deadline import Deadline
from ..._base.errors import MPIError
from ..._base.stacks import Stack
from ..._bootstrap.supervisor import VARIABLE, LauncherMessage
from .. import processes
from ..loop import Loop, MessageChannel
from ..plan import Binding, LaunchError
from . import other_python
from .address_prober import AddressProber
from .rank_listener import MOST_UNAUTHENTICATED, RankConnection, RankListener
from .shares import Shares
from .streams import RankStreams

if TYPE_CHECKING:
    from ..._trace.pipes import TracePipes
    from .status import AgentStatus

#: The agent's first bytes. The number changes with the messages.
OPENING = b"\0nuvec-mpi agent 3\0"
#: Two pipes and two connections.
_DESCRIPTORS_PER_RANK = 4
#: Seconds for what the ranks leave running to end by itself: a `tee`, a resource tracker.
_LINGER = 0.3
#: Seconds between signs of life. Sending them is also how sshd finds the launcher's host gone.
_HEARTBEAT = 1.0


class Agent:
    """Starts ranks, relays their output and their connections, and leaves no process behind."""

    def __init__(self, reader: int, writer: int) -> None:
        self._loop = Loop()
        self._launcher = MessageChannel(self._loop, reader, writer, self._on_order, self._stop)
        self._listener = RankListener(self._loop, self._relay)
        self._prober = AddressProber(self._loop, self._launcher.send)
        self._trace_pipes: TracePipes | None = None
        self._status: AgentStatus | None = None
        self._running: dict[int, int] = {}  # rank by process id
        self._groups: dict[int, int] = {}  # process group by rank, while it may have members
        self._streams = RankStreams(self._loop, self._launcher.send)
        self._childless = True
        self._finishing = False
        self._stopped = False
        self._orders: dict[str, Callable[[LauncherMessage], object]] = {
            "identify": self._prober.identify,
            "reserve": self._prober.reserve,
            "listen": self._prober.listen,
            "probe": self._prober.probe,
            "start": self._start,
            "signal": self._signal,
            "tell": self._tell,
            "credit": self._streams.credit,
            "input": self._streams.take_input,
            "resize": lambda order: self._streams.resize(order["streams"]),
            "inspect": self._inspect,
            "status": self._serve_status,
            "open_trace": self._open_trace,
            "finish": self._finish,
        }

    def run(self) -> None:
        """Serve the launcher until it is done or gone."""
        numbers = [signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        self._loop.on_signals(numbers, self._on_signal)
        self._launcher.send_bytes(OPENING)
        self._send_heartbeat()
        processes.adopt_orphans()
        try:
            self._loop.run_until(lambda: self._stopped or (self._finishing and self._childless))
        finally:
            self._kill_all()
        self._drain_trace()
        self._streams.drain()
        self._loop.run_until(lambda: not self._launcher.unsent)

    def _on_order(self, order: LauncherMessage) -> None:
        try:
            self._orders[order["event"]](order)
        except (LaunchError, MPIError, OSError) as error:
            code = error.code if isinstance(error, LaunchError) else 1
            self._launcher.send({"event": "refused", "text": str(error), "code": code})

    def _send_heartbeat(self) -> None:
        if not self._launcher.unsent:
            self._launcher.send({"event": "alive"})
        self._loop.later(_HEARTBEAT, self._send_heartbeat)

    def _stop(self) -> None:
        self._stopped = True

    def _finish(self, order: LauncherMessage) -> None:
        self._finishing = True
        self._loop.later(0 if self._running else _LINGER, self._stop)

    # Processes

    def _start(self, order: LauncherMessage) -> None:
        count = len(order["ranks"])
        needed = _DESCRIPTORS_PER_RANK * count + MOST_UNAUTHENTICATED + 24
        processes.reserve_descriptors(needed, f"a job with {count} ranks on one host")
        shared = (dict(os.environ) if order["remote"] else {}) | order["env"]
        with suppress(OSError):  # another host may not have the launcher's directory
            os.chdir(order["directory"])
        home = os.open(os.curdir, getattr(os, "O_PATH", os.O_RDONLY))
        ranks = [rank for rank, *_ in order["ranks"]]
        shares = Shares(ranks, Binding(*order["binding"]), self._say)
        for rank, command, directory, own in order["ranks"]:
            env = shared | own | {VARIABLE: self._listener.contact}
            os.chdir(home)
            try:
                os.chdir(directory or os.curdir)
            except OSError as error:
                raise LaunchError(f"can't work in {directory}: {error.strerror}", 1) from None
            with suppress(OSError):
                if directory or order["remote"]:
                    env["PWD"] = os.getcwd()
            usual_names.provide(env)
            other_python.guard(command, env)
            with shares.given_to(rank, env):
                self._spawn(rank, command, env, self._streams.open(rank, order, env))
        os.close(home)

    def _say(self, text: str) -> None:
        self._launcher.send({"event": "notice", "text": text})

    def _spawn(self, rank: int, command: list[str], env: dict[str, str], stdio: list[int]) -> None:
        try:
            pid = processes.spawn(command, env, stdio)
        finally:
            for fd in stdio:
                os.close(fd)
        self._running[pid] = rank
        self._groups[rank] = pid
        self._childless = False
        self._launcher.send({"event": "started", "rank": rank, "pid": pid})

    def _signal(self, order: LauncherMessage) -> None:
        number = signal.Signals[order["name"]]  # numbers differ between systems
        for rank in order["ranks"]:
            if rank in self._groups:
                processes.signal_group(self._groups[rank], number)

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGCHLD:
            self._reap()
        else:  # a batch system signals every process of a job; the launcher decides what follows
            self._launcher.send({"event": "signalled", "name": signal.Signals(number).name})

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                self._childless = True
                break
            if pid == 0:
                break
            if (rank := self._running.pop(pid, None)) is not None:
                self._listener.drain(rank)
                self._drain_trace(rank)
                self._streams.drain(rank)
                code = os.waitstatus_to_exitcode(status)
                self._launcher.send({"event": "exited", "rank": rank, "code": code})
        for rank, leader in list(self._groups.items()):
            if leader not in self._running:
                try:
                    os.killpg(leader, 0)
                except OSError:  # the group is empty, and its number may go to someone else
                    del self._groups[rank]

    def _kill_all(self) -> None:
        self._reap()
        for leader in self._groups.values():
            processes.signal_group(leader, signal.SIGKILL)
        # Those that left their rank's group become our children, a generation at a time.
        deadline = Deadline(2.0)
        while not self._childless and not deadline.expired():
            for pid in [*self._running, *processes.children()]:
                processes.signal_process(pid, signal.SIGKILL)
            pause = self._loop.later(0.005, lambda: None)
            self._loop.run_until(pause.expired)

    # Connections

    def _relay(self, connection: RankConnection, message: LauncherMessage) -> None:
        if message["event"] not in ("attached", "joined", "bye"):
            self._streams.drain(connection.rank)  # what it printed before comes out before
        said = {
            "rank": connection.rank,
            "connection": connection.number,
            "purpose": connection.purpose,
        }
        self._launcher.send({"event": "said", "message": message, **said})

    def _tell(self, order: LauncherMessage) -> None:
        for connection in self._listener.connections.values():
            if connection.number == order["connection"] or (
                order["connection"] is None and connection.purpose == "rank"
            ):
                connection.channel.send(order["message"])

    def _inspect(self, order: LauncherMessage) -> None:
        from .inspection import inspect  # here, to keep start-up short

        def answer(found: dict[int, tuple[str, Stack]]) -> None:
            plain = {rank: (state, [*map(tuple, at)]) for rank, (state, at) in found.items()}
            self._launcher.send({"event": "inspected", "id": order["id"], "ranks": plain})

        pids = {rank: pid for pid, rank in self._running.items() if rank in order["ranks"]}
        inspect(self._loop, self._listener, pids, answer)

    def _serve_status(self, order: LauncherMessage) -> None:
        from .status import AgentStatus  # here, to keep start-up short

        self._status = self._status or AgentStatus(self._loop, self._launcher)
        self._status.obey(order, {each.pid for each in self._listener.connections.values()})

    # Tracing

    def _open_trace(self, order: LauncherMessage) -> None:
        from ..._trace.pipes import TracePipes  # here, to keep start-up short

        self._trace_pipes = self._trace_pipes or TracePipes(self._loop, self._launcher)
        self._trace_pipes.open(order)

    def _drain_trace(self, rank: int | None = None) -> None:
        if self._trace_pipes is not None:
            self._trace_pipes.drain(rank)
