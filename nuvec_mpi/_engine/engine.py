"""One rank's engine: the parts of this layer, put together."""

from __future__ import annotations

import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from time import sleep

from .._base.constants import ERR_OTHER
from .._base.deadline import Deadline
from .._base.settings import Settings
from .._base.stacks import steps_of
from .._bootstrap.supervisor import Supervisor
from .._core.active import core
from . import completion
from .connections import Connections
from .diagnosis.launcher import Launcher
from .diagnosis.leader import Leader
from .diagnosis.mismatch import Mismatches
from .diagnosis.status import Status
from .diagnosis.surveys import Surveys
from .exit_states import PeerExit
from .failure import collectives, revocation
from .failure.agreement import Agreements
from .peers import Card
from .rank import Rank
from .waiting import Waiter

#: Seconds for which an engine that has broken down lets the kernel send its goodbye.
_GOODBYE_TIME = 1.0


class Engine(Rank):
    """Everything that one rank knows and does. A process may have several."""

    def __init__(
        self,
        cards: Sequence[Card],
        rank: int,
        settings: Settings,
        key: bytes = b"",
        listener: socket.socket | None = None,
        supervisor: Supervisor | None = None,
    ) -> None:
        super().__init__(cards, rank, settings, supervisor)
        if settings.check:
            core.register("trail", lambda: steps_of(sys._getframe()))
        collectives.listen(self)
        revocation.listen(self)
        completion.listen(self)
        self.surveys = Surveys(self)
        self.leader = Leader(self)
        self.mismatches = Mismatches(self.surveys, self.leader)
        self.connections = Connections(self.surveys, key)
        self.agreements = Agreements(self, self.connections.need_link)
        self.launcher = Launcher(self, supervisor)
        self.waiter = Waiter(
            self.surveys, self.leader, self.mismatches, self.launcher, self.connections
        )
        self.status = Status(self.surveys)
        self.progress.on_breakdown = self._break_down
        with self.lock:
            if listener is not None:
                self.connections.listen(listener)
            self.launcher.listen()
            self.waiter.stalls.begin()

    def _break_down(self, reason: str, code: int) -> None:
        """Close, but say why first: the peers would take this rank for dead."""
        goodbye = PeerExit(f"is alive, but has lost its connections: {reason}", own=True)
        try:
            with suppress(Exception):
                links, deadline = dict(self.progress.links), Deadline(_GOODBYE_TIME)
                for peer in links:
                    self.control.tell(peer, "goodbye", goodbye)
                # A socket that is closed with unread input drops what it has yet to send.
                while any(link.unsent() for link in links.values()) and not deadline.expired():
                    sleep(0.005)
        finally:
            self.close(reason, code)

    def close(self, reason: str, code: int = ERR_OTHER) -> None:
        """Close every descriptor at once. Later calls raise, and give `reason`."""
        with self.lock:
            if not self.progress.closed:
                self.connections.close()
                self.progress.close(reason, code)
            self.status.close()

    def disown(self) -> None:
        """In a forked child: close our copies of the descriptors, and disturb nobody."""
        self.progress.forget_threads()
        self.blocked.by_thread.clear()
        self.blocked.tasks = None
        self.progress.core.close()
        self.close("this process is a fork of a rank, and only the rank itself can communicate")
        self.launcher.disown()
