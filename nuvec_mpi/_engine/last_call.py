"""Keeps the program's last MPI call in the records of `--status`, without slowing a fast loop."""

from __future__ import annotations

import sys
from _thread import get_ident
from time import monotonic

from .._base.stacks import Stack, stack_at, steps_of
from .._core.active import core
from .._status.record import Record
from . import sites

#: So many calls in a row are recorded. Then the core passes on only the first of each kind, in
#: each period of so many seconds; and each period earns one more.
_BURST, _PERIOD = 32, 0.02
_STACKS = 256


class LastCall:
    """One for a process, since the core doesn't say which engine is called."""

    def __init__(self) -> None:
        #: Each with the thread that made it. This is replaced, and never changed.
        self._records: dict[Record, int] = {}
        self._busy_until = 0.0
        #: Recent stacks, each with its steps, which keep the ids in its key valid.
        self._stacks: dict[object, tuple[Stack, object]] = {}

    def add(self, record: Record) -> None:
        """Note calls in a record from now on."""
        self._records = self._records | {record: get_ident()}
        core.register("call", self._note)

    def remove(self, record: Record) -> None:
        """Undo `add`."""
        self._records = {each: home for each, home in self._records.items() if each is not record}

    def _note(self) -> float:
        """Record the call that this thread begins. Return for how long to pass over its like."""
        name, frame = sites.caller(sys._getframe())
        if name and not sites.is_ours(frame):
            steps = steps_of(frame)
            key = tuple([(id(code), offset) for code, offset in steps])  # a code's hash is slow
            if (known := self._stacks.get(key)) is None:
                if len(self._stacks) >= _STACKS:
                    self._stacks.clear()
                known = self._stacks[key] = stack_at(steps), steps
            records, thread = self._records, get_ident()
            for record in [each for each in records if records[each] == thread] or records:
                record.note(name, known[0])
        now = monotonic()
        self._busy_until = min(max(self._busy_until, now) + _PERIOD, now + (_BURST + 1) * _PERIOD)
        return _PERIOD if self._busy_until > now + _BURST * _PERIOD else 0.0


LAST_CALL = LastCall()
