"""All that sync points know of the engine. The rest deals in rank numbers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container
from time import monotonic

from ..._base.errors import Fault
from ..._base.startup import NamedTuple
from ..._comm.communicator import Communicator
from ..._dynamic.ports import UnknownPeer
from ..._engine import sites
from ..._engine.context import Context, derive_id
from ..._engine.operations import AnyOf, Operation
from ..._engine.peers import Peer
from ..._runtime.world import PROCESS


class Awaited(NamedTuple):
    """A process that an operation waits for."""

    #: Its rank, if it takes part in the sync points.
    rank: int | None
    #: Seconds for which no data has moved to or from it, as far as we have looked.
    silence: float


class PendingCall:
    """A wait that lasts, or a poll that has found nothing."""

    def __init__(self, access: EngineAccess, operation: Operation, waited: float | None) -> None:
        #: For how many seconds it has waited; None for a poll.
        self.waited = waited
        #: Whether it waits at a port, for a process that it does not know yet.
        self.awaits_unknown = isinstance(operation, UnknownPeer)
        #: Whether it ends once any one of its `needs` is met.
        self.needs_only_one = isinstance(operation, AnyOf)
        self._access = access
        self._operation = operation
        self._awaited: dict[Peer, Awaited] = {}
        #: The peers that are known to send nothing more.
        self.idle: set[Peer] = set()

    def needs(self, watched: Container[int]) -> list[list[Awaited]]:
        """Return who could meet each of its needs. Only `watched` ranks count as silent."""
        needs = [need for leaf in self._operation.leaves() for need in leaf.needs()]
        peers = {peer for need in needs for peer in need}
        self._awaited = {peer: self._access.look_at(peer, watched) for peer in peers}
        return [[self._awaited[peer] for peer in need] for need in needs]

    def expect_nothing_from(self, idle: Container[Awaited]) -> None:
        """Let the search for deadlocks know: the other ranks that could send may wait as well."""
        self.idle = {peer for peer, awaited in self._awaited.items() if awaited in idle}

    def name(self) -> str:
        """Return the name of the MPI call."""
        return sites.caller(sys._getframe())[0]


class EngineAccess:
    """The engines of this process. `judge` returns the error that a pending call should raise."""

    def __init__(self, judge: Callable[[PendingCall], Fault | None]) -> None:
        self._judge = judge
        self._ranks: dict[tuple[str, int], int] = {}
        self._last_heard: dict[Peer, tuple[int, float]] = {}

    def attach(self, ranks: dict[tuple[str, int], int]) -> None:
        """Start to judge calls. `ranks` has those that take part, by host name and process id."""
        self._ranks = ranks
        PROCESS.set_referee(self)

    def detach(self) -> None:
        """Stop judging calls."""
        PROCESS.set_referee(None)

    def objection(self, operation: Operation, waited: float | None) -> Fault | None:
        """Answer the engine, which asks whether `operation` should be given up."""
        call = PendingCall(self, operation, waited)
        fault = self._judge(call)
        if waited is not None:
            self._set_idle(call.idle)
        return fault

    def needs_reset(self) -> bool:
        """Return whether one of their communicators refuses further collectives."""
        return any(context.refusal is not None for context in self._contexts())

    def reset(self) -> None:
        """Leave all messages and failures of their communicators behind."""
        for context in self._contexts():
            context.renew(derive_id(context.id, "renewed"))

    def collective_counts(self) -> dict[int, tuple[str, int]]:
        """Return the name of each communicator and its number of collectives, by its id."""
        return {
            context.id: (context.label, context.next_seq)
            for context in self._contexts()
            if isinstance(context, Communicator) and not context.freed
        }

    def forget_silences(self) -> None:
        """Count every rank's silence from the next look at it."""
        self._last_heard.clear()
        self._set_idle(set())

    def look_at(self, peer: Peer, watched: Container[int]) -> Awaited:
        """Return a peer's rank, and its silence if that rank is `watched`."""
        rank = self._rank_of(peer)
        if rank is None or rank not in watched:
            return Awaited(rank, 0.0)
        count, since = self._last_heard.get(peer, (-1, 0.0))
        engine = next(each for each in PROCESS.engines if each.peers.by_id.get(peer.id) is peer)
        traffic = engine.progress.traffic(peer)
        if count != traffic.received or traffic.arriving or traffic.writing:
            count, since = self._last_heard[peer] = traffic.received, monotonic()
        return Awaited(rank, monotonic() - since)

    def _set_idle(self, peers: set[Peer]) -> None:
        for engine in PROCESS.engines:
            engine.blocked.idle_peers = peers

    def _rank_of(self, peer: Peer) -> int | None:
        return self._ranks.get((peer.card.hostname, peer.card.pid))

    def _contexts(self) -> list[Context]:
        return [
            context
            for engine in PROCESS.engines
            if not engine.progress.closed
            for context in list(engine.contexts)
            if isinstance(context, Context)
            if all(self._rank_of(peer) is not None for peer in context.members)
        ]
