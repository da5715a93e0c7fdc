"""Messages between endpoints, with seeded random delivery."""

import numpy as np
import pytest
from core_network import CONTEXT, Refused, Status, described, joined

from nuvec_mpi._base.constants import ANY_SOURCE, ANY_TAG
from nuvec_mpi._core import codes
from nuvec_mpi._core.codes import BLOCKING, NONBLOCKING
from nuvec_mpi._core.frames import EAGER_LIMIT

SIZES = [0, 1, 100, 9000, EAGER_LIMIT, EAGER_LIMIT + 1, 150_000]


def networks(connect, size, count=40):
    for seed in range(count):
        print("seed", seed)
        yield (network := connect(size, seed))
        network.close()


def test_messages_arrive_whole_and_in_order(connect):
    for network in networks(connect, 3, 16):
        rng, receiver = network.rng, network.nodes[0]
        messages = [(rng.randrange(3), rng.randbytes(rng.choice(SIZES))) for _ in range(12)]
        unsent, sends, receives = messages[::-1], [], []
        wildcards = rng.random() < 0.5
        while unsent or len(receives) < len(messages):
            if unsent and rng.random() < 0.5:
                source, data = unsent.pop()
                parts = [memoryview(data)[:7], memoryview(data)[7:]]
                payload = rng.choice([data, bytearray(data), parts])
                sends.append(network.nodes[source].send(payload, 0, 5, rng.random() < 0.2))
            elif len(receives) < len(messages):
                source = ANY_SOURCE if wildcards else messages[len(receives)][0]
                into = rng.choice([None, bytearray(max(SIZES))])
                receives.append((receiver.receive(source, rng.choice([5, ANY_TAG]), into), into))
            network.step(rng.choice([0, 3, 30]))
        network.settle()
        assert all(send.done for send in sends)
        got = [[], [], []]
        for receive, into in receives:
            assert receive.done
            source, _, nbytes, _ = described(receive)
            got[source].append(joined(receive.take_payload()) if into is None else into[:nbytes])
        for rank, node in enumerate(network.nodes):
            assert got[rank] == [data for source, data in messages if source == rank]
            sent, received, *unfinished = node.state(0)
            assert receiver.state(rank) == (received, sent, False, False, False)
            assert not any(unfinished)


def test_a_cancelled_send_is_either_received_or_cancelled(connect):
    outcomes = set()
    for network in networks(connect, 2):
        (sender, receiver), rng = network.nodes, network.rng
        send = sender.send(data := rng.randbytes(70_000), 1)
        for action in rng.sample(["cancel", "receive"], 2):
            network.step(rng.randrange(30))
            if action == "cancel":
                send.cancel()
            else:
                receive = receiver.receive(ANY_SOURCE)
        network.settle()
        assert send.done
        assert send.cancelled != receive.done
        assert send.cancelled or joined(receive.take_payload()) == data
        outcomes.add(send.cancelled)
    assert outcomes == {True, False}


def test_the_buffer_of_a_failed_receive_is_never_written_again(connect):
    for network in networks(connect, 2):
        (sender, receiver), room = network.nodes, bytearray(150_000)
        receive = receiver.receive(ANY_SOURCE, 0, room)
        sender.send(b"x" * network.rng.choice([60_000, 150_000]), 1)
        network.step(network.rng.randrange(120))
        receive.fail(Refused())
        before = bytes(room)
        sender.send(b"next", 1, 1)
        following = receiver.receive(ANY_SOURCE, 1)
        network.settle()
        assert room == before
        assert following.take_payload() == b"next"


def test_the_buffer_of_a_failed_send_is_never_read_again(connect):
    for network in networks(connect, 2):
        (sender, receiver), size = network.nodes, network.rng.choice([60_000, 150_000])
        receive = receiver.receive(0)
        send = sender.send(data := bytearray(b"x" * size), 1)
        network.step(network.rng.randrange(60))
        send.fail(Refused())
        data[:] = bytes(size)
        assert not sender.state(1)[3]
        network.settle()
        assert joined(receive.take_payload()) == b"x" * size


