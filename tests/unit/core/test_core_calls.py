"""What a context asks of its owner, and the functions that wait for handles."""

import numpy as np
import pytest
from core_network import Handle, PersistentHandle, Refused, Status, eager, rts

from nuvec_mpi._base.constants import ANY_SOURCE, ANY_TAG, F_ERROR, PROC_NULL
from nuvec_mpi._core import codes
from nuvec_mpi._core.codes import BLOCKING, NONBLOCKING, PERSISTENT


def handle_of(state):
    handle = Handle()
    handle._state = state
    return handle


def test_a_regular_call_does_not_involve_the_owner(tap):
    tap.far.send(eager(b"abc", 4))
    tap.endpoint.read(1)
    assert tap.context.send(bytearray(3), 1, 2**31 - 1, False, BLOCKING) is None
    assert tap.context.receive(room := bytearray(5), 1, 4, status := Status(), BLOCKING) is None
    assert room == b"abc\0\0" and status.summary == (1, 4, 3, False) and not tap.owner.calls
    assert status._fields[F_ERROR] == Status()._fields[F_ERROR]


@pytest.mark.parametrize(
    ("sent", "room", "regular"),
    [
        (np.zeros(2), np.zeros(1), False),
        (np.zeros(2), np.zeros(2, "i8"), False),
        (np.zeros((2, 2)), np.zeros((2, 2), order="F"), False),
        (np.zeros(2), np.zeros(2, ">f8"), False),
        (np.zeros(0), np.zeros(2, "i8"), True),
        (b"12345678", np.zeros(2), True),
    ],
)
def test_an_irregular_receive_goes_to_the_owner(tap, sent, room, regular):
    tap.send(sent, 0)
    tap.context.receive(room, 0, 0, None, BLOCKING)
    assert tap.owner.calls == ([] if regular else [("complete", codes.RECEIVE)])


@pytest.mark.parametrize(("rank", "tag"), [(2, 0), (-3, 0), (0, -2), (0, 2**31), (2**70, 0)])
def test_an_address_out_of_range_goes_to_the_owner(tap, rank, tag):
    for call in (lambda: tap.send(b"", rank, tag), lambda: tap.receive(rank, tag)):
        with pytest.raises(Refused):
            call()
    assert tap.owner.calls == [("check_address", rank, tag, flag) for flag in (False, True)]


def test_the_owner_converts_an_address_and_refuses_wildcards_in_a_send(tap):
    tap.send(b"x", True, np.int64(3))
    assert tap.written() == [eager(b"x", 3, total=0)]
    for address in [(ANY_SOURCE, 0), (1, ANY_TAG)]:
        with pytest.raises(Refused):
            tap.send(b"", *address)


def test_the_checks_come_in_order(tap):
    tap.context.stop()
    with pytest.raises(Refused, match="address"):
        tap.context.receive(5, 9, 0, "status", BLOCKING)
    with pytest.raises(Refused, match="status"):
        tap.context.receive(5, 1, 0, "status", BLOCKING)
    with pytest.raises(TypeError):
        tap.context.receive(5, 1, 0, None, BLOCKING)
    for source in (1, PROC_NULL):
        with pytest.raises(Refused, match="unusable"):
            tap.context.receive(bytearray(1), source, 0, None, BLOCKING)


def test_an_exchange_starts_nothing_unless_all_is_well(tap):
    tap.feed(eager(b"x"))
    with pytest.raises(TypeError):
        tap.context.exchange(5, 1, 0, bytearray(1), 1, 0, None, BLOCKING)
    tap.endpoint.mark_failed(1)
    tap.owner.usable = False
    with pytest.raises(Refused):
        tap.context.exchange(bytearray(1), 1, 0, bytearray(1), 1, 0, None, BLOCKING)
    assert tap.unexpected() == [(1, 0)] and not tap.written()


def test_the_owner_may_allow_a_send_to_a_failed_peer(tap):
    tap.endpoint.mark_failed(1)
    tap.receive(1)
    assert tap.send(b"x", 1).done and tap.owner.calls == [("check_usable", 1)]


def test_proc_null_is_done_at_once(tap):
    context, statuses = tap.context, [Status() for _ in range(3)]
    context.send("no buffer", PROC_NULL, 0, True, BLOCKING)
    context.receive("no buffer", PROC_NULL, 0, statuses[0], BLOCKING)
    assert context.receive_payload(PROC_NULL, 0, statuses[1], BLOCKING) == b""
    assert context.probe(PROC_NULL, 0, statuses[2], True, False) is True
    assert {status.summary for status in statuses} == {(PROC_NULL, ANY_TAG, 0, False)}
    assert not tap.owner.calls


def test_a_blocking_call_that_raises_fails_its_requests(tap):
    kept = []

    def complete(status, *requests):
        kept.extend(requests)
        raise KeyboardInterrupt

    tap.owner.complete = complete
    with pytest.raises(KeyboardInterrupt) as raised:
        tap.context.exchange(bytearray(70_000), 1, 0, bytearray(1), 1, 0, None, BLOCKING)
    assert [(each.kind, each.error) for each in kept] == [
        (codes.RECEIVE, raised.value),
        (codes.SEND, raised.value),
    ]
    assert not tap.context.requests()


