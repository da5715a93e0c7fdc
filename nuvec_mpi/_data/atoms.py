"""The basic elements that datatypes are made of."""

from __future__ import annotations

# Annotations are not postponed here: NamedTuple would compile each one, at 2 ms of start-up.
import os
import sys
from struct import calcsize

from .._base.startup import NamedTuple

_KIND_NAMES = {
    "b": "bool",
    "i": "int",
    "u": "uint",
    "f": "float",
    "c": "complex",
    "E": "bfloat",
    "U": "unicode",
    "M": "datetime",
    "m": "timedelta",
}
_TIME_UNITS = ("", "Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as")

LONG = calcsize("l")
POINTER = calcsize("P")
_MACHINE = os.uname().machine
X87 = _MACHINE in ("x86_64", "amd64", "i386", "i686")  # long double is the 80-bit format
if POINTER == 8:
    LONG_DOUBLE = 8 if (sys.platform, _MACHINE) == ("darwin", "arm64") else 16
else:
    LONG_DOUBLE = 12 if X87 else 8


class Atom(NamedTuple):
    """A basic element.

    `kind` is numpy's letter, with "V" for a byte that has no type, "E" for bfloat16 and "l" for
    a Fortran logical.
    """

    kind: str
    size: int
    external: int  # size in the external32 representation
    code: int  # for the type check between ranks; 0 matches anything
    unit: str = ""  # of a time, such as "[ns]"

    @property
    def alignment(self) -> int:
        """The multiple at which C would place it."""
        width = self.size // 2 if self.kind == "c" else self.size
        return width & -width

    @property
    def dtype(self) -> str:
        """The numpy type that holds it."""
        kind = {"V": "u", "S": "i", "U": "u", "E": "u", "l": "i"}.get(self.kind, self.kind)
        return f"{kind}{self.size}{self.unit}"


def atom(kind: str, size: int, external: int | None = None) -> Atom:
    """Return the atom of a kind and a size."""
    # Programs use characters as raw bytes, and integers as Fortran's logicals.
    checked = kind if kind != "l" else "b" if size == 1 else "i"
    code = 0 if kind in "VS" else ord(checked) << 8 | size
    return Atom(kind, size, external or size, code)


def time_atom(kind: str, unit: str, multiple: int) -> Atom:
    """Return the atom of a datetime64 or timedelta64. Times in different units do not match."""
    if unit not in _TIME_UNITS:
        return atom(kind, 8)
    code = atom(kind, 8).code | _TIME_UNITS.index(unit) << 16 | (multiple & 0x7FF) << 20
    return Atom(kind, 8, 8, code, f"[{multiple}{unit}]")


def element_name(code: int) -> str:
    """Return the name that reports give to the code of an element, such as "float64"."""
    kind, size, unit, multiple = chr(code >> 8 & 0xFF), code & 0xFF, code >> 16 & 0xF, code >> 20
    if kind not in _KIND_NAMES:
        return "bytes"
    name = _KIND_NAMES[kind] + ("" if kind in "bU" else str(8 * size))
    return f"{name}[{multiple if multiple > 1 else ''}{_TIME_UNITS[unit]}]" if unit else name
