"""The state behind a datatype handle, and that of each predefined datatype."""

from __future__ import annotations

from typing import Any

from .._base.constants import COMBINER_NAMED
from .atoms import LONG, LONG_DOUBLE, POINTER, X87, atom
from .layout import Layout, struct

_LARGEST_UNIT = 1 << 24
_SCALAR_NAMES = "i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16 b1 V1"  # in the order of `c/reduce.c`
_SCALARS = {name: code for code, name in enumerate(_SCALAR_NAMES.split(), 1)}
_PADDED = 31  # in place of such a code


class TypeState:
    """A layout, with how it was made and what the program has called it."""

    __slots__ = (
        "__weakref__",
        "attributes",
        "base",
        "code",
        "combiner",
        "committed",
        "flat_size",
        "layout",
        "name",
        "parameters",
        "references",
        "traits",
        "type_map",
    )

    def __init__(
        self,
        layout: Layout,
        combiner: int = COMBINER_NAMED,
        base: TypeState | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        self.layout = layout
        self.combiner = combiner
        self.base = base
        self.parameters = parameters or {}  # the constructor's arguments, by name
        self.name = ""
        self.code: str | None = None  # what `Datatype.tocode` returns
        self.committed = False
        self.flat_size = 0  # the size, once committed, if items need no packing
        self.traits = 0  # for such a type: its size, `scalar` code and element type, as one number
        self.type_map: bytes | None = None  # see `type_maps.py`, which makes it on first use
        self.references = 1  # handles that the program has yet to free
        self.attributes: Any = None

    def commit(self) -> TypeState:
        """Make the type usable in messages, and return it."""
        self.committed = True
        self.flat_size = self.layout.size if self.layout.contiguous else 0
        if 0 < self.flat_size < _LARGEST_UNIT:
            self.traits = self.flat_size << 37 | self.scalar << 32 | self.layout.element
        return self

    @property
    def scalar(self) -> int:
        """The code of the numbers that it is made of, if the compiled core can reduce them."""
        atom = self.layout.atom
        return _SCALARS.get(f"{atom.kind}{atom.size}", 0) if atom else 0


def padded_traits(size: int) -> int:
    """Return the traits of an array's records that have gaps, and so need a datatype."""
    return size << 37 | _PADDED << 32 if 0 < size < _LARGEST_UNIT else 0


class TypeHandle:
    """A base of `Datatype`, by which this layer knows one."""

    __slots__ = ()
    _state: TypeState | None


def anonymous(layout: Layout) -> TypeState:
    """Return a committed type for a layout, such as one that another rank has sent."""
    return TypeState(layout).commit()


NAMED: dict[str, TypeState] = {}


def _define(name: str, layout: Layout, code: str | None = None) -> TypeState:
    state = NAMED[name] = anonymous(layout)
    state.name, state.code = f"MPI_{name}", code
    return state


# Name, kind, size, code, and the size in external32 where that differs.
_EXTENDED = 16 if X87 else LONG_DOUBLE
_BASIC: list[tuple[Any, ...]] = [
    ("PACKED", "V", 1, "B"),
    ("BYTE", "V", 1, "B"),
    ("AINT", "i", POINTER, "p", 8),
    ("OFFSET", "i", 8, "p" if POINTER == 8 else "q"),
    ("COUNT", "i", 8, "p" if POINTER == 8 else "q"),
    ("CHAR", "S", 1, "c"),
    ("WCHAR", "U", 4, "U", 2),
    ("SIGNED_CHAR", "i", 1, "b"),
    ("SHORT", "i", 2, "h"),
    ("INT", "i", 4, "i"),
    ("LONG", "i", LONG, "l", 4),
    ("LONG_LONG", "i", 8, "q"),
    ("UNSIGNED_CHAR", "u", 1, "B"),
    ("UNSIGNED_SHORT", "u", 2, "H"),
    ("UNSIGNED", "u", 4, "I"),
    ("UNSIGNED_LONG", "u", LONG, "L", 4),
    ("UNSIGNED_LONG_LONG", "u", 8, "Q"),
    ("FLOAT", "f", 4, "f"),
    ("DOUBLE", "f", 8, "d"),
    ("LONG_DOUBLE", "f", LONG_DOUBLE, "g", _EXTENDED),
    ("C_BOOL", "b", 1, "b1"),
    *((f"INT{8 * size}_T", "i", size, f"i{size}") for size in (1, 2, 4, 8)),
    *((f"UINT{8 * size}_T", "u", size, f"u{size}") for size in (1, 2, 4, 8)),
    ("FLOAT16_T", "f", 2, "e"),
    ("BFLOAT16_T", "E", 2, None),
    ("C_FLOAT_COMPLEX", "c", 8, "F"),
    ("C_DOUBLE_COMPLEX", "c", 16, "D"),
    ("C_LONG_DOUBLE_COMPLEX", "c", 2 * LONG_DOUBLE, "G", 2 * _EXTENDED),
    ("CXX_BOOL", "b", 1, "?"),
    ("CXX_FLOAT_COMPLEX", "c", 8, "F"),
    ("CXX_DOUBLE_COMPLEX", "c", 16, "D"),
    ("CXX_LONG_DOUBLE_COMPLEX", "c", 2 * LONG_DOUBLE, "G", 2 * _EXTENDED),
    ("CHARACTER", "S", 1, "c"),
    ("LOGICAL", "l", 4, "i"),
    ("INTEGER", "i", 4, "i"),
    ("REAL", "f", 4, "f"),
    ("DOUBLE_PRECISION", "f", 8, "d"),
    ("COMPLEX", "c", 8, "F"),
    ("DOUBLE_COMPLEX", "c", 16, "D"),
    ("LOGICAL1", "l", 1, "b1"),
    *((f"LOGICAL{size}", "l", size, f"i{size}") for size in (2, 4, 8, 16)),
    *((f"INTEGER{size}", "i", size, f"i{size}") for size in (1, 2, 4, 8, 16)),
    *((f"REAL{size}", "f", size, f"f{size}") for size in (2, 4, 8, 16)),
    *((f"COMPLEX{size}", "c", size, f"c{size}") for size in (4, 8, 16, 32)),
]
for _name, _kind, _size, _code, *_external in _BASIC:
    _define(_name, Layout(atom(_kind, _size, *_external)), _code)

# The (value, int) pairs of MINLOC and MAXLOC, by the type of the value.
PAIRS: dict[TypeState, TypeState] = {}
for _name in ("SHORT", "INT", "LONG", "FLOAT", "DOUBLE", "LONG_DOUBLE"):
    _value, _index = NAMED[_name].layout, NAMED["INT"].layout
    _pair = struct((1, 1), (0, max(_value.size, _index.size)), (_value, _index))
    PAIRS[NAMED[_name]] = _define(f"{_name}_INT", _pair)

# The standard's own names for these.
NAMED["INT_INT"].name = "MPI_2INT"
NAMED["LONG_LONG"].name = "MPI_LONG_LONG_INT"

BYTE = NAMED["BYTE"]
UNSIGNED_CHAR = NAMED["UNSIGNED_CHAR"]
# The items of `bytes`, `bytearray` and the like: unsigned chars that may stand for anything.
OCTET = anonymous(Layout(atom("u", 1)._replace(code=0)))


def _table(**names: str) -> dict[str, TypeState]:
    """Return types by code, given each type's codes."""
    return {code: NAMED[name] for name, codes in names.items() for code in codes.split()}


C_CODES = _table(
    C_BOOL="? b1",
    SIGNED_CHAR="b",
    SHORT="h",
    INT="i",
    LONG="l",
    LONG_LONG="q",
    UNSIGNED_CHAR="B",
    UNSIGNED_SHORT="H",
    UNSIGNED="I",
    UNSIGNED_LONG="L",
    UNSIGNED_LONG_LONG="Q",
    LONG_DOUBLE=f"g f{LONG_DOUBLE}",
    DOUBLE="d f8",
    FLOAT="f f4",
    FLOAT16_T="f2",
    C_LONG_DOUBLE_COMPLEX=f"G c{2 * LONG_DOUBLE}",
    C_DOUBLE_COMPLEX="D c16",
    C_FLOAT_COMPLEX="F c8",
    **{f"INT{8 * size}_T": f"i{size}" for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}_T": f"u{size}" for size in (1, 2, 4, 8)},
)
FORTRAN_CODES = _table(
    LOGICAL="l",
    INTEGER="i",
    REAL="r s",
    DOUBLE_PRECISION="d",
    COMPLEX="c",
    DOUBLE_COMPLEX="z",
    **{f"LOGICAL{size}": f"l{size}" for size in (1, 2, 4, 8, 16)},
    **{f"INTEGER{size}": f"i{size}" for size in (1, 2, 4, 8, 16)},
    **{f"REAL{size}": f"r{size}" for size in (2, 4, 8, 16)},
    **{f"COMPLEX{size}": f"c{size}" for size in (4, 8, 16, 32)},
)
# Every code that names a type in a buffer specification: numpy's, and the buffer protocol's.
CODES = (
    _table(
        INTEGER16="i16",
        REAL16="f16",
        COMPLEX4="E Ze c4",
        COMPLEX32="c32",
        FLOAT16_T="e",
        C_FLOAT_COMPLEX="Zf",
        C_DOUBLE_COMPLEX="Zd",
        C_LONG_DOUBLE_COMPLEX="Zg",
        AINT="p",
        UNSIGNED_LONG="P N",
        CHAR="c a S S1 s 1s",
        WCHAR="U U1 w 1w",
        UINT16_T="u 1u",
        INT64_T="M M8 m m8",
    )
    | {"n": NAMED["COUNT" if POINTER == 8 else "AINT"]}
    | C_CODES
)
