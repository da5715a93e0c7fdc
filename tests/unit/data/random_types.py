"""Random derived datatypes, each with a model: a list of (offset, size) for each element."""

import itertools
import math

import numpy as np

from nuvec_mpi._api.datatype import predefined as T
from nuvec_mpi._api.datatype.datatype import Datatype
from nuvec_mpi._base import constants as c


def tile(model, extent, origins):
    """Return the elements of a copy of `model` for each (origin, number of items)."""
    return [
        (origin + i * extent + offset, size)
        for origin, n in origins
        for i in range(n)
        for offset, size in model
    ]


def grid_items(sizes, chosen, order):
    """Return the flat indices, in memory order, of the chosen indices along each axis."""
    numpy_order = "C" if order == c.ORDER_C else "F"
    places = itertools.product(*chosen)
    return sorted(int(np.ravel_multi_index(p, sizes, order=numpy_order)) for p in places)


def random_type(rng, depth):
    if depth == 0:
        basic = rng.choice([T.INT8_T, T.SHORT, T.FLOAT, T.DOUBLE, T.DOUBLE_INT])
        return basic, [(0, 8), (8, 4)] if basic == T.DOUBLE_INT else [(0, basic.size)]
    old, model = random_type(rng, depth - 1)
    extent, n, length = old.extent, rng.randint(0, 5), rng.randint(0, 3)
    lengths = [rng.randint(0, 3) for _ in range(n)]
    starts = [rng.randint(-20, 40) for _ in range(n)]
    order = rng.choice([c.ORDER_C, c.ORDER_F])
    sizes = [rng.randint(1, 5) for _ in range(rng.randint(1, 3))]
    in_bytes = rng.random() < 0.5
    unit, h = (1, "h") if in_bytes else (extent, "")
    match rng.randrange(8):
        case 0:
            return old.Create_contiguous(n), tile(model, extent, [(0, n)])
        case 1:
            stride = rng.randint(-9, 20)
            new = getattr(old, f"Create_{h}vector")(n, length, stride)
            return new, tile(model, extent, [(i * stride * unit, length) for i in range(n)])
        case 2:
            new = getattr(old, f"Create_{h}indexed")(lengths, starts)
            origins = [(start * unit, k) for start, k in zip(starts, lengths, strict=True)]
            return new, tile(model, extent, origins)
        case 3:
            new = getattr(old, f"Create_{h}indexed_block")(length, starts)
            return new, tile(model, extent, [(start * unit, length) for start in starts])
        case 4:
            fields = [rng.choice([(old, model), random_type(rng, 0)]) for _ in range(n)]
            new = Datatype.Create_struct(lengths, starts, [field for field, _ in fields])
            parts = zip(fields, starts, lengths, strict=True)
            return new, [e for (t, m), at, k in parts for e in tile(m, t.extent, [(at, k)])]
        case 5:
            return old.Create_resized(rng.randint(-8, 8), rng.randint(1, 64)), model
        case 6:
            firsts = [rng.randrange(size) for size in sizes]
            boxes = [range(a, rng.randint(a + 1, s)) for a, s in zip(firsts, sizes, strict=True)]
            new = old.Create_subarray(sizes, [len(box) for box in boxes], firsts, order)
            chosen = boxes
        case _:
            grid = [rng.randint(1, 3) for _ in sizes]
            rank = rng.randrange(math.prod(grid))
            dargs = [rng.choice([c.DISTRIBUTE_DFLT_DARG, 1, 2]) for _ in sizes]
            kinds = [c.DISTRIBUTE_BLOCK if d < 0 else c.DISTRIBUTE_CYCLIC for d in dargs]
            new = old.Create_darray(math.prod(grid), rank, sizes, kinds, dargs, grid, order)
            axes = zip(sizes, grid, dargs, np.unravel_index(rank, grid), strict=True)
            chosen = [
                [i for i in range(size) if i // (d if d > 0 else -(-size // p)) % p == me]
                for size, p, d, me in axes
            ]
    assert new.Get_extent() == (0, math.prod(sizes) * extent)
    return new, tile(model, extent, [(i * extent, 1) for i in grid_items(sizes, chosen, order)])
