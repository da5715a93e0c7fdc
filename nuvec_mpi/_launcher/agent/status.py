"""An agent's part in `--status` for a job on several hosts, which needs no rank to answer."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from ..._base.deadline import Deadline
from ..._bootstrap.supervisor import LauncherMessage
from ..._status.record import AGENT, ASK_OWN, Record
from ..._status.records import Asking, records_of
from ..._status.state import State
from ..loop import Loop, MessageChannel

#: Seconds for the ranks to answer, and between looks at whether they have.
_ANSWER_TIME, _POLL = 1.0, 0.02


class AgentStatus:
    """Passes a question from this host to the launcher, and asks this host's ranks for it."""

    def __init__(self, loop: Loop, launcher: MessageChannel) -> None:
        self._loop = loop
        self._launcher = launcher
        self._record = Record.create("", AGENT, 0, ())
        if self._record is not None:
            loop.on_readable(self._record.fileno(), self._on_question)

    def _on_question(self) -> None:
        if self._record is not None and self._record.take_question():
            self._launcher.send({"event": "status", "ranks": None})

    def obey(self, order: LauncherMessage, pids: Iterable[int]) -> None:
        """Ask the ranks, which have these pids, or take the launcher's answer for all hosts."""
        if order["step"] == "ask":
            records = [each for pid in pids for each in records_of(pid) if each.identity["agent"]]
            self._collect(Asking(records, ASK_OWN), Deadline(_ANSWER_TIME))
        elif order["step"] == "answer" and self._record is not None:
            states = {rank: State.from_plain(plain) for rank, plain in order["ranks"].items()}
            self._record.answer(states, True)

    def _collect(self, asking: Asking, deadline: Deadline) -> None:
        asking.poll()
        if asking.awaited and not deadline.expired():
            self._loop.later(_POLL, lambda: self._collect(asking, deadline))
            return
        states = {}
        for record in asking.records:
            with suppress(OSError):  # it has just ended
                states[record.identity["rank"]] = asking.state_of(record).plain()
        self._launcher.send({"event": "status", "ranks": states})
