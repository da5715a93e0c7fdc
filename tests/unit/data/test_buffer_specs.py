"""What can be a buffer, and which bytes a specification selects."""

import array
import ctypes
import mmap
import subprocess
import sys

import numpy as np
import pytest

from nuvec_mpi._api.buffer import Alloc_mem, Free_mem, Get_address, buffer
from nuvec_mpi._api.datatype import predefined as T
from nuvec_mpi._base.errors import MPIError
from nuvec_mpi._data import specs
from nuvec_mpi._data.region import element_name

DTYPES = [
    *("?", "u1", "i2", ">i4", "f2", "<f8", ">f8", ">c16", "S3", "U2", ">U2", "V5"),
    *("M8[ns]", ">m8[s]", [("a", "u8"), ("b", "f4")], [("a", ">i2", (2,)), ("b", "S2")]),
    np.dtype([("a", "u1"), ("b", [("c", ">f4"), ("d", "M8[D]")])], align=True),
]
VIEWS = {
    "whole": lambda a: a,
    "column": lambda a: a[:, 1],
    "box": lambda a: a[::2, 1:5, ::3],
    "reversed": lambda a: a[::-1, 0, ::-1],
    "axes": lambda a: a.transpose(1, 0, 2),
    "fortran": lambda a: a.T,
    "scalar": lambda a: a[1, 2, 3, ...],
    "empty": lambda a: a[:, :0],
}


def numbered(dtype):
    dtype = np.dtype(dtype)
    out = np.zeros((4, 6, 4), dtype)

    def fill(part):
        for name in part.dtype.names or ():
            fill(part[name])
        if part.dtype.kind == "V" and not part.dtype.names:
            part.view("u1")[...] = np.arange(part.nbytes).reshape(4, 6, -1)
        elif not part.dtype.names:
            part[...] = np.arange(1, part.size + 1).reshape(part.shape).astype(part.dtype)

    fill(out)
    return out


@pytest.mark.parametrize("view", VIEWS)
def test_any_array_keeps_its_values_in_any_byte_order(view):
    for dtype in DTYPES:
        source = VIEWS[view](numbered(dtype))
        sent = specs.single(source, False)
        assert (sent.count, len(sent.pack())) == (source.size, sent.nbytes)

        plain = np.zeros(source.size, source.dtype.newbyteorder("="))
        received = specs.single(plain, True)
        received.unpack(sent.pack())
        assert received.element == sent.element
        assert (plain == source.ravel("F" if view == "fortran" else "C")).all()

        whole, want = np.zeros((4, 6, 4), dtype), np.zeros((4, 6, 4), dtype)
        VIEWS[view](want)[...] = source
        target = specs.single(VIEWS[view](whole), True)
        for first in range(0, source.size, 5):
            count = min(5, source.size - first)
            target.part(first, count).unpack(received.part(first, count).pack())
        assert (whole == want).all()


def test_a_contiguous_array_is_not_copied():
    for data in (np.zeros((2, 3)), np.zeros((2, 3), order="F"), np.zeros(3, "M8[s]")):
        assert np.shares_memory(np.asarray(specs.single(data, True).view), data)


def test_receiving_some_fields_leaves_the_others():
    rows = np.array([(1, 2, 3)] * 2, [("x", "i4"), ("y", "i4"), ("z", "i4")])
    specs.single(rows[["x", "z"]], True).unpack(np.array([4, 5, 6, 7], "i4").tobytes())
    assert rows.tolist() == [(4, 2, 5), (6, 2, 7)]


def test_bytes_of_a_swapped_array_are_raw_only_on_request():
    big = np.array([1], ">i4")
    assert bytes(specs.single([big, T.BYTE], False).pack()) == big.tobytes()
    assert bytes(specs.single([big, T.INT], False).pack()) == np.int32(1).tobytes()


def test_order_is_known_only_where_it_matters():
    def order(spec):
        return specs.single(spec, False).order

    table = np.zeros((2, 3))
    assert [order(table), order(table.T), order([table.T, T.DOUBLE])] == [1, 2, 2]
    assert [order(table[0]), order(table[:1]), order([table, 3])] == [0, 0, 0]


def test_element_codes_differ_only_if_no_match_is_legal():
    def code(spec):
        return specs.single(spec, False).element

    data = np.zeros(4)
    vector = T.DOUBLE.Create_vector(2, 1, 2).Commit()
    assert code(data) == code(data.astype(">f8")) == code([data, 1, vector]) == code([data, "f8"])
    assert code(data.astype("l")) == code([data, T.LONG_LONG]) == code([data, T.INT64_T])
    assert {code(raw) for raw in (b"a", [data, T.BYTE], [data, T.PACKED], data[:0])} == {0}
    names = ["float64", "float32", "int64", "uint8", "bool", "datetime64[s]", "datetime64[ms]"]
    assert [element_name(code(np.zeros(1, name))) for name in names] == names


