"""Starting a watcher process on each host, and connecting this rank to its own."""

from __future__ import annotations

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ..._base.settings import Settings
from ..._base.stacks import PACKAGE
from ..._base.startup import NamedTuple
from ..._base.version import VERSION
from ..._base.wording import name_ranks
from ..._bootstrap import addresses
from .roll_call import RollCall

#: The watcher forks at once, so that it is nobody's child: a program may wait for its children.
_WATCHER = f"""\
import os, sys
if os.fork():
    os._exit(0)
sys.path[:] = sys.argv[1:]
from {__package__}.watcher.main import main
main()
"""
#: Seconds for which a rank waits for its watcher to start. A slower one catches up.
_GREETING = 5.0


class NoSideChannelError(Exception):
    """Why the ranks can't be watched. Every rank raises it."""


class Host(NamedTuple):
    """A host's ranks, and where its watcher listens for the others."""

    identity: str
    name: str
    ranks: tuple[int, ...]
    addresses: tuple[tuple[str, int], ...] = ()


class Plan(NamedTuple):
    """What all ranks and watchers of a job know. The first host has rank 0."""

    job: str
    secret: bytes
    hosts: tuple[Host, ...]
    check: bool
    #: The file for a trace, or "".
    trace: str
    #: Whether the ranks have the compiled recorder.
    compiled: bool

    @property
    def size(self) -> int:
        """The number of ranks."""
        return sum(len(host.ranks) for host in self.hosts)

    @property
    def socket_name(self) -> str:
        """Where a watcher listens for its ranks. Such a name is in no folder."""
        return f"\0nuvec-mpi {self.job}"


def assemble(roll: RollCall, settings: Settings, problem: str, compiled: bool, trace: str) -> Plan:
    """Start the watchers, unless some rank has a `problem`. All ranks call this together."""
    build = VERSION, compiled
    mine = problem, addresses.host_id(), socket.gethostname(), build, settings.check, trace
    plan = _raise_if_text(roll.decide(mine, _plan))
    host = next(each for each in plan.hosts if roll.rank in each.ranks)
    listeners: list[socket.socket] = []
    try:
        found: Any = ()
        if host.ranks[0] == roll.rank:
            try:
                found = _listen(plan, settings, listeners)
                watcher = _start_watcher(listeners)
            except (OSError, ValueError) as error:
                found = f"could not start a watcher: {error}"
        try:
            plan = _raise_if_text(roll.decide(found, lambda given: _complete(plan, given)))
        except BaseException:
            if listeners and not isinstance(found, str):
                watcher.close()
            raise
        if listeners:
            with watcher:
                watcher.sendall(pickle.dumps((plan, roll.rank, [s.fileno() for s in listeners])))
    finally:
        for listener in listeners:
            listener.close()
    return plan


def connect(plan: Plan, rank: int, descriptors: Sequence[int]) -> socket.socket:
    """Return a connection to this host's watcher, which gets these descriptors."""
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(None)  # whatever the program has made the default
        sock.connect(plan.socket_name)
        socket.send_fds(sock, [plan.secret + rank.to_bytes(8, "little")], descriptors)
        # The watcher can tell which rank died first only if it was there to see it.
        sock.settimeout(_GREETING)
        with suppress(TimeoutError):
            sock.recv(1, socket.MSG_PEEK)
        sock.settimeout(None)
    except OSError:
        sock.close()
        raise
    return sock


def _raise_if_text(outcome: Plan | str) -> Plan:
    if isinstance(outcome, str):
        raise NoSideChannelError(outcome)
    return outcome


def _blame(problems: Mapping[int, Any]) -> str:
    first = next((text for text in problems.values() if text and isinstance(text, str)), "")
    return first and f"{name_ranks(r for r, text in problems.items() if text == first)} {first}"


def _plan(given: Mapping[int, Any]) -> Plan | str:
    if problem := _blame({rank: each[0] for rank, each in given.items()}):
        return problem
    if odd := [rank for rank, each in given.items() if each[3] != given[0][3]]:
        return f"{name_ranks(odd)} and rank 0 differ in their release or core of nuvec-mpi"
    groups: dict[str, list[int]] = {}
    for rank in sorted(given):
        groups.setdefault(given[rank][1], []).append(rank)
    hosts = [Host(identity, given[ranks[0]][2], tuple(ranks)) for identity, ranks in groups.items()]
    check = any(each[4] for each in given.values())
    (_, compiled), _, trace = given[0][3:]
    return Plan(os.urandom(8).hex(), os.urandom(32), tuple(hosts), check, trace, compiled)


def _complete(plan: Plan, given: Mapping[int, Any]) -> Plan | str:
    hosts = tuple(host._replace(addresses=given[host.ranks[0]]) for host in plan.hosts)
    return _blame(given) or plan._replace(hosts=hosts)


def _listen(
    plan: Plan, settings: Settings, listeners: list[socket.socket]
) -> tuple[tuple[str, int], ...]:
    """Open the watcher's listeners, so that nobody need wait for it. Return its addresses."""
    listeners.append(local := socket.socket(socket.AF_UNIX))
    local.bind(plan.socket_name)
    local.listen(socket.SOMAXCONN)
    if len(plan.hosts) == 1:
        return ()
    listeners.append(addresses.listen(False, settings))
    return tuple(addresses.reachable_at(listeners[-1], settings))


@contextmanager
def _child_unnoticed() -> Iterator[None]:
    """Keep the program's SIGCHLD handler from hearing of our child, which it could not wait for."""
    handler = signal.getsignal(signal.SIGCHLD)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGCHLD, handler)
        with suppress(ChildProcessError):  # one of its own may have ended meanwhile
            if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                signal.raise_signal(signal.SIGCHLD)


def _start_watcher(listeners: Sequence[socket.socket]) -> socket.socket:
    """Return the socket on which the watcher awaits its plan."""
    if getattr(sys, "frozen", False) or "python" not in os.path.basename(sys.executable or ""):
        raise OSError("this program does not run under a python command")
    paths = [os.path.dirname(PACKAGE.rstrip(os.sep)), *filter(os.path.isabs, map(str, sys.path))]
    paths.sort(key=lambda path: not path.startswith(sys.base_prefix) or "-packages" in path)
    ours, theirs = socket.socketpair()
    ours.settimeout(None)
    with theirs, _child_unnoticed():
        # In a session of its own, it outlives the ranks that a launcher kills, and can say why.
        subprocess.run(
            [sys.executable, "-S", "-c", _WATCHER, *paths],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno() for listener in listeners],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONINSPECT": ""},
            start_new_session=True,
        )
    return ours
