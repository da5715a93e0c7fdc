"""Type maps: where the bytes of one item lie in memory, and which elements they hold.

A layout never lists its blocks one by one if a rule gives them. It is a few `Piece`s, each of
which numpy can copy in one call, so a vector of ten million blocks costs what one of two does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .atoms import Atom

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Integers = NDArray[Any]

Loop = tuple[int, int, int]  # count, stride in memory, stride in the packed form


class Piece:
    """Runs of `length` bytes, each at an offset in memory and a position in the packed form.

    There is a run for each step of the nested `loops`, and for each row of `table` if there is
    one. Its two arrays are added to `offset` and `position`, and the least of each is zero.
    """

    __slots__ = ("length", "loops", "offset", "position", "table")

    def __init__(
        self,
        offset: int,
        position: int,
        length: int,
        loops: tuple[Loop, ...] = (),
        table: tuple[Integers, Integers] | None = None,
    ) -> None:
        self.offset = offset
        self.position = position
        self.length = length
        self.loops = loops
        self.table = table

    def moved(self, offset: int, position: int) -> Piece:
        """Return this piece further on."""
        return Piece(
            self.offset + offset, self.position + position, self.length, self.loops, self.table
        )

    def repeated(self, count: int, stride: int, packed_stride: int) -> Piece:
        """Return `count` copies of this piece at even distances."""
        length, loops = self.length, self.loops
        if count == 1:
            return self
        if stride == packed_stride == length:
            length *= count
        elif loops and (stride, packed_stride) == (
            loops[0][0] * loops[0][1],
            loops[0][0] * loops[0][2],
        ):
            loops = ((count * loops[0][0], loops[0][1], loops[0][2]), *loops[1:])
        else:
            loops = ((count, stride, packed_stride), *loops)
        return Piece(self.offset, self.position, length, loops, self.table)

    def scattered(self, offsets: Integers, positions: Integers) -> Piece:
        """Return a copy of this piece at each of two or more places."""
        strides, packed_strides = offsets[1:] - offsets[:-1], positions[1:] - positions[:-1]
        if (strides == strides[0]).all() and (packed_strides == packed_strides[0]).all():
            first = self.moved(int(offsets[0]), int(positions[0]))
            return first.repeated(len(offsets), int(strides[0]), int(packed_strides[0]))
        if self.table is not None:
            offsets = (offsets[:, None] + self.table[0]).ravel()
            positions = (positions[:, None] + self.table[1]).ravel()
        offset, position = int(offsets.min()), int(positions.min())
        table = (offsets - offset, positions - position)
        return Piece(self.offset + offset, self.position + position, self.length, self.loops, table)


class Layout:
    """The type map of one item. It never changes once built, and it can be pickled."""

    __slots__ = (
        "alignment",
        "atom",
        "contiguous",
        "dense",
        "element",
        "elements",
        "extent",
        "external_size",
        "fields",
        "lb",
        "pair",
        "pieces",
        "size",
        "true_lb",
        "true_ub",
    )

    def __init__(self, atom: Atom | None = None) -> None:
        """Make the layout of one atom, or an empty one."""
        size = atom.size if atom else 0
        # Where the bytes are.
        self.size = self.extent = self.true_ub = size
        self.lb = self.true_lb = 0
        self.alignment = atom.alignment if atom else 1
        self.pieces: tuple[Piece, ...] = (Piece(0, 0, size),) if atom else ()
        self.dense = True  # an item is its packed form, starting at true_lb
        self.contiguous = True  # so is any number of items, starting at zero
        # What they hold: one `atom` throughout, or else `fields`, each repeated some times.
        self.atom = atom
        self.fields: tuple[tuple[Layout, int], ...] = ()
        self.pair: tuple[Atom, Atom] | None = None  # set if all is (value, index) pairs
        self.elements = 1 if atom else 0
        self.external_size = atom.external if atom else 0
        # A receive may match a prefix of its type, so only the first element can be checked.
        self.element = atom.code if atom else 0

    def span(self, count: int) -> tuple[int, int]:
        """Return the offsets of the first byte of `count` items, and of the end of the last."""
        if not count or not self.size:
            return 0, 0
        reach = (count - 1) * self.extent
        return self.true_lb + min(reach, 0), self.true_ub + max(reach, 0)

    def elements_in(self, nbytes: int) -> int | None:
        """Return how many elements fill `nbytes` packed bytes, or None if one is cut short."""
        if self.atom is not None:
            return None if nbytes % self.atom.size else nbytes // self.atom.size
        if not self.size:
            return None if nbytes else 0
        items, nbytes = divmod(nbytes, self.size)
        elements = items * self.elements
        for field, count in self.fields:
            if nbytes < count * field.size:
                rest = field.elements_in(nbytes)
                return None if rest is None else elements + rest
            nbytes -= count * field.size
            elements += count * field.elements
        return elements

    def bytes_in(self, elements: int) -> int:
        """Return the packed size of the first `elements` elements of a row of items."""
        if self.atom is not None:
            return elements * self.atom.size
        if not self.size:
            return 0
        items, elements = divmod(elements, self.elements)
        nbytes = items * self.size
        for field, count in self.fields:
            if elements < count * field.elements:
                return nbytes + field.bytes_in(elements)
            elements -= count * field.elements
            nbytes += count * field.size
        return nbytes


def repeat(item: Layout, count: int, stride: int | None = None) -> Layout:
    """Return `count` items, `stride` bytes apart or else one after another."""
    if count == 0:
        return Layout()
    stride = item.extent if stride is None else stride
    reach = (count - 1) * stride
    pieces = [piece.repeated(count, stride, item.size) for piece in item.pieces]
    return _build([(item, count)], pieces, [(item, min(reach, 0), max(reach, 0))])


def resize(item: Layout, lb: int, extent: int, shift: int = 0) -> Layout:
    """Return `item` with other bounds, and with its data `shift` bytes further on."""
    pieces = [piece.moved(shift, 0) if shift else piece for piece in item.pieces]
    return _build([(item, 1)], pieces, [(item, shift, shift)], (lb, extent))


def indexed(item: Layout, counts: Sequence[int] | int, offsets: Sequence[int], unit: int) -> Layout:
    """Return blocks of `counts` items each, at `offsets` that are in units of `unit` bytes."""
    import numpy as np  # here, to keep start-up short

    starts = np.array(offsets, np.int64) * unit
    lengths = np.broadcast_to(np.array(counts, np.int64), starts.shape)
    positions = (np.cumsum(lengths) - lengths) * item.size
    pieces: list[Piece] = []
    reaches = []
    by_length = np.argsort(lengths, kind="stable")
    for rows in np.split(by_length, np.flatnonzero(np.diff(lengths[by_length])) + 1):
        if len(rows) and lengths[rows[0]]:
            block, at = repeat(item, int(lengths[rows[0]])), starts[rows]
            pieces += _place(block, at, positions[rows])
            reaches.append((block, int(at.min()), int(at.max())))
    return _build([(item, int(lengths.sum()))], pieces, reaches)


def struct(counts: Sequence[int], offsets: Sequence[int], items: Sequence[Layout]) -> Layout:
    """Return blocks of different items at byte offsets, padded at the end as C would."""
    alike: dict[tuple[Layout, int], tuple[list[int], list[int]]] = {}
    position = 0
    for count, offset, item in zip(counts, offsets, items, strict=True):
        if count:
            starts, positions = alike.setdefault((item, count), ([], []))
            starts.append(offset)
            positions.append(position)
            position += count * item.size
    pieces: list[Piece] = []
    reaches = []
    for (item, count), (starts, positions) in alike.items():
        block = item if count == 1 else repeat(item, count)
        pieces += _place(block, starts, positions)
        reaches.append((block, min(starts), max(starts)))
    layout = _build(list(zip(items, counts, strict=True)), pieces, reaches, padded=True)
    if layout.elements == len(items) == 2:
        value, location = items[0].atom, items[-1].atom
        if value and location and tuple(counts) == (1, 1):
            layout.pair = value, location
    return layout


def _place(
    block: Layout, offsets: Sequence[int] | Integers, positions: Sequence[int] | Integers
) -> list[Piece]:
    """Return the pieces of a copy of `block` at each offset."""
    if len(offsets) <= 2:
        offset, position = int(offsets[0]), int(positions[0])
        loop = len(offsets), int(offsets[-1]) - offset, int(positions[-1]) - position
        return [piece.moved(offset, position).repeated(*loop) for piece in block.pieces]
    import numpy as np  # here, to keep start-up short

    table = np.asarray(offsets, np.int64), np.asarray(positions, np.int64)
    return [piece.scattered(*table) for piece in block.pieces]


def _build(
    fields: list[tuple[Layout, int]],
    pieces: list[Piece],
    reaches: list[tuple[Layout, int, int]],
    bounds: tuple[int, int] | None = None,
    padded: bool = False,
) -> Layout:
    """Make a layout from its signature, its pieces, and each part's least and greatest offset."""
    new = Layout()
    fields = [(item, count) for item, count in fields if count and item.size]
    if fields:
        first = fields[0][0]
        new.element, new.atom, new.pair = first.element, first.atom, first.pair
        for item, count in fields:
            new.size += item.size * count
            new.elements += item.elements * count
            new.external_size += item.external_size * count
            new.alignment = max(new.alignment, item.alignment)
            if item.atom != first.atom:
                new.atom = None
            if item.pair != first.pair:
                new.pair = None
        if new.atom is None:
            new.fields = tuple(fields)
        new.true_lb = min(item.true_lb + low for item, low, _ in reaches if item.size)
        new.true_ub = max(item.true_ub + high for item, _, high in reaches if item.size)
    if bounds is not None:
        new.lb, new.extent = bounds
    elif reaches := [reach for reach in reaches if reach[0].size or reach[0].extent]:
        new.lb = min(item.lb + low for item, low, _ in reaches)
        new.extent = max(item.lb + item.extent + high for item, _, high in reaches) - new.lb
        if padded:
            new.extent += -new.extent % new.alignment
    new.dense = all(_in_place(piece, new.true_lb) for piece in pieces)
    new.contiguous = new.dense and new.true_lb == 0 and new.extent == new.size
    new.pieces = (Piece(new.true_lb, 0, new.size),) if new.dense and pieces else tuple(pieces)
    return new


def _in_place(piece: Piece, start: int) -> bool:
    """Tell whether every run lies as far from `start` as it does from the packed form's start."""
    return (
        piece.offset - piece.position == start
        and all(stride == packed_stride for _, stride, packed_stride in piece.loops)
        and (piece.table is None or bool((piece.table[0] == piece.table[1]).all()))
    )
