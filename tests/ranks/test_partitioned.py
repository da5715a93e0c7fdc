"""Partitioned sends."""

import numpy as np
import pytest

from nuvec_mpi import MPI

pytestmark = pytest.mark.mpi(min_size=2)


def neighbours(comm):
    return (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size


@pytest.mark.parametrize("length", [12, 120_000])
@pytest.mark.parametrize(("sent", "received"), [(1, 1), (4, 4), (6, 4), (2, 12), (3, 1)])
def test_the_sides_may_have_different_partitions(world, length, sent, received):
    left, right = neighbours(world)
    out, into = np.zeros(length), np.zeros(length)
    send, receive = world.Psend_init(out, sent, right, 5), world.Precv_init(into, received, left, 5)
    for turn in range(3):
        MPI.Prequest.Startall([receive, send])
        for partition in reversed(range(sent)):
            part = slice(partition * length // sent, (partition + 1) * length // sent)
            out[part] = np.arange(length)[part] + turn + world.rank
            send.Pready(partition)
        MPI.Request.Waitall([send, receive])
        assert np.array_equal(into, np.arange(length) + turn + left)
    send.Free()
    receive.Free()


@pytest.mark.star
@pytest.mark.parametrize("length", [12, 120_000])
def test_a_ready_partition_arrives_without_the_others(comm, length):
    left, right = neighbours(comm)
    out, into = np.full(length, comm.rank + 1), np.zeros(length, int)
    send, receive = comm.Psend_init(out, 4, right), comm.Precv_init(into, 2, left)
    MPI.Prequest.Startall([send, receive])
    send.Pready_list([3, 0, 2])
    while not receive.Parrived(1):
        pass
    assert set(into[length // 2 :]) == {left + 1}
    assert not receive.Parrived(0) and not receive.Test()
    comm.Barrier()
    send.Pready(1)
    status = MPI.Status()
    receive.Wait(status)
    send.Wait()
    assert (status.source, status.tag, status.count) == (left, 0, into.nbytes)
    assert set(into) == {left + 1}


def test_requests_match_in_order_and_apart_from_other_messages(world):
    left, right = neighbours(world)
    outs, intos = [np.full(4, 1), np.full(4, 2)], np.zeros((2, 4), int)
    sends = [world.Psend_init(out, 2, right, 0) for out in outs]
    receives = [world.Precv_init(into, 2, left, 0) for into in intos]
    MPI.Prequest.Startall(receives[::-1] + sends[::-1])
    for send in sends[::-1]:
        send.Pready_range(0, 1)
    assert world.sendrecv("plain", right, source=left) == "plain"
    MPI.Request.Waitall(sends + receives)
    assert intos.tolist() == [[1] * 4, [2] * 4]
    for request in sends + receives:
        request.Free()


@pytest.mark.star
def test_a_buffer_may_have_gaps():
    comm, into = MPI.COMM_SELF, np.zeros(8)
    every_other = MPI.DOUBLE.Create_resized(0, 16).Commit()
    send = comm.Psend_init(np.arange(1.0, 5.0), 4, 0)
    receive = comm.Precv_init([into, 2, every_other], 2, 0)
    MPI.Prequest.Startall([send, receive])
    send.Pready_range(2, 3)
    assert receive.Parrived(1) and into.tolist() == [0, 0, 0, 0, 3, 0, 4, 0]
    send.Pready_range(0, 1)
    MPI.Request.Waitall([send, receive])
    assert into.tolist() == [1, 0, 2, 0, 3, 0, 4, 0]


@pytest.mark.star
def test_misuse_is_refused():
    def refused(call, *args):
        with pytest.raises(MPI.Exception) as caught:
            call(*args)
        return caught.value.error_class

    comm = MPI.COMM_SELF
    send, receive = comm.Psend_init(np.zeros(4), 2, 0), comm.Precv_init(np.zeros(2), 2, 0)
    assert refused(comm.Psend_init, np.zeros(4), 0, 0) == MPI.ERR_COUNT
    assert refused(send.Pready, 0) == MPI.ERR_REQUEST
    MPI.Prequest.Startall([send, receive])
    assert refused(send.Parrived, 0) == refused(receive.Pready, 0) == MPI.ERR_REQUEST
    assert refused(send.Pready, 2) == refused(send.Pready_list, [0, 0]) == MPI.ERR_ARG
    send.Pready(1)
    send.Wait()
    assert refused(receive.Wait) == MPI.ERR_TRUNCATE
