"""One decision on all living members of a context, whoever dies meanwhile.

The chair is the first member that has not ended. It collects votes, proposes a decision,
and commits it only when every living member holds the proposal. So once any member has
acted on a decision, every later chair holds that decision, and proposes it again.

Messages are CONTROL frames, so that a member that has moved on still answers.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import TYPE_CHECKING, Any, NamedTuple

from .._protocol.operations import Operation
from .._protocol.peer import Peer

if TYPE_CHECKING:
    from .context import Context
    from .engine import Engine

#: Seconds between looks at who has ended.
_TICK = 0.05


class Vote(NamedTuple):
    """One member's part. Members are given by index."""

    flag: int
    failed: frozenset[int]
    acknowledged: frozenset[int]
    #: The earliest agreement that this member still waits for.
    horizon: int


class Decision(NamedTuple):
    """What every member learns."""

    #: The bitwise AND of the flags below the context's split, and of those from there on.
    flags: tuple[int, int]
    absent: frozenset[int]
    #: The absent members whose failure some voter had not acknowledged.
    unacknowledged: frozenset[int]
    horizon: int


class Ledger:
    """A context's agreements. It may come before the context, and it outlasts it."""

    def __init__(self) -> None:
        self.started = 0
        #: Nobody can ask about agreements before this one any more.
        self.horizon = 0
        self.open: dict[int, Agreement] = {}
        self.votes: dict[int, dict[Peer, Vote]] = {}
        self.decisions: dict[int, Decision] = {}


def _ledger(engine: Engine, context_id: int) -> Ledger:
    return engine.ledgers.setdefault(context_id, Ledger())


def _tell(engine: Engine, peer: Peer, *message: Any) -> None:
    peer.sent += 1  # while it is in flight, there is no deadlock
    engine.control.tell(peer, "agreement", *message, direct=True)


def on_message(
    engine: Engine, sender: Peer, context_id: int, number: int, kind: str, body: Any
) -> None:
    """Handle a "vote", a "proposal", the "receipt" for one, or a "commit"."""
    sender.received += 1
    ledger = _ledger(engine, context_id)
    if number < ledger.horizon or engine.fates.own is not None:
        return
    if number in ledger.decisions:
        if kind in ("vote", "proposal"):
            _tell(engine, sender, context_id, number, "commit", ledger.decisions[number])
        return
    if kind == "vote":
        ledger.votes.setdefault(number, {})[sender] = body
    if number in ledger.open:
        ledger.open[number].hear(sender, kind, body)


class Agreement(Operation):
    """This member's part in one agreement. Every method needs the lock."""

    collective = True
    decision: Decision

    def __init__(self, context: Context, flag: int) -> None:
        self._context = context
        self._engine = engine = context.engine
        self._ledger = ledger = _ledger(engine, context.id)
        self.number = ledger.started
        ledger.started += 1
        ledger.open[self.number] = self
        failed = {*engine.fates.dead(context.members), *context.losses}
        self._vote = Vote(
            flag, self._indices(failed), self._indices(context.acknowledged), min(ledger.open)
        )
        self._votes = ledger.votes.setdefault(self.number, {})
        self._votes[engine.me] = self._vote
        #: The chair that has our vote.
        self._chair: Peer | None = None
        self._proposal: Decision | None = None
        self._proposer = -1
        self._receipts = {engine.me}
        self._tick()

    def _indices(self, peers: set[Peer] | frozenset[Peer]) -> frozenset[int]:
        return frozenset(at for at, peer in enumerate(self._context.members) if peer in peers)

    def _living(self) -> list[Peer]:
        return [peer for peer in self._context.members if peer not in self._engine.fates.known]

    def _tell(self, peer: Peer, kind: str, body: Any = None) -> None:
        if peer is not self._engine.me:
            _tell(self._engine, peer, self._context.id, self.number, kind, body)

    def _awaited(self) -> list[Peer]:
        living = self._living()
        if living[0] is not self._chair:
            return []
        if self._chair is not self._engine.me:
            return living[:1]
        heard = self._receipts if self._proposer == self._context.index else self._votes
        return [peer for peer in living if peer not in heard]

    def needs(self) -> list[Sequence[Peer]]:
        return [(peer,) for peer in self._awaited()]

    def hear(self, sender: Peer, kind: str, body: Any) -> None:
        """Take a message from another member."""
        if kind == "commit":
            # Those that have made us their chair may have missed the last one's word.
            for peer in self._votes.keys() - {sender}:
                self._tell(peer, "commit", body)
            self._decide(body)
            return
        if kind == "receipt":
            self._receipts.add(sender)
        elif kind == "proposal" and (at := self._context.members.index(sender)) > self._proposer:
            self._proposal, self._proposer = body, at
            self._tell(sender, "receipt")
        self._advance()

    def _tick(self) -> None:
        if self.done or self._engine.fates.own is not None:
            return
        self._advance()
        if not self.done:
            for peer in self._awaited():
                if peer.link is None:
                    self._engine.need_link(peer)  # so that we see it end
            self._engine.after(_TICK, self._tick)

    def _advance(self) -> None:
        living, index = self._living(), self._context.index
        if living[0] is not self._chair:
            self._chair = living[0]
            self._tell(living[0], "vote", self._vote)
        if self._chair is not self._engine.me:
            return
        if self._proposer != index:
            if self._proposal is None and self._awaited():
                return
            self._proposal, self._proposer = self._proposal or self._count(), index
            self._tell_all(living, "proposal")
        if self._proposal is not None and not self._awaited():
            self._tell_all(living, "commit")
            self._decide(self._proposal)

    def _tell_all(self, living: list[Peer], kind: str) -> None:
        for peer in living:
            self._tell(peer, kind, self._proposal)

    def _count(self) -> Decision:
        members, split, votes = self._context.members, self._context.split, self._votes
        low, high = (
            reduce(and_, [votes[peer].flag for peer in group if peer in votes], -1)
            for group in (members[:split], members[split:])
        )
        absent = self._indices(set(self._engine.fates.known))
        absent = absent.union(*(vote.failed for vote in votes.values()))
        acknowledged = absent.intersection(*(vote.acknowledged for vote in votes.values()))
        horizon = min(vote.horizon for vote in votes.values())
        return Decision((low, high), absent, absent - acknowledged, horizon)

    def _decide(self, decision: Decision) -> None:
        ledger, context = self._ledger, self._context
        self.decision = ledger.decisions[self.number] = decision
        del ledger.open[self.number], ledger.votes[self.number]
        while ledger.horizon < decision.horizon:
            del ledger.decisions[ledger.horizon]
            ledger.horizon += 1
        context.note_losses(context.members[at] for at in sorted(decision.absent))
        self.finish()
        self._engine.wake()
