"""Starting and ending MPI, and what a program can ask about it."""

from __future__ import annotations

import os
import socket
import time
from _thread import get_ident
from operator import index
from typing import TYPE_CHECKING

from .._base import constants
from .._base.constants import ERR_ARG, ERR_OTHER, THREAD_MULTIPLE, THREAD_SINGLE
from .._base.errors import MPIError, unsupported
from .._base.settings import PARENT_VARIABLE
from .._base.version import VERSION
from .._engine.context import derive_id
from .._runtime.finalize import finalize
from .._runtime.init import init
from .._runtime.world import PROCESS
from .comm.base import PREDEFINED, AwaitingInit, CommState
from .comm.predefined import COMM_SELF, COMM_WORLD, PARENT
from .errhandler import ERRORS_RETURN, Errhandler
from .handle import predefine
from .info import INFO_ENV, Info
from .send_buffer import PROCESS_BUFFER

if TYPE_CHECKING:
    from .request.request import Request
    from .typing import Buffer

__all__ = [
    "Attach_buffer",
    "Detach_buffer",
    "Finalize",
    "Flush_buffer",
    "Get_abi_fortran_info",
    "Get_abi_info",
    "Get_abi_version",
    "Get_hw_resource_info",
    "Get_library_version",
    "Get_processor_name",
    "Get_version",
    "Iflush_buffer",
    "Init",
    "Init_thread",
    "Is_finalized",
    "Is_initialized",
    "Is_thread_main",
    "Pcontrol",
    "Query_thread",
    "Wtick",
    "Wtime",
    "get_vendor",
]

_LEVEL_NAMES = ("SINGLE", "FUNNELED", "SERIALIZED", "MULTIPLE")


class _Start:
    """How MPI was, or is to be, started."""

    level: int | None = None
    errhandler: Errhandler = ERRORS_RETURN


START = _Start()


def await_init() -> None:
    """Give the predefined communicators their identities, for handles made before `Init`."""
    for comm, name in ((COMM_WORLD, "COMM_WORLD"), (COMM_SELF, "COMM_SELF")):
        if comm._state is None:
            comm._state = AwaitingInit()
            predefine(comm, name)


def join_world() -> None:
    """Give the predefined communicators their ranks, unless that has been done."""
    if PROCESS.world is not None:
        return
    engine = init()
    for comm, name, members in (
        (COMM_WORLD, "COMM_WORLD", engine.peers.world),
        (COMM_SELF, "COMM_SELF", (engine.me,)),
    ):
        if (state := comm._state) is None:
            state = object.__new__(CommState)
        else:
            state.__class__ = CommState
        CommState.__init__(state, engine, derive_id(name, members[0].id), members)
        state.name, state.errhandler, state.predefined = f"MPI_{name}", START.errhandler, True
        comm._state = PREDEFINED[name] = state
        predefine(comm, name)
    INFO_ENV._live()["maxprocs"] = str(len(engine.peers.world))
    PROCESS.before_exit = _delete_attributes
    if PARENT_VARIABLE in os.environ:
        from .._dynamic.spawning import meet_parent  # here, to keep start-up short

        PARENT._state = meet_parent(COMM_WORLD._live(), os.environ.pop(PARENT_VARIABLE))


def _delete_attributes() -> None:
    """Run the callbacks by which libraries learn that MPI is about to end."""
    for comm in (COMM_SELF, COMM_WORLD):
        if attributes := comm._live().attributes:
            attributes.clear(comm)


def Init() -> None:
    """Initialize MPI, where importing it did not."""
    Init_thread(THREAD_SINGLE)


def Init_thread(required: int = THREAD_MULTIPLE) -> int:
    """Initialize MPI, and return the thread level. Any thread may call MPI at any level."""
    if not THREAD_SINGLE <= index(required) <= THREAD_MULTIPLE:
        raise MPIError(ERR_ARG, f"{required} is not one of the THREAD_* constants")
    if START.level is not None:
        raise MPIError(ERR_OTHER, "MPI is initialized already, which importing it does by default")
    join_world()
    START.level = index(required)
    INFO_ENV._live()["thread_level"] = f"MPI_THREAD_{_LEVEL_NAMES[required]}"
    return START.level


def Finalize() -> None:
    """Leave the job, and wait until every other rank has called this too or has ended."""
    Query_thread()
    if PROCESS.finalized:
        raise MPIError(ERR_OTHER, "MPI is finalized already")
    _delete_attributes()
    finalize()


def Query_thread() -> int:
    """Return the thread level that was asked for."""
    if START.level is None:
        raise MPIError(ERR_OTHER, "MPI is not initialized: call MPI.Init()")
    return START.level


def Is_thread_main() -> bool:
    """Return whether this thread initialized MPI."""
    return get_ident() == PROCESS.main_thread


def Is_initialized() -> bool:
    """Return whether MPI has been initialized."""
    return START.level is not None


def Is_finalized() -> bool:
    """Return whether MPI has been finalized."""
    return PROCESS.finalized


def Get_version() -> tuple[int, int]:
    """Return the version of the MPI standard that is implemented."""
    return constants.VERSION, constants.SUBVERSION


def Get_library_version() -> str:
    """Return a description of this library."""
    return f"nuvec-mpi {VERSION}, TCP star"


def get_vendor() -> tuple[str, tuple[int, int, int]]:
    """Return this library's name and version."""
    major, minor, patch = map(int, VERSION.split("."))
    return "nuvec-mpi", (major, minor, patch)


def Get_abi_version() -> tuple[int, int]:
    """Return (-1, -1), which says that there is no standard C ABI."""
    return -1, -1


def Get_abi_info() -> Info:
    """Describe the C ABI, which only a real MPI library has."""
    raise unsupported("Get_abi_info")


def Get_abi_fortran_info() -> Info:
    """Describe the Fortran ABI, which only a real MPI library has."""
    raise unsupported("Get_abi_fortran_info")


def Get_processor_name() -> str:
    """Return this host's name."""
    return socket.gethostname()


def Get_hw_resource_info() -> Info:
    """Return the hardware resources that `Split_type` can split by."""
    return Info.Create({"mpi_shared_memory": "true"})


def Wtime() -> float:
    """Return seconds since a fixed moment, which ranks on one host share."""
    return time.monotonic()


def Wtick() -> float:
    """Return the resolution of `Wtime`."""
    return time.get_clock_info("monotonic").resolution


def Pcontrol(level: int) -> None:
    """Pass a level to a profiling library. As in MPI without one, nothing happens."""
    index(level)


def Attach_buffer(buf: Buffer | None) -> None:
    """Attach a buffer for buffered sends."""
    PROCESS_BUFFER.attach(buf)


def Detach_buffer() -> Buffer | None:
    """Detach and return the buffer."""
    return PROCESS_BUFFER.detach()  # type: ignore[no-any-return]


def Flush_buffer() -> None:
    """Block until the buffered sends have left."""
    Iflush_buffer().Wait()


def Iflush_buffer() -> Request:
    """Start a `Flush_buffer`."""
    return PROCESS_BUFFER.flush(COMM_SELF._live())
