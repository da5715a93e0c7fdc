"""What an endpoint has to tell Python."""

from __future__ import annotations

from collections import deque
from typing import Any

from ..codes import ON_DONE, ON_READY
from .poller import Poller


class Events:
    """The queue of events, and the count of changes that ends a wait."""

    def __init__(self, poller: Poller) -> None:
        self.changes = 0
        self._poller = poller
        self._of_requests: deque[tuple[Any, ...]] = deque()
        self._others: deque[tuple[Any, ...]] = deque()

    def __bool__(self) -> bool:
        return bool(self._of_requests or self._others)

    def note_change(self) -> None:
        """End every wait."""
        self.changes += 1
        self._poller.wake()

    def add(self, kind: int, *details: Any) -> None:
        """Queue an event."""
        (self._of_requests if kind >= ON_DONE else self._others).append((kind, *details))
        self.note_change()

    def take(self) -> tuple[Any, ...] | None:
        """Remove and return the next event."""
        queue = self._of_requests or self._others
        return queue.popleft() if queue else None

    def withdraw(self, event: tuple[Any, ...]) -> None:
        """Forget an event about a request, if it is still pending."""
        if event in self._of_requests:
            self._of_requests.remove(event)

    def clear(self) -> list[tuple[Any, ...]]:
        """Remove and return every event."""
        return list(iter(self.take, None))

    def drop_ready(self, descriptor: int) -> None:
        """Forget that a descriptor was ready."""
        for event in [each for each in self._others if each[:2] == (ON_READY, descriptor)]:
            self._others.remove(event)
