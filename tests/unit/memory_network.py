"""Endpoints joined in memory, by links that move a random number of bytes at random times."""

from __future__ import annotations

import random

from nuvec_mpi._protocol.endpoint import Endpoint
from nuvec_mpi._protocol.peer import Card, Peer


class Wire:
    """One direction of a link."""

    def __init__(self) -> None:
        self.in_flight = bytearray()
        self.arrived = bytearray()


class MemoryLink:
    def __init__(self, rng: random.Random, outgoing: Wire, incoming: Wire) -> None:
        self.rng, self.outgoing, self.incoming = rng, outgoing, incoming

    def amount(self) -> int:
        return self.rng.randint(1, self.rng.choice([3, 60, 3000, 200_000]))

    def write(self, data):
        count = 0 if self.rng.random() < 0.2 else min(len(data), self.amount())
        self.outgoing.in_flight += data[:count]
        return count

    def write_many(self, parts):
        return self.write(b"".join(parts))

    def read(self, limit=16384):
        data = bytes(self.incoming.arrived[: min(limit, self.amount())])
        del self.incoming.arrived[: len(data)]
        return data

    def read_into(self, view):
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def deliver(self) -> None:
        wire, count = self.incoming, self.amount()
        wire.arrived += wire.in_flight[:count]
        del wire.in_flight[:count]

    def expose(self, parts):
        return 0, [0] * len(parts)

    def withdraw(self):
        pass

    def pull(self, generation, spans, targets):
        return False


class Node(Endpoint):
    def __init__(self, rank: int, size: int) -> None:
        self.peers = [Peer(Card("job", r, "", "", 0, True, ())) for r in range(size)]
        super().__init__(self.peers[rank])
        self.controls: list[bytes] = []

    def backlog(self, peer):
        pass  # the network flushes every outbox sooner or later

    def on_control(self, peer, body):
        self.controls.append(bytes(body))

    def on_stray(self, envelope):
        pass


class Network:
    def __init__(self, size: int, seed: int) -> None:
        self.rng = random.Random(seed)
        self.nodes = [Node(rank, size) for rank in range(size)]
        wires = {(a, b): Wire() for a in range(size) for b in range(size) if a != b}
        self.ends = [(self.nodes[a], self.nodes[a].peers[b]) for a, b in wires]
        for (a, b), (_, peer) in zip(wires, self.ends, strict=True):
            peer.link = MemoryLink(self.rng, wires[a, b], wires[b, a])

    def step(self) -> bool:
        """Do one random piece of work. Return False if there is none."""
        work = []
        for node, peer in self.ends:
            if peer.outbox:
                work.append((peer.flush,))
            if peer.link.incoming.in_flight:
                work.append((peer.link.deliver,))
            if peer.link.incoming.arrived:
                work.append((node.read, peer))
        if work:
            action, *args = self.rng.choice(work)
            action(*args)
        return bool(work)

    def settle(self) -> None:
        while self.step():
            pass
