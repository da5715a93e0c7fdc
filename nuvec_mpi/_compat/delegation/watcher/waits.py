"""Whom each rank waits for, in the form that the star's proof takes. All here is plain data.

A library doesn't say which messages are on their way, nor which members a collective still needs.
So a transfer counts as needing a rank only where the counts show that.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from ...._engine.diagnosis.waitgraph import Way, Ways
from ...._engine.peers import PeerId
from ...._engine.signature import kind_of
from ..functions import KINDS
from ..record import ANY, COLLECTING, RECEIVING, SENDING, SENDING_SYNCHRONOUSLY, TAG_CLASSES
from .states import Member, Phase, RankState, Traffic, Transfer, Wait

#: Somebody from these must act. An empty one can never be satisfied.
Choice = tuple[PeerId, ...]

#: No rank returns from these before all have arrived; from the second, if they move any data.
_SYNCHRONIZING = ("Barrier", "Ibarrier", "Comm_dup", "Comm_split", "File_open")
_EXCHANGING = ("Allgather", "Allreduce", "Alltoall", "Iallgather", "Iallreduce", "Ialltoall")
#: Any library sends so many bytes without waiting for the receive.
_EAGER = 4096
#: A call that may need nobody gets these seconds to return, and time to move its bytes at this
#: rate. If its size is not known, it gets the last.
_GRACE, _SLOWEST, _LONG_GRACE = 3.0, 1e7, 10.0
_SENDS = (SENDING, SENDING_SYNCHRONOUSLY)


def node(rank: int) -> PeerId:
    """Return what stands for a rank in the graph."""
    return "", rank


def ranks_among(nodes: Iterable[PeerId]) -> set[int]:
    """Undo `node`, and leave out the nodes that stand for groups."""
    return {number for kind, number in nodes if not kind}


def contexts_of(states: Iterable[RankState]) -> frozenset[int]:
    """Return the contexts on which ranks wait."""
    return frozenset(t.context for each in set(states) for w in each.waits for t in w.transfers)


class Waits:
    """Without `traffic`, no message is taken to be on its way, which proves nothing."""

    def __init__(
        self,
        states: Mapping[int, RankState],
        members: Mapping[int, Iterable[Member]],
        traffic: Mapping[int, Traffic] | None = None,
    ) -> None:
        self.states, self._traffic = states, traffic
        #: By context: each member by its rank in the world, and those ranks by their own there.
        self._members: dict[int, dict[int, Member]] = {}
        self._world: dict[int, dict[int, int]] = {}
        for rank, parts in members.items():
            for part in parts:
                self._members.setdefault(part.context, {})[rank] = part
                self._world.setdefault(part.context, {})[rank + part.offset] = rank
        #: By context and receiver, then by sender and class of tag: the messages not received.
        self._unreceived: dict[tuple[int, int], Counter[tuple[int, int]]] = {}
        self._tags: dict[tuple[int, int, int, int], int] = {}
        for rank, each in (traffic or {}).items():
            for context, offset, tag, sent, received in each.channels:
                if (peer := self._peer(context, rank, offset)) is not None:
                    self._count(context, peer, rank, tag, sent)
                    self._count(context, rank, peer, tag, -received)
        #: Nodes that stand for many ranks, so that those are listed once and not by each waiter.
        self._groups: dict[PeerId, Ways] = {}
        self._absent = cache(self._find_absent)
        self._among = cache(self._find_among)
        self._group = cache(self._make_group)

    def _peer(self, context: int, rank: int, offset: int) -> int | None:
        member = self._members.get(context, {}).get(rank)
        return self._world[context].get(rank + member.offset + offset) if member else None

    def _count(self, context: int, receiver: int, sender: int, tag: int, count: int) -> None:
        if count:
            counts = self._unreceived.setdefault((context, receiver), Counter())
            counts[sender, tag % TAG_CLASSES] += count
        if count > 0:
            self._tags[context, receiver, sender, tag % TAG_CLASSES] = tag

    def label(self, wait: Wait) -> str:
        """Return " on COMM_WORLD", or "" if the context is not known."""
        members = next(filter(None, (self._members.get(t.context) for t in wait.transfers)), {})
        return next((f" on {member.label}" for member in members.values()), "")

    def awaited(self, transfer: Transfer) -> frozenset[int] | None:
        """Return the ranks that a transfer is waiting for, as far as is known; None for any."""
        if transfer.kind == COLLECTING:
            return self._absent(transfer.context, transfer.tag, kind_of(transfer.peer))
        if transfer.kind == RECEIVING and transfer.peer == ANY:
            return None
        peer = self._world.get(transfer.context, {}).get(transfer.peer)
        return frozenset(() if peer is None else [peer])

    def unfinished(self, rank: int, wait: Wait) -> set[Transfer]:
        """Return a wait's transfers, less those that seem to have finished, if any are left."""
        counts = Counter(wait.transfers)

        def seems_finished(each: Transfer) -> bool:
            if each.kind == RECEIVING:
                return self._may_arrive(rank, each, self.awaited(each), counts[each])
            return each.kind == SENDING and each.bytes <= _EAGER

        return {each for each in counts if not seems_finished(each)} or set(counts)

    def members(self, transfer: Transfer) -> frozenset[int]:
        """Return the known members of a transfer's context."""
        return frozenset(self._members.get(transfer.context, ()))

    def _find_absent(self, context: int, seq: int, kind: int) -> frozenset[int]:
        """Return the members that have not reached a collective, or wait there in another."""
        members = self._members.get(context, {})
        return frozenset(
            rank
            for rank, member in members.items()
            if member.seq <= seq
            or any(
                each[:2] == (COLLECTING, context) and each.tag == seq and kind_of(each.peer) != kind
                for wait in self.states[rank].waits
                for each in wait.transfers
            )
        )

    def unreceived(self, rank: int, context: int) -> Iterator[tuple[int, int, int]]:
        """Yield the sender, the latest tag and the number of messages that a rank has not taken."""
        for (sender, kind), count in self._unreceived.get((context, rank), {}).items():
            if count > 0:
                yield sender, self._tags[context, rank, sender, kind], count

    def graph(self, certain: bool) -> dict[PeerId, Ways]:
        """Return the ways out of each rank that needs another, and those of groups of ranks."""
        found = {}
        for rank, state in self.states.items():
            if state.waits and state.phase in (Phase.RUNNING, Phase.FINISHED):
                ways = [way for wait in state.waits for way in self._ways(rank, wait, certain)]
                if all(ways):
                    found[node(rank)] = tuple(ways)
        return found | self._groups

    def _ways(self, rank: int, wait: Wait, certain: bool) -> list[Way]:
        """Return what would end a wait. An empty way needs nobody."""
        if not wait.transfers or (certain and wait.polls):
            return [()]
        counts = Counter(wait.transfers)
        needs = {t: self._need(rank, t, n if wait.needs_all else 1) for t, n in counts.items()}
        if not wait.needs_all:
            return [() if need is None else (need,) for need in needs.values()]
        # A send among several may have finished already, so all that is sure is that one has not.
        sure = {n for t, n in needs.items() if n is not None and not (certain and t.kind in _SENDS)}
        if sure or None in needs.values():
            return [tuple(sorted(sure))]
        return [(tuple(sorted({peer for need in needs.values() for peer in need or ()})),)]

    def _need(self, rank: int, transfer: Transfer, count: int) -> Choice | None:
        """Return who must act for `count` such transfers, or None if perhaps nobody."""
        awaited, seconds = self.awaited(transfer), self.states[rank].seconds
        if transfer.kind == COLLECTING:
            name = KINDS[kind_of(transfer.peer)].removesuffix("_init")
            needs_all = name in _SYNCHRONIZING or (name in _EXCHANGING and transfer.bytes > 0)
            grace = _GRACE + transfer.bytes / _SLOWEST if transfer.bytes else _LONG_GRACE
            member = self._members.get(transfer.context, {}).get(rank)
            if awaited and needs_all and member and member.remote[1]:
                needs_all = bool(remote := self._among(transfer.context, awaited, member.remote))
                awaited = remote or awaited
            if awaited and (needs_all or seconds >= grace):
                return self._group(transfer.context, awaited, needs_all)
        elif transfer.kind == RECEIVING and awaited != frozenset():
            if self._may_arrive(rank, transfer, awaited, count):
                return None
            return self._one(awaited) if awaited else self._group(transfer.context, None, False)
        elif transfer.kind in _SENDS and awaited:
            is_late = transfer.bytes > _EAGER and seconds >= _GRACE + transfer.bytes / _SLOWEST
            if (is_late or transfer.kind != SENDING) and not self._may_leave(rank, transfer):
                return self._one(awaited)
        return None

    def _find_among(
        self, context: int, ranks: frozenset[int], numbers: tuple[int, int]
    ) -> frozenset[int]:
        """Return the ranks that are in one group of an intercommunicator."""
        members = self._members[context]
        return frozenset(rank for rank in ranks if rank + members[rank].offset in range(*numbers))

    def _one(self, ranks: Iterable[int]) -> Choice:
        return tuple(node(rank) for rank in sorted(ranks) if not self.states[rank].has_ended)

    def _make_group(
        self, context: int, ranks: frozenset[int] | None, needs_all: bool
    ) -> Choice | None:
        """Return a choice that stands for some members of a context, or for any of them."""
        members = self._members.get(context, {})
        if ranks is None:
            is_whole = any(member.size == len(members) for member in members.values())
            if not is_whole or not all(map(self._tells_all, members)):
                return None
        elif any(member.failed for member in members.values()):
            return None
        chosen = sorted(members if ranks is None else ranks)
        way = tuple(self._one([rank]) for rank in chosen) if needs_all else (self._one(chosen),)
        self._groups[group := ("group", len(self._groups))] = (way,)
        return (group,)

    def _tells_all(self, rank: int) -> bool:
        return self._traffic is None or self._traffic[rank].complete

    def _may_arrive(
        self, rank: int, receive: Transfer, senders: frozenset[int] | None, count: int
    ) -> bool:
        matching = [
            number
            for sender, tag, number in self.unreceived(rank, receive.context)
            if (senders is None or sender in senders)
            and (receive.tag == ANY or (tag - receive.tag) % TAG_CLASSES == 0)
        ]
        return sum(matching) >= count or not all(map(self._tells_all, [rank, *(senders or ())]))

    def _may_leave(self, rank: int, send: Transfer) -> bool:
        """Return whether a send has been received, or a receive is open for it."""
        receiver = self._world[send.context][send.peer]
        if self._traffic is None:
            return any(
                each[:2] == (RECEIVING, send.context)
                and each.tag in (ANY, send.tag)
                and rank in (self.awaited(each) or [rank])
                for wait in self.states[receiver].waits
                for each in wait.transfers
            )
        counts = self._unreceived.get((send.context, receiver), Counter())
        return (
            not (self._tells_all(rank) and self._tells_all(receiver))
            or counts[rank, send.tag % TAG_CLASSES] <= 0
            or any(
                context == send.context
                and (offset is None or self._peer(context, receiver, offset) == rank)
                and tag in (ANY, send.tag)
                for context, offset, tag in self._traffic[receiver].receives
            )
        )
