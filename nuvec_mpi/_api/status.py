"""The status of a completed operation."""

from __future__ import annotations

import copyreg
from typing import TYPE_CHECKING, Any

from .._base.arguments import integer
from .._base.constants import (
    ANY_SOURCE,
    ANY_TAG,
    ERR_COUNT,
    F_ERROR,
    F_SOURCE,
    F_STATUS_SIZE,
    F_TAG,
    SUCCESS,
    UNDEFINED,
)
from .._base.errors import MPIError
from .._core.active import core
from .datatype.datatype import Datatype, layout_of
from .datatype.predefined import BYTE
from .handle import PUBLIC_MODULE, expect

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["Status"]

# The fields are C ints, so that `tomemory` can expose them. Before the three public ones come
# the low 31 bits of the byte count, then its other bits above the cancelled flag.
_LOW, _HIGH = 0, 1
_LOW_BITS = 31
_LOW_MASK = (1 << _LOW_BITS) - 1


def _blank() -> bytes:
    fields = memoryview(bytearray(4 * F_STATUS_SIZE)).cast("i")
    fields[F_SOURCE], fields[F_TAG], fields[F_ERROR] = ANY_SOURCE, ANY_TAG, SUCCESS
    return fields.tobytes()


_BLANK = _blank()


class Status:
    """The source, tag, size and outcome of a message."""

    __slots__ = ("__weakref__", "_fields")
    __module__ = PUBLIC_MODULE

    _fields: memoryview

    def __new__(cls, status: Status | None = None) -> Self:
        self = object.__new__(cls)
        initial = _BLANK if status is None else expect(status, Status)._fields
        self._fields = memoryview(bytearray(initial)).cast("i")
        return self

    def _fill(self, source: int, tag: int, nbytes: int, cancelled: bool = False) -> None:
        """Describe a message. The error field is left as it is."""
        fields = self._fields
        fields[F_SOURCE] = source
        fields[F_TAG] = tag
        fields[_LOW] = nbytes & _LOW_MASK
        fields[_HIGH] = nbytes >> _LOW_BITS << 1 | cancelled

    def __eq__(self, other: object, /) -> bool:
        return self._fields == other._fields if isinstance(other, Status) else NotImplemented

    def __ne__(self, other: object, /) -> bool:
        return self._fields != other._fields if isinstance(other, Status) else NotImplemented

    def __reduce__(self) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, int]:
        names = ("source", "tag", "error", "count", "cancelled")
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, int]) -> None:
        self._fill(
            state["source"], state["tag"], state.get("count", 0), bool(state.get("cancelled"))
        )
        self.Set_error(state["error"])

    def Get_source(self) -> int:
        """Return the sender's rank."""
        return self._fields[F_SOURCE]

    def Set_source(self, source: int) -> None:
        """Set the sender's rank."""
        self._fields[F_SOURCE] = integer(source)

    def Get_tag(self) -> int:
        """Return the tag."""
        return self._fields[F_TAG]

    def Set_tag(self, tag: int) -> None:
        """Set the tag."""
        self._fields[F_TAG] = integer(tag)

    def Get_error(self) -> int:
        """Return the error code."""
        return self._fields[F_ERROR]

    def Set_error(self, error: int) -> None:
        """Set the error code."""
        self._fields[F_ERROR] = error

    def Get_count(self, datatype: Datatype = BYTE) -> int:
        """Return the number of whole items of `datatype`, or UNDEFINED if there is a remainder."""
        size, nbytes = layout_of(datatype).size, self.count
        if size == 0:
            return UNDEFINED if nbytes else 0
        return UNDEFINED if nbytes % size else nbytes // size

    def Get_elements(self, datatype: Datatype) -> int:
        """Return the number of basic elements, or UNDEFINED if the last one is cut short."""
        elements = layout_of(datatype).elements_in(self.count)
        return UNDEFINED if elements is None else elements

    def Set_elements(self, datatype: Datatype, count: int) -> None:
        """Set the size of the message, as a number of basic elements of `datatype`."""
        if integer(count) < 0:
            raise MPIError(ERR_COUNT, f"the count is negative: {count}")
        nbytes = layout_of(datatype).bytes_in(integer(count))
        self._fill(self.source, self.tag, nbytes, self.cancelled)

    def Is_cancelled(self) -> bool:
        """Tell whether the operation was cancelled."""
        return bool(self._fields[_HIGH] & 1)

    def Set_cancelled(self, flag: bool) -> None:
        """Say whether the operation was cancelled."""
        self._fill(self.source, self.tag, self.count, bool(flag))

    @property
    def source(self) -> int:
        """The sender's rank."""
        return self._fields[F_SOURCE]

    @source.setter
    def source(self, value: int) -> None:
        self.Set_source(value)

    @property
    def tag(self) -> int:
        """The tag."""
        return self._fields[F_TAG]

    @tag.setter
    def tag(self, value: int) -> None:
        self.Set_tag(value)

    @property
    def error(self) -> int:
        """The error code."""
        return self._fields[F_ERROR]

    @error.setter
    def error(self, value: int) -> None:
        self.Set_error(value)

    @property
    def count(self) -> int:
        """The size of the message in bytes."""
        return self._fields[_HIGH] >> 1 << _LOW_BITS | self._fields[_LOW]

    @count.setter
    def count(self, value: int) -> None:
        self.Set_elements(BYTE, value)

    @property
    def cancelled(self) -> bool:
        """Whether the operation was cancelled."""
        return self.Is_cancelled()

    @cancelled.setter
    def cancelled(self, value: bool) -> None:
        self.Set_cancelled(value)

    def tomemory(self) -> memoryview:
        """Return a writable view of the fields, indexed by F_SOURCE, F_TAG and F_ERROR."""
        return self._fields[:]

    def py2f(self) -> list[int]:
        """Return the fields as F_STATUS_SIZE integers."""
        return self._fields.tolist()

    @classmethod
    def f2py(cls, arg: list[int]) -> Self:
        """Return the status for which `py2f` gave `arg`."""
        status = Status.__new__(cls)
        for field in range(F_STATUS_SIZE):
            status._fields[field] = arg[field]
        return status


core.register("status", Status)
