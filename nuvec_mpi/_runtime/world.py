"""What this process has once as a rank. `init`, `finalize` and `fork` change it."""

from __future__ import annotations

import os
from _thread import get_ident
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any, Protocol

from .._base.errors import Fault, MPIError
from .._bootstrap.supervisor import Supervisor
from .._engine import sites
from .._engine.engine import Engine
from .._engine.waiting import Referee
from .placement import Placement

#: Seconds that survivors get under another launcher, before a failed rank ends the job.
_GRACE = 3.0


class ChildJob(Protocol):
    """A job that this process has spawned."""

    def has_succeeded(self) -> bool:
        """Return whether the job has ended, and ended well."""

    def notify_failure(self, by_choice: bool = False) -> None:
        """Say that this process has failed, if only by the exit code that it chose."""

    def wait(self) -> int:
        """Let the job run to its end, and return its exit code."""

    def disown(self) -> None:
        """In a forked child: leave the job to the parent."""


class Process:
    """What a process has once, however many engines it runs."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.placement = Placement()
        self.supervisor: Supervisor | None = None
        #: The engine of COMM_WORLD.
        self.world: Engine | None = None
        self.engines: list[Engine] = []
        #: The jobs that this process has spawned, but for those that have ended well.
        self.children: list[ChildJob] = []
        self.main_thread = get_ident()
        self.finalized = False
        self.referee: Referee | None = None
        #: An exit code that is known before the exit.
        self.exit_code = 0
        #: Runs first when the process finalizes at exit.
        self.before_exit: Callable[[], None] = lambda: None
        #: The checker's last look, after the process has left the job, in good order or not.
        self.audit: Callable[[bool], Fault | None] = lambda is_clean: None

    def set_referee(self, referee: Referee | None) -> None:
        """Have every engine, present or future, ask this about its waits."""
        self.referee = referee
        for engine in self.engines:
            engine.waiter.set_referee(referee)

    def add_child(self, job: ChildJob) -> None:
        """Wait for a spawned job when the process ends, and fail if it has failed."""
        self.children.append(job)
        for old in [old for old in self.children if old.has_succeeded()]:
            with suppress(ValueError):  # another thread was quicker
                self.children.remove(old)

    def tell_launcher(self, event: str, **details: Any) -> None:
        """Report an event, if our own launcher has started this process."""
        if self.supervisor is not None:
            self.supervisor.send({"event": event, **details})


def without_our_frames(error: BaseException) -> BaseException:
    """Cut a traceback at the program's call, if our own frames would tell the user nothing."""
    traceback = error.__traceback__ if isinstance(error, MPIError | KeyboardInterrupt) else None
    while traceback is not None and traceback.tb_next is not None:
        if sites.is_ours(traceback.tb_next.tb_frame) and not sites.is_ours(traceback.tb_frame):
            later: TracebackType | None = traceback.tb_next
            while later is not None and sites.is_ours(later.tb_frame):
                later = later.tb_next
            traceback.tb_next = later
        traceback = traceback.tb_next
    return error


PROCESS = Process()
