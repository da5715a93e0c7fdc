"""The parts of an engine that all its other parts build on."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.settings import Settings
from .._bootstrap.supervisor import Supervisor
from .blocked import BlockedCalls
from .context_state import Contexts
from .control import Control
from .exit_states import PeerExit
from .peer_exits import PeerExits
from .peers import Card, Peer, Peers
from .polls import Polls
from .progress import Progress


class Rank:
    """What one rank knows: of its peers, their exits, its contexts and its blocked calls."""

    def __init__(
        self, cards: Sequence[Card], rank: int, settings: Settings, supervisor: Supervisor | None
    ) -> None:
        self.settings = settings
        self.progress = Progress(settings.type_check)
        self.lock = self.progress.lock
        self.peers = Peers(cards, rank, self.progress.core.add_peer)
        self.me = self.peers.me
        ended: dict[Peer, PeerExit] = {}
        self.control = Control(self.progress, self.peers, ended)
        self.exits = PeerExits(self.progress, self.peers, self.control, ended, supervisor)
        self.contexts = Contexts(self.progress, self.peers)
        self.blocked = BlockedCalls()
        self.polls = Polls()

    def clash(self, sent: int, expected: int) -> bool:
        """Return whether the type check refuses data of one element type for another."""
        return self.settings.type_check and sent != expected and sent != 0 and expected != 0
