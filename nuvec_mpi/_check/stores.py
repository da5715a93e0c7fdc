"""Finds a target's own stores to bytes that other ranks access within the same active epoch.

The target copies its memory as the epoch opens and before it closes. Bytes that were only read must
be the same in both. Those of a `Put` must have been the same just before it, and may since have
become only what it has put.
"""

from __future__ import annotations

from .._data import packing
from .._data.layout import Layout
from .._data.predefined import BYTE
from .._data.region import Region
from .._rma.window import Aim, Window

#: A larger part of a window is too slow to copy for every epoch.
_LARGEST = 4 << 20


def is_watched(window: Window, rank: int) -> bool:
    """Return whether a rank's stores are looked for."""
    return not window.is_dynamic and window.sizes[rank] <= _LARGEST


def snapshot(window: Window) -> bytes | None:
    """Return a copy of this rank's memory, if that is watched."""
    return bytes(window.memory) if is_watched(window, window.rank) else None


class Witness:
    """What a `Get` or a `Put` tells its target about the bytes that it has accessed."""

    def __init__(self, layout: Layout, count: int, offset: int) -> None:
        self._layout, self._count, self._offset = layout, count, offset
        self._found = bytearray()
        self._put = b""

    def precede_put(self, window: Window, rank: int, aim: Aim, data: Region) -> None:
        """Fetch what a `Put` is about to overwrite. That has arrived when the epoch ends."""
        self._put, self._found = bytes(data.pack()), bytearray(data.nbytes)
        window.admit(rank)
        window._get(rank, aim, Region(memoryview(self._found), data.nbytes, BYTE))

    def shows_store(self, opening: bytes, closing: bytes) -> bool:
        """Return whether the target has stored to these bytes, given its two copies."""
        old, new = self._pack(opening), self._pack(closing)
        if not self._put:
            return old != new
        if self._found != old:
            return True
        # A Put may be half done as the copy is made.
        return new not in (old, self._put) and not all(
            byte in pair for byte, *pair in zip(new, old, self._put, strict=True)
        )

    def _pack(self, memory: bytes) -> bytes:
        packed = bytearray(self._count * self._layout.size)
        view = memoryview(memory)
        packing.gather(self._layout, self._count, view, self._offset, memoryview(packed))
        return bytes(packed)
