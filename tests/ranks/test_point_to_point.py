"""Sends, receives, probes and requests."""

import gc
import pickle
import threading
import tracemalloc

import numpy as np
import pytest

from nuvec_mpi import MPI

pytestmark = pytest.mark.mpi(min_size=2)

SIZES = [0, 8, 20_000, 65_536, 65_537, 3_000_000]


def ring(comm):
    return (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size


def data(rank, size):
    return (np.arange(size) * (rank + 1)).astype("u1")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("mode", ["Isend", "Issend"])
@pytest.mark.parametrize("posted_first", [False, True])
def test_a_message_fills_the_start_of_its_buffer(world, size, mode, posted_first):
    (left, right), status = ring(world), MPI.Status()
    out, mine = np.full(size + 3, 9, "u1"), data(world.rank, size)
    if posted_first:
        receive = world.Irecv(out, left, 5)
        world.Barrier()
    send = getattr(world, mode)(mine, right, 5)
    if not posted_first:
        world.Probe(left, 5)
        receive = world.Irecv(out, MPI.ANY_SOURCE)
    receive.Wait(status)
    send.Wait()
    assert (status.source, status.tag, status.count) == (left, 5, size)
    assert np.array_equal(out, np.r_[data(left, size), 9, 9, 9])
    assert not receive and not send


def test_messages_of_mixed_sizes_keep_their_order(world):
    left, right = ring(world)
    sends = [world.isend(bytes(size), right, tag=at % 2) for at, size in enumerate(SIZES * 2)]
    assert [len(world.recv(source=left, tag=1)) for _ in SIZES] == SIZES[1::2] * 2
    assert [len(world.recv(source=left)) for _ in SIZES] == SIZES[::2] * 2
    MPI.Request.waitall(sends)


def test_the_oldest_receive_that_fits_gets_the_message(world):
    left, right = ring(world)
    receives = [world.irecv(), world.irecv(source=left, tag=1), world.irecv(tag=1)]
    for number in range(3):
        world.send(number, right, tag=1)
    assert MPI.Request.waitall(receives) == [0, 1, 2]


def test_a_synchronous_send_waits_for_its_receive(world):
    left, right = ring(world)
    send = world.issend("hello", right)
    message = world.probe(left)
    assert message and not send.Test()
    world.Barrier()
    assert world.recv(source=left) == "hello"
    send.Wait()


def test_a_matched_probe_hides_its_message(world):
    left, right = ring(world)
    sends = [world.isend(word, right) for word in ("first", "second")]
    message = world.mprobe(left)
    assert world.recv(source=left) == "second"
    assert message.recv() == "first"
    MPI.Request.waitall(sends)


def test_cancelling(world):
    status, receive = MPI.Status(), world.Irecv(np.zeros(1), ring(world)[0])
    receive.Cancel()
    receive.Wait(status)
    assert status.Is_cancelled()


@pytest.mark.star
def test_a_cancelled_send_never_arrives(world):
    (left, right), status = ring(world), MPI.Status()
    send = world.Issend(np.zeros(1), right, tag=1)
    send.Cancel()
    send.Wait(status)
    assert status.Is_cancelled()
    world.barrier()  # or the receive below could match the send before it is cancelled
    assert world.sendrecv("next", right, sendtag=2, source=left) == "next"


def test_persistent_requests_read_their_buffer_at_each_start(world):
    (left, right), mine, got = ring(world), np.zeros(1), np.zeros(1)
    requests = [world.Recv_init(got, left), world.Send_init(mine, right)]
    for step in range(3):
        mine[0] = 10 * step + world.rank
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
        assert got[0] == 10 * step + left
    for request in requests:
        request.Free()


@pytest.mark.parametrize("size", [16, pytest.param(400_000, marks=pytest.mark.star)])
def test_truncation_is_an_error_and_writes_nothing_past_the_buffer(world, size):
    (left, right), out = ring(world), np.zeros(size, "u1")
    mine = np.ones(size, "u1")
    send = world.Isend(mine, right)
    with pytest.raises(MPI.Exception) as caught:
        world.Recv(out[: size // 2], left)
    send.Wait()
    assert caught.value.error_class == MPI.ERR_TRUNCATE
    assert not out[size // 2 :].any()
    assert world.sendrecv(world.rank, right, source=left) == left


def test_wrong_ranks_and_tags(world):
    for dest, tag, want in ((world.size, 0, MPI.ERR_RANK), (0, -5, MPI.ERR_TAG)):
        with pytest.raises(MPI.Exception) as caught:
            world.send(None, dest, tag)
        assert caught.value.error_class == want


def test_an_object_can_be_received_as_bytes(world):
    (left, right), status = ring(world), MPI.Status()
    send = world.isend({"array": data(world.rank, 200_000)}, right)
    world.Probe(left, status=status)
    raw = bytearray(status.count)
    world.Recv([raw, MPI.BYTE], left)
    send.wait()
    assert np.array_equal(pickle.loads(raw)["array"], data(left, 200_000))


def test_isend_sends_the_object_as_it_was(world):
    left, right = ring(world)
    array = data(world.rank, 200_000)
    send = world.isend(array, right)
    array[:] = 0
    world.Barrier()
    assert np.array_equal(world.recv(source=left), data(left, 200_000))
    send.wait()


@pytest.mark.star  # on mpi4py and MPICH, this hangs
def test_threads_share_a_communicator(world):
    left, right = ring(world)
    got = {}

    def chat(tag, own):
        got[tag] = [world.sendrecv(step, right, tag, None, left, tag) for step in range(30)]
        got[tag].append(own.allreduce(tag))

    duplicates = [world.Dup() for _ in range(3)]
    threads = [threading.Thread(target=chat, args=pair) for pair in enumerate(duplicates)]
    for thread in threads[:: -1 if world.rank % 2 else 1]:
        thread.start()
    for thread in threads:
        thread.join()
    for duplicate in duplicates:
        duplicate.Free()
    assert got == {tag: [*range(30), tag * world.size] for tag in range(3)}


@pytest.mark.star
@pytest.mark.parametrize("size", [8, 2**20])
def test_dropped_requests_deliver_and_irecv_has_no_size_limit(world, size):
    left, right = ring(world)
    world.Isend(data(world.rank, size), right, tag=1)
    world.isend(data(world.rank, size).tobytes(), right, tag=2)
    gc.collect()
    world.Barrier()
    out = np.zeros(size, "u1")
    assert world.irecv(source=left, tag=2).wait() == data(left, size).tobytes()
    world.Recv(out, left, tag=1)
    assert np.array_equal(out, data(left, size))


@pytest.mark.star
@pytest.mark.incorrect
@pytest.mark.parametrize("size", [8, 2**20])
def test_a_send_to_oneself_does_not_block(world, size):
    array, out = data(1, size), np.zeros(size, "u1")
    world.Send(array, world.rank)
    world.send(array, world.rank)
    array[:] = 0
    world.Recv(out, world.rank)
    assert np.array_equal(out, data(1, size))
    assert np.array_equal(world.recv(source=world.rank), out)


@pytest.mark.star
@pytest.mark.incorrect
def test_sends_past_the_window_go_while_the_receiver_waits_and_keep_their_order(world):
    left, right = ring(world)
    count = 700  # of 60,000 bytes: more than a sender's first credit
    sends = [world.Isend(np.full(7500, number), right) for number in range(count)]
    MPI.Request.Waitall(sends)
    world.Barrier()
    out = np.zeros(7500, int)
    for number in range(count):
        world.Recv(out, left)
        assert out[0] == out[-1] == number


@pytest.mark.parametrize("number", [float, np.uint8, np.array])
def test_ranks_and_tags_may_be_any_number(world, number):
    (left, right), tag, status = map(number, ring(world)), number(3), MPI.Status()
    sends = [world.isend("word", right, tag), world.Isend(b"abc", right, tag)]
    world.Probe(left, tag)
    assert world.recv(None, left, tag, status) == "word"
    out = bytearray(3)
    world.Irecv(out, left, tag).Wait()
    MPI.Request.Waitall(sends)
    assert (status.source, status.tag, out) == (left, 3, b"abc")


def test_a_wrong_status_loses_no_message(world):
    left, right = ring(world)
    sends = [world.isend(word, right) for word in ("first", "second")]
    with pytest.raises(TypeError):
        world.recv(source=left, status=MPI.Status)
    request = world.irecv(source=left)
    with pytest.raises(TypeError):
        request.wait(status=[])
    assert [request.wait(), world.recv(source=left)] == ["first", "second"]
    MPI.Request.Waitall(sends)


@pytest.mark.star
def test_the_copy_of_a_replaced_buffer_is_dropped_once_it_has_left(world):
    (left, right), values = ring(world), np.zeros(1_000_000, "u1")
    tracemalloc.start()
    try:
        for _ in range(20):
            world.Sendrecv_replace(values, right, source=left)
        world.Barrier()
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept < 5 * values.nbytes
