"""A gather and a broadcast over a real library, which give up if some rank takes no part.

One of the library's collectives would not do. A job may have ranks that run another program, or
that don't import us. It would wait for those for ever, or be matched with their first collective.
So this sends messages along a tree. Such a rank must not get one, since a receive for any tag would
take it. A rank therefore writes to its parent only when it has found that in the launcher's name
service, and to a child only when it has heard from it. Slurm's PMIx has no name service, so there
the ranks show themselves by meeting on a star.
"""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from types import ModuleType
from typing import Any, TypeVar

from ..._base.deadline import Deadline
from ..._base.errors import Fault, SettingError
from ..._base.settings import Settings
from ..._runtime.launchers import pmi, pmix, slurm
from ..._runtime.launchers.base import text

Outcome = TypeVar("Outcome")

_FAN_OUT = 8
#: Rank 0 of a star has a connection for each rank.
_LARGEST_STAR = 512
#: Bytes for each rank, in a message that comes too late to be read.
_ROOM = 1024
#: How far our tag is below the largest, which programs like to use themselves.
_TAG_OFFSET = 7919


class AbsentError(Exception):
    """A rank has not taken part in time."""


class NoNameServiceError(Exception):
    """The launcher can't tell which ranks take part."""


class RollCall:
    """Make one on every rank, once the library has started."""

    def __init__(self, mpi: ModuleType, seconds: float) -> None:
        self._mpi, self._comm, self._seconds = mpi, mpi.COMM_WORLD, seconds
        self._tag = self._comm.Get_attr(mpi.TAG_UB) - _TAG_OFFSET
        self.rank, self.size = self._comm.Get_rank(), self._comm.Get_size()
        #: Whether this rank is the one to tell the user of a failure.
        self.speaks = self.rank == 0
        self._parent = (self.rank - 1) // _FAN_OUT
        #: Until when the children and the parent may first show themselves, if that is in doubt.
        self._arrival: Deadline | None = None
        self._has_parent = True
        first = self.rank * _FAN_OUT + 1
        self._children = range(first, min(first + _FAN_OUT, self.size))
        #: The library may use these until it is finalized.
        self._buffers: list[object] = []
        self._late: list[Any] = []
        self._pid = os.getpid()

    def find_parent(self, seconds: float) -> None:
        """Call this first, unless all ranks are known to take part. They get `seconds` to come."""
        mpi, self._arrival = self._mpi, Deadline(seconds)
        if self.size == 1:
            return
        if isinstance(pmix.detect(), pmix.SlurmPmix):
            self._meet_on_star()
            return
        prefix = f"nuvec-mpi-{sha256(os.fsencode(_job_name())).hexdigest()[:16]}"

        def is_published(rank: int) -> bool:
            try:  # for an unknown name under Slurm's pmi2, MPICH returns arbitrary bytes
                return bool(mpi.Lookup_name(f"{prefix}-{rank}") == "present")
            except (mpi.Exception, UnicodeDecodeError):
                return False

        with _errors_returned(mpi):
            if self._children or self.rank == 1:  # it must not blame rank 0 for the launcher
                try:
                    mpi.Publish_name(f"{prefix}-{self.rank}", "present")
                except mpi.Exception:
                    if not is_published(self.rank):
                        raise NoNameServiceError from None
            if self.rank:
                self._has_parent = _soon(lambda: is_published(self._parent), self._arrival, 0.1)

    def _meet_on_star(self) -> None:
        step, settings = slurm.Step(), Settings()
        if step.size != self.size or self.size > _LARGEST_STAR:
            raise NoNameServiceError
        settings.connect_timeout = self._seconds
        try:
            with step.assemble(settings) as channel:
                channel.all_gather(b"1")
        except (Fault, OSError, SettingError):
            raise NoNameServiceError from None
        self._arrival = None

    def decide(self, mine: Any, decision: Callable[[dict[int, Any]], Outcome]) -> Outcome:
        """Return what `decision` makes, on rank 0, of what every rank gives."""
        deadline, given = self._arrival or Deadline(self._seconds), {self.rank: mine}
        self._arrival = None
        parts = {child: self._receive(child, deadline) for child in self._children}
        present = [child for child, part in parts.items() if part is not None]
        for child in present:
            given |= parts[child]
        if self.rank == 0:
            outcome = [decision(given)] if len(given) == self.size else []
        else:
            outcome = None
            if self._has_parent:
                self._send(given, self._parent)
                patience = self._seconds + max(self._seconds, deadline.seconds)
                outcome = self._receive(self._parent, Deadline(patience))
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
        self._late.append(self._comm.Irecv(room, rank, self._tag))
        return None

    def close(self) -> None:
        """Stop receiving, before the library is finalized. MPICH would complain otherwise."""
        while self._late and os.getpid() == self._pid and not self._mpi.Is_finalized():
            request = self._late.pop()
            request.Cancel()
            request.Wait()


def _job_name() -> str:
    """Return what tells this world from others. Several may share a name service."""
    step = f"{text('SLURM_JOB_ID')}.{text('SLURM_STEP_ID')}"
    return pmi.job_of_library() or text("PMIX_NAMESPACE") or step


@contextmanager
def _errors_returned(mpi: ModuleType) -> Iterator[None]:
    """Keep the program's handlers from errors that belong to no communicator."""
    handlers = [(comm, comm.Get_errhandler()) for comm in (mpi.COMM_SELF, mpi.COMM_WORLD)]
    for comm, _ in handlers:
        comm.Set_errhandler(mpi.ERRORS_RETURN)
    try:
        yield
    finally:
        for comm, handler in handlers:
            comm.Set_errhandler(handler)
            handler.Free()


def _soon(condition: Callable[[], bool], deadline: Deadline, longest_nap: float = 0.002) -> bool:
    while not condition():
        if deadline.expired():
            return False
        time.sleep(min(deadline.elapsed / 16, longest_nap))
    return True