def test_a_watchful_endpoint_shows_a_failed_probe_to_the_owner(tap):
    assert tap.context.probe(1, 3, None, False, False) is False and not tap.owner.calls
    tap.endpoint.watchful = True
    assert tap.context.probe(1, 3, None, False, False) is False
    assert tap.owner.calls == [("poll_failed", 1, 3)] and not tap.context.requests()


def test_a_status_holds_a_size_above_two_gibibytes(tap):
    tap.feed(rts(1, size := 5 * 2**31 + 3))
    assert tap.context.probe(1, 0, status := Status(), False, False)
    assert status.summary == (1, 0, size, False)


def test_calls_of_the_program_dispatch_pending_events(tap):
    tap.endpoint.set_alarm(0)
    tap.endpoint.progress()
    tap.context.start_send(b"", 1, 0, 0, 0)
    assert not tap.events
    tap.send(b"", 1)
    assert tap.events == [(codes.ON_ALARM,)]


def test_finish_retires_a_regular_request(core, tap):
    handle, status = tap.context.receive_payload(1, 0, None, NONBLOCKING), Status()
    request = handle._state
    assert type(handle) is Handle and isinstance(request, core.Request)
    assert core.finish(handle, status, False) is False
    assert core.finish(handle, status, True) is None
    tap.endpoint.watchful = True
    assert core.finish(handle, status, False) is None
    tap.far.send(eager(b"abc"))
    assert core.finish(handle, "status", False) is None
    assert core.finish(handle, status, False) == b"abc"
    assert status.summary == (1, 0, 3, False) and handle._state is None and not request.active
    for other in (handle, handle_of(request), handle_of(object()), "handle"):
        assert core.finish(other, None, True) is None


def test_finish_leaves_an_irregular_request_to_python(core, tap):
    handle = handle_of(request := tap.receive(1))
    request.fail(Refused())
    assert core.finish(handle, None, True) is None and core.finish_all([handle], None, True) is None
    assert handle._state is request and request.active


def test_finish_all_is_all_or_nothing(core, tap):
    rooms = bytearray(1), bytearray(1)
    handles = [handle_of(tap.receive(1, 0, room)) for room in rooms] + [handle_of(None)]
    statuses = [Status() for _ in range(4)]
    assert core.find_done(handles, False) == [] and core.find_done(handles, True) is None
    tap.far.send(eager(b"a"))
    assert core.finish_all(handles, statuses, False) is False and handles[0]._state.active
    assert core.find_done(handles, True) == [0]
    tap.far.send(eager(b"b"))
    assert core.finish_all(handles, statuses[:2], False) is None
    assert core.finish_all(tuple(handles), statuses, False) is True
    assert [status.summary[:3] for status in statuses[:3]] == [
        *[(1, 0, 1)] * 2,
        (ANY_SOURCE, ANY_TAG, 0),
    ]
    assert [status._fields[F_ERROR] == 0 for status in statuses] == [True, True, True, False]
    assert not any(handle._state for handle in handles) and core.find_done(handles, True) is None


def test_payloads_and_mixed_endpoints_are_left_to_python(core, pair):
    sends = [handle_of(node.send(b"x", node.rank)) for node in pair.nodes]
    assert core.finish_all(sends, None, True) is None and core.find_done(sends, True) is None
    assert core.finish_all([handle_of(pair.nodes[0].receive(0))], None, True) is None


def test_persistent_requests_start_again(core, tap):
    data, room = np.zeros(1, ">i4"), np.zeros(1, "i4")
    handles = [
        tap.context.receive(room, 0, 0, None, PERSISTENT),
        tap.context.send(data, 0, 0, False, PERSISTENT),
    ]
    receive, send = (handle._state for handle in handles)
    assert type(handles[0]) is PersistentHandle and receive.persistent
    for value in (1, 2):
        assert receive.done and not receive.active and core.finish(handles[0], None, True) is None
        data[0] = value
        assert core.start_all(handles) and not core.start_all(handles)
        assert core.finish(handles[0], None, True) is True and room[0] == value
        send.retire()
    assert not core.start_all([handles[0], handle_of(None)]) and not receive.active
    tap.context.stop()
    with pytest.raises(Refused):
        receive.start()
    assert not receive.active


def test_a_persistent_request_forgets_how_it_last_ended(tap):
    request = tap.context.receive(bytearray(1), 1, 0, None, PERSISTENT)._state
    for end in (request.cancel, lambda: request.fail(Refused()), lambda: tap.feed(eager(b"x"))) * 2:
        request.start()
        state = request.done, request.cancelled, request.error, request.matched
        assert state == (False, False, None, None)
        end()
        assert request.done
        request.retire()


def test_the_observer_hears_of_the_programs_requests(core, tap):
    heard = []
    core.register("observer", lambda request, ended: heard.append((request.kind, ended)))
    tap.context.start_send(b"", 1, 0, 0, 0)
    handle = tap.context.receive_payload(0, 0, None, NONBLOCKING)
    tap.context.send_payload(b"x", 0, 0, False, BLOCKING)
    core.finish(handle, None, True)
    assert heard == [
        (codes.RECEIVE, False),
        (codes.SEND, False),
        (codes.SEND, True),
        (codes.RECEIVE, True),
    ]
