"""Intercommunicators to other jobs: those that we spawn, and those that we meet."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from math import inf
from select import POLLIN
from typing import Any, TypeVar

from .._base.arguments import integer
from .._base.constants import (
    ERR_ARG,
    ERR_INFO_VALUE,
    ERR_OTHER,
    ERR_PORT,
    ERR_ROOT,
    ERR_SPAWN,
    SUCCESS,
)
from .._base.deadline import Deadline, block_timeout, timeout
from .._base.errors import MPIError, RankFailedError, RankTimeoutError, SettingError
from .._base.settings import COLLECTIVE_TIMEOUT
from .._bootstrap import addresses
from .._bootstrap import job_auth as parley
from .._bootstrap.handshake import HandshakeError, KeyMismatchError
from .._collectives.driver import before
from .._collectives.objects import share
from .._dynamic import ports
from .._dynamic.ports import Line, Port
from .._engine import sites
from .._engine.signature import DISCONNECT, INTERCOMM
from .._protocol.peer import Card
from .._runtime import keys
from .._runtime.world import PROCESS
from . import dynamic_programs
from .comm.base import CommState
from .comm.intercomm import Intercomm
from .comm.predefined import COMM_SELF, COMM_WORLD, PARENT
from .environment import PARENT_VARIABLE
from .errhandler import ERRORS_RETURN
from .handle import as_text
from .info import Info, hints_of
from .joining import Offer, bridge

T = TypeVar("T")

_KEY_ADVICE = (
    "Jobs can meet if they have the same NUVEC_MPI_KEY, or the same ~/.config/nuvec-mpi/key"
)
#: Seconds for the root to tell its group that the deadline has passed.
_MARGIN = 1.0


def _patience(seconds: float, info: Info | None) -> float:
    """Return the info's "timeout", or else the `timeout` block's, or else `seconds`."""
    text = hints_of(info).get("timeout")
    if text is None:
        return block_timeout() or seconds
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise MPIError(ERR_INFO_VALUE, f"the info's timeout is {text!r}; expected seconds above 0")


class _Meeting:
    """One group's side of a meeting. Only its root talks to the other group.

    If that fails, every rank raises an error of class `code`, which speaks of `other`.
    """

    def __init__(self, state: CommState, root: int, code: int, other: str) -> None:
        if not 0 <= (root := integer(root)) < state.size:
            raise state.refuse(ERR_ROOT, f"the root is {root}, of {state.size} ranks")
        self.state = state
        self.root = root
        self.code = code
        self.other = other
        self.setting = "NUVEC_MPI_CONNECT_TIMEOUT" if code == ERR_SPAWN else "NUVEC_MPI_TIMEOUT"
        self.line: Line | None = None
        self.deadline = Deadline(inf)

    def pause(self, watched: Iterable[tuple[int, int]]) -> None:
        """Sleep for a while. The standby thread serves the engine meanwhile."""
        state, engine = self.state, self.state.engine
        if engine.paused:
            self.deadline.hold()
        if self.deadline.expired():
            name, frame = sites.caller(sys._getframe())
            report = (
                f"{name} on {state.label} at {sites.place(frame)}: {self.other} did not answer "
                f"within {self.deadline.seconds:g} s\nIf this wait is normal, raise {self.setting}."
            )
            raise RankTimeoutError(report, (), self.code)
        if engine.broken is not None:
            raise engine.broken()
        state.check_revoked()
        referee = engine.referee if self.code != ERR_SPAWN else None
        if referee and (objection := referee.objection(ports.Stranger(), None)):
            raise objection
        with engine.lock:
            if dead := engine.fates.dead(state.members):
                raise engine.fates.error(state, dead)
        ports.doze(watched, self.deadline.nap())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except HandshakeError as error:
            advice = f". {_KEY_ADVICE}" if isinstance(error, KeyMismatchError) else ""
            raise MPIError(self.code, f"{self.other} {error}{advice}") from None
        except OSError as error:
            raise MPIError(self.code, f"cannot reach {self.other}: {error}") from None

    def _gather(self, work: Callable[[], T] | None) -> list[Any]:
        """Return what `work` gives on each rank. If it raises on one, raise that on all."""
        state = self.state
        outcome: T | Exception | None
        with before(state, INTERCOMM):
            try:
                with self._explained():
                    outcome = work() if work else None
            except (MPIError, TypeError, ValueError) as error:
                outcome = error
        outcomes = share(state, INTERCOMM, outcome)
        for each in outcomes:
            if isinstance(each, Exception):
                raise state.raising(each) if isinstance(each, MPIError) else each
        return outcomes

    def at_root(self, work: Callable[[], T]) -> T:
        """Do something on the root, and return or raise the outcome on every rank."""
        return self._gather(work if self.state.rank == self.root else None)[self.root]  # type: ignore[no-any-return]

    def _swap(self, value: Any) -> Any:
        assert self.line is not None
        with self._explained():
            return self.line.swap(value, self.pause)

    def _swap_offers(self, offer: Offer) -> Offer:
        seed, cards, job_keys = offer
        seed, plain, job_keys = self._swap((seed, list(map(tuple, cards)), job_keys))
        return seed, [Card(*card) for card in plain], job_keys

    def hold(
        self,
        find_line: Callable[[], Line],
        low: bool | None,
        seconds: float,
        info: Info | None = None,
        picky: bool = False,
    ) -> CommState:
        """Return the intercommunicator to the group that the root finds a line to in time.

        A `picky` root looks for another line if the first one is dead.
        """
        state, engine = self.state, self.state.engine
        ours = {peer.card.host for peer in state.members}

        def find_hosts() -> set[str]:
            while True:
                self.line = find_line()
                try:
                    return ours | set(self.line.swap(ours, self.pause))
                except HandshakeError:
                    if not picky:
                        raise
                    self.line.sock.close()

        self.deadline = Deadline(self.at_root(partial(_patience, seconds, info)))
        try:
            with timeout(self.deadline.seconds + _MARGIN):
                one_host = len(self.at_root(find_hosts)) == 1
            self.deadline = Deadline(engine.settings.connect_timeout)
            cards = self._gather(lambda: self._be_reachable(one_host))
            with engine.lock:
                for card in cards:
                    engine.meet(card)
            both = bridge(state, self.root, self._swap_offers, low)
        finally:
            if self.line is not None:
                self.line.sock.close()
        with engine.lock:
            # Links are how deaths are seen, also by a rank that only polls.
            for peer in both.peers if state.rank == 0 else both.peers[:1]:
                if peer.link is None:
                    engine.need_link(peer)
        return both

    def _be_reachable(self, one_host: bool) -> Card:
        """Listen where the other group can dial us, and return our card."""
        engine = self.state.engine
        me, settings = engine.me, engine.settings
        needed = addresses.THIS_HOST if one_host else addresses.ANY_HOST
        with engine.lock:
            if addresses.reach(me.card.addresses) < needed:
                listener = addresses.listen(one_host, settings)
                line = None if self.line is None or one_host else self.line.sock
                toward = line if line and line.family != socket.AF_UNIX else None
                places = addresses.reachable_at(listener, settings, toward)
                if addresses.reach(places) < needed:
                    listener.close()
                    raise MPIError(
                        self.code,
                        f"{self.other} is on another host, but {me.card.hostname} offers only "
                        "its loopback address. See NUVEC_MPI_INTERFACE",
                    )
                engine.connections.listen(listener)
                me.card = me.card._replace(addresses=tuple(places))
            return me.card

    def secrets(self) -> list[bytes]:
        """Return the secrets that another job might have too."""
        engine = self.state.engine
        found = [engine.connections.keys[engine.me.card.job]]
        for source in (keys.secret, keys.user_secret):
            with suppress(SettingError):
                found.append(source())
        return found + list(reversed(engine.connections.keys.values()))


# Jobs that were started apart


def accept(state: CommState, port_name: str, info: Info, root: int) -> Intercomm:
    """Do `Accept`."""
    meeting = _Meeting(state, root, ERR_PORT, "a client")

    def find_line() -> Line:
        return ports.find_port(as_text(port_name)).accept(meeting.secrets(), meeting.pause)

    seconds = state.engine.timeout or inf  # a server may be idle for hours
    return Intercomm._of(meeting.hold(find_line, True, seconds, info, picky=True))


def connect(state: CommState, port_name: str, info: Info, root: int) -> Intercomm:
    """Do `Connect`."""
    meeting = _Meeting(state, root, ERR_PORT, "the owner of the port")

    def find_line() -> Line:
        return ports.call(as_text(port_name), meeting.secrets(), meeting.pause)

    seconds = state.engine.timeout or COLLECTIVE_TIMEOUT
    return Intercomm._of(meeting.hold(find_line, False, seconds, info))


def join(fd: int) -> Intercomm:
    """Do `Join`. The socket is left open, with nothing of ours in it."""
    state, fd = COMM_SELF._live(), integer(fd)
    try:
        blocking = os.get_blocking(fd)
        probe = socket.socket(fileno=fd)
        try:
            probe.getpeername()
        finally:
            probe.detach()
    except OSError as error:
        detail = f"descriptor {fd} is not a connected socket ({error.strerror})"
        raise state.refuse(ERR_ARG, detail) from None
    meeting = _Meeting(state, 0, ERR_OTHER, "the process at the other end of the socket")

    def find_line() -> Line:
        sock = socket.socket(fileno=os.dup(fd))
        sock.setblocking(False)
        meeting.line = line = Line(sock, parley.JOINING, meeting.secrets(), "")
        line.authenticate(meeting.pause)
        return line

    try:
        return Intercomm._of(
            meeting.hold(find_line, None, state.engine.timeout or COLLECTIVE_TIMEOUT)
        )
    finally:
        os.set_blocking(fd, blocking)  # the copy has shared this flag


def disconnect(state: CommState) -> None:
    """Wait for every rank's `Disconnect` between jobs. One that ends well may leave it out."""
    handler, state.errhandler = state.errhandler, ERRORS_RETURN
    try:
        try:
            share(state, DISCONNECT, None)
        finally:
            state.errhandler = handler
    except MPIError as error:
        with state.engine.lock:
            dead = state.engine.fates.dead(state.members)
        if dead or not isinstance(error, RankFailedError):
            raise state.raising(error) from None


