"""Regions: the part of a program's memory that one message is read from or written to."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from . import packing
from .atoms import element_name
from .layout import Layout
from .memory import allocate
from .predefined import BYTE, TypeState
from .type_maps import type_map_of

if TYPE_CHECKING:
    from .arrays import Staged

__all__ = ["EMPTY", "Mapped", "Region", "allocate", "element_name", "may_overlap", "over"]

#: Items with gaps, for the compiled core: memory, the first one's offset, count, and type map.
Mapped = tuple[memoryview, int, int, bytes]


class Region:
    """`count` items of one type. In this class, the memory is the packed form itself."""

    __slots__ = ("count", "datatype", "element", "nbytes", "order", "unit", "view")

    view: memoryview | None  # the packed bytes, if they can be used where they are

    def __init__(self, view: memoryview, count: int, datatype: TypeState, order: int = 0) -> None:
        layout = datatype.layout
        self.view = view
        self.count = count
        self.datatype = datatype
        self.unit = unit = layout.size
        self.nbytes = count * unit
        self.element = layout.element if count else 0
        self.order = order  # of a whole array with several axes: 1 for C, 2 for Fortran

    def pack(self) -> memoryview:
        """Return the packed bytes, in native byte order. They may be the memory itself."""
        return self.view  # type: ignore[return-value]

    def pack_into(self, packed: memoryview) -> None:
        """Copy the packed bytes to memory of just their size."""
        packed[:] = self.pack()

    def unpack(self, data: memoryview | bytes) -> None:
        """Store packed bytes, which may be fewer than the region holds."""
        if data:
            self.view[: len(data)] = data  # type: ignore[index]

    def part(self, first: int, count: int) -> Region:
        """Return `count` of the items, starting with item `first`."""
        start = first * self.unit
        view = self.view[start : start + count * self.unit]  # type: ignore[index]
        return Region(view, count, self.datatype)

    def detached(self) -> memoryview:
        """Return the packed bytes as a copy, which no write to the memory changes."""
        return self.pack() if self.view is None else memoryview(bytes(self.view))

    def holder(self) -> Any:
        """Return the whole buffer that the region lies in."""
        return self.view.obj  # type: ignore[union-attr]

    def place(self) -> tuple[memoryview | Staged, int]:
        """For a region that has no `view`, return its flat memory and its first item's offset."""
        raise NotImplementedError

    def mapped(self) -> Mapped | None:
        """Describe a region that has no `view`, if a type map can."""
        return None


class _Scattered(Region):
    """A region whose bytes must be copied to be packed."""

    __slots__ = ("_memory", "_offset")

    def __init__(
        self, memory: memoryview | Staged, offset: int, count: int, datatype: TypeState, order: int
    ) -> None:
        super().__init__(_NOTHING, count, datatype, order)
        self.view = None
        self._memory = memory
        self._offset = offset

    def pack(self) -> memoryview:
        layout, memory, offset = self.datatype.layout, self._memory, self._offset
        if not isinstance(memory, memoryview):
            low, high = layout.span(self.count)
            memory, offset = memory.read(offset + low, offset + high), -low
            if _is_one_run(layout, self.count):
                return memory
        packed = allocate(self.nbytes)
        packing.gather(layout, self.count, memory, offset, packed)
        return packed

    def pack_into(self, packed: memoryview) -> None:
        if isinstance(self._memory, memoryview):
            packing.gather(self.datatype.layout, self.count, self._memory, self._offset, packed)
        else:
            packed[:] = self.pack()

    def unpack(self, data: memoryview | bytes) -> None:
        data = memoryview(data)
        count, rest = divmod(len(data), self.unit)
        if count:
            self._store(count, data[: count * self.unit])
        if rest:
            last = self.part(count, 1)
            item = memoryview(bytearray(last.pack()))
            item[:rest] = data[-rest:]
            last.unpack(item)

    def _store(self, count: int, data: memoryview) -> None:
        layout, memory, offset = self.datatype.layout, self._memory, self._offset
        if isinstance(memory, memoryview):
            packing.scatter(layout, count, memory, offset, data)
            return
        low, high = layout.span(count)
        if not _is_one_run(layout, count):
            packed, data = data, memory.read(offset + low, offset + high)
            packing.scatter(layout, count, data, -low, packed)
        memory.write(offset + low, data)

    def part(self, first: int, count: int) -> Region:
        offset = self._offset + first * self.datatype.layout.extent
        return over(self._memory, offset, count, self.datatype)

    def holder(self) -> Any:
        return self._memory.obj

    def place(self) -> tuple[memoryview | Staged, int]:
        return self._memory, self._offset

    def mapped(self) -> Mapped | None:
        if isinstance(self._memory, memoryview) and (type_map := type_map_of(self.datatype)):
            return self._memory, self._offset, self.count, type_map
        return None


def over(
    memory: memoryview | Staged, offset: int, count: int, datatype: TypeState, order: int = 0
) -> Region:
    """Return the region of `count` items that start `offset` bytes into flat memory.

    Raises ValueError if any of their bytes lie outside it.
    """
    layout = datatype.layout
    low, high = layout.span(count)
    if low == high:
        return Region(_NOTHING, count, datatype)
    low, high = offset + low, offset + high
    if low < 0 or high > memory.nbytes:
        raise ValueError(
            f"message: {count} items of {datatype.name or 'the datatype'} cover bytes "
            f"{low} to {high} of a buffer that has {memory.nbytes}"
        )
    if isinstance(memory, memoryview) and _is_one_run(layout, count):
        return Region(memory[low:high], count, datatype, order)
    return _Scattered(memory, offset, count, datatype, order)


def may_overlap(first: Region, second: Region) -> bool:
    """Tell whether two regions are not empty, and lie in buffers that may share memory."""
    if not (first.nbytes and second.nbytes):
        return False
    one, other = first.holder(), second.holder()
    numpy = sys.modules.get("numpy")
    if one is other or numpy is None:
        return one is other
    if type(one) is not numpy.ndarray or type(other) is not numpy.ndarray:
        try:
            one, other = (
                numpy.asarray(each)
                if isinstance(each, numpy.ndarray)
                else numpy.frombuffer(each, "u1")
                for each in (one, other)
            )
        except (TypeError, ValueError, BufferError):
            return True  # a view's `obj` need not be a buffer itself
    elif one.flags.owndata and other.flags.owndata:
        return False
    return numpy.may_share_memory(one, other)  # type: ignore[no-any-return]


def _is_one_run(layout: Layout, count: int) -> bool:
    return layout.dense and (count == 1 or layout.extent == layout.size)


_NOTHING = memoryview(bytearray())
EMPTY = Region(_NOTHING, 0, BYTE)
