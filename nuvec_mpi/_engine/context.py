"""A communicator's shared state: who is in it, and how far its collectives have got."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING

from .._base.errors import Fault, MPIError
from .._protocol.operations import Receive, Send
from .._protocol.peer import Peer
from . import interrupts

if TYPE_CHECKING:
    from .._data.pickling import Payload
    from .call import Call
    from .engine import Engine


def derive_id(*origin: object) -> int:
    """Return the context id that every rank derives from the same origin.

    Ids need no agreement and never run out. They are even: the odd neighbour is for
    the context's collectives.
    """
    return int.from_bytes(blake2b(repr(origin).encode(), digest_size=8).digest(), "little") & ~1


class Context:
    """One rank's view of a communicator.

    Collectives see all `members` in one order that every rank shares, and address them
    by index. In an intercommunicator the second group starts at index `split`.
    """

    #: The context that this one serves, and is revoked with.
    owner: Context | None = None
    #: Further ids under which its messages travel.
    side_spaces: frozenset[int] = frozenset()
    #: Members that have failed, in the order that the program has been told, and those
    #: whose failure it has acknowledged.
    losses: tuple[Peer, ...] = ()
    acknowledged: frozenset[Peer] = frozenset()

    def __init__(
        self, engine: Engine, context_id: int, members: tuple[Peer, ...], split: int = 0
    ) -> None:
        self.engine = engine
        self.members = members
        self.split = split
        self.index = members.index(engine.me)
        self.local = self.remote = range(len(members))
        if split:
            low, high = range(split), range(split, len(members))
            self.local, self.remote = (low, high) if self.index < split else (high, low)
        self.rank = self.index - self.local.start
        self.size = len(self.local)
        #: Whom the ranks in point-to-point calls stand for.
        self.peers = members[self.remote.start : self.remote.stop]
        #: With whom a small collective swaps parts; None on the hub of more than two.
        self.partner = members[1 - self.index] if len(members) == 2 else None
        if self.index and len(members) > 2:
            self.partner = members[0]
        #: Whether collectives may leave the star.
        self.direct = all([peer.card.direct for peer in members])
        self.name = ""
        self._freed = False
        self._open(context_id)

    def _open(self, context_id: int) -> None:
        self.id = context_id
        self.collective_id = context_id + 1
        self.next_seq = 0
        self.active: dict[int, Call] = {}
        #: Collectives that have failed, or will when this rank gets to them.
        self.failed: dict[int, Fault | None] = {}
        #: Mismatches in calls that had returned already, for the next call to raise.
        self.overdue: dict[int, Fault] = {}
        #: The calls whose mismatch some rank has raised.
        self.surfaced: set[int] = set()
        #: Why no more collectives are made.
        self.refusal: Fault | None = None
        #: Why nothing at all is done any more.
        self.revoked: Fault | None = None
        #: Whether the next collective must look at any of those before it starts.
        self.trouble = True
        with self.engine.lock:
            self.engine.contexts[self.collective_id] = self
            self.engine.control.catch_up(self)

    def renew(self, context_id: int) -> None:
        """Start afresh under a new id, which leaves every old message and failure behind."""
        engine = self.engine
        with engine.lock:
            for call in list(self.active.values()):
                call.fail(Fault(f"{self.label} was reset"))
            for old in (self.id, self.collective_id):
                for envelope in list(engine.matcher.envelopes(old)):
                    engine.discard(envelope)
                for send in engine.offers_on(old):
                    engine.abandon_send(send)
            engine.contexts.pop(self.collective_id, None)
            self._open(context_id)

    @cached_property
    def rank_of(self) -> dict[Peer, int]:
        """The rank by which point-to-point calls know each peer."""
        return {peer: rank for rank, peer in enumerate(self.peers)}

    @property
    def label(self) -> str:
        """What reports call this communicator."""
        return self.name.removeprefix("MPI_") or f"a communicator of {len(self.members)} ranks"

    def raising(self, error: MPIError) -> MPIError:
        """Return the error to raise. A communicator runs its error handler first."""
        interrupts.give_way(error)
        return error

    def check_revoked(self) -> None:
        """Raise if the context has been revoked."""
        if self.revoked:
            raise self.raising(self.revoked.again())

    def belong_to(self, owner: Context) -> None:
        """Take another context's name, and be revoked with it. Hold the lock."""
        self.name, self.owner, self.revoked = owner.name, owner, owner.revoked

    def claim_spaces(self, *spaces: int) -> None:
        """Add to the `side_spaces`."""
        with self.engine.lock:
            self.side_spaces |= set(spaces)

    def note_losses(self, peers: Iterable[Peer]) -> None:
        """Add to the members that have failed. Hold the lock."""
        self.losses = tuple(dict.fromkeys((*self.losses, *peers)))

    def free(self) -> None:
        """Let the engine forget this context, when its collectives have ended."""
        with self.engine.lock:
            self._freed = True
            self.retire()

    def retire(self) -> None:
        """Leave the engine if nothing more can happen here. Hold the lock."""
        if self._freed and not self.active and not self.overdue:
            self.engine.contexts.pop(self.collective_id, None)

    def send(
        self,
        peer: Peer,
        tag: int,
        payload: Payload | memoryview,
        element: int = 0,
        order: int = 0,
        synchronous: bool = False,
    ) -> Send | None:
        """Start a point-to-point send. Return None if it is done already."""
        engine = self.engine
        if engine.fates.known:
            engine.fates.check_send(self, peer)
        with engine.lock:
            if not (revoked := self.revoked):  # under the lock, as the news may come at any time
                try:
                    send = engine.send(
                        peer, self.id, tag, payload, element, order, 0, 0, synchronous
                    )
                except MPIError:
                    raise
                except BaseException as cause:
                    engine.break_down(cause)
                    raise
                if engine.asleep and peer is engine.me:
                    engine.wake()
                return send
        raise self.raising(revoked.again())

    def post(self, receive: Receive) -> Receive:
        """Start a point-to-point receive."""
        engine = self.engine
        receive.senders = self.peers
        with engine.lock:
            if not (revoked := self.revoked):
                try:
                    engine.post(receive)
                except BaseException as cause:
                    engine.break_down(cause)
                    raise
                if engine.asleep and receive.source is engine.me:
                    engine.wake()
                return receive
        raise self.raising(revoked.again())
