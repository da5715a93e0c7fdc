"""Passes notes among the ranks of a pytest run, in one order that all of them see.

The notes go around MPI, so they arrive whatever a test has done to it.
"""

from __future__ import annotations

from ..._bootstrap.supervisor import Message
from ..loop import Loop
from ..plan import Plan
from .rank import Rank
from .verdict import Verdict

#: Seconds for the other ranks to start pytest too. After that, each rank runs it by itself.
_PATIENCE = 30.0


class Bulletin:
    """Opens when every rank that runs pytest has called, and closes when all have hung up."""

    def __init__(self, loop: Loop, plan: Plan, ranks: list[Rank], verdict: Verdict) -> None:
        self._verdict = verdict
        self._loop = loop
        self._plan = plan
        self._ranks = ranks
        self._members: dict[Rank, int] = {}
        self._callers: dict[Rank, int] = {}
        self._given_up = False

    def hear(self, rank: Rank, line: int, message: Message) -> None:
        """Handle what a rank says on its line."""
        if message["event"] == "attached":
            if not self._callers:
                callers = self._callers
                self._loop.later(_PATIENCE, lambda: self._give_up(callers))
            self._callers[rank] = line
            self._open()
        elif message["event"] == "concluded":
            self._verdict.accounted_for[rank.number] = message["code"]
        elif message["event"] != "detached":
            self._post(message | {"rank": rank.number})
        elif self._members.get(rank) == line:
            # If its process is ending, we are about to learn how.
            self._loop.later(0.5, lambda: self._remove(rank, line, "left the test run"))

    def lose(self, rank: Rank) -> None:
        """Take note that a rank has ended."""
        self._remove(rank, self._members.get(rank), rank.fate)
        self._open()

    def _remove(self, rank: Rank, line: int | None, fate: str) -> None:
        if line is not None and self._members.get(rank) == line:
            del self._members[rank]
            self._post({"event": "gone", "rank": rank.number, "text": fate})

    def _post(self, note: Message) -> None:
        for rank, line in self._members.items():
            rank.host.tell(note, line)

    def _open(self) -> None:
        if not self._callers:
            return
        programs = {rank.program for rank in self._callers}
        programs |= {
            index
            for index, program in enumerate(self._plan.programs)
            if any(word.endswith(("pytest", "py.test")) for word in program.command)
        }
        expected = [rank for rank in self._ranks if rank.program in programs]
        if self._given_up or any(rank.fate for rank in expected):
            self._give_up(self._callers)
        elif len(self._callers) == len(expected):
            self._members, self._callers = self._callers, {}
            self._post({"event": "opened", "ranks": [rank.number for rank in expected]})

    def _give_up(self, callers: dict[Rank, int]) -> None:
        if callers is self._callers:
            self._given_up, self._callers = True, {}
            for rank, line in callers.items():
                rank.host.tell({"event": "opened", "ranks": []}, line)
