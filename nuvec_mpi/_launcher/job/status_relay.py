"""The launcher's part in `--status`: it gathers the states from all hosts, for any that asks."""

from __future__ import annotations

from typing import Any

from ..._base.deadline import Deadline
from ..._status.state import State
from ..loop import Loop
from .host import Host
from .rank import Rank

#: Seconds for the agents to answer.
_ANSWER_TIME = 2.0


class StatusRelay:
    """One inquiry at a time serves all the hosts that have asked."""

    def __init__(self, loop: Loop, ranks: list[Rank]) -> None:
        self._loop = loop
        self._ranks = ranks
        self._askers: set[Host] = set()
        self._awaited: set[Host] = set()
        self._states: dict[int, Any] = {}
        self._timer: Deadline | None = None

    def hear(self, host: Host, states: dict[int, Any] | None) -> None:
        """Take the plain states of a host's ranks, or with None its question."""
        if states is not None:
            self._states |= states
            self._awaited.discard(host)
        elif self._askers:
            self._askers.add(host)
        else:
            self._askers, self._states = {host}, {}
            self._awaited = {rank.host for rank in self._ranks if not rank.ended}
            self._timer = self._loop.later(_ANSWER_TIME, self._answer)
            for each in self._awaited:
                each.send("status", step="ask")
        if not self._awaited:
            self._answer()

    def _answer(self) -> None:
        self._loop.cancel(self._timer)
        states = {rank.number: _without_record(rank).plain() for rank in self._ranks}
        while self._askers:
            self._askers.pop().send("status", step="answer", ranks=states | self._states)


def _without_record(rank: Rank) -> State:
    detail = rank.exit_text if rank.ended else "has finalized" if rank.finalized else ""
    return State("ended" if detail else "unknown", detail=detail, host=str(rank.host))
