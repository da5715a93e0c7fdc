"""What the compiled core takes from the Python around it, by these names."""

from __future__ import annotations

import os
from types import CodeType
from typing import Any

from .._data import arrays
from .._data.buffers import FORMATS
from .._data.pickling import CODEC, dump, load
from .._data.predefined import CODES, TypeHandle
from .._data.sentinels import IN_PLACE
from .staging import place

__all__ = [
    "CODEC",
    "CODES",
    "FORMAT_TRAITS",
    "IN_PLACE",
    "TypeHandle",
    "dump",
    "is_ours",
    "load",
    "place",
    "traits_of_dtype",
]

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

#: By the one character of a format of the buffer protocol.
FORMAT_TRAITS = [FORMATS[code].traits if code in FORMATS else 0 for code in map(chr, range(256))]


def traits_of_dtype(dtype: Any) -> int:
    """Return the traits of an array's items, or 0 unless they can be sent as they lie."""
    # A record's fields can be renamed in place, but they keep their types and offsets.
    if dtype.hasobject or arrays.is_swapped(dtype):
        return 0
    datatype = arrays.datatype_of(dtype)
    return datatype.traits if datatype.flat_size == dtype.itemsize else 0


def is_ours(code: CodeType) -> bool:
    """Return whether some code is this package's."""
    return code.co_filename.startswith(_PACKAGE)
