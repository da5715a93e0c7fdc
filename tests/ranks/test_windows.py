"""One-sided communication."""

import time

import numpy as np
import pytest

from nuvec_mpi import MPI

pytestmark = pytest.mark.mpi

# On both sides of the sizes at which data leaves its request, and waits for its receive.
COUNTS = [1, 2048, 2049, 8193, 300_000]


@pytest.fixture(params=["Create", "Allocate", "Allocate_shared"])
def window(request, world):
    """Makes a window of zeroed float64, and returns it with this rank's array."""
    made = []

    def make(count):
        memory = np.zeros(count) if request.param == "Create" else 8 * count
        made.append(win := getattr(MPI.Win, request.param)(memory, 8, comm=world))
        mine = np.frombuffer(win, "f8")
        mine[:] = 0
        world.Barrier()
        return win, mine

    yield make
    for win in made:
        win.Free()


def error_class(call, *args):
    with pytest.raises(MPI.Exception) as caught:
        call(*args)
    return caught.value.Get_error_class()


@pytest.mark.parametrize("count", COUNTS)
def test_put_get_and_accumulate_between_fences(world, window, count):
    win, mine = window(count + 1)
    right, left = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    data, back = np.arange(count, dtype="f8"), np.zeros(count)
    sent = data + world.rank
    win.Fence()
    win.Put(sent, right, 1)
    win.Fence()
    assert mine[0] == 0 and np.array_equal(mine[1:], data + left)
    win.Fence()
    for rank in range(world.size):
        win.Accumulate(data, rank, 1)
    win.Fence()
    win.Get(back, right, 1)
    win.Fence(MPI.MODE_NOSUCCEED)
    assert np.array_equal(back, data * (world.size + 1) + world.rank)


@pytest.mark.parametrize("blocks", [3, 20_000])
def test_derived_types_on_the_target(world, window, blocks):
    win, mine = window(4 * blocks)
    places = 4 * np.arange(blocks) + np.arange(blocks) % 3
    scattered = MPI.DOUBLE.Create_indexed_block(1, places.tolist()).Commit()
    right, target = (world.rank + 1) % world.size, (0, 1, scattered)
    data, before, after = np.arange(1.0, blocks + 1), np.zeros(blocks), np.zeros(blocks)
    win.Lock(right)
    win.Put(data, right, target)
    win.Flush(right)
    win.Rget_accumulate(data, before, right, target, MPI.PROD).Wait()
    win.Flush(right)
    win.Get(after, right, target)
    win.Unlock(right)
    scattered.Free()
    world.Barrier()
    assert np.array_equal(before, data) and np.array_equal(after, data**2)
    assert np.array_equal(mine[places], data**2) and np.count_nonzero(mine) == blocks


def test_every_ticket_is_drawn_once(world, window):
    win, _ = window(1)
    one, tickets = np.ones(1), np.zeros(50)
    win.Lock_all()
    for turn in range(len(tickets)):
        win.Fetch_and_op(one, tickets[turn : turn + 1], 0)
    win.Unlock_all()
    assert sorted(np.concatenate(world.allgather(tickets))) == list(range(50 * world.size))


def test_compare_and_swap_has_one_winner(world):
    win = MPI.Win.Create(cell := np.full(1, -1), 8, comm=world)
    mine, vacant, found = np.array([[world.rank], [-1], [0]])
    win.Fence()
    win.Compare_and_swap(mine, vacant, found, 0)
    win.Fence()
    winner = world.bcast(int(cell[0]))
    assert found[0] == (-1 if world.rank == winner else winner)
    win.Free()


@pytest.mark.parametrize("count", [1, 100_000])
def test_an_exclusive_lock_guards_an_update(world, window, count):
    win, mine = window(count)
    value = np.zeros(count)
    for _ in range(10):
        win.Lock(0)
        win.Get(value, 0)
        win.Flush(0)
        value += 1
        win.Put(value, 0)
        win.Unlock(0)
    world.Barrier()
    assert np.all(mine == (0 if world.rank else 10 * world.size))