def test_other_exporters_are_buffers():
    want = np.arange(3.0).tobytes()
    strided = memoryview(array.array("d", [0, 9, 1, 9, 2]))[::2]
    for obj in (array.array("d", range(3)), (ctypes.c_double * 3)(0, 1, 2), strided):
        region = specs.single(obj, True)
        assert (region.count, bytes(region.pack())) == (3, want)


def test_counts_and_displacements():
    data = np.arange(10, dtype="i")

    def values(regions):
        return [np.frombuffer(region.pack(), "i").tolist() for region in regions]

    assert values([specs.single([data, (2, 3), "i"], False)]) == [[3, 4]]
    assert values([specs.blocks([data, 2], False, 2)]) == [[0, 1, 2, 3]]
    assert values(specs.vector(data[:5], False, 2)) == [[0, 1, 2], [3, 4]]
    assert values(specs.vector([data, np.array([2, 0, 1])], False, 3)) == [[0, 1], [], [2]]
    assert values(specs.vector([data, (1, 4), T.INT], False, 2)) == [[0], [4]]
    assert values(specs.vector_w([data, [1, 2], [8, 0], [T.INT] * 2], False, 2)) == [[2], [0, 1]]


def test_offsets_beyond_two_gib():
    with mmap.mmap(-1, 5 << 30) as untouched:
        far = specs.single([untouched, 2, (1 << 32) + 1, T.BYTE], True)
        far.unpack(b"ok")
        assert untouched[(1 << 32) + 1 : (1 << 32) + 3] == b"ok"
        assert specs.single(untouched, False).count == 5 << 30
        ends = T.BYTE.Create_hvector(2, 2, (1 << 32) + 1).Commit()
        assert bytes(specs.single([untouched, 1, ends], False).pack()) == b"\0\0ok"
        del far


@pytest.mark.parametrize(
    ("spec", "error", "text"),
    [
        (np.array([None]), TypeError, "objects"),
        ([np.array([None]), T.BYTE], TypeError, "objects"),
        (b"abc", BufferError, "read-only"),
        (np.broadcast_to(0.0, 3), BufferError, "read-only"),
        ([np.zeros(2), 3], ValueError, "cover bytes 0 to 24"),
        ([np.zeros(2), -1], ValueError, "negative"),
        ([bytearray(5), T.INT], ValueError, "not a multiple"),
        ([bytearray(4), "nope"], KeyError, "nope"),
        ([None, 1, T.INT], ValueError, "None"),
        ("text", TypeError, "str"),
        (3.5, TypeError, "float"),
    ],
)
def test_bad_specs_name_the_cause(spec, error, text):
    with pytest.raises(error, match=text):
        specs.single(spec, True)


class OnlyDLPack:
    def __init__(self, data):
        self.__dlpack__, self.__dlpack_device__ = data.__dlpack__, data.__dlpack_device__


class TaggedAsCuda:
    def __init__(self, data):
        self.data, self.__cuda_array_interface__ = data, dict(data.__array_interface__)


@pytest.mark.parametrize("wrap", [OnlyDLPack, TaggedAsCuda])
def test_tensors_that_the_cpu_can_read(wrap):
    data = np.zeros((2, 4), "f4")
    region = specs.single(wrap(data[:, ::-2]), True)
    region.unpack(np.arange(1, 5, dtype="f4").tobytes())
    assert data.tolist() == [[0, 2, 0, 1], [0, 4, 0, 3]]
    assert element_name(region.element) == "float32"
    assert Get_address(wrap(data)) == data.ctypes.data


def test_device_memory_is_refused():
    libc = ctypes.CDLL(None)
    page = mmap.mmap(-1, mmap.PAGESIZE)
    tensor = TaggedAsCuda(np.frombuffer(page))
    address = ctypes.c_void_p(tensor.data.ctypes.data)
    assert libc.mprotect(address, mmap.PAGESIZE, 0) == 0
    try:
        with pytest.raises(BufferError, match="NUVEC_MPI_TRANSPORT=mpi"):
            specs.single(tensor, False)
    finally:
        libc.mprotect(address, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)


def test_mpi_buffer_exports_its_memory():
    memory = Alloc_mem(16)
    np.frombuffer(memory, "i4")[:] = 7
    memory[4:8] = 0
    assert memory.cast("i").tolist() == [7, 0, 7, 7]
    assert not np.frombuffer(memory.toreadonly(), "i4").flags.writeable
    assert bytes(buffer.fromaddress(memory.address, 8)) == memory[:8].tobytes()
    Free_mem(memory)
    assert (memory.address, len(memory)) == (0, 0)
    with pytest.raises(MPIError, match="Alloc_mem"):
        Free_mem(buffer(bytearray(1)))


def test_plain_buffers_and_objects_need_no_slow_import():
    program = (
        "import sys; before = set(sys.modules)\n"
        "from nuvec_mpi._api import op, pickle, status\n"
        "from nuvec_mpi._data import pickling, specs\n"
        "specs.vector(bytearray(4), True, 2); pickling.load(pickling.dump({}))\n"
        "print({'numpy', 'ctypes', 'pickle'} & set(sys.modules) - before)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
