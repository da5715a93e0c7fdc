"""A collective is called again with one thing changed, and must not act as it did before.

A schedule is kept for the next call of the same shape. Each test changes something that the key
of that cache could miss, and most end by going back to the first call.
"""

import array
import functools

import numpy as np
import pytest

import nuvec_mpi
from nuvec_mpi import MPI

pytestmark = pytest.mark.mpi

COUNTS = [2, 9000]  # on both sides of the eager limit
SEQUENCES = {"list": list, "i4": lambda items: np.array(items, "i4"), "i8": np.array}


def block(rank, count, turn=0):
    """Return numbers that differ for each rank, offset and turn."""
    return np.arange(count, dtype="i8") + 10**6 * (rank + 1) ** 2 + 10**9 * turn


def blocks(comm, count, turn=0):
    return np.array([block(rank, count, turn) for rank in range(comm.size)])


def blank(*shape):
    return np.full(shape, -1, "i8")


@pytest.fixture(params=["blocking", "nonblocking", "persistent"])
def call(request):
    """Makes a collective call in one of its three forms."""

    def make(comm, name, *args):
        if request.param == "blocking":
            getattr(comm, name)(*args)
        elif request.param == "nonblocking":
            getattr(comm, "I" + name.lower())(*args).Wait()
        else:
            persistent = getattr(comm, name + "_init")(*args)
            persistent.Start()
            persistent.Wait()
            persistent.Free()

    return make


@pytest.mark.parametrize("count", COUNTS)
def test_another_root(world, call, count):
    out, table = blank(count), blank(world.size, count)
    for turn, root in enumerate([*range(world.size), 0]):
        every, is_root = blocks(world, count, turn), world.rank == root
        out[:] = mine = every[world.rank]
        call(world, "Bcast", out, root)
        assert np.array_equal(out, every[root])
        call(world, "Reduce", mine, out, MPI.SUM, root)
        assert not is_root or np.array_equal(out, every.sum(axis=0))
        table[:] = -1
        call(world, "Gather", mine, table, root)
        assert np.array_equal(table, every) if is_root else (table == -1).all()
        call(world, "Scatter", table, out, root)
        assert np.array_equal(out, mine)


@pytest.mark.parametrize("count", COUNTS)
def test_another_op_or_type_of_the_same_width(world, call, count):
    ops = [(MPI.SUM, np.add), (MPI.MAX, np.maximum), (MPI.MIN, np.minimum), (MPI.SUM, np.add)]
    mine, out = blank(2, count)
    for dtype in ("i8", "f8", "i4", "f4", "i8"):
        source, result = mine.view(dtype), out.view(dtype)
        every = ((blocks(world, len(source)) * 7919) % 2003 - 1000).astype(dtype)
        source[:] = every[world.rank]
        for op, function in ops:
            call(world, "Allreduce", source, result, op)
            assert np.array_equal(result, function.reduce(every)), (dtype, function)
            call(world, "Scan", source, result, op)
            assert np.array_equal(result, function.reduce(every[: world.rank + 1]))


def test_one_buffer_and_spec_with_another_count_or_type(world, call):
    mine, out = block(world.rank, 9000), blank(9000)
    send, receive = [mine, 0, None], [out, 0, None]
    for count, datatype, dtype in [
        (4, MPI.INT64_T, "i8"),
        (9000, MPI.INT64_T, "i8"),
        (0, MPI.INT64_T, "i8"),
        (4, MPI.INT32_T, "i4"),
        (8, MPI.INT32_T, "i4"),
        (4, MPI.INT64_T, "i8"),
    ]:
        send[1:] = receive[1:] = count, datatype
        out[:] = -1
        call(world, "Allreduce", send, receive, MPI.SUM)
        want = blocks(world, 9000).view(dtype)[:, :count].sum(axis=0)
        assert np.array_equal(out.view(dtype)[:count], want)
        assert (out.view(dtype)[count:] == -1).all()


