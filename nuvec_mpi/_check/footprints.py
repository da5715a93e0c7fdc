"""Exactly which bytes an operation touches, and finding the operations that share some."""

from __future__ import annotations

from _thread import RLock
from bisect import bisect_left, insort
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._data import packing
from .._data.layout import Layout
from .._data.memory import address_of
from .._data.region import Region

if TYPE_CHECKING:
    from numpy.typing import NDArray

Item = TypeVar("Item")


class _Runs:
    """Ranges of bytes, in order, as offsets from the first byte, which is at `low`."""

    def __init__(self, starts: NDArray[Any], lengths: NDArray[Any]) -> None:
        import numpy as np  # here, to keep start-up short

        order = np.argsort(starts, kind="stable")
        self.low = int(starts[order[0]])
        self.starts = starts[order] - self.low
        self.ends = np.maximum.accumulate(self.starts + lengths[order])
        self.repeats = bool((self.starts[1:] < self.ends[:-1]).any())
        #: Every run starts at a multiple of `period`, and none is longer than `width`.
        self.period, self.width = int(np.gcd.reduce(self.starts)), int(lengths.max())

    def meet(self, starts: Any, ends: Any) -> bool:
        """Return whether one of these shares a byte with one range, or one of an array of them."""
        at = self.ends.searchsorted(starts, "right").clip(max=len(self.ends) - 1)
        return bool(((self.starts[at] < ends) & (self.ends[at] > starts)).any())


class Footprint:
    """Some bytes from `low` up to `high`: those of `runs`, or else all."""

    __slots__ = ("high", "low", "runs")

    def __init__(self, low: int, high: int, runs: _Runs | None = None) -> None:
        self.low, self.high, self.runs = low, high, runs

    @property
    def repeats(self) -> bool:
        """Whether it was described with some byte in it twice."""
        return self.runs is not None and self.runs.repeats

    def overlaps(self, other: Footprint) -> bool:
        """Return whether the two have a byte in common."""
        if self.low >= other.high or other.low >= self.high:
            return False
        ours, theirs, shift = self.runs, other.runs, other.low - self.low
        if ours is None:
            return theirs is None or other.overlaps(self)
        if theirs is None:
            return ours.meet(shift, other.high - self.low)
        period = ours.period
        if period == theirs.period != 0 and ours.width <= shift % period <= period - theirs.width:
            return False  # such as two columns of a matrix
        return ours.meet(theirs.starts + shift, theirs.ends + shift)


def of_items(layout: Layout, count: int, address: int) -> Footprint:
    """Return the footprint of one or more items that are not empty."""
    low, high = layout.span(count)
    is_one_run = layout.dense and (count == 1 or layout.extent == layout.size)
    return Footprint(address + low, address + high, None if is_one_run else _runs(layout, count))


def of_first_bytes(layout: Layout, nbytes: int, address: int) -> Footprint:
    """Return the footprint of some bytes of data, which may end within an item."""
    count, rest = divmod(nbytes, layout.size)
    if not rest:
        return of_items(layout, count, address)
    starts, lengths = packing.runs(layout, count + 1)
    lengths = lengths.clip(max=nbytes - (lengths.cumsum() - lengths))
    runs = _Runs(starts[lengths > 0], lengths[lengths > 0])
    return Footprint(address + runs.low, address + runs.low + int(runs.ends[-1]), runs)


def of_region(region: Region) -> Footprint:
    """Return the addresses of a region that is not empty."""
    if region.view is not None:
        address = address_of(region.view)
        return Footprint(address, address + region.nbytes)
    (memory, offset), layout = region.place(), region.datatype.layout
    if isinstance(memory, memoryview):
        return of_items(layout, region.count, address_of(memory) + offset)
    array = memory.obj
    runs = _runs_in_array(layout, region.count, offset, array.shape, array.strides, array.itemsize)
    low = array.ctypes.data + runs.low
    return Footprint(low, low + int(runs.ends[-1]), runs)


@lru_cache(maxsize=32)
def _runs(layout: Layout, count: int) -> _Runs:
    return _Runs(*packing.runs(layout, count))


@lru_cache(maxsize=32)
def _runs_in_array(
    layout: Layout, count: int, offset: int, shape: tuple[int, ...], strides: tuple[int, ...],
    row: int,
) -> _Runs:  # fmt: skip
    """Find items in a strided array, given their offset in a plain copy of it."""
    import numpy as np  # here, to keep start-up short

    while shape and strides[-1] == row:  # a row is as many bytes as lie together
        row, shape, strides = row * shape[-1], shape[:-1], strides[:-1]
    starts, lengths = packing.runs(layout, count)
    starts, ends = starts + offset, starts + offset + lengths
    # Each run is cut into a piece for each row that it touches.
    pieces = (ends - 1) // row - starts // row + 1
    rows = np.arange(pieces.sum()) + (starts // row - pieces.cumsum() + pieces).repeat(pieces)
    lows = (starts.repeat(pieces) - rows * row).clip(min=0)
    lengths = (ends.repeat(pieces) - rows * row).clip(max=row) - lows
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        rows, at = np.divmod(rows, size)
        lows += at * stride
    return _Runs(lows, lengths)


class Index(Generic[Item]):
    """Items by their footprints. Those of like extent share a list, in the order of addresses."""

    def __init__(self) -> None:
        self._levels: dict[int, list[tuple[int, int, Footprint, Item]]] = {}
        self._lock = RLock()

    def add(self, footprint: Footprint, item: Item) -> None:
        """Add an item that isn't there yet."""
        level = (footprint.high - footprint.low).bit_length()
        with self._lock:
            insort(self._levels.setdefault(level, []), (footprint.low, id(item), footprint, item))

    def remove(self, footprint: Footprint, item: Item) -> None:
        """Remove an item, if it is there."""
        with self._lock:
            entries = self._levels.get((footprint.high - footprint.low).bit_length(), [])
            at = bisect_left(entries, (footprint.low, id(item)))
            if any(entry[3] is item for entry in entries[at : at + 1]):
                del entries[at : at + 1]

    def overlapping(self, footprint: Footprint) -> Iterator[Item]:
        """Yield the items that share a byte with a footprint."""
        for level, entries in list(self._levels.items()):
            first = bisect_left(entries, (footprint.low - (1 << level),))
            for _, _, other, item in entries[first : bisect_left(entries, (footprint.high,))]:
                if other.overlaps(footprint):
                    yield item
