"""Things that a rank can wait for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from operator import attrgetter

from .peers import Peer

_is_done = attrgetter("done")
_finishes = count(1)


class Operation:
    """Something that completes later. Only the holder of the engine's lock changes it."""

    done = False
    cancelled = False
    #: It needs every member of a context, and so has the deadline of a collective.
    collective = False
    #: It waits by choice, and so ends a deadlock that it is part of. See `give_way`.
    gives_way = False
    error: BaseException | None = None
    #: Higher for each operation whose `finish` is called later.
    finish_order = 0
    _listener: Callable[[], object] | None = None

    def finish(self) -> None:
        """Mark this as done, and tell whoever listens."""
        self.finish_order = next(_finishes)
        self.done = True
        listener, self._listener = self._listener, None
        if listener is not None:
            listener()

    def fail(self, error: BaseException) -> None:
        """End it with an error."""
        self.error = error
        self.finish()

    def abandon(self, error: BaseException) -> None:
        """Stop using the program's memory, since nobody will wait for this any more."""

    def give_way(self, table: str) -> None:
        """Stop waiting, if it `gives_way`. The table shows the deadlock."""

    def listen(self, listener: Callable[[], object]) -> bool:
        """Have a function called, under the lock, when it is done. Return False if it is now."""
        if not self.done:
            self._listener = listener
        return not self.done

    def leaves(self) -> Iterator[Operation]:
        """Yield the unfinished operations that this one comes down to."""
        if not self.done:
            yield self

    def needs(self) -> list[Sequence[Peer]]:
        """Return who must act for a leaf to finish: one peer from each sequence."""
        return []


#: An operation that needed no waiting.
DONE = Operation()
DONE.done = True


class AllOf(Operation):
    """Done when all of its operations are, or one of them has failed."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self.operations = operations
        self._first_open = 0

    @property
    def done(self) -> bool:  # type: ignore[override]
        # Threads read this without the lock, so each counts for itself. A stale note is harmless.
        at, operations = self._first_open, self.operations
        while at < len(operations) and operations[at].done:
            self._first_open = at = at + 1
        return at == len(operations) or self.error is not None

    def leaves(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield from operation.leaves()


class AnyOf(AllOf):
    """Done when one of its operations is."""

    @property
    def done(self) -> bool:  # type: ignore[override]
        return any(map(_is_done, self.operations))
