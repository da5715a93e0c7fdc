"""Making a window with all ranks: finding its memory, and choosing how it is accessed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import accumulate
from mmap import PAGESIZE

from .._base import constants as c
from .._base.errors import MPIError
from .._base.startup import NamedTuple
from .._bootstrap import shm
from .._collectives.internal import mismatch, share
from .._core import active
from .._data.memory import address_of, allocate
from .._engine.context import Context
from .._engine.signature import WIN_CREATE
from .channel import convene
from .direct import DirectWindow
from .served import ServedWindow
from .sharing import map_together
from .window import NO_MEMORY, Part, Window

#: The kinds of window whose memory is the program's own.
_PRIVATE = (c.WIN_FLAVOR_CREATE, c.WIN_FLAVOR_DYNAMIC)
#: Parts from `Allocate` share no cache line, nor a pair of them.
_ALIGNMENT = 128
#: A rank that finds these bytes in another process knows that it has the right one.
_TOKEN = bytearray(os.urandom(16))


class _Offer(NamedTuple):
    """A rank's consent to a direct window, and how to reach its memory if that is private."""

    pid: int = 0
    address: int = 0
    token: bytes = b""
    token_address: int = 0


def create(
    parent: Context, flavor: int, memory: memoryview | int, unit: int, swapped: bool
) -> Window:
    """Make a window over given memory, or so many new bytes."""
    size, given = (memory, NO_MEMORY) if isinstance(memory, int) else (len(memory), memory)
    if size < 0:
        raise parent.raising(MPIError(c.ERR_SIZE, f"the size is negative: {size}"))
    if unit <= 0:
        raise parent.raising(MPIError(c.ERR_DISP, f"disp_unit must be positive, not {unit}"))
    on_one_host = len({peer.card.host for peer in parent.members}) == 1
    offer = _offer(parent, flavor, given) if on_one_host else None
    context_id, shared = convene(parent, WIN_CREATE, (Part(flavor, size, unit, swapped), offer))
    parts, offers = zip(*shared, strict=True)
    if odd := [rank for rank, part in enumerate(parts) if part.flavor != parts[0].flavor]:
        report = f"ranks 0 and {odd[0]} of {parent.label} create different kinds of window"
        ranks = [parent.members[rank].card.rank for rank in (0, odd[0])]
        raise parent.raising(mismatch(parent, WIN_CREATE, report, ranks))
    if all(offers) and (window := _direct(parent, context_id, parts, offers, given)):
        return window
    if flavor != c.WIN_FLAVOR_SHARED:
        own = _allocate_privately(parent, parts) if flavor == c.WIN_FLAVOR_ALLOCATE else given
        mapped = {} if flavor == c.WIN_FLAVOR_DYNAMIC else {parent.rank: own}
        return ServedWindow(parent, context_id, parts, mapped)
    if not on_one_host:
        detail = "the ranks are on several hosts; use comm.Split_type(MPI.COMM_TYPE_SHARED)"
        raise MPIError(c.ERR_RMA_SHARED, detail)
    starts = list(accumulate((part.size for part in parts), initial=0))
    block = map_together(parent, starts[-1])
    if isinstance(block, str):
        raise MPIError(c.ERR_NO_MEM, f"cannot share {starts[-1]:,} bytes: {block}")
    return ServedWindow(parent, context_id, parts, _cut(block, starts, parts))


def _offer(parent: Context, flavor: int, memory: memoryview) -> _Offer | None:
    if not (active.core.HAS_RINGS and shm.AVAILABLE and "shm" in parent.engine.settings.lanes):
        return None
    if flavor not in _PRIVATE:
        return _Offer()
    address = address_of(memory) if memory else 0
    return _Offer(os.getpid(), address, bytes(_TOKEN), address_of(memoryview(_TOKEN)))


def _cut(block: memoryview, starts: Sequence[int], parts: Sequence[Part]) -> dict[int, memoryview]:
    return {rank: block[starts[rank] :][: part.size] for rank, part in enumerate(parts)}


def _round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _can_reach(offer: _Offer) -> bool:
    reach = active.Window.can_reach
    if not reach(offer.pid, offer.token_address, offer.token):
        return False
    return not offer.address or reach(offer.pid, offer.address, b"")


def _direct(
    parent: Context,
    context_id: int,
    parts: Sequence[Part],
    offers: Sequence[_Offer],
    given: memoryview,
) -> Window | None:
    """Return a direct window on every rank, or None on every rank."""
    flavor, objection = parts[0].flavor, ""
    if max(max(part.size, part.unit) for part in parts) >= 2**62:
        return None
    if flavor in _PRIVATE:
        sizes = [0] * len(parts)
        others = [offer for rank, offer in enumerate(offers) if rank != parent.rank]
        objection = "" if all(map(_can_reach, others)) else "a rank's memory is out of reach"
    else:
        multiple = _ALIGNMENT if flavor == c.WIN_FLAVOR_ALLOCATE else 1
        sizes = [_round_up(part.size, multiple) for part in parts]
    control = active.Window.control_size(len(parts), flavor == c.WIN_FLAVOR_DYNAMIC)
    starts = list(accumulate(sizes, initial=_round_up(control, PAGESIZE)))
    block = map_together(parent, starts[-1], objection)
    if isinstance(block, str):
        return None
    if flavor in _PRIVATE:
        mapped, places = {parent.rank: given}, [(offer.pid, offer.address) for offer in offers]
    else:
        mapped, places = _cut(block, starts, parts), [(0, start) for start in starts[:-1]]
    if flavor == c.WIN_FLAVOR_ALLOCATE:
        mapped = {parent.rank: mapped[parent.rank]}  # as in a served window
    return DirectWindow(parent, context_id, parts, mapped, block, places)


def _allocate_privately(parent: Context, parts: Sequence[Part]) -> memoryview:
    try:
        memory = allocate(parts[parent.rank].size)
    except (MemoryError, OverflowError, ValueError):
        memory = None
    failed = share(parent, WIN_CREATE, memory is None)
    if memory is None or any(failed):
        rank = failed.index(True)
        detail = f"rank {rank} cannot allocate {parts[rank].size:,} bytes"
        raise parent.raising(MPIError(c.ERR_NO_MEM, detail))
    return memory
