"""SideChannel against itself, and against raw sockets that follow docs/side-channel.md."""

import hashlib
import hmac
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from harness import free_port, wait_until

from nuvec_mpi._base.errors import (
    MismatchError,
    MPIError,
    RankFailedError,
    RankTimeoutError,
    SettingError,
)
from nuvec_mpi._bootstrap import sockets
from nuvec_mpi._bootstrap.side_channel import join as side_channel_join
from nuvec_mpi._bootstrap.side_channel import world as side_channel_world
from nuvec_mpi._bootstrap.side_channel.channel import SideChannel
from nuvec_mpi._runtime.placement import join_star

KEY = b"a secret of some length"
OTHER_KEY = b"another secret, as long"


def u64(number):
    return struct.pack("<Q", number)


def proof(*parts):
    key = hashlib.sha256(b"nuvec-distributed-key" + KEY).digest()
    return hmac.digest(key, b"".join(parts), "sha256")


def read(sock, count):
    return sock.recv(count, socket.MSG_WAITALL)


class Star:
    """One coordinator address, with ranks as threads and raw peers as sockets."""

    def __init__(self, stack):
        self.stack = stack
        self.pool = stack.enter_context(ThreadPoolExecutor(8))
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"

    def join(self, rank, size, timeout=10, key=None, how=SideChannel.connect):
        def work():
            return self.stack.enter_context(how(rank, size, self.address, timeout, key))

        return self.pool.submit(work)

    def world(self, rank, size, timeout=10, key=KEY):
        return self.join(rank, size, timeout, key, join_star)

    def channels(self, size, **options):
        return [each.result() for each in [self.join(r, size, **options) for r in range(size)]]

    def raw(self, data=b""):
        while True:
            with suppress(ConnectionRefusedError):
                sock = self.stack.enter_context(socket.create_connection(("127.0.0.1", self.port)))
                sock.sendall(data)
                return sock
            time.sleep(0.002)


@pytest.fixture
def star():
    with ExitStack() as stack:
        yield Star(stack)


def failure(future, kind, match):
    with pytest.raises(kind, match=match) as caught:
        future.result(5)
    assert KEY.decode() not in f"{caught.value} {caught.value!r}"
    return caught.value


@pytest.mark.parametrize("key", [None, KEY, KEY.decode()])
@pytest.mark.parametrize("size", [1, 4])
def test_operations(star, size, key):
    def work(channel):
        channel.barrier()
        mine = bytes([channel.rank])
        big = channel.all_gather(mine * 2**21)
        return channel.all_gather(b""), channel.all_gather_vec(mine * channel.rank), big

    channels = star.channels(size, key=key)
    for empty, ragged, big in star.pool.map(work, channels):
        assert empty == b""
        assert ragged == [bytes([r]) * r for r in range(size)]
        assert big == b"".join(bytes([r]) * 2**21 for r in range(size))
    assert channels[0].health() is None
    assert KEY.decode() not in repr(channels[0])


@pytest.mark.parametrize("key", [None, KEY])
def test_bytes_as_rank_0(star, key):
    joining = star.join(0, 2, key=key)
    if key:
        c, ranks = b"\1" * 32, u64(1) + u64(0)
        peer = star.raw(b"nuvecPSK" + c + u64(1))
        a = read(peer, 32)
        assert read(peer, 32) == proof(b"A", c, a, ranks)
        peer.sendall(proof(b"C", a, c, ranks))
    else:
        peer = star.raw(u64(1))
    channel = joining.result()
    peer.sendall(b"cd" + u64(1) + b"z\0\0" + bytes(8))
    assert channel.all_gather(b"ab") == b"abcd"
    assert channel.all_gather_vec(b"xyz") == [b"xyz", b"z"]
    channel.barrier()
    channel.health()
    channel.close()
    assert read(peer, 1000) == b"abcd" + u64(3) + u64(1) + b"xyzz\0\0" + bytes(16)


@pytest.mark.parametrize("key", [None, KEY])
def test_bytes_as_another_rank(star, key):
    joining = star.join(1, 2, key=key)
    with socket.create_server(("127.0.0.1", star.port)) as server:
        peer = star.stack.enter_context(server.accept()[0])
    if key:
        assert read(peer, 8) == b"nuvecPSK"
        c, a, ranks = read(peer, 32), b"\2" * 32, read(peer, 8) + u64(0)
        peer.sendall(a + proof(b"A", c, a, ranks))
        assert (ranks[:8], read(peer, 32)) == (u64(1), proof(b"C", a, c, ranks))
    else:
        assert read(peer, 8) == u64(1)
    channel = joining.result()
    peer.sendall(b"abcd" + u64(3) + u64(1) + b"xyzz\0\0" + bytes(16))
    assert channel.all_gather(b"cd") == b"abcd"
    assert channel.all_gather_vec(b"z") == [b"xyz", b"z"]
    channel.barrier()
    channel.close()
    assert read(peer, 1000) == b"cd" + u64(1) + b"z\0\0" + bytes(8)


