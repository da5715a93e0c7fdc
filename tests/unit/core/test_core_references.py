"""The core gives back every reference that it takes, however a call ends."""

import gc
import sys
from contextlib import suppress

import pytest
from core_network import Refused, Status
from core_schedules import CALL, WAIT, combine, plan, receive, scratch, send, source, start, target

from nuvec_mpi._base.constants import PROC_NULL
from nuvec_mpi._core.codes import BLOCKING, NONBLOCKING, PERSISTENT
from nuvec_mpi._core.plan import NOTHING

ROUNDS = 20
# The interpreter's cache of attributes keeps up to 4,096 names that C code has looked up.
_clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


class Things:
    """What a scenario lends to the core."""

    def __init__(self, size):
        self.data, self.room, self.payload = bytearray(size), bytearray(size), bytes(size)
        self.part = memoryview(self.data)
        self.parts = [self.part, self.part]
        self.status, self.error, self.listener = Status(), Refused(), object()
        self.first = lambda operands: operands[0]


def blocking(network, one, other, things):
    one.send(things.data, 1)
    other.hurried().receive(things.room, 0, 0, things.status, BLOCKING)
    other.receive(0, 0, things.room)
    one.hurried().send(things.data, 1, 0, False, BLOCKING)


def payloads(network, one, other, things):
    for payload in (things.payload, things.parts):
        for node in (one, other):
            node.send(payload, 1)
            other.hurried().receive_payload(node.rank, 0, things.status, BLOCKING)
            node.send(payload, 1)
            other.receive(node.rank)  # its payload is never taken


def handles(network, one, other, things):
    context, core = one.context, one.core
    made = [context.receive(things.room, 0, 0, None, NONBLOCKING) for _ in range(2)]
    made += [context.send(things.data, 0, 0, False, NONBLOCKING) for _ in range(2)]
    assert core.find_done(made, False) and core.finish(made[0], things.status, True)
    assert core.finish_all(made, [things.status] * 4, True)


def exchange(network, one, other, things):
    one.context.exchange(things.data, 1, 0, things.data, 1, 0, None, NONBLOCKING)
    other.hurried().exchange(things.payload, 0, 0, things.room, 0, 0, things.status, BLOCKING)


def persistent(network, one, other, things):
    made = [
        one.context.send(things.data, 0, 0, False, PERSISTENT),
        one.context.receive(things.room, 0, 0, None, PERSISTENT),
    ]
    for _ in range(2):
        assert one.core.start_all(made) and one.core.finish_all(made, None, True)
    made[1]._state.start()
    made[1]._state.fail(things.error)
    made[0]._state.release()


def probes(network, one, other, things):
    assert not other.context.probe(0, 0, things.status, True, False)
    one.send(things.data, 1)
    other.context.probe(0, 0, things.status, True, True).receive(things.room, True)
    one.send(things.status._fields[:1].tobytes(), 1)
    other.context.probe(0, 0, None, True, True)  # its message is never received


def cancelled_and_failed(network, one, other, things):
    for end in (lambda request: request.cancel(), lambda request: request.fail(things.error)):
        for request in (
            one.receive(1, 0, things.room),
            one.send(things.data, 1, 0, True),
            one.send(things.parts, 0, 0, True),
        ):
            request.listen(things.listener)
            end(request)


def withheld(network, one, other, things):
    requests = [one.receive(0, 0, things.room) for _ in range(3)]
    assert all(request.withhold() for request in requests)
    requests[2].fail(things.error)
    for _ in range(2):
        one.send(things.data, 0)
    requests[0].restore()


def refused(network, one, other, things):
    context, stopped = one.context, one.open(4)
    stopped.stop()
    for call in (
        lambda: context.send(things.data, 9, 0, False, BLOCKING),
        lambda: context.receive(things.room, 1, 0, things.listener, BLOCKING),
        lambda: context.receive(things.payload, 1, 0, things.status, BLOCKING),
        lambda: context.exchange(things.listener, 1, 0, things.room, 1, 0, None, BLOCKING),
        lambda: one.hurried().exchange(
            things.data, 1, 0, things.room, 1, 9, things.status, BLOCKING
        ),
        lambda: stopped.send(things.data, 1, 0, False, NONBLOCKING),
        lambda: stopped.send_payload(things.parts, PROC_NULL, 0, False, BLOCKING),
        lambda: stopped.receive(things.room, 1, 0, things.status, BLOCKING),
        lambda: start(one, [send(5, source())], [things.data]),
    ):
        with pytest.raises((Refused, TypeError, BufferError, ValueError)):
            call()
    network.settle()
    other.context.discard()


