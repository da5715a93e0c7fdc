"""The calls for going on after a failure, where no rank has failed."""

import time

import numpy as np
import pytest

from nuvec_mpi import MPI
from nuvec_mpi._collectives import internal, plans
from nuvec_mpi._core.staging import Staging

pytestmark = [pytest.mark.mpi(min_size=2), pytest.mark.star]


def partitioned(comm):
    request = comm.Precv_init(np.zeros(4), 2, 0)
    request.Start()
    request.Wait()


BLOCKING = {
    "recv": lambda comm: comm.recv(source=0),
    "wildcard": lambda comm: comm.irecv().wait(),
    "probe": lambda comm: comm.Probe(0),
    "ssend": lambda comm: comm.ssend(1, 0),
    "large send": lambda comm: comm.Send(np.zeros(1 << 17), 0),
    "barrier": lambda comm: comm.Barrier(),
    "nonblocking": lambda comm: comm.Ibcast(np.zeros(4)).Wait(),
    "partitioned": partitioned,
    "leaders": lambda comm: MPI.COMM_SELF.Create_intercomm(0, comm, int(comm.rank == 0)),
}


@pytest.mark.parametrize("call", BLOCKING.values(), ids=BLOCKING)
def test_revoke_ends_pending_calls_on_every_rank(world, call):
    if world.rank == 0:
        time.sleep(0.03)
        world.Revoke()
    with pytest.raises(MPI.Exception, match=r"revoked by rank 0 at .*test_revoking") as caught:
        call(world)
    assert caught.value.error_class == MPI.ERR_REVOKED and world.Is_revoked()
    fresh = world.Shrink()
    assert fresh.allgather(world.rank) == list(range(world.size))
    fresh.Free()


def assert_revoked(call):
    with pytest.raises(MPI.Exception) as caught:
        call()
    assert caught.value.error_class == MPI.ERR_REVOKED


def revoking_first(comm, function):
    """Return `function`, with a revoke before it, as the thread that reads messages may make."""
    return lambda *args: (comm.Revoke(), function(*args))[1]


TAGGED = {
    "recv": lambda comm, tag: comm.recv(source=0, tag=tag),
    "wildcard": lambda comm, tag: comm.irecv(tag=tag).wait(),
    "probe": lambda comm, tag: comm.Probe(0, tag),
    "ssend": lambda comm, tag: comm.ssend(1, 0, tag),
    "large send": lambda comm, tag: comm.Send(np.zeros(1 << 17), 0, tag),
    "exchange": lambda comm, tag: comm.Sendrecv(np.zeros(1), 0, tag, np.zeros(1), 0, 1),
}


@pytest.mark.parametrize("call", TAGGED.values(), ids=TAGGED)
def test_news_of_a_revoke_that_comes_as_a_tag_is_read(call):
    comm = MPI.COMM_SELF.Dup()

    class Tag:
        __index__ = revoking_first(comm, lambda self: 0)

    assert_revoked(lambda: call(comm, Tag()))


@pytest.mark.parametrize("name", ["Barrier", "Ibarrier"])
def test_news_of_a_revoke_that_comes_as_a_collective_is_planned(monkeypatch, name):
    comm = MPI.COMM_SELF.Dup()
    monkeypatch.setattr(plans, "barrier", revoking_first(comm, plans.barrier))
    assert_revoked(comm.Barrier if name == "Barrier" else lambda: comm.Ibarrier().Wait())


STAGED = {
    "send": lambda comm, spec: comm.Ssend(spec, 0),
    "persistent": lambda comm, spec: ((made := comm.Ssend_init(spec, 0)).Start(), made.Wait()),
    "collective": lambda comm, spec: comm.Allgather(spec, np.zeros(2)),
}


@pytest.mark.parametrize("call", STAGED.values(), ids=STAGED)
def test_news_of_a_revoke_that_comes_as_a_buffer_is_packed(monkeypatch, call):
    comm = MPI.COMM_SELF.Dup()
    monkeypatch.setattr(Staging, "load", revoking_first(comm, Staging.load))
    assert_revoked(lambda: call(comm, np.zeros(3)[::2]))


def test_revoke_reaches_a_matched_message_and_a_persistent_collective_in_the_making(monkeypatch):
    comm, claim_id = MPI.COMM_SELF.Dup(), internal.claim_id
    comm.send("matched", 0)
    message = comm.mprobe()
    monkeypatch.setattr(internal, "claim_id", lambda state: (claim_id(state), comm.Revoke())[0])
    request = comm.Barrier_init()
    for call in (message.recv, lambda: (request.Start(), request.Wait())):
        with pytest.raises(MPI.Exception, match="revoked"):
            call()


def test_revoke_ends_a_persistent_collective(world):
    request = world.Barrier_init()
    world.Agree(1)
    if world.rank == 0:
        time.sleep(0.03)
        world.Revoke()
    with pytest.raises(MPI.Exception) as caught:
        request.Start()
        request.Wait()
    assert caught.value.error_class == MPI.ERR_REVOKED
    request.Free()


def test_agreements_may_overlap(comm):
    flags = [np.array([~(1 << comm.rank) << turn], "i") for turn in range(4)]
    MPI.Request.Waitall([comm.Iagree(flag) for flag in flags])
    assert [flag[0] for flag in flags] == [-1 << (comm.size + turn) for turn in range(4)]
    assert comm.Agree(6 if comm.rank else 7) == (6 if comm.size > 1 else 7)
    assert comm.Get_failed().size == comm.Ack_failed() == 0


def test_each_group_agrees_on_the_flags_of_the_other(world):
    first = world.rank == 0
    group = world.Split(first)
    both = group.Create_intercomm(0, world, 1 if first else 0)
    assert both.Agree(5 if first else 3) == (3 if first else 5)
    both.Free()
    group.Free()
