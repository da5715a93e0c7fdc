"""How elements are stored in a file: as in memory, in external32, or as a program says."""

from __future__ import annotations

from collections.abc import Callable

from .._base import constants as c
from .._base.errors import MPIError
from .._data import external
from .._data.predefined import TypeState
from .._data.region import allocate

#: Called with the packed elements, their type and number, and their bytes in the file.
Converter = Callable[[memoryview, TypeState, int, memoryview], None]

#: These place their blocks in units of the element, and so grow and shrink with it.
_PORTABLE = {
    c.COMBINER_DUP,
    c.COMBINER_CONTIGUOUS,
    c.COMBINER_VECTOR,
    c.COMBINER_INDEXED,
    c.COMBINER_INDEXED_BLOCK,
    c.COMBINER_SUBARRAY,
    c.COMBINER_DARRAY,
}


class Representation:
    """The native representation, from which the others differ."""

    #: Whether the bytes in the file are not those in memory.
    converts = False

    def __init__(self, name: str) -> None:
        self.name = name

    def size(self, datatype: TypeState) -> int:
        """Return the number of bytes of one item's data in the file."""
        return datatype.layout.size

    def encode(self, datatype: TypeState, packed: memoryview) -> memoryview:
        """Return packed items as the file holds them."""
        return packed

    def decode(self, datatype: TypeState, stored: memoryview) -> memoryview:
        """Undo `encode`."""
        return stored

    def scale(self, datatype: TypeState) -> tuple[int, int]:
        """Return the size of a type's elements in the file and in memory, or (1, 1) if equal."""
        layout, size = datatype.layout, self.size(datatype)
        if size == layout.size:
            return 1, 1
        while datatype.base is not None and datatype.combiner in _PORTABLE:
            datatype = datatype.base
        if datatype.layout.elements != 1 or datatype.base is not None:
            raise MPIError(
                c.ERR_UNSUPPORTED_DATAREP,
                f"this type has displacements in bytes, and elements whose size changes in "
                f"{self.name!r}; build it from a type of fixed width, such as INT64_T",
            )
        return self.size(datatype), datatype.layout.size

    def extent(self, datatype: TypeState) -> int:
        """Return the distance from one item to the next in the file."""
        stored, native = self.scale(datatype)
        return datatype.layout.extent // native * stored


class _External32(Representation):
    converts = True

    def size(self, datatype: TypeState) -> int:
        return datatype.layout.external_size

    def encode(self, datatype: TypeState, packed: memoryview) -> memoryview:
        return external.encode(datatype.layout, packed)

    def decode(self, datatype: TypeState, stored: memoryview) -> memoryview:
        return external.decode(datatype.layout, stored)


class Registered(Representation):
    """A program's representation. Its functions see one predefined type at a time."""

    converts = True

    def __init__(
        self,
        name: str,
        read: Converter | None,
        write: Converter | None,
        extent: Callable[[TypeState], int],
    ) -> None:
        super().__init__(name)
        self._read, self._write, self._extent = read, write, extent

    def size(self, datatype: TypeState) -> int:
        return sum(self._extent(element) * count for element, count in _signature(datatype))

    def encode(self, datatype: TypeState, packed: memoryview) -> memoryview:
        items = len(packed) // (datatype.layout.size or 1)
        stored = allocate(items * self.size(datatype))
        self._convert(self._write, datatype, items, packed, stored)
        return packed if self._write is None else stored

    def decode(self, datatype: TypeState, stored: memoryview) -> memoryview:
        items = len(stored) // (self.size(datatype) or 1)
        packed = allocate(items * datatype.layout.size)
        self._convert(self._read, datatype, items, packed, stored)
        return stored if self._read is None else packed

    def _convert(
        self,
        convert: Converter | None,
        datatype: TypeState,
        items: int,
        packed: memoryview,
        stored: memoryview,
    ) -> None:
        if convert is None:
            if len(packed) != len(stored):
                detail = f"{self.name!r} changes the size of this type, but has no function for it"
                raise MPIError(c.ERR_CONVERSION, detail)
        elif items:
            for element, count in _repeated(_signature(datatype), items):
                ours, theirs = count * element.layout.size, count * self._extent(element)
                convert(packed[:ours], element, count, stored[:theirs])
                packed, stored = packed[ours:], stored[theirs:]


def _signature(datatype: TypeState) -> list[tuple[TypeState, int]]:
    """Return the predefined types in one item, in order, each with its count."""
    if not datatype.layout.size:
        return []
    if datatype.combiner == c.COMBINER_STRUCT:
        fields = zip(*map(datatype.parameters.get, ("datatypes", "blocklengths")), strict=True)
        return [part for field, count in fields for part in _repeated(_signature(field), count)]
    if datatype.base is None:
        return [(datatype, 1)]
    return _repeated(_signature(datatype.base), datatype.layout.size // datatype.base.layout.size)


def _repeated(signature: list[tuple[TypeState, int]], times: int) -> list[tuple[TypeState, int]]:
    if len(signature) == 1:
        return [(signature[0][0], signature[0][1] * times)]
    return signature * times


NATIVE = Representation("native")
_known = {r.name: r for r in (NATIVE, Representation("internal"), _External32("external32"))}


def register(representation: Representation) -> None:
    """Make a representation known to this process."""
    name = representation.name
    if not 0 < len(name) <= c.MAX_DATAREP_STRING:
        raise MPIError(c.ERR_ARG, f"a name has 1 to {c.MAX_DATAREP_STRING} characters")
    if _known.setdefault(name, representation) is not representation:
        raise MPIError(c.ERR_DUP_DATAREP, f"{name!r} is defined already")


def named(name: str) -> Representation:
    """Return a known representation."""
    found = _known.get(name) or _known.get(name.lower())
    if found is None:
        raise MPIError(c.ERR_UNSUPPORTED_DATAREP, f"{name!r} is not one of {', '.join(_known)}")
    return found
