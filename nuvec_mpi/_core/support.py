"""What the compiled core takes from the Python around it, by these names."""

from __future__ import annotations

import os
from sys import _getframe as get_frame
from types import CodeType, FrameType
from typing import Any

from .._data import arrays
from .._data.buffers import FORMATS
from .._data.pickling import CODEC, Codec, dump, load
from .._data.predefined import CODES, TypeHandle, padded_traits
from .._data.sentinels import IN_PLACE
from .._data.type_maps import type_map_of
from .staging import place_or_map

__all__ = [
    "CODEC",
    "CODEC_OBSERVER",
    "CODEC_STANDARD",
    "CODES",
    "FORMAT_TRAITS",
    "FRAME_BACK",
    "FRAME_OFFSET",
    "IN_PLACE",
    "TypeHandle",
    "dump",
    "get_frame",
    "is_ours",
    "load",
    "place_or_map",
    "traits_of_dtype",
    "type_map_of",
]

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

#: The descriptors of attributes that are read for every call.
CODEC_STANDARD, CODEC_OBSERVER = vars(Codec)["standard"], vars(Codec)["observer"]
FRAME_BACK, FRAME_OFFSET = vars(FrameType)["f_back"], vars(FrameType)["f_lasti"]

#: By the one character of a format of the buffer protocol.
FORMAT_TRAITS = [FORMATS[code].traits if code in FORMATS else 0 for code in map(chr, range(256))]


def traits_of_dtype(dtype: Any) -> int:
    """Return the traits of an array's items, or 0 unless the core can use their bytes."""
    # A record's fields can be renamed in place, but they keep their types and offsets.
    if dtype.hasobject or arrays.is_swapped(dtype):
        return 0
    datatype = arrays.datatype_of(dtype)
    if datatype.flat_size == dtype.itemsize:
        return datatype.traits
    return padded_traits(dtype.itemsize)


def is_ours(code: CodeType) -> bool:
    """Return whether some code is this package's."""
    return code.co_filename.startswith(_PACKAGE)
