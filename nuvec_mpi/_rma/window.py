"""A window as an origin sees it: checking each access, for a subclass to make."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from operator import index
from typing import TYPE_CHECKING, Any

from .._base import constants as c
from .._base.arguments import integer
from .._base.errors import MPIError
from .._base.startup import NamedTuple
from .._data import specs
from .._data.memory import address_of
from .._data.predefined import TypeHandle, TypeState
from .._data.reduce import NAMES, USER_DEFINED, Reduction, reduction_of
from .._data.region import Region, element_name
from .._engine.context import Context
from .channel import Data, Reply
from .epochs import Epochs
from .verbatim import unswapped

if TYPE_CHECKING:
    from .._core.interface import WindowCalls

NO_MEMORY = memoryview(bytearray())
NO_OP, REPLACE = NAMES.index("NO_OP") + 1, NAMES.index("REPLACE") + 1

#: Where an access goes: the offset in bytes, the count and the type.
Aim = tuple[int, int, TypeState]


def not_attached(rank: int, aim: Aim) -> str:
    """Return why an access to a dynamic window is refused."""
    low, high = (aim[0] + end for end in aim[2].layout.span(aim[1]))
    return f"rank {rank} has not attached addresses {low:#x} to {high:#x}"


class Part(NamedTuple):
    """What a rank brings to a window."""

    flavor: int
    size: int
    unit: int
    #: Whether its memory is an array in the other byte order.
    swapped: bool


class Window(Epochs):
    """One rank's view of a window. Each access returns its reply, or None if it needs none."""

    def __init__(
        self, parent: Context, context_id: int, parts: Sequence[Part], mapped: dict[int, memoryview]
    ) -> None:
        super().__init__(parent, context_id)
        self.flavor = parts[0].flavor
        self.is_dynamic = self.flavor == c.WIN_FLAVOR_DYNAMIC
        _, self.sizes, self.units, self._swapped = zip(*parts, strict=True)
        #: The memory of each rank that the program may use directly.
        self.mapped = mapped
        self.memory = mapped.get(self.rank, NO_MEMORY)
        #: What makes the program's frequent calls.
        self.calls: WindowCalls = self

    def free(self) -> None:
        super().free()
        self.memory = NO_MEMORY
        self.mapped.clear()

    def attach(self, memory: memoryview) -> None:
        """Let other ranks access more memory, by its addresses."""
        address = self._address_in_dynamic(memory)
        if memory and not self._attach(address, memory):
            raise self.refuse(
                c.ERR_RMA_ATTACH, "this memory overlaps some that is attached already"
            )

    def detach(self, memory: memoryview) -> None:
        """Undo `attach`."""
        if not self._detach(self._address_in_dynamic(memory)) and memory:
            raise self.refuse(c.ERR_BASE, "this memory is not attached to the window")

    def _address_in_dynamic(self, memory: memoryview) -> int:
        if not self.is_dynamic:
            raise self.refuse(c.ERR_RMA_FLAVOR, "this call needs a window from Create_dynamic")
        return address_of(memory)

    def settle(self, reply: Reply) -> None:
        """Wait for what an access fetches, if the target is on this host."""
        if reply.peer.card.host == self.engine.me.card.host:
            self.wait([reply])

    def shared_part(self, rank: int) -> tuple[memoryview, int]:
        """Return a rank's memory, which is empty if it is out of our reach, and its unit."""
        if self.is_dynamic:
            raise self.refuse(c.ERR_RMA_FLAVOR, "a dynamic window has no shared memory")
        if rank == c.PROC_NULL:
            rank = next((rank for rank, size in enumerate(self.sizes) if size), 0)
        self.check_rank(rank)
        return self.mapped.get(rank, NO_MEMORY), self.units[rank]

    # Checks

    def _local(self, spec: Any, writable: bool, rank: int) -> Region:
        """Return our side of an access. Toward a byte-swapped array, nothing is converted."""
        self.check_rank(rank)
        return specs.single(unswapped(spec) if self._swapped[rank] else spec, writable)

    def _aim(self, local: Region, rank: int, target: Any) -> Aim:
        """Read a TargetSpec, and check its range."""
        count, datatype = local.count, local.datatype
        if isinstance(target, list | tuple):
            if len(target) > 3:
                raise ValueError(f"target: expected at most 3 items, got {len(target)}")
            if len(target) > 1:
                count = index(target[1])
            if len(target) > 2:
                if not isinstance(target[2], TypeHandle | str):
                    raise TypeError(f"target: expected a datatype, got {type(target[2]).__name__}")
                datatype = specs.committed(specs.look_up(target[2]))
            target = index(target[0]) if target else 0
        elif target is not None and not hasattr(target, "__index__"):
            raise ValueError("target: expected an integer, a list or a tuple")
        displacement = 0 if target is None else index(target)
        if count < 0:
            raise self.refuse(c.ERR_COUNT, f"the target's count is negative: {count}")
        offset = displacement * self.units[rank]
        if not self.is_dynamic:
            if displacement < 0:
                raise self.refuse(c.ERR_DISP, f"the displacement is negative: {displacement}")
            low, high = datatype.layout.span(count)
            if low < high and (offset + low < 0 or offset + high > self.sizes[rank]):
                raise self.refuse(
                    c.ERR_RMA_RANGE,
                    f"the access covers bytes {offset + low} to {offset + high} of rank {rank}'s "
                    f"window, which has {self.sizes[rank]} (its disp_unit is {self.units[rank]})",
                )
        return offset, count, datatype

    def _match(self, local: Region, count: int, datatype: TypeState, fetching: bool) -> int:
        """Check that the data fits where it goes, and return its size."""
        layout = datatype.layout
        nbytes, room = local.nbytes, count * layout.size
        if fetching:
            nbytes, room = room, nbytes
        if nbytes > room:
            where = "the buffer" if fetching else "the target's count and datatype"
            raise self.refuse(c.ERR_TRUNCATE, f"{nbytes} bytes do not fit the {room} of {where}")
        if nbytes and self.engine.clash(local.element, layout.element):
            ours, theirs = element_name(local.element), element_name(layout.element)
            raise self.refuse(c.ERR_TYPE, f"the buffer holds {ours}, but the target {theirs}")
        return nbytes

    def _check_op(self, op: Reduction, datatype: TypeState) -> None:
        if op.code == USER_DEFINED:
            raise self.refuse(c.ERR_OP, "a window takes only predefined operations")
        try:
            op.bind(Region(NO_MEMORY, 0, datatype))
        except MPIError as error:
            raise self.raising(error) from None

    @staticmethod
    def _check_single(**regions: Region) -> None:
        for name, region in regions.items():
            if region.count != 1:
                raise ValueError(f"{name}: expected one element, got {region.count}")
        first, *others = (region.datatype.layout for region in regions.values())
        for other in others:
            differs = first.element and other.element and first.element != other.element
            if differs or first.size != other.size:
                raise ValueError(f"the datatypes of {' and '.join(regions)} differ")

    # Accesses

    def put(self, origin: Any, rank: Any, target: Any) -> Reply | None:
        """Store data in a rank's memory."""
        if (rank := integer(rank)) == c.PROC_NULL:
            return None
        source = self._local(origin, False, rank)
        aim = self._aim(source, rank, target)
        nbytes = self._match(source, *aim[1:], False)
        self.admit(rank)
        return self._put(rank, aim, source.pack()) if nbytes else None

    def get(self, origin: Any, rank: Any, target: Any) -> Reply | None:
        """Fetch data from a rank's memory."""
        if (rank := integer(rank)) == c.PROC_NULL:
            return None
        into = self._local(origin, True, rank)
        aim = self._aim(into, rank, target)
        nbytes = self._match(into, *aim[1:], True)
        self.admit(rank)
        return self._get(rank, aim, into) if nbytes else None

    def accumulate(self, origin: Any, rank: Any, target: Any, op: Any) -> Reply | None:
        """Combine data into a rank's memory."""
        rank, op = integer(rank), reduction_of(op)
        if rank == c.PROC_NULL:
            return None
        return self._accumulate(self._local(origin, False, rank), None, rank, target, op)

    def get_accumulate(
        self, origin: Any, result: Any, rank: Any, target: Any, op: Any, single: bool = False
    ) -> Reply | None:
        """Like `accumulate`, and fetch what was there before."""
        rank, op = integer(rank), reduction_of(op)
        if rank == c.PROC_NULL:
            return None
        source, into = self._local(origin, False, rank), self._local(result, True, rank)
        if single:
            self._check_single(origin=source, result=into)
        return self._accumulate(source, into, rank, target, op)

    def fetch_and_op(self, origin: Any, result: Any, rank: Any, disp: Any, op: Any) -> Reply | None:
        """Like `get_accumulate`, for one element."""
        return self.get_accumulate(origin, result, rank, integer(disp), op, True)

    def _accumulate(
        self, source: Region, into: Region | None, rank: int, target: Any, op: Reduction
    ) -> Reply | None:
        aim = _, count, datatype = self._aim(source, rank, target)
        if count:
            self._check_op(op, datatype)
        if self._swapped[rank] and op.code not in (NO_OP, REPLACE):
            detail = f"rank {rank}'s window is not in native byte order, so it can't be computed on"
            raise self.refuse(c.ERR_TYPE, detail)
        nbytes = 0 if op.code == NO_OP else self._match(source, count, datatype, False)
        layout = datatype.layout
        if nbytes and nbytes % (layout.atom.size if layout.atom else layout.size):
            raise self.refuse(c.ERR_TYPE, f"{nbytes} bytes are not whole elements of the target")
        fetched = 0 if into is None else self._match(into, count, datatype, True)
        self.admit(rank)
        if not (nbytes or fetched):
            return None
        return self._combine(rank, aim, op, source.pack() if nbytes else b"", into)

    def compare_and_swap(
        self, origin: Any, compare: Any, result: Any, rank: Any, disp: Any
    ) -> Reply | None:
        """Replace one element if it equals `compare`, and fetch what was there before."""
        rank, disp = integer(rank), integer(disp)
        if rank == c.PROC_NULL:
            return None
        source, expected = self._local(origin, False, rank), self._local(compare, False, rank)
        into = self._local(result, True, rank)
        self._check_single(origin=source, compare=expected, result=into)
        aim = self._aim(source, rank, disp)
        self.admit(rank)
        if not source.nbytes:
            return None
        return self._swap(rank, aim, source.pack(), bytes(expected.pack()), into)

    @abstractmethod
    def _attach(self, address: int, memory: memoryview) -> bool:
        """Attach memory unless it overlaps some other. Return whether that was done."""

    @abstractmethod
    def _detach(self, address: int) -> bool:
        """Detach the memory that starts at an address. Return whether there was any."""

    # Making an access that has been checked and admitted, and is not empty

    @abstractmethod
    def _put(self, rank: int, aim: Aim, data: Data) -> Reply | None: ...

    @abstractmethod
    def _get(self, rank: int, aim: Aim, into: Region) -> Reply | None: ...

    @abstractmethod
    def _combine(
        self, rank: int, aim: Aim, op: Reduction, data: Data, into: Region | None
    ) -> Reply | None: ...

    @abstractmethod
    def _swap(
        self, rank: int, aim: Aim, data: Data, expected: bytes, into: Region
    ) -> Reply | None: ...
