"""Packed copies of buffers that the core can't use where they lie."""

from __future__ import annotations

from typing import Any

from .._data.memory import allocate
from .._data.region import Mapped, Region
from .._data.specs import single


class Staging:
    """The regions of one call that the core can't walk, are byte-swapped, or overlap another."""

    __slots__ = ("_inputs", "_outputs", "_stored")

    def __init__(self) -> None:
        self._inputs: list[tuple[Region, memoryview]] = []
        self._outputs: list[tuple[Region, memoryview]] = []
        self._stored = False

    def add(self, region: Region, read: bool, written: bool) -> memoryview:
        """Return the memory that stands in for a region."""
        packed = allocate(region.nbytes)
        if read:
            self._inputs.append((region, packed))
        if written:
            self._outputs.append((region, packed))
        return packed

    def store_from(self, packed: memoryview, region: Region) -> None:
        """Have a region filled from memory that the call writes."""
        self._outputs.append((region, packed))

    def __bool__(self) -> bool:
        return bool(self._inputs or self._outputs)

    def load(self) -> None:
        """Pack what the call reads, as it is about to start."""
        self._stored = False
        for region, packed in self._inputs:
            region.pack_into(packed)

    def store(self, nbytes: int | None = None) -> None:
        """Unpack what the call has written, or its first `nbytes`; only once for each start."""
        if not self._stored:
            self._stored = True
            for region, packed in self._outputs:
                region.unpack(packed[:nbytes])


def place(spec: Any, writable: bool) -> tuple[memoryview, int, int, Staging | None]:
    """Return the bytes for any BufSpec, their element type and order, and their staging."""
    return _place(single(spec, writable), writable)


def place_or_map(spec: Any, writable: bool) -> tuple[memoryview | Mapped, int, int, Staging | None]:
    """Do the same for a core that has type maps."""
    region = single(spec, writable)
    if mapped := region.mapped():
        return mapped, region.element, region.order, None
    return _place(region, writable)


def _place(region: Region, writable: bool) -> tuple[memoryview, int, int, Staging | None]:
    if region.view is not None:
        return region.view, region.element, region.order, None
    staging = Staging()
    return staging.add(region, not writable, writable), region.element, region.order, staging
