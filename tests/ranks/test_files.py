"""Files. Each test states the bytes that it expects, so a real MPI checks the statement."""

import struct
from pathlib import Path

import numpy as np
import pytest

from nuvec_mpi import MPI

pytestmark = pytest.mark.mpi

CREATE = MPI.MODE_CREATE | MPI.MODE_RDWR


@pytest.fixture
def path(world, tmp_path):
    yield Path(world.bcast(tmp_path)) / "data"
    world.Barrier()


@pytest.fixture
def file(world, path):
    opened = MPI.File.Open(world, path, CREATE)
    yield opened
    opened.Close()


def contents(file, path, dtype="u1"):
    file.Sync()
    MPI.COMM_WORLD.Barrier()
    found = np.fromfile(path, dtype)
    MPI.COMM_WORLD.Barrier()
    return found


def error_class(call, *args):
    with pytest.raises(MPI.Exception) as caught:
        call(*args)
    return caught.value.Get_error_class()


def set_view(file, disp, etype, filetype, datarep="native"):
    file.Set_view(disp, etype, filetype.Commit(), datarep)
    filetype.Free()


@pytest.mark.parametrize("call", ["Write", "Write_all", "Iwrite", "Iwrite_all"])
@pytest.mark.parametrize(("block", "blocks"), [(1, 40_000), (3, 2), (2000, 7)])
def test_ranks_interleave_their_blocks(world, file, path, call, block, blocks):
    whole = np.arange(blocks * world.size * block, dtype="i2").reshape(blocks, world.size, block)
    mine = whole[:, world.rank].ravel().copy()
    row = MPI.SHORT.Create_subarray([world.size, block], [1, block], [world.rank, 0])
    set_view(file, 0, MPI.SHORT, row)
    for part in (mine[:1], mine[1:-1], mine[-1:]):
        if request := getattr(file, call)(part):
            request.Wait()
    assert file.Get_position() == len(mine)
    assert np.array_equal(contents(file, path, "i2"), whole.ravel())
    back = np.zeros(len(mine) - 2, "i2")
    file.Read_at_all(1, back)
    assert np.array_equal(back, mine[1:-1])


def test_a_view_leaves_its_gaps_alone(world, file, path):
    if world.rank == 0:
        file.Write_at(0, b"." * 24)
    contents(file, path)
    set_view(file, 2, MPI.BYTE, MPI.BYTE.Create_indexed([1, 2], [1, 3]))
    if world.rank == 0:
        file.Write_at(1, b"abcdefghij")
    assert contents(file, path).tobytes() == b".....abc.def.ghi.j......"
    assert [file.Get_byte_offset(offset) for offset in (0, 1, 3)] == [3, 5, 7]
    file.Seek(0, MPI.SEEK_END)
    assert file.Get_position() == 16


def test_a_derived_type_in_memory(world, file, path):
    column = MPI.DOUBLE.Create_vector(3, 1, 2).Commit()
    table, back = np.arange(6.0) + 10 * world.rank, np.zeros(6)
    file.Write_at_all_begin(24 * world.rank, [table, 1, column])
    file.Write_at_all_end([table, 1, column])
    expected = [10 * rank + step for rank in range(world.size) for step in (0, 2, 4)]
    assert contents(file, path, "f8").tolist() == expected
    file.Iread_at(24 * world.rank, [back, 1, column]).Wait()
    column.Free()
    assert np.array_equal(back[::2], table[::2]) and not back[1::2].any()


def test_a_read_ends_with_the_file(file):
    file.Set_size(10)
    status, into = MPI.Status(), bytearray(b"x" * 8)
    file.Seek(6)
    file.Read(into, status)
    assert (status.Get_count(), into, file.Get_position()) == (4, b"\0\0\0\0xxxx", 10)


def test_ordered_and_shared_writes(world, file, path):
    letter = bytes([ord("a") + world.rank])
    file.Write_ordered(letter * world.rank)
    ordered = b"".join(world.allgather(letter * world.rank))
    for _ in range(20):
        file.Write_shared(letter * 3)
    found = contents(file, path).tobytes()
    assert found.startswith(ordered) and file.Get_position_shared() == len(found)
    records = [found[at : at + 3] for at in range(len(ordered), len(found), 3)]
    assert sorted(records) == sorted(world.allgather(letter * 3) * 20)
    world.Barrier()
    file.Seek_shared(0)
    file.Read_ordered(back := bytearray(world.rank))
    assert back == letter * world.rank


def test_external32_is_big_endian(world, file, path):
    file.Set_view(0, MPI.DOUBLE, datarep="external32")
    file.Write_at_all(2 * world.rank, mine := np.array([world.rank, 0.5]))
    expected = b"".join(struct.pack(">dd", rank, 0.5) for rank in range(world.size))
    assert contents(file, path).tobytes() == expected
    file.Read_at_all(2 * world.rank, back := np.zeros(2))
    assert np.array_equal(back, mine)


