"""Messages between engines, which travel outside all matching."""

from __future__ import annotations

import os
from _pickle import dumps, loads  # the pickle module would slow start-up
from collections import Counter
from collections.abc import Callable, Container
from math import inf
from time import monotonic
from typing import Any

from .._core.codes import ON_CONTROL
from .peers import Peer, PeerId, Peers
from .progress import Progress

#: Seconds in which a rank that can answer does, unless more than so many ranks share a core.
_PATIENCE, _CROWD = 0.2, 25


def encode(*message: Any) -> bytes:
    """Return the body of the frame for a message: its name, then its arguments."""
    return dumps(message, 4)


class Control:
    """Sends, relays and hands out CONTROL frames. Every method needs the lock."""

    def __init__(self, progress: Progress, peers: Peers, ended: Container[Peer]) -> None:
        self._progress = progress
        self._peers = peers
        self._ended = ended
        busiest = max(Counter(peer.card.host for peer in peers.world).values())
        #: How many of the job's ranks share a core, at most.
        self.crowding = busiest / (os.cpu_count() or 1)
        #: Seconds for an answer to come.
        self.patience = _PATIENCE * max(1, self.crowding / _CROWD)
        #: Since when each rank has owed us an answer, and has said nothing.
        self._expected: dict[Peer, float] = {}
        #: By a message's name. Each is called with the sender and the message's arguments.
        self.handlers: dict[str, Callable[..., None]] = {
            "relay": self._on_relay,
            "relayed": self._on_relayed,
        }
        #: Called with a rank whose message can't be relayed, and its target, which has ended.
        self.on_undeliverable: Callable[[Peer, list[Peer]], None] = lambda sender, targets: None
        progress.handlers[ON_CONTROL] = self._on_frame

    def tell(self, peer: Peer, *message: Any, direct: bool = False, counted: bool = False) -> None:
        """Send a message: its name, then its arguments.

        Without a link it goes through rank 0, unless it is `direct`, so that questions don't make
        a full mesh. While a `counted` one is in flight, there is no deadlock.
        """
        if peer is self._peers.me:
            self._dispatch(peer, message)
            return
        if peer.link is None:
            if peer in self._ended:
                return
            if not direct and self.can_relay(peer):
                peer, message = self._peers.rank0, ("relay", peer.id, message)
        self._progress.core.send_control(peer.number, encode(*message), counted)

    def urge(self, peer: Peer, *message: Any) -> None:
        """Send a message that may arrive twice, but must not wait for a silent rank 0."""
        self.tell(peer, *message)
        if peer.link is None and self.can_relay(peer) and self.is_silent(self._peers.rank0):
            self.tell(peer, *message, direct=True)

    def can_relay(self, peer: Peer) -> bool:
        """Return whether rank 0 is there to pass messages on to a peer."""
        rank0 = self._peers.rank0
        if peer is self._peers.me or peer.card.job != rank0.card.job:
            return False
        return rank0.link is not None and rank0 not in self._ended

    def expect(self, peer: Peer) -> bool:
        """Note that a peer owes us an answer. Return False if it did already."""
        owed = peer in self._expected
        self._expected.setdefault(peer, monotonic())
        return not owed

    def give_up_on(self, peer: Peer) -> None:
        """Take a peer for silent, until it says anything."""
        self._expected[peer] = -inf

    def is_silent(self, peer: Peer) -> bool:
        """Return whether a peer's answer is so slow that it may hold the GIL, or be stopped."""
        return monotonic() - self._expected.get(peer, inf) >= self.patience / 2

    def _on_frame(self, number: int, body: bytes) -> None:
        """Only authenticated peers have links, so this may unpickle."""
        try:
            self._dispatch(self._peers.by_number[number], loads(body))
        finally:
            self._progress.core.resume(number)

    def _dispatch(self, sender: Peer, message: tuple[Any, ...]) -> None:
        self._expected.pop(sender, None)
        self.handlers[message[0]](sender, *message[1:])

    def _on_relay(self, sender: Peer, target_id: PeerId, message: tuple[Any, ...]) -> None:
        target = self._peers.by_id[target_id]
        if target in self._ended:
            self.on_undeliverable(sender, [target])
        else:
            self.tell(target, "relayed", sender.id, message)

    def _on_relayed(self, rank0: Peer, sender_id: PeerId, message: tuple[Any, ...]) -> None:
        self._dispatch(self._peers.by_id[sender_id], message)
