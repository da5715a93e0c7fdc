"""The bytes that an endpoint writes, and what it makes of good and bad ones."""

import random
from contextlib import closing

import numpy as np
import pytest
from core_network import CONTEXT, Tap, eager, frame, joined, rts

from nuvec_mpi._base.constants import ANY_TAG
from nuvec_mpi._core import codes, frames
from nuvec_mpi._core.frames import CONTROL, CTS, DATA, EAGER_LIMIT, FIN, HEADER, RETRACT, RETRACTED
from nuvec_mpi._core.staging import place

LARGE = EAGER_LIMIT + 1


def taps(core, count=200):
    for seed in range(count):
        print("seed", seed)
        with closing(Tap(core)) as tap:
            yield tap, random.Random(seed)


def offered(tap):
    """Return the flags, number and sizes of the one RTS that has been written."""
    (written,) = tap.written()
    assert written[0] == frames.RTS
    number, _ = frames.RTS_HEAD.unpack_from(written, HEADER.size)
    spans = frames.SPAN.iter_unpack(written[HEADER.size + frames.RTS_HEAD.size :])
    return written[1], number, [size for _, size in spans]


def test_an_eager_frame(tap):
    tap.send(data := np.ones((2, 2), order="F"), 1, 5)
    element = place(data, False)[1]
    assert tap.written() == [eager(data.tobytes(), 5, total=0, element=element, flags=2)]


def test_a_rendezvous_as_the_sender(tap):
    send = tap.send([memoryview(b"ab"), memoryview(b"cde")], 1)
    flags, number, sizes = offered(tap)
    assert (flags, sizes, send.done) == (frames.LISTED, [2, 3], False)
    tap.feed(frame(CTS, tag=number))
    assert tap.written() == [frame(DATA, b"abcde", number)] and send.done
    assert tap.state(1) == (2, 1, False, False, False)


@pytest.mark.parametrize(
    ("answer", "cancelled", "fault"),
    [(FIN, False, 0), (RETRACTED, True, 0), (frames.REFUSED, False, codes.PEER_NO_MEMORY)],
)
def test_the_first_answer_to_an_rts_counts(tap, answer, cancelled, fault):
    send = tap.send(bytes(LARGE), 1)
    _, number, _ = offered(tap)
    send.cancel()
    assert tap.written() == [frame(RETRACT, tag=number)]
    tap.feed(frame(answer, tag=number) + frame(RETRACTED, tag=number))
    assert (send.done, send.cancelled, send.fault) == (True, cancelled, fault)
    assert not tap.events


def test_a_rendezvous_as_the_receiver(tap):
    receive = tap.receive(1)
    tap.feed(rts(9, 2, 3))
    assert tap.written() == [frame(CTS, tag=9)]
    tap.feed(frame(DATA, b"abcde", 9)[:-1])
    assert tap.state(1) == (1, 1, False, False, True) and not receive.done
    tap.feed(b"e")
    assert tap.state(1) == (1, 2, False, False, False) and receive.take_payload() == b"abcde"


def test_a_payload_that_cannot_be_allocated_is_refused(tap):
    refused, following = tap.receive(1), tap.receive(1)
    tap.feed(rts(1, 1 << 60) + eager(b"next"))
    assert (refused.done, refused.fault) == (True, codes.NO_MEMORY)
    assert tap.written() == [frame(frames.REFUSED, tag=1)]
    assert following.take_payload() == b"next" and not tap.events


def test_nothing_is_read_after_a_control_frame_until_it_is_handled(tap):
    tap.automatic = False
    tap.feed(frame(CONTROL, b"one") + eager(b"") + frame(CONTROL, b"two", flags=frames.COUNTED))
    assert tap.seen(codes.ON_CONTROL) == [(1, b"one")]
    assert not tap.unexpected() and not tap.endpoint.read(1) and tap.state(1)[1] == 0
    tap.endpoint.resume(1)
    tap.settle()
    assert tap.seen(codes.ON_CONTROL) == [(1, b"one"), (1, b"two")]
    assert tap.unexpected() == [(1, 0)] and tap.state(1)[1] == 2


