"""Files that the ranks of a communicator read and write together."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, AnyStr

from .._base import constants as c
from .._base.arguments import integer
from .._base.constants import MODE_RDONLY, SEEK_SET
from .._base.errors import MPIError
from .._runtime import finalize
from . import errhandler as errhandlers
from .buffer import buffer
from .comm.intracomm import Intracomm
from .datatype.datatype import Datatype, _share
from .datatype.predefined import BYTE
from .environment import START
from .errhandler import ERRORS_RETURN, Errhandler
from .group import Group
from .handle import Handle, as_text, callback_error, expect, predefine
from .info import INFO_NULL, Info, hints_of
from .request.pending import Pending
from .request.request import Request
from .status import Status

if TYPE_CHECKING:
    from os import PathLike

    from typing_extensions import Self

    from .._data.predefined import TypeState
    from .._io.opened import Access, OpenFile
    from .._io.representations import Converter
    from .typing import Buffer, BufSpec

__all__ = ["FILE_NULL", "File", "Register_datarep"]

_READ, _WRITE, _COLLECTIVE = False, True, True


class _Handled:
    """Something that has an error handler: a file, or FILE_NULL for calls that have none."""

    errhandler = ERRORS_RETURN

    def handle(self, error: MPIError) -> None:
        """Run the error handler."""

        def abort(code: int) -> None:
            print(f"nuvec-mpi: fatal error on a file: {error}", file=sys.stderr)
            finalize.abort(code)

        file = File._of(self if isinstance(self, FileState) else None)
        errhandlers.invoke(self.errhandler, file, error.error_code, abort)


class FileState(_Handled):
    """An open file, and what a program keeps on it."""

    def __init__(self, opened: OpenFile, hints: dict[str, str]) -> None:
        self.io = opened
        #: Where the file's collectives take place. Tracing reads this.
        self.opened = opened.context
        self.hints = hints
        self.errhandler = START.errhandler
        #: The split collective that has begun: its name, and its request.
        self.split: tuple[str, Request] | None = None
        opened.on_error = self.handle


_NO_FILE = _Handled()


class _Transfer(Pending):
    """A request for an access. Only a collective one has anything left to do."""

    def __init__(self, opened: OpenFile, access: Access) -> None:
        super().__init__(opened.context, opened.settle_later(access))
        self._access = access

    def describe(self, status: Status) -> None:
        status._fill(c.ANY_SOURCE, c.ANY_TAG, self._access.nbytes)

    def result(self, status: Status | None) -> None:
        if self._access.error is not None:
            raise self.context.raising(self._access.error)
        super().result(status)


class File(Handle[FileState]):
    """A file that a group of ranks has open."""

    __slots__ = ()
    _null_error = c.ERR_FILE

    def __new__(cls, file: File | None = None) -> Self:
        return super().__new__(cls, file)

    def _dispose(self) -> None:
        self.Close()

    def _live(self) -> FileState:
        state = super()._live()
        if state.opened.freed:
            raise MPIError(c.ERR_FILE, "this file was closed through another handle")
        return state

    @property
    def _opened(self) -> OpenFile:
        return self._live().io

    # The file as a whole

    @classmethod
    def Open(
        cls,
        comm: Intracomm,
        filename: PathLike[AnyStr] | str | bytes,
        amode: int = MODE_RDONLY,
        info: Info = INFO_NULL,
    ) -> Self:
        """Open a file. Collective."""
        from .._io.opened import OpenFile  # here, to keep start-up short

        hints, parent = hints_of(info), expect(comm, Intracomm)._live()
        opened = OpenFile(parent, filename, integer(amode), _NO_FILE.handle)
        return cls._of(FileState(opened, hints))

    def Close(self) -> None:
        """Close the file. Collective."""
        opened = self._opened
        try:
            opened.close()
        finally:
            self._nullify()

    @classmethod
    def Delete(cls, filename: PathLike[AnyStr] | str | bytes, info: Info = INFO_NULL) -> None:
        """Remove a file."""
        from .._io import storage  # here, to keep start-up short

        hints_of(info)
        try:
            storage.delete(storage.path_of(filename))
        except MPIError as error:
            _NO_FILE.handle(error)
            raise

    def Set_size(self, size: int) -> None:
        """Cut or extend the file. Collective."""
        self._opened.resize(integer(size), reserve=False)

    def Preallocate(self, size: int) -> None:
        """Reserve room on the disk for the first `size` bytes. Collective."""
        self._opened.resize(integer(size), reserve=True)

    def Get_size(self) -> int:
        """Return the number of bytes in the file."""
        return int(self._opened.guarded(self._opened.storage.size))

    def Get_amode(self) -> int:
        """Return the mode in which the file was opened."""
        return self._opened.amode

    def Get_group(self) -> Group:
        """Return the group of ranks."""
        return Group._make(self._opened.members, self._opened.engine.me)

    def Set_info(self, info: Info) -> None:
        """Add hints. They are kept, and change nothing."""
        self._live().hints.update(hints_of(info))

    def Get_info(self) -> Info:
        """Return the hints."""
        return Info.Create(self._live().hints)

    def Set_atomicity(self, flag: bool) -> None:
        """Choose whether other ranks see each access as one step. Collective."""
        self._opened.set_atomicity(bool(flag))

    def Get_atomicity(self) -> bool:
        """Return whether other ranks see each access as one step."""
        return self._opened.storage.atomic

    def Sync(self) -> None:
        """Wait until what all ranks have written is on the disk, for all to read. Collective."""
        self._opened.sync()

    @classmethod
    def Create_errhandler(cls, errhandler_fn: Callable[[File, int], None]) -> Errhandler:
        """Return an error handler that calls a function."""
        return errhandlers.create("File", errhandler_fn)

    def Get_errhandler(self) -> Errhandler:
        """Return the error handler. That of FILE_NULL serves `Open` and `Delete`."""
        return Errhandler((self._state or _NO_FILE).errhandler)

    def Set_errhandler(self, errhandler: Errhandler) -> None:
        """Set the error handler."""
        (self._state or _NO_FILE).errhandler = errhandlers.accept("File", errhandler)

    def Call_errhandler(self, errorcode: int) -> None:
        """Run the error handler."""
        (self._state or _NO_FILE).handle(MPIError(integer(errorcode)))

    # Views and pointers

    def Set_view(
        self,
        disp: int = 0,
        etype: Datatype = BYTE,
        filetype: Datatype | None = None,
        datarep: str = "native",
        info: Info = INFO_NULL,
    ) -> None:
        """See only `filetype`, repeated from byte `disp` on, and count in `etype`. Collective."""
        hints, name = hints_of(info), "native" if datarep is None else as_text(datarep)
        shown = expect(etype if filetype is None else filetype, Datatype)._state
        self._opened.set_view(integer(disp), expect(etype, Datatype)._state, shown, name)
        self._live().hints.update(hints)

    def Get_view(self) -> tuple[int, Datatype, Datatype, str]:
        """Return the displacement, the etype, the filetype and the data representation."""
        view = self._opened.view
        return view.disp, _share(view.etype), _share(view.filetype), view.representation.name

    def Get_type_extent(self, datatype: Datatype) -> int:
        """Return the extent that a type has in the file."""
        extent = self._opened.view.representation.extent
        return int(self._opened.guarded(extent, expect(datatype, Datatype)._live()))

    def Seek(self, offset: int, whence: int = SEEK_SET) -> None:
        """Move this rank's pointer."""
        self._opened.seek(integer(offset), integer(whence))

    def Get_position(self) -> int:
        """Return the offset of this rank's pointer."""
        return self._opened.pointer // self._opened.view.unit

    def Get_byte_offset(self, offset: int) -> int:
        """Return which byte of the file an offset in the view stands for."""
        return self._opened.view.offset_of(self._opened.position_of(integer(offset)))

    def Seek_shared(self, offset: int, whence: int = SEEK_SET) -> None:
        """Move the shared pointer. Collective."""
        self._opened.seek_shared(integer(offset), integer(whence))

    def Get_position_shared(self) -> int:
        """Return the offset of the shared pointer."""
        return self._opened.advance_shared(0) // self._opened.view.unit

    # The ways in which an access ends

    def _now(self, access: Access, status: Status | None) -> None:
        self._opened.settle(access)
        if status is not None:
            expect(status, Status)._fill(c.ANY_SOURCE, c.ANY_TAG, access.nbytes)

    def _later(self, access: Access) -> Request:
        return Request._of(_Transfer(self._opened, access))

    def _begin(self, name: str, make: Callable[..., Access], *args: Any) -> None:
        state = self._live()
        if state.split is not None:
            raise state.io.refuse(c.ERR_IO, f"call {state.split[0]}_end first")
        state.split = name, self._later(make(*args))

    def _end(self, name: str, status: Status | None) -> None:
        state = self._live()
        if state.split is None or state.split[0] != name:
            raise state.io.refuse(c.ERR_IO, f"{name}_end needs a {name}_begin before it")
        request, state.split = state.split[1], None
        request.Wait(status)

    # At explicit offsets

    def Read_at(self, offset: int, buf: BufSpec, status: Status | None = None) -> None:
        """Read at an offset."""
        self._now(self._opened.at(integer(offset), buf, _READ), status)

    def Iread_at(self, offset: int, buf: BufSpec) -> Request:
        """Like `Read_at`, with a request for the outcome."""
        return self._later(self._opened.at(integer(offset), buf, _READ))

    def Read_at_all(self, offset: int, buf: BufSpec, status: Status | None = None) -> None:
        """Like `Read_at`, on all ranks."""
        self._now(self._opened.at(integer(offset), buf, _READ, _COLLECTIVE), status)

    def Iread_at_all(self, offset: int, buf: BufSpec) -> Request:
        """Like `Read_at_all`, with a request for the outcome."""
        return self._later(self._opened.at(integer(offset), buf, _READ, _COLLECTIVE))

    def Read_at_all_begin(self, offset: int, buf: BufSpec) -> None:
        """Begin a `Read_at_all`."""
        self._begin("Read_at_all", self._opened.at, integer(offset), buf, _READ, _COLLECTIVE)

    def Read_at_all_end(self, buf: BufSpec, status: Status | None = None) -> None:
        """End the `Read_at_all` that has begun."""
        self._end("Read_at_all", status)

    def Write_at(self, offset: int, buf: BufSpec, status: Status | None = None) -> None:
        """Write at an offset."""
        self._now(self._opened.at(integer(offset), buf, _WRITE), status)

    def Iwrite_at(self, offset: int, buf: BufSpec) -> Request:
        """Like `Write_at`, with a request for the outcome."""
        return self._later(self._opened.at(integer(offset), buf, _WRITE))

    def Write_at_all(self, offset: int, buf: BufSpec, status: Status | None = None) -> None:
        """Like `Write_at`, on all ranks."""
        self._now(self._opened.at(integer(offset), buf, _WRITE, _COLLECTIVE), status)

    def Iwrite_at_all(self, offset: int, buf: BufSpec) -> Request:
        """Like `Write_at_all`, with a request for the outcome."""
        return self._later(self._opened.at(integer(offset), buf, _WRITE, _COLLECTIVE))

    def Write_at_all_begin(self, offset: int, buf: BufSpec) -> None:
        """Begin a `Write_at_all`."""
        self._begin("Write_at_all", self._opened.at, integer(offset), buf, _WRITE, _COLLECTIVE)

    def Write_at_all_end(self, buf: BufSpec, status: Status | None = None) -> None:
        """End the `Write_at_all` that has begun."""
        self._end("Write_at_all", status)

    # At this rank's pointer

    def Read(self, buf: BufSpec, status: Status | None = None) -> None:
        """Read at this rank's pointer."""
        self._now(self._opened.next(buf, _READ), status)

    def Iread(self, buf: BufSpec) -> Request:
        """Like `Read`, with a request for the outcome."""
        return self._later(self._opened.next(buf, _READ))

    def Read_all(self, buf: BufSpec, status: Status | None = None) -> None:
        """Like `Read`, on all ranks."""
        self._now(self._opened.next(buf, _READ, _COLLECTIVE), status)

    def Iread_all(self, buf: BufSpec) -> Request:
        """Like `Read_all`, with a request for the outcome."""
        return self._later(self._opened.next(buf, _READ, _COLLECTIVE))

    def Read_all_begin(self, buf: BufSpec) -> None:
        """Begin a `Read_all`."""
        self._begin("Read_all", self._opened.next, buf, _READ, _COLLECTIVE)

    def Read_all_end(self, buf: BufSpec, status: Status | None = None) -> None:
        """End the `Read_all` that has begun."""
        self._end("Read_all", status)

    def Write(self, buf: BufSpec, status: Status | None = None) -> None:
        """Write at this rank's pointer."""
        self._now(self._opened.next(buf, _WRITE), status)

    def Iwrite(self, buf: BufSpec) -> Request:
        """Like `Write`, with a request for the outcome."""
        return self._later(self._opened.next(buf, _WRITE))

    def Write_all(self, buf: BufSpec, status: Status | None = None) -> None:
        """Like `Write`, on all ranks."""
        self._now(self._opened.next(buf, _WRITE, _COLLECTIVE), status)

    def Iwrite_all(self, buf: BufSpec) -> Request:
        """Like `Write_all`, with a request for the outcome."""
        return self._later(self._opened.next(buf, _WRITE, _COLLECTIVE))

    def Write_all_begin(self, buf: BufSpec) -> None:
        """Begin a `Write_all`."""
        self._begin("Write_all", self._opened.next, buf, _WRITE, _COLLECTIVE)

    def Write_all_end(self, buf: BufSpec, status: Status | None = None) -> None:
        """End the `Write_all` that has begun."""
        self._end("Write_all", status)

    # At the shared pointer

    def Read_shared(self, buf: BufSpec, status: Status | None = None) -> None:
        """Read at the shared pointer."""
        self._now(self._opened.shared(buf, _READ), status)

    def Iread_shared(self, buf: BufSpec) -> Request:
        """Like `Read_shared`, with a request for the outcome."""
        return self._later(self._opened.shared(buf, _READ))

    def Read_ordered(self, buf: BufSpec, status: Status | None = None) -> None:
        """Read at the shared pointer, in the order of the ranks. Collective."""
        self._now(self._opened.ordered(buf, _READ), status)

    def Read_ordered_begin(self, buf: BufSpec) -> None:
        """Begin a `Read_ordered`."""
        self._begin("Read_ordered", self._opened.ordered, buf, _READ)

    def Read_ordered_end(self, buf: BufSpec, status: Status | None = None) -> None:
        """End the `Read_ordered` that has begun."""
        self._end("Read_ordered", status)

    def Write_shared(self, buf: BufSpec, status: Status | None = None) -> None:
        """Write at the shared pointer."""
        self._now(self._opened.shared(buf, _WRITE), status)

    def Iwrite_shared(self, buf: BufSpec) -> Request:
        """Like `Write_shared`, with a request for the outcome."""
        return self._later(self._opened.shared(buf, _WRITE))

    def Write_ordered(self, buf: BufSpec, status: Status | None = None) -> None:
        """Write at the shared pointer, in the order of the ranks. Collective."""
        self._now(self._opened.ordered(buf, _WRITE), status)

    def Write_ordered_begin(self, buf: BufSpec) -> None:
        """Begin a `Write_ordered`."""
        self._begin("Write_ordered", self._opened.ordered, buf, _WRITE)

    def Write_ordered_end(self, buf: BufSpec, status: Status | None = None) -> None:
        """End the `Write_ordered` that has begun."""
        self._end("Write_ordered", status)

    # Properties

    @property
    def size(self) -> int:
        """The number of bytes in the file."""
        return self.Get_size()

    @property
    def amode(self) -> int:
        """The mode in which the file was opened."""
        return self.Get_amode()

    @property
    def group(self) -> Group:
        """The group of ranks."""
        return self.Get_group()

    @property
    def group_size(self) -> int:
        """The number of ranks."""
        return self._opened.size

    @property
    def group_rank(self) -> int:
        """The rank of this process."""
        return self._opened.rank

    @property
    def info(self) -> Info:
        """The hints."""
        return self.Get_info()

    @info.setter
    def info(self, value: Info) -> None:
        self.Set_info(value)

    @property
    def atomicity(self) -> bool:
        """Whether other ranks see each access as one step."""
        return self.Get_atomicity()

    @atomicity.setter
    def atomicity(self, value: bool) -> None:
        self.Set_atomicity(value)


