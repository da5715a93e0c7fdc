"""One block of memory that all ranks of a host map."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from .._base import anonymous
from .._collectives.internal import share
from .._core.active import core
from .._engine.context import Context
from .._engine.signature import WIN_CREATE

#: A path at which others can open a file, and the file's device and inode.
_Ticket = tuple[str, int, int]


def map_together(context: Context, nbytes: int, objection: str = "") -> memoryview | str:
    """Return the same `nbytes` zeroed bytes on every rank; or on every rank, why that can't be."""
    if not nbytes:
        return memoryview(bytearray())
    reasons: tuple[str, ...] = ()
    for named in (False, True):
        with ExitStack() as cleanup:
            offer: _Ticket | str = ""
            if context.rank == 0:
                try:
                    offer = cleanup.enter_context(_backing(nbytes, named))
                except (OSError, OverflowError) as error:
                    offer = str(error)
            offer = share(context, WIN_CREATE, offer)[0]
            memory = offer if isinstance(offer, str) else _map(offer, nbytes)
            if named and not (isinstance(offer, str) or context.rank == 0):
                cleanup.callback(_unlink, offer[0])  # in case rank 0 is killed meanwhile
            reason = objection or (memory if isinstance(memory, str) else "")
            reasons, objections = zip(*share(context, WIN_CREATE, (reason, objection)), strict=True)
        if not any(reasons):
            return memory
        if any(objections):
            break
    return max(reasons)


@contextmanager
def _backing(nbytes: int, named: bool) -> Iterator[_Ticket]:
    """Make a file for the memory. If it has a name, that lasts only until all have opened it."""
    with ExitStack() as cleanup:
        # Pages that can't be had would show only later, as a signal at the first touch.
        if nbytes > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise OSError("that is more memory than this host has")
        if named:
            import tempfile  # here, to keep start-up short

            folder = _folder_with_room(nbytes, "/dev/shm", tempfile.gettempdir())
            descriptor, path = tempfile.mkstemp(prefix="nuvec-mpi-", dir=folder)
            cleanup.callback(_unlink, path)
        else:
            descriptor = anonymous.create("nuvec-mpi-window")
            path = f"/proc/{os.getpid()}/fd/{descriptor}"
        cleanup.callback(os.close, descriptor)
        os.ftruncate(descriptor, nbytes)
        status = os.fstat(descriptor)
        yield path, status.st_dev, status.st_ino


def _folder_with_room(nbytes: int, *folders: str) -> str:
    for folder in filter(lambda folder: os.access(folder, os.W_OK), folders):
        status = os.statvfs(folder)
        if status.f_bavail * status.f_frsize >= nbytes:
            return folder
    raise OSError(f"there is no room in {' or '.join(folders)}")


def _map(ticket: _Ticket, nbytes: int) -> memoryview | str:
    """Return the memory, or why it is out of reach."""
    try:
        status = os.stat(ticket[0])
        if (status.st_dev, status.st_ino) != ticket[1:]:
            return f"{ticket[0]} is another file on this rank"
        with open(ticket[0], "r+b", buffering=0) as file:
            if not core.HAS_RINGS:
                return memoryview(mmap.mmap(file.fileno(), nbytes))  # which keeps a descriptor
            memory = memoryview(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE))
            core.map_file(memory, file.fileno())
            return memory
    except OSError as error:
        return str(error)


def _unlink(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