def test_only_counted_control_frames_count(tap):
    tap.endpoint.send_control(1, b"one", False)
    tap.endpoint.send_control(1, big := bytes(500_000), True)
    assert tap.written() == [frame(CONTROL, b"one"), frame(CONTROL, big, flags=frames.COUNTED)]
    assert tap.state(1)[0] == 1


def test_the_end_of_a_link_comes_once_and_after_its_frames(tap):
    tap.far.sendall(frame(CONTROL, b"goodbye") + eager(b"last"))
    tap.far.close()
    tap.settle()
    assert [event[:3] for event in tap.events] == [
        (codes.ON_CONTROL, 1, b"goodbye"),
        (codes.ON_LINK_END, 1, 0),
    ]
    assert not tap.events[-1][3] and tap.receive(1).take_payload() == b"last"
    send = tap.send(b"nobody reads this", 1)
    tap.settle()
    assert len(tap.events) == 2 and not send.done


def test_a_truncated_stream_gives_exactly_its_whole_frames(core):
    for tap, rng in taps(core):
        stream, whole, cut = b"", [], rng.randrange(1200)
        for body in [rng.randbytes(rng.randrange(300)) for _ in range(rng.randrange(7))]:
            stream += eager(body)
            whole += [body] if len(stream) <= cut else []
        tap.feed(stream[:cut], rng.random())
        assert tap.state(1)[1] == len(whole)
        receives = [tap.receive(1, ANY_TAG) for _ in range(7)]
        assert [joined(receive.take_payload()) for receive in receives if receive.done] == whole


def test_noise_is_refused_or_awaited(core):
    for tap, rng in taps(core):
        noise = bytes([rng.randrange(12)]) + rng.randbytes(rng.randrange(400))
        tap.feed(noise, rng.random())
        assert [(kind, bool(text)) for kind, _, _, text in tap.events] == (
            [(codes.ON_LINK_END, True)] if len(noise) >= HEADER.size else []
        )
        assert not tap.unexpected() and not tap.written()


def test_random_frames_end_the_link_or_are_handled(core):
    for tap, rng in taps(core):
        tap.receive(1, 1, bytearray(5))
        tap.send(b"", 1, 0, True)
        parts = []
        for _ in range(rng.randrange(8)):
            kind = rng.choice([*range(13), frames.EAGER, frames.RTS, CONTROL])
            spans = rts(rng.randrange(3), rng.choice([0, 4, 2**63, 2**64 - 1]))[HEADER.size :]
            body = rng.choice([b"", b"", spans, rng.randbytes(rng.randrange(60))])
            parts.append((kind, body, rng.randrange(-1, 3)))
        stream = [frame(*part, context=CONTEXT, flags=rng.randrange(64)) for part in parts]
        tap.feed(b"".join(stream), rng.random())
        controls = [body for kind, body, _ in parts if kind == CONTROL]
        seen = [body for _, body in tap.seen(codes.ON_CONTROL)]
        if ends := tap.seen(codes.ON_LINK_END):
            assert len(ends) == 1 and ends[0][2] and seen == controls[: len(seen)]
        else:
            assert all(frames.EAGER <= kind <= CONTROL for kind, _, _ in parts)
            assert seen == controls


@pytest.mark.parametrize("kind", range(frames.EAGER, CONTROL + 1))
def test_an_absurd_length_is_refused_before_anything_is_allocated(tap, kind):
    tap.feed(frame(kind, length=1 << 60))
    ((peer, errno, text),) = tap.seen(codes.ON_LINK_END)
    assert (peer, errno) == (1, 0) and f"{1 << 60} bytes" in text


@pytest.mark.parametrize(
    "stream",
    [
        eager(bytes(LARGE)),
        frame(frames.RTS, bytes(17)),
        rts(1, 2**63, 2**63),
        rts(1, LARGE, flags=frames.STARVED),
        rts(1),
        eager(b"", -1),
        frame(DATA, b"", 1),
        rts(1, 4) + frame(DATA, b"12345", 1),
    ],
    ids=["long", "ragged", "overflow", "starved", "no span", "tag", "unasked", "more than asked"],
)
def test_a_frame_that_no_correct_peer_sends_ends_the_link(tap, stream):
    receive = tap.receive(1, 0, room := bytearray(8))
    tap.feed(stream)
    ((_, _, text),) = tap.seen(codes.ON_LINK_END)
    assert text and not receive.done and not any(room)
