"""How two groups that share no job come to have an intercommunicator."""

from __future__ import annotations

import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from math import inf
from typing import Any, Generic, TypeVar

from .._base.arguments import integer
from .._base.constants import (
    ERR_INFO_VALUE,
    ERR_ROOT,
    ERR_SPAWN,
)
from .._base.deadline import Deadline, block_timeout, timeout
from .._base.errors import MPIError, RankTimeoutError, SettingError
from .._bootstrap import addresses
from .._bootstrap.handshake import HandshakeError, KeyMismatchError
from .._collectives.internal import before, share
from .._comm.communicator import AnyComm
from .._engine import sites
from .._engine.diagnosis.lost_peers import error_for
from .._engine.peers import Card
from .._engine.signature import INTERCOMM
from .._runtime import keys
from . import ports
from .joining import Offer, bridge
from .ports import LeaderLine

T = TypeVar("T")
#: Returns the hints of an info. Only the root calls it, since the others may pass anything.
Hints = Callable[[], dict[str, str]]

_KEY_ADVICE = (
    "Jobs can meet if they have the same NUVEC_MPI_KEY, or the same ~/.config/nuvec-mpi/key"
)
#: Seconds for the root to tell its group that the deadline has passed.
_MARGIN = 1.0


def _patience(seconds: float, hints: Hints) -> float:
    """Return the info's "timeout", or else the `timeout` block's, or else `seconds`."""
    text = hints().get("timeout")
    if text is None:
        return block_timeout() or seconds
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise MPIError(ERR_INFO_VALUE, f"the info's timeout is {text!r}; expected seconds above 0")


class Meeting(Generic[AnyComm]):
    """One group's side of a meeting. Only its root talks to the other group.

    If that fails, every rank raises an error of class `code`, which speaks of `other`.
    """

    def __init__(self, state: AnyComm, root: int, code: int, other: str) -> None:
        if not 0 <= (root := integer(root)) < state.size:
            raise state.refuse(ERR_ROOT, f"the root is {root}, of {state.size} ranks")
        self.state: AnyComm = state
        self.root = root
        self.code = code
        self.other = other
        self.setting = "NUVEC_MPI_CONNECT_TIMEOUT" if code == ERR_SPAWN else "NUVEC_MPI_TIMEOUT"
        self.line: LeaderLine | None = None
        self.deadline = Deadline(inf)

    def pause(self, watched: Iterable[tuple[int, int]]) -> None:
        """Sleep for a while. The standby thread serves the engine meanwhile."""
        state, engine = self.state, self.state.engine
        if engine.launcher.paused:
            self.deadline.hold()
        if self.deadline.expired():
            name = sites.caller(sys._getframe())[0]
            report = (
                f"{name} on {state.label} at {sites.here()}: {self.other} did not answer "
                f"within {self.deadline.seconds:g} s\nIf this wait is normal, raise {self.setting}."
            )
            raise RankTimeoutError(report, (), self.code)
        if engine.progress.broken is not None:
            raise engine.progress.broken()
        state.check_usable()
        referee = engine.waiter.referee if self.code != ERR_SPAWN else None
        if referee and (objection := referee.objection(ports.UnknownPeer(), None)):
            raise objection
        with engine.lock:
            if dead := engine.exits.dead(state.members):
                raise error_for(engine, state, dead)
        ports.sleep_until_ready(watched, self.deadline.nap())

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
        find_line: Callable[[], LeaderLine],
        low: bool | None,
        seconds: float,
        hints: Hints = dict,
        retry: bool = False,
    ) -> AnyComm:
        """Return the intercommunicator to the group that the root finds a line to in time.

        With `retry`, the root looks for another line if the first one is dead.
        """
        state, engine = self.state, self.state.engine
        ours = {peer.card.host for peer in state.members}

        def find_hosts() -> set[str]:
            while True:
                self.line = find_line()
                try:
                    return ours | set(self.line.swap(ours, self.pause))
                except HandshakeError:
                    if not retry:
                        raise
                    self.line.sock.close()

        self.deadline = Deadline(self.at_root(partial(_patience, seconds, hints)))
        try:
            with timeout(self.deadline.seconds + _MARGIN):
                one_host = len(self.at_root(find_hosts)) == 1
            self.deadline = Deadline(engine.settings.connect_timeout)
            cards = self._gather(lambda: self._be_reachable(one_host))
            with engine.lock:
                for card in cards:
                    engine.peers.meet(card)
            both = bridge(state, self.root, self._swap_offers, low)
        finally:
            if self.line is not None:
                self.line.sock.close()
        with engine.lock:
            # Links are how deaths are seen, also by a rank that only polls.
            for peer in both.peers if state.rank == 0 else both.peers[:1]:
                if peer.link is None:
                    engine.connections.need_link(peer)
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
