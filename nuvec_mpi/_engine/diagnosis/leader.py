"""Bringing what many ranks want to one of them, so that it is done once.

A *referral* is a subject, with the ranks that raise it. It goes up the tree, merging with others,
and the *leader* is the rank at which it can go no higher: rank 0, unless that is silent or has
ended. So there may be several leaders for a while, or a referral may be lost with one. That must
only cost time: whoever refers something does so again for as long as it matters.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any

from ..exit_states import PeerExit
from ..operations import Operation
from ..peers import Peer
from ..rank import Rank
from ..task import Pause, TaskSteps
from . import tree

#: The name of a handler, and whatever else tells one subject from another.
Subject = tuple[Any, ...]

#: Seconds for which a rank that has passed referrals on collects the next ones.
_COLLECTING = 0.03
#: In units of patience: how long a claim stays open, and a rank that has the turn keeps it.
_CLAIM_TIME, _TURN_TIME = 10, 8
#: Seconds between looks at whether a turn is still wanted.
_LOOK = 0.25


class Turn(Operation):
    """A claim to do something for all. It is done when it is granted, or has not been in time."""

    granted = False


class Leader:
    """One rank's way to the leader, and its duties if it is that. Methods need the lock."""

    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        #: By a subject's first item. Each is called at the leader with the subject and its ranks.
        self.handlers: dict[str, Callable[[Subject, set[Peer]], None]] = {"turn": self._grant}
        self._waiting: dict[Subject, set[Peer]] = {}
        #: The rank that has been sent referrals and has yet to take them, and those.
        self._offer: tuple[Peer, dict[Subject, set[Peer]]] | None = None
        self._collecting = False
        self._claims: dict[Subject, Turn] = {}
        #: Until when each turn that this rank has granted lasts.
        self._granted: dict[Subject, float] = {}
        rank.control.handlers["refer"] = self._on_referrals
        rank.control.handlers["taken"] = self._on_taken
        rank.control.handlers["granted"] = self._on_granted
        rank.exits.on_exit.append(self._on_exit)

    def refer(self, subject: Subject) -> None:
        """Have the leader's handler called with a subject, and this rank among its ranks."""
        self._add([(subject, [self._rank.me])])

    def _add(self, referrals: Iterable[tuple[Subject, Iterable[Peer]]]) -> None:
        for subject, peers in referrals:
            self._waiting.setdefault(subject, set()).update(peers)
        if self._waiting and self._offer is None and not self._collecting:
            self._pass_up()

    def _superiors(self) -> Iterator[Peer]:
        """Yield the ranks to turn to, in order. All are lower, so nothing goes in a circle."""
        rank = self._rank
        world, me, ended = rank.peers.world, rank.me.card.rank, rank.exits.known
        yield from (world[number] for number in tree.ancestors(me) if world[number] not in ended)
        yield from islice((peer for peer in world[1:me] if peer not in ended), 1)

    def _pass_up(self) -> None:
        rank, control = self._rank, self._rank.control
        referrals, self._waiting = self._waiting, {}
        for peer in self._superiors():
            reachable = peer.link is not None or (peer.card.direct and rank.me.card.direct)
            if reachable and not control.is_silent(peer):
                self._offer = offer = peer, referrals
                packed = [(subject, tree.pack(peers)) for subject, peers in referrals.items()]
                control.expect(peer)
                control.tell(peer, "refer", packed, direct=True)
                rank.progress.after(control.patience / 2, partial(self._withdraw, offer))
                return
        for subject, peers in referrals.items():
            self.handlers[subject[0]](subject, peers)

    def _withdraw(self, offer: tuple[Peer, dict[Subject, set[Peer]]]) -> None:
        if offer is self._offer:
            self._offer = None
            self._rank.control.give_up_on(offer[0])
            self._add(offer[1].items())

    def _on_exit(self, peer: Peer, news: PeerExit) -> None:
        if self._offer is not None and self._offer[0] is peer:
            self._rank.progress.after(0, partial(self._withdraw, self._offer))

    def _on_referrals(self, sender: Peer, packed: list[tuple[Subject, tree.Runs]]) -> None:
        rank = self._rank
        if rank.exits.own is None:  # or else the sender has our goodbye, as every link does
            rank.control.tell(sender, "taken")
            self._add((subject, tree.unpack(rank.peers, runs)) for subject, runs in packed)

    def _on_taken(self, sender: Peer) -> None:
        if self._offer is not None and self._offer[0] is sender:
            self._offer = None
            if self._waiting:
                self._collecting = True
                self._rank.progress.after(_COLLECTING, self._stop_collecting)

    def _stop_collecting(self) -> None:
        self._collecting = False
        self._add(())

    # Turns. The methods without an underscore take the lock themselves.

    def claim(self, matter: Hashable, seconds: float) -> Turn:
        """Ask to be the one rank that sees to something in the next so many seconds."""
        rank, subject, turn = self._rank, ("turn", matter, seconds), Turn()
        with rank.lock:
            self._claims[subject] = turn
            rank.progress.after(
                _CLAIM_TIME * rank.control.patience, partial(self._close, subject, turn)
            )
            self.refer(subject)
        return turn

    def await_turn(self, matter: Hashable, is_settled: Callable[[], bool]) -> TaskSteps:
        """Pause until this rank is to see to something, or another has."""
        rank = self._rank
        while not is_settled():
            turn = self.claim(matter, _TURN_TIME * rank.control.patience)
            while not (turn.done or is_settled()):
                nap = Pause(rank.progress, _LOOK)
                with rank.lock:
                    if not turn.listen(nap.finish):
                        break
                yield nap
            if turn.granted:
                return

    def _grant(self, subject: Subject, peers: set[Peer]) -> None:
        now = monotonic()
        self._granted = {each: end for each, end in self._granted.items() if end > now}
        if subject not in self._granted:
            self._granted[subject] = now + subject[2]
            chosen = min(peers, key=lambda peer: peer.id)
            self._rank.control.urge(chosen, "granted", subject)

    def _on_granted(self, sender: Peer, subject: Subject) -> None:
        if (turn := self._claims.get(subject)) is not None:
            turn.granted = True
            self._close(subject, turn)

    def _close(self, subject: Subject, turn: Turn) -> None:
        if self._claims.get(subject) is turn:
            del self._claims[subject]
        if not turn.done:
            turn.finish()
