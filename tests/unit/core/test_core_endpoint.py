"""Events, links, waits and threads."""

import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from core_network import Refused, eager, frame, rts
from core_schedules import receive, start

from nuvec_mpi._core import codes, frames
from nuvec_mpi._core.codes import BLOCKING

#: Longer than the timeout of a test, so that a wake-up that is lost fails it.
FOREVER = 1000.0


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(4)
    yield pool
    pool.shutdown(wait=False)


def wait_for(node, *requests):
    while True:
        changes = node.endpoint.changes
        if all(request.done for request in requests):
            return
        node.endpoint.wait(changes, FOREVER, False)


def test_output_waits_for_a_link(tap):
    tap.endpoint.detach(1)
    sends = [tap.send(b"x", 1, tag) for tag in range(2)]
    assert tap.seen(codes.ON_NO_LINK) == [(1,)] and tap.state(1) == (2, 0, True, True, False)
    tap.endpoint.attach(1, tap.near.fileno(), None, 0, 0)
    assert tap.written() == [eager(b"x", tag, total=0) for tag in range(2)]
    assert all(send.done for send in sends)


@pytest.mark.parametrize("finish_eager", [False, True])
def test_dropped_output_finishes_only_eager_sends_and_only_if_asked(tap, finish_eager):
    tap.endpoint.detach(1)
    small, large = tap.send(b"x", 1), tap.send(bytes(70_000), 1)
    tap.endpoint.drop_output(1, finish_eager)
    assert (small.done, large.done, tap.state(1)[2]) == (finish_eager, False, False)
    assert small.fail(Refused()) != finish_eager and large.fail(Refused())


def test_a_message_that_was_arriving_on_a_detached_link_stays_open(tap):
    request = tap.receive(1, 0, bytearray(4))
    tap.feed(rts(1, 4) + frame(frames.DATA, b"abcd", 1)[:-1])
    tap.endpoint.detach(1)
    tap.feed(b"d")
    assert not request.done and request.fail(Refused())


def test_events_about_requests_come_first(tap):
    endpoint, request = tap.endpoint, tap.receive(1)
    endpoint.set_alarm(0)
    endpoint.progress()
    assert request.listen("listener")
    request.cancel()
    assert not request.listen("late")
    events = list(iter(endpoint.next_event, None))
    assert events == [(codes.ON_DONE, request, "listener"), (codes.ON_ALARM,)]


def test_a_watched_descriptor_is_reported_once(tap, closing):
    near, far = map(closing, socket.socketpair())
    endpoint, descriptor = tap.endpoint, near.fileno()
    endpoint.watch(descriptor, select.POLLIN)
    assert not endpoint.progress()
    far.send(b"x")
    endpoint.wait(endpoint.changes, FOREVER, False)
    tap.settle()
    assert tap.events == [(codes.ON_READY, descriptor, select.POLLIN)]
    endpoint.watch(descriptor, select.POLLOUT)
    assert endpoint.progress() and endpoint.has_events
    endpoint.unwatch(descriptor)
    assert not endpoint.has_events


def test_an_alarm_replaces_the_one_before_and_ends_a_wait(tap):
    endpoint = tap.endpoint
    endpoint.set_alarm(0)
    endpoint.set_alarm(math.inf)
    endpoint.wait(endpoint.changes, 0.002, True)
    assert not endpoint.has_events
    endpoint.set_alarm(0.005)
    while not endpoint.has_events:
        endpoint.wait(endpoint.changes, math.inf, False)
    assert tap.seen(codes.ON_ALARM) == [()]


@pytest.mark.parametrize("how", ["wake", "close"])
def test_every_waiting_thread_is_woken(tap, threads, how):
    endpoint = tap.endpoint
    waits = [threads.submit(endpoint.wait, endpoint.changes, FOREVER, False) for _ in range(3)]
    endpoint.wait(endpoint.changes, 0.01, False)
    getattr(endpoint, how)()
    assert [wait.result() for wait in waits] == [None] * 3


