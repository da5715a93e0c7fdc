"""The counts of Gatherv and its like, which must agree between each giver and each taker."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from ctypes import sizeof

from ...._base.startup import NamedTuple
from .. import record
from ..record import ANY, SHARES
from .states import Sums

#: Balances are added modulo this.
MODULUS = 1 << 64
_SUMMARY = sizeof(record.ShareRecord) // 8


class Side(NamedTuple):
    """The bytes for each peer from the `first`; or if that is ANY, for all."""

    first: int
    amounts: tuple[int, ...]

    def of(self, peer: int) -> int:
        """Return the bytes for one peer."""
        at = 0 if self.first == ANY else peer - self.first
        return self.amounts[at] if 0 <= at < len(self.amounts) else 0


class Misfit(NamedTuple):
    """Two ranks of the world that disagree on what one gives to the other."""

    giver: int
    taker: int
    given: int
    expected: int


class Shares:
    """A rank's recent calls of that kind, on one context."""

    def __init__(self, calls: record.Record) -> None:
        self._record = calls
        self._context, self._words = 0, memoryview(b"").cast("q")
        #: Where in the words each call's summary begins, by its seq, the latest first.
        self._places: dict[int, int] | None = None

    def capture(self, id_: int) -> None:
        """Copy the ring, less what the rank may have overwritten meanwhile."""
        calls, self._context, self._places = self._record, id_, None
        end, ring = calls.shared, bytes(calls.shares)
        kept = min(end, SHARES - SHARES // 8 - (calls.shared - end))
        ring = ring[end % SHARES * 8 :] + ring[: end % SHARES * 8]
        self._words = memoryview(ring).cast("q")[SHARES - max(kept, 0) :]

    def _summary(self, place: int) -> record.ShareRecord:
        return record.ShareRecord.from_buffer_copy(self._words[place : place + _SUMMARY])

    def _index(self) -> dict[int, int]:
        if self._places is None:
            self._places, end = {}, len(self._words)
            while end >= _SUMMARY:
                place, each = end - _SUMMARY, self._summary(end - _SUMMARY)
                end = place - each.takers - each.givers
                if end >= 0 and each.context == self._context:
                    self._places[each.seq] = place
        return self._places

    def earliest(self) -> int | None:
        """Return the first seq that was captured."""
        return min(self._index(), default=None)

    def balance_at(self, seq: int) -> int:
        """Return the balance before a call, which must not be earlier than the earliest."""
        earlier = next((place for each, place in self._index().items() if each < seq), None)
        if earlier is not None:
            return int(self._summary(earlier).after)
        return int(self._summary(min(self._index().values())).before) if self._index() else 0

    def sides(self, seq: int, most: int) -> tuple[Side, Side] | None:
        """Return what a call gives and expects, unless both list more than `most` peers."""
        if (place := self._index().get(seq)) is None:
            return None
        each = self._summary(place)
        if min(each.takers, each.givers) > most:
            return None
        amounts = tuple(self._words[place - each.takers - each.givers : place])
        gives, takes = amounts[: each.takers], amounts[each.takers :]
        return Side(each.first_taker, gives), Side(each.first_giver, takes)


def joined(sums: Iterable[Sums]) -> tuple[Sums, ...]:
    """Add up the balances and the members of sums that are otherwise equal."""
    found: dict[object, Sums] = {}
    for each in sums:
        other = found.get(each[:4], each._replace(balance=0, members=0))
        balance, members = (each.balance + other.balance) % MODULUS, each.members + other.members
        found[each[:4]] = each._replace(balance=balance, members=members)
    return tuple(found.values())


def misfits(sides: Mapping[int, tuple[Side, Side]], numbers: Mapping[int, int]) -> Iterator[Misfit]:
    """Yield the pairs that disagree, given each rank's sides and its number in the context."""
    ranks = {number: rank for rank, number in numbers.items() if rank in sides}
    is_uniform = all(gives.first == ANY for gives, _ in sides.values())
    fitting: set[Side] = set()
    for taker, (_, takes) in sorted(sides.items()):
        if takes in fitting:
            continue
        fits = is_uniform
        for number, expected in enumerate(takes.amounts, takes.first):
            giver = ranks.get(number)
            if giver is not None and (given := sides[giver][0].of(numbers[taker])) != expected:
                fits = False
                yield Misfit(giver, taker, given, expected)
        if fits:
            fitting.add(takes)