# Spawning


def _spawn(
    state: CommState,
    root: int,
    describe: Callable[[], dynamic_programs.Order],
    report: Callable[[list[list[int]]], None],
) -> Intercomm:
    """Start the job that the root describes. `report` gets each program's error codes."""
    from .._dynamic.spawned_job import Offspring

    meeting = _Meeting(state, root, ERR_SPAWN, "the spawned job")
    job: Offspring | None = None
    programs: list[dynamic_programs.Program] = []
    keep_going = False

    def count() -> list[int]:
        nonlocal programs, keep_going
        programs, keep_going = describe()
        return [program.ranks for program in programs]

    def pause(watched: Iterable[tuple[int, int]]) -> None:
        assert job is not None
        if trouble := job.trouble():
            raise MPIError(ERR_SPAWN, trouble)
        meeting.pause([*watched, (job.fileno(), POLLIN)])

    def find_line() -> Line:
        nonlocal job
        port, secret = Port(local=not any(program.hosts for program in programs)), keys.fresh()
        exported = {
            PARENT_VARIABLE: f"{secret.decode()} {port.name}",
            "NUVEC_MPI_ALIAS": "1",
            "NUVEC_MPI_TRANSPORT": "star",
        }
        try:
            job = Offspring(list(map(tuple, programs)), exported, keep_going)
            PROCESS.beget(job)
            return port.accept([secret], pause)
        finally:
            port.close()

    counts = meeting.at_root(count)
    try:
        both = meeting.hold(find_line, True, state.engine.settings.connect_timeout)
    except BaseException:
        report([[ERR_SPAWN] * ranks for ranks in counts])
        if job is not None:
            PROCESS.offspring.remove(job)  # the program may go on without it
            job.kill()
        raise
    if job is not None:
        job.follow(state.engine, both.peers)
    report([[SUCCESS] * ranks for ranks in counts])
    return Intercomm._of(both)


