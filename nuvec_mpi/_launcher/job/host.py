"""The launcher's handle on the agent of one host."""

from __future__ import annotations

import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ..._base.deadline import Deadline
from ..._bootstrap.supervisor import LauncherMessage
from .. import processes
from ..agent import agent
from ..loop import Loop, MessageChannel, read_some
from ..plan import JobPlan
from . import srun
from .environment import without_outer_job

#: How much of what ssh prints is kept for a report.
_STDERR_BYTES = 4096


class Host:
    """One host of a job. `name` is empty for the launcher's own."""

    channel: MessageChannel

    def __init__(
        self,
        loop: Loop,
        name: str,
        on_message: Callable[[Host, LauncherMessage], object],
        on_close: Callable[[Host], object],
    ) -> None:
        self.name = name
        self.ranks: list[int] = []
        #: How many messages the agent has sent.
        self.heard = 0
        #: Whether the agent shares the launcher's descriptors.
        self.forked = False
        self._loop = loop
        self._on_message = on_message
        self._on_close = on_close
        self._pid = 0
        self._silence = 0
        self._code: int | None = None
        self._stderr: int | None = None
        self._printed = b""
        self._python = sys.executable
        self._shell = "the remote shell"

    def __str__(self) -> str:
        return self.name or os.uname().nodename

    def fork(self) -> None:
        """Start this host's agent as a copy of this process, which saves starting a Python."""
        ours, theirs = (end.detach() for end in socket.socketpair())
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.setsid()  # the terminal's signals reach the ranks through the launcher alone
                os.close(ours)
                agent.Agent(theirs, theirs).run()
            except BaseException as error:
                sys.excepthook(type(error), error, error.__traceback__)
                os._exit(1)
            os._exit(0)
        os.close(theirs)
        self.forked = True
        self._connect(ours, ours)

    def spawn(self, plan: JobPlan) -> None:
        """Start the agent as a command: through the plan's remote shell, if the host is remote."""
        command = [self._python, "-m", "nuvec_mpi._launcher.agent"]
        env = without_outer_job(plan.environ)
        if self.name:
            self._python = command[0] = plan.python or self._python
        if node := plan.slurm_node(self.name):
            command = [*srun.command(plan, node), *command]
            env, self._shell = srun.own_environment(env), "srun"
        elif self.name:
            import shlex  # here, to keep start-up short

            # Plain words, which mean the same whether or not a shell reads them again.
            command = [*plan.rsh, self.name, *map(shlex.quote, command)]
        (stdin, writer), (reader, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
        try:
            # Without a terminal, ssh neither gets Ctrl-C nor waits for a password.
            self._pid = processes.spawn(command, env, (stdin, stdout, stderr), session=True)
        except BaseException:
            for fd in (writer, reader, errors):
                os.close(fd)
            raise
        finally:
            for fd in (stdin, stdout, stderr):
                os.close(fd)
        self._stderr = errors
        os.set_blocking(errors, False)
        self._loop.on_readable(errors, self._read_stderr)
        self._connect(reader, writer)

    def send(self, event: str, **fields: object) -> None:
        """Give the agent an order."""
        self.channel.send({"event": event, **fields})

    def tell(self, message: LauncherMessage, connection: int | None = None) -> None:
        """Pass a message to one connection, or to every rank of this host."""
        self.send("tell", message=message, connection=connection)

    def watch(self, limit: Callable[[Host], float]) -> None:
        """Close the channel once the agent has been silent for `limit(self)` seconds."""

        def look(heard: int, silence: int) -> None:
            silence = silence + 1 if self.heard == heard else 0
            if silence >= limit(self):
                self._silence = silence
                self.channel.close()
            elif not self.channel.closed:
                self._loop.later(1, partial(look, self.heard, silence))

        look(-1, 0)

    def explain_loss(self) -> str:
        """Return why the agent is not there."""
        code = self.reap()
        if self._silence:
            report = f"lost host {self}: no word from it for {self._silence} s"
        elif self.heard:
            report = f"lost host {self}: its agent or remote shell {processes.describe_exit(code)}"
        elif code in (126, 127):
            report = f"host {self} has no Python at {self._python}; name one with --python"
        # Python exits with a plain 1 before any code of ours runs there, so only its text tells.
        elif b"No module named" in self._printed:
            report = f"on host {self}, {self._python} does not have nuvec-mpi installed"
        else:
            report = f"can't reach host {self}: {self._shell} {processes.describe_exit(code)}"
        return report + self.shell_output()

    def shell_output(self) -> str:
        """Return what the remote shell has printed, as lines to add to a report."""
        lines = self._printed.decode(errors="replace").splitlines()
        return "".join(f"\n  {line}" for line in lines if line.strip())

    def reap(self) -> int:
        """Collect the agent or its remote shell, by force if need be; return its exit code."""
        if self._code is None:
            self._code = 0
            with suppress(ChildProcessError):
                if self._pid:
                    self._code = os.waitstatus_to_exitcode(self._wait())
            while self._read_stderr():
                pass
            if self._stderr is not None:
                self._loop.close_fd(self._stderr)
                self._stderr = None
        return self._code

    def _wait(self) -> int:
        if not self.forked:  # a fork closes its channel only by exiting, and always does exit
            deadline = Deadline(1.0 if self.heard and not self._silence else 0.2)
            while not deadline.expired():
                pid, status = os.waitpid(self._pid, os.WNOHANG)
                if pid:
                    return status
                time.sleep(0.002)
            processes.signal_group(self._pid, signal.SIGKILL)
        processes.signal_process(self._pid, signal.SIGCONT)
        return os.waitpid(self._pid, 0)[1]

    def _connect(self, reader: int, writer: int) -> None:
        def hear(message: LauncherMessage) -> None:
            self.heard += 1
            self._on_message(self, message)

        self.channel = MessageChannel(
            self._loop,
            reader,
            writer,
            hear,
            lambda: self._on_close(self),
            opening=agent.OPENING,
            on_preamble=self._note,
        )

    def _note(self, text: bytes) -> None:
        self._printed = (self._printed + text)[-_STDERR_BYTES:]

    def _read_stderr(self) -> bool:
        if self._stderr is None:
            return False
        data = read_some(self._stderr)
        if data == b"":
            self._loop.on_readable(self._stderr, None)
        self._note(data or b"")
        return bool(data)