def collectives(network, one, other, things):
    for node in (one, other):
        peer = 1 - node.rank
        steps = [send(peer, source()), receive(peer, scratch()), WAIT]
        steps += [combine(target(), source(), scratch()), send(peer, source(0, 2))]
        steps += [receive(peer, scratch(0, 2))]
        blocks = [things.data, things.payload], [things.room], [source(), source()]
        made = plan(node, steps, *blocks, combine=things.first)
        node.hurried().run_plan(made, BLOCKING if node is other else NONBLOCKING)


def halted(network, one, other, things):
    requests = [
        start(node, steps, [things.data], [things.room], call=CALL + node.rank)
        for node in (one, other)
        for steps in [[send(1 - node.rank, source()), receive(1 - node.rank, target())]]
    ]
    network.settle()
    assert all(request.halted and request.fail(things.error) for request in requests)


def open_blocks(network, one, other, things):
    steps = [send(0, source()), send(0, source(0, 2)), receive(0, scratch())]
    steps += [receive(0, target(0, 2)), WAIT, combine(target(), scratch(), source(1))]
    for last in ([], [receive(1, target())]):
        schedule = one.core.Schedule(steps + last, [NOTHING], 2, 2, False, None)
        with suppress(Refused):
            one.hurried().run_payloads(
                schedule, CALL, 0, [things.parts, things.payload], things.first
            )


def closed(network, one, other, things):
    endpoint = one.core.Endpoint(things.first, True)
    context = one.core.Context(endpoint, one.owner, 2, [0, endpoint.add_peer()], 0, range(2))
    context.start_receive(memoryview(things.room), 1, 0).listen(things.listener)
    for dest in range(2):
        context.start_send(things.parts, dest, 0, 0, 0)
        context.start_send(things.part, dest, 0, 0, 0)
    endpoint.close()


@pytest.mark.parametrize("size", [100, 70_000])
@pytest.mark.parametrize(
    "scenario",
    [
        *(blocking, payloads, handles, exchange, persistent, probes, cancelled_and_failed),
        *(withheld, refused, collectives, halted, open_blocks, closed),
    ],
)
def test_nothing_leaks(pair, scenario, size):
    things, nodes = Things(size), pair.nodes
    watched = [*vars(things).values()]
    watched += [each for node in nodes for each in (node.owner, node.context, node.endpoint)]

    def measure(rounds):
        for _ in range(rounds):
            scenario(pair, *nodes, things)
            pair.settle()
            for node in nodes:
                node.events.clear()
                node.owner.calls.clear()
        for _ in range(2):  # what has a destructor may outlive the first
            gc.collect()
        _clear_caches()
        return list(map(sys.getrefcount, watched)), sys.getallocatedblocks()

    gc.freeze()  # so that a collection looks only at what is new
    try:
        references, _ = measure(0)
        _, blocks = measure(2)
        # Caches and bounded histories stop growing after a few batches. A leak never does.
        for _ in range(8):
            before, (counts, blocks) = blocks, measure(ROUNDS)
            assert counts == references
            if blocks - before < ROUNDS // 2:
                break
        assert blocks - before < ROUNDS // 2
    finally:
        gc.unfreeze()


@pytest.mark.parametrize("size", [100, 70_000])
def test_a_request_that_is_done_has_let_go_of_its_buffer(pair, size):
    one, other = pair.nodes
    data, room = bytearray(size), bytearray(size)
    requests = [one.send(data, 1), other.receive(0, 0, room), one.receive(1, 0, room)]
    requests += [start(one, [send(1, source())], [data])]
    requests += [start(other, [receive(0, target())], [], [room])]
    requests[2].cancel()
    pair.settle()
    assert all(request.done for request in requests)
    data.clear()  # this raises while any view of it is left
    room.clear()


def test_a_request_that_is_failed_lets_go_of_its_buffer(tap):
    request = tap.receive(1, 0, room := bytearray(1))
    assert request.fail(Refused())
    room.clear()