def spawn(
    state: CommState,
    command: Any,
    args: Sequence[str] | None,
    maxprocs: int,
    info: Info,
    root: int,
    errcodes: list[int] | None,
) -> Intercomm:
    """Do `Spawn`."""

    def report(codes: list[list[int]]) -> None:
        if errcodes is not None:
            errcodes[:] = codes[0]

    describe = partial(dynamic_programs.describe, [command], [args], [maxprocs], [info])
    return _spawn(state, root, describe, report)


def spawn_multiple(
    state: CommState,
    commands: Sequence[Any],
    args: Sequence[Sequence[str]] | None,
    maxprocs: Sequence[int] | int | None,
    info: Sequence[Info] | Info,
    root: int,
    errcodes: list[list[int]] | None,
) -> Intercomm:
    """Do `Spawn_multiple`."""

    def report(codes: list[list[int]]) -> None:
        if errcodes is not None:
            errcodes[:] = codes

    describe = partial(dynamic_programs.describe, commands, args, maxprocs, info)
    return _spawn(state, root, describe, report)


def meet_parent(contact: str) -> None:
    """In a spawned job, make the communicator that `Get_parent` returns."""
    secret, _, port_name = contact.partition(" ")
    world = COMM_WORLD._live()
    meeting = _Meeting(world, 0, ERR_SPAWN, "the parent job")
    find_line = partial(ports.call, port_name, [secret.encode()], meeting.pause)
    PARENT._state = state = meeting.hold(find_line, False, world.engine.settings.connect_timeout)
    state.name = "MPI_COMM_PARENT"
