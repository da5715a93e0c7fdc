"""A gather and a broadcast over a real library, which give up if some rank takes no part.

One of the library's collectives would not do. A job may have ranks that run another program, or
that don't import us. It would wait for those for ever, or be matched with their first collective.
So this sends messages along a tree, with the largest tag.
"""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from ..._base.deadline import Deadline

Outcome = TypeVar("Outcome")

_FAN_OUT = 8
#: Bytes for each rank, in a message that comes too late to be read.
_ROOM = 1024


class AbsentError(Exception):
    """A rank has not taken part in time."""


class RollCall:
    """Make one on every rank, once the library has started."""

    def __init__(self, mpi: ModuleType, seconds: float) -> None:
        self._mpi, self._comm, self._seconds = mpi, mpi.COMM_WORLD, seconds
        self._tag = self._comm.Get_attr(mpi.TAG_UB)
        self.rank, self.size = self._comm.Get_rank(), self._comm.Get_size()
        #: Whether this rank is the one to tell the user of a failure.
        self.speaks = self.rank == 0
        first = self.rank * _FAN_OUT + 1
        self._children = range(first, min(first + _FAN_OUT, self.size))
        #: The library may use these until it is finalized.
        self._buffers: list[object] = []

    def decide(self, mine: Any, decision: Callable[[dict[int, Any]], Outcome]) -> Outcome:
        """Return what `decision` makes, on rank 0, of what every rank gives."""
        deadline, given = Deadline(self._seconds), {self.rank: mine}
        parts = {child: self._receive(child, deadline) for child in self._children}
        present = [child for child, part in parts.items() if part is not None]
        for child in present:
            given |= parts[child]
        if self.rank == 0:
            outcome = [decision(given)] if len(given) == self.size else []
        else:
            parent = (self.rank - 1) // _FAN_OUT
            self._send(given, parent)
            outcome = self._receive(parent, Deadline(2 * self._seconds))
            self.speaks = outcome is None and self.rank == 1
        for child in present:
            self._send(outcome or [], child)
        if not outcome:
            raise AbsentError
        return outcome[0]

    def _send(self, value: object, rank: int) -> None:
        self._buffers.append(data := pickle.dumps(value))
        request, deadline = self._comm.Isend(data, rank, self._tag), Deadline(self._seconds)
        if not _soon(request.Test, deadline):
            request.Free()

    def _receive(self, rank: int, deadline: Deadline) -> Any:
        status = self._mpi.Status()
        if _soon(lambda: self._comm.Iprobe(rank, self._tag, status), deadline):
            self._comm.Recv(data := bytearray(status.Get_count()), rank, self._tag)
            return pickle.loads(data)
        # If it still comes, the program must not get it.
        self._buffers.append(room := bytearray(_ROOM * (self.size + 1)))
        self._comm.Irecv(room, rank, self._tag).Free()
        return None


def _soon(condition: Callable[[], bool], deadline: Deadline) -> bool:
    while not condition():
        if deadline.expired():
            return False
        time.sleep(min(deadline.elapsed / 16, 0.002))
    return True
