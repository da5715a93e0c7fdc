"""What the engine knows of each communicator: who is in it, and what has gone wrong on it."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from hashlib import blake2b
from typing import Any

from .._base.errors import Fault
from .._core import active
from .._core.codes import COLLECTIVE, ON_RETIRED
from .._core.plan import Trail
from .operations import Operation
from .peers import Peer, Peers
from .progress import Progress
from .signature import Signature, Topic

#: So many failed collectives, and freed contexts, are remembered for reports.
_REMEMBERED = 64
#: Odd numbers with no pattern in their bits.
_SCRAMBLE_ID, _SCRAMBLE_NUMBER = 0x9E3779B97F4A7C15, 0xD1B54A32D192ED03
_ID_BITS = 2**64 - 2


def derive_id(*origin: object) -> int:
    """Return the context id that every rank derives from the same origin.

    Ids need no agreement and never run out. They are even: the odd neighbour is for
    the context's collectives.
    """
    return int.from_bytes(blake2b(repr(origin).encode(), digest_size=8).digest(), "little") & ~1


def child_id(parent: int, seq: int, part: int = 0) -> int:
    """Return the id of a context that a collective makes, faster than `derive_id` would.

    If it makes several, each has another `part`.
    """
    product = (parent ^ _SCRAMBLE_ID) * ((seq << 24) + part + _SCRAMBLE_NUMBER)
    return (product ^ product >> 64) & _ID_BITS


#: What follows from a context's members alone, and is shared by contexts with the same ones. See
#: the constructor of `ContextState` for the items.
Members = tuple[
    int, range, range, int, int, tuple[Peer, ...], bool, tuple[int, ...], dict[Hashable, Any]
]


class ContextState:
    """One rank's view of a communicator.

    Collectives see all `members` in one order that every rank shares, and address them
    by index. In an intercommunicator the second group starts at index `split`.
    """

    #: The context that this one serves, and is revoked with.
    owner: ContextState | None = None
    #: Members that have failed, in the order that the program has been told, and those
    #: whose failure it has acknowledged.
    losses: tuple[Peer, ...] = ()
    acknowledged: frozenset[Peer] = frozenset()
    name = ""
    freed = False
    #: Why no more collectives are made.
    refusal: Fault | None = None
    #: Why nothing at all is done any more.
    revoked: Fault | None = None
    #: The calls whose mismatch some rank has raised.
    surfaced: frozenset[int] = frozenset()
    #: Further ids under which its messages travel, and its requests on still others.
    side_contexts: Mapping[int, active.Context] = {}
    side_requests: tuple[active.Request, ...] = ()
    #: Work in the background that other ranks wait for. Between its calls, this rank is not stuck.
    tasks: tuple[Operation, ...] = ()

    def __init__(
        self, table: Contexts, context_id: int, members: tuple[Peer, ...], split: int = 0
    ) -> None:
        self.table = table
        self.members = members
        self.split = split
        #: `peers` is whom the ranks in point-to-point calls stand for, `direct` whether
        #: collectives may leave the star, and `schedules` has each under what it was built from.
        (
            self.index, self.local, self.remote, self.rank, self.size, self.peers, self.direct,
            self._numbers, self.schedules,
        ) = table.memberships.get((members, split)) or table.membership(members, split)  # fmt: skip
        self.id = context_id
        #: Collectives that have failed, or will when this rank gets to them.
        self.failed: dict[int, Fault | None] = {}
        #: Mismatches in calls that had returned already, for the next call to raise.
        self.overdue: dict[int, Fault] = {}
        self.core = self.make_core(context_id)

    def make_core(self, context_id: int) -> active.Context:
        """Return a context of the core that has these members, and this as its owner."""
        endpoint = self.table.progress.core
        owner: Any = self
        return active.core.Context(
            endpoint, owner, context_id, self._numbers, self.rank, self.remote
        )

    def start_over(self, context_id: int) -> None:
        """Take another id, with no failure on record."""
        self.id, self.failed, self.overdue = context_id, {}, {}
        self.surfaced, self.refusal, self.revoked = frozenset(), None, None

    @property
    def next_seq(self) -> int:
        """The number of the next collective."""
        return self.core.next_seq

    @cached_property
    def rank_of(self) -> dict[Peer, int]:
        """The rank by which point-to-point calls know each peer."""
        return {peer: rank for rank, peer in enumerate(self.peers)}

    @property
    def label(self) -> str:
        """What reports call this communicator."""
        return self.name.removeprefix("MPI_") or f"a communicator of {len(self.members)} ranks"

    def open_collectives(self) -> dict[int, active.Request]:
        """Return the collectives that are under way, by their numbers."""
        return {each.tag: each for each in self.core.requests() if each.kind == COLLECTIVE}

    def note_losses(self, peers: Iterable[Peer]) -> None:
        """Add to the members that have failed. Hold the lock."""
        self.losses = tuple(dict.fromkeys((*self.losses, *peers)))


#: What is kept of a context for a while: its members, its next sequence number, and the calls
#: that failed. Not the context, which may hold a window's memory.
Freed = tuple[tuple[Peer, ...], int, tuple[int, ...]]


class Contexts:
    """The contexts of one engine, by id.

    Taking the lock costs more than all the rest of making a context, so `add`, `remove` and
    `retire` don't need it. They take their steps in an order that suits any reader.
    """

    def __init__(self, progress: Progress, peers: Peers) -> None:
        self.progress = progress
        self.peers = peers
        self.freed: OrderedDict[int, Freed] = OrderedDict()
        self.memberships: dict[tuple[tuple[Peer, ...], int], Members] = {}
        #: What to call with a context's id, under the lock, when the engine forgets it.
        self.on_retired: dict[int, Callable[[int], None]] = {}
        self._open: dict[int, ContextState] = {}
        #: News for contexts that this rank has yet to create.
        self._early: dict[int, list[Callable[[ContextState], None]]] = {}
        self._failed_calls: deque[tuple[Topic, Signature, Trail]] = deque(maxlen=_REMEMBERED)
        progress.handlers[ON_RETIRED] = self.retire

    def __iter__(self) -> Iterator[ContextState]:
        return iter(list(self._open.values()))

    def get(self, context_id: int) -> ContextState | None:
        """Return an open context."""
        return self._open.get(context_id)

    def membership(self, members: tuple[Peer, ...], split: int) -> Members:
        """Work out what follows from some members, and keep it for a while."""
        index = members.index(self.peers.me)
        local = remote = range(len(members))
        if split:
            low, high = range(split), range(split, len(members))
            local, remote = (low, high) if index < split else (high, low)
        if len(self.memberships) >= _REMEMBERED:
            self.memberships.clear()
        made: Members = (
            index,
            local,
            remote,
            index - local.start,
            len(local),
            members[remote.start : remote.stop],
            all([peer.card.direct for peer in members]),
            tuple([peer.number for peer in members]),
            {},
        )
        self.memberships[members, split] = made
        return made

    def any_in_use(self) -> bool:
        """Return whether a context has not been freed, or has a collective under way."""
        for context in [*self._open.values()]:
            if not context.freed or context.open_collectives():
                return True
        return False

    def add(self, context: ContextState) -> None:
        """Take in a new context, and apply the news that came before it."""
        self._open[context.id] = context
        self.freed.pop(context.id, None)
        if context.id in self._early:
            self._apply_early(context)

    def _apply_early(self, context: ContextState) -> None:
        with self.progress.lock:
            for action in self._early.pop(context.id, ()):
                action(context)

    def remove(self, context_id: int) -> None:
        """Forget a context at once."""
        self._open.pop(context_id, None)
        if listener := self.on_retired.pop(context_id, None):
            with self.progress.lock:
                listener(context_id)

    def retire(self, context_id: int) -> None:
        """Forget a freed context whose requests have ended, unless it has an error to raise."""
        context = self._open.get(context_id)
        if context is None or context.overdue:
            return
        self.freed[context_id] = context.members, context.core.next_seq, (*context.failed,)
        self.remove(context_id)
        if context.overdue:  # another thread has just set it
            self.add(context)
        context.side_contexts = ContextState.side_contexts
        if len(self.freed) > _REMEMBERED:
            self.freed.popitem(False)

    def apply(self, context_id: int, action: Callable[[ContextState], None]) -> None:
        """Apply news to a context, now or when this rank has created it. Hold the lock."""
        context = self._open.get(context_id)
        if context is not None:
            action(context)
        elif context_id not in self.freed:
            self._early.setdefault(context_id, []).append(action)
            if context := self._open.get(context_id):  # another thread has just added it
                self._apply_early(context)

    def note_failed_call(self, topic: Topic, signature: Signature, trail: Trail) -> None:
        """Remember a collective that the core keeps no record of."""
        self._failed_calls.append((topic, signature, trail))

    def recent_collectives(self) -> dict[Topic, tuple[Signature, Trail]]:
        """Return the latest collectives that failed, or could return before a mismatch showed."""
        recorded = {
            (context_id, seq): (Signature(call, total, element), trail)
            for context_id, seq, call, total, element, trail in (
                self.progress.core.recent_collectives()
            )
        }
        return recorded | {topic: (made, trail) for topic, made, trail in self._failed_calls}
