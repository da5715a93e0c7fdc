"""One-sided communication."""

import time
from concurrent.futures import ThreadPoolExecutor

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


def test_fences_hold_whether_ranks_come_together_or_late(world, window):
    win, mine = window(2)
    right, value = (world.rank + 1) % world.size, np.zeros(1)
    win.Fence()
    for turn in range(1, 60):
        if turn % 7 == world.rank:
            time.sleep(turn * 2e-5)
        value[0] = turn
        win.Put(value, right, turn % 2)
        win.Fence(0 if turn % 5 else np.int32(0))
        assert mine[turn % 2] == turn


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


def test_no_reader_sees_a_writers_half_done_update(world, window):
    win, mine = window(2)
    seen = np.zeros(2)
    for turn in range(45):
        writes = (turn + world.rank) % 3 == 0
        win.Lock(0, MPI.LOCK_EXCLUSIVE if writes else MPI.LOCK_SHARED)
        win.Get(seen, 0)
        win.Flush(0)
        halves = seen.tolist()
        seen += 1
        for at in range(2 * writes):
            win.Put(seen[at : at + 1], 0, at)
            win.Flush(0)
            if turn % 15 < 3:
                time.sleep(0.001)
        win.Unlock(0)
        assert halves[0] == halves[1]
    world.Barrier()
    assert np.all(mine == (0 if world.rank else 15 * world.size))


@pytest.mark.star
def test_threads_draw_tickets_at_once(world, window):
    win, _ = window(1)
    one, tickets = np.ones(1), np.zeros((3, 20))

    def draw(row):
        for turn in range(len(row)):
            win.Fetch_and_op(one, row[turn : turn + 1], 0)
            win.Flush(0)

    win.Lock_all()
    with ThreadPoolExecutor(len(tickets)) as pool:
        list(pool.map(draw, tickets))
    win.Unlock_all()
    assert np.sort(world.allgather(tickets), None).tolist() == list(range(60 * world.size))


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
    for address in (0, -8, 2**63 - 1, 2**70):
        assert error_class(win.Get, np.ones(1), right, address) == MPI.ERR_RMA_RANGE
    assert error_class(win.Detach, memory[1:2]) == MPI.ERR_BASE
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


def is_queued(window, rank):
    if window.calls is window:
        return rank in window._locks._queue
    return window.calls.claims(0)[rank] & 4  # it has a ticket


@pytest.mark.star
@pytest.mark.mpi(min_size=3)
def test_a_late_reader_does_not_overtake_a_waiting_writer(world):
    win, value = MPI.Win.Create(np.zeros(1), 8, comm=world), np.ones(1)
    if world.rank == 0:
        win.Lock(0, MPI.LOCK_SHARED)
    world.Barrier()
    if world.rank == 0:
        for rank in range(1, world.size):
            world.send(None, rank)
            while not is_queued(win._window, rank):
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


@pytest.mark.star
@pytest.mark.incorrect
@pytest.mark.parametrize("count", [1, 5000])
def test_what_is_fetched_on_one_host_is_there_at_once(world, window, count):
    win, mine = window(count)
    mine[:] = 7
    world.Barrier()
    right, one = (world.rank + 1) % world.size, np.ones(1)
    got, before, single = np.zeros(count), np.zeros(count), np.zeros(2)
    win.Lock(right)
    win.Get(got, right)
    assert np.all(got == 7)
    win.Get_accumulate(got, before, right)
    assert np.all(before == 7)
    win.Fetch_and_op(one, single[:1], right)
    win.Compare_and_swap(one, one, single[1:], right)
    assert single.tolist() == [14, 15]
    win.Unlock(right)


@pytest.mark.star
@pytest.mark.incorrect
@pytest.mark.parametrize("fenced", [False, True])
@pytest.mark.parametrize("count", [1, 3000, 300_000])
def test_the_accesses_of_one_origin_take_effect_in_order(world, window, count, fenced):
    win, mine = window(count)
    right, ones, threes = (world.rank + 1) % world.size, np.ones(count), np.full(count, 3.0)
    seen = np.full((3, count), -1.0)
    win.Fence() if fenced else win.Lock(right)
    requests = [win.Rget(seen[0], right)]
    win.Put(ones[:1], right, count - 1)
    win.Put(ones, right)
    win.Accumulate(threes, right)
    requests.append(win.Rget(seen[1], right))
    win.Accumulate(threes[:1], right, count - 1, MPI.PROD)
    win.Put(threes, right)
    requests.append(win.Rget(seen[2], right))
    win.Accumulate(ones[:1], right, count - 1)
    MPI.Request.Waitall(requests)
    win.Fence() if fenced else win.Unlock(right)
    world.Barrier()
    assert [np.unique(row).tolist() for row in seen] == [[0], [4], [3]]
    assert mine[-1] == 4 and np.all(mine[:-1] == 3)


