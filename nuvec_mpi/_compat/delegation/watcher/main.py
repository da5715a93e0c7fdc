"""The watcher process. It ends with its job, or as soon as another watcher is lost."""

from __future__ import annotations

import os
import pickle
import select
import signal
import socket
import sys
import threading
import traceback
from bisect import bisect
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ...._base.deadline import Deadline
from ...._base.settings import Settings
from ...._bootstrap.sockets import reserve_descriptors
from ..side_channel import Plan
from .host import Host
from .leader import Leader
from .questions import Watcher
from .status import Status
from .tracing import Tracing

#: Seconds between two looks at the ranks' records.
_TICK = 0.1
#: Seconds without a question, or without all of this host's ranks, after which a watcher gives up.
_ABANDONED = 60.0


def main() -> None:
    """Run a watcher, whose plan comes on standard input."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if not (given := sys.stdin.buffer.read()):
        return  # the side channel could not form
    _or_exit(partial(_watch, *pickle.loads(given)))


def _or_exit(work: Callable[[], None]) -> None:
    """Do a thread's work. The process has no use without it, and its ranks then notice."""
    try:
        work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _say(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="backslashreplace"))


def _watch(plan: Plan, first_rank: int, descriptors: list[int]) -> None:
    index = bisect([host.ranks[0] for host in plan.hosts], first_rank) - 1
    if index:
        os.dup2(1, 2)  # a launcher waits for its ranks' output to end
    local, *remote = (socket.socket(fileno=each) for each in descriptors)
    host = Host(plan, index, local)
    reserve_descriptors(4 * len(host.numbers) + 256)
    watcher = Watcher(plan, index, host, Settings(), remote[0] if remote else None)
    leader = None if index else Leader(watcher, _say)
    status = Status(watcher)
    host.on_rank = status.add
    threads = [status.run, *([leader.run] if leader else [])]
    if leader is not None and plan.trace:
        try:
            tracing = Tracing(watcher, _say)
        except OSError as error:
            _say(f"nuvec-mpi: can't write the trace to {plan.trace}: {error.strerror}")
            return
        leader.on_end = tracing.close
        threads.append(tracing.run)
    with watcher.lock:
        # Another watcher takes the leader's place in a referral if that is slow. It does nothing.
        watcher.leader.handlers["news"] = lambda subject, peers: (
            leader.news.set() if leader else None
        )
        host.on_news = partial(watcher.leader.refer, ("news",))
    for work in threads:
        threading.Thread(target=_or_exit, args=[work]).start()
    poller, tick, joining = select.poll(), Deadline(0), Deadline(_ABANDONED)
    poller.register(host, select.POLLIN)
    silence = Deadline(_ABANDONED)
    while not (watcher.progress.closed or (index and watcher.exits.known)):
        poller.poll(1000 * tick.remaining())
        with watcher.lock:
            host.serve()
            if tick.expired():
                tick = Deadline(_TICK)
                host.look()
        if watcher.was_asked:
            watcher.was_asked, silence = False, Deadline(_ABANDONED)
        if silence.expired() or (len(host.ranks) < len(host.numbers) and joining.expired()):
            return
