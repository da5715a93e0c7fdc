"""Windows: memory that other ranks read and write without a matching call."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from .._base import constants as c
from .._base.arguments import integer
from .._base.constants import LOCK_EXCLUSIVE
from .._base.errors import MPIError
from .._data.buffers import contiguous
from .._data.exporter import export_buffers
from .._data.memory import address_of
from .._data.sentinels import BOTTOM
from .._engine.operations import DONE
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
        #: Where the window's collectives take place. Tracing reads this.
        self.window = window.context
        self.hints = hints
        self.attributes = attributes.Attributes("Win")
        self.errhandler = START.errhandler
        window.on_error = self.handle

    def handle(self, error: MPIError) -> None:
        """Run the error handler."""

        def abort(code: int) -> None:
            print(f"nuvec-mpi: fatal error on {self.window.label}: {error}", file=sys.stderr)
            finalize.abort(code)

        errhandlers.invoke(self.errhandler, Win._of(self), error.error_code, abort)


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
        from .._rma.window import Window  # here, to keep start-up short

        hints, parent = hints_of(info), expect(comm, Intracomm)._live()
        return cls._of(WinState(Window(parent, flavor, memory, integer(unit), swapped), hints))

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
        self._window.put(origin, integer(target_rank), target)

    def Get(self, origin: BufSpec, target_rank: int, target: TargetSpec | None = None) -> None:
        """Fetch data from a rank's memory."""
        self._window.get(origin, integer(target_rank), target)

    def Accumulate(
        self, origin: BufSpec, target_rank: int, target: TargetSpec | None = None, op: Op = SUM
    ) -> None:
        """Combine data into a rank's memory, atomically."""
        self._window.accumulate(origin, integer(target_rank), target, expect(op, Op)._reduction())

    def Get_accumulate(
        self,
        origin: BufSpec,
        result: BufSpec,
        target_rank: int,
        target: TargetSpec | None = None,
        op: Op = SUM,
    ) -> None:
        """Like `Accumulate`, and fetch what was there before."""
        reduction = expect(op, Op)._reduction()
        self._window.get_accumulate(origin, result, integer(target_rank), target, reduction)

    def Fetch_and_op(
        self, origin: BufSpec, result: BufSpec, target_rank: int, target_disp: int = 0, op: Op = SUM
    ) -> None:
        """Like `Get_accumulate`, for one element."""
        rank, reduction = integer(target_rank), expect(op, Op)._reduction()
        self._window.get_accumulate(origin, result, rank, integer(target_disp), reduction, True)

    def Compare_and_swap(
        self,
        origin: BufSpec,
        compare: BufSpec,
        result: BufSpec,
        target_rank: int,
        target_disp: int = 0,
    ) -> None:
        """Replace one element if it equals `compare`, and fetch what was there before."""
        rank = integer(target_rank)
        self._window.compare_and_swap(origin, compare, result, rank, integer(target_disp))

    def _request(self, reply: Operation | None) -> Request:
        return Request._of(Pending(self._window.context, reply or DONE))

    def Rput(self, origin: BufSpec, target_rank: int, target: TargetSpec | None = None) -> Request:
        """Like `Put`. The request completes when `origin` may be reused."""
        return self._request(self._window.put(origin, integer(target_rank), target))

    def Rget(self, origin: BufSpec, target_rank: int, target: TargetSpec | None = None) -> Request:
        """Like `Get`. The request completes when the data has arrived."""
        return self._request(self._window.get(origin, integer(target_rank), target))

    def Raccumulate(
        self, origin: BufSpec, target_rank: int, target: TargetSpec | None = None, op: Op = SUM
    ) -> Request:
        """Like `Accumulate`. The request completes when `origin` may be reused."""
        rank, reduction = integer(target_rank), expect(op, Op)._reduction()
        return self._request(self._window.accumulate(origin, rank, target, reduction))

    def Rget_accumulate(
        self,
        origin: BufSpec,
        result: BufSpec,
        target_rank: int,
        target: TargetSpec | None = None,
        op: Op = SUM,
    ) -> Request:
        """Like `Get_accumulate`. The request completes when the result has arrived."""
        rank, reduction = integer(target_rank), expect(op, Op)._reduction()
        return self._request(self._window.get_accumulate(origin, result, rank, target, reduction))

    # Epochs

    def Fence(self, assertion: int = 0) -> None:
        """Complete all ranks' accesses, and allow new ones. Collective."""
        self._window.fence(integer(assertion))

    def Start(self, group: Group, assertion: int = 0) -> None:
        """Begin to access the ranks of a group, each of which calls `Post`."""
        self._window.start(expect(group, Group)._members(), integer(assertion))

    def Complete(self) -> None:
        """Complete the accesses since `Start`."""
        self._window.complete()

    def Post(self, group: Group, assertion: int = 0) -> None:
        """Let the ranks of a group access this one."""
        self._window.expose(expect(group, Group)._members(), integer(assertion))

    def Wait(self) -> Literal[True]:
        """Wait until every rank that was named in `Post` has called `Complete`."""
        self._window.end_exposure(blocking=True)
        return True

    def Test(self) -> bool:
        """Like `Wait`, but return False instead of waiting."""
        return self._window.end_exposure(blocking=False)

    def Lock(self, rank: int, lock_type: int = LOCK_EXCLUSIVE, assertion: int = 0) -> None:
        """Wait for the lock on a rank's memory, and begin to access it."""
        self._window.lock(integer(rank), integer(lock_type), integer(assertion))

    def Unlock(self, rank: int) -> None:
        """Complete the accesses to a rank, and give back its lock."""
        self._window.unlock(integer(rank))

    def Lock_all(self, assertion: int = 0) -> None:
        """Wait for a shared lock on every rank."""
        self._window.lock_all(integer(assertion))

    def Unlock_all(self) -> None:
        """Complete all accesses, and give back the locks of `Lock_all`."""
        self._window.unlock_all()

    def Flush(self, rank: int) -> None:
        """Complete the accesses to a rank, and keep its lock."""
        self._window.flush(integer(rank), remotely=True)

    def Flush_all(self) -> None:
        """Complete all accesses, and keep the locks."""
        self._window.flush(None, remotely=True)

    def Flush_local(self, rank: int) -> None:
        """Wait until the accesses to a rank are done with this rank's buffers."""
        self._window.flush(integer(rank), remotely=False)

    def Flush_local_all(self) -> None:
        """Wait until all accesses are done with this rank's buffers."""
        self._window.flush(None, remotely=False)

    def Sync(self) -> None:
        """Make the accesses that have arrived visible in this rank's memory."""
        self._window.sync()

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
