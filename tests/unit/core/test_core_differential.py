"""Both cores, driven by the same random operations, must show the same results."""

import random
import zlib
from contextlib import closing

import numpy as np
import pytest
from core_network import CONTEXT, Network, Refused, Status, described, joined
from core_schedules import CALL, WAIT, combine, copy, receive, scratch, send, source, start, target

from nuvec_mpi._base.constants import ANY_SOURCE, ANY_TAG, PROC_NULL
from nuvec_mpi._core import codes
from nuvec_mpi._core.frames import EAGER_LIMIT

RANKS = 3
SEEDS = 4
SIZES = [0, 8, 8, 104, 104, 9000, EAGER_LIMIT, EAGER_LIMIT + 8]


def exclusive_or(operands):
    left, right = (np.frombuffer(operand, "u1") for operand in operands)
    return (left ^ right >> 1).tobytes()


class Program:
    """Random operations. The network settles after each, so their results are determined."""

    def __init__(self, network, seed):
        self.network, self.rng = network, random.Random(seed)
        self.requests, self.buffers, self.probes = [], [], []
        #: The collectives that each rank has yet to start.
        self.due = [[] for _ in range(RANKS)]

    def keep(self, request, *buffers):
        self.requests.append(request)
        self.buffers.append(buffers)

    def array(self, data):
        return np.frombuffer(bytearray(data), self.rng.choice(["f8", "f8", "i4"]))

    def wish(self):
        source = self.rng.choice([*range(RANKS), ANY_SOURCE, ANY_SOURCE, PROC_NULL])
        return source, self.rng.choice([0, 1, ANY_TAG])

    def send(self, node):
        rng = self.rng
        data = rng.randbytes(rng.choice(SIZES))
        data = rng.choice([data, self.array(data), [memoryview(data)[:5], memoryview(data)[5:]]])
        dest = rng.choice([*range(RANKS), *range(RANKS), PROC_NULL])
        self.keep(node.send(data, dest, rng.randrange(2), rng.random() < 0.3))

    def receive(self, node):
        if self.rng.random() < 0.4:
            self.keep(node.receive(*self.wish()))
        else:
            room = self.array(bytes(self.rng.choice(SIZES)))
            self.keep(node.receive(*self.wish(), room), room)

    def probe(self, node):
        status = Status()
        found = node.context.probe(*self.wish(), status, self.rng.random() < 0.5, False)
        if not isinstance(found, bool):
            self.probes.append(found)
        return bool(found), status.summary

    def receive_claimed(self, node):
        if self.probes:
            room = bytearray(self.rng.choice(SIZES))
            self.keep(self.probes.pop(0).receive(room, self.rng.random() < 0.5), room)

    def pick(self):
        open_requests = [request for request in self.requests if not request.done]
        return self.rng.choice(open_requests or self.requests)

    def cancel(self, node):
        self.pick().cancel()

    def fail(self, node):
        return self.pick().fail(Refused())

    def discard(self, node):
        if self.rng.random() < 0.3:
            node.context.discard()

    def free(self, node):
        if self.rng.random() < 0.3:
            if not (freed := not node.context.requests() and node.context.free()):
                return freed
            self.network.settle()
            seq = node.context.next_seq
            node.context = node.open(CONTEXT)
            node.context.renew(CONTEXT, seq)

    def collective(self, node):
        """Pass data round a ring in one of several ways, now and then with a mistake."""
        rng = self.rng
        if not self.due[node.rank]:
            shape = rng.randrange(4), rng.choice(SIZES), rng.random() < 0.5
            for queue in self.due:
                queue.append(shape)
        way, size, synchronizing = self.due[node.rank].pop(0)
        after, before = (node.rank + 1) % RANKS, (node.rank - 1) % RANKS
        steps = [
            [
                send(after, source()),
                receive(before, target()),
                copy(target(1), source(1), node.rank),
            ],
            [send(after, source(0, 2)), receive(before, target(0, 2), 0)],
            [send(after, source(0, 1, 1, 3)), receive(before, target(1, 1, 1, 3))],
            [
                *(send(after, source()), receive(before, scratch()), WAIT),
                *(combine(target(), scratch(), source(1)), send(before, target())),
                receive(after, target(1)),
            ],
        ][way]
        mistake = rng.choice([None] * 12 + ["call", "size", "element", "order"])
        size += 24 * (mistake == "size")
        traits = 4 + (mistake == "element"), 1 + (mistake == "order")
        sources = [(rng.randbytes(size), *traits) for _ in range(2)]
        rooms = [bytearray(size) for _ in range(2)]
        request = start(
            *(node, steps, sources, [(room, *traits) for room in rooms], [source()]),
            *(synchronizing, CALL + (mistake == "call")),
            **{"element": traits[0], "order": traits[1], "unit": 8, "combine": exclusive_or},
        )
        self.keep(request, *rooms)

    def state_of(self, request, buffers):
        state = {"done": request.done, "kind": request.kind, "tag": request.tag}
        state |= {"failed": request.error is not None, "fault": request.fault}
        if request.kind == codes.COLLECTIVE:
            if request.error is None:
                problem = request.problem
                state |= {"halted": request.halted, "problem": problem and problem[:7]}
            if not request.halted and request.error is None:
                state |= {"transfers": sorted(request.transfers()), "mixed": request.scrambled}
        else:
            state |= {"matched": request.matched, "cancelled": request.cancelled}
            state |= {"peer": request.peer, "rendezvous": request.rendezvous}
            if request.done and request.error is None:
                state["status"] = described(request)
                if request.nbytes < 0 and request.matched:
                    payload = request.take_payload()
                    state["payload"] = isinstance(payload, list), zlib.crc32(joined(payload))
        if request.done and request.error is None:
            state["buffers"] = list(map(zlib.crc32, buffers))
        return state

    def run(self, count):
        """Yield all that can be seen after each operation."""
        actions = [self.send] * 4 + [self.receive] * 4 + [self.collective] * 4
        actions += [self.probe, self.receive_claimed, self.cancel, self.fail]
        actions += [self.discard, self.free]
        self.send(self.network.nodes[0])
        self.network.settle()
        seen = set()
        for _ in range(count):
            action, node = self.rng.choice(actions), self.rng.choice(self.network.nodes)
            yield f"{action.__name__} on rank {node.rank}", action(node)
            self.network.settle()
            for index, request in enumerate(self.requests):
                if index not in seen:
                    yield f"request {index}", self.state_of(request, self.buffers[index])
                    seen |= {index} if request.done else set()
            for node in self.network.nodes:
                yield f"messages at {node.rank}", node.unexpected(), node.unexpected(CONTEXT + 1)
                yield f"strays at {node.rank}", sorted(node.seen(codes.ON_STRAY))
                yield f"peers of {node.rank}", [node.state(rank)[2:] for rank in range(RANKS)]
                node.events.clear()


@pytest.mark.parametrize(
    ("names", "link"), [("python", "relay"), ("c", "socket"), ("c", "rings"), ("c python", "relay")]
)
def test_the_results_are_those_of_the_reference(load, names, link):
    cores = list(map(load, names.split()))
    for seed in range(SEEDS):
        with (
            closing(Network([load("python")], RANKS, seed, "socket")) as reference,
            closing(Network(cores, RANKS, seed, link)) as network,
        ):
            expected, actual = Program(reference, seed).run(60), Program(network, seed).run(60)
            for number, (one, other) in enumerate(zip(expected, actual, strict=True)):
                assert other == one, f"seed {seed}, observation {number}"
