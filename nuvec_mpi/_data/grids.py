"""The layouts of parts of an n-dimensional array: a box, or one process's share."""

from __future__ import annotations

import math

from .._base.constants import (
    DISTRIBUTE_BLOCK,
    DISTRIBUTE_CYCLIC,
    DISTRIBUTE_DFLT_DARG,
    DISTRIBUTE_NONE,
    ERR_ARG,
    ORDER_C,
    ORDER_FORTRAN,
)
from .._base.errors import MPIError
from .layout import Layout, repeat, resize, struct


def subarray(
    item: Layout, sizes: list[int], subsizes: list[int], starts: list[int], order: int
) -> Layout:
    """Return the box of shape `subsizes` at `starts`, with the extent of the whole array."""
    for axis in _fastest_first(len(sizes), order):
        size, length, start = sizes[axis], subsizes[axis], starts[axis]
        if min(length, start) < 0 or start + length > size:
            raise MPIError(
                ERR_ARG, f"a subarray of {subsizes} at {starts} does not fit an array of {sizes}"
            )
        item = resize(repeat(item, length), 0, size * item.extent, start * item.extent)
    return item


def darray(
    item: Layout,
    size: int,
    rank: int,
    gsizes: list[int],
    distribs: list[int],
    dargs: list[int],
    psizes: list[int],
    order: int,
) -> Layout:
    """Return one rank's share of an array that is dealt out over a grid of processes."""
    if min(psizes, default=0) < 1 or math.prod(psizes) != size or not 0 <= rank < size:
        raise MPIError(ERR_ARG, f"rank {rank} of {size} is not in a process grid of {psizes}")
    for axis in _fastest_first(len(gsizes), order):
        length, processes, extent = gsizes[axis], psizes[axis], item.extent
        place = rank // math.prod(psizes[axis + 1 :]) % processes
        block = _block_length(length, processes, distribs[axis], dargs[axis])
        first, cycle = place * block, processes * block
        turns = max(length - first + cycle - block, 0) // cycle  # those that deal a full block
        last = first + turns * cycle
        full = repeat(repeat(item, block), turns, cycle * extent)
        share = struct((1, max(length - last, 0)), (first * extent, last * extent), (full, item))
        item = resize(share, 0, length * extent)
    return item


def _block_length(length: int, processes: int, distribution: int, requested: int) -> int:
    if length < 0:
        raise MPIError(ERR_ARG, f"an array cannot have {length} items along an axis")
    if distribution == DISTRIBUTE_NONE:
        if processes != 1:
            raise MPIError(ERR_ARG, f"an undistributed axis needs 1 process, not {processes}")
        return max(length, 1)
    if distribution not in (DISTRIBUTE_BLOCK, DISTRIBUTE_CYCLIC):
        raise MPIError(ERR_ARG, f"{distribution} is not one of the DISTRIBUTE_ constants")
    least = 1 if distribution == DISTRIBUTE_CYCLIC else max(-(-length // processes), 1)
    if requested == DISTRIBUTE_DFLT_DARG:
        return least
    if requested < least:
        raise MPIError(ERR_ARG, f"blocks of {requested} are too short: the least is {least}")
    return requested


def _fastest_first(ndim: int, order: int) -> range:
    if order not in (ORDER_C, ORDER_FORTRAN):
        raise MPIError(ERR_ARG, f"the order must be ORDER_C or ORDER_FORTRAN, not {order}")
    if ndim == 0:
        raise MPIError(ERR_ARG, "the array needs at least one dimension")
    return range(ndim)[:: -1 if order == ORDER_C else 1]
