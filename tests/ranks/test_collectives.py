"""Collectives on buffers and on objects."""

import operator
import time

import numpy as np
import pytest

from nuvec_mpi import MPI

pytestmark = pytest.mark.mpi

# On both sides of the sizes at which the algorithm or the protocol changes.
COUNTS = [0, 1, 512, 513, 8192, 8193, 150_001]


def block(rank, count):
    return np.arange(count, dtype="f8") + 1000 * rank


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("in_place", [False, True])
def test_allgather(comm, count, in_place):
    out = np.zeros((comm.size, count))
    out[comm.rank] = mine = block(comm.rank, count)
    comm.Allgather(MPI.IN_PLACE if in_place else mine, out)
    assert np.array_equal(out, [block(rank, count) for rank in range(comm.size)])


@pytest.mark.parametrize("scale", [1, 30_000])
@pytest.mark.parametrize("index_type", ["i4", "i8"])
def test_allgatherv_leaves_gaps_and_takes_empty_parts(comm, scale, index_type):
    counts = np.array([rank % 3 * scale for rank in range(comm.size)], index_type)
    starts = np.cumsum(counts + 1) - counts
    out, want = np.full((2, counts.sum() + comm.size), -1.0)
    for rank in range(comm.size):
        want[starts[rank] :][: counts[rank]] = block(rank, counts[rank])
    comm.Allgatherv(block(comm.rank, counts[comm.rank]), [out, counts, starts, MPI.DOUBLE])
    assert np.array_equal(out, want)


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("in_place", [False, True])
def test_allreduce(comm, count, in_place):
    mine = block(comm.rank, count)
    out = mine if in_place else np.zeros(count)
    comm.Allreduce(MPI.IN_PLACE if in_place else mine, out)
    assert np.array_equal(out, sum(block(rank, count) for rank in range(comm.size)))


@pytest.mark.star
@pytest.mark.parametrize("count", [3, 2000, 200_000])
def test_a_float_sum_has_the_bits_of_the_sum_in_rank_order(comm, count):
    def values(rank):
        random = np.random.default_rng(rank)
        return random.normal(size=count) * 10.0 ** random.integers(-8, 8, count)

    want = values(0)
    for rank in range(1, comm.size):
        want = want + values(rank)
    everywhere, at_root = np.zeros((2, count))
    comm.Allreduce(values(comm.rank), everywhere)
    comm.Reduce(values(comm.rank), at_root, root=comm.size - 1)
    assert everywhere.tobytes() == want.tobytes()
    assert comm.rank != comm.size - 1 or at_root.tobytes() == want.tobytes()


@pytest.mark.parametrize("count", [1, 50_000])
def test_an_op_that_does_not_commute_is_applied_in_rank_order(comm, count):
    def append_digit(left, right, datatype):
        digits = np.frombuffer(right, "i8")
        shift = 10 ** np.char.str_len(digits[:1].astype(str))
        digits += np.frombuffer(left, "i8") * shift

    op = MPI.Op.Create(append_digit, commute=False)
    mine, (total, prefix) = np.full(count, comm.rank + 1), np.zeros((2, count), "i8")
    comm.Allreduce(mine, total, op)
    comm.Scan(mine, prefix, op)
    op.Free()
    assert set(total) == {int("123456789"[: comm.size])}
    assert set(prefix) == {int("123456789"[: comm.rank + 1])}


@pytest.mark.star
def test_an_op_sees_whole_vectors(world):
    def keep_largest(left, right, datatype):
        kept = np.frombuffer(right)
        kept[:] = np.sort(np.append(np.frombuffer(left), kept))[len(kept) :]

    count, op = 30_001, MPI.Op.Create(keep_largest, commute=True)
    everything = np.arange(float(count * world.size))
    top = everything[world.rank :: world.size].copy()
    world.Allreduce(MPI.IN_PLACE, [top, MPI.BYTE], op)
    op.Free()
    assert np.array_equal(top, everything[-count:])


