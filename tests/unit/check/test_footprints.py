"""Footprints agree with the bytes that a write really changes."""

import random

import numpy as np

from nuvec_mpi import MPI
from nuvec_mpi._check.footprints import Index, of_region
from nuvec_mpi._data.specs import single


def random_spec(rng, memory):
    array = memory.view(rng.choice(["u1", "u2", ">u4"])).reshape(8, -1)
    array = array[rng.randrange(4) :: rng.choice([1, 2, -1]), rng.randrange(4) :]
    array = array[:, :: rng.choice([1, 1, 3, -2])]
    array = array.T if rng.random() < 0.3 else array
    if rng.random() < 0.4:
        return array
    vector = MPI.BYTE.Create_vector(rng.randint(1, 4), rng.randint(1, 3), rng.choice([3, 5, 8]))
    return [array, (rng.randint(1, 2), rng.randrange(2)), vector.Commit()]


def test_overlap_is_exact_for_any_types_and_strides():
    rng, memory, index, written = random.Random(1), np.zeros(512, "u1"), Index(), {}
    while len(written) < 200:
        try:
            region = single(random_spec(rng, memory), True)
        except ValueError:  # the items don't fit
            continue
        memory[:] = 0
        region.unpack(b"\xff" * region.nbytes)
        footprint, places = of_region(region), set(np.flatnonzero(memory))
        assert not footprint.repeats
        expected = {other for other, theirs in written.items() if theirs & places}
        assert set(index.overlapping(footprint)) == expected
        index.add(footprint, footprint)
        written[footprint] = places
    for footprint in written:
        index.remove(footprint, footprint)
    assert not any(any(index.overlapping(footprint)) for footprint in written)
