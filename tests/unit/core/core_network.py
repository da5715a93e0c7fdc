"""Endpoints in one process, joined by links that move a random number of bytes at random times."""

import mmap
import operator
import os
import random
import socket
from collections import Counter
from contextlib import suppress
from itertools import combinations

from nuvec_mpi._base.constants import F_SOURCE, F_TAG
from nuvec_mpi._core import codes, frames
from nuvec_mpi._core.codes import NONBLOCKING
from nuvec_mpi._core.frames import HEADER

CONTEXT = 2


class Handle:
    __slots__ = ("__weakref__", "_state")


class PersistentHandle(Handle):
    __slots__ = ()


class Status:
    __slots__ = ("__weakref__", "_fields")

    def __init__(self):
        self._fields = memoryview(bytearray(b"\x07" * 20)).cast("i")

    @property
    def summary(self):
        """Source, tag, size, and whether it was cancelled."""
        low, high = self._fields[:2]
        return self._fields[F_SOURCE], self._fields[F_TAG], high >> 1 << 31 | low, bool(high & 1)


def described(request):
    request.describe(status := Status())
    return status.summary


def joined(payload):
    return b"".join(payload) if isinstance(payload, list) else bytes(payload)


class Refused(Exception):
    """What an owner raises."""


class Owner:
    """Records the core's calls. Its long wait drives the whole network."""

    def __init__(self, settle):
        self.settle = settle
        self.calls = []
        self.usable = True

    def check_address(self, rank, tag, receiving):
        self.calls.append(("check_address", rank, tag, receiving))
        if type(rank) is int and type(tag) is int:
            raise Refused("address")
        return operator.index(rank), operator.index(tag)

    def check_status(self, status):
        raise Refused("status")

    def check_usable(self, peer):
        self.calls.append(("check_usable", peer))
        if peer < 0 or not self.usable:
            raise Refused("unusable")

    def admit(self, request):
        """Whether this is called depends on the time, so it is not among the `calls`."""

    def abandon(self, request, error):
        self.calls.append(("abandon", request.tag, request.done))

    def poll_failed(self, probe):
        self.calls.append(("poll_failed", probe.peer, probe.tag))

    def complete(self, status, *requests):
        self.calls.append(("complete", *(request.kind for request in requests)))
        self.settle()
        while requests[0].paused:
            combine(requests[0])
            self.settle()
        for request in requests:
            if request.error is not None or request.fault or not request.done:
                raise Refused("incomplete")
            if request.staging is not None:
                request.staging.store()
        if status is not None:
            requests[0].describe(status)


def combine(request):
    if (operands := request.operands()) is not None:
        request.resume(request.combine(operands))


class Node:
    """One rank. It keeps its events, and acts on those that hold anything up."""

    def __init__(self, core, rank, size, settle):
        self.core, self.rank = core, rank
        self.events = []
        self.automatic = True
        self.endpoint = core.Endpoint(self.dispatch, True)
        self.peers = [0 if other == rank else self.endpoint.add_peer() for other in range(size)]
        self.owner = Owner(settle)
        self.context = self.open(CONTEXT)

    def open(self, context_id):
        everyone = range(len(self.peers))
        context = self.core.Context(
            self.endpoint, self.owner, context_id, self.peers, self.rank, everyone
        )
        context.troubled = False
        return context

    def dispatch(self):
        while (event := self.endpoint.next_event()) is not None:
            self.events.append(event)
            if self.automatic and event[0] == codes.ON_CONTROL:
                self.endpoint.resume(event[1])
            elif self.automatic and event[0] == codes.ON_PAUSED:
                combine(event[1])

    def progress(self):
        moved = self.endpoint.progress() | self.endpoint.has_events
        self.dispatch()
        return moved

    def hurried(self):
        """Return the context, with an event pending so that its next call skips the brief wait."""
        self.endpoint.set_alarm(0)
        self.endpoint.progress()
        return self.context

    def seen(self, kind):
        """Return the details of each event of one kind."""
        self.dispatch()
        return [event[1:] for event in self.events if event[0] == kind]

    def state(self, rank):
        return self.endpoint.peer_state(self.peers[rank])

    def unexpected(self, context_id=CONTEXT):
        return self.endpoint.unexpected(context_id, 1 << 30)

    def send(self, data, dest, tag=0, synchronous=False):
        """Start to send bytes or a list as a payload, and anything else as a buffer."""
        method = self.context.send_payload if type(data) in (bytes, list) else self.context.send
        return method(data, dest, tag, synchronous, NONBLOCKING)._state

    def receive(self, source, tag=0, into=None):
        if into is None:
            return self.context.receive_payload(source, tag, None, NONBLOCKING)._state
        return self.context.receive(into, source, tag, None, NONBLOCKING)._state


def _amount(rng):
    return rng.randint(1, rng.choice([3, 60, 3000, 200_000]))


class _Relay:
    """One direction of a link."""

    def __init__(self, source, sink):
        self.source, self.sink, self.held = source, sink, b""

    def move(self, limit):
        before = self.held
        with suppress(BlockingIOError):
            self.held = self.held or self.source.recv(limit)
        if not self.held:
            return False
        with suppress(BlockingIOError):
            self.held = self.held[self.sink.send(self.held[:limit]) :]
            return True
        return not before