def test_minloc_gives_ties_to_the_lowest_location(world):
    value = 7.0 if world.rank == 0 else 2.0
    want = (2.0, 1) if world.size > 1 else (7.0, 0)
    assert world.allreduce((value, world.rank), op=MPI.MINLOC) == want
    pair = np.dtype([("value", "f8"), ("where", "i4")], align=True)
    mine, out = np.array([(value, world.rank)], pair), np.zeros(1, pair)
    world.Allreduce([mine, MPI.DOUBLE_INT], [out, MPI.DOUBLE_INT], op=MPI.MINLOC)
    assert out.tolist() == [want]


def test_persistent_collectives_may_start_in_different_orders(world):
    mine, total, gathered = np.zeros(1), np.zeros(1), np.zeros(world.size)
    requests = [world.Allreduce_init(mine, total), world.Allgather_init(mine, gathered)]
    for step in range(3):
        mine[0] = world.rank + step
        MPI.Prequest.Startall(requests[:: -1 if world.rank % 2 else 1])
        MPI.Request.Waitall(requests)
        assert gathered.tolist() == [rank + step for rank in range(world.size)]
        assert total[0] == gathered.sum()
    for request in requests:
        request.Free()


@pytest.mark.parametrize("size", [1, 10_000, 300_000])
def test_objects_of_unequal_sizes(comm, size):
    def item(rank):
        return {"rank": rank, "data": block(rank, size if rank % 2 == 0 else 1)}

    def same(got, rank):
        return got["rank"] == rank and np.array_equal(got["data"], item(rank)["data"])

    ranks, root, mine = range(comm.size), comm.size - 1, item(comm.rank)
    assert all(map(same, comm.allgather(mine), ranks))
    assert same(comm.bcast(mine, root), root)
    assert same(comm.scatter([item(rank) for rank in ranks], root), comm.rank)
    assert all(map(same, comm.alltoall([mine] * comm.size), ranks))
    gathered = comm.gather(mine, root)
    assert all(map(same, gathered, ranks)) if comm.rank == root else gathered is None
    total = comm.allreduce(block(comm.rank, size))
    assert np.array_equal(total, sum(block(rank, size) for rank in ranks))


def test_object_reductions_keep_rank_order(comm):
    mine, ranks = [comm.rank], list(range(comm.size))
    assert comm.allreduce(mine, op=operator.add) == ranks
    assert comm.reduce(mine, root=0) == (ranks if comm.rank == 0 else None)
    assert comm.scan(mine) == ranks[: comm.rank + 1]
    assert comm.exscan(mine) == (ranks[: comm.rank] or None)


