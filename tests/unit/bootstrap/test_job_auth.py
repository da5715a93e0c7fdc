"""How two jobs find a common secret, and what a bystander can learn or change."""

import socket

import pytest

from nuvec_mpi._bootstrap import job_auth
from nuvec_mpi._bootstrap.handshake import Exchange, HandshakeError, KeyMismatchError
from nuvec_mpi._bootstrap.job_auth import JobAuth
from nuvec_mpi._bootstrap.sealing import seal, unseal


def run(*sides):
    """Run two sides' steps against each other, and return their results."""
    one, other = socket.socketpair()
    with one, other:
        one.setblocking(False)
        other.setblocking(False)
        exchanges = [Exchange(one, sides[0]), Exchange(other, sides[1])]
        while not all([exchange.advance() for exchange in exchanges]):
            pass
    return [exchange.result for exchange in exchanges]


def acquainted(ours, theirs, topics=(b"", b"")):
    server = JobAuth(job_auth.ACCEPTING, ours, topics[0])
    client = JobAuth(job_auth.CONNECTING, theirs, topics[1])
    run(server.authenticate(), client.authenticate())
    return server, client


def test_any_common_secret_will_do():
    server, client = acquainted([b"a", b"b", b"c"], [b"c", b"d", b"b"])
    assert server.speaks_first != client.speaks_first
    assert run(server.say({"job": b"key"}), client.hear())[1] == {"job": b"key"}


@pytest.mark.parametrize(("secret", "topic"), [(b"b", b"port"), (b"a", b"other port")])
def test_another_secret_or_topic_is_refused(secret, topic):
    with pytest.raises(KeyMismatchError):
        acquainted([b"a"], [secret], (b"port", topic))


def test_a_message_is_hidden_and_heard_only_once():
    server, client = acquainted([b"a"], [b"a"])
    frame = next(server.say(b"the key to a job"))
    assert b"the key" not in frame
    assert run((part for part in [frame]), client.hear())[1] == b"the key to a job"
    with pytest.raises(HandshakeError, match="changed on its way"):
        run((part for part in [frame]), client.hear())


def test_every_changed_byte_breaks_the_seal():
    sealed = seal(b"secret", b"\0text\0")
    assert unseal(b"secret", sealed) == b"\0text\0"
    for at in range(len(sealed)):
        with pytest.raises(ValueError, match="changed"):
            unseal(b"secret", sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :])
