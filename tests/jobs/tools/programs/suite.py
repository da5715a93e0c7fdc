"""A program for test_pytest_plugin.py."""

import threading
import time

import pytest
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.rank


@pytest.fixture(scope="module")
def wide():
    dup = comm.Dup()
    yield dup
    assert dup.allreduce(1) == 3


@pytest.fixture
def together():
    yield
    assert comm.allgather(rank) == [0, 1, 2]
    open(f"torn_down_{rank}", "w").close()


@pytest.fixture
def bad_setup():
    assert rank != 2, "no set-up"
    comm.barrier()


@pytest.fixture
def bad_teardown():
    yield
    assert rank != 1, "no teardown"
    comm.barrier()


@pytest.fixture
def pool():
    if rank:
        assert comm.recv(source=0) == "stop"
    yield
    if not rank:
        for worker in (1, 2):
            comm.send("stop", worker)


@pytest.fixture(scope="module")
def late():
    return comm.Dup()


@pytest.fixture(scope="module")
def window():
    return MPI.Win.Create(bytearray([rank]), comm=comm)


@pytest.mark.mpi(min_size=3)
def test_passes():
    assert comm.allreduce(1) == 3


def test_before_collective(together, window):
    print("said on", rank)
    assert rank != 1, "the cause"
    window.Fence()


def test_before_send(wide):
    for each in (comm, wide):
        each.send("stale", (rank + 1) % 3)
        each.isend(bytes(1 << 20), (rank + 1) % 3, tag=1)
        each.irecv(tag=7)
    assert rank != 0, "the cause"
    comm.recv(source=0, tag=2)


def test_starts_clean(wide, window):
    window.Fence()
    window.Get(got := bytearray(1), (rank + 1) % 3)
    window.Fence()
    assert got[0] == (rank + 1) % 3
    for each in (comm, wide):
        assert not each.iprobe()
        each.barrier()
        assert each.sendrecv(rank, (rank + 1) % 3, sendtag=7) == (rank - 1) % 3


def test_peers_poll():
    assert rank != 2, "the cause"
    request = comm.irecv(source=2)
    while not (request.test()[0] if rank else comm.iprobe()):
        time.sleep(0.001)


def test_peers_wait_in_threads():
    assert rank != 1, "the cause"
    got = []
    thread = threading.Thread(target=lambda: got.append(comm.recv(source=1)))
    thread.start()
    thread.join()
    assert got


def test_two_causes():
    if rank == 0:
        raise KeyError("first")
    if rank == 2:
        raise ValueError("second")
    comm.barrier()


def test_setup(bad_setup):
    pass


def test_teardown(bad_teardown):
    pass


def test_returns_early():
    if rank != 2:
        comm.barrier()


def test_mismatch():
    comm.bcast(1) if rank == 0 else comm.allgather(1)


def test_slow_rank_is_awaited():
    if rank == 0:
        time.sleep(0.5)
        comm.send("late", 1)
    if rank == 1:
        assert comm.recv() == "late"
    comm.barrier()


def test_workers_serve_during_setup(pool):
    pass


def test_skipped_where_not_needed():
    if rank != 1:
        pytest.skip("not here")


@pytest.mark.skipif(rank == 1, reason="not here")
def test_skipped_where_needed(late):
    pass


def test_fixture_is_tried_again(late):
    assert late.allreduce(1) == 3


@pytest.mark.xfail(strict=True)
def test_xfails_on_one_rank():
    assert rank != 2


def test_skip_hides_no_failure():
    if rank == 0:
        pytest.skip("not here")
    assert rank != 2, "the cause"


@pytest.mark.parametrize("own", [rank])
def test_parameters_may_differ(own):
    assert comm.allgather(own) == [0, 1, 2]
