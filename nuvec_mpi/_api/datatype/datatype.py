"""Datatypes: what a message's elements are, and where they lie in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..._base import constants as c
from ..._base.arguments import integer
from ..._base.constants import ORDER_C
from ..._base.errors import MPIError
from ..._data import external, grids, layout, specs
from ..._data.layout import Layout
from ..._data.predefined import CODES, NAMED, PAIRS, TypeHandle, TypeState
from ..._data.region import Region
from ..._data.specs import integers
from .. import attributes
from ..handle import Handle, as_text, expect
from . import codes as datatype_codes
from .codes import COMBINERS, PREDEFINED_COMBINERS

if TYPE_CHECKING:
    from typing_extensions import Self

    from ..comm.comm import Comm
    from ..typing import BufSpec

__all__ = ["Datatype", "_datatype_create", "_datatype_decode", "_typealign", "_typecode"]

CONSTANTS: dict[TypeState | None, Datatype] = {}  # the module's handle on each named type


class Datatype(Handle[TypeState], TypeHandle):
    """A description of data in memory."""

    __slots__ = ()
    _null_error = c.ERR_TYPE

    def __new__(cls, datatype: Datatype | None = None) -> Self:
        return super().__new__(cls, datatype)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._is_predefined():
            return super().__reduce__()
        if self.is_named:
            raise ValueError("cannot serialize the datatype that was inferred for an array")
        return _datatype_create, self._decode(Datatype._of)

    def _dispose(self) -> None:
        if self.is_predefined:
            self._nullify()
        else:
            self.Free()

    # Size and bounds

    def Get_size(self) -> int:
        """Return the number of bytes of data in one item."""
        return self._live().layout.size

    def Get_extent(self) -> tuple[int, int]:
        """Return the lower bound, and the distance from one item to the next."""
        own = self._live().layout
        return own.lb, own.extent

    def Get_true_extent(self) -> tuple[int, int]:
        """Return the offset of the first byte of data, and the distance to the end of the last."""
        own = self._live().layout
        return own.true_lb, own.true_ub - own.true_lb

    @property
    def size(self) -> int:
        """The number of bytes of data in one item."""
        return self.Get_size()

    @property
    def extent(self) -> int:
        """The distance from one item to the next."""
        return self._live().layout.extent

    @property
    def lb(self) -> int:
        """The lower bound."""
        return self.Get_extent()[0]

    @property
    def ub(self) -> int:
        """The upper bound."""
        return sum(self.Get_extent())

    @property
    def true_extent(self) -> int:
        """The distance from the first byte of data to the end of the last."""
        return self.Get_true_extent()[1]

    @property
    def true_lb(self) -> int:
        """The offset of the first byte of data."""
        return self.Get_true_extent()[0]

    @property
    def true_ub(self) -> int:
        """The offset of the end of the last byte of data."""
        return sum(self.Get_true_extent())

    # Constructors

    def _derive(self, combiner: int, made: Layout, /, **parameters: Any) -> Self:
        return self._of(TypeState(made, combiner, self._state, parameters))

    def Dup(self) -> Self:
        """Return a copy, with the attributes that ask to be copied."""
        state = self._live()
        copy = TypeState(state.layout, c.COMBINER_DUP, state)
        copy.code = state.code
        if state.attributes is not None:
            copy.attributes = state.attributes.copy(self)
        return self._of(copy.commit() if state.committed else copy)

    Create_dup = Dup

    def Create_contiguous(self, count: int) -> Self:
        """Return the type of `count` items in a row."""
        count = _count(count)
        made = layout.repeat(layout_of(self), count)
        return self._derive(c.COMBINER_CONTIGUOUS, made, count=count)

    def Create_vector(self, count: int, blocklength: int, stride: int) -> Self:
        """Return the type of `count` blocks that start `stride` items apart."""
        return self._vector(c.COMBINER_VECTOR, count, blocklength, stride, self.extent)

    def Create_hvector(self, count: int, blocklength: int, stride: int) -> Self:
        """Return the type of `count` blocks that start `stride` bytes apart."""
        return self._vector(c.COMBINER_HVECTOR, count, blocklength, stride, 1)

    def _vector(self, combiner: int, count: int, length: int, stride: int, unit: int) -> Self:
        count, length, stride = _count(count), _count(length), integer(stride)
        made = layout.repeat(layout.repeat(layout_of(self), length), count, stride * unit)
        return self._derive(combiner, made, count=count, blocklength=length, stride=stride)

    def Create_indexed(self, blocklengths: Sequence[int], displacements: Sequence[int]) -> Self:
        """Return the type of blocks of any lengths, at displacements counted in items."""
        return self._indexed(c.COMBINER_INDEXED, blocklengths, displacements, self.extent)

    def Create_hindexed(self, blocklengths: Sequence[int], displacements: Sequence[int]) -> Self:
        """Return the type of blocks of any lengths, at displacements counted in bytes."""
        return self._indexed(c.COMBINER_HINDEXED, blocklengths, displacements, 1)

    def _indexed(
        self, combiner: int, lengths: Sequence[int], starts: Sequence[int], unit: int
    ) -> Self:
        lengths, starts = _counts(lengths), integers(starts, len(lengths))
        made = layout.indexed(layout_of(self), lengths, starts, unit)
        return self._derive(combiner, made, blocklengths=lengths, displacements=starts)

    def Create_indexed_block(self, blocklength: int, displacements: Sequence[int]) -> Self:
        """Return the type of blocks of one length, at displacements counted in items."""
        return self._blocks(c.COMBINER_INDEXED_BLOCK, blocklength, displacements, self.extent)

    def Create_hindexed_block(self, blocklength: int, displacements: Sequence[int]) -> Self:
        """Return the type of blocks of one length, at displacements counted in bytes."""
        return self._blocks(c.COMBINER_HINDEXED_BLOCK, blocklength, displacements, 1)

    def _blocks(self, combiner: int, length: int, starts: Sequence[int], unit: int) -> Self:
        length, starts = _count(length), integers(starts)
        made = layout.indexed(layout_of(self), length, starts, unit)
        return self._derive(combiner, made, blocklength=length, displacements=starts)

    @classmethod
    def Create_struct(
        cls,
        blocklengths: Sequence[int],
        displacements: Sequence[int],
        datatypes: Sequence[Datatype],
    ) -> Self:
        """Return the type of blocks of different types, at displacements counted in bytes."""
        lengths, starts = _counts(blocklengths), integers(displacements, len(blocklengths))
        if len(datatypes) != len(lengths):
            raise ValueError(f"expecting {len(lengths)} items, got {len(datatypes)}")
        states = [expect(datatype, Datatype)._live() for datatype in datatypes]
        made = layout.struct(lengths, starts, [state.layout for state in states])
        parameters = {"blocklengths": lengths, "displacements": starts, "datatypes": states}
        return cls._of(TypeState(made, c.COMBINER_STRUCT, None, parameters))

    def Create_subarray(
        self,
        sizes: Sequence[int],
        subsizes: Sequence[int],
        starts: Sequence[int],
        order: int = ORDER_C,
    ) -> Self:
        """Return the type of a box within an array of shape `sizes`."""
        parameters: dict[str, Any] = {
            "sizes": integers(sizes),
            "subsizes": integers(subsizes, len(sizes)),
            "starts": integers(starts, len(sizes)),
            "order": integer(order),
        }
        made = grids.subarray(layout_of(self), **parameters)
        return self._derive(c.COMBINER_SUBARRAY, made, **parameters)

    def Create_darray(
        self,
        size: int,
        rank: int,
        gsizes: Sequence[int],
        distribs: Sequence[int],
        dargs: Sequence[int],
        psizes: Sequence[int],
        order: int = ORDER_C,
    ) -> Self:
        """Return the type of one rank's share of an array dealt out over a grid of processes."""
        parameters: dict[str, Any] = {
            "size": integer(size),
            "rank": integer(rank),
            "gsizes": integers(gsizes),
            "distribs": integers(distribs, len(gsizes)),
            "dargs": integers(dargs, len(gsizes)),
            "psizes": integers(psizes, len(gsizes)),
            "order": integer(order),
        }
        made = grids.darray(layout_of(self), **parameters)
        return self._derive(c.COMBINER_DARRAY, made, **parameters)

    def Create_resized(self, lb: int, extent: int) -> Self:
        """Return the type with the same data, and another lower bound and extent."""
        lb, extent = integer(lb), integer(extent)
        made = layout.resize(layout_of(self), lb, extent)
        return self._derive(c.COMBINER_RESIZED, made, lb=lb, extent=extent)

    Resized = Create_resized

    @classmethod
    def Get_value_index(cls, value: Datatype, index: Datatype) -> Self:
        """Return the predefined pair for MINLOC and MAXLOC, or a null type if there is none."""
        first, second = expect(value, Datatype)._live(), expect(index, Datatype)._live()
        return cls._of(PAIRS.get(first) if second is NAMED["INT"] else None)

    @classmethod
    def Create_f90_integer(cls, r: int) -> Self:
        """Return the type of a Fortran integer with `r` decimal digits."""
        return cls._of(datatype_codes.f90(c.COMBINER_F90_INTEGER, r=integer(r)))

    @classmethod
    def Create_f90_real(cls, p: int, r: int) -> Self:
        """Return the type of a Fortran real with precision `p` and exponent range `r`."""
        return cls._of(datatype_codes.f90(c.COMBINER_F90_REAL, p=integer(p), r=integer(r)))

    @classmethod
    def Create_f90_complex(cls, p: int, r: int) -> Self:
        """Return the type of a Fortran complex with precision `p` and exponent range `r`."""
        return cls._of(datatype_codes.f90(c.COMBINER_F90_COMPLEX, p=integer(p), r=integer(r)))

    @classmethod
    def Match_size(cls, typeclass: int, size: int) -> Self:
        """Return the predefined type of a class and a size in bytes."""
        return cls._of(datatype_codes.match_size(integer(typeclass), integer(size)))

    def Commit(self) -> Self:
        """Make the type usable in messages, and return it."""
        self._live().commit()
        return self

    def Free(self) -> None:
        """Give up a derived type. Types and operations that use it are not affected."""
        state = self._live()
        if self.is_predefined:
            raise MPIError(c.ERR_TYPE, "a predefined datatype cannot be freed")
        state.references -= 1
        if not state.references and state.attributes is not None:
            state.attributes.clear(self)
        self._nullify()

    # How the type was made

    def Get_envelope(self) -> tuple[int, int, int, int, int]:
        """Return the lengths of the four lists of `Get_contents`, and the combiner."""
        small, large, states = datatype_codes.contents(self._live())
        return len(small), 0, len(large), len(states), self.combiner

    def Get_contents(self) -> tuple[list[int], list[int], list[int], list[Datatype]]:
        """Return the constructor's integers, addresses, large counts and datatypes."""
        if self.is_named:
            raise MPIError(c.ERR_TYPE, "a named datatype has no contents")
        small, large, states = datatype_codes.contents(self._live())
        return small, [], large, [_share(state) for state in states]

    def decode(self) -> tuple[Datatype, str, dict[str, Any]]:
        """Return the type that this one was made from, the combiner's name and its arguments."""
        return self._decode(_share)

    def _decode(
        self, handle_on: Callable[[TypeState], Datatype]
    ) -> tuple[Datatype, str, dict[str, Any]]:
        state = self._live()
        if state.combiner == c.COMBINER_NAMED:
            return self, "NAMED", {}
        parameters = {
            name: list(value) if isinstance(value, list) else value
            for name, value in state.parameters.items()
        }
        base = CONSTANTS[None] if state.base is None else handle_on(state.base)
        if "datatypes" in parameters:
            parameters["datatypes"] = [handle_on(field) for field in parameters["datatypes"]]
        return base, COMBINERS[state.combiner], parameters

    @property
    def envelope(self) -> tuple[int, int, int, int, int]:
        """The result of `Get_envelope`."""
        return self.Get_envelope()

    @property
    def contents(self) -> tuple[list[int], list[int], list[int], list[Datatype]]:
        """The result of `Get_contents`."""
        return self.Get_contents()

    @property
    def combiner(self) -> int:
        """The COMBINER_ constant of the constructor that made this type."""
        return self._live().combiner

    @property
    def is_named(self) -> bool:
        """Whether no constructor made this type."""
        return self._live().combiner == c.COMBINER_NAMED

    @property
    def is_predefined(self) -> bool:
        """Whether MPI owns this type, so that it is never freed."""
        return self._state is None or self._state.combiner in PREDEFINED_COMBINERS

    # Packing

    def Pack(self, inbuf: BufSpec, outbuf: BufSpec, position: int, comm: Comm) -> int:
        """Pack the items of `inbuf` into `outbuf` at a byte position, and return the next."""
        _check_comm(comm)
        packed = specs.whole(inbuf, False, self).pack()
        _packed_at(outbuf, True, position, len(packed)).unpack(packed)
        return integer(position) + len(packed)

    def Unpack(self, inbuf: BufSpec, position: int, outbuf: BufSpec, comm: Comm) -> int:
        """Fill `outbuf` with items packed in `inbuf` at a byte position, and return the next."""
        _check_comm(comm)
        target = specs.whole(outbuf, True, self)
        target.unpack(_packed_at(inbuf, False, position, target.nbytes).pack())
        return integer(position) + target.nbytes

    def Pack_size(self, count: int, comm: Comm) -> int:
        """Return the number of bytes that `count` items take when packed."""
        _check_comm(comm)
        return _count(count) * self.size

    def Pack_external(self, datarep: str, inbuf: BufSpec, outbuf: BufSpec, position: int) -> int:
        """Do as `Pack` does, in the portable representation "external32"."""
        _check_datarep(datarep)
        packed = external.encode(layout_of(self), specs.whole(inbuf, False, self).pack())
        _packed_at(outbuf, True, position, len(packed)).unpack(packed)
        return integer(position) + len(packed)

    def Unpack_external(self, datarep: str, inbuf: BufSpec, position: int, outbuf: BufSpec) -> int:
        """Do as `Unpack` does, from the portable representation "external32"."""
        target = specs.whole(outbuf, True, self)
        nbytes = self.Pack_external_size(datarep, target.count)
        source = _packed_at(inbuf, False, position, nbytes)
        target.unpack(external.decode(layout_of(self), source.pack()))
        return integer(position) + nbytes

    def Pack_external_size(self, datarep: str, count: int) -> int:
        """Return the number of bytes that `count` items take in "external32"."""
        _check_datarep(datarep)
        return _count(count) * layout_of(self).external_size

    # Attributes and names

    def _attributes(self) -> attributes.Attributes:
        state = self._live()
        if state.attributes is None:
            state.attributes = attributes.Attributes("Datatype")
        table: attributes.Attributes = state.attributes
        return table

    def Get_attr(self, keyval: int) -> int | Any | None:
        """Return an attribute, or None if it is not set."""
        return self._attributes().get(keyval)

    def Set_attr(self, keyval: int, attrval: Any) -> None:
        """Set an attribute."""
        self._attributes().set(self, keyval, attrval)

    def Delete_attr(self, keyval: int) -> None:
        """Delete an attribute."""
        self._attributes().delete(self, keyval)

    @classmethod
    def Create_keyval(
        cls,
        copy_fn: Callable[[Datatype, int, Any], Any] | None = None,
        delete_fn: Callable[[Datatype, int, Any], None] | None = None,
        nopython: bool = False,
    ) -> int:
        """Return a new key for attributes, with what to call on `Dup` and on deletion."""
        return attributes.create_keyval("Datatype", copy_fn, delete_fn, nopython)

    @classmethod
    def Free_keyval(cls, keyval: int) -> int:
        """Retire a key, and return KEYVAL_INVALID."""
        return attributes.free_keyval("Datatype", keyval)

    def Get_name(self) -> str:
        """Return the name."""
        return "MPI_DATATYPE_NULL" if self._state is None else self._state.name

    def Set_name(self, name: str) -> None:
        """Set the name."""
        self._live().name = as_text(name)[: c.MAX_OBJECT_NAME - 1]

    @property
    def name(self) -> str:
        """The name."""
        return self.Get_name()

    @name.setter
    def name(self, value: str) -> None:
        self.Set_name(value)

    # Codes

    def tocode(self) -> str:
        """Return the code that names this type in a buffer specification, such as "d"."""
        code = _typecode(self)
        if code is None:
            raise ValueError(f"{self.name or 'a derived datatype'} has no type code")
        return code

    @classmethod
    def fromcode(cls, code: str) -> Datatype:
        """Return the predefined type for a code such as "d" or "i4"."""
        if code not in CODES:
            raise ValueError(f"no MPI datatype has the code {code!r}")
        return CONSTANTS[CODES[code]]

    @property
    def typestr(self) -> str:
        """The kind and size as numpy writes them, such as "f8"."""
        return "" if self._state is None else datatype_codes.typestr(self._state)

    @property
    def typechar(self) -> str:
        """The letter that numpy has for the type, such as "d"."""
        return "" if self._state is None else datatype_codes.typechar(self._state)


