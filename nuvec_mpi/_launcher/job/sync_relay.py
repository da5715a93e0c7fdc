"""Passes notes among the ranks of a pytest run or a notebook, in one order that all of them see.

The notes go around MPI, so they arrive whatever a test or a cell has done to it.
"""

from __future__ import annotations

from ..._bootstrap.supervisor import LauncherMessage
from ..loop import Loop
from ..plan import JobPlan
from .rank import Rank
from .verdict import Verdict

#: Seconds for the other ranks to start pytest too. After that, each rank runs it by itself.
_JOIN_TIMEOUT = 30.0


class SyncRelay:
    """Opens when every rank that takes part has connected, and closes when all have left."""

    def __init__(self, loop: Loop, plan: JobPlan, ranks: list[Rank], verdict: Verdict) -> None:
        self._verdict = verdict
        self._loop = loop
        self._plan = plan
        self._ranks = ranks
        self._members: dict[Rank, int] = {}
        self._joining: dict[Rank, int] = {}
        self._given_up = False

    def hear(self, rank: Rank, connection: int, message: LauncherMessage) -> None:
        """Handle what a rank says on its connection."""
        if message["event"] == "attached":
            if not self._joining:
                joining = self._joining
                self._loop.later(_JOIN_TIMEOUT, lambda: self._give_up(joining))
            self._joining[rank] = connection
            self._open()
        elif message["event"] == "concluded":
            self._verdict.accounted_for[rank.number] = message["code"]
        elif message["event"] != "detached":
            self._broadcast(message | {"rank": rank.number})
        elif self._members.get(rank) == connection:
            # If its process is ending, we are about to learn how.
            self._loop.later(0.5, lambda: self._remove(rank, connection, "left the test run"))

    def lose(self, rank: Rank) -> None:
        """Take note that a rank has ended."""
        self._remove(rank, self._members.get(rank), rank.exit_text)
        self._open()

    def _remove(self, rank: Rank, connection: int | None, why: str) -> None:
        if connection is not None and self._members.get(rank) == connection:
            del self._members[rank]
            self._broadcast({"event": "gone", "rank": rank.number, "text": why})

    def _broadcast(self, note: LauncherMessage) -> None:
        for rank, connection in self._members.items():
            rank.host.tell(note, connection)

    def _open(self) -> None:
        if not self._joining:
            return
        programs = {rank.program for rank in self._joining}
        programs |= {
            index
            for index, program in enumerate(self._plan.programs)
            if any(word.endswith(("pytest", "py.test")) for word in program.command)
        }
        expected = [rank for rank in self._ranks if rank.program in programs]
        if self._given_up or any(rank.ended for rank in expected):
            self._give_up(self._joining)
        elif len(self._joining) == len(expected):
            self._members, self._joining = self._joining, {}
            self._broadcast({"event": "opened", "ranks": [rank.number for rank in expected]})

    def _give_up(self, joining: dict[Rank, int]) -> None:
        if joining is self._joining:
            self._given_up, self._joining = True, {}
            for rank, connection in joining.items():
                rank.host.tell({"event": "opened", "ranks": []}, connection)
