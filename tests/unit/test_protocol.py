"""The protocol on an in-memory network with seeded random delivery, and its frame parser."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from memory_network import Network, Node

from nuvec_mpi._base.constants import ANY_TAG
from nuvec_mpi._base.errors import MPIError
from nuvec_mpi._protocol import frames
from nuvec_mpi._protocol.frames import EAGER_LIMIT, ENVELOPE_COST, HEADER, WINDOW, ProtocolError
from nuvec_mpi._protocol.operations import AllOf, Operation, Receive

SIZES = [0, 1, 100, 9000, EAGER_LIMIT, EAGER_LIMIT + 1, 150_000]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def contents(receive):
    if receive.into is not None:
        return bytes(receive.into[: receive.nbytes])
    payload = receive.payload
    return b"".join(payload) if isinstance(payload, list) else bytes(payload)


@pytest.mark.parametrize("seed", range(40))
def test_messages_arrive_whole_and_in_order(seed):
    network = Network(3, seed)
    rng, receiver = network.rng, network.nodes[0]
    messages = [(rng.randrange(3), rng.randbytes(rng.choice(SIZES))) for _ in range(25)]
    unsent, sends, receives = messages[::-1], [], []
    wildcards = seed % 2
    while unsent or len(receives) < len(messages):
        if unsent and rng.random() < 0.5:
            source, data = unsent.pop()
            node = network.nodes[source]
            payload = rng.choice([data, data, [memoryview(data)[:7], memoryview(data)[7:]]])
            sends.append(node.send(node.peers[0], 2, 5, payload, synchronous=rng.random() < 0.2))
        elif len(receives) < len(messages):
            peer = None if wildcards else receiver.peers[messages[len(receives)][0]]
            into = rng.choice([None, memoryview(bytearray(max(SIZES)))])
            receives.append(Receive(2, peer, rng.choice([5, ANY_TAG]), into))
            receiver.post(receives[-1])
        for _ in range(rng.choice([0, 3, 50])):
            network.step()
    network.settle()
    assert all(operation.done for operation in (*filter(None, sends), *receives))
    for rank, peer in enumerate(receiver.peers):
        got = [contents(receive) for receive in receives if receive.source is peer]
        assert got == [data for source, data in messages if source == rank]
        there = network.nodes[rank].peers[0]
        assert (peer.sent, peer.received) == (there.received, there.sent)


@pytest.mark.parametrize("seed", range(40))
def test_a_cancelled_send_is_either_received_or_cancelled(seed):
    network = Network(2, seed)
    (sender, receiver), data = network.nodes, network.rng.randbytes(70_000)
    send, receive = sender.send(sender.peers[1], 2, 0, data), Receive(2, None, 0)
    for action in network.rng.sample(
        [lambda: sender.retract(send), lambda: receiver.post(receive)], 2
    ):
        for _ in range(network.rng.randrange(30)):
            network.step()
        action()
    network.settle()
    assert send.done
    assert send.cancelled != receive.done
    assert send.cancelled or contents(receive) == data


@pytest.mark.parametrize("seed", range(40))
def test_an_abandoned_buffer_is_never_written_again(seed):
    network = Network(2, seed)
    (sender, receiver), room = network.nodes, bytearray(150_000)
    receive = Receive(2, None, 0, memoryview(room))
    receiver.post(receive)
    sender.send(sender.peers[1], 2, 0, b"x" * network.rng.choice([60_000, 150_000]))
    for _ in range(network.rng.randrange(80)):
        network.step()
    receiver.abandon_receive(receive)
    before = bytes(room)
    sender.send(sender.peers[1], 2, 1, b"next")
    receiver.post(following := Receive(2, None, 1))
    network.settle()
    assert room == before
    assert contents(following) == b"next"


def test_a_fast_sender_fills_only_its_window():
    network = Network(2, 0)
    (sender, receiver), data = network.nodes, bytes(EAGER_LIMIT)
    count = 2 * WINDOW // EAGER_LIMIT
    for _ in range(count):
        sender.send(sender.peers[1], 2, 0, data)
        network.settle()
    kept = [len(envelope.payload) for envelope in receiver.matcher.envelopes(2)]
    assert len(kept) == count
    assert WINDOW * 0.99 < sum(kept) + ENVELOPE_COST * sum(map(bool, kept)) <= WINDOW
    for _ in range(count):
        receiver.post(receive := Receive(2, None, 0))
        network.settle()
        assert contents(receive) == data
    assert sender.peers[1].credit > WINDOW // 2


def test_too_many_waiting_sends_are_refused(monkeypatch):
    monkeypatch.setattr(frames, "OFFER_LIMIT", 3)
    sender = Network(2, 0).nodes[0]
    with pytest.raises(MPIError, match="3 sends to rank 1 are waiting"):
        for _ in range(4):
            sender.send(sender.peers[1], 2, 0, b"", synchronous=True)


def parse(stream, seed):
    """Return a node that has read `stream` from rank 1, in random pieces."""
    network = Network(2, seed)
    node: Node = network.nodes[0]
    link = node.peers[1].link
    link.incoming.arrived += stream
    while link.incoming.arrived:
        node.read(node.peers[1])
    return node


def frame(kind, body, tag=0, length=None):
    return HEADER.pack(kind, 0, 2, tag, 0, 0, 0, len(body) if length is None else length) + body


@seeded
@given(st.lists(st.binary(max_size=300), max_size=6), st.integers(0, 2000), st.integers(0, 99))
def test_a_truncated_stream_gives_exactly_its_whole_frames(bodies, cut, seed):
    stream, whole = b"", []
    for body in bodies:
        stream += frame(frames.EAGER, body)
        whole += [body] if len(stream) <= cut else []
    node = parse(stream[:cut], seed)
    assert [bytes(envelope.payload) for envelope in node.matcher.envelopes(2)] == whole


@seeded
@given(st.binary(max_size=400), st.integers(0, 99))
def test_noise_is_refused_or_awaited(noise, seed):
    with contextlib.suppress(ProtocolError):
        node = parse(noise, seed)
        assert sum(map(len, node.peers[1].landing or ())) <= frames.BODY_LIMIT


@seeded
@given(
    st.lists(st.tuples(st.integers(0, 12), st.binary(max_size=60), st.integers(-1, 3)), max_size=8),
    st.integers(0, 99),
)
def test_random_frames_raise_only_the_protocols_error(parts, seed):
    try:
        node = parse(b"".join(frame(*part) for part in parts), seed)
    except ProtocolError:
        return
    assert all(frames.EAGER <= kind != frames.DATA for kind, _, _ in parts)
    assert node.controls == [body for kind, body, _ in parts if kind == frames.CONTROL]


@pytest.mark.parametrize("kind", [frames.EAGER, frames.OFFER, frames.DATA, frames.CONTROL])
def test_an_absurd_length_is_refused_before_anything_is_allocated(kind):
    with pytest.raises(ProtocolError, match=f"{1 << 60} bytes"):
        parse(frame(kind, b"", length=1 << 60), 0)


def test_a_second_reader_cannot_make_a_batch_look_done():
    class Watched(Operation):
        looks = 0

        @property
        def done(self):
            self.looks += 1
            if self.looks == 1:
                assert not batch.done  # as another thread may look at this moment
            return True

    batch = AllOf([Watched(), Operation()])
    assert not batch.done