def layout_of(datatype: Datatype) -> Layout:
    """Return the layout of a datatype argument, which must not be null."""
    return expect(datatype, Datatype)._live().layout


def _share(state: TypeState) -> Datatype:
    """Return one more handle for the program to free."""
    state.references += 1
    return Datatype._of(state)


def _count(count: int) -> int:
    if integer(count) < 0:
        raise MPIError(c.ERR_COUNT, f"a count or block length is negative: {count}")
    return integer(count)


def _counts(counts: Sequence[int]) -> list[int]:
    checked = integers(counts)
    _count(min(checked, default=0))
    return checked


def _check_comm(comm: Comm) -> None:
    if not expect(comm, Handle):
        raise MPIError(c.ERR_COMM, "the communicator is null or was freed")


def _check_datarep(datarep: str) -> None:
    if as_text(datarep) != "external32":
        raise MPIError(c.ERR_UNSUPPORTED_DATAREP, f"expected 'external32', got {datarep!r}")


def _packed_at(buf: BufSpec, writable: bool, position: int, nbytes: int) -> Region:
    everything = specs.whole(buf, writable, CONSTANTS[NAMED["PACKED"]])
    if integer(position) < 0:
        raise MPIError(c.ERR_ARG, f"the position is negative: {position}")
    if integer(position) + nbytes > everything.nbytes:
        raise MPIError(
            c.ERR_TRUNCATE,
            f"{nbytes} packed bytes at position {position} overrun a buffer of {everything.nbytes}",
        )
    return everything.part(integer(position), nbytes)


def _typecode(datatype: Datatype) -> str | None:
    """Return a type's code, or None."""
    state = expect(datatype, Datatype)._state
    return None if state is None else state.code


def _typealign(datatype: Datatype) -> int | None:
    """Return the alignment of a type that has a code or is a predefined pair, or None."""
    state = expect(datatype, Datatype)._state
    if state is None or (state.code is None and state not in CONSTANTS):
        return None
    return state.layout.alignment


def _datatype_create(
    datatype: Datatype, combiner: str, params: dict[str, Any], free: bool = False
) -> Datatype:
    """Return the committed type that `decode` described; `free` frees the types it is made of."""
    try:
        made: Datatype = getattr(datatype, f"Create_{combiner.lower()}")(**params)
    finally:
        for part in params.get("datatypes", [datatype]) if free else ():
            part.free()
    return made.Commit()


def _datatype_decode(
    datatype: Datatype, mark: bool = False
) -> tuple[Datatype, str, dict[str, Any]]:
    """Do as `decode` does; with `mark`, the types returned need not be freed."""
    return datatype._decode(Datatype._of if mark else _share)
