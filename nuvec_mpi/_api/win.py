"""Windows: memory that other ranks read and write without a matching call."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, cast

from .._base import constants as c
from .._base.arguments import integer
from .._base.constants import LOCK_EXCLUSIVE, PROC_NULL
from .._base.errors import MPIError
from .._core.codes import NONBLOCKING
from .._data.buffers import contiguous
from .._data.exporter import export_buffers
from .._data.memory import address_of
from .._data.sentinels import BOTTOM
from .._runtime import finalize
from . import attributes
from . import errhandler as errhandlers
from .buffer import buffer
from .comm.intracomm import Intracomm
from .comm.predefined import COMM_SELF
from .environment import START
from .errhandler import Errhandler
from .group import Group
from .handle import Handle, as_text, expect, predefine
from .info import INFO_NULL, Info, hints_of
from .op import SUM, Op
from .request.pending import Pending
from .request.request import Request

if TYPE_CHECKING:
    from typing_extensions import Self

    from .._engine.operations import Operation
    from .._rma.window import Window
    from .typing import Bottom, Buffer, BufSpec, TargetSpec

__all__ = ["WIN_NULL", "Win"]


class WinState:
    """A window, and what a program keeps on it."""

    def __init__(self, window: Window, hints: dict[str, str]) -> None:
        self.rma = window
        self.calls = window.calls
        #: Where the window's collectives take place. Tracing reads this.
        self.window = window.context
        self.hints = hints
        self.attributes = attributes.Attributes("Win")
        self.errhandler = START.errhandler
        window.on_error = self.handle

    def request(self, reply: Operation | None) -> Request:
        """Return the request of an access. Without a reply it is done, as a send to nobody is."""
        if reply is None:
            return self.window.core.send(None, PROC_NULL, 0, False, NONBLOCKING)
        return Request._of(Pending(self.window, reply))

    def handle(self, error: MPIError) -> None:
        """Run the error handler."""

        def abort(code: int) -> None:
            print(f"nuvec-mpi: fatal error on {self.window.label}: {error}", file=sys.stderr)
            finalize.abort(code)

        errhandlers.invoke(self.errhandler, Win._of(self), error.error_code, abort)


def _members_of(group: Group) -> tuple[Any, ...]:
    state = group._state if type(group) is Group else None
    return state.members if state else expect(group, Group)._members()


class _Freed:
    """Stands for a window that has been freed through another handle."""

    def __getattr__(self, name: str) -> Any:
        raise MPIError(c.ERR_WIN, "this Win was freed")


class Win(Handle[WinState]):
    """Memory of each rank in a group, which the others may access."""

    __slots__ = ()
    _null_error = c.ERR_WIN

    def __new__(cls, win: Win | None = None) -> Self:
        return super().__new__(cls, win)

    @classmethod
    def _of(cls, state: WinState | None) -> Self:
        if state is not None:
            export_buffers(cls)
        return super()._of(state)

    @property
    def _window(self) -> Window:
        return self._live().rma

    # Creating and freeing

    @classmethod
    def _create(
        cls,
        flavor: int,
        memory: memoryview | int,
        unit: int,
        info: Info,
        comm: Intracomm,
        swapped: bool = False,
    ) -> Self:
        from .._rma.creation import create  # here, to keep start-up short

        hints, parent = hints_of(info), expect(comm, Intracomm)._live()
        return cls._of(WinState(create(parent, flavor, memory, integer(unit), swapped), hints))

    @classmethod
    def Create(
        cls,
        memory: Buffer | Bottom,
        disp_unit: int = 1,
        info: Info = INFO_NULL,
        comm: Intracomm = COMM_SELF,
    ) -> Self:
        """Return a window over existing memory. Collective."""
        from .._rma.verbatim import is_swapped  # here, to keep start-up short

        view = 0 if memory is None or memory is BOTTOM else contiguous(memory, writable=True)
        return cls._create(c.WIN_FLAVOR_CREATE, view, disp_unit, info, comm, is_swapped(memory))

    @classmethod
    def Allocate(
        cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF
    ) -> Self:
        """Return a window over `size` new bytes. Collective."""
        return cls._create(c.WIN_FLAVOR_ALLOCATE, integer(size), disp_unit, info, comm)

    @classmethod
    def Allocate_shared(
        cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF
    ) -> Self:
        """Return a window over one block that all ranks map, their parts in order. Collective."""
        return cls._create(c.WIN_FLAVOR_SHARED, integer(size), disp_unit, info, comm)

    def Shared_query(self, rank: int) -> tuple[buffer, int]:
        """Return a rank's memory and displacement unit; for PROC_NULL, the first that has any."""
        view, unit = self._window.shared_part(integer(rank))
        return buffer._of(view, self, None if view else 0), unit

    @classmethod
    def Create_dynamic(cls, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF) -> Self:
        """Return a window to `Attach` memory to. Its displacements are addresses. Collective."""
        return cls._create(c.WIN_FLAVOR_DYNAMIC, 0, 1, info, comm)

    def Attach(self, memory: Buffer) -> None:
        """Add memory to a dynamic window."""
        self._window.attach(contiguous(memory, writable=True))

    def Detach(self, memory: Buffer) -> None:
        """Take memory out of a dynamic window."""
        self._window.detach(contiguous(memory, writable=True))

    def Free(self) -> None:
        """Free the window, once every rank is done with it. Collective."""
        state = self._live()
        state.rma.quiesce()
        state.attributes.clear(self)
        state.rma.free()
        state.rma = state.calls = cast(Any, _Freed())
        self._nullify()

    # What a window is and has

    def Set_info(self, info: Info) -> None:
        """Add hints. They are kept, and change nothing."""
        self._live().hints.update(hints_of(info))

    def Get_info(self) -> Info:
        """Return the hints."""
        return Info.Create(self._live().hints)

    def Get_group(self) -> Group:
        """Return the group of ranks."""
        return Group._make(self._window.members, self._window.engine.me)

    def Get_attr(self, keyval: int) -> int | Any | None:
        """Return an attribute, or None if it is not set."""
        described = (c.WIN_BASE, c.WIN_SIZE, c.WIN_DISP_UNIT)
        if keyval in described:
            return self.attrs[described.index(keyval)]
        if keyval in (c.WIN_CREATE_FLAVOR, c.WIN_MODEL):
            return self.model if keyval == c.WIN_MODEL else self.flavor
        return self._live().attributes.get(keyval)

    def Set_attr(self, keyval: int, attrval: Any) -> None:
        """Set an attribute."""
        self._live().attributes.set(self, keyval, attrval)

    def Delete_attr(self, keyval: int) -> None:
        """Delete an attribute."""
        self._live().attributes.delete(self, keyval)

    @classmethod
    def Create_keyval(
        cls,
        copy_fn: Callable[[Win, int, Any], Any] | None = None,
        delete_fn: Callable[[Win, int, Any], None] | None = None,
        nopython: bool = False,
    ) -> int:
        """Return a new key for attributes of windows."""
        return attributes.create_keyval("Win", copy_fn, delete_fn, nopython)

    @classmethod
    def Free_keyval(cls, keyval: int) -> int:
        """Retire a key, and return KEYVAL_INVALID."""
        return attributes.free_keyval("Win", keyval)

    def tomemory(self) -> buffer:
        """Return this rank's memory."""
        view = self._window.memory
        return buffer._of(view, self, None if view else 0)

    def __buffer__(self, flags: int, /) -> memoryview:
        return self._window.memory[:]

    @classmethod
    def Create_errhandler(cls, errhandler_fn: Callable[[Win, int], None]) -> Errhandler:
        """Return an error handler that calls a function."""
        return errhandlers.create("Win", errhandler_fn)

    def Get_errhandler(self) -> Errhandler:
        """Return the error handler."""
        return Errhandler(self._live().errhandler)

    def Set_errhandler(self, errhandler: Errhandler) -> None:
        """Set the error handler."""
        self._live().errhandler = errhandlers.accept("Win", errhandler)

    def Call_errhandler(self, errorcode: int) -> None:
        """Run the error handler."""
        self._live().handle(MPIError(integer(errorcode)))

    def Get_name(self) -> str:
        """Return the name."""
        return "MPI_WIN_NULL" if self._state is None else self._window.context.name

    def Set_name(self, name: str) -> None:
        """Set the name, which error reports use too."""
        self._window.context.name = as_text(name)[: c.MAX_OBJECT_NAME - 1]

    # Accesses

    def Put(self, origin: BufSpec, target_rank: int, target: TargetSpec | None = None) -> None:
        """Store data in a rank's memory."""
        (self._state or self._live()).calls.put(origin, target_rank, target)

    def Get(self, origin: BufSpec, target_rank: int, target: TargetSpec | None = None) -> None:
        """Fetch data from a rank's memory."""
        if reply := (self._state or self._live()).calls.get(origin, target_rank, target):
            self._window.settle(reply)

    def Accumulate(
        self, origin: BufSpec, target_rank: int, target: TargetSpec | None = None, op: Op = SUM
    ) -> None:
        """Combine data into a rank's memory, atomically."""
        (self._state or self._live()).calls.accumulate(origin, target_rank, target, op)

    def Get_accumulate(
        self,
        origin: BufSpec,
        result: BufSpec,
        target_rank: int,
        target: TargetSpec | None = None,
        op: Op = SUM,
    ) -> None:
        """Like `Accumulate`, and fetch what was there before."""
        calls = (self._state or self._live()).calls
        if reply := calls.get_accumulate(origin, result, target_rank, target, op):
            self._window.settle(reply)

    def Fetch_and_op(
        self, origin: BufSpec, result: BufSpec, target_rank: int, target_disp: int = 0, op: Op = SUM
    ) -> None:
        """Like `Get_accumulate`, for one element."""
        calls = (self._state or self._live()).calls
        if reply := calls.fetch_and_op(origin, result, target_rank, target_disp, op):
            self._window.settle(reply)

    def Compare_and_swap(
        self,
        origin: BufSpec,
        compare: BufSpec,
        result: BufSpec,
        target_rank: int,
        target_disp: int = 0,
    ) -> None:
        """Replace one element if it equals `compare`, and fetch what was there before."""
        calls = (self._state or self._live()).calls
        if reply := calls.compare_and_swap(origin, compare, result, target_rank, target_disp):
            self._window.settle(reply)

    def Rput(self, origin: BufSpec, target_rank: int, target: TargetSpec | None = None) -> Request:
        """Like `Put`. The request completes when `origin` may be reused."""
        state = self._state or self._live()
        return state.request(state.calls.put(origin, target_rank, target))

    def Rget(self, origin: BufSpec, target_rank: int, target: TargetSpec | None = None) -> Request:
        """Like `Get`. The request completes when the data has arrived."""
        state = self._state or self._live()
        return state.request(state.calls.get(origin, target_rank, target))

    def Raccumulate(
        self, origin: BufSpec, target_rank: int, target: TargetSpec | None = None, op: Op = SUM
    ) -> Request:
        """Like `Accumulate`. The request completes when `origin` may be reused."""
        state = self._state or self._live()
        return state.request(state.calls.accumulate(origin, target_rank, target, op))

    def Rget_accumulate(
        self,
        origin: BufSpec,
        result: BufSpec,
        target_rank: int,
        target: TargetSpec | None = None,
        op: Op = SUM,
    ) -> Request:
        """Like `Get_accumulate`. The request completes when the result has arrived."""
        state = self._state or self._live()
        return state.request(state.calls.get_accumulate(origin, result, target_rank, target, op))

    # Epochs

    def Fence(self, assertion: int = 0) -> None:
        """Complete all ranks' accesses, and allow new ones. Collective."""
        (self._state or self._live()).calls.fence(assertion)

    def Start(self, group: Group, assertion: int = 0) -> None:
        """Begin to access the ranks of a group, each of which calls `Post`."""
        (self._state or self._live()).calls.start(_members_of(group), assertion)

    def Complete(self) -> None:
        """Complete the accesses since `Start`."""
        (self._state or self._live()).calls.complete()

    def Post(self, group: Group, assertion: int = 0) -> None:
        """Let the ranks of a group access this one."""
        (self._state or self._live()).calls.expose(_members_of(group), assertion)

    def Wait(self) -> Literal[True]:
        """Wait until every rank that was named in `Post` has called `Complete`."""
        (self._state or self._live()).calls.end_exposure(True)
        return True

    def Test(self) -> bool:
        """Like `Wait`, but return False instead of waiting."""
        return (self._state or self._live()).calls.end_exposure(False)

    def Lock(self, rank: int, lock_type: int = LOCK_EXCLUSIVE, assertion: int = 0) -> None:
        """Wait for the lock on a rank's memory, and begin to access it."""
        (self._state or self._live()).calls.lock(rank, lock_type, assertion)

    def Unlock(self, rank: int) -> None:
        """Complete the accesses to a rank, and give back its lock."""
        (self._state or self._live()).calls.unlock(rank)

    def Lock_all(self, assertion: int = 0) -> None:
        """Wait for a shared lock on every rank."""
        (self._state or self._live()).calls.lock_all(assertion)

    def Unlock_all(self) -> None:
        """Complete all accesses, and give back the locks of `Lock_all`."""
        (self._state or self._live()).calls.unlock_all()

    def Flush(self, rank: int) -> None:
        """Complete the accesses to a rank, and keep its lock."""
        (self._state or self._live()).calls.flush(rank, True)

    def Flush_all(self) -> None:
        """Complete all accesses, and keep the locks."""
        (self._state or self._live()).calls.flush_all(True)

    def Flush_local(self, rank: int) -> None:
        """Wait until the accesses to a rank are done with this rank's buffers."""
        (self._state or self._live()).calls.flush(rank, False)

    def Flush_local_all(self) -> None:
        """Wait until all accesses are done with this rank's buffers."""
        (self._state or self._live()).calls.flush_all(False)

    def Sync(self) -> None:
        """Make the accesses that have arrived visible in this rank's memory."""
        (self._state or self._live()).calls.sync()

    # Properties

    @property
    def info(self) -> Info:
        """The hints."""
        return self.Get_info()

    @info.setter
    def info(self, value: Info) -> None:
        self.Set_info(value)

    @property
    def group(self) -> Group:
        """The group of ranks."""
        return self.Get_group()

    @property
    def group_size(self) -> int:
        """The number of ranks."""
        return self._window.size

    @property
    def group_rank(self) -> int:
        """The rank of this process."""
        return self._window.rank

    @property
    def attrs(self) -> tuple[int, int, int]:
        """The address, the size and the displacement unit of this rank's memory."""
        window = self._window
        view = window.memory
        return address_of(view) if view else 0, len(view), window.units[window.rank]

    @property
    def flavor(self) -> int:
        """Which call made the window: one of the WIN_FLAVOR constants."""
        return self._window.flavor

    @property
    def model(self) -> int:
        """WIN_UNIFIED: accesses go to the very memory that the program sees."""
        self._live()
        return c.WIN_UNIFIED

    @property
    def name(self) -> str:
        """The name."""
        return self.Get_name()

    @name.setter
    def name(self, value: str) -> None:
        self.Set_name(value)


WIN_NULL = predefine(Win(), "WIN_NULL")
