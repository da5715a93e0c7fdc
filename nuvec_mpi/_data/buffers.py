"""Getting at the memory of anything that can be a buffer."""

from __future__ import annotations

import sys
from typing import Any

from . import arrays
from .arrays import Staged
from .atoms import atom
from .predefined import CODES, OCTET, UNSIGNED_CHAR, TypeState

Acquired = tuple[memoryview | Staged, TypeState, int]

# Types by the buffer protocol's format, for memory that is in native byte order.
FORMATS = {
    code: CODES[code] for code in (*"?bhilqnHILQNPefdgFDcw", "Zf", "Zd", "Zg", "1s", "1w")
} | {"B": OCTET}
_NATIVE = "@=" + ("<" if sys.byteorder == "little" else ">")


class BufferHandle:
    """The base of `MPI.buffer`, by which this layer knows one."""

    __slots__ = ("_is_bounded",)

    #: False if it was made from a bare address, so that nobody knows where the memory ends.
    _is_bounded: bool

    @property
    def address(self) -> int:
        """The address of the first byte."""
        raise NotImplementedError


def acquire(obj: Any, writable: bool, datatype: TypeState | None) -> Acquired:
    """Return an object's flat bytes, their type (`datatype` if given) and its axes' order."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(obj, numpy.generic) and obj.dtype.kind in "VMm":
        obj = numpy.array(obj)  # such a scalar's own buffer does not tell its type
        obj.flags.writeable = False
    is_array = numpy is not None and isinstance(obj, numpy.ndarray)
    try:
        view = memoryview(obj)
    except (TypeError, ValueError, BufferError):
        if is_array:  # of a type that the buffer protocol cannot name
            return _from_array(obj, writable, datatype)
        if is_tensor(obj):
            return _from_tensor(obj, writable, datatype)
        raise
    _check_access(view.readonly, writable)
    if view.c_contiguous:
        own = FORMATS.get(view.format.lstrip(_NATIVE))
        if own and own.flat_size == view.itemsize:
            own = UNSIGNED_CHAR if is_array and own is OCTET else own
            return _flatten(view), datatype or own, arrays.order_of(view.shape or ())
        if datatype and not is_array and view.format != "O":
            return _flatten(view), datatype, 0
    return _from_array(obj if is_array else view, writable, datatype)


def _from_tensor(obj: Any, writable: bool, datatype: TypeState | None) -> Acquired:
    from .tensors import open_tensor  # here, to keep start-up short

    array, own = open_tensor(obj, typed=datatype is None)
    _check_access(not array.flags.writeable, writable)
    memory, order = arrays.memory_of(array, swap=False)
    return memory, datatype or own, order


def _from_array(obj: Any, writable: bool, datatype: TypeState | None) -> Acquired:
    import numpy as np  # here, to keep start-up short

    array = np.asarray(obj)
    _check_access(not array.flags.writeable, writable)
    own = arrays.datatype_of(array.dtype)
    # Bytes are put in native order unless the caller says that they are something else.
    swap = arrays.is_swapped(array.dtype) and (datatype is None or _alike(datatype, own))
    memory, order = arrays.memory_of(array, swap)
    return memory, datatype or own, order


def contiguous(obj: Any, writable: bool) -> memoryview:
    """Return the bytes of an object that must lie in one piece, as they are in memory."""
    memory, _, _ = acquire(obj, writable, OCTET)
    if not isinstance(memory, memoryview):
        raise BufferError("this call needs a contiguous buffer")
    return memory


def is_tensor(obj: object) -> bool:
    """Tell whether an object offers its memory through DLPack or the CUDA array interface."""
    return hasattr(obj, "__dlpack__") or hasattr(obj, "__cuda_array_interface__")


def _flatten(view: memoryview) -> memoryview:
    if view.nbytes or view.ndim == 1:
        return view.cast("B")
    return memoryview(bytearray())


def _alike(datatype: TypeState, own: TypeState) -> bool:
    given, whole = datatype.layout.element, own.layout.atom
    if whole is not None and whole.kind == "c" and given == atom("f", whole.size // 2).code:
        return True  # complex numbers, as pairs of reals
    return given == own.layout.element != 0


def _check_access(readonly: bool, writable: bool) -> None:
    if readonly and writable:
        raise BufferError("the buffer is read-only, and this call writes to it")
