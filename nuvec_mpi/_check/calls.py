"""One call of the program, as its check sees it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .._data import specs
from .._data.region import Region
from .findings import Site, site_here, warn

_UNUSUAL_ARRAY = (
    "A buffer is a strided, structured, byte-swapped, time or string array, which mpi4py refuses."
)


class Call:
    """A method's name, and its arguments by theirs. A check ends by running it."""

    __slots__ = ("_function", "_site", "arguments", "name")

    def __init__(self, name: str, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        self.name, self._function, self.arguments = name, function, arguments
        self._site: Site | None = None

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    @property
    def site(self) -> Site:
        """Where the program has made it."""
        self._site = self._site or site_here(self.name)
        return self._site

    def run(self, **replaced: Any) -> Any:
        """Make the call, with some arguments replaced."""
        return self._function(**(self.arguments | replaced))

    def region(self, name: str, writable: bool, blocks: int = 1) -> Region | None:
        """Return the region of an argument, or None if the call itself is to say what is wrong."""
        try:
            region = specs.blocks(self.arguments[name], writable, blocks)
        except Exception:
            return None
        self.check_array(name)
        return region

    def check_array(self, name: str) -> None:
        """Warn if an argument is a kind of array that only we take for a buffer."""
        spec, numpy = self.arguments[name], sys.modules.get("numpy")
        array, *rest = spec if isinstance(spec, list | tuple) and spec else (spec,)
        if numpy is None or not isinstance(array, numpy.ndarray):
            return
        kind = array.dtype.kind
        is_plain = array.dtype.isnative and (
            kind in "biufc" or array.dtype.itemsize == {"S": 1, "U": 4}.get(kind)
        )
        has_type = rest and (len(rest) == 3 or hasattr(rest[-1], "Commit") or type(rest[-1]) is str)
        if not (array.flags.forc and (is_plain or has_type)):
            warn(_UNUSUAL_ARRAY, self.site)


#: Makes a call, checks it, and returns its result.
Check = Callable[[Call], Any]


def plain_rank(value: Any, size: int) -> int | None:
    """Return a rank from 0 up to `size`, or None for a special or a wrong one."""
    rank = (
        value.__index__() if hasattr(value, "__index__") and not getattr(value, "ndim", 0) else -1
    )
    return rank if 0 <= rank < size else None
