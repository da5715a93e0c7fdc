"""MPI's matching rule: the oldest message, or the oldest receive, that fits.

Both sides are indexed by context, peer and tag, so that neither a match nor a removal costs more
in a long queue.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from operator import attrgetter
from typing import Generic, TypeVar

from ..._base.constants import ANY_SOURCE, ANY_TAG
from .operations import Envelope, Head, Receive

Key = tuple[int, int, int]
Item = TypeVar("Item")
Wish = TypeVar("Wish", bound=Receive)


def _keys(head: Head) -> tuple[Key, ...]:
    """Return every way in which a receive can ask for a message."""
    context, peer, tag = head.context, head.peer, head.tag
    return (
        (context, peer, tag),
        (context, peer, ANY_TAG),
        (context, ANY_SOURCE, tag),
        (context, ANY_SOURCE, ANY_TAG),
    )


class _Queues(Generic[Item]):
    """A queue for each key that has any items."""

    def __init__(self) -> None:
        self._queues: dict[Key, OrderedDict[Item, None]] = {}

    def _append(self, key: Key, item: Item) -> None:
        if key not in self._queues:
            self._queues[key] = OrderedDict()
        self._queues[key][item] = None

    def _remove(self, key: Key, item: Item) -> bool:
        queue = self._queues.get(key)
        if queue is None or item not in queue:
            return False
        del queue[item]
        if not queue:
            del self._queues[key]
        return True


class Posted(_Queues[Wish]):
    """Receives, or probes, that wait for a message."""

    _serial = 0

    def add(self, wish: Wish) -> None:
        """Keep one that no unexpected message fits."""
        wish.serial = self._serial = self._serial + 1
        self._append((wish.context, wish.peer, wish.tag), wish)

    def remove(self, wish: Wish) -> bool:
        """Forget one. Return False if it was not waiting."""
        return self._remove((wish.context, wish.peer, wish.tag), wish)

    def take(self, head: Head) -> Wish | None:
        """Remove and return the oldest that a message fits."""
        queues = self._queues
        if not queues or not (fit := [next(iter(queues[k])) for k in _keys(head) if k in queues]):
            return None
        oldest = min(fit, key=attrgetter("serial"))
        self.remove(oldest)
        return oldest


class Unexpected(_Queues[Envelope]):
    """Messages that wait for a receive."""

    def add(self, envelope: Envelope) -> None:
        """Keep one that no posted receive fits."""
        for key in _keys(envelope.head):
            self._append(key, envelope)

    def remove(self, envelope: Envelope) -> None:
        """Forget one, if it is here."""
        for key in _keys(envelope.head):
            self._remove(key, envelope)

    def fitting(
        self, context: int, peer: int = ANY_SOURCE, tag: int = ANY_TAG
    ) -> Iterator[Envelope]:
        """Yield those that such a receive fits, oldest first."""
        return iter(self._queues.get((context, peer, tag), ()))
