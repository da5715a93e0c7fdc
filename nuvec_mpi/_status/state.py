"""What a rank is doing, as plain data."""

from __future__ import annotations

from typing import Any

from .._base.stacks import Frame, Stack
from .._base.startup import NamedTuple

#: In `waits_for`: a message from any rank would do.
ANY = -1


class State(NamedTuple):
    """What a rank, or one of its threads, is doing."""

    #: "running", "waiting", "polling" or "ended"; if it doesn't answer, "holds_gil", "stopped" or
    #: "unknown". The `last` of such a rank is "waiting" or "called".
    doing: str
    call: str = ""
    stack: Stack = ()
    #: Since the wait or the call began.
    seconds: float = 0.0
    waits_for: tuple[int, ...] = ()
    #: Any text that is equal for the ranks that wait in one collective.
    collective: str = ""
    #: How it has ended, or whom it waits for beyond its own job.
    detail: str = ""
    #: What this rank knows to be wrong with the job.
    verdict: str = ""
    host: str = ""
    pid: int = 0
    #: Its other threads that are in MPI.
    also: tuple[State, ...] = ()
    #: Its last recorded call, if it doesn't answer.
    last: State | None = None

    def plain(self) -> tuple[Any, ...]:
        """Return it in the types that `marshal` takes."""
        also, last = [each.plain() for each in self.also], self.last and self.last.plain()
        return *self[:2], list(map(tuple, self.stack)), *self[3:-2], also, last

    @staticmethod
    def from_plain(plain: Any) -> State:
        """Undo `plain`."""
        state = State(*plain)
        return state._replace(
            stack=tuple(Frame(*each) for each in state.stack),
            also=tuple(map(State.from_plain, state.also)),
            last=state.last and State.from_plain(state.last),
        )