@pytest.mark.parametrize("kind", SEQUENCES)
def test_counts_and_displacements_that_are_changed_in_place(world, call, kind):
    size, me, root = world.size, world.rank, world.size - 1
    counts, starts = SEQUENCES[kind]([0] * size), SEQUENCES[kind]([0] * size)
    table, part = blank(10 * size), blank(10)
    spec = [table, counts, starts, MPI.INT64_T]
    # The total stays the same, and from one turn to the next so may either sequence.
    for turn, (shift, step) in enumerate([(0, 1), (0, -1), (1, -1), (1, 1), (0, 1)]):
        counts[:] = [(rank + shift) % size % 9 + 1 for rank in range(size)]
        starts[:] = list(range(0, 10 * size, 10))[::step]
        want, mine = blank(10 * size), block(me, counts[me], turn)
        for rank in range(size):
            want[starts[rank] :][: counts[rank]] = block(rank, counts[rank], turn)
        table[:] = -1
        call(world, "Allgatherv", mine, spec)
        assert np.array_equal(table, want)
        table[:] = part[:] = -1
        call(world, "Gatherv", mine, spec, root)
        assert me != root or np.array_equal(table, want)
        call(world, "Scatterv", spec, part[: counts[me]], root)
        assert part.tolist() == [*mine, *[-1] * (10 - len(mine))]
        table[:] = -1
        call(world, "Alltoallv", [mine, [len(mine)] * size, [0] * size, MPI.INT64_T], spec)
        assert np.array_equal(table, want)
        total, before = sum(counts), sum(counts[:me])
        call(world, "Reduce_scatter", block(me, total, turn), part[: len(mine)], counts, MPI.SUM)
        sums = blocks(world, total, turn).sum(axis=0)
        assert np.array_equal(part[: len(mine)], sums[before:][: len(mine)])


@pytest.mark.parametrize("count", COUNTS)
def test_in_place_and_not_by_turns(world, call, count):
    size, me = world.size, world.rank
    out, table = blank(count), blank(size, count)
    for turn, in_place in enumerate([False, True, False, True]):
        every = blocks(world, count, turn)
        source = MPI.IN_PLACE if in_place else every[me]
        out[:] = every[me] if in_place else -1
        call(world, "Allreduce", source, out, MPI.SUM)
        assert np.array_equal(out, every.sum(axis=0))
        out[:] = every[me] if in_place else -1
        call(world, "Reduce", source if me == 0 else every[me], out, MPI.SUM, 0)
        assert me != 0 or np.array_equal(out, every.sum(axis=0))
        table[:] = -1
        table[me] = every[me] if in_place else -1
        call(world, "Allgather", source, table)
        assert np.array_equal(table, every)
        outgoing = every + 10**12 * me
        table[:] = outgoing if in_place else -1
        call(world, "Alltoall", MPI.IN_PLACE if in_place else outgoing, table)
        assert np.array_equal(table, [every[me] + 10**12 * rank for rank in range(size)])


@pytest.mark.star
@pytest.mark.parametrize("count", COUNTS)
def test_buffers_that_overlap_and_that_do_not_by_turns(world, call, count):
    size, me, length = world.size, world.rank, world.size * count
    memory, every = blank(2 * length), blocks(world, length)
    for offset in (length, 0, 1, count, length):
        source, out = memory[:length], memory[offset:][:length]
        source[:] = every[me]
        call(world, "Allreduce", source, out, MPI.SUM)
        assert np.array_equal(out, every.sum(axis=0)), offset
        source[:] = every[me]
        call(world, "Alltoall", source, out)
        assert np.array_equal(out, every.reshape(size, size, count)[:, me].ravel()), offset
        memory[offset:][:count] = every[me, :count]
        call(world, "Allgather", memory[offset:][:count], source)
        assert np.array_equal(source, every[:, :count].ravel()), offset


@pytest.mark.star
@pytest.mark.parametrize("count", COUNTS)
def test_arrays_of_one_shape_with_other_strides(world, call, count):
    every = blocks(world, count)
    for step in (1, 2, 3, -1, 1):
        memory = blank(2, 3 * count)
        source, out = memory[:, ::step][:, :count]
        source[:] = every[world.rank]
        call(world, "Allreduce", source, out, MPI.SUM)
        assert np.array_equal(out, every.sum(axis=0)), step
        assert np.count_nonzero(memory != -1) == 2 * count


