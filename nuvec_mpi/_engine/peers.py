"""The ranks that this one knows of, and what reports call them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from .._base.startup import NamedTuple
from .._base.wording import name_ranks
from .._bootstrap.addresses import reach
from .._bootstrap.link import Link

#: (job, rank in that job's world).
PeerId = tuple[str, int]


class Card(NamedTuple):
    """What a rank tells the others about itself."""

    job: str
    rank: int
    host: str  # equal for ranks that share a kernel and its loopback
    hostname: str
    pid: int
    direct: bool  # whether collectives may leave the star
    addresses: tuple[tuple[str, int], ...]
    rings: bool = False  # whether it would share memory with the ranks on its host


class Peer:
    """Another rank, or this one. The core knows it by its `number`."""

    def __init__(self, card: Card, number: int) -> None:
        self.card = card
        self.number = number
        self.id: PeerId = (card.job, card.rank)
        self.link: Link | None = None
        self.was_linked = False

    def __repr__(self) -> str:
        return f"Peer{self.id}"


class Peers:
    """The ranks of this job, and those of other jobs that it has met."""

    def __init__(self, cards: Sequence[Card], rank: int, new_number: Callable[[], int]) -> None:
        self._new_number = new_number
        #: The ranks of this job, in order.
        self.world = tuple(
            Peer(card, 0 if at == rank else new_number()) for at, card in enumerate(cards)
        )
        self.me = self.world[rank]
        self.rank0 = self.world[0]
        self.by_id = {peer.id: peer for peer in self.world}
        self.by_number = {peer.number: peer for peer in self.world}

    def meet(self, card: Card) -> Peer:
        """Return the peer that a card stands for, which may be of another job. Hold the lock."""
        peer = self.by_id.get((card.job, card.rank))
        if peer is None:
            peer = Peer(card, self._new_number())
            self.by_id[peer.id] = self.by_number[peer.number] = peer
        if reach(card.addresses) > reach(peer.card.addresses):  # it has opened another listener
            peer.card = card
        return peer

    def name(self, peer: Peer) -> str:
        """Return "rank 2"."""
        return self.name_all([peer])

    def name_all(self, peers: Iterable[Peer]) -> str:
        """Return "ranks 0-1, 3", setting ranks of other jobs apart."""
        cards = [peer.card for peer in peers]
        own = [card.rank for card in cards if card.job == self.me.card.job]
        other = [card.rank for card in cards if card.job != self.me.card.job]
        names = [name_ranks(own)] if own else []
        return " and ".join(names + ([f"{name_ranks(other)} of another job"] if other else []))
