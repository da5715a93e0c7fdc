"""Derived datatypes and large payloads. Calls are repeated, since the first takes another way."""

import numpy as np
import pytest

from nuvec_mpi import MPI

pytestmark = pytest.mark.mpi(min_size=2)

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size


def block(array, shape, start):
    return MPI.DOUBLE.Create_subarray(array.shape, shape, start).Commit()


@pytest.mark.parametrize("shape", [(3, 2), (3000, 5), (40, 700)])
def test_alltoallw_turns_rows_into_columns(shape):
    rows, columns = shape
    whole = np.arange(size * rows * size * columns, dtype="d").reshape(size * rows, -1)
    mine, result = np.zeros((rows, size * columns)), np.zeros((size * rows, columns + 1))
    sent = [block(mine, shape, (0, other * columns)) for other in range(size)]
    received = [block(result, shape, (other * rows, 1)) for other in range(size)]
    specs = [mine, sent], [result, ([1] * size, [0] * size), received]
    persistent = comm.Alltoallw_init(*specs)
    calls = [lambda: comm.Alltoallw(*specs), lambda: comm.Ialltoallw(*specs).Wait()]
    for call in 2 * [*calls, lambda: (persistent.Start(), persistent.Wait())]:
        whole += 1
        mine[:] = whole[rank * rows : (rank + 1) * rows]
        call()
        assert np.array_equal(result[:, 1:], whole[:, rank * columns : (rank + 1) * columns])
        assert not result[:, 0].any()
    for handle in (persistent, *sent, *received):
        handle.Free()


@pytest.mark.parametrize("rows", [4, 20_000])
def test_allgather_and_bcast_fill_columns(rows):
    strided = MPI.DOUBLE.Create_vector(rows, 1, size)
    column = strided.Create_resized(0, 8).Commit()
    for turn in range(3):
        expected = np.arange(rows * size, dtype="d").reshape(rows, size) + turn
        table = np.zeros_like(expected)
        comm.Allgather(expected[:, rank].copy(), [table, 1, column])
        assert np.array_equal(table, expected)
        table[:, 0] *= rank == 0
        comm.Bcast([table, 1, column])
        assert np.array_equal(table, expected)
    strided.Free()
    column.Free()


def test_neighbours_swap_the_edges_of_one_array():
    ring, grid = comm.Create_cart([size], [True]), np.zeros((5, 4))
    left, right = ring.Shift(0, 1)
    first, inner, outer, last = (block(grid, (5, 1), (0, at)) for at in range(4))
    specs = [grid, [inner, outer]], [grid, [first, last]]
    ring.Neighbor_alltoallw(*specs)
    persistent = ring.Neighbor_alltoallw_init(*specs)
    calls = [
        lambda: ring.Neighbor_alltoallw(*specs),
        lambda: (persistent.Start(), persistent.Wait()),
    ]
    for turn, call in enumerate(2 * calls):
        grid[:] = 10 * ring.rank + turn
        call()
        assert (grid == 10 * np.array([left, ring.rank, ring.rank, right]) + turn).all()
    for handle in (persistent, ring, first, inner, outer, last):
        handle.Free()


def test_a_large_blocking_send_reaches_a_blocking_receive():
    data, status = np.arange(300_001.0), MPI.Status()
    for _ in range(3):
        if rank == 0:
            comm.Send(data, 1)
        elif rank == 1:
            comm.Recv(room := np.zeros(len(data) + 1), 0, status=status)
            assert np.array_equal(room, [*data, 0]) and status.count == data.nbytes


def bare(array):
    """Return a buffer as Heat makes it: as long as the elements, whatever their strides."""
    return MPI.buffer.fromaddress(array.ctypes.data, array.nbytes)


@pytest.mark.parametrize("same", [lambda b: b, MPI.buffer, lambda b: b[:8], MPI.buffer.toreadonly])
@pytest.mark.parametrize("step", [1, -1])
def test_items_may_reach_beyond_a_buffer_from_an_address(same, step):
    column = (np.arange(50.0).reshape(5, 10) + 100 * rank)[::step, 1]
    columns = np.array([column + 100 * (other - rank) for other in range(size)])
    strided = MPI.DOUBLE.Create_hvector(5, 1, column.strides[0]).Commit()
    spaced = MPI.DOUBLE.Create_resized(0, 24).Commit()
    mine, table = [same(bare(column)), 1, strided], np.zeros((5 * size, 3))
    room, starts = bare(table[:, 1]), [5 * other for other in range(size)]
    sent = [mine[0], [1] * size, [0] * size, [strided] * size]
    for call in 2 * [
        lambda: comm.Allgather(mine, [room, 5, spaced]),
        lambda: comm.Iallgatherv(mine, [room, [5] * size, starts, spaced]).Wait(),
        lambda: comm.Alltoallw(sent, [room, [5] * size, [24 * s for s in starts], [spaced] * size]),
    ]:
        table[:] = 0
        call()
        assert np.array_equal(table[:, 1], columns.ravel()) and not table[:, ::2].any()
    result = np.zeros(5)
    comm.Sendrecv(mine, (rank + 1) % size, 0, [bare(result[:0]), 5, MPI.DOUBLE], (rank - 1) % size)
    assert np.array_equal(result, columns[rank - 1])
    strided.Free()
    spaced.Free()


@pytest.mark.star
def test_only_a_buffer_from_an_address_has_no_bounds_and_its_memory_must_exist():
    data = np.zeros(4)
    with pytest.raises(ValueError, match="of a buffer that has 32"):
        comm.Send([MPI.buffer(data), 5, MPI.DOUBLE], rank)
    for stride in (2**50, -(2**50)):
        far = MPI.DOUBLE.Create_hvector(2, 1, stride).Commit()
        with pytest.raises(MPI.Exception, match="fromaddress reach where there is no memory"):
            comm.Send([bare(data), 1, far], rank)
        far.Free()
