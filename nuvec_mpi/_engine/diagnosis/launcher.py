"""What nuvec-mpirun tells a rank, and what a rank asks it about ranks that don't answer."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterable
from functools import partial
from itertools import count
from select import POLLIN

from ..._base.rows import Row
from ..._bootstrap.supervisor import LauncherMessage, Supervisor
from ..operations import Operation
from ..peers import Peer
from ..rank import Rank
from .report import report_of

#: Seconds that the launcher gets to find out where silent ranks are.
_INSPECTION_TIME = 0.8


class Inspection(Operation):
    """A request to the launcher to look at ranks that don't answer."""

    def __init__(self, peers: Iterable[Peer]) -> None:
        self.peers = {peer.card.rank: peer for peer in peers}
        self.findings: dict[Peer, Row] = {}


class Launcher:
    """The engine's end of the connection to our launcher. Under any other, `supervisor` is None."""

    def __init__(self, rank: Rank, supervisor: Supervisor | None) -> None:
        self._rank = rank
        self.supervisor = supervisor
        #: Somebody is at a debugger's prompt, so deadlines stand still.
        self.paused = False
        self._inspections: dict[int, Inspection] = {}
        self._numbers = count()

    def listen(self) -> None:
        """Handle what the launcher says from now on. Hold the lock."""
        if self.supervisor is not None:
            self._rank.progress.watch(self.supervisor.fileno(), POLLIN, self._on_readable)
            self._rank.progress.stand_by()

    def disown(self) -> None:
        """In a forked child: close our copy of the connection."""
        if self.supervisor is not None:
            self.supervisor.close()
            self.supervisor = None

    def inspect(self, peers: Iterable[Peer]) -> Inspection:
        """Ask where silent ranks are."""
        rank = self._rank
        inspection = Inspection(peer for peer in peers if peer.card.job == rank.me.card.job)
        with rank.lock:
            if self.supervisor is None:
                inspection.finish()
            else:
                number = next(self._numbers)
                self._inspections[number] = inspection
                ranks = list(inspection.peers)
                self.supervisor.send({"event": "inspect", "id": number, "ranks": ranks})
                rank.progress.after(_INSPECTION_TIME, partial(self._inspected, number, {}))
        return inspection

    def _inspected(self, number: int, findings: dict[int, Row]) -> None:
        inspection = self._inspections.pop(number, None)
        if inspection is not None:
            inspection.findings = {inspection.peers[rank]: findings[rank] for rank in findings}
            inspection.finish()

    def _on_readable(self, events: int) -> None:
        assert self.supervisor is not None
        messages = self.supervisor.receive()
        if messages is None:
            os.kill(os.getpid(), signal.SIGKILL)  # no rank outlives its launcher
        for message in messages or ():
            self._on_message(self.supervisor, message)

    def _on_message(self, supervisor: Supervisor, message: LauncherMessage) -> None:
        rank, event = self._rank, message["event"]
        if event == "exited" and message["rank"] != rank.me.card.rank:
            rank.exits.exited(rank.peers.world[message["rank"]], message["text"])
        elif event == "inspected":
            # A launcher of an earlier release gives only the texts.
            found = {number: Row(text) for number, text in message["ranks"].items()}
            found |= {n: Row.from_plain(row) for n, row in message.get("rows", {}).items()}
            self._inspected(message["id"], found)
        elif event == "where":
            row = report_of(rank).where
            supervisor.send({"event": "here", "text": str(row), "row": row.plain()})
        elif event == "pause":
            self.paused = message["on"]
