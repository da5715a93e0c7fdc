"""numpy arrays as buffers, whatever their type, strides and byte order."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from . import layout
from .atoms import time_atom
from .memory import allocate
from .predefined import BYTE, CODES, NAMED, TypeState, anonymous

if TYPE_CHECKING:
    from numpy.typing import NDArray

C_ORDER, FORTRAN_ORDER = 1, 2


class Staged:
    """An array that is strided or byte-swapped, seen as the bytes of a plain copy of it."""

    __slots__ = ("_array", "_dtype", "nbytes")

    def __init__(self, array: NDArray[Any], swap: bool) -> None:
        if not swap and is_swapped(array.dtype):
            array = array.view(array.dtype.newbyteorder("="))
        self._array = array if array.ndim else array.reshape(1)
        self._dtype = array.dtype.newbyteorder("=") if swap else array.dtype
        self.nbytes: int = array.nbytes

    @property
    def obj(self) -> NDArray[Any]:
        """The array, under the name that a memoryview has for it."""
        return self._array

    def read(self, start: int, stop: int) -> memoryview:
        """Return a copy of a range of the bytes."""
        size = self._dtype.itemsize
        first, last = start // size, -(-stop // size)
        copy = allocate((last - first) * size)
        for box, plain in self._pair_up(first, last, copy):
            plain[...] = box
        return copy[start - first * size : stop - first * size]

    def write(self, start: int, data: memoryview) -> None:
        """Overwrite a range of the bytes."""
        size = self._dtype.itemsize
        first, last = start // size, -(-(start + len(data)) // size)
        if len(data) != (last - first) * size:
            whole = self.read(first * size, last * size)
            whole[start % size : start % size + len(data)] = data
            data = whole
        for box, plain in self._pair_up(first, last, data):
            box[...] = plain

    def _pair_up(
        self, first: int, last: int, data: memoryview
    ) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Yield views that cover a range of elements, each with its place in `data`."""
        import numpy as np  # here, to keep start-up short

        position = 0
        for box in _boxes(self._array, first, last):
            yield box, np.ndarray(box.shape, self._dtype, data, position)
            position += box.nbytes


def _boxes(array: NDArray[Any], first: int, last: int) -> Iterator[NDArray[Any]]:
    """Yield the few slices that make up `array.flat[first:last]`."""
    row = array.size // len(array)
    while first < last:
        at, skip = divmod(first, row)
        if skip or last - first < row:
            taken = min(row - skip, last - first)
            yield from _boxes(array[at], skip, skip + taken)
        else:
            taken = (last - first) // row * row
            yield array[at : at + taken // row]
        first += taken


def memory_of(array: NDArray[Any], swap: bool) -> tuple[memoryview | Staged, int]:
    """Return an array's bytes, in native byte order if `swap`, and the order of its axes.

    A contiguous array is taken as it lies in memory, and any other in C order.
    """
    if array.dtype.hasobject:
        raise TypeError(
            f"an array of {array.dtype} holds Python objects, so it is not a buffer; "
            "use the lowercase methods, which pickle it"
        )
    if not array.nbytes:
        return memoryview(bytearray()), 0
    order = order_of(array.shape)
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        array, order = array.T, FORTRAN_ORDER
    if swap or not array.flags.c_contiguous:
        return Staged(array, swap), order
    return array.reshape(-1).view("u1").data, order


def order_of(shape: tuple[int, ...]) -> int:
    """Return C_ORDER if the order of the axes of this shape matters, else 0."""
    return C_ORDER if len(shape) - shape.count(1) > 1 else 0


def is_swapped(dtype: Any) -> bool:
    """Tell whether any part of a dtype is in the other byte order."""
    if dtype.names is None:
        return not dtype.base.isnative if dtype.base.names is None else is_swapped(dtype.base)
    return any(is_swapped(dtype[name]) for name in dtype.names)


def enclosing(array: NDArray[Any]) -> tuple[memoryview, int] | None:
    """Return the memory of the array that this one is a slice of, and the slice's offset."""
    import numpy as np  # here, to keep start-up short

    base = array.base
    if not isinstance(base, np.ndarray) or base.dtype.hasobject:
        return None
    memory, _ = memory_of(np.asarray(base), swap=False)
    if not isinstance(memory, memoryview):
        return None
    return memory, array.ctypes.data - base.ctypes.data


def datatype_of(dtype: Any) -> TypeState:
    """Return the datatype of one element of an array."""
    if dtype.kind in "biufc" and dtype.char in CODES:
        return CODES[dtype.char]
    return _composite(dtype)


@lru_cache(maxsize=256)
def _composite(dtype: Any) -> TypeState:
    import numpy as np  # here, to keep start-up short

    if dtype.names is not None:
        # Padding does not travel: in a view of some fields, it is the other fields' data.
        fields = [dtype.fields[name] for name in dtype.names]
        items = [datatype_of(field[0]).layout for field in fields]
        record = layout.struct([1] * len(fields), [field[1] for field in fields], items)
        return anonymous(layout.resize(record, 0, dtype.itemsize))
    if dtype.kind in "Mm":
        return anonymous(layout.Layout(time_atom(dtype.kind, *np.datetime_data(dtype))))
    if dtype.name == "bfloat16":
        return NAMED["BFLOAT16_T"]
    if dtype.subdtype is not None:
        item = datatype_of(dtype.base)
    else:
        item = CODES[dtype.kind] if dtype.kind in "SU" else BYTE
    count = dtype.itemsize // (item.layout.extent or 1)
    return item if count == 1 else anonymous(layout.repeat(item.layout, count))
