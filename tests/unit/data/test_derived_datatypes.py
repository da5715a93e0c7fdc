"""Derived datatypes against a plain model: a list of (offset, size) for each element."""

import pickle
import random
import struct
import tracemalloc

import numpy as np
import pytest
from random_types import random_type, tile

from nuvec_mpi._api.buffer import BOTTOM, Get_address
from nuvec_mpi._api.datatype import predefined as T
from nuvec_mpi._api.datatype.datatype import Datatype, _datatype_create, layout_of
from nuvec_mpi._api.status import Status
from nuvec_mpi._base import constants as c
from nuvec_mpi._base.errors import MPIError
from nuvec_mpi._data import packing as moving
from nuvec_mpi._data import specs
from nuvec_mpi._data.predefined import anonymous
from nuvec_mpi._data.region import over


@pytest.mark.parametrize("seed", range(10))
def test_random_types_move_the_bytes_that_the_model_names(seed):
    rng = random.Random(seed)
    for _ in range(60):
        datatype, model = random_type(rng, rng.randint(1, 3))
        if rng.random() < 0.3:
            datatype = pickle.loads(pickle.dumps(datatype))
        count = rng.randint(1, 3)
        elements = tile(model, datatype.Commit().extent, [(0, count)])
        where = np.array([at + i for at, size in elements for i in range(size)], int)
        assert datatype.size * count == len(where)
        if not model:
            continue
        assert datatype.true_lb == min(at for at, _ in model)
        assert datatype.true_ub == max(at + size for at, size in model)

        offsets, lengths = moving.runs(layout_of(datatype), count)
        assert np.concatenate([*map(np.arange, offsets, offsets + lengths)]).tolist() == [*where]

        origin = max(-where.min(), 0)
        shifted = datatype.Create_contiguous(count).Create_hindexed([1], [origin]).Commit()
        memory = np.frombuffer(rng.randbytes(origin + max(where.max(), 0) + 9), "u1")
        if rng.random() < 0.3:
            memory = np.repeat(memory, 2)[::2]
        assert bytes(specs.single([memory, 1, shifted], False).pack()) == bytes(
            memory[origin + where]
        )

        some = rng.randint(0, len(elements))
        nbytes = sum(size for _, size in elements[:some])
        status = Status()
        status.Set_elements(datatype, some)
        assert (status.count, status.Get_elements(datatype)) == (nbytes, some)

        if len(set(where)) == len(where):  # a type that overlaps itself cannot receive
            data, want = rng.randbytes(nbytes), memory.copy()
            target = memory if memory.flags.writeable else memory.copy()
            want[origin + where[:nbytes]] = np.frombuffer(data, "u1")
            specs.single([target, 1, shifted], True).unpack(data)
            assert (target == want).all()


def test_regular_types_take_no_memory_for_their_blocks():
    tracemalloc.start()
    column = T.DOUBLE.Create_vector(10**7, 1, 3).Commit()
    box = T.FLOAT.Create_subarray([10**4] * 3, [5000, 5000, 7], [1, 2, 3]).Commit()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000
    assert (column.size, box.size, box.extent) == (8 * 10**7, 4 * 7 * 5000**2, 4 * 10**12)


def test_a_layout_can_be_sent_and_applied_to_other_memory():
    sent = pickle.dumps(layout_of(T.BYTE.Create_indexed([1, 1, 1, 2], [7, 0, 2, 4])))
    region = over(memoryview(b"--abcdefgh"), 2, 1, anonymous(pickle.loads(sent)))
    assert bytes(region.pack()) == b"hacef"


def test_a_struct_is_padded_as_in_c():
    assert Datatype.Create_struct([1, 1], [0, 8], [T.DOUBLE, T.CHAR]).Get_extent() == (0, 16)
    assert (T.DOUBLE_INT.size, T.DOUBLE_INT.extent) == (12, 16)
    assert (T.SHORT_INT.size, T.SHORT_INT.extent) == (6, 8)


