"""File views: which bytes of a file a rank sees, as one stream of data."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._base.constants import ERR_ARG, ERR_IO, ERR_TYPE
from .._base.errors import MPIError
from .._data import packing as moving
from .._data.predefined import TypeState
from .representations import Representation

if TYPE_CHECKING:
    from numpy.typing import NDArray

    #: The offsets in the file of some runs of bytes, and their lengths.
    RunTable = tuple[NDArray[Any], NDArray[Any]]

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
        self.extent = representation.extent(filetype)
        layout = filetype.layout
        if not 0 <= disp <= LARGEST_OFFSET:
            raise MPIError(ERR_ARG, f"{disp} is not a displacement in a file")
        if not self.unit or self.tile % self.unit:
            detail = f"a filetype of {self.tile} bytes is not made of etypes of {self.unit}"
            raise MPIError(ERR_ARG, detail)
        if self.tile and (layout.true_lb < 0 or self.extent <= 0):
            raise MPIError(ERR_TYPE, "a filetype needs a positive extent, and no negative offset")
        self.has_gaps = bool(self.tile) and not layout.contiguous
        if self.has_gaps:
            stored, native = representation.scale(filetype)
            offsets, lengths = (part // native * stored for part in moving.runs(layout))
            if (offsets[1:] < offsets[:-1]).any():
                raise MPIError(ERR_IO, "the displacements of a filetype must not decrease")
            #: The runs of one filetype: where each is, how long, and the position after it.
            self.offsets, self.lengths, self.ends = offsets, lengths, lengths.cumsum()
            #: Whether each filetype ends before the next begins.
            self.tiles_ascend = int(offsets[-1] + lengths[-1] - offsets[0]) <= self.extent

    @cached_property
    def regularity(self) -> tuple[int, int]:
        """The length of a filetype's runs, and then their distance; 0 for what varies."""
        offsets, lengths = self.offsets, self.lengths
        if (lengths != lengths[0]).any():
            return 0, 0
        stride = int(offsets[1] - offsets[0]) if len(offsets) > 1 else self.extent
        return int(lengths[0]), 0 if (offsets[1:] - offsets[:-1] != stride).any() else stride

    @cached_property
    def _runs_ascend(self) -> bool:
        return bool((self.offsets[1:] >= (self.offsets + self.lengths)[:-1]).all())

    def ascends(self, position: int, nbytes: int) -> bool:
        """Return whether each run of a stretch of a view with gaps ends before the next begins."""
        in_one_tile = position % self.tile + nbytes <= self.tile
        return self._runs_ascend and (self.tiles_ascend or in_one_tile)

    def locate(self, position: int) -> tuple[int, int]:
        """Return the number of the run that holds a position, and how far into it that is."""
        tiles, rest = divmod(position, self.tile)
        run = int(self.ends.searchsorted(rest, "right"))
        return tiles * len(self.ends) + run, rest - int(self.ends[run] - self.lengths[run])

    def offset_of(self, position: int) -> int:
        """Return where in the file a position is."""
        if not self.has_gaps:
            return self.disp + position
        number, into = self.locate(position)
        tiles, run = divmod(number, len(self.ends))
        return self.disp + tiles * self.extent + int(self.offsets[run]) + into

    def position_at(self, offset: int) -> int:
        """Return the position of the first whole etype that is not before `offset` in the file."""
        if not self.tile:
            return 0
        tiles = max(offset - self.disp, 0) // self.extent + 1
        positions = range(0, tiles * self.tile, self.unit)
        return bisect_left(positions, offset, key=self.offset_of) * self.unit

    def runs(self, position: int, nbytes: int) -> Iterator[RunTable]:
        """Yield, some thousands at a time, the runs of a stretch of a view that has gaps."""
        import numpy as np  # here, to keep start-up short

        (first, skipped), (last, into) = self.locate(position), self.locate(position + nbytes - 1)
        for start in range(first, last + 1, _RUNS_AT_ONCE):
            stop = min(start + _RUNS_AT_ONCE, last + 1)
            tiles, runs = np.divmod(np.arange(start, stop), len(self.ends))
            offsets = self.disp + tiles * self.extent + self.offsets[runs]
            lengths = self.lengths[runs]
            if stop > last:
                lengths[-1] = into + 1
            if start == first:
                offsets[0] += skipped
                lengths[0] -= skipped
            yield offsets, lengths
