"""A served window as its target sees it: the memory, and what other ranks do to it."""

from __future__ import annotations

import pickle
from bisect import bisect_right, insort
from functools import lru_cache

from .._data import packing as moving
from .._data.memory import at_address
from .._data.predefined import NAMED, TypeState, anonymous
from .._data.reduce import Reduction
from .._data.region import Region, over
from .channel import Data, RequestChannel
from .window import not_attached

#: Where an access goes: the offset in bytes, the count, and what `describe` says of the type.
Place = tuple[int, int, "str | bytes"]

_NAMES = {datatype: name for name, datatype in NAMED.items()}


@lru_cache(maxsize=64)
def describe(datatype: TypeState) -> str | bytes:
    """Return what another rank needs to rebuild a datatype."""
    return _NAMES.get(datatype) or pickle.dumps(datatype.layout)


@lru_cache(maxsize=64)
def _rebuild(description: str | bytes) -> TypeState:
    if isinstance(description, str):
        return NAMED[description]
    return anonymous(pickle.loads(description))


class Target:
    """Serves accesses to this rank's memory. The engine's lock makes each of them atomic.

    Origins have checked everything, but for the addresses in a dynamic window.
    """

    def __init__(self, channel: RequestChannel, memory: memoryview | None) -> None:
        """`memory` is None in a dynamic window."""
        self._channel = channel
        self._memory = memory
        self._attached: dict[int, memoryview] = {}
        self._addresses: list[int] = []
        channel.handlers.update(
            put=self._on_put, get=self._on_get, combine=self._on_combine, swap=self._on_swap
        )
        channel.handlers["flush"] = lambda rank, data, ticket: channel.answer(rank, ticket)

    def free(self) -> None:
        """Let go of the memory."""
        self._memory = None
        self._attached.clear()

    # Dynamic windows

    def attach(self, address: int, memory: memoryview) -> bool:
        """Attach memory unless it overlaps some other. Return whether that was done."""
        with self._channel.engine.lock:
            if self._attached_below(address + len(memory) - 1)[1] > address:
                return False
            self._attached[address] = memory
            insort(self._addresses, address)
            return True

    def detach(self, address: int) -> bool:
        """Detach the memory that starts at an address. Return whether there was any."""
        with self._channel.engine.lock:
            if (memory := self._attached.pop(address, None)) is not None:
                self._addresses.remove(address)
        return memory is not None

    def _attached_below(self, address: int) -> tuple[int, int]:
        """Return the bounds of the last attached memory that starts at or before an address."""
        place = bisect_right(self._addresses, address)
        if not place:
            return 0, 0
        start = self._addresses[place - 1]
        return start, start + len(self._attached[start])

    def _is_attached(self, start: int, end: int) -> bool:
        while start < end:
            reach = self._attached_below(start)[1]
            if reach <= max(start, 0):
                return False
            start = reach
        return True

    # Accesses

    def _region(self, place: Place) -> Region | None:
        offset, count, datatype = place[0], place[1], _rebuild(place[2])
        if self._memory is not None:
            return over(self._memory, offset, count, datatype)
        low, high = datatype.layout.span(count)
        start, end = self._attached_below(offset + low)
        if end and offset + high <= end:
            return over(self._attached[start], offset - start, count, datatype)
        # One datatype may reach into several attached pieces.
        starts, lengths = (part.tolist() for part in moving.runs(datatype.layout, count))
        for start, length in zip(starts, lengths, strict=True):
            if not self._is_attached(offset + start, offset + start + length):
                return None
        return over(at_address(offset + low, high - low), -low, count, datatype)

    def _reach(self, rank: int, ticket: int, place: Place) -> Region | None:
        """Return the memory of an access, or refuse the access."""
        region = self._region(place)
        if region is None:
            refusal = not_attached(self._channel.rank, (place[0], place[1], _rebuild(place[2])))
            self._channel.answer(rank, ticket, refusal=refusal)
        return region

    def landing(self, place: Place) -> memoryview | None:
        """Return where the long data of a put may go directly."""
        region = self._region(place)
        return region.view if region else None

    def _on_put(self, rank: int, data: Data, ticket: int, place: Place) -> None:
        if region := self._reach(rank, ticket, place):
            region.unpack(data)
            self._channel.answer(rank, ticket)

    def _on_get(self, rank: int, data: Data, ticket: int, place: Place) -> None:
        if region := self._reach(rank, ticket, place):
            self._channel.answer(rank, ticket, data=region.pack())

    def _on_combine(
        self, rank: int, data: Data, ticket: int, place: Place, op: int, fetch: bool
    ) -> None:
        if region := self._reach(rank, ticket, place):
            packed = region.pack()
            before = bytes(packed) if fetch else b""
            if data:
                part = packed[: len(data)]
                Reduction(op, True).bind(region)(part, memoryview(data), part)
                if region.view is None:
                    region.unpack(part)
            self._channel.answer(rank, ticket, data=before)

    def _on_swap(self, rank: int, data: Data, ticket: int, place: Place, expected: bytes) -> None:
        if region := self._reach(rank, ticket, place):
            before = bytes(region.pack())
            if before == expected:
                region.unpack(data)
            self._channel.answer(rank, ticket, data=before)
