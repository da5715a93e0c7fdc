"""The lock of atomic mode, which rank 0 keeps, since the file system's may exclude nobody."""

from __future__ import annotations

from _thread import RLock
from collections.abc import Iterator
from contextlib import contextmanager

from .._engine.operations import Operation
from .._rma.channel import RequestChannel
from .._rma.locks import Locks


class AtomicLock:
    """A lock on a whole file, which readers share. It runs no error handler."""

    def __init__(self, channel: RequestChannel) -> None:
        self._channel = channel
        self._locks = Locks(channel, "the file")
        #: A rank has one claim, so its threads take turns.
        self._turn = RLock()
        self._in_use = False
        with channel.engine.lock:
            channel.listen_also(range(channel.size))  # for `pass_on`

    def clear(self) -> None:
        """Forget every claim, as all ranks do together. The caller holds the engine's lock."""
        self._locks.clear()

    @contextmanager
    def held(self, exclusive: bool) -> Iterator[None]:
        """Hold the lock, or raise an error that names the rank which is in the way."""
        engine = self._channel.engine
        with self._turn:
            if self._in_use:  # a signal handler has interrupted an access
                yield
                return
            try:
                self._in_use = True
                with engine.lock:
                    claim = self._locks.claim(0, exclusive)
                claim.collective = True  # for its deadline
                self._wait(claim)
                yield
            finally:
                self._in_use = False
                with engine.lock:
                    released = self._locks.release(0)
                    if not released.listen(lambda: self._locks.pass_on(released)):
                        self._locks.pass_on(released)
            self._wait(released)

    def _wait(self, operation: Operation) -> None:
        if not operation.done:
            self._channel.engine.waiter.wait(operation, final=True)
        if operation.error is not None:
            raise operation.error