@pytest.mark.parametrize("is_complex", [False, True])
def test_accumulates_are_atomic_in_every_form(world, window, is_complex):
    win, mine = window(6)
    datatype, op = (MPI.C_FLOAT_COMPLEX, MPI.PROD) if is_complex else (MPI.INT64_T, MPI.SUM)
    cells, turns = mine.view("c8" if is_complex else "i8"), 21
    cells[:] = 1
    spread = datatype.Create_vector(3, 1, 2).Commit()
    operand, before = np.full(6, 1j if is_complex else 1, cells.dtype), cells[:3].copy()
    world.Barrier()
    win.Lock_all()
    for _ in range(turns):
        win.Accumulate([operand, datatype], 0, op=op)
        win.Accumulate([operand, 1, spread], 0, (0, 1, spread), op)
        win.Get_accumulate([operand[:3], datatype], [before, datatype], 0, (1, 1, spread), op)
        win.Flush_local(0)
    win.Unlock_all()
    spread.Free()
    world.Barrier()
    total = 2 * turns * world.size
    assert world.rank or np.all(cells == (1j ** (total % 4) if is_complex else 1 + total))


@pytest.mark.parametrize("side", [4, 300])
def test_a_column_goes_into_a_column_and_comes_back(world, window, side):
    win, mine = window(side * side)
    column = MPI.DOUBLE.Create_vector(side, 1, side).Commit()
    right, left = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    grid, back = np.arange(side * side, dtype="f8"), np.zeros(side * side)
    sent = grid + world.rank
    win.Fence()
    win.Put([sent, 1, column], right, (1, 1, column))
    win.Fence()
    win.Get([back, 1, column], right, (1, 1, column))
    win.Fence()
    column.Free()
    assert np.array_equal(mine[1::side], grid[::side] + left)
    assert np.array_equal(back[::side], sent[::side])
    assert mine.sum() == mine[1::side].sum() and back.sum() == back[::side].sum()


@pytest.mark.star
def test_a_record_of_several_types_is_not_summed_as_its_first(world, window):
    win, mine = window(3)
    record = MPI.Datatype.Create_struct([2, 1], [0, 16], [MPI.INT, MPI.DOUBLE]).Commit()
    win.Fence()
    assert error_class(win.Accumulate, np.ones(4, "i"), 0, (0, 1, record)) == MPI.ERR_OP
    win.Fence()
    record.Free()
    assert not mine.any()


@pytest.mark.star
def test_a_strided_array_goes_to_a_derived_type(world, window):
    win, mine = window(6)
    spread, back = MPI.DOUBLE.Create_vector(3, 1, 2).Commit(), np.zeros(8)
    right = (world.rank + 1) % world.size
    win.Fence()
    win.Put(np.arange(1.0, 7.0)[::3], right, (0, 1, spread))
    win.Fence()
    win.Get(back[::2], right, (0, 1, spread))
    win.Fence()
    assert mine.tolist() == [1, 0, 4, 0, 0, 0] and back.tolist() == [1, 0, 4, 0, 0, 0, 0, 0]


def test_more_stores_in_one_epoch_than_an_inbox_holds(world):
    win = MPI.Win.Create(total := np.zeros(1000), 8, comm=world)
    ones = np.ones(1000)
    win.Fence()
    for _ in range(50):
        win.Accumulate(ones, 0)
    win.Fence()
    assert np.all(total == (0 if world.rank else 50 * world.size))
    win.Free()


@pytest.mark.star
def test_a_window_freed_through_another_handle_is_refused(world):
    win = MPI.Win.Create(memory := bytearray(8), comm=world)
    other = MPI.Win(win)
    win.Free()
    memory.clear()  # nothing keeps it exported
    assert error_class(other.Lock, 0) == error_class(other.Fence) == MPI.ERR_WIN
