"""What this rank has done to a window.

Under shared locks, any communication can order two accesses. So one counts as under way until its
origin, having completed it, makes a call through which another rank might learn that.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Iterable, Sequence
from math import inf
from time import monotonic

from .._base.errors import CheckError
from .._base.rows import tabulate
from .._rma.window import Window
from . import claims, findings, stores
from .accesses import Access, Accesses, find_conflict
from .claims import Claim
from .findings import Site

#: So many of a window's latest accesses under shared locks are compared with other ranks'.
_REMEMBERED = 10_000


class Target:
    """This rank's accesses to one target that are not complete there."""

    def __init__(self) -> None:
        self.index = Accesses()
        self.accesses: list[Access] = []
        #: Those that are complete once their data has arrived here.
        self.fetches: list[Access] = []
        self.claims: list[Claim] = []


class Log:
    """What this rank has done to one window."""

    def __init__(self, window: Window) -> None:
        self.window = window
        self.start_over()

    def start_over(self) -> None:
        """Forget everything, as a reset does."""
        self.context_id = self.window.context.id
        self.targets: dict[int, Target] = {}
        #: Whether each lock that is held is exclusive, and where it was taken.
        self.locks: dict[int, tuple[bool, Site]] = {}
        #: Whether it may have seen by itself that another rank's access is complete, since the
        #: last comparison: by getting an exclusive lock, by `Sync`, or by an atomic that fetches.
        self.has_looked = False
        #: The groups of `Start` and `Post`, while their epochs are open.
        self.started: list[int] | None = None
        self.posted: list[int] | None = None
        #: What the targets have yet to be told: of the active epoch, and of shared locks.
        self.active: dict[int, list[Access]] = {}
        self.shared: deque[tuple[int, Access]] = deque(maxlen=_REMEMBERED)
        #: This rank's memory as its active epoch opened, and the call that did that.
        self.opening: tuple[bytes, Site] | None = None

    def open_epoch(self, site: Site) -> None:
        """Begin to look for this rank's own stores."""
        memory = stores.snapshot(self.window)
        self.opening = None if memory is None else (memory, site)
        untold.setdefault(self, deque(maxlen=_REMEMBERED))

    def check_stores(
        self, opening: tuple[bytes, Site] | None, closing: bytes | None, accesses: list[Access]
    ) -> None:
        """Raise if this rank has stored to bytes that the accesses of an active epoch touch."""
        if opening is None or closing is None:
            return
        for access in accesses:
            if access.witness and access.witness.shows_store(opening[0], closing):
                me, origin = self.window.engine.me, self.window.members[access.origin]
                name = self.window.engine.peers.name
                rows = {name(origin): access.row, "the epoch": opening[1].row}
                raise findings.error(
                    f"{name(me)}'s own store to its part of {self.window.context.label} "
                    "conflicts with an access within the same epoch",
                    findings.labelled(rows),
                    "Store before the epoch opens, or after it has ended.",
                    [me.card.rank, origin.card.rank],
                )

    def complete(self, ranks: Iterable[int] | None, remotely: bool) -> None:
        """Note that the accesses to some ranks or all are complete, here or at the targets too."""
        owned: list[Claim] = []
        for rank in list(self.targets) if ranks is None else ranks:
            if target := self.targets.get(rank):
                for access in target.accesses if remotely else target.fetches:
                    self.complete_one(target, access)
                owned += target.claims
                target.fetches, target.claims = [], []
                if remotely:
                    self.targets.pop(rank, None)
        claims.settle(owned)

    def complete_one(self, target: Target, access: Access) -> None:
        """Note that an access is complete at its target."""
        if access.completed == inf:
            access.completed = monotonic()
            target.index.remove(access)
            if self.shared:
                untold.setdefault(self, deque(maxlen=_REMEMBERED)).append(access)

    def news(self, with_active: bool) -> dict[int, tuple[list[Access], list[Access]]]:
        """Return, and forget, what each target is to be told."""
        news: dict[int, tuple[list[Access], list[Access]]] = {}
        if with_active:
            news, self.active = {rank: (each, []) for rank, each in self.active.items()}, {}
        shared, self.shared = self.shared, deque(maxlen=_REMEMBERED)
        for rank, access in list(shared):
            news.setdefault(rank, ([], []))[1].append(access)
            if access.completed == inf:
                self.shared.append((rank, access))
        return news

    def error(self, target: int, first: Access, second: Access) -> CheckError:
        """Return the error for two accesses that conflict."""
        members, (one, other) = self.window.members, (first.footprint, second.footprint)
        peers, label = self.window.engine.peers, self.window.context.label
        rows = {(at, each.origin): each.row for at, each in enumerate((first, second))}
        low, high = max(one.low, other.low), min(one.high, other.high)
        return findings.error(
            f"two accesses within one epoch conflict, in bytes {low} to {high} of "
            f"{peers.name(members[target])}'s part of {label}",
            tabulate(rows, lambda keys: peers.name_all({members[origin] for _, origin in keys})),
            "Complete one before the other begins, or use Accumulate with the same op for both.",
            [members[each.origin].card.rank for each in (first, second)],
        )

    def compare(self, active: list[Access], shared: Sequence[Access], any_looked: bool) -> None:
        """Raise if the accesses that this rank is the target of conflict."""
        for access in shared:
            access.effect = access.shared_effect
        timed = [(each.start, each.completed if any_looked else each.end, each) for each in shared]
        if len({peer.card.host for peer in self.window.members}) > 1:  # with clocks of their own
            timed = [entry for entry in timed if entry[1] == inf]
        pair = find_conflict([(0, inf, each) for each in active], True)
        if pair := pair or find_conflict(timed, False):
            raise self.error(self.window.rank, *pair)


#: The accesses under shared locks that are complete, which no other rank can know yet. A log
#: is also here while it has an `opening`.
untold: dict[Log, deque[Access]] = {}


def note_communication(spared: Container[Log] = ()) -> None:
    """Note that other ranks may learn what this one has completed, except on some windows."""
    for log in [log for log in list(untold) if log not in spared]:
        for access in list(untold.pop(log, ())):
            access.end = monotonic()
        log.opening = None  # a message may order a store before an access
