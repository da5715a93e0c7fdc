"""A file that a group has open: its pointers, and what the ranks do to it together.

Each rank does its own reading and writing, except in `collective_write.py`. A collective call ends
with the ranks telling each other how that went, so that it fails on all of them or on none.
"""

from __future__ import annotations

import marshal
from _thread import RLock
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from .._base import constants as c
from .._base.deadline import block_timeout
from .._base.errors import MPIError
from .._base.settings import COLLECTIVE_TIMEOUT
from .._collectives.internal import before, exchange, mismatch, share, start_exchange
from .._data import specs
from .._data.predefined import BYTE, TypeState
from .._data.region import Region, allocate
from .._engine import signature as kinds
from .._engine.context import Context
from .._engine.operations import DONE, Operation
from .._rma.channel import Data, RequestChannel, convene
from .._rma.verbatim import unswapped
from . import representations, storage
from .collective_write import CollectiveWrite, is_worth_trading
from .outcomes import first_failure, outcome
from .storage import Storage
from .views import LARGEST_OFFSET, View

if TYPE_CHECKING:
    from .atomic import AtomicLock
    from .stretch import Stretch

_ACCESS_MODES = (c.MODE_RDONLY, c.MODE_WRONLY, c.MODE_RDWR)


class Access:
    """One read or write, with its arguments checked. Once made, it has a size or an error."""

    def __init__(self, region: Region, writing: bool, collective: bool, stored: int) -> None:
        self.region = region
        self.writing, self.collective = writing, collective
        #: The data of a collective write, if it is to be traded with the other ranks.
        self.stretch: Stretch | None = None
        #: Its size in the file; then, how much of that there was.
        self.stored = stored
        #: The bytes of the program's buffer that were moved.
        self.nbytes = 0
        self.error: MPIError | None = None


def _check_mode(amode: int) -> None:
    if sum(bool(amode & mode) for mode in _ACCESS_MODES) != 1:
        raise MPIError(c.ERR_AMODE, "give exactly one of MODE_RDONLY, MODE_WRONLY and MODE_RDWR")
    if amode & c.MODE_RDONLY and amode & (c.MODE_CREATE | c.MODE_EXCL):
        raise MPIError(c.ERR_AMODE, "MODE_RDONLY rules out MODE_CREATE and MODE_EXCL")
    if amode & c.MODE_RDWR and amode & c.MODE_SEQUENTIAL:
        raise MPIError(c.ERR_AMODE, "MODE_RDWR rules out MODE_SEQUENTIAL")


