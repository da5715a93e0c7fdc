"""The C core's kernels give the bits that numpy gives in the Python core."""

import numpy as np
import pytest
from core_network import Network
from core_schedules import combine, start, target

from nuvec_mpi._base.errors import MPIError
from nuvec_mpi._data.predefined import BYTE
from nuvec_mpi._data.reduce import NAMES, Reduction
from nuvec_mpi._data.region import Region
from nuvec_mpi._data.specs import single
from nuvec_mpi._engine.signature import ALLREDUCE, encode

ARITHMETIC, LOGICAL = {"MAX", "MIN", "SUM", "PROD"}, {"LAND", "LOR", "LXOR"}
BITWISE = {"BAND", "BOR", "BXOR"}
KERNELS = {
    **{f"{kind}{size}": ARITHMETIC | LOGICAL | BITWISE for kind in "iu" for size in (1, 2, 4, 8)},
    **dict.fromkeys(["f4", "f8"], ARITHMETIC | LOGICAL),
    **dict.fromkeys(["c8", "c16"], frozenset({"SUM"})),
    "b1": (ARITHMETIC | LOGICAL | BITWISE) - {"SUM"},
    "V1": BITWISE,
    "f2": set(),
}
#: Around one and two vectors of 16, 32 and 64 bytes, for items of every size.
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129]
FENCE = b"\xa5"


@pytest.fixture
def node(load, closing):
    return closing(Network([load("c")], 1, 0, "socket")).nodes[0]


def datatype_of(scalar):
    return BYTE if scalar == "V1" else single(np.zeros(1, scalar), False).datatype


def numbers_of(scalar):
    """Return the type of the numbers that an item is made of."""
    return np.dtype({"V1": "u1", "c8": "f4", "c16": "f8"}.get(scalar, scalar))


def extremes(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes = [0, 1, 0.1, np.inf, np.nan, limits.max, limits.tiny, limits.tiny / 4, limits.eps]
        values = np.array(sizes, dtype)
        return np.concatenate([values, -values])
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([0, 1, 2, low, low + 1, high, high - 1, high // 2 + 1, low + high], dtype)


def operands(scalar):
    """Return the bytes of every pair of extreme values, and of random ones, shuffled."""
    dtype, rng = numbers_of(scalar), np.random.default_rng(0)
    if dtype.kind in "iu":
        noise = np.frombuffer(rng.bytes(2 * 128 * dtype.itemsize), dtype)
    else:
        noise = (rng.normal(size=2 * 128) * rng.integers(2, size=2 * 128)).astype(dtype)
    pairs = np.array(np.meshgrid(*[extremes(dtype)] * 2)).reshape(2, -1)
    pairs = rng.permutation(np.hstack([pairs, noise.reshape(2, -1)]), axis=1)
    return pairs[0].tobytes(), pairs[1].tobytes()


def placed(data, offset):
    """Return a copy that starts so many bytes off its alignment, between fences."""
    return memoryview(bytearray(FENCE * (16 + offset) + data + FENCE * 64))[16 + offset : -64]


def by_the_core(node, name, datatype, blocks, into):
    """Combine two of three blocks into one of them. Return the request."""
    step = combine(target(into), target(0), target(1))
    call = encode(ALLREDUCE, NAMES.index(name) + 1)
    fields = {"unit": datatype.flat_size, "scalar": datatype.scalar, "combine": b"".join}
    node.automatic = False  # so that a step with no kernel stays paused
    return start(node, [step], targets=blocks, call=call, **fields)


def by_numpy(name, datatype, left, right):
    out = memoryview(bytearray(len(left)))
    region = Region(out, len(left) // datatype.flat_size, datatype)
    function = Reduction(NAMES.index(name) + 1, True).bind(region)
    function(memoryview(left), memoryview(right), out)
    return bytes(out)


def bits(data, name, scalar, left, right):
    """Return each number's bits, but for the sign of a NaN that numpy doesn't keep to itself."""
    dtype = numbers_of(scalar)
    words = np.frombuffer(data, f"u{dtype.itemsize}").copy()
    if dtype.kind == "f" and name in ("SUM", "PROD"):
        # Which of two NaNs comes out depends on the order that a compiler has chosen.
        both = np.isnan(np.frombuffer(left, dtype)) & np.isnan(np.frombuffer(right, dtype))
        words[both] &= np.iinfo(words.dtype).max >> 1
    return words.tolist()


@pytest.mark.parametrize("scalar", [scalar for scalar, names in KERNELS.items() if names])
def test_each_kernel_gives_numpys_bits(node, scalar):
    datatype, whole = datatype_of(scalar), operands(scalar)
    sizes = [length * datatype.flat_size for length in LENGTHS]
    shapes = [(size, at % 8, at % 3) for at, size in enumerate(sizes)]
    shapes += [(len(whole[0]), offset, into) for offset in (0, 1) for into in range(3)]
    for name in sorted(KERNELS[scalar]):
        for size, offset, into in shapes:
            left, right = (data[:size] for data in whole)
            blocks = [placed(left, offset), placed(right, 3 * offset), placed(left, 5 * offset)]
            expected = [bytes(block) for block in blocks]
            expected[into] = by_numpy(name, datatype, left, right)
            assert by_the_core(node, name, datatype, blocks, into).done
            for block, wanted in zip(blocks, expected, strict=True):
                got, wanted = (bits(data, name, scalar, left, right) for data in (block, wanted))
                assert got == wanted, (name, size, offset, into)
                assert block.obj[-64:] == FENCE * 64
                assert set(block.obj[: -64 - len(block)]) == set(FENCE)


@pytest.mark.parametrize("scalar", KERNELS)
def test_every_other_op_is_left_to_python(node, scalar):
    datatype = datatype_of(scalar)
    for name in set(NAMES) - KERNELS[scalar]:
        blocks = [bytearray(datatype.flat_size) for _ in range(3)]
        assert by_the_core(node, name, datatype, blocks, 2).paused, name


def test_a_sum_of_booleans_is_refused():
    with pytest.raises(MPIError, match="SUM is not defined"):
        by_numpy("SUM", datatype_of("b1"), b"\1", b"\1")
