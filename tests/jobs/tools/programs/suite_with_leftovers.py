"""A program for test_pytest_plugin.py."""

import unittest

import pytest
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.rank


@pytest.fixture(scope="module")
def win():
    yield (win := MPI.Win.Create(bytearray([7]), comm=comm))
    win.Free()


@pytest.fixture
def locked(win):
    win.Lock_all()
    yield
    win.Unlock_all()


def use_everything(win, fail_at=None):
    assert (rank, fail_at) != (1, "group"), "the cause"
    assert MPI.Intracomm.Create_from_group(comm.group).allreduce(1) == 2
    own, other = MPI.COMM_SELF.group, comm.group.Excl([rank])
    assert (rank, fail_at) != (1, "groups"), "the cause"
    assert MPI.Intercomm.Create_from_groups(own, 0, other, 0).allgather(rank) == [1 - rank]
    win.Lock(0)
    win.Get(got := bytearray(1), 0)
    assert (rank, fail_at) != (1, "lock"), "the cause"
    win.Unlock(0)
    comm.barrier()
    win.Post(other), win.Start(other)
    assert (rank, fail_at) != (1, "post"), "the cause"
    win.Complete(), win.Wait()
    assert got[0] == 7


@pytest.mark.parametrize("at", ["group", "groups", "lock", "post", None])
def test_steps(win, at):
    use_everything(win, at)


def test_in_a_fixtures_epoch(locked, record_property):
    record_property("odd", {(1, 2): 3})
    assert rank != 1, "the cause"


def test_before_connect():
    port = comm.bcast(MPI.Open_port() if rank == 0 else None)
    assert rank != 1, "the cause"
    MPI.COMM_SELF.Accept(port)


class TestParts(unittest.TestCase):
    def test_parts(self):
        for part in range(2):
            with self.subTest(part=part):
                assert (rank, part) != (1, 0), "the cause"
                comm.barrier()


def test_last(win):
    use_everything(win)
