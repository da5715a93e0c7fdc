"""Raw memory as programs see it: `MPI.buffer`, allocation, addresses, and special buffers."""

from __future__ import annotations

from operator import index
from types import EllipsisType
from typing import TYPE_CHECKING, Any, final

from .._base.arguments import integer
from .._base.constants import ERR_ARG, ERR_BASE, ERR_NO_MEM
from .._base.errors import MPIError
from .._data import buffers
from .._data.exporter import export_buffers
from .._data.memory import address_of, allocate, at_address
from .._data.sentinels import (
    BOTTOM,
    BUFFER_AUTOMATIC,
    IN_PLACE,
    BottomType,
    BufferAutomaticType,
    InPlaceType,
    Sentinel,
)
from .handle import PUBLIC_MODULE
from .info import INFO_NULL, Info, hints_of

if TYPE_CHECKING:
    from .typing import Bottom, Buffer

__all__ = [
    "BOTTOM",
    "BUFFER_AUTOMATIC",
    "IN_PLACE",
    "Aint_add",
    "Aint_diff",
    "Alloc_mem",
    "BottomType",
    "BufferAutomaticType",
    "Free_mem",
    "Get_address",
    "InPlaceType",
    "buffer",
    "memory",
]

_NO_BYTES = memoryview(bytearray())


@final
class buffer(buffers.BufferHandle):
    """Contiguous bytes, in any object's memory or at an address."""

    __slots__ = ("_address", "_obj", "_on_host", "_view")
    __module__ = PUBLIC_MODULE

    _view: memoryview
    _obj: Any
    _address: int | None  # None until somebody asks
    _on_host: bool

    def __new__(cls, buf: Buffer | EllipsisType = ..., /) -> buffer:
        if buf is ...:
            return cls._of(_NO_BYTES, None, 0)
        if isinstance(buf, Sentinel):
            return cls._of(_NO_BYTES, None, int(buf))
        self = cls._of(buffers.contiguous(buf, writable=False), buf)
        if isinstance(buf, buffer):
            self._address, self._on_host = buf._address, buf._on_host
            self._is_bounded = buf._is_bounded
        elif buffers.is_tensor(buf):
            from .._data.tensors import is_on_host  # here, to keep start-up short

            self._on_host = is_on_host(buf)
        return self

    @classmethod
    def _of(cls, view: memoryview, obj: Any = None, address: int | None = None) -> buffer:
        """Return a buffer over a flat view of bytes."""
        export_buffers(cls)
        self = object.__new__(cls)
        self._view, self._obj, self._address, self._on_host = view, obj, address, True
        self._is_bounded = True
        return self

    @staticmethod
    def allocate(nbytes: int, clear: bool = False) -> buffer:
        """Return new memory, filled with zeros if `clear`."""
        if (nbytes := integer(nbytes)) < 0:
            raise ValueError(f"the size is negative: {nbytes}")
        view = memoryview(bytearray(nbytes)) if clear else allocate(nbytes)
        return buffer._of(view, view.obj)

    @staticmethod
    def frombuffer(obj: Buffer, readonly: bool = False) -> buffer:
        """Return a buffer over an object's memory, which must be writable unless `readonly`."""
        self = buffer(obj)
        if self.readonly and not readonly:
            raise BufferError("the object is read-only; pass readonly=True")
        return self.toreadonly() if readonly else self

    @staticmethod
    def fromaddress(address: int, nbytes: int, readonly: bool = False) -> buffer:
        """Return a buffer over the memory at an address. A message may reach beyond `nbytes`."""
        address, nbytes = index(address), index(nbytes)
        if nbytes < 0:
            raise ValueError(f"the size is negative: {nbytes}")
        if nbytes and not address:
            raise ValueError("there is no memory at address 0")
        self = buffer._of(at_address(address, nbytes, readonly), None, address)
        self._is_bounded = False
        return self

    @property
    def address(self) -> int:
        """The address of the first byte."""
        if self._address is None:
            self._address = address_of(self._view)
        return self._address

    @property
    def obj(self) -> Buffer | None:
        """The object that owns the memory."""
        return self._obj  # type: ignore[no-any-return]

    @property
    def nbytes(self) -> int:
        """The size in bytes."""
        return self._view.nbytes

    @property
    def readonly(self) -> bool:
        """Whether writing is refused."""
        return self._view.readonly

    @property
    def format(self) -> str:
        """The format of an item, which is always a byte."""
        return self._view.format

    @property
    def itemsize(self) -> int:
        """The size of an item, which is always 1."""
        return self._view.itemsize

    def cast(
        self, format: str, shape: list[int] | tuple[int, ...] | EllipsisType = ...
    ) -> memoryview:
        """Return a view of the memory with another format and shape."""
        view: Any = self._host_view()
        return view.cast(format) if shape is ... else view.cast(format, shape)  # type: ignore[no-any-return]

    def tobytes(self, order: str | None = None) -> bytes:
        """Return a copy of the bytes."""
        return self._host_view().tobytes()

    def toreadonly(self) -> buffer:
        """Return a read-only buffer over the same memory."""
        other = buffer._of(self._view.toreadonly(), self._obj, self._address)
        other._on_host, other._is_bounded = self._on_host, self._is_bounded
        return other

    def release(self) -> None:
        """Let go of the memory, and become empty."""
        self._view, self._obj, self._address, self._on_host = _NO_BYTES, None, 0, True
        self._is_bounded = True

    def __buffer__(self, flags: int, /) -> memoryview:
        return self._view[:]

    def __len__(self) -> int:
        return self._view.nbytes

    def __getitem__(self, item: int | slice, /) -> Any:
        if isinstance(item, slice):
            part = buffer._of(self._slice(item), self)
            part._is_bounded = self._is_bounded
            return part
        return self._host_view()[index(item)]

    def __setitem__(self, item: int | slice, value: Any, /) -> None:
        if self.readonly:
            raise TypeError("the buffer is read-only")
        if not isinstance(item, slice):
            self._host_view()[index(item)] = value
            return
        target = self._slice(item)
        if hasattr(value, "__index__") and not getattr(value, "ndim", 0):
            target[:] = bytes([index(value)]) * len(target)
            return
        source = buffers.contiguous(value, writable=False)
        if len(source) != len(target):
            raise ValueError(f"cannot put {len(source)} bytes in a slice of {len(target)}")
        target[:] = source

    def __delitem__(self, item: int | slice, /) -> None:
        raise NotImplementedError("a buffer cannot change its size")

    def _slice(self, item: slice) -> memoryview:
        if item.step not in (None, 1):
            raise IndexError("a slice of a buffer cannot have a step")
        return self._host_view()[item]

    def _host_view(self) -> memoryview:
        if not self._on_host:
            raise BufferError("the bytes of a buffer on a device cannot be accessed one by one")
        return self._view


