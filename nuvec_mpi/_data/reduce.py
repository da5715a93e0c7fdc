"""Reductions on packed bytes."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from .._base.constants import ERR_OP
from .._base.errors import MPIError
from .atoms import Atom, element_name
from .memory import allocate
from .predefined import TypeState
from .region import Region, over

Combine = Callable[[memoryview, memoryview, memoryview], None]
Function = Callable[[memoryview, memoryview, TypeState], object]

NAMES = (
    *("MAX", "MIN", "SUM", "PROD", "LAND", "BAND", "LOR", "BOR", "LXOR", "BXOR"),
    *("MAXLOC", "MINLOC", "REPLACE", "NO_OP"),
)
USER_DEFINED = len(NAMES) + 1

# Each operation's ufunc, and the kinds of atom that it is defined for.
_UFUNCS = {
    "MAX": ("maximum", "biufESUMm"),
    "MIN": ("minimum", "biufESUMm"),
    "SUM": ("add", "iufcESm"),
    "PROD": ("multiply", "biufcES"),
    "LAND": ("logical_and", "bliufES"),
    "LOR": ("logical_or", "bliufES"),
    "LXOR": ("logical_xor", "bliufES"),
    "BAND": ("bitwise_and", "biuSV"),
    "BOR": ("bitwise_or", "biuSV"),
    "BXOR": ("bitwise_xor", "biuSV"),
}


def reduction_name(code: int) -> str:
    """Return the name that reports give to the code of a reduction."""
    return NAMES[code - 1] if 1 <= code <= len(NAMES) else "a user-defined operation"


class Reduction:
    """An operation: a predefined one by its code, or a program's `function(in, inout, type)`."""

    __slots__ = ("_function", "code", "commutative", "name")

    def __init__(self, code: int, commutative: bool, function: Function | None = None) -> None:
        self.code = code
        self.name = reduction_name(code)
        self.commutative = commutative
        self._function = function

    def bind(self, region: Region) -> Combine:
        """Return `f(left, right, out)` for packed items of a region's type.

        `out` may be one of the inputs. Raises ERR_OP if the operation does not suit the type.
        """
        if self._function is not None:
            return _user_defined(self._function, region.datatype)
        return _predefined(self.name, region.datatype)


class OpHandle:
    """A base of `Op`, by which the layers below know one."""

    __slots__ = ()

    def _reduction(self) -> Reduction:
        raise NotImplementedError


def reduction_of(op: object) -> Reduction:
    """Return what an `op` argument does to buffers."""
    if not isinstance(op, OpHandle):
        raise TypeError(f"expected Op, got {type(op).__name__}")
    return op._reduction()


@lru_cache(maxsize=256)
def _predefined(name: str, datatype: TypeState) -> Combine:
    layout, atom = datatype.layout, datatype.layout.atom
    combine: Combine | None = None
    if name == "REPLACE" or not layout.size:
        combine = _take_right
    elif name == "NO_OP":
        combine = _take_left
    elif name not in _UFUNCS:
        if layout.pair and all(part.kind in "iuf" for part in layout.pair):
            combine = _locate(name == "MAXLOC", *layout.pair)
    elif atom and atom.kind in "SU" and layout.elements > 1:
        raise MPIError(ERR_OP, f"{name} is not defined for strings")
    elif atom and atom.kind in _UFUNCS[name][1]:
        combine = _elementwise(_UFUNCS[name][0], atom)
    if combine is None:
        what = datatype.name or (element_name(atom.code) if atom else "items of mixed types")
        raise MPIError(ERR_OP, f"{name} is not defined for {what}")
    return combine


def _take_left(left: memoryview, right: memoryview, out: memoryview) -> None:
    out[:] = left


def _take_right(left: memoryview, right: memoryview, out: memoryview) -> None:
    out[:] = right


def _elementwise(name: str, atom: Atom) -> Combine | None:
    import numpy as np  # here, to keep start-up short

    ufunc, view = getattr(np, name), np.frombuffer
    if atom.kind == "E":
        return _widened(ufunc, _from_bfloat16, _to_bfloat16)
    if atom.dtype == "c4":
        return _widened(
            ufunc,
            lambda data: view(data, "f2").astype("f4").view("c8"),
            lambda values: values.view("f4").astype("f2"),
        )
    try:
        dtype = np.dtype(atom.dtype)
    except TypeError:  # numpy has no number this wide
        return None

    def combine(left: memoryview, right: memoryview, out: memoryview) -> None:
        ufunc(view(left, dtype), view(right, dtype), out=view(out, dtype))

    return _quiet(combine) if atom.kind in "fc" else combine


def _quiet(combine: Combine) -> Combine:
    """Keep an overflow from warning, or raising under np.seterr, on the rank that does the sum."""
    import numpy as np  # here, to keep start-up short

    if not np.__version__.startswith("1."):
        return np.errstate(all="ignore")(combine)  # faster, but not thread-safe before numpy 2

    def quietly(left: memoryview, right: memoryview, out: memoryview) -> None:
        with np.errstate(all="ignore"):
            combine(left, right, out)

    return quietly


def _widened(ufunc: Any, load: Callable[[memoryview], Any], store: Callable[[Any], Any]) -> Combine:
    """Combine numbers that numpy lacks in a wider type, and round the result."""

    def combine(left: memoryview, right: memoryview, out: memoryview) -> None:
        values = load(left)
        out[:] = store(ufunc(values, load(right), out=values)).view("u1")

    return _quiet(combine)


def _from_bfloat16(data: memoryview) -> Any:
    import numpy as np  # here, to keep start-up short

    return (np.frombuffer(data, "u2").astype("u4") << 16).view("f4")


def _to_bfloat16(values: Any) -> Any:
    bits = values.view("u4")
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # to nearest, and ties to even
    rounded[values != values] = 0x7FC0
    return rounded.astype("u2")


def _locate(greatest: bool, value: Atom, location: Atom) -> Combine:
    import numpy as np  # here, to keep start-up short

    pair = np.dtype([("value", value.dtype), ("location", location.dtype)])
    beats = np.greater if greatest else np.less

    def combine(left: memoryview, right: memoryview, out: memoryview) -> None:
        a, b = np.frombuffer(left, pair), np.frombuffer(right, pair)
        tie = (b["value"] == a["value"]) & (b["location"] < a["location"])
        np.frombuffer(out, pair)[:] = np.where(beats(b["value"], a["value"]) | tie, b, a)

    return combine


def _user_defined(function: Function, datatype: TypeState) -> Combine:
    """The program's function sees aligned copies, laid out as the datatype says."""
    layout = datatype.layout

    def combine(left: memoryview, right: memoryview, out: memoryview) -> None:
        if not left:
            return
        count = len(left) // layout.size
        low, high = layout.span(count)
        origin, length = -min(low, 0), max(count * layout.extent, 0)
        operands = []
        for packed in (left, right):
            memory = allocate(origin + max(high, length))
            region = over(memory, origin, count, datatype)
            region.unpack(packed)
            operands.append(memory[origin : origin + length])
        function(operands[0], operands[1], datatype)
        out[:] = region.pack()

    return combine