def test_append_and_delete_on_close(world, path):
    if world.rank == 0:
        path.write_bytes(b"old")
    world.Barrier()
    file = MPI.File.Open(world, path, MPI.MODE_RDWR | MPI.MODE_APPEND | MPI.MODE_DELETE_ON_CLOSE)
    assert file.Get_position() == file.Get_position_shared() == 3
    file.Close()
    world.Barrier()
    assert list(path.parent.iterdir()) == []


# MPICH passes an error's code between ranks, where it may stand for another class.
@pytest.mark.parametrize("alone", [True, pytest.param(False, marks=pytest.mark.star)])
def test_errors_of_open(world, file, path, alone):
    comm = MPI.COMM_SELF if alone else world
    for expected, name, amode in [
        (MPI.ERR_NO_SUCH_FILE, path.parent / "missing" / "data", CREATE),
        (MPI.ERR_NO_SUCH_FILE, path.parent / "missing", MPI.MODE_RDONLY),
        (MPI.ERR_FILE_EXISTS, path, CREATE | MPI.MODE_EXCL),
        (MPI.ERR_AMODE, path, MPI.MODE_RDONLY | MPI.MODE_CREATE),
    ]:
        assert error_class(MPI.File.Open, comm, name, amode) == expected
    assert error_class(MPI.File.Delete, path.parent / "missing") == MPI.ERR_NO_SUCH_FILE


def test_errors_of_access(world, file, path):
    reader = MPI.File.Open(world, path)
    writer = MPI.File.Open(world, path, MPI.MODE_WRONLY)
    assert error_class(reader.Write, b"x") == MPI.ERR_READ_ONLY
    assert error_class(writer.Read, bytearray(1)) == MPI.ERR_ACCESS
    assert error_class(file.Write_at, -1, b"x") == MPI.ERR_ARG
    file.Set_view(0, MPI.INT)
    assert error_class(file.Write, b"xyz") == MPI.ERR_IO
    reader.Close()
    writer.Close()


@pytest.mark.star
@pytest.mark.parametrize("gap", [1, 5000])
def test_a_read_through_gaps_ends_with_the_file(file, gap):
    file.Set_size(7 * (2 + gap) + 1)
    set_view(file, 0, MPI.BYTE, MPI.SHORT.Create_resized(0, 2 + gap))
    status, into = MPI.Status(), bytearray(b"x" * 20)
    file.Read(into, status)
    assert (status.Get_count(), into) == (15, bytes(15) + b"xxxxx")


@pytest.mark.star
def test_a_view_shrinks_with_its_elements(world, file, path):
    slot = MPI.LONG.Create_subarray([world.size], [1], [world.rank])
    set_view(file, 0, MPI.LONG, slot, "external32")
    assert file.Get_type_extent(MPI.LONG) == 4
    file.Write_all(np.array([world.rank, world.size + world.rank], "l"))
    assert contents(file, path, ">i4").tolist() == list(range(2 * world.size))
    assert error_class(file.Write_all, np.array([2**40 * (not world.rank)])) == MPI.ERR_CONVERSION


@pytest.mark.star
def test_a_registered_representation(world, file, path):
    def narrow(memory, datatype, count, stored, position):
        np.frombuffer(stored, "f4", count)[:] = np.frombuffer(memory, "f8")[position:]

    def widen(memory, datatype, count, stored, position):
        np.frombuffer(memory, "f8")[position:] = np.frombuffer(stored, "f4", count)

    MPI.Register_datarep("single", widen, narrow, lambda datatype: datatype.size // 2)
    file.Set_view(0, MPI.DOUBLE, datarep="single")
    file.Write_ordered(np.array([world.rank + 0.5]))
    expected = [rank + 0.5 for rank in range(world.size)]
    assert contents(file, path, "f4").tolist() == expected
    file.Read(back := np.zeros(world.size))
    assert back.tolist() == expected


@pytest.mark.star
def test_in_atomic_mode_a_reader_sees_whole_writes(world, file):
    file.Set_atomicity(True)
    set_view(file, 0, MPI.BYTE, MPI.BYTE.Create_resized(0, 3000))
    back = np.zeros(200, "u1")
    for _ in range(20):
        file.Write_at(0, np.full(200, world.rank, "u1"))
        file.Read_at(0, back)
        assert len(set(back)) == 1


@pytest.mark.parametrize("typed", [True, pytest.param(False, marks=pytest.mark.star)])
def test_a_swapped_array_keeps_its_byte_order(world, file, path, typed):
    swapped = np.dtype("f4").newbyteorder()
    data, back = np.array([1.5, world.rank], swapped), np.zeros(2, swapped)
    file.Write_at_all(8 * world.rank, [data, MPI.FLOAT] if typed else data)
    assert contents(file, path, swapped)[1::2].tolist() == list(range(world.size))
    file.Read_at(0, [back, MPI.FLOAT] if typed else back)
    assert back.tolist() == [1.5, 0]


@pytest.mark.star
def test_a_closed_file_is_refused_through_another_handle(world, path):
    file = MPI.File.Open(world, path, CREATE)
    MPI.File(file).Close()
    assert error_class(file.Write, b"late") == error_class(file.Close) == MPI.ERR_FILE
