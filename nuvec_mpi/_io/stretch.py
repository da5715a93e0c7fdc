"""The data of one write through a view with gaps, which is handed out by its place in the file."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from .runs import Listed, Piece, Runs, Strided
from .views import View

#: Filetypes of fewer runs than this are listed many at a time.
_FEW_RUNS = 1024


class Stretch:
    """What is left of the data for a position of a view, whose runs must ascend there."""

    def __init__(self, view: View, position: int, data: memoryview) -> None:
        self._view, self._position, self.data = view, position, data
        self.end = view.offset_of(position + len(data) - 1) + 1

    @property
    def start(self) -> int:
        """The offset in the file of the first byte that is left."""
        return self._view.offset_of(self._position)

    def take(self, limit: int) -> list[Piece]:
        """Remove and return the data that lies before an offset in the file."""
        if not self.data or limit <= self.start:
            return []
        stop = self._position + len(self.data) if limit >= self.end else self._position_at(limit)
        pieces = []
        for runs in self._runs(self._position, stop):
            pieces.append((runs, self.data[: runs.nbytes]))
            self.data = self.data[runs.nbytes :]
        self._position = stop
        return pieces

    def _position_at(self, offset: int) -> int:
        """Return the first position that is not before an offset, which is inside the stretch."""
        view = self._view
        tiles = self._position // view.tile
        if view.tiles_ascend:
            tiles = (offset - view.disp - int(view.offsets[0])) // view.extent
        offset -= view.disp + tiles * view.extent
        run = int(view.offsets.searchsorted(offset, "right")) - 1
        beyond = max(int(view.offsets[run] + view.lengths[run]) - offset, 0)
        return tiles * view.tile + int(view.ends[run]) - beyond

    def _runs(self, position: int, stop: int) -> list[Runs]:
        view = self._view
        (first, skipped), (last, into) = view.locate(position), view.locate(stop)
        if first == last:
            return [Strided(view.offset_of(position), stop - position)]
        found: list[Runs] = []
        if skipped:
            length = int(view.lengths[first % len(view.lengths)])
            found.append(Strided(view.offset_of(position), length - skipped))
            first += 1
        if first < last:
            found += self._whole_runs(first, last)
        if into:
            found.append(Strided(view.offset_of(stop - into), into))
        return found

    def _whole_runs(self, first: int, stop: int) -> list[Runs]:
        """Return the runs with the numbers from `first` up to `stop`."""
        view, each = self._view, len(self._view.offsets)
        length, stride = view.regularity
        tiles = range(first // each, (stop - 1) // each + 1)
        base, first, stop = view.disp + tiles[0] * view.extent, first % each, stop - tiles[0] * each
        if stride and (len(tiles) == 1 or each * stride == view.extent):
            return [Strided(base + int(view.offsets[first]), length, stop - first, stride)]
        if len(tiles) == 1:
            return [Listed(base, view.offsets[first:stop], length or view.lengths[first:stop])]
        if each < _FEW_RUNS:
            offsets = (np.arange(len(tiles))[:, None] * view.extent + view.offsets).ravel()
            lengths: Any = length or np.tile(view.lengths, len(tiles))[first:stop]
            return [Listed(base, offsets[first:stop], lengths)]
        edges = [first, *range(each, stop, each), stop]
        return [
            runs
            for low, high in pairwise(edges)
            for runs in self._whole_runs(tiles[0] * each + low, tiles[0] * each + high)
        ]