memory = buffer

_allocated: dict[int, memoryview] = {}  # by address; as in C, memory stays until it is freed


def Alloc_mem(size: int, info: Info = INFO_NULL) -> buffer:
    """Return memory that lasts until it is given to `Free_mem`."""
    if (size := integer(size)) < 0:
        raise MPIError(ERR_ARG, f"the size is negative: {size}")
    hint = hints_of(info).get("mpi_minimum_memory_alignment", "")
    alignment = max(int(hint), 16) if hint.isdigit() else 16
    try:
        block = allocate(size + alignment)
    except (MemoryError, ValueError):
        raise MPIError(ERR_NO_MEM, f"cannot allocate {size} bytes") from None
    start = address_of(block)
    skip = -start % alignment
    _allocated[start + skip] = block
    return buffer._of(block[skip : skip + size], None, start + skip)


def Free_mem(mem: buffer) -> None:
    """Free memory that `Alloc_mem` returned."""
    address = Get_address(mem)
    if address and _allocated.pop(address, None) is None:
        raise MPIError(ERR_BASE, "this memory did not come from Alloc_mem, or was freed")
    if isinstance(mem, buffer):
        mem.release()


def Get_address(location: Buffer | Bottom) -> int:
    """Return the address of a buffer's first byte."""
    return 0 if location is None else buffer(location).address


def Aint_add(base: int, disp: int) -> int:
    """Return an address plus a displacement."""
    return index(base) + index(disp)


def Aint_diff(addr1: int, addr2: int) -> int:
    """Return the displacement of `addr1` from `addr2`."""
    return index(addr1) - index(addr2)
