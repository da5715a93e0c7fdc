"""Collectives: running schedules, and halting those that don't agree."""

import sys
import threading

import pytest
from core_network import CONTEXT, Refused, eager, frame, joined, rts
from core_schedules import (
    CALL,
    WAIT,
    combine,
    copy,
    plan,
    receive,
    scratch,
    send,
    source,
    start,
    subtract,
    target,
)

from nuvec_mpi._core import codes, frames
from nuvec_mpi._core.plan import NOTHING


def message(body, seq=0, call=CALL, total=0, **fields):
    return eager(body, seq, CONTEXT + 1, total, call=call, **fields)


def bundle(*blocks):
    return b"".join([*(frames.BUNDLE_SIZE.pack(len(block)) for block in blocks), *blocks])


@pytest.mark.parametrize("size", [0, 5, 40_000, 100_000])
def test_blocks_travel_alone_and_in_bundles(connect, size):
    network = connect(3, size)
    blocks = [network.rng.randbytes(size + rank) for rank in range(3)]
    rooms = [[bytearray(len(block)) for block in blocks] for _ in blocks]
    steps = [
        [receive(1, target(1)), receive(2, target(2)), copy(target(), source()), WAIT],
        [send(0, source()), receive(0, target(0, 3))],
        [send(0, source()), receive(0, target(0, 3))],
    ]
    steps[0] += [send(1, target(0, 3)), send(2, target(0, 3))]
    requests = []
    for rank in network.rng.sample(range(3), 3):
        requests.append(start(network.nodes[rank], steps[rank], [blocks[rank]], rooms[rank]))
        network.step(20)
    network.settle()
    assert all(request.done for request in requests) and rooms == [blocks] * 3


def test_the_frames_of_a_collective(tap):
    blocks = [(b"abc", 4, 1), (b"de", 5, 0)]
    start(tap, [send(1, source()), send(1, source(0, 2))], blocks, total=9, element=6, order=2)
    start(tap, [send(1)], synchronizing=True)
    assert tap.written() == [
        message(b"abc", total=9, element=4, flags=1),
        message(bundle(b"abc", b"de"), total=9, element=6, flags=2),
        message(b"", 1, flags=frames.NO_CREDIT),
    ]
    start(tap, [send(1, source())], [bytes(70_000)], synchronizing=True)
    assert tap.written()[0][:2] == bytes([frames.RTS, 0])


def test_a_share_is_whole_items(tap):
    steps = [send(1, source(0, 1, part, 3)) for part in range(3)]
    request = start(
        tap, [*steps, receive(1, target(0, 1, 1, 2))], [b"aabbccdd"], [room := bytearray(6)], unit=2
    )
    assert tap.written() == [message(b"aa"), message(b"bb"), message(b"ccdd")]
    tap.feed(message(b"wxyz"))
    assert request.done and room == b"\0\0wxyz"


def test_a_block_passes_on_the_type_and_order_that_it_has_received(tap):
    start(tap, [receive(1, scratch()), WAIT, send(1, scratch())], [b"ab"], like=[source()])
    tap.feed(message(b"cd", element=4, flags=2))
    assert tap.written() == [message(b"cd", element=4, flags=2)]


def test_a_wait_can_release_an_open_block_for_data_of_another_size(tap):
    release = (codes.STEP_WAIT, 0, 0, scratch(), NOTHING, NOTHING)
    relay = [receive(1, scratch()), WAIT, send(1, scratch()), release]
    request = start(tap, relay * 2, like=[NOTHING])
    tap.feed(message(b"ab", element=4) + message(b"cde", element=5))
    assert request.done and tap.written() == [message(b"ab", element=4), message(b"cde", element=5)]


def test_a_combine_step_pauses_for_python(tap):
    tap.automatic = False
    steps = [receive(1, scratch()), WAIT, combine(target(), scratch(), source()), send(1, target())]
    request = start(tap, steps, [b"\1\2"], [room := bytearray(2)], [source()], combine=subtract)
    assert request.operands() is None and request.transfers() == [(codes.RECEIVE, 1, False)]
    tap.feed(message(b"\7\7"))
    assert request.paused and tap.seen(codes.ON_PAUSED) == [(request,)] and not tap.written()
    assert request.combine is subtract
    assert request.operands() == [b"\7\7", b"\1\2"] and request.operands() is None
    request.resume(b"\6\5")
    assert request.done and room == b"\6\5" and tap.written() == [message(b"\6\5")]


def test_a_blocking_call_leaves_its_pause_to_the_owner(tap):
    steps = [combine(target(), source(), target())]
    made = plan(tap, steps, [b"\5"], [room := bytearray(b"\2")], combine=subtract)
    assert tap.context.run_plan(made, codes.BLOCKING) is None
    assert room == b"\3" and tap.owner.calls == [("complete", codes.COLLECTIVE)] and not tap.events


