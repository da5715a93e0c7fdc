"""Any ordinary numpy array is a buffer."""

import warnings

import numpy as np
import pytest

from nuvec_mpi import MPI

pytestmark = [pytest.mark.mpi(min_size=2), pytest.mark.star]

RECORD = np.dtype([("id", ">u8"), ("weight", "f4", 2), ("name", "U3")])
DTYPES = ["f2", ">f8", "<c16", ">i4", "?", "M8[s]", "m8[ms]", "S5", "U2", "g", RECORD]
LAYOUTS = {
    "plain": lambda array: array,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "backwards": lambda array: array[::-1].copy()[::-1],
}


def values(rank, shape, dtype):
    return (np.arange(np.prod(shape, dtype=int)).reshape(shape) % 7 + rank).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(3,), (0, 2), (90, 200)])
def test_arrays_move_whole(dtype, layout, shape):
    comm, lay = MPI.COMM_WORLD, LAYOUTS[layout]
    mine = lay(values(comm.rank, shape, dtype))
    out = lay(np.zeros((comm.size, *shape), dtype))
    comm.Allgather(mine, out)
    assert all(np.array_equal(out[rank], values(rank, shape, dtype)) for rank in range(comm.size))
    left = (comm.rank - 1) % comm.size
    comm.Sendrecv_replace(mine, (comm.rank + 1) % comm.size, source=left)
    assert np.array_equal(mine, values(left, shape, dtype))


@pytest.mark.parametrize("dtype", ["f2", "M8[s]", "m8[ms]", "i4,f8", RECORD], ids=str)
def test_an_element_of_an_array_is_a_buffer_to_send(dtype):
    comm = MPI.COMM_WORLD
    want, out = values(1, (comm.size,), dtype), np.zeros(comm.size, dtype)
    comm.Allgather(want[comm.rank], out)
    assert np.array_equal(out, want)
    with pytest.raises(BufferError):
        comm.Irecv(out[0])


def test_swapped_complex_numbers_move_as_pairs_of_reals():
    out = np.zeros(2, ">f8")
    MPI.COMM_SELF.Sendrecv([np.array([1 + 2j], ">c16"), MPI.DOUBLE], 0, recvbuf=out)
    assert out.tolist() == [1, 2]


@pytest.mark.parametrize("dtype", ["f2", ">f8", ">c16", ">i4", "<u2"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count", [4, 70_000])
def test_arrays_sum_to_their_values(dtype, layout, count):
    comm, lay = MPI.COMM_WORLD, LAYOUTS[layout]
    total = lay(np.zeros(count, dtype))
    comm.Allreduce(lay(values(comm.rank, count, dtype)), total)
    assert np.array_equal(total, sum(values(rank, count, "i8") for rank in range(comm.size)))


@pytest.mark.parametrize("call", ["Bcast", "Recv", "Allreduce"])
def test_only_mixed_memory_orders_draw_a_warning(call):
    comm, want = MPI.COMM_WORLD, np.arange(6.0).reshape(2, 3)

    def move(order):
        array = np.array(want, order="F" if comm.rank == 0 else order)
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            if call == "Bcast":
                comm.Bcast(array)
            elif call == "Allreduce":
                comm.Allreduce(MPI.IN_PLACE, array, MPI.MAX)
            elif comm.rank < 2:
                comm.Recv(array, 0) if comm.rank else comm.Send(array, 1)
        return array, [warning for warning in seen if "order" in str(warning.message)]

    array, seen = move("F")
    assert np.array_equal(array, want) and not seen
    array, seen = move("C")
    if comm.rank == 1:
        assert [warning.filename for warning in seen] == [__file__]
        assert call == "Allreduce" or array.ravel().tolist() == want.ravel("F").tolist()


@pytest.mark.parametrize("gap", [0, 1, 16, 31, 32])
@pytest.mark.parametrize("writable", [True, False])
def test_buffers_that_lie_one_after_the_other(comm, gap, writable):
    size = 16384
    blocks = (np.arange(comm.size * size) % 251).astype("u1")
    memory = np.zeros((1 + comm.size) * size + gap, "u1")
    mine, result = memory[:size], memory[size + gap :]
    mine[:] = blocks[comm.rank * size :][:size]
    mine.flags.writeable = writable
    for collective in (comm.Allgather, comm.Allgatherv, comm.Gather):
        result[:] = 0
        collective(mine, result)
        assert np.array_equal(result, blocks) or (collective == comm.Gather and comm.rank)
