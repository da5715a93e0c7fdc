"""Sessions: MPI for a library that can't rely on `MPI.Init`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from operator import index
from typing import TYPE_CHECKING

from .._base.constants import ERR_ARG, ERR_SESSION
from .._base.errors import MPIError
from .._runtime import finalize
from .._runtime.world import PROCESS
from . import errhandler as handlers
from .comm.base import CommState
from .comm.predefined import COMM_SELF, COMM_WORLD
from .environment import START, join_world
from .errhandler import Errhandler
from .group import Group
from .handle import Handle, as_text, predefine
from .info import INFO_NULL, Info, hints_of
from .send_buffer import PROCESS_BUFFER, SendBuffer

if TYPE_CHECKING:
    from typing_extensions import Self

    from .request.request import Request
    from .typing import Buffer

__all__ = ["SESSION_NULL", "Session"]

_PROCESS_SETS = {"mpi://WORLD": COMM_WORLD, "mpi://SELF": COMM_SELF}


class SessionState:
    """What a session keeps. All sessions share the process's one engine."""

    def __init__(self, hints: dict[str, str], errhandler: Errhandler) -> None:
        self.hints = {
            "thread_level": "MPI_THREAD_MULTIPLE",
            "mpi_memory_alloc_kinds": "mpi,system",
            **hints,
        }
        self.errhandler = errhandler
        self.send_buffer = SendBuffer()

    def raising(self, error: MPIError) -> MPIError:
        """Return the error to raise, after running the error handler."""

        def abort(code: int) -> None:
            print(f"nuvec-mpi: fatal error on a session: {error}", file=sys.stderr)
            finalize.abort(code)

        handlers.invoke(self.errhandler, Session._of(self), error.error_code, abort)
        return error

    def process_set(self, name: str) -> CommState:
        """Return the predefined communicator that has the ranks of a process set."""
        name = as_text(name)
        for known, comm in _PROCESS_SETS.items():
            if known.lower() == name.lower():
                return comm._live()
        choices = " and ".join(_PROCESS_SETS)
        raise self.raising(MPIError(ERR_ARG, f"no process set is named {name!r}, only {choices}"))


class Session(Handle[SessionState]):
    """A way to get groups, and from them communicators, with or without `MPI.Init`."""

    __slots__ = ()
    _null_error = ERR_SESSION

    def __new__(cls, session: Session | None = None) -> Self:
        return super().__new__(cls, session)

    def _dispose(self) -> None:
        self.Finalize()

    @classmethod
    def Init(cls, info: Info = INFO_NULL, errhandler: Errhandler | None = None) -> Self:
        """Return a new session. The process joins its job now, if it has not yet."""
        handler = START.errhandler if errhandler is None else errhandler
        state = SessionState(hints_of(info), handlers.accept("Session", handler))
        join_world()
        if PROCESS.finalized:
            raise MPIError(ERR_SESSION, "MPI.Finalize has taken this process out of its job")
        return cls._of(state)

    def Finalize(self) -> None:
        """End the session. The process stays in its job, so another may follow."""
        self._live()
        self._nullify()

    def Get_num_psets(self, info: Info = INFO_NULL) -> int:
        """Return the number of process sets."""
        self._live()
        return len(_PROCESS_SETS)

    def Get_nth_pset(self, n: int, info: Info = INFO_NULL) -> str:
        """Return the name of a process set."""
        state, names = self._live(), list(_PROCESS_SETS)
        if not 0 <= index(n) < len(names):
            raise state.raising(MPIError(ERR_ARG, f"there is no process set {n}, of {len(names)}"))
        return names[n]

    def Get_info(self) -> Info:
        """Return the hints."""
        return Info.Create(self._live().hints)

    def Get_pset_info(self, pset_name: str) -> Info:
        """Return what is known of a process set: its "mpi_size"."""
        return Info.Create({"mpi_size": str(self._live().process_set(pset_name).size)})

    def Create_group(self, pset_name: str) -> Group:
        """Return the group of a process set."""
        comm = self._live().process_set(pset_name)
        return comm.group_of(comm.local)

    def Attach_buffer(self, buf: Buffer | None) -> None:
        """Attach a buffer for buffered sends."""
        self._live().send_buffer.attach(buf)

    def Detach_buffer(self) -> Buffer | None:
        """Detach and return the buffer."""
        return self._live().send_buffer.detach()  # type: ignore[no-any-return]

    def Flush_buffer(self) -> None:
        """Block until the buffered sends have left."""
        Session.Iflush_buffer(self).Wait()

    def Iflush_buffer(self) -> Request:
        """Start a `Flush_buffer`. It covers every communicator without a buffer of its own."""
        self._live()
        return PROCESS_BUFFER.flush(COMM_SELF._live())

    @classmethod
    def Create_errhandler(cls, errhandler_fn: Callable[[Session, int], None]) -> Errhandler:
        """Return an error handler that calls a function."""
        return handlers.create("Session", errhandler_fn)

    def Get_errhandler(self) -> Errhandler:
        """Return the error handler."""
        return Errhandler(self._live().errhandler)

    def Set_errhandler(self, errhandler: Errhandler) -> None:
        """Set the error handler."""
        self._live().errhandler = handlers.accept("Session", errhandler)

    def Call_errhandler(self, errorcode: int) -> None:
        """Run the error handler."""
        self._live().raising(MPIError(index(errorcode)))


SESSION_NULL = predefine(Session(), "SESSION_NULL")