def test_a_result_for_a_failed_call_is_dropped(tap):
    tap.automatic = False
    steps = [combine(target(), source(), source())]
    request = start(tap, steps, [b"a"], [room := bytearray(1)], combine=subtract)
    request.operands()
    request.fail(Refused())
    request.resume(b"b")
    assert room == b"\0" and not request.paused


def test_open_blocks_take_any_payload(tap):
    steps = [
        *(receive(1, target(0, 2)), receive(1, target(2)), receive(1, scratch()), WAIT),
        *(copy(target(3), source(1)), combine(target(4), scratch(), source())),
        send(1, source(0, 2)),
    ]
    schedule = tap.core.Schedule(steps, [NOTHING], 2, 6, False, None)
    tap.feed(message(bundle(b"", b"two"), total=3) + message(b"three", total=3, element=5))
    tap.feed(message(b"left", total=3))
    mine = [memoryview(bytearray(b"li")), memoryview(b"st")]
    results = tap.context.run_payloads(schedule, CALL, 3, [b"right", mine], b"-".join)
    mine[0][:] = b"??"
    assert list(map(joined, results)) == [b"", b"two", b"three", b"list", b"left-right", b""]
    assert tap.written() == [message(bundle(b"right", b"list"), total=3)]


def test_a_list_in_an_open_block_keeps_its_parts(connect):
    network = connect()
    sender, receiver = network.nodes
    parts = [memoryview(b"head"), memoryview(bytes(100_000))]
    results = []

    def take_part():
        sender.owner.settle = network.settle
        schedule = receiver.core.Schedule([receive(0, target())], [], 0, 1, False, None)
        results.extend(receiver.context.run_payloads(schedule, CALL, 0, [], None))
        network.settle()

    sender.owner.settle = take_part
    schedule = sender.core.Schedule([send(1, source())], [], 1, 0, False, None)
    assert sender.context.run_payloads(schedule, CALL, 0, [parts], None) == []
    assert results == [parts]


@pytest.mark.parametrize("when", ["before", "posted", "unexpected"])
def test_another_signature_halts(tap, when):
    other = message(b"abc", call=CALL + 1, total=3, element=4)
    if when == "before":
        tap.feed(other)
    steps = [receive(0 if when == "unexpected" else 1), WAIT, send(1)]
    request = start(tap, steps)
    if when != "before":
        tap.feed(other)
    assert request.halted and not request.done and not request.halt() and not tap.written()
    assert request.problem[:7] == (codes.OTHER_SIGNATURE, 1, 1, CALL + 1, 3, 4, 3)
    assert tap.seen(codes.ON_HALTED) == [(request,)]
    assert request.fail(Refused()) and request.done and not tap.unexpected(CONTEXT + 1)


@pytest.mark.parametrize(
    ("blocks", "body", "element", "origin", "size", "room"),
    [
        (target(), b"abc", 4, 1, 3, 2),
        (target(), b"a", 4, 1, 1, 2),
        (target(), b"ab", 5, 1, 2, 2),
        (target(0, 2), bundle(b"ab", b"c"), 4, 1, 1, 3),
        (target(0, 2), bundle(b"a", b"cde"), 4, 0, 1, 2),
    ],
)
def test_a_message_that_does_not_fit_halts(tap, blocks, body, element, origin, size, room):
    targets = [(bytearray(2), 4, 0), (bytearray(3), 4, 0)]
    request = start(tap, [receive(1, blocks, 2 - blocks[2])], [], targets)
    tap.feed(message(body, element=element))
    assert request.problem == (codes.MISFIT, 1, origin, CALL, 0, element, size, room, 4)
    assert request.halted and not request.done


@pytest.mark.parametrize("body", [b"", bundle(b"ab", b"cd")[:-1], b"\xff" * 20])
def test_a_broken_bundle_halts(tap, body):
    request = start(tap, [receive(1, target(0, 2))], [], [bytearray(2), bytearray(2)])
    tap.feed(message(body))
    assert request.problem[:2] == (codes.MISFIT, 1)


def test_a_copy_that_does_not_fit_halts(tap):
    request = start(tap, [copy(target(), source())], [(b"abc", 4, 0)], [(bytearray(2), 4, 0)])
    assert request.problem == (codes.MISFIT, 0, 0, CALL, 0, 4, 3, 2, 4)


def test_another_memory_order_is_noted(tap):
    request = start(tap, [receive(1, target())], [], [(bytearray(2), 0, 1)])
    tap.feed(message(b"ab", flags=2))
    assert request.done and request.scrambled