@pytest.mark.parametrize("dest", [0, 1])
def test_a_synchronous_send_waits_for_its_receive_and_can_be_taken_back(connect, dest):
    network = connect()
    sender, receiver = network.nodes[0], network.nodes[dest]
    cancelled, failed, kept = (sender.send(b"%d" % n, dest, 0, True) for n in range(3))
    network.settle()
    assert [(send.done, send.rendezvous) for send in (cancelled, kept)] == [(False, True)] * 2
    cancelled.cancel()
    assert failed.fail(error := Refused())
    network.settle()
    assert described(cancelled) == (ANY_SOURCE, ANY_TAG, 0, True)
    assert failed.error is error and not failed.cancelled and not failed.fail(Refused())
    receive = receiver.receive(0)
    network.settle()
    assert kept.done and receive.take_payload() == b"2"


@pytest.mark.parametrize("dest", [0, 1])
def test_a_send_whose_message_was_discarded_can_be_cancelled(pair, dest):
    send = pair.nodes[0].send(b"x", dest, 0, True)
    pair.settle()
    pair.nodes[dest].context.discard()
    pair.settle()
    assert not send.done
    send.cancel()
    pair.settle()
    assert send.cancelled


def test_a_send_to_oneself_is_a_copy(pair):
    node, data = pair.nodes[0], bytearray(b"a" * 100_000)
    assert node.send(data, 0).done and node.send([memoryview(data)], 0).done
    data[:] = bytes(len(data))
    assert [joined(node.receive(0).take_payload()) for _ in range(2)] == [b"a" * 100_000] * 2
    assert node.state(0)[:2] == (0, 0)


@pytest.mark.parametrize("sizes", [[0], [3, 0, 200_000]])
def test_a_list_arrives_as_writable_parts(connect, sizes):
    network = connect()
    parts = [network.rng.randbytes(size) for size in sizes]
    assert network.nodes[0].send(list(map(memoryview, parts)), 1).rendezvous
    payload = network.nodes[1].context.receive_payload(0, 0, None, BLOCKING)
    assert type(payload) is list and payload == parts
    assert not any(part.readonly for part in payload)


