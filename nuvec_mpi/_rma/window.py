"""A window as an origin sees it: creating one, and checking and sending each access."""

from __future__ import annotations

from itertools import accumulate
from operator import index
from typing import Any

from .._base import constants as c
from .._base.errors import MismatchError, MPIError
from .._data import specs
from .._data.predefined import TypeHandle, TypeState
from .._data.reduce import NAMES, USER_DEFINED, Reduction
from .._data.region import Region, allocate, element_name, over
from .._engine.context import Context
from .._engine.signature import WIN_CREATE
from .channel import Reply, convene
from .epochs import Epochs
from .sharing import map_together
from .target import NO_MEMORY, Place, describe
from .verbatim import unswapped

_NO_OP, _REPLACE = NAMES.index("NO_OP") + 1, NAMES.index("REPLACE") + 1


class Window(Epochs):
    """One rank's view of a window. Each access returns its reply, or None if it needs none."""

    def __init__(
        self, parent: Context, flavor: int, memory: memoryview | int, unit: int, swapped: bool
    ) -> None:
        """Make a window with all ranks, over given memory or so many new bytes."""
        size = memory if isinstance(memory, int) else len(memory)
        if size < 0:
            raise parent.raising(MPIError(c.ERR_SIZE, f"the size is negative: {size}"))
        if unit <= 0:
            raise parent.raising(MPIError(c.ERR_DISP, f"disp_unit must be positive, not {unit}"))
        had_memory = True
        if flavor == c.WIN_FLAVOR_ALLOCATE:
            try:
                memory = allocate(size)
            except (MemoryError, OverflowError, ValueError):
                had_memory = False
        context_id, parts = convene(parent, WIN_CREATE, (flavor, size, unit, swapped, had_memory))
        flavors, self.sizes, self.units, self._swapped, allocated = zip(*parts, strict=True)
        #: The memory of each rank that this one can reach by itself.
        self.mapped: dict[int, memoryview] = {}
        if odd := [rank for rank, other in enumerate(flavors) if other != flavors[0]]:
            report = f"ranks 0 and {odd[0]} of {parent.label} create different kinds of window"
            ranks = [parent.members[rank].card.rank for rank in (0, odd[0])]
            raise parent.raising(MismatchError(report, ranks))
        if not all(allocated):
            rank = allocated.index(False)
            detail = f"rank {rank} cannot allocate {self.sizes[rank]:,} bytes"
            raise parent.raising(MPIError(c.ERR_NO_MEM, detail))
        if flavor == c.WIN_FLAVOR_SHARED:
            whole = map_together(parent, sum(self.sizes))
            for rank, end in enumerate(accumulate(self.sizes)):
                self.mapped[rank] = whole[end - self.sizes[rank] : end]
        elif isinstance(memory, memoryview) and flavor != c.WIN_FLAVOR_DYNAMIC:
            self.mapped[parent.rank] = memory
        super().__init__(parent, context_id, flavor)
        self.memory = self.mapped.get(self.rank, NO_MEMORY)
        self.listen(range(self.size), outlast=True)

    def free(self) -> None:
        super().free()
        self.mapped.clear()

    def shared_part(self, rank: int) -> tuple[memoryview, int]:
        """Return a rank's memory, which is empty if it is out of our reach, and its unit."""
        if self.flavor == c.WIN_FLAVOR_DYNAMIC:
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

    def _aim(self, local: Region, rank: int, target: Any) -> tuple[int, int, TypeState]:
        """Return the offset in bytes, the count and the type of a TargetSpec."""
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
        if self.flavor != c.WIN_FLAVOR_DYNAMIC:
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

    def put(self, origin: Any, rank: int, target: Any) -> Reply | None:
        """Store data in a rank's memory."""
        if rank == c.PROC_NULL:
            return None
        source = self._local(origin, False, rank)
        offset, count, datatype = self._aim(source, rank, target)
        nbytes = self._match(source, count, datatype, False)
        self.admit(rank)
        if nbytes and rank in self.mapped:
            over(self.mapped[rank], offset, count, datatype).unpack(source.pack())
        elif nbytes:
            return self.issue(rank, "put", (offset, count, describe(datatype)), data=source.pack())
        return None

    def get(self, origin: Any, rank: int, target: Any) -> Reply | None:
        """Fetch data from a rank's memory."""
        if rank == c.PROC_NULL:
            return None
        into = self._local(origin, True, rank)
        offset, count, datatype = self._aim(into, rank, target)
        nbytes = self._match(into, count, datatype, True)
        self.admit(rank)
        if nbytes and rank in self.mapped:
            self.sync()  # the program may be polling for another rank's write
            into.unpack(over(self.mapped[rank], offset, count, datatype).pack())
        elif nbytes:
            return self.issue(rank, "get", (offset, count, describe(datatype)), into=into)
        return None

    def accumulate(self, origin: Any, rank: int, target: Any, op: Reduction) -> Reply | None:
        """Combine data into a rank's memory."""
        if rank == c.PROC_NULL:
            return None
        return self._combine(self._local(origin, False, rank), None, rank, target, op)

    def get_accumulate(
        self, origin: Any, result: Any, rank: int, target: Any, op: Reduction, single: bool = False
    ) -> Reply | None:
        """Like `accumulate`, and fetch what was there before."""
        if rank == c.PROC_NULL:
            return None
        source, into = self._local(origin, False, rank), self._local(result, True, rank)
        if single:
            self._check_single(origin=source, result=into)
        return self._combine(source, into, rank, target, op)

    def _combine(
        self, source: Region, into: Region | None, rank: int, target: Any, op: Reduction
    ) -> Reply | None:
        offset, count, datatype = self._aim(source, rank, target)
        if count:
            self._check_op(op, datatype)
        if self._swapped[rank] and op.code not in (_NO_OP, _REPLACE):
            detail = f"rank {rank}'s window is not in native byte order, so it can't be computed on"
            raise self.refuse(c.ERR_TYPE, detail)
        nbytes = 0 if op.code == _NO_OP else self._match(source, count, datatype, False)
        layout = datatype.layout
        if nbytes and nbytes % (layout.atom.size if layout.atom else layout.size):
            raise self.refuse(c.ERR_TYPE, f"{nbytes} bytes are not whole elements of the target")
        fetched = 0 if into is None else self._match(into, count, datatype, True)
        self.admit(rank)
        if not (nbytes or fetched):
            return None
        if rank == self.rank:
            self.sync()
        place: Place = (offset, count, describe(datatype))
        data = source.pack() if nbytes else b""
        return self.issue(rank, "combine", place, op.code, into is not None, data=data, into=into)

    def compare_and_swap(
        self, origin: Any, compare: Any, result: Any, rank: int, displacement: int
    ) -> None:
        """Replace one element if it equals `compare`, and fetch what was there before."""
        if rank == c.PROC_NULL:
            return
        source, expected = self._local(origin, False, rank), self._local(compare, False, rank)
        into = self._local(result, True, rank)
        self._check_single(origin=source, compare=expected, result=into)
        offset, count, datatype = self._aim(source, rank, displacement)
        self.admit(rank)
        if rank == self.rank:
            self.sync()
        place: Place = (offset, count, describe(datatype))
        self.issue(rank, "swap", place, bytes(expected.pack()), data=source.pack(), into=into)
