"""Byte-swapped arrays, for memory and files that have no byte order of their own to convert to."""

from __future__ import annotations

import sys
from typing import Any

from .._data import arrays


def is_swapped(obj: Any) -> bool:
    """Return whether `obj` is an array in the other byte order."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(obj, numpy.ndarray) and arrays.is_swapped(obj.dtype)


def unswapped(spec: Any) -> Any:
    """Return a buffer specification whose bytes move as they lie in memory."""
    if isinstance(spec, list | tuple) and spec and is_swapped(spec[0]):
        return [unswapped(spec[0]), *spec[1:]]
    return spec.view(spec.dtype.newbyteorder("=")) if is_swapped(spec) else spec