def test_object_reductions_set_the_brackets_that_mpi4py_does(world):
    def padded(left, right):
        return (left[0], right[0]), left[1]

    want = list(range(world.size))
    while len(want) > 1:
        want = [*zip(want[::2], want[1::2], strict=False), *want[len(want) // 2 * 2 :]]
    for padding in (b"", bytes(10_000)):
        mine, root = (world.rank, padding), world.size - 1
        assert world.allreduce(mine, padded) == (want[0], padding)
        total = world.reduce(mine, padded, root)
        assert total == ((want[0], padding) if world.rank == root else None)


def test_every_rank_gets_the_same_result_of_a_function(comm):
    def tagged(left, right):
        return [*left, *right, f"on {comm.rank}"]

    result = comm.allreduce([comm.rank], tagged)
    assert comm.allgather(result) == [result] * comm.size
    assert [item for item in result if isinstance(item, int)] == list(range(comm.size))


@pytest.mark.mpi(min_size=2)
def test_a_function_combines_the_objects_of_the_other_group(world):
    side = world.rank % 2
    half = world.Split(side)
    both = half.Create_intercomm(0, world, 1 - side)
    assert both.allreduce([world.rank], operator.add) == list(range(1 - side, world.size, 2))
    both.Free()
    half.Free()


@pytest.mark.parametrize("count", [4, 100_000])
def test_received_arrays_are_aligned_writable_copies(comm, count):
    mine = block(comm.rank, count)
    for array in [*comm.allgather(mine), comm.bcast(mine), comm.scan(mine)]:
        assert array.flags.writeable and array.flags.aligned
        assert not np.shares_memory(array, mine)


def test_bad_arguments_are_refused_and_the_call_can_be_made_again(world):
    with pytest.raises(MPI.Exception) as caught:
        world.Bcast(np.zeros(1), root=world.size)
    assert caught.value.error_class == MPI.ERR_ROOT
    if world.rank == 0:
        with pytest.raises(ValueError):
            world.Allreduce(np.zeros(2), np.zeros(3))
        with pytest.raises(TypeError):
            world.allgather(x for x in ())
    assert world.allgather(world.rank) == list(range(world.size))


@pytest.mark.star
@pytest.mark.parametrize("count", [2, 3000, 100_000])
def test_one_array_may_be_both_input_and_output(world, count):
    size, total = world.size, sum(range(1, world.size + 1))
    a, b, c, d = (np.full(size * count, world.rank + 1.0) for _ in range(4))
    world.Allreduce([a, MPI.DOUBLE], [a, MPI.DOUBLE])
    world.Reduce(b[:], b, root=size - 1)
    world.Reduce_scatter_block(c, c[:count])
    world.Alltoall(d, d)
    assert (a == total).all() and (c[:count] == total).all()
    assert (b == (total if world.rank == size - 1 else world.rank + 1)).all()
    assert np.array_equal(d, np.repeat(np.arange(size) + 1, count))


@pytest.mark.star
@pytest.mark.parametrize("count", [2, 100_000])
@pytest.mark.parametrize("step", [1, 2])
def test_a_block_may_lie_in_the_buffer_of_all_blocks(world, count, step):
    root, ranks = world.size - 1, np.repeat(np.arange(world.size), count)
    a, b, c, d = np.full((4, step * len(ranks)), world.rank)[:, ::step]
    d[:] = ranks
    world.Allgather(a[:count], a)
    world.Iallgatherv(b[:count], b).Wait()
    world.Gather(c[:count], c, root)
    world.Scatter(d, d[:count], root)
    assert np.array_equal(a, ranks) and np.array_equal(b, ranks)
    assert world.rank != root or np.array_equal(c, ranks)
    assert (d[:count] == world.rank).all()


@pytest.mark.star
@pytest.mark.parametrize("wrap", [np.frombuffer, MPI.buffer, memoryview])
def test_two_objects_may_be_one_piece_of_memory(world, wrap):
    memory = bytearray(8 * 30_000 * world.size)
    values, ring = np.frombuffer(memory), world.Create_cart([world.size], True)
    below, above = ring.Shift(0, 1)
    first, second = [wrap(memory), MPI.DOUBLE], [np.frombuffer(memory), MPI.DOUBLE]
    values[:] = world.rank + 1
    world.Allreduce(first, second)
    assert (values == sum(range(world.size + 1))).all()
    values[:] = world.rank
    world.Sendrecv(first, above, 0, second, below)
    assert (values == below).all()
    values[:] = world.rank
    ring.Neighbor_alltoall(first, second)
    assert np.array_equal(values, np.repeat([below, above], len(values) // 2))
    ring.Free()


def test_a_list_of_numbers_is_not_a_buffer(world):
    with pytest.raises(TypeError):
        world.Bcast([1, 2, 3])
    assert world.bcast([1, 2, 3]) == [1, 2, 3]


@pytest.mark.parametrize("size", [65536, 65537, 262144, 262145])
def test_allgather_at_its_limits_with_a_late_rank(comm, size):
    result = np.zeros((comm.size, size), "u1")
    for turn in range(2 * comm.size):
        blocks = (np.arange(result.size) % (251 - turn)).astype("u1").reshape(result.shape)
        time.sleep(0.01 * (turn == comm.rank))
        comm.Allgather(blocks[comm.rank], result)
        assert np.array_equal(result, blocks)