def test_the_standby_thread_makes_progress(tap, threads):
    request = tap.receive(1)
    standing = threads.submit(tap.endpoint.stand_by)
    tap.far.send(eager(b"x") + frame(frames.CONTROL, b"hello"))
    assert standing.result() is True and request.done
    tap.dispatch()
    standing = threads.submit(tap.endpoint.stand_by)
    tap.endpoint.close()
    assert standing.result() is False


def test_threads_share_endpoints(connect, threads):
    network = connect(relayed=False)
    for node in network.nodes:
        node.owner.complete = lambda status, *requests, node=node: wait_for(node, *requests)

    def talk(rank, tag):
        context = network.nodes[rank].context
        for number in range(40):
            data, room = (bytearray([n]) * (100_000 if number % 8 else 1) for n in (number, 255))
            context.exchange(data, 1 - rank, tag, room, 1 - rank, tag, None, BLOCKING)
            assert room == data

    for talking in [threads.submit(talk, rank, tag) for rank in range(2) for tag in range(2)]:
        talking.result()


def test_a_signal_handler_may_call_the_core_and_end_a_wait(tap):
    main, handled = threading.get_ident(), threading.Lock()

    def handler(*_):
        if handled.acquire(blocking=False):
            tap.send(b"from the handler", 0)
            raise Refused

    def interrupt():
        time.sleep(0.01)
        while not handled.locked():  # a signal that comes just before a sleep doesn't end it
            signal.pthread_kill(main, signal.SIGUSR1)
            time.sleep(0.05)

    previous = tap.core.set_handler(signal.SIGUSR1, handler)
    thread = threading.Thread(target=interrupt)
    try:
        with pytest.raises(Refused):
            thread.start()
            wait_for(tap, tap.receive(1))
    finally:
        handled.acquire(blocking=False)
        thread.join()
        assert tap.core.set_handler(signal.SIGUSR1, previous) is handler
    assert tap.receive(0).take_payload() == b"from the handler"


def test_the_destructor_of_a_buffer_may_call_the_core(tap):
    class Buffer(bytearray):
        def __del__(self):
            tap.send(b"gone", 0)

    tap.receive(1, 0, Buffer(1))
    assert not tap.unexpected()
    tap.feed(eager(b"x"))
    assert tap.receive(0).take_payload() == b"gone"


def test_closing_ends_every_request(tap):
    context = tap.context
    requests = [tap.receive(1), tap.send(bytes(70_000), 1), tap.send(b"", 0, 0, True)]
    requests.append(start(tap, [receive(1)]))
    tap.written()
    tap.endpoint.close()
    requests += [context.start_send(b"", 1, 0, 0, 0), context.start_receive(None, 1, 0)]
    requests.append(start(tap, [receive(1)]))
    assert {(each.done, each.fault, each.cancelled) for each in requests} == {
        (True, codes.CLOSED, False)
    }
    assert context.next_seq == 2 and not tap.written()
    with pytest.raises(Refused, match="unusable"):
        tap.send(b"", 1)


FORK = """
import os, sys, threading
from importlib import import_module
from core_network import Tap, eager
tap = Tap(import_module(sys.argv[1]))
request = tap.context.start_receive(None, 1, 0)
send = tap.context.start_send([], 1, 0, 0, 0)
tap.written()
def wait():
    while changes := [tap.endpoint.changes] * (not request.done):
        tap.endpoint.wait(changes[0], 1000, False)
(thread := threading.Thread(target=wait)).start()
thread.join(0.02)
if not (pid := os.fork()):
    tap.close()
    os._exit(0 if request.done and send.done else 1)
assert os.waitpid(pid, 0)[1] == 0
tap.far.send(eager(b"x"))
thread.join()
assert request.take_payload() == b"x" and not tap.written() and not tap.events
"""


def test_closing_in_a_forked_child_leaves_the_parent_alone(core):
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    command = [sys.executable, "-c", FORK, core.__name__]
    subprocess.run(command, check=True, timeout=60, env={**os.environ, "PYTHONPATH": paths})