def test_post_and_start_in_a_ring(world, window):
    win, mine = window(1)
    right, left = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    whole = world.group
    origins, targets = whole.Incl([left]), whole.Incl([right])
    for turn in range(4):
        win.Post(origins)
        win.Start(targets)
        win.Put(value := np.array([10.0 * turn + world.rank]), right)
        win.Complete()
        while not (win.Test() if turn % 2 else win.Wait()):
            pass
        assert mine[0] == value[0] - world.rank + left
    for group in (whole, origins, targets):
        group.Free()


def test_shared_memory_is_one_block_in_rank_order(world):
    win = MPI.Win.Allocate_shared(8 * (world.rank + 1), 8, comm=world)
    parts = [win.Shared_query(rank)[0] for rank in range(world.size)]
    assert [part.address - parts[0].address for part in parts] == [
        4 * rank * (rank + 1) for rank in range(world.size)
    ]
    np.frombuffer(win, "f8")[:] = world.rank
    win.Fence()
    for rank, part in enumerate(parts):
        assert np.frombuffer(part, "f8").tolist() == [rank] * (rank + 1)
    win.Free()


def test_a_dynamic_window_is_addressed_by_addresses(world):
    win, arrays = MPI.Win.Create_dynamic(comm=world), [np.zeros(5000), np.zeros(5000)]
    for array in arrays:
        win.Attach(array)
    right = (world.rank + 1) % world.size
    first, second = world.allgather(list(map(MPI.Get_address, arrays)))[right]
    data = np.arange(4999.0)
    win.Fence()
    win.Put(data, right, first + 8)
    win.Accumulate(data[3:4], right, second)
    win.Fence()
    assert np.array_equal(arrays[0][1:], data) and arrays[1].sum() == arrays[1][0] == 3
    win.Free()


@pytest.mark.star
def test_one_access_may_span_attached_pieces_but_no_gap(world):
    win, memory = MPI.Win.Create_dynamic(comm=world), np.zeros(9000)
    win.Attach(memory[:1])
    win.Attach(memory[2:3])
    assert error_class(win.Attach, memory[1:4]) == MPI.ERR_RMA_ATTACH
    right = (world.rank + 1) % world.size
    start = world.allgather(MPI.Get_address(memory))[right]
    win.Fence()
    win.Put(np.ones(2), right, (start, 1, MPI.DOUBLE.Create_vector(2, 1, 2).Commit()))
    for count in (2, 9000):
        assert error_class(win.Put, np.ones(count), right, start) == MPI.ERR_RMA_RANGE
    assert error_class(win.Get, np.ones(1), right, 0) == MPI.ERR_RMA_RANGE
    win.Fence()
    assert np.flatnonzero(memory).tolist() == [0, 2]
    win.Detach(memory[:1])
    win.Fence()
    assert error_class(win.Get, np.ones(1), right, start) == MPI.ERR_RMA_RANGE
    win.Free()


@pytest.mark.star
def test_wrong_calls_are_refused_at_the_origin_and_change_nothing(world, window):
    win, mine = window(4)
    seen, one = [], np.ones(1)
    win.Set_errhandler(MPI.Win.Create_errhandler(lambda _, code: seen.append(code)))
    for call, *args in [(win.Put, one, 0), (win.Unlock, 0), (win.Flush, 0), (win.Complete,)]:
        assert error_class(call, *args) == MPI.ERR_RMA_SYNC
    assert seen == [MPI.ERR_RMA_SYNC] * 4
    win.Lock(0, MPI.LOCK_SHARED)
    for expected, call, *args in [
        (MPI.ERR_RMA_RANGE, win.Put, one, 0, 4),
        (MPI.ERR_RMA_RANGE, win.Get, np.ones(5), 0),
        (MPI.ERR_RMA_RANGE, win.Fetch_and_op, one, np.ones(1), 0, 2**62),
        (MPI.ERR_DISP, win.Put, one, 0, -1),
        (MPI.ERR_RANK, win.Put, one, world.size),
        (MPI.ERR_TRUNCATE, win.Put, np.ones(2), 0, (0, 1)),
        (MPI.ERR_TYPE, win.Put, one, 0, (0, 1, MPI.INT64_T)),
        (MPI.ERR_OP, win.Accumulate, one, 0, 0, MPI.BAND),
        (MPI.ERR_OP, win.Accumulate, one, 0, 0, MPI.Op.Create(print)),
        (MPI.ERR_RMA_SYNC, win.Lock, 0),
        (MPI.ERR_RMA_SYNC, win.Fence),
        (MPI.ERR_RMA_SYNC, win.Free),
        (MPI.ERR_LOCKTYPE, win.Lock, 0, 7),
        (MPI.ERR_RMA_FLAVOR, win.Attach, one),
    ]:
        assert error_class(call, *args) == expected
    win.Unlock(0)
    world.Barrier()
    assert not mine.any()