def test_sockets_are_prompt_and_kept_alive(star):
    for channel in star.channels(2):
        (sock,) = channel._peers.values()
        assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
        assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        idle = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE
        options = (idle, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
        assert [sock.getsockopt(socket.IPPROTO_TCP, each) for each in options] == [5, 3, 3]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((2, 2, "127.0.0.1:1"), "rank 2 is out of range"),
        ((-1, 2, "127.0.0.1:1"), "rank -1 is out of range"),
        ((0, 0, "127.0.0.1:1"), "size is 0"),
        ((1, 2, "127.0.0.1"), "expected host:port"),
        ((1, 2, "::1:5"), r"\[address\]:port"),
        ((1, 2, "127.0.0.1:65536"), "port from 1"),
        ((1, 2, "a..b:1"), "does not resolve"),
        ((1, 2, "127.0.0.1:1", 0), "above 0"),
        ((1, 2, "127.0.0.1:1", 1, b"short"), "at least 16"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        SideChannel.connect(*arguments)


def test_a_port_in_use(star):
    with socket.create_server(("127.0.0.1", star.port)):
        failure(star.join(0, 2), SettingError, f"{star.address}.*in use")


def test_every_address_of_a_name_is_tried(star, monkeypatch):
    hub = star.join(0, 2)
    found = [(0, 0, 0, "", (host, 0)) for host in ("::1", "127.0.0.1")]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    with SideChannel.connect(1, 2, f"two-addresses:{star.port}", 5):
        assert hub.result().size == 2


@pytest.mark.parametrize(
    ("ranks", "cause"), [([3], "rank 3 .* range"), ([0], "rank 0 .* range"), ([1, 1], "1 .* twice")]
)
def test_impossible_ranks(star, ranks, cause):
    hub = star.join(0, 3)
    for rank in ranks:
        star.raw(u64(rank))
    failure(hub, MismatchError, cause)


def test_every_missing_rank_is_named(star):
    hub = star.join(0, 4, timeout=1)
    star.raw(u64(2))
    assert failure(hub, RankTimeoutError, "rank 1, rank 3 did not connect").ranks == (1, 3)
    assert failure(star.join(1, 2, timeout=0.1), RankTimeoutError, star.address).ranks == (0,)


def test_a_wrong_key_is_named_on_both_sides(star):
    hub = star.join(0, 2, timeout=1, key=KEY)
    failure(star.join(1, 2, key=OTHER_KEY), RankFailedError, "different key")
    failure(hub, RankTimeoutError, "rank 1 .* key is different")


def test_a_key_on_rank_0_only(star):
    hub = star.join(0, 2, timeout=1, key=KEY)
    failure(star.pool.submit(star.join(1, 2).result().barrier), RankFailedError, "has no key")
    failure(hub, RankTimeoutError, "has no key")


def test_a_key_on_the_connector_only(star):
    hub, other = star.join(0, 2), star.join(1, 2, timeout=1, key=KEY)
    failure(hub, MismatchError, "has a key, but this rank has none")
    failure(other, RankFailedError, "this rank has a key and it has none")


@pytest.mark.parametrize(
    ("how", "key"), [(SideChannel.connect, None), (SideChannel.connect, KEY), (join_star, KEY)]
)
def test_strangers_neither_stall_nor_end_the_start(star, monkeypatch, how, key):
    monkeypatch.setattr(side_channel_join, "PENDING_HANDSHAKES", 8)
    hub = star.join(0, 2, key=key, how=how)
    silent = [star.raw() for _ in range(30)]
    assert silent[0].recv(1) == b"", "the oldest makes room"
    star.raw().close()
    star.raw(b"GET /healthz HTTP/1.1\r\n\r\n")
    star.raw(b"nuv")
    if key:
        star.raw(u64(1))
        failure(star.join(1, 2, key=OTHER_KEY, how=how), RankFailedError, "key")
    channels = [star.join(1, 2, key=key, how=how).result(2), hub.result(2)]
    assert list(star.pool.map(lambda each: each.all_gather(b"x"), channels)) == [b"xx"] * 2


def test_one_deadline_spans_a_trickle_and_names_all_that_are_late(star):
    hub = star.join(0, 4, timeout=0.8)
    peers = [star.raw(u64(rank)) for rank in (1, 2, 3)]
    gathering = star.pool.submit(hub.result().all_gather, bytes(100))
    peers[1].sendall(bytes(100))
    for _ in range(99):
        if not gathering.done():
            peers[0].sendall(b"x")
            time.sleep(0.03)
    assert gathering.done()
    assert failure(gathering, RankTimeoutError, "within 0.8 s").ranks == (1, 3)
    failure(star.pool.submit(hub.result().barrier), RankTimeoutError, "all_gather")


def test_a_dead_peer_is_named_before_a_late_one(star):
    hub, late, dead = star.channels(3)
    dead.close()
    assert failure(star.pool.submit(hub.health), RankFailedError, "rank 2").ranks == (2,)
    assert failure(star.pool.submit(hub.barrier), RankFailedError, "rank 2").ranks == (2,)
    assert failure(star.pool.submit(late.barrier), RankFailedError, "rank 0").ranks == (0,)


def test_closing_wakes_a_waiting_thread(star):
    hub, _ = star.channels(2)
    waiting = star.pool.submit(hub.barrier)
    time.sleep(0.05)
    hub.close()
    failure(waiting, MPIError, "is closed")


def test_an_absurd_length_is_refused(star):
    hub = star.join(0, 2)
    star.raw(u64(1) + u64(2**60))
    refusal = failure(star.pool.submit(hub.result().all_gather_vec, b""), MPIError, "limit")
    assert refusal.ranks == (1,)


def test_a_callers_all_gather():
    calls = []
    channel = SideChannel.custom(1, 3, lambda data: calls.append(data) or bytearray(data * 3))
    assert channel.all_gather_vec(b"ab") == [b"ab"] * 3
    channel.barrier()
    channel.health()
    assert calls == [u64(2), b"ab", bytes(4), bytes(4)]
    with pytest.raises(MismatchError, match="2 bytes from 3 ranks returned 2"):
        SideChannel.custom(0, 3, lambda data: data).all_gather(b"ab")
    with pytest.raises(TypeError, match="bytes-like"):
        channel.all_gather(3)


@pytest.mark.parametrize("sizes", [(3, 3, 4), (3, 2, 3), (4, 3, 3), (2, 3, 3)])
def test_every_rank_of_a_world_hears_that_sizes_differ(star, monkeypatch, sizes):
    monkeypatch.setattr(side_channel_world, "_LINGER", 1)
    ranks = [star.world(rank, size) for rank, size in enumerate(sizes[:2])]
    time.sleep(0.1)
    for rank in (*ranks, star.world(2, sizes[2])):
        failure(rank, MismatchError, "disagree on the world's size")


@pytest.mark.parametrize("timeouts", [(1, 10, 10), (10, 10, 1)])
def test_every_rank_of_a_world_names_the_missing_one(star, timeouts):
    for rank in [star.world(r, 4, t) for r, t in zip((0, 1, 3), timeouts, strict=True)]:
        assert failure(rank, RankTimeoutError, "rank 2 did not connect within 1 s").ranks == (2,)


def test_every_rank_of_a_world_hears_of_a_double(star, monkeypatch):
    monkeypatch.setattr(side_channel_world, "_LINGER", 1)
    for rank in [star.world(rank, 3) for rank in (0, 1, 1)]:
        assert failure(rank, MismatchError, "rank 1 connected twice").ranks == (1,)


def test_every_rank_of_a_world_hears_of_an_early_death(star, monkeypatch):
    monkeypatch.setattr(side_channel_world, "_LINGER", 1)
    ranks = [star.world(rank, 4) for rank in (0, 1)]
    with SideChannel.connect(2, 4, star.address, 5, KEY) as doomed:
        doomed._peers[0].sendall(u64(4))
    for rank in ranks:
        assert failure(rank, RankFailedError, "rank 2").ranks == (2,)


def test_a_waiting_rank_is_idle_yet_finds_rank_0_at_once(star, monkeypatch):
    naps, ready = [], sockets.ready

    def watched(wanted, seconds):
        if not wanted:
            naps.append(seconds)
        return ready(wanted, seconds)

    monkeypatch.setattr(sockets, "ready", watched)
    failure(star.world(1, 120, timeout=0.5), RankTimeoutError, "rank 0")
    assert len(naps) < 15
    naps.clear()
    waiting = star.world(1, 2)
    assert wait_until(lambda: len(naps) > 50)
    star.world(0, 2).result(), waiting.result()
    assert max(naps) < 0.02