def test_a_datatype_is_freed_and_another_of_the_same_size_and_extent_is_made(world, call):
    """The new one is likely to get the old one's handle or address."""
    every, table = blocks(world, 6), blank(world.size, 6)
    for places in ([0, 1, 5], [0, 2, 5], [0, 4, 5], [0, 1, 5]):
        datatype = MPI.INT64_T.Create_indexed_block(1, places).Commit()
        table[:] = -1
        call(world, "Allgather", [every[world.rank], 1, datatype], [table, 1, datatype])
        datatype.Free()
        del datatype
        assert np.array_equal(table, np.where(np.isin(range(6), places), every, -1))


@pytest.mark.parametrize("count", COUNTS)
def test_an_op_is_freed_and_another_is_made(world, call, count):
    def apply(function, left, right, datatype):
        kept = np.frombuffer(right, "i8")
        kept[:] = function(np.frombuffer(left, "i8"), kept)

    every, out = blocks(world, count), blank(count)
    for function, commute in [
        (np.add, True),
        (np.bitwise_xor, True),
        (lambda left, right: left, False),
        (lambda left, right: right, False),
        (np.add, True),
    ]:
        op = MPI.Op.Create(functools.partial(apply, function), commute)
        call(world, "Allreduce", every[world.rank], out, op)
        op.Free()
        del op
        assert np.array_equal(out, functools.reduce(function, every))


def test_a_communicator_is_freed_and_another_is_made(world, call):
    size, me = world.size, world.rank
    for order, parts in [(1, 1), (-1, 1), (1, 2), (-1, 2), (1, 1)]:
        comm = world.Split(me % parts, order * me)
        members = list(range(me % parts, size, parts))[::order]
        table, out = blank(len(members), 2), block(me, 2)
        call(comm, "Allgather", out, table)
        call(comm, "Bcast", out, 0)
        comm.Free()
        del comm
        assert np.array_equal(table, blocks(world, 2)[members])
        assert np.array_equal(out, block(members[0], 2))


@pytest.mark.parametrize("kind", ["bytearray", "array", "ndarray"])
def test_buffers_that_are_resized_between_calls(world, call, kind):
    """None of them can be resized while a finished call still holds on to it."""
    make = {"bytearray": bytearray, "array": lambda: array.array("B")}
    mine, out = (make.get(kind, lambda: np.zeros(0, "u1"))() for _ in range(2))
    for turn, count in enumerate([2, 2, 9000, 1, 2]):
        every = blocks(world, count, turn)
        if kind == "ndarray":
            mine.resize(8 * count, refcheck=False)
            out.resize(8 * count, refcheck=False)
        else:
            del mine[:], out[:]
            mine.extend(bytes(8 * count))
            out.extend(bytes(8 * count))
        np.frombuffer(mine, "i8")[:] = every[world.rank]
        call(world, "Allreduce", [mine, MPI.INT64_T], [out, MPI.INT64_T], MPI.SUM)
        assert bytes(out) == every.sum(axis=0).tobytes()
        call(world, "Bcast", mine, 0)
        assert bytes(mine) == every[0].tobytes()


def test_calls_in_flight_outlast_hundreds_of_other_shapes(world):
    """That is more than a cache would keep, so their schedules are dropped from it."""
    every, first, second = blocks(world, 9000), blank(9000), blank(9000)
    persistent = world.Allreduce_init(every[world.rank], first)
    pending = world.Iallreduce(every[world.rank], second)
    for count in range(1, 300):
        out = blank(count)
        world.Allreduce(every[world.rank, :count], out)
        assert np.array_equal(out, every[:, :count].sum(axis=0))
    persistent.Start()
    MPI.Request.Waitall([persistent, pending])
    persistent.Free()
    assert np.array_equal([first, second], [every.sum(axis=0)] * 2)


@pytest.mark.star
@pytest.mark.mpi(min_size=2)
def test_a_mismatch_is_found_though_each_rank_has_made_its_call_before(world):
    out = blank(2)
    for op in (MPI.SUM, MPI.MAX):
        world.Allreduce(block(world.rank, 2), out, op)
    with pytest.raises(nuvec_mpi.MismatchError):
        world.Allreduce(block(world.rank, 2), out, MPI.SUM if world.rank else MPI.MAX)
