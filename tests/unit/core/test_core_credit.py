"""Flow control: the window, its repayment, and loans."""

import socket

import pytest
from core_network import CONTEXT, eager, frame, rts

from nuvec_mpi._core import codes, frames
from nuvec_mpi._core.frames import (
    CREDIT,
    CTS,
    DATA,
    EAGER_LIMIT,
    ENVELOPE_COST,
    LOAN,
    REPAYMENT,
    STARVED,
    WINDOW,
)

BODY = bytes(range(256)) * (EAGER_LIMIT // 256)
COST = EAGER_LIMIT + ENVELOPE_COST
FIT = WINDOW // COST
#: So many messages make their receiver return credit.
BATCH = -(-REPAYMENT // COST)


def starved(number, tag=0):
    return rts(number, EAGER_LIMIT, tag=tag, flags=STARVED)


def test_a_fast_sender_fills_only_its_window(connect):
    network = connect(relayed=False)
    sender, receiver = network.nodes
    sends = [sender.send(BODY, 1) for _ in range(FIT + 20)]
    network.settle()
    assert len(receiver.unexpected()) == len(sends)
    assert [(send.done, send.starved) for send in sends] == (
        [(True, False)] * FIT + [(False, True)] * 20
    )
    receives = [receiver.receive(0) for _ in sends]
    network.settle()
    assert all(receive.take_payload() == BODY for receive in receives)
    assert not any(sender.send(BODY, 1).starved for _ in range(FIT // 2 + 1))


def test_a_receiver_that_waits_for_a_later_message_lends(connect):
    network = connect(relayed=False)
    sender, receiver = network.nodes
    last = receiver.receive(0, 1)
    for _ in range(FIT):
        sender.send(BODY, 1)
    for number in range(100):
        send = sender.send(BODY[number:] + BODY[:number], 1)
        network.settle()
        if not send.done:
            receiver.endpoint.poll()
            network.settle()
        assert send.done
    sender.send(b"last", 1, 1)
    network.settle()
    assert last.take_payload() == b"last"
    payloads = [receiver.receive(0).take_payload() for _ in range(FIT + 100)]
    assert payloads[FIT:] == [BODY[number:] + BODY[:number] for number in range(100)]


@pytest.mark.parametrize("how", ["receive", "discard", "free"])
def test_credit_is_returned_in_batches(tap, how):
    tap.feed(eager(BODY) * BATCH + eager(BODY, flags=frames.NO_CREDIT))
    if how == "receive":
        for _ in range(BATCH - 1):
            tap.receive(1)
        assert not tap.written()
        tap.receive(1)
    else:
        getattr(tap.context, how)()
    assert tap.written() == [frame(CREDIT, total=BATCH * COST)]


@pytest.mark.parametrize(
    "in_vain",
    [
        lambda tap: tap.endpoint.poll(),
        lambda tap: tap.endpoint.wait(tap.endpoint.changes, 0.001, False),
        lambda tap: tap.context.probe(1, 9, None, False, False),
    ],
    ids=["poll", "wait", "probe"],
)
def test_only_a_wait_in_vain_lends(tap, in_vain):
    tap.feed(starved(1) + starved(2) + rts(3, 10))
    assert not tap.written()
    in_vain(tap)
    assert tap.written() == [
        frame(CTS, tag=1),
        frame(CTS, tag=2),
        frame(CREDIT, total=LOAN - 2 * COST),
    ]


def test_a_fetch_is_paid_with_what_is_owed(tap):
    for _ in range(3):
        tap.receive(1)
    tap.feed(eager(BODY) * 3 + starved(1))
    tap.endpoint.poll()
    assert tap.written() == [frame(CTS, tag=1), frame(CREDIT, total=2 * COST)]


def test_what_is_received_repays_the_loan_first(tap):
    tap.feed(starved(1))
    tap.endpoint.poll()
    tap.written()
    count = -(-(LOAN + REPAYMENT) // COST)
    tap.feed(frame(DATA, BODY, 1) + eager(BODY) * (count - 1))
    for _ in range(count):
        assert not tap.written()
        assert tap.receive(1).take_payload() == BODY
    assert tap.written() == [frame(CREDIT, total=count * COST - LOAN)]


def test_nothing_is_fetched_while_a_wanted_payload_is_to_come(tap):
    tap.receive(1, 1)
    tap.feed(rts(1, 3, tag=1) + starved(2))
    tap.endpoint.poll()
    assert tap.written() == [frame(CTS, tag=1)]
    tap.feed(frame(DATA, b"abc", 1))
    tap.endpoint.poll()
    assert tap.written()[0] == frame(CTS, tag=2)


@pytest.mark.parametrize("cut", [0, 1000])
def test_a_message_can_be_matched_while_it_is_fetched(tap, cut):
    tap.feed(starved(1))
    tap.endpoint.poll()
    tap.written()
    tap.feed((data := frame(DATA, BODY, 1))[:cut])
    receive = tap.receive(1, 0, room := bytearray(EAGER_LIMIT))
    tap.feed(data[cut:])
    assert receive.done and room == BODY and not tap.written()


def test_a_message_can_be_discarded_while_it_is_fetched(tap):
    tap.feed(starved(1))
    tap.endpoint.poll()
    tap.written()
    tap.context.discard()
    tap.feed(frame(DATA, BODY, 1) + eager(b"next"))
    assert tap.receive(1).take_payload() == b"next" and not tap.events and not tap.written()


def test_discarding_lets_only_a_starved_sender_go(tap):
    tap.feed(starved(1) + rts(2, 10))
    tap.context.discard()
    assert tap.written() == [frame(frames.FIN, tag=1)] and not tap.unexpected(CONTEXT)
    tap.feed(frame(frames.RETRACT, tag=2))
    assert tap.written() == [frame(frames.RETRACTED, tag=2)]


def test_the_messages_of_a_lost_peer_hold_up_no_loan(tap, closing):
    endpoint, (near, far) = tap.endpoint, map(closing, socket.socketpair())
    near.setblocking(False)
    endpoint.attach(lost := endpoint.add_peer(), near.fileno(), None, 0, 0)
    far.sendall(b"".join(map(starved, range(1, 1000))))
    tap.settle()
    endpoint.detach(lost)
    tap.feed(starved(1))
    endpoint.wait(endpoint.changes, 0.01, False)
    assert tap.written() == [frame(CTS, tag=1), frame(CREDIT, total=LOAN - COST)]


def test_loans_have_a_limit(tap):
    steps = frames.LOAN_LIMIT // LOAN
    for number in range(1, steps + 2):
        tap.feed(rts(number, 0, flags=STARVED))
        tap.endpoint.poll()
        lent = [frame(CTS, tag=number), frame(CREDIT, total=LOAN - ENVELOPE_COST)]
        assert tap.written() == (lent if number <= steps else [])


@pytest.mark.parametrize(
    "core", ["python", pytest.param("c", marks=pytest.mark.slow)], indirect=True
)
def test_too_many_waiting_sends_are_refused(core, tap, monkeypatch):
    if not core.HAS_RINGS:  # Python would take a minute to reach the limit; C has it built in
        monkeypatch.setattr(frames, "RTS_LIMIT", 3)
    tap.endpoint.detach(1)
    start, payload = tap.context.start_send, []
    for _ in range(frames.RTS_LIMIT):
        last = start(payload, 1, 0, 0, 0)
    refused = start(payload, 1, 0, 0, 0)
    assert not last.done and (refused.done, refused.fault) == (True, codes.TOO_MANY_SENDS)