def test_a_slice_may_mark_where_a_column_starts():
    table = np.arange(12.0).reshape(3, 4)
    column = T.DOUBLE.Create_vector(3, 1, 4).Commit()
    packed = specs.single([table[0, 2:], 1, column], False).pack()
    assert np.frombuffer(packed).tolist() == [2, 6, 10]
    with pytest.raises(ValueError, match="cover bytes"):
        specs.single([table[1, 2:], 1, column], False)


def test_bottom_takes_absolute_addresses():
    a, b = np.array([1, 2], "i"), np.array([0.5])
    both = Datatype.Create_struct([2, 1], [Get_address(a), Get_address(b)], [T.INT, T.DOUBLE])
    region = specs.single([BOTTOM, 1, both.Commit()], True)
    assert bytes(region.pack()) == struct.pack("=iid", 1, 2, 0.5)
    region.unpack(struct.pack("=iid", 3, 4, 1.5))
    assert (a.tolist(), b.tolist()) == ([3, 4], [1.5])
    with pytest.raises(MPIError, match="Get_address"):
        specs.single([BOTTOM, 1, T.INT.Create_hindexed([1], [64]).Commit()], False)


def test_decode_gives_the_arguments_back():
    original = T.INT.Create_indexed(np.array([2, 1]), (0, 5))
    assert original.decode() == (
        T.INT,
        "INDEXED",
        {"blocklengths": [2, 1], "displacements": [0, 5]},
    )
    assert original.contents == ([], [], [2, 2, 1, 0, 5], [T.INT])
    assert _datatype_create(*original.decode()).Get_extent() == (0, 24)
    assert pickle.loads(pickle.dumps(T.INT.Dup())).combiner == c.COMBINER_DUP


def test_external32_is_big_endian_with_the_standard_sizes():
    record = np.dtype([("n", "l"), ("z", "c8"), ("x", "g")], align=True)
    offsets = [record.fields[name][1] for name in record.names]
    datatype = Datatype.Create_struct([1] * 3, offsets, [T.LONG, T.COMPLEX, T.LONG_DOUBLE]).Commit()
    source = np.array([(-2, 1 + 2j, 1.5), (7, 3j, np.longdouble(-1) / 3)], record)
    packed = bytearray(datatype.Pack_external_size("external32", 2))
    assert datatype.Pack_external("external32", source, packed, 0) == len(packed)
    assert packed[:12] == struct.pack(">iff", -2, 1, 2)
    if T.LONG_DOUBLE.size > 8:
        assert packed[12:28] == bytes.fromhex("3fff80").ljust(16, b"\0")
    back = np.zeros_like(source)
    datatype.Unpack_external("external32", packed, 0, back)
    assert (back == source).all()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: T.INT.Create_vector(-1, 1, 1), c.ERR_COUNT),
        (lambda: T.INT.Create_subarray([4], [3], [2]), c.ERR_ARG),
        (lambda: T.INT.Create_darray(2, 0, [9], [c.DISTRIBUTE_BLOCK], [2], [2]), c.ERR_ARG),
        (lambda: T.DATATYPE_NULL.Create_contiguous(1), c.ERR_TYPE),
        (lambda: T.INT.Free(), c.ERR_TYPE),
        (lambda: specs.single([np.zeros(2), T.DOUBLE.Create_contiguous(2)], False), c.ERR_TYPE),
        (lambda: T.INT.Pack_external("external32", bytes(8), bytearray(7), 0), c.ERR_TRUNCATE),
        (
            lambda: T.WCHAR.Pack_external("external32", np.array("🙂"), bytearray(2), 0),
            c.ERR_CONVERSION,
        ),
    ],
)
def test_misuse_has_an_error_class(call, error):
    with pytest.raises(MPIError) as caught:
        call()
    assert caught.value.error_class == error