def test_a_lack_of_memory_halts_and_names_the_rank(tap):
    request = start(tap, [send(1, source())], [bytes(70_000)])
    assert request.transfers() == [(codes.SEND, 1, True)]
    number, _ = frames.RTS_HEAD.unpack_from(tap.written()[0], frames.HEADER.size)
    tap.feed(frame(frames.REFUSED, tag=number))
    assert request.problem[:2] == (codes.OUT_OF_MEMORY, 1)
    request = start(tap, [receive(1, scratch())], like=[NOTHING])
    tap.feed(rts(1, 1 << 60, tag=1, context=CONTEXT + 1, call=CALL, total=0))
    assert request.problem[:2] == (codes.OUT_OF_MEMORY, 0)


def test_messages_that_come_too_late_are_strays(tap):
    tap.feed(message(b"left over", element=4) + message(b"early", 1))
    assert start(tap, []).done
    tap.feed(rts(1, 5, context=CONTEXT + 1, call=8, total=2))
    assert tap.unexpected(CONTEXT + 1) == [(1, 1)]
    assert tap.context.free()
    tap.feed(message(b"closed", 5) + eager(b"not a collective's"))
    assert tap.seen(codes.ON_STRAY) == [
        (1, CONTEXT, 0, CALL, 0, 4, False),
        (1, CONTEXT, 0, 8, 2, 0, True),
        (1, CONTEXT, 5, CALL, 0, 0, False),
    ]
    assert not tap.unexpected(CONTEXT + 1) and not tap.unexpected()


def test_discard_takes_one_number(tap):
    tap.feed(message(b"", 0) + message(b"", 1) + eager(b"", 1))
    tap.context.discard(1)
    assert tap.unexpected(CONTEXT + 1) == [(1, 0)] and tap.unexpected() == [(1, 1)]


def test_a_troubled_context_shows_a_call_to_its_owner_before_the_first_step(tap):
    tap.context.troubled = True
    admitted = []
    tap.owner.admit = lambda request: admitted.append((request.tag, request.done))
    assert start(tap, [send(1)]).done and admitted == [(0, False)]
    tap.written()
    tap.owner.admit = lambda request: request.fail(Refused())
    assert isinstance(start(tap, [send(1)]).error, Refused)
    assert not tap.written() and tap.context.next_seq == 2


def test_a_blocking_call_that_raises_is_abandoned_and_then_failed(tap):
    with pytest.raises(Refused):
        tap.context.run_plan(plan(tap, [receive(1)]), codes.BLOCKING)
    assert tap.owner.calls == [("complete", codes.COLLECTIVE), ("abandon", 0, False)]
    assert not tap.context.requests()


def test_a_persistent_collective_takes_a_number_at_each_start(tap):
    made = plan(tap, [send(1, source())], [data := bytearray(1)])
    request = tap.context.run_plan(made, codes.PERSISTENT)._state
    assert tap.context.next_seq == 0 and not request.active
    for seq in range(2):
        data[0] = seq
        request.start()
        assert tap.written() == [message(bytes([seq]), seq)] and request.tag == seq
        request.retire()


def test_a_planner_gets_the_arguments_and_may_refuse_them(tap):
    def planner(*arguments):
        if arguments != (tap.owner, "send", "receive", None, 1):
            raise Refused
        return plan(tap, [send(1)])

    with pytest.raises(Refused):
        tap.context.collective(planner, "send", "receive", None, 0, codes.BLOCKING)
    tap.context.collective(planner, "send", "receive", None, 1, codes.BLOCKING)
    assert tap.written() == [message(b"")]


def test_calls_are_recorded_with_their_sites_unless_they_block_and_synchronize(tap):
    threads = []
    tap.context.troubled = True
    tap.owner.admit = lambda request: threads.append(request.thread)
    for _ in range(70):
        tap.context.run_plan(plan(tap, [], total=2, element=3), codes.BLOCKING)
    tap.context.run_plan(plan(tap, [], synchronizing=True), codes.BLOCKING)
    request = tap.context.run_plan(plan(tap, [], synchronizing=True), codes.NONBLOCKING)._state
    recent = tap.endpoint.recent_collectives()
    assert [entry[1] for entry in recent] == [*range(7, 70), 71]
    assert recent[0][:5] == (CONTEXT, 7, CALL, 2, 3) and recent[-1][5] == request.site
    stack = sys._getframe(0), sys._getframe(1), sys._getframe(2)
    assert [code for code, _ in request.site] == [each.f_code for each in stack]
    assert threads[-2:] == [threading.get_ident(), 0]


@pytest.mark.parametrize(
    "step",
    [
        send(1, source(1)),
        send(1, source(0, 2)),
        send(1, source(-1)),
        send(1, scratch()),
        send(1, source(0, 1, 2, 2)),
        send(1, (3, 0, 1, 0, 1)),
        receive(1, source()),
        copy(NOTHING, source()),
        send(2),
        (9, *WAIT[1:]),
    ],
)
def test_a_step_out_of_bounds_is_refused(tap, step):
    with pytest.raises((TypeError, ValueError)):
        start(tap, [step], [b"a"])
    assert not tap.written()
