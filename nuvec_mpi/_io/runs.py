"""Runs of bytes in a file, ascending and apart, and how their packed data is put in place."""

from __future__ import annotations

import marshal
from collections.abc import Sequence
from math import gcd
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.region import allocate

if TYPE_CHECKING:
    from numpy.typing import NDArray

_WORD = 8


class Runs:
    """`count` runs of `nbytes` in all, from offset `start` in the file up to `end`."""

    start: int
    end: int
    count: int
    nbytes: int

    def grain(self) -> int:
        """Return a number that divides every run's length, and its distance from `start`."""
        raise NotImplementedError

    def fill(self, span: memoryview, data: memoryview) -> None:
        """Copy the data into memory that stands for the file from `start` on, and touch no gap."""
        raise NotImplementedError

    def mark(self, flags: NDArray[Any], grain: int) -> None:
        """Set the flags of the runs. Each flag stands for `grain` bytes, from `start` on."""
        raise NotImplementedError

    def describe(self) -> tuple[Any, ...]:
        """Return the runs as values that `marshal` takes."""
        raise NotImplementedError


class Strided(Runs):
    """Runs of one length at one distance."""

    def __init__(self, start: int, length: int, count: int = 1, stride: int = 0) -> None:
        self.start, self.count, self._length, self._stride = start, count, length, stride
        self.end, self.nbytes = start + (count - 1) * stride + length, count * length

    def grain(self) -> int:
        return gcd(self._length, self._stride)

    def fill(self, span: memoryview, data: memoryview) -> None:
        run = _dtype(self._length)
        np.ndarray(self.count, run, span, 0, (self._stride,))[:] = np.frombuffer(data, run)

    def mark(self, flags: NDArray[Any], grain: int) -> None:
        shape, strides = (self.count, self._length // grain), (self._stride // grain, 1)
        np.ndarray(shape, bool, flags, 0, strides)[:] = True

    def describe(self) -> tuple[Any, ...]:
        return self.start, self._length, self.count, self._stride


class Listed(Runs):
    """Runs at any offsets from `base`, with one length or a length each."""

    def __init__(self, base: int, offsets: NDArray[Any], lengths: NDArray[Any] | int) -> None:
        self.start, self.count = base + int(offsets[0]), len(offsets)
        self._offsets, self._lengths = offsets - offsets[0], lengths
        if isinstance(lengths, int):
            last, self.nbytes = lengths, lengths * self.count
        else:
            last, self.nbytes = int(lengths[-1]), int(lengths.sum())
        self.end = base + int(offsets[-1]) + last

    def grain(self) -> int:
        bits = int(np.bitwise_or.reduce(self._offsets) | np.bitwise_or.reduce(self._lengths, None))
        return bits & -bits

    def fill(self, span: memoryview, data: memoryview) -> None:
        if isinstance(self._lengths, int):
            run = _dtype(self._lengths)
            places = np.ndarray(self._offsets[-1] + 1, run, span, 0, (1,))
            places[self._offsets] = np.frombuffer(data, run)
        else:
            word = min(self.grain(), _WORD)
            wanted = self._flags(word)
            np.frombuffer(span, _dtype(word), len(wanted))[wanted] = np.frombuffer(
                data, _dtype(word)
            )

    def mark(self, flags: NDArray[Any], grain: int) -> None:
        if isinstance(self._lengths, int):
            width, firsts = self._lengths // grain, self._offsets // grain
            run = _dtype(width)
            np.ndarray(firsts[-1] + 1, run, flags, 0, (1,))[firsts] = np.ones(width, bool).view(run)
        else:
            wanted = self._flags(grain)
            flags[: len(wanted)] |= wanted

    def _flags(self, grain: int) -> NDArray[Any]:
        steps = np.empty(2 * self.count - 1, np.int64)  # run, gap, run, ...
        steps[::2] = self._lengths
        steps[1::2] = self._offsets[1:] - (self._offsets + self._lengths)[:-1]
        is_run = np.zeros(len(steps), bool)
        is_run[::2] = True
        return is_run.repeat(steps // grain)

    def describe(self) -> tuple[Any, ...]:
        lengths = self._lengths
        return (
            self.start,
            self._offsets.tobytes(),
            lengths if isinstance(lengths, int) else lengths.tobytes(),
        )


#: Some runs, and their packed data.
Piece = tuple[Runs, memoryview]


def _dtype(nbytes: int) -> str:
    return f"u{nbytes}" if nbytes in (1, 2, 4, 8) else f"V{nbytes}"


def encode(pieces: Sequence[Piece]) -> bytes:
    """Return a message that holds some pieces."""
    if not pieces:
        return b""
    head = marshal.dumps([runs.describe() for runs, _ in pieces])
    head += bytes(-len(head) % _WORD)
    return b"".join([len(head).to_bytes(_WORD, "little"), head, *(data for _, data in pieces)])


def decode(message: memoryview) -> list[Piece]:
    """Undo `encode`."""
    pieces: list[Piece] = []
    at = _WORD + int.from_bytes(message[:_WORD], "little")
    for fields in marshal.loads(message[_WORD:at]) if message else ():
        runs: Runs
        if isinstance(fields[1], int):
            runs = Strided(*fields)
        else:
            start, offsets, lengths = fields
            lengths = lengths if isinstance(lengths, int) else np.frombuffer(lengths, np.int64)
            runs = Listed(start, np.frombuffer(offsets, np.int64), lengths)
        pieces.append((runs, message[at : at + runs.nbytes]))
        at += runs.nbytes
    return pieces


class Patch:
    """Pieces that lie near each other, or in each other's gaps."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = pieces
        self.start = min([runs.start for runs, _ in pieces])
        self.end = max([runs.end for runs, _ in pieces])
        self._grain = gcd(*[gcd(runs.grain(), runs.start - self.start) for runs, _ in pieces])
        self._flags = np.zeros((self.end - self.start) // self._grain, bool)
        for runs, _ in pieces:
            runs.mark(self._flags[(runs.start - self.start) // self._grain :], self._grain)

    def count_runs(self) -> int:
        """Return how many runs there are, once those that touch are joined."""
        return 1 + int(np.count_nonzero(self._flags[1:] != self._flags[:-1])) // 2

    def last_byte(self) -> memoryview:
        """Return the data for the byte before `end`."""
        return next(data[-1:] for runs, data in self._pieces if runs.end == self.end)

    def fill(self, span: memoryview) -> None:
        """Copy the data into memory that stands for the file from `start` on, and touch no gap."""
        for runs, data in self._pieces:
            runs.fill(span[runs.start - self.start :], data)

    def joined(self) -> list[tuple[int, memoryview]]:
        """Return the offset and the data of each run, once those that touch are joined."""
        span = allocate(self.end - self.start)
        self.fill(span)
        changes = (self._flags[1:] != self._flags[:-1]).nonzero()[0].tolist()
        edges = [0, *[(change + 1) * self._grain for change in changes], len(span)]
        return [
            (self.start + low, span[low:high])
            for low, high in zip(edges[::2], edges[1::2], strict=True)
        ]