class OpenFile(RequestChannel):
    """One rank's side of an open file. Rank 0 keeps the shared pointer and the atomic lock.

    Methods run the error handler themselves, since a request may be what raises.
    """

    def __init__(
        self, parent: Context, filename: Any, amode: int, on_error: Callable[[MPIError], None]
    ) -> None:
        """Open a file on all ranks, or on none."""
        try:
            self.path = storage.path_of(filename)
            _check_mode(amode)
        except MPIError as error:
            on_error(error)
            raise
        context_id, amodes = convene(parent, kinds.FILE_OPEN, amode)
        super().__init__(parent, context_id, "file")
        self.context.name, self.amode, self.on_error = self.path, amode, on_error
        self.view = View(0, BYTE, BYTE, representations.NATIVE)
        #: Positions in the view.
        self.pointer = self._shared_pointer = 0
        self._pointer_lock = RLock()
        self._storage: Storage | None = None
        self._atomic_lock: AtomicLock | None = None
        self.handlers["advance"] = self._on_advance
        try:
            self._check_same(parent, kinds.FILE_OPEN, "amode", amodes)
            self._together(kinds.FILE_OPEN, partial(self._open_here, amode), self.rank == 0)
            reopen = partial(self._open_here, amode & ~c.MODE_CREATE)
            self._together(kinds.FILE_OPEN, reopen, self.rank != 0)
        except BaseException:
            self.free()
            raise
        self.listen([0] if self.rank else range(self.size), outlast=not self.rank)

    def _open_here(self, amode: int) -> None:
        distributed = len({peer.card.host for peer in self.members}) > 1
        self.storage = Storage(self.path, amode, distributed, self._patience, self._name_of)
        self._storage = self.storage
        if amode & c.MODE_APPEND:
            self.pointer = self._shared_pointer = self.storage.size()

    def _patience(self) -> float:
        return block_timeout() or self.engine.settings.timeout or COLLECTIVE_TIMEOUT

    def _name_of(self, pid: int) -> tuple[str, list[int]]:
        for peer in self.engine.peers.by_id.values():
            if (peer.card.host, peer.card.pid) == (self.engine.me.card.host, pid):
                return f"{self.engine.peers.name(peer)} (pid {pid})", [peer.card.rank]
        return f"process {pid}" if pid > 0 else "another process", []

    def start_over(self) -> None:
        super().start_over()
        if self._atomic_lock is not None:
            self._atomic_lock.clear()

    def free(self) -> None:
        super().free()
        if self._storage is not None:
            self._storage.close()

    def close(self) -> None:
        """Close the file on every rank."""
        try:
            self._together(kinds.FILE_CLOSE, self.storage.close)
            if self.amode & c.MODE_DELETE_ON_CLOSE:
                delete = partial(storage.delete, self.storage.absolute_path)
                self._together(kinds.FILE_CLOSE, delete, self.rank == 0)
        finally:
            self.free()

    def guarded(self, action: Callable[..., Any], *args: Any) -> Any:
        """Call a function that knows nothing of error handlers."""
        try:
            return action(*args)
        except MPIError as error:
            raise self.raising(error) from None

    # Agreeing

    def _together(self, kind: int, action: Callable[[], Any], acts: bool = True) -> Any:
        """Have some ranks act. Return rank 0's result, or raise on all ranks if any failed."""
        result = error = None
        with before(self.context, kind):
            self._finish_writes()
            try:
                result = action() if acts else None
            except MPIError as failure:
                error = failure
        parts = exchange(self.context, kind, outcome(error, result))
        if error := error or first_failure(self.context, parts):
            raise self.raising(error)
        return marshal.loads(parts[0])[0]

    def _finish_writes(self) -> None:
        """Wait for the writes in the background. Their requests deliver their errors."""
        for write in self.context.tasks:
            if not write.done:
                self.guarded(self.engine.waiter.wait, write)
        self.context.tasks = ()

    def _agree(self, kind: int, what: str, value: Any) -> None:
        if self.context.tasks:
            with before(self.context, kind):
                self._finish_writes()
        self._check_same(self.context, kind, what, share(self.context, kind, value))

    def _check_same(self, context: Context, kind: int, what: str, values: list[Any]) -> None:
        for peer, value in zip(self.members, values, strict=True):
            if value != values[0]:
                first, name = self.members[0], self.engine.peers.name
                report = (
                    f"ranks disagree on the {what} for {self.path}: "
                    f"{name(first)} gives {values[0]!r}, and {name(peer)} gives {value!r}"
                )
                ranks = [first.card.rank, peer.card.rank]
                raise self.raising(mismatch(context, kind, report, ranks))

    # The file as a whole

    def resize(self, size: int, reserve: bool) -> None:
        """Set the file's size, or only `reserve` that much of the disk for it."""
        if not 0 <= size <= LARGEST_OFFSET:
            raise self.refuse(c.ERR_ARG, f"{size} is not a size for a file")
        self._check_direction(writing=True)
        kind = kinds.FILE_PREALLOCATE if reserve else kinds.FILE_SET_SIZE
        self._agree(kind, "size", size)
        action = self.storage.reserve if reserve else self.storage.resize
        self._together(kind, partial(action, size), self.rank == 0)
        self.storage.suspect_cache()

    def sync(self) -> None:
        """Wait until all ranks' writes are on the disk, and read from there afterwards."""
        self._together(kinds.FILE_SYNC, self.storage.sync, not self.amode & c.MODE_RDONLY)
        self.storage.refresh()

    def set_atomicity(self, atomic: bool) -> None:
        """Make each access one step, or stop doing so."""
        if atomic and self._atomic_lock is None and self.size > 1:
            from .atomic import AtomicLock  # here, since it is rare

            self._atomic_lock = AtomicLock(self)
        self._agree(kinds.FILE_SET_ATOMICITY, "atomicity", atomic)
        self.storage.atomic = atomic

    def set_view(
        self, disp: int, etype: TypeState | None, filetype: TypeState | None, datarep: str
    ) -> None:
        """Change the view, and put all pointers at its start."""
        current = disp == c.DISPLACEMENT_CURRENT
        if current and not self.amode & c.MODE_SEQUENTIAL:
            raise self.refuse(c.ERR_ARG, "DISPLACEMENT_CURRENT needs MODE_SEQUENTIAL")
        types = [self.guarded(specs.committed, datatype) for datatype in (etype, filetype)]
        representation = self.guarded(representations.named, datarep)
        view = self.guarded(View, 0 if current else disp, *types, representation)
        self._agree(kinds.FILE_SET_VIEW, "data representation", representation.name)
        before = self._together(kinds.FILE_SET_VIEW, partial(self._put_shared, 0), self.rank == 0)
        if current:
            view.disp = self.view.offset_of(before)
        self.view, self.pointer = view, 0

    # Pointers

    def position_of(self, offset: int) -> int:
        """Return the position in the view of an offset in etypes."""
        if offset < 0 or self.view.offset_of(offset * self.view.unit) > LARGEST_OFFSET:
            raise self.refuse(c.ERR_ARG, f"{offset} is not an offset in a file")
        return offset * self.view.unit

    def _sought(self, offset: int, whence: int, current: int) -> int:
        if whence == c.SEEK_END:
            current = self.view.position_at(self.storage.size())
        elif whence == c.SEEK_SET:
            current = 0
        position = current + offset * self.view.unit
        if not 0 <= position <= LARGEST_OFFSET:
            raise MPIError(c.ERR_ARG, f"cannot seek to offset {position // self.view.unit}")
        return position

    def _check_seek(self, whence: int = c.SEEK_SET) -> None:
        if self.amode & c.MODE_SEQUENTIAL:
            detail = "with MODE_SEQUENTIAL, only the shared and ordered accesses are allowed"
            raise self.refuse(c.ERR_UNSUPPORTED_OPERATION, detail)
        if whence not in (c.SEEK_SET, c.SEEK_CUR, c.SEEK_END):
            raise self.refuse(c.ERR_ARG, f"{whence} is not MPI.SEEK_SET, SEEK_CUR or SEEK_END")

    def seek(self, offset: int, whence: int) -> None:
        """Move this rank's pointer."""
        self._check_seek(whence)
        self.pointer = self.guarded(self._sought, offset, whence, self.pointer)

    def seek_shared(self, offset: int, whence: int) -> None:
        """Move the shared pointer."""

        def move() -> None:
            self._put_shared(self._sought(offset, whence, self._shared_pointer))

        self._check_seek(whence)
        self._agree(kinds.FILE_SEEK_SHARED, "offset and whence", (offset, whence))
        self._together(kinds.FILE_SEEK_SHARED, move, self.rank == 0)

    def _put_shared(self, position: int) -> int:
        before, self._shared_pointer = self._shared_pointer, position
        return before

    def advance_shared(self, nbytes: int) -> int:
        """Move the shared pointer on, and return where it was."""
        with self.engine.lock:
            reply = self.ask(0, "advance", nbytes)
        self.wait([reply])
        return int(reply.value)

    def _on_advance(self, rank: int, data: Data, ticket: int, nbytes: int) -> None:
        self.answer(rank, ticket, self._put_shared(self._shared_pointer + nbytes))

    # Making an access. A wrong argument raises; a failure of the disk is left in the result.

    def _check_direction(self, writing: bool) -> None:
        if writing and self.amode & c.MODE_RDONLY:
            raise self.refuse(c.ERR_READ_ONLY, f"{self.path} was opened with MODE_RDONLY")
        if not writing and self.amode & c.MODE_WRONLY:
            raise self.refuse(c.ERR_ACCESS, f"{self.path} was opened with MODE_WRONLY")

    def _prepare(self, spec: Any, writing: bool, collective: bool) -> Access:
        view = self.view
        if not view.representation.converts:
            spec = unswapped(spec)  # or a big-endian file would be read as if it were native
        region = specs.single(spec, not writing)
        self._check_direction(writing)
        stored = region.count * self.guarded(view.representation.size, region.datatype)
        if stored % view.unit:
            raise self.refuse(c.ERR_IO, f"{stored} bytes are not whole etypes of {view.unit}")
        if stored and writing and not view.tile:
            raise self.refuse(c.ERR_IO, "this rank's filetype is empty, so it cannot write")
        return Access(region, writing, collective, stored if view.tile else 0)

    def _move(self, access: Access, position: int) -> Access:
        if not access.stored:
            return access
        move = self._write if access.writing else self._read
        try:
            if self.view.offset_of(position + access.stored) > LARGEST_OFFSET:
                raise MPIError(c.ERR_ARG, "the access ends past the largest offset in a file")
            if self.storage.atomic and self._atomic_lock is not None:
                with self._atomic_lock.held(exclusive=access.writing):
                    self.storage.suspect_cache()
                    move(access, position)
                    self.storage.publish()
            else:
                move(access, position)
        except MPIError as error:
            access.error, access.stored = error, 0
        return access

    def _write(self, access: Access, position: int) -> None:
        region, view = access.region, self.view
        data = view.representation.encode(region.datatype, region.pack())
        may_trade = access.collective and not self.storage.atomic
        if may_trade and is_worth_trading(view, position, len(data), self.size):
            from .stretch import Stretch  # here, since it needs numpy

            self.storage.publish()  # or an older write in our cache would undo this one
            access.stretch = Stretch(view, position, data)
        else:
            self.storage.write(view, position, data, access.collective)
        access.nbytes = region.nbytes

    def _read(self, access: Access, position: int) -> None:
        region, view = access.region, self.view
        representation = view.representation
        if region.view is not None and not representation.converts:
            access.stored = access.nbytes = self.storage.read(view, position, region.view)
            return
        data = allocate(access.stored)
        access.stored = self.storage.read(view, position, data)
        item = len(data) // region.count if representation.converts else 1
        data = representation.decode(region.datatype, data[: access.stored // item * item])
        region.unpack(data)
        access.nbytes = len(data)

    def at(self, offset: int, spec: Any, writing: bool, collective: bool = False) -> Access:
        """Read or write at an offset."""
        self._check_seek()
        return self._move(self._prepare(spec, writing, collective), self.position_of(offset))

    def next(self, spec: Any, writing: bool, collective: bool = False) -> Access:
        """Read or write at this rank's pointer, and move it on."""
        self._check_seek()
        with self._pointer_lock:
            access = self._move(self._prepare(spec, writing, collective), self.pointer)
            self.pointer += access.stored
        return access

    def shared(self, spec: Any, writing: bool) -> Access:
        """Read or write at the shared pointer, and move it on."""
        access = self._prepare(spec, writing, False)
        return self._move(access, self.advance_shared(access.stored))

    def ordered(self, spec: Any, writing: bool) -> Access:
        """Like `shared`, on all ranks, in their order."""
        access = self._prepare(spec, writing, True)
        kind = kinds.FILE_WRITE if writing else kinds.FILE_READ
        sizes = share(self.context, kinds.FILE_ORDERED, access.stored)
        start = self._together(kind, partial(self.advance_shared, sum(sizes)), self.rank == 0)
        return self._move(access, start + sum(sizes[: self.rank]))

    # Ending an access

    def settle(self, access: Access) -> None:
        """Finish an access. Raise if it has failed: here, or, if it is collective, on any rank."""
        error = access.error
        if access.collective and access.writing:
            write = CollectiveWrite(self.context, self.storage, access.stretch, error)
            write.run()
            error = write.error
        elif access.collective:
            parts = exchange(self.context, kinds.FILE_READ, outcome(error))
            error = error or first_failure(self.context, parts)
        if error is not None:
            raise self.raising(error)

    def settle_later(self, access: Access) -> Operation:
        """Start to finish an access. In a collective one, another rank's error becomes its own."""

        def note(parts: list[bytes]) -> None:
            access.error = access.error or first_failure(self.context, parts)

        if not access.collective:
            return DONE
        if not access.writing:
            return start_exchange(self.context, kinds.FILE_READ, outcome(access.error), note)
        stretch, access.stretch = access.stretch, None
        if stretch is not None:
            stretch.data = memoryview(bytes(stretch.data))  # the program has its buffer back
        write = CollectiveWrite(self.context, self.storage, stretch, access.error)
        started = write.start(partial(setattr, access, "error"))
        self.context.tasks = (*(each for each in self.context.tasks if not each.done), started)
        return started
