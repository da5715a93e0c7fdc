"""Buffer specifications, such as `array` or `[array, count, MPI.INT]`, resolved to regions."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import accumulate
from operator import index
from typing import Any

from .._base.constants import ERR_BUFFER, ERR_COUNT, ERR_TYPE
from .._base.errors import MPIError
from . import arrays
from .buffers import FORMATS, BufferHandle, acquire
from .memory import at_address, is_readable
from .predefined import BYTE, CODES, OCTET, UNSIGNED_CHAR, TypeHandle, TypeState
from .region import Region, over
from .sentinels import BOTTOM, Sentinel

_NO_MEMORY = memoryview(bytearray())
_BAD_BOTTOM = "with BOTTOM, displacements must come from MPI.Get_address"
_BAD_ADDRESS = "the items of a buffer from MPI.buffer.fromaddress reach where there is no memory"
_new = object.__new__


def blocks(spec: Any, writable: bool, n: int = 1) -> Region:
    """Return one region for the `n` equal blocks of a BufSpecB. Its count covers them all."""
    # The usual case comes first, with no further call: a whole array, with or without its type.
    # Whatever goes wrong here is found again below, and reported properly.
    try:
        if type(spec) is list or type(spec) is tuple:
            obj, handle = spec
            datatype = handle._state
            view = memoryview(obj)
            FORMATS[view.format]  # anything else may be byte-swapped, or hold objects
        else:
            view = memoryview(spec)
            datatype = FORMATS[view.format]
            if datatype is OCTET and hasattr(spec, "dtype"):
                if spec.dtype.itemsize != 1:  # a numpy scalar, such as a time
                    return _blocks(spec, writable, n)
                datatype = UNSIGNED_CHAR
        flat = view.cast("B")
        nbytes, unit = len(flat), datatype.flat_size
        if nbytes and not nbytes % (unit * n) and not (writable and flat.readonly):
            region = _new(Region)  # its constructor would add a quarter to the time
            region.view = flat
            region.nbytes = nbytes
            region.unit = unit
            region.count = nbytes // unit
            region.datatype = datatype
            region.element = datatype.layout.element
            region.order = 0 if view.ndim < 2 else arrays.order_of(view.shape or ())
            return region
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, BufferError):
        pass
    return _blocks(spec, writable, n)


single = blocks  # a BufSpec is one block


def _blocks(spec: Any, writable: bool, n: int) -> Region:
    if isinstance(spec, Region):  # the checker has read the program's spec already
        return spec
    obj, count, displacement, typespec = _split(spec, (list, tuple))
    source = _Source(obj, writable, typespec)
    available, offset = source.memory.nbytes, 0
    if displacement is not None and index(displacement):
        if displacement < 0:
            raise ValueError(f"message: the displacement is negative: {displacement}")
        offset = index(displacement) * source.extent("apply a displacement")
        if offset > available:
            raise ValueError(f"message: displacement {displacement} is past the buffer's end")
    if count is None:
        count, left_over = divmod(source.items_in(available - offset), n or 1)
        if left_over:
            raise ValueError(
                f"message: cannot infer the count: {count * n + left_over} items "
                f"do not make {n} equal blocks"
            )
    elif (count := index(count)) < 0:
        raise ValueError(f"message: the count is negative: {count}")
    elif count and obj is None:
        raise ValueError(f"message: the buffer is None but the count is {count}")
    return source.region(offset, count * n, source.datatype)


def vector(spec: Any, writable: bool, n: int) -> list[Region]:
    """Return the `n` regions of a BufSpecV."""
    obj, counts, displacements, typespec = _split(spec, (tuple,))
    source = _Source(obj, writable, typespec)
    if counts is None:
        each, extra = divmod(source.items_in(source.memory.nbytes), n or 1)
        counts = [each + (block < extra) for block in range(n)]
    else:
        counts = [index(counts)] * n if _is_scalar(counts) else integers(counts, n)
    if displacements is None:
        displacements = list(accumulate(counts, initial=0))[:n]
    elif _is_scalar(displacements):
        displacements = [index(displacements) * block for block in range(n)]
    else:
        displacements = integers(displacements, n)
    datatype = committed(source.datatype)
    memory, size = source.memory, datatype.flat_size
    if size and isinstance(memory, memoryview) and n > 1:
        regions = [
            Region(memory[at * size : (at + count) * size], count, datatype)
            for count, at in zip(counts, displacements, strict=True)
            if count >= 0 and 0 <= at * size <= len(memory) - count * size
        ]
        if len(regions) == n:
            return regions
    return [
        source.region(displacement * datatype.layout.extent, count, datatype)
        for count, displacement in zip(counts, displacements, strict=True)
    ]


def vector_w(spec: Any, writable: bool, n: int) -> list[Region]:
    """Return the `n` regions of a BufSpecW, whose displacements are in bytes."""
    counts: Any
    offsets: Any
    if len(spec) == 2:
        (obj, handles), counts, offsets = spec, None, None
    elif len(spec) == 3:
        obj, (counts, offsets), handles = spec
    elif len(spec) == 4:
        obj, counts, offsets, handles = spec
    else:
        raise ValueError(f"message: expected 2 to 4 items, got {len(spec)}")
    if (obj is None or obj is BOTTOM) and (counts is None or offsets is None):
        raise ValueError("message: BOTTOM needs counts and displacements")
    if counts is None and offsets is None:
        counts, offsets = [1] * n, [0] * n
    counts, offsets = integers(counts, n), integers(offsets, n)
    if len(handles) != n:
        raise ValueError(f"expecting {n} items, got {len(handles)}")
    if not all(isinstance(handle, TypeHandle) for handle in handles):
        raise TypeError("message: expected a sequence of datatypes")
    used = [handle for handle, count in zip(handles, counts, strict=True) if count]
    source = _Source(obj, writable, used[0] if used else "B")
    return [
        source.region(offset, count, handle._state if count else BYTE)
        for count, offset, handle in zip(counts, offsets, handles, strict=True)
    ]


def whole(obj: Any, writable: bool, handle: TypeHandle) -> Region:
    """Return the region of as many items as fit in a buffer, as `Pack` and `Unpack` count them."""
    extent = committed(handle._state).layout.extent
    source = _Source(obj, writable, handle)
    return source.region(0, source.memory.nbytes // extent if extent > 0 else 0, source.datatype)


def integers(values: Sequence[int], n: int | None = None) -> list[int]:
    """Return a sequence argument as Python integers, of which there must be `n` if given."""
    if n is not None and len(values) != n:
        raise ValueError(f"expecting {n} items, got {len(values)}")
    return list(map(index, values.tolist() if hasattr(values, "tolist") else values))


def committed(datatype: TypeState | None) -> TypeState:
    """Return a datatype that must be ready for use in messages."""
    if datatype is None:
        raise MPIError(ERR_TYPE, "the datatype is null or was freed")
    if not datatype.committed:
        raise MPIError(ERR_TYPE, "the datatype is not committed; call its Commit() first")
    return datatype


class _Source:
    """The buffer of a specification, and the type of its items."""

    __slots__ = ("datatype", "memory", "obj", "order")

    def __init__(self, obj: Any, writable: bool, typespec: Any) -> None:
        self.obj = obj
        self.datatype = None if typespec is None else look_up(typespec)
        self.memory: memoryview | arrays.Staged = _NO_MEMORY
        self.order = 0
        if obj is None or isinstance(obj, Sentinel):
            if typespec is None:
                raise KeyError(f"message: {obj} has no items of its own, so it needs a datatype")
        elif typespec is not None and self.datatype is None:
            self.memory, _, _ = acquire(obj, writable, BYTE)
        else:
            self.memory, self.datatype, self.order = acquire(obj, writable, self.datatype)

    def extent(self, purpose: str) -> int:
        """Return the distance between items, which must be positive."""
        if self.datatype is None:
            raise ValueError(f"message: cannot {purpose}: the datatype is null")
        extent = self.datatype.layout.extent
        if extent <= 0:
            raise ValueError(f"message: cannot {purpose}: the datatype's extent is {extent}")
        return extent

    def items_in(self, nbytes: int) -> int:
        """Return the number of items that fill `nbytes` of the buffer."""
        if not nbytes:
            return 0
        extent = self.extent("infer the count")
        if nbytes % extent:
            raise ValueError(
                f"message: cannot infer the count: the buffer's {nbytes} bytes "
                f"are not a multiple of the datatype's extent, {extent}"
            )
        return nbytes // extent

    def region(self, offset: int, count: int, datatype: TypeState | None) -> Region:
        """Return `count` items, the first of which starts at byte `offset`."""
        if count < 0:
            raise MPIError(ERR_COUNT, f"a count is negative: {count}")
        datatype, memory = committed(datatype), self.memory
        if self.obj is None or self.obj is BOTTOM:
            return _absolute(offset, count, datatype, _BAD_BOTTOM)
        layout = datatype.layout
        is_whole = count * layout.extent == memory.nbytes and not offset
        try:
            return over(memory, offset, count, datatype, self.order if is_whole else 0)
        except ValueError:
            if isinstance(self.obj, BufferHandle) and not self.obj._is_bounded:
                return _absolute(self.obj.address + offset, count, datatype, _BAD_ADDRESS)
            # As in C, a slice may only mark where a type with gaps starts in a larger array.
            numpy = sys.modules.get("numpy")
            if (
                not layout.contiguous
                and isinstance(memory, memoryview)
                and numpy is not None
                and isinstance(self.obj, numpy.ndarray)
                and (outer := arrays.enclosing(self.obj))
            ):
                return over(outer[0], outer[1] + offset, count, datatype)
            raise


def _absolute(address: int, count: int, datatype: TypeState, complaint: str) -> Region:
    """Return the region of `count` items at an address, or complain if no memory is there."""
    low, high = datatype.layout.span(count)
    if low == high:
        return over(_NO_MEMORY, 0, count, datatype)
    start, end = address + low, address + high
    if start <= 0 or end > sys.maxsize or not is_readable(memory := at_address(start, high - low)):
        raise MPIError(ERR_BUFFER, complaint)
    return over(memory, -low, count, datatype)


def _split(spec: Any, pairs: Any) -> tuple[Any, Any, Any, Any]:
    """Return a spec's buffer, count, displacement and type. `pairs` may hold the middle two."""
    if not isinstance(spec, list | tuple):
        if spec is None:
            raise TypeError("message: expected a buffer, or a list or tuple that starts with one")
        return (spec, None, None, "B") if isinstance(spec, Sentinel) else (spec, None, None, None)
    if len(spec) == 4:
        return spec[0], spec[1], spec[2], spec[3]
    if len(spec) == 3:
        obj, count, typespec = spec
    elif len(spec) != 2:
        raise ValueError(f"message: expected 2 to 4 items, got {len(spec)}")
    elif isinstance(spec[1], TypeHandle | str):
        obj, count, typespec = spec[0], None, spec[1]
    else:
        obj, count, typespec = spec[0], spec[1], None
    count, displacement = count if isinstance(count, pairs) else (count, None)
    return obj, count, displacement, typespec


def look_up(typespec: Any) -> TypeState | None:
    """Return the type that a Datatype or a type code stands for."""
    if isinstance(typespec, TypeHandle):
        return typespec._state
    if isinstance(typespec, int | float):
        raise TypeError(
            "message: a list of numbers is not a buffer; "
            "use an array, or the lowercase methods, which pickle it"
        )
    if typespec not in CODES:
        raise KeyError(f"no MPI datatype has the code {typespec!r}")
    return CODES[typespec]


def _is_scalar(value: Any) -> bool:
    return hasattr(value, "__index__") and not getattr(value, "ndim", 0)