@pytest.mark.star
@pytest.mark.parametrize("make", [MPI.Win.Allocate, MPI.Win.Allocate_shared])
def test_too_much_memory_on_one_rank_fails_on_all(world, make):
    size = 2**60 if world.rank == world.size - 1 else 8
    assert error_class(make, size, 1, MPI.INFO_NULL, world) == MPI.ERR_NO_MEM


@pytest.mark.star
def test_a_target_is_served_while_it_computes(world):
    win = MPI.Win.Create(flags := np.zeros(world.size), 8, comm=world)
    if world.rank == 0:
        give_up = time.monotonic() + 10
        while not flags[1:].all():
            assert time.monotonic() < give_up
    else:
        win.Lock(0)
        win.Put(np.ones(1), 0, world.rank)
        win.Unlock(0)
    win.Free()


@pytest.mark.star
def test_many_accesses_without_a_flush(world):
    win = MPI.Win.Create(total := np.zeros(1), 8, comm=world)
    one = np.ones(1)
    win.Fence()
    for _ in range(5000):
        win.Accumulate(one, (world.rank + 1) % world.size)
    win.Fence()
    assert total[0] == 5000
    win.Free()


@pytest.mark.star
@pytest.mark.mpi(min_size=3)
def test_a_late_reader_does_not_overtake_a_waiting_writer(world):
    win, value = MPI.Win.Create(np.zeros(1), 8, comm=world), np.ones(1)
    if world.rank == 0:
        win.Lock(0, MPI.LOCK_SHARED)
    world.Barrier()
    if world.rank == 0:
        queue = win._window._locks._queue
        for rank in range(1, world.size):
            world.send(None, rank)
            while rank not in queue:
                world.iprobe()
    else:
        world.recv(source=0)
    if world.rank == 1:
        win.Lock(0)
        win.Put(value, 0)
    elif world.rank:
        win.Lock(0, MPI.LOCK_SHARED)
        win.Get(value, 0)
    win.Unlock(0)
    win.Free()
    assert value[0] == 1


def test_a_target_may_name_its_type_by_a_code(world):
    values = np.zeros(4)
    window = MPI.Win.Create(values, values.itemsize, comm=world)
    window.Fence()
    window.Put(np.array([1.0, 2.0]), (world.rank + 1) % world.size, (1, 2, "d"))
    window.Fence()
    window.Free()
    assert values.tolist() == [0, 1, 2, 0]


@pytest.mark.star
def test_a_window_over_a_swapped_array(world):
    swapped, right = np.dtype("f8").newbyteorder(), (world.rank + 1) % world.size
    memory, back = np.array([0, 2.5], swapped), np.zeros(1, swapped)
    win = MPI.Win.Create(memory, 8, comm=world)
    win.Fence()
    win.Put([np.array([1.5], swapped), MPI.DOUBLE], right)
    win.Get(back, right, 1)
    assert error_class(win.Accumulate, np.ones(1), right) == MPI.ERR_TYPE
    win.Fence()
    assert (memory[0], back[0]) == (1.5, 2.5)
    win.Free()