def _socket_pair(sockets):
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(False)
    sockets += ends
    return ends


class Network:
    """Ranks that are all linked: by a "socket", through a "relay", or by "rings"."""

    def __init__(self, cores, size, seed, link):
        self.rng = random.Random(seed)
        self.nodes = [Node(cores[r % len(cores)], r, size, self.settle) for r in range(size)]
        self._sockets, self._relays = [], []
        for pair in combinations(self.nodes, 2):
            ends, rings = _socket_pair(self._sockets), None
            if link == "relay":
                far = _socket_pair(self._sockets)
                self._relays += [_Relay(ends[1], far[1]), _Relay(far[1], ends[1])]
                ends = ends[0], far[0]
                for end in ends:  # so that frames are written in pieces too
                    room = self.rng.choice([5000, 30_000, 200_000])
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, room)
            elif link == "rings":
                rings = mmap.mmap(-1, 4096 + 2 * 2 ** self.rng.choice([14, 16, 19]))
            for side, node in enumerate(pair):
                peer = node.peers[pair[1 - side].rank]
                node.endpoint.attach(peer, ends[side].fileno(), rings, side, os.getpid())

    def step(self, count=1):
        """Do some random pieces of work."""
        for _ in range(count):
            chosen = self.rng.choice([*self.nodes, *self._relays])
            if isinstance(chosen, Node):
                chosen.progress()
            else:
                chosen.move(_amount(self.rng))

    def advance(self):
        """Do one random piece of work that has an effect. Return False if there is none."""
        parts = [*self.nodes, *self._relays]
        self.rng.shuffle(parts)
        return any(
            part.progress() if isinstance(part, Node) else part.move(_amount(self.rng))
            for part in parts
        )

    def settle(self):
        """Do all that can be done without a wait, and so without a loan."""
        while any(
            [relay.move(1 << 18) for relay in self._relays]
            + [node.progress() for node in self.nodes]
        ):
            pass

    def close(self):
        for node in self.nodes:
            node.endpoint.close()
        for end in self._sockets:
            end.close()


class SparseNetwork:
    """Many ranks, linked on first need. Messages move in rounds, all at once."""

    def __init__(self, core, size):
        self.nodes = [Node(core, rank, size, self.settle) for rank in range(size)]
        self._sockets, self._relays = [], {}

    def _link(self, *pair):
        ends = _socket_pair(self._sockets), _socket_pair(self._sockets)
        for side, node in enumerate(pair):
            other = pair[1 - side].rank
            self._relays[node.rank, other] = _Relay(ends[side][1], ends[1 - side][1])
            node.endpoint.attach(node.peers[other], ends[side][0].fileno(), None, side, 0)

    def settle(self):
        """Do all that can be done, and return how many rounds that took."""
        rounds = 0
        while True:
            for node in self.nodes:
                while node.progress() or node.events:
                    events, node.events = node.events, []
                    for kind, peer, *_ in events:
                        assert kind != codes.ON_STRAY
                        other = node.peers.index(peer) if kind == codes.ON_NO_LINK else None
                        if other is not None and (node.rank, other) not in self._relays:
                            self._link(node, self.nodes[other])
            if not [relay for relay in self._relays.values() if relay.move(1 << 18)]:
                return rounds
            rounds += 1

    def frames(self):
        """Return how many frames each rank has sent to each other."""
        return Counter({pair: self.nodes[pair[0]].state(pair[1])[0] for pair in self._relays})

    close = Network.close


def frame(kind, body=b"", tag=0, *, flags=0, element=0, context=0, call=0, total=0, length=None):
    length = len(body) if length is None else length
    return HEADER.pack(kind, flags, element, context, tag, call, total, length) + body


def eager(body, tag=0, context=CONTEXT, total=1, **fields):
    return frame(frames.EAGER, body, tag, context=context, total=total, **fields)


def rts(number, *sizes, tag=0, context=CONTEXT, total=1, **fields):
    body = frames.RTS_HEAD.pack(number, 0) + b"".join(frames.SPAN.pack(0, size) for size in sizes)
    return frame(frames.RTS, body, tag, context=context, total=total, **fields)


class Tap(Node):
    """Rank 0 of two, with the other end of its link in the test's hands."""

    def __init__(self, core):
        super().__init__(core, 0, 2, self.settle)
        self._output = bytearray()
        self.near, self.far = _socket_pair([])
        self.endpoint.attach(1, self.near.fileno(), None, 0, 0)

    def settle(self):
        moved = True
        while moved:
            moved = self.progress()
            with suppress(OSError):
                self._output += (data := self.far.recv(1 << 20))
                moved |= bool(data)

    def feed(self, stream, seed=None):
        """Have the endpoint read a stream: in random pieces, if there is a seed."""
        rng, rest = random.Random(seed), memoryview(stream)
        while rest and not self.seen(codes.ON_LINK_END):
            rest = rest[self.far.send(rest if seed is None else rest[: _amount(rng)]) :]
            self.settle()

    def written(self):
        """Return the frames that the endpoint has written since the last call."""
        self.settle()
        found, output = [], self._output
        while output:
            end = HEADER.size + HEADER.unpack_from(output)[-1]
            found.append(bytes(output[:end]))
            del output[:end]
        return found

    def close(self):
        self.endpoint.close()
        self.near.close()
        self.far.close()
