"""One decision on all living members of a context, whoever dies meanwhile.

The chair is the first member that has not ended. It collects votes, proposes a decision,
and commits it only when every living member holds the proposal. So once any member has
acted on a decision, every later chair holds that decision, and proposes it again.

Messages are CONTROL frames, so that a member that has moved on still answers.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_
from typing import Any, ClassVar

from ..._base.startup import NamedTuple
from ..context_state import ContextState
from ..operations import Operation
from ..peers import Peer
from ..rank import Rank

#: The ledgers of so many freed contexts are kept, for members that are behind.
_KEPT_LEDGERS = 16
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


class Agreements:
    """The ledgers of one engine's contexts. Every method needs the lock."""

    def __init__(self, rank: Rank, need_link: Callable[[Peer], None]) -> None:
        self.rank = rank
        self.need_link = need_link
        self._ledgers: dict[int, Ledger] = {}
        self._retired: deque[int] = deque()
        self._ticking = False
        rank.control.handlers["agreement"] = self._on_message

    def ledger(self, context_id: int) -> Ledger:
        """Return a context's ledger."""
        self.rank.contexts.on_retired[context_id] = self._on_retired
        return self._ledgers.setdefault(context_id, Ledger())

    def tell(self, peer: Peer, *message: Any) -> None:
        """Send a member the context's id, the agreement's number, a kind and a body."""
        self.rank.control.tell(peer, "agreement", *message, direct=True, counted=True)

    def keep_looking(self) -> None:
        """Have each open agreement look again and again at who has ended."""
        if not self._ticking:
            self._ticking = True
            self.rank.progress.after(_TICK, self._tick)

    def _tick(self) -> None:
        self._ticking = False
        for agreement in [
            each for ledger in self._ledgers.values() for each in ledger.open.values()
        ]:
            agreement.look()

    def _on_message(self, sender: Peer, context_id: int, number: int, kind: str, body: Any) -> None:
        """Handle a "vote", a "proposal", the "receipt" for one, or a "commit"."""
        ledger = self.ledger(context_id)
        if number < ledger.horizon or self.rank.exits.own is not None:
            return
        if number in ledger.decisions:
            if kind in ("vote", "proposal"):
                self.tell(sender, context_id, number, "commit", ledger.decisions[number])
            return
        if kind == "vote":
            ledger.votes.setdefault(number, {})[sender] = body
        if number in ledger.open:
            ledger.open[number].hear(sender, kind, body)

    def _on_retired(self, context_id: int) -> None:
        if context_id in self._ledgers and context_id not in self._retired:
            self._retired.append(context_id)
        if len(self._retired) > _KEPT_LEDGERS:
            oldest = self._retired.popleft()
            if self._ledgers[oldest].open:
                self._retired.append(oldest)
            else:
                del self._ledgers[oldest]
                self.rank.contexts.on_retired.pop(oldest, None)


class Agreement(Operation):
    """This member's part in one agreement. Every method needs the lock."""

    collective = True
    decision: Decision
    #: Called with each agreement that this process begins.
    observer: ClassVar[Callable[[Agreement], None] | None] = None

    def __init__(self, agreements: Agreements, context: ContextState, flag: int) -> None:
        self._agreements = agreements
        self.context = context
        self._rank = rank = agreements.rank
        self._ledger = ledger = agreements.ledger(context.id)
        self.number = ledger.started
        ledger.started += 1
        ledger.open[self.number] = self
        failed = {*rank.exits.dead(context.members), *context.losses}
        self._vote = Vote(
            flag, self._indices(failed), self._indices(context.acknowledged), min(ledger.open)
        )
        self._votes = ledger.votes.setdefault(self.number, {})
        self._votes[rank.me] = self._vote
        #: The chair that has our vote.
        self._chair: Peer | None = None
        self._proposal: Decision | None = None
        self._proposer = -1
        self._receipts = {rank.me}
        if Agreement.observer is not None:
            Agreement.observer(self)
        self.look()

    def _indices(self, peers: set[Peer] | frozenset[Peer]) -> frozenset[int]:
        return frozenset(at for at, peer in enumerate(self.context.members) if peer in peers)

    def _living(self) -> list[Peer]:
        return [peer for peer in self.context.members if peer not in self._rank.exits.known]

    def _tell(self, peer: Peer, kind: str, body: Any = None) -> None:
        if peer is not self._rank.me:
            self._agreements.tell(peer, self.context.id, self.number, kind, body)

    def _awaited(self) -> list[Peer]:
        living = self._living()
        if living[0] is not self._chair:
            return []
        if self._chair is not self._rank.me:
            return living[:1]
        heard = self._receipts if self._proposer == self.context.index else self._votes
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
        elif kind == "proposal" and (at := self.context.members.index(sender)) > self._proposer:
            self._proposal, self._proposer = body, at
            self._tell(sender, "receipt")
        self._advance()

    def look(self) -> None:
        """Take the steps that the end of a member has made possible."""
        if self.done or self._rank.exits.own is not None:
            return
        self._advance()
        if not self.done:
            for peer in self._awaited():
                if peer.link is None:
                    self._agreements.need_link(peer)  # so that we see it end
            self._agreements.keep_looking()

    def _advance(self) -> None:
        living, index = self._living(), self.context.index
        if living[0] is not self._chair:
            self._chair = living[0]
            self._tell(living[0], "vote", self._vote)
        if self._chair is not self._rank.me:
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
        members, split, votes = self.context.members, self.context.split, self._votes
        low, high = (
            reduce(and_, [votes[peer].flag for peer in group if peer in votes], -1)
            for group in (members[:split], members[split:])
        )
        absent = self._indices(set(self._rank.exits.known))
        absent = absent.union(*(vote.failed for vote in votes.values()))
        acknowledged = absent.intersection(*(vote.acknowledged for vote in votes.values()))
        horizon = min(vote.horizon for vote in votes.values())
        return Decision((low, high), absent, absent - acknowledged, horizon)

    def _decide(self, decision: Decision) -> None:
        ledger, context = self._ledger, self.context
        self.decision = ledger.decisions[self.number] = decision
        del ledger.open[self.number], ledger.votes[self.number]
        while ledger.horizon < decision.horizon:
            del ledger.decisions[ledger.horizon]
            ledger.horizon += 1
        context.note_losses(context.members[at] for at in sorted(decision.absent))
        self.finish()
        self._rank.progress.wake()
