"""Layouts in the form that the compiled core copies by: `TypeMap` in `_core/c/type_map.h`."""

from __future__ import annotations

import math
from array import array

from . import packing
from .layout import Layout, Loop, Piece
from .predefined import TypeState

_MOST_LOOPS = 8
#: A run takes 16 bytes. A layout that needs more than this many is packed by numpy.
_MOST_RUNS = 1 << 22
_ENDLESS = 2**63 - 1


def type_map_of(datatype: TypeState) -> bytes:
    """Return a datatype's map. It is empty unless the core can use the type."""
    if datatype.type_map is None and datatype.committed:
        try:
            datatype.type_map = _encode(datatype) if datatype.layout.size else b""
        except OverflowError:
            datatype.type_map = b""
    return datatype.type_map or b""


def _encode(datatype: TypeState) -> bytes:
    layout = datatype.layout
    pieces, size = list(layout.pieces), layout.size
    loops: list[tuple[int, int]] = []
    while len(loops) < _MOST_LOOPS - 1 and (outer := _outer_loop(pieces, size)):
        pieces = [_without(piece, outer) for piece in pieces]
        count, stride, size = outer
        loops.insert(0, (count, stride))
    if sum(map(_count_runs, pieces)) > _MOST_RUNS:
        return b""
    runs = _runs([piece.moved(-layout.true_lb, 0) for piece in pieces], size)
    loops.append((_ENDLESS, layout.extent))
    head = [layout.size, layout.extent, layout.true_lb, layout.true_ub]
    head += [datatype.scalar << 32 | layout.element, layout.dense, len(loops), len(runs) // 16]
    loops += [(0, 0)] * (_MOST_LOOPS - len(loops))
    head += [word for loop in loops for word in loop]
    return b"".join((array("q", head), runs, array("q", (0, size))))


def _outer_loop(pieces: list[Piece], size: int) -> Loop | None:
    """Return a loop of every piece that cuts `size` packed bytes into equal parts."""
    for loop in pieces[0].loops:
        count, _, part = loop
        if count * part == size and all(
            loop in piece.loops and _packed_end(_without(piece, loop)) <= part for piece in pieces
        ):
            return loop
    return None


def _without(piece: Piece, loop: Loop) -> Piece:
    at = piece.loops.index(loop)
    loops = piece.loops[:at] + piece.loops[at + 1 :]
    return Piece(piece.offset, piece.position, piece.length, loops, piece.table)


def _packed_end(piece: Piece) -> int:
    end = piece.position + piece.length + sum((count - 1) * step for count, _, step in piece.loops)
    return end if piece.table is None else end + int(piece.table[1].max())


def _count_runs(piece: Piece) -> int:
    rows = 1 if piece.table is None else len(piece.table[0])
    return rows * math.prod(count for count, _, _ in piece.loops)


def _runs(pieces: list[Piece], size: int) -> bytes:
    """Return the offset and the packed position of each run, in packed order."""
    if len(pieces) == _count_runs(pieces[0]) == 1:
        return array("q", (pieces[0].offset, 0)).tobytes()
    import numpy as np  # here, to keep start-up short

    table = Layout()
    table.pieces, table.size = tuple(pieces), size
    offsets, lengths = packing.runs(table)
    return np.column_stack((offsets, np.cumsum(lengths) - lengths)).tobytes()
