"""The handshake's bytes, and what it makes of truncated and random input."""

import os
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nuvec_mpi._bootstrap import handshake
from nuvec_mpi._bootstrap.handshake import Exchange, HandshakeError, as_acceptor, as_connector

SECRET = b"0123456789abcdef"
ACCEPTOR_PROOF = bytes.fromhex("b4880c821aabd29f33efa0d1c39f768add8582a5434d5aea0a77e25c10a66cd4")
CONNECTOR_PROOF = bytes.fromhex("d12dc40b22d3ce97a5df9d50ebe08a5f7088066a9af681b970e4a909075eb81e")
FROM_CONNECTOR = b"nuvecPSK" + b"\1" * 32 + (3).to_bytes(8, "little") + CONNECTOR_PROOF
FROM_ACCEPTOR = b"\2" * 32 + ACCEPTOR_PROOF
SIDES = {
    "acceptor": (lambda: as_acceptor(SECRET, 0), b"\2", FROM_CONNECTOR, FROM_ACCEPTOR),
    "connector": (lambda: as_connector(SECRET, 3, 0), b"\1", FROM_ACCEPTOR, FROM_CONNECTOR),
}
seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)
each_side = pytest.mark.parametrize("side", SIDES)


def play(side, incoming, piece=1000):
    """Feed one side `incoming` and end-of-file; return its result, its bytes, and those unread."""
    steps, nonce, _, _ = SIDES[side]
    near, far = socket.socketpair()
    with near, far, pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "urandom", lambda n: nonce * n)
        near.setblocking(False)
        exchange = Exchange(near, steps())
        for at in range(0, len(incoming), piece):
            far.sendall(incoming[at : at + piece])
            exchange.advance()
        far.shutdown(socket.SHUT_WR)
        assert exchange.advance()
        return exchange.result, far.recv(1000), near.recv(1000)


@each_side
@pytest.mark.parametrize("piece", [1, 7, 1000])
def test_the_published_vector_and_not_a_byte_more(side, piece):
    _, _, incoming, outgoing = SIDES[side]
    expected = 3 if side == "acceptor" else None
    assert play(side, incoming + b"payload", piece) == (expected, outgoing, b"payload")


@each_side
def test_every_truncation_is_refused(side):
    incoming = SIDES[side][2]
    for length in range(len(incoming)):
        with pytest.raises(HandshakeError):
            play(side, incoming[:length])


@each_side
@seeded
@given(at=st.integers(0, 79), flip=st.integers(1, 255), piece=st.integers(1, 80))
def test_any_changed_byte_is_refused(side, at, flip, piece):
    incoming = bytearray(SIDES[side][2])
    incoming[at % len(incoming)] ^= flip
    with pytest.raises(HandshakeError):
        play(side, bytes(incoming), piece)


@each_side
@seeded
@given(start=st.sampled_from([b"", b"nuvecPSK"]), noise=st.binary(max_size=200))
def test_random_input_is_refused(side, start, noise):
    with pytest.raises(HandshakeError):
        play(side, start + noise)


def test_a_recorded_handshake_cannot_be_replayed():
    near, far = socket.socketpair()
    with near, far, pytest.raises(handshake.KeyMismatchError):
        far.sendall(FROM_CONNECTOR)
        Exchange(near, as_acceptor(SECRET, 0)).advance()


def test_a_running_world_tells_a_newcomer_that_it_is_busy():
    near, far = socket.socketpair()
    with near, far:
        near.setblocking(False)
        newcomer = Exchange(near, as_connector(SECRET, 1, 0))
        assert not newcomer.advance()
        for exchange in (Exchange(far, as_acceptor(SECRET, 0, b"nuvecLNK")), newcomer):
            with pytest.raises(handshake.BusyError):
                exchange.advance()
