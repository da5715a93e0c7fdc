"""A window as its target sees it: the memory, and what other ranks do to it."""

from __future__ import annotations

import pickle
from bisect import bisect_right, insort
from functools import lru_cache
from typing import Any

from .._base.constants import ERR_BASE, ERR_RMA_ATTACH, ERR_RMA_FLAVOR, WIN_FLAVOR_DYNAMIC
from .._data import packing as moving
from .._data.memory import address_of, at_address
from .._data.predefined import NAMED, TypeState, anonymous
from .._data.reduce import Reduction
from .._data.region import Region, over
from .._engine.context import Context
from .channel import Data, RequestChannel

#: Where an access goes: the offset in bytes, the count, and what `describe` says of the type.
Place = tuple[int, int, "str | bytes"]

NO_MEMORY = memoryview(bytearray())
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


class Target(RequestChannel):
    """Serves accesses to this rank's memory. The engine's lock makes each of them atomic.

    Origins have checked everything, but for the addresses in a dynamic window.
    """

    def __init__(self, parent: Context, context_id: int, flavor: int) -> None:
        super().__init__(parent, context_id, "window")
        self.flavor = flavor
        self.memory = NO_MEMORY
        self._attached: dict[int, memoryview] = {}
        self._addresses: list[int] = []
        self.handlers.update(
            put=self._on_put, get=self._on_get, combine=self._on_combine, swap=self._on_swap
        )
        self.handlers["flush"] = lambda rank, data, ticket: self.answer(rank, ticket)

    def free(self) -> None:
        super().free()
        self.memory = NO_MEMORY
        self._attached.clear()

    # Dynamic windows

    def attach(self, memory: memoryview) -> None:
        """Let other ranks access more memory, by its addresses."""
        address = self._address_in_dynamic(memory)
        if not memory:
            return
        with self.engine.lock:
            overlaps = self._attached_below(address + len(memory) - 1)[1] > address
            if not overlaps:
                self._attached[address] = memory
                insort(self._addresses, address)
        if overlaps:
            raise self.refuse(ERR_RMA_ATTACH, "this memory overlaps some that is attached already")

    def detach(self, memory: memoryview) -> None:
        """Undo `attach`."""
        address = self._address_in_dynamic(memory)
        if address in self._attached:
            with self.engine.lock:
                del self._attached[address]
                self._addresses.remove(address)
        elif memory:
            raise self.refuse(ERR_BASE, "this memory is not attached to the window")

    def _address_in_dynamic(self, memory: memoryview) -> int:
        if self.flavor != WIN_FLAVOR_DYNAMIC:
            raise self.refuse(ERR_RMA_FLAVOR, "this call needs a window from Create_dynamic")
        return address_of(memory)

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
        if self.flavor != WIN_FLAVOR_DYNAMIC:
            return over(self.memory, offset, count, datatype)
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
            low, high = (place[0] + end for end in _rebuild(place[2]).layout.span(place[1]))
            refusal = f"rank {self.rank} has not attached addresses {low:#x} to {high:#x}"
            self.answer(rank, ticket, refusal=refusal)
        return region

    def landing(self, verb: str, args: tuple[Any, ...]) -> memoryview | None:
        if verb == "put" and (region := self._region(args[1])):
            return region.view
        return super().landing(verb, args)

    def _on_put(self, rank: int, data: Data, ticket: int, place: Place) -> None:
        if region := self._reach(rank, ticket, place):
            region.unpack(data)
            self.answer(rank, ticket)

    def _on_get(self, rank: int, data: Data, ticket: int, place: Place) -> None:
        if region := self._reach(rank, ticket, place):
            self.answer(rank, ticket, data=region.pack())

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
            self.answer(rank, ticket, data=before)

    def _on_swap(self, rank: int, data: Data, ticket: int, place: Place, expected: bytes) -> None:
        if region := self._reach(rank, ticket, place):
            before = bytes(region.pack())
            if before == expected:
                region.unpack(data)
            self.answer(rank, ticket, data=before)