FILE_NULL = predefine(File(), "FILE_NULL")


def Register_datarep(
    datarep: str,
    read_fn: Callable[[Buffer, Datatype, int, Buffer, int], None],
    write_fn: Callable[[Buffer, Datatype, int, Buffer, int], None],
    extent_fn: Callable[[Datatype], int],
) -> None:
    """Define a data representation for `File.Set_view`.

    `read_fn` and `write_fn` are called with (memory, datatype, count, file's bytes, 0), for
    elements of one predefined type. `extent_fn` returns the size of one in the file.
    """
    from .._io.representations import Registered, register  # here, to keep start-up short

    def call(function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            raise MPIError(c.ERR_CONVERSION, str(callback_error(error))) from None

    def converter(function: Callable[..., None] | None) -> Converter | None:
        def convert(packed: memoryview, element: TypeState, count: int, stored: memoryview) -> None:
            assert function is not None
            call(function, buffer._of(packed), Datatype._of(element), count, buffer._of(stored), 0)

        return None if function is None else convert

    def extent(element: TypeState) -> int:
        return integer(call(extent_fn, Datatype._of(element)))

    if not all(map(callable, (extent_fn, *filter(None, (read_fn, write_fn))))):
        raise TypeError("extent_fn must be callable, and read_fn and write_fn callable or None")
    register(Registered(as_text(datarep), converter(read_fn), converter(write_fn), extent))