@pytest.mark.parametrize("size", [100, 150_000])
@pytest.mark.parametrize("early", [False, True])
def test_truncation_keeps_what_fits(connect, size, early):
    network = connect()
    (sender, receiver), room = network.nodes, bytearray(size)
    send = sender.send(data := network.rng.randbytes(size), 1, 3)
    if early:
        network.settle()
    receive = receiver.receive(0, 3, memoryview(room)[: size // 2])
    network.settle()
    assert send.done and room == data[: size // 2] + bytes(size // 2)
    assert receive.matched == (1, 3, size, 0)
    assert described(receive) == (0, 3, size // 2, False)


def test_the_oldest_receive_that_fits_gets_the_message(pair):
    wishes = [(ANY_SOURCE, 9), (ANY_SOURCE, 1), (0, ANY_TAG), (0, 1), (ANY_SOURCE, ANY_TAG)]
    receives = [pair.nodes[1].receive(*wish) for wish in wishes]
    for number in range(4):
        pair.nodes[0].send(bytes([number]), 1, 1)
    pair.settle()
    assert [receive.take_payload()[0] for receive in receives[1:]] == [0, 1, 2, 3]
    orders = [receive.finish_order for receive in receives[1:]]
    assert orders == sorted(set(orders))
    assert pair.nodes[1].context.requests() == receives[:1]


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_claimed_message_is_out_of_matching_and_cannot_be_retracted(connect, size):
    network = connect()
    sender, receiver = network.nodes
    send = sender.send(data := network.rng.randbytes(size), 1, 4)
    assert receiver.context.probe(ANY_SOURCE, ANY_TAG, status := Status(), False, True) is True
    assert status.summary == (0, 4, size, False)
    probe = receiver.context.probe(0, 4, None, True, False)
    assert receiver.context.probe(0, 4, None, False, False) is False
    send.cancel()
    network.settle()
    receive = probe.receive(room := bytearray(size), True)
    network.settle()
    assert receive.done and room == data
    assert send.done and not send.cancelled


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_withheld_receive_writes_only_when_it_is_restored(connect, size):
    network = connect()
    receive = network.nodes[1].receive(0, 0, room := bytearray(size))
    assert receive.withhold()
    network.nodes[0].send(b"x" * size, 1)
    network.settle()
    assert receive.done and receive.withheld and not any(room)
    receive.restore()
    assert room == b"x" * size and not receive.withheld and not receive.withhold()


@pytest.mark.parametrize("size", [10, 300_000])
def test_an_exchange_may_use_one_buffer(connect, size):
    network = connect()
    buffers = [bytearray([1 + rank]) * size for rank in range(2)]
    first, second = network.nodes
    requests = first.context.exchange(buffers[0], 1, 0, buffers[0], 1, 0, None, NONBLOCKING)
    second.context.exchange(buffers[1], 0, 0, buffers[1], 0, 0, status := Status(), BLOCKING)
    network.settle()
    assert [(each.kind, each.done) for each in requests] == [
        (codes.RECEIVE, True),
        (codes.SEND, True),
    ]
    assert buffers == [b"\2" * size, b"\1" * size] and status.summary == (0, 0, size, False)


def test_a_byte_swapped_buffer_is_staged(pair):
    sender, receiver = pair.nodes
    data, room = np.arange(8.0).astype(">f8"), np.zeros(8, ">f8")
    sender.send(data, 1)
    receive = receiver.receive(0, 0, room)
    pair.settle()
    assert receiver.seen(codes.ON_DONE) == [(receive, None)] and not room.any()
    receive.staging.store()
    assert (room == data).all()


def test_an_array_in_another_memory_order_is_scrambled(connect):
    network = connect()
    rooms = np.zeros((2, 3)), np.zeros((2, 3), order="F"), np.zeros(6)
    receives = [network.nodes[1].receive(0, 0, room) for room in rooms]
    for _ in rooms:
        network.nodes[0].send(np.ones((2, 3)), 1)
    network.settle()
    assert [receive.scrambled for receive in receives] == [False, True, False]


def test_ranks_count_within_the_remote_group(connect):
    network = connect(3)
    places = [(0, range(1, 3)), (0, range(1)), (1, range(1))]
    contexts = [
        node.core.Context(node.endpoint, node.owner, 8, node.peers, *place)
        for node, place in zip(network.nodes, places, strict=True)
    ]
    contexts[2].send_payload(b"there", 0, 0, False, BLOCKING)
    assert contexts[0].receive_payload(1, 0, status := Status(), BLOCKING) == b"there"
    assert status.summary == (1, 0, 5, False)


def test_our_own_messages_take_any_tag_and_ask_no_owner(connect):
    network, tag = connect(), 2**63 - 1
    for node in network.nodes:
        node.context.stop()
    network.nodes[0].context.start_send(memoryview(b"abcd"), 1, tag, 9, 0)
    receive = network.nodes[1].context.start_receive(memoryview(room := bytearray(3)), 0, tag)
    network.settle()
    assert room == b"abc" and receive.matched == (1, tag, 4, 9)
    assert [node.owner.calls for node in network.nodes] == [[], []]


def test_a_freed_context_waits_for_its_requests_and_then_drops_messages(connect):
    network = connect()
    sender, receiver = network.nodes
    receive = receiver.receive(0, 1)
    persistent = receiver.context.receive(bytearray(1), 0, 2, None, codes.PERSISTENT)._state
    assert not receiver.context.free()
    for tag in range(2):
        sender.send(b"x", 1, tag)
    network.settle()
    assert receive.done and receiver.unexpected() == [(1, 0)] and not receiver.events
    persistent.release()
    sender.send(b"late", 1)
    network.settle()
    assert receiver.events == [(codes.ON_RETIRED, CONTEXT)] and not receiver.unexpected()
    receiver.context = receiver.open(CONTEXT)
    sender.send(b"again", 1)
    network.settle()
    assert receiver.receive(0).take_payload() == b"again"


def test_a_dropped_persistent_request_counts_as_released(tap):
    handle = tap.context.receive(bytearray(1), 1, 0, None, codes.PERSISTENT)
    assert not tap.context.free()
    del handle
    tap.settle()
    assert tap.events == [(codes.ON_RETIRED, CONTEXT)]


def test_a_dropped_context_is_closed_and_an_unknown_one_keeps_its_messages(pair):
    sender, receiver = pair.nodes
    receiver.open(4)
    for context_id in (4, 6):
        sender.open(context_id).send_payload(b"x", 1, 0, False, BLOCKING)
    pair.settle()
    assert [receiver.unexpected(4), receiver.unexpected(6)] == [[], [(1, 0)]]


def test_a_renewed_context_has_only_the_messages_of_its_new_id(pair):
    sender, receiver = pair.nodes
    sender.send(b"old", 1)
    sender.context.renew(10)
    sender.send(b"new", 1)
    pair.settle()
    receiver.context.stop()
    receiver.context.renew(10, 5)
    assert receiver.context.troubled and receiver.context.next_seq == 5
    assert not receiver.unexpected() and receiver.receive(0).take_payload() == b"new"
