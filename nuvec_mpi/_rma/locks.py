"""The lock on each rank's part of a served window, granted in the order of the requests.

A rank that waits for a lock needs the holders, not the rank that keeps the queue. So the queue
tells it who they are, once it has waited long enough for anybody to ask.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import count

from .._engine.peers import Peer
from .channel import Awaited, Data, Reply, RequestChannel

#: Seconds in the queue after which a rank is kept informed of the holders.
_INFORM_AFTER = 0.05

#: The lock's rank, the number of the claim, a serial number, and the holders; None for a grant.
Notice = tuple[int, int, int, "list[int] | None"]


class Claim(Awaited):
    """This rank's wish for the lock of its `peer`."""

    holders: Sequence[Peer] = ()
    #: What the lock protects, unless that is the peer's part of a window.
    subject = ""

    @property
    def verb(self) -> str:
        """What the ranks that it needs have yet to do, for a timeout's report."""
        subject = self.subject or self.context.engine.peers.name(self.peer)
        return f"unlock {subject}" if self.holders else "answer"


class _QueuedClaim(Claim, Reply):
    number = 0
    #: The serial number of the latest notice, which has named the holders.
    serial = 0

    def needs(self) -> list[Sequence[Peer]]:
        keeper = super().needs()
        if not self.serial or (keeper and self.peer in self.context.engine.exits.known):
            return keeper
        return [(holder,) for holder in self.holders]


class _Waiter:
    def __init__(self, number: int, exclusive: bool) -> None:
        self.number = number
        self.exclusive = exclusive
        self.informed = False


class Locks:
    """This rank's queue, and its claims in others'. The caller holds the engine's lock."""

    def __init__(self, channel: RequestChannel, subject: str = "") -> None:
        self._channel, self._subject = channel, subject
        self._claims: dict[int, _QueuedClaim] = {}
        self._serials = count(1)
        self._holders: set[int] = set()
        self._exclusive = False
        self._queue: dict[int, _Waiter] = {}
        channel.handlers.update(lock=self._on_lock, unlock=self._on_unlock, notice=self._on_notice)

    def clear(self) -> None:
        """Forget every claim, as all ranks do together."""
        self._claims.clear()
        self._holders.clear()
        self._queue.clear()

    # The origin's side

    def claim(self, rank: int, exclusive: bool) -> Claim:
        """Ask for a rank's lock."""
        claim = self._claims[rank] = _QueuedClaim(self._channel, rank)
        claim.number, claim.subject = next(self._serials), self._subject
        self._channel.tell(rank, "lock", claim.number, exclusive)
        return claim

    def release(self, rank: int) -> Reply:
        """Give back a rank's lock, or leave its queue. `pass_on` the reply when it is done."""
        self._claims.pop(rank, None)
        return self._channel.ask(rank, "unlock")

    def pass_on(self, released: Reply) -> None:
        """Repeat the queue's notices to the ranks that believed this one to be a holder.

        The deadlock proof sees only frames between the ranks that it accuses. With this, a
        rank that still waits for us either knows better or has such a frame coming.
        """
        for rank, notice in released.value or ():
            self._channel.tell(rank, "notice", *notice)

    def _on_notice(
        self,
        sender: int,
        data: Data,
        rank: int,
        number: int,
        serial: int,
        holders: list[int] | None,
    ) -> None:
        claim = self._claims.get(rank)
        if claim is not None and claim.number == number and serial > claim.serial:
            claim.serial = serial
            if holders is None:
                claim.finish()
            else:
                claim.holders = [self._channel.members[holder] for holder in holders]

    # The target's side

    def _on_lock(self, rank: int, data: Data, number: int, exclusive: bool) -> None:
        waiter = self._queue[rank] = _Waiter(number, exclusive)
        if len(self._queue) == 1:
            self._grant()
        if rank in self._queue:
            self._notify(rank, waiter, [])
            self._channel.engine.progress.after(_INFORM_AFTER, partial(self._inform, rank, waiter))

    def _on_unlock(self, rank: int, data: Data, ticket: int) -> None:
        self._holders.discard(rank)
        self._queue.pop(rank, None)
        self._channel.answer(rank, ticket, self._review() if self._queue else None)

    def _inform(self, rank: int, waiter: _Waiter) -> None:
        if self._queue.get(rank) is waiter:
            waiter.informed = True
            self._review()

    def _review(self) -> list[tuple[int, Notice]]:
        """Grant what can be granted. Return the notices that informed ranks were sent."""
        notices = self._grant()
        for rank, waiter in self._queue.items():
            if waiter.informed:
                notices.append((rank, self._notify(rank, waiter, list(self._holders))))
        return notices

    def _grant(self) -> list[tuple[int, Notice]]:
        channel, notices = self._channel, []
        for rank, waiter in list(self._queue.items()):
            if channel.members[rank] not in channel.engine.exits.known:
                if self._holders and (self._exclusive or waiter.exclusive):
                    break
                self._holders.add(rank)
                self._exclusive = waiter.exclusive
                notice = self._notify(rank, waiter, None)
                if waiter.informed:
                    notices.append((rank, notice))
            del self._queue[rank]
        return notices

    def _notify(self, rank: int, waiter: _Waiter, holders: list[int] | None) -> Notice:
        notice = (self._channel.rank, waiter.number, next(self._serials), holders)
        self._channel.tell(rank, "notice", *notice)
        return notice
