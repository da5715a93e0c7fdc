"""The lock of an endpoint, and what has to wait for the end of a change."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from weakref import ref

from ..._base.constants import ERR_OTHER
from ..._base.errors import MPIError
from ..guard import Guard


class _Cleanup(ref[object]):
    """A weak reference that does some work when it is called."""

    work: Callable[[], None]

    def __call__(self) -> None:
        self.work()


class Section(Guard):
    """Held for each change of an endpoint's state. Unlike a plain guard, it is not reentrant."""

    __slots__ = ("_cleanups", "_dropped", "pending")

    def __init__(self) -> None:
        super().__init__()
        #: Work that would disturb the change under way. It is done before the section ends.
        #: Our destructors, which may run anywhere, leave theirs here for the next section.
        self.pending: deque[Callable[[], None]] = deque()
        self._dropped: list[object] = []
        self._cleanups: dict[int, _Cleanup] = {}

    def __enter__(self) -> None:
        if self.is_held():
            raise MPIError(
                ERR_OTHER,
                "MPI was called from inside another MPI call that was changing its state, as a "
                "tracing or profiling function might do; make the call after that one returns",
            )
        super().__enter__()
        try:
            self.settle()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *raised: object) -> None:
        try:
            self.settle()
        finally:
            dropped, self._dropped = self._dropped, []
            super().__exit__()
            del dropped

    def settle(self) -> None:
        """Do the pending work."""
        while self.pending:
            self.pending.popleft()()

    def when_dropped(self, thing: object, work: Callable[[], None]) -> int:
        """Have work done in the first section after a thing is gone. Return a key to `forget` it.

        Unlike a `__del__` method, this runs no Python code where the thing is dropped. If a signal
        handler raised in such code, as Ctrl-C's does, its exception would be lost.
        """
        cleanup = _Cleanup(thing, self.pending.append)
        key = id(cleanup)

        def work_once() -> None:
            self.forget(key)
            work()

        cleanup.work, self._cleanups[key] = work_once, cleanup
        return key

    def forget(self, key: int) -> None:
        """Cancel the work of `when_dropped`."""
        self._cleanups.pop(key, None)

    def drop(self, *references: object) -> None:
        """Keep objects alive until the section has ended, since their destructors may call MPI."""
        self._dropped += references
