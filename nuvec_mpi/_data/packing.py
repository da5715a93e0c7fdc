"""Copying between memory and the packed form, by one numpy call for each piece of a layout."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .layout import Layout

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LONG_RUN = 256  # from here on a run is an axis of bytes, since an itemsize has a limit


def gather(layout: Layout, count: int, memory: memoryview, offset: int, packed: memoryview) -> None:
    """Pack the `count` items that start `offset` bytes into `memory`."""
    for spread, rows, tight, packed_rows in _views(layout, count, memory, offset, packed):
        tight[packed_rows] = spread[rows]


def scatter(
    layout: Layout, count: int, memory: memoryview, offset: int, packed: memoryview
) -> None:
    """Unpack `count` items to `offset` bytes into `memory`, leaving the gaps untouched."""
    for spread, rows, tight, packed_rows in _views(layout, count, memory, offset, packed):
        spread[rows] = tight[packed_rows]


def runs(layout: Layout, count: int = 1) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the offsets and lengths of the runs of `count` items, in packed order.

    Runs that follow each other in memory are joined.
    """
    import numpy as np  # here, to keep start-up short

    if not count or not layout.size:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    found = []
    for piece in layout.pieces:
        piece = piece.repeated(count, layout.extent, layout.size)
        places = np.array([[piece.offset], [piece.position]], np.int64)
        steps = [np.outer(strides, np.arange(n)) for n, *strides in piece.loops]
        for step in steps if piece.table is None else [np.array(piece.table), *steps]:
            places = (places[:, :, None] + step[:, None, :]).reshape(2, -1)
        found.append(places)
    offsets, positions = np.concatenate(found, axis=1)
    if (positions[1:] < positions[:-1]).any():
        order = np.argsort(positions, kind="stable")
        offsets, positions = offsets[order], positions[order]
    starts = np.append(True, np.diff(offsets) != np.diff(positions))
    return offsets[starts], np.diff(positions[starts], append=count * layout.size)


def _views(
    layout: Layout, count: int, memory: memoryview, offset: int, packed: memoryview
) -> Iterator[tuple[NDArray[Any], Any, NDArray[Any], Any]]:
    """Yield, for each piece, an array and an index that select it in memory, then packed."""
    for piece in layout.pieces if count else ():
        piece = piece.repeated(count, layout.extent, layout.size)
        loops, length = piece.loops, piece.length
        if length >= _LONG_RUN:
            loops, length = (*loops, (length, 1, 1)), 1
        dtype = f"u{length}" if length in (1, 2, 4, 8) else f"V{length}"
        shape, strides, packed_strides = zip(*loops, strict=True) if loops else ((), (), ())
        rows, packed_rows = piece.table or (None, None)
        yield (
            *_select(memory, offset + piece.offset, dtype, shape, strides, rows),
            *_select(packed, piece.position, dtype, shape, packed_strides, packed_rows),
        )


def _select(
    memory: memoryview,
    start: int,
    dtype: str,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    rows: NDArray[Any] | None,
) -> tuple[NDArray[Any], Any]:
    import numpy as np  # here, to keep start-up short

    if rows is None:
        return np.ndarray(shape, dtype, memory, start, strides), ...
    # A first axis that steps through memory byte by byte lets the table be used as an index.
    return np.ndarray((int(rows.max()) + 1, *shape), dtype, memory, start, (1, *strides)), rows
