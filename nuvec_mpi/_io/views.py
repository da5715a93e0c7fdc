"""File views: which bytes of a file a rank sees, as one stream of data."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._base.constants import ERR_ARG, ERR_IO, ERR_TYPE
from .._base.errors import MPIError
from .._data import packing as moving
from .._data.predefined import TypeState
from .representations import Representation

if TYPE_CHECKING:
    from numpy.typing import NDArray

    #: The offsets in the file of some runs of bytes, and their lengths.
    Runs = tuple[NDArray[Any], NDArray[Any]]

LARGEST_OFFSET = 2**63 - 1
_RUNS_AT_ONCE = 16384


class View:
    """A filetype, repeated from a displacement on. A position counts the bytes that it shows."""

    def __init__(
        self, disp: int, etype: TypeState, filetype: TypeState, representation: Representation
    ) -> None:
        self.disp, self.etype, self.filetype = disp, etype, filetype
        self.representation = representation
        #: The bytes of one etype, in which programs count offsets.
        self.unit = representation.size(etype)
        #: The bytes that one filetype shows, and the distance to the next.
        self.tile = representation.size(filetype)
        self._extent = representation.extent(filetype)
        layout = filetype.layout
        if not 0 <= disp <= LARGEST_OFFSET:
            raise MPIError(ERR_ARG, f"{disp} is not a displacement in a file")
        if not self.unit or self.tile % self.unit:
            detail = f"a filetype of {self.tile} bytes is not made of etypes of {self.unit}"
            raise MPIError(ERR_ARG, detail)
        if self.tile and (layout.true_lb < 0 or self._extent <= 0):
            raise MPIError(ERR_TYPE, "a filetype needs a positive extent, and no negative offset")
        self.has_gaps = bool(self.tile) and not layout.contiguous
        if self.has_gaps:
            stored, native = representation.scale(filetype)
            offsets, lengths = (part // native * stored for part in moving.runs(layout))
            if (offsets[1:] < offsets[:-1]).any():
                raise MPIError(ERR_IO, "the displacements of a filetype must not decrease")
            self._offsets, self._lengths, self._ends = offsets, lengths, lengths.cumsum()

    def _locate(self, position: int) -> tuple[int, int]:
        """Return the number of the run that holds a position, and how far into it that is."""
        tiles, rest = divmod(position, self.tile)
        run = int(self._ends.searchsorted(rest, "right"))
        return tiles * len(self._ends) + run, rest - int(self._ends[run] - self._lengths[run])

    def offset_of(self, position: int) -> int:
        """Return where in the file a position is."""
        if not self.has_gaps:
            return self.disp + position
        number, into = self._locate(position)
        tiles, run = divmod(number, len(self._ends))
        return self.disp + tiles * self._extent + int(self._offsets[run]) + into

    def position_at(self, offset: int) -> int:
        """Return the position of the first whole etype that is not before `offset` in the file."""
        if not self.tile:
            return 0
        tiles = max(offset - self.disp, 0) // self._extent + 1
        positions = range(0, tiles * self.tile, self.unit)
        return bisect_left(positions, offset, key=self.offset_of) * self.unit

    def runs(self, position: int, nbytes: int) -> Iterator[Runs]:
        """Yield, some thousands at a time, the runs of a stretch of a view that has gaps."""
        import numpy as np  # here, to keep start-up short

        (first, skipped), (last, into) = self._locate(position), self._locate(position + nbytes - 1)
        for start in range(first, last + 1, _RUNS_AT_ONCE):
            stop = min(start + _RUNS_AT_ONCE, last + 1)
            tiles, runs = np.divmod(np.arange(start, stop), len(self._ends))
            offsets = self.disp + tiles * self._extent + self._offsets[runs]
            lengths = self._lengths[runs]
            if stop > last:
                lengths[-1] = into + 1
            if start == first:
                offsets[0] += skipped
                lengths[0] -= skipped
            yield offsets, lengths
