"""Descriptors of interest, and the threads that sleep until one is ready."""

from __future__ import annotations

import select
import socket
from contextlib import suppress
from math import ceil

#: `poll` takes its milliseconds as a C int.
_LONGEST_SLEEP = 86_400.0


class Sleeper:
    """One thread's sleep, which another thread can end."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        self._poll = select.poll()

    def __del__(self) -> None:
        with suppress(AttributeError):  # there may have been no descriptors left to make it
            self.close()

    def prepare(self, interest: dict[int, int]) -> None:
        """Take note of the descriptors that end the next sleep."""
        with suppress(BlockingIOError):
            self._reader.recv(64)
        self._poll = select.poll()
        self._poll.register(self._reader, select.POLLIN)
        for descriptor, events in interest.items():
            self._poll.register(descriptor, events)

    def sleep(self, seconds: float) -> None:
        """Sleep. The caller is outside the section."""
        self._poll.poll(ceil(max(0.0, min(seconds, _LONGEST_SLEEP)) * 1000))

    def wake(self) -> None:
        """End the sleep, even if it has yet to begin."""
        with suppress(OSError):
            self._writer.send(b"!")

    def close(self) -> None:
        """Close this process's descriptors."""
        self._reader.close()
        self._writer.close()


class Poller:
    """Every sleeping thread polls every descriptor, so none has to hand that job to another."""

    def __init__(self) -> None:
        self._interest: dict[int, int] = {}
        self._poll = select.poll()
        self._asleep: list[Sleeper] = []
        self._spare: list[Sleeper] = []

    def set_interest(self, descriptor: int, events: int) -> None:
        """Poll a descriptor for these events, or not at all if they are 0."""
        if events == self._interest.get(descriptor, 0):
            return
        if events:
            self._poll.register(descriptor, events)
            self._interest[descriptor] = events
        else:
            self._poll.unregister(descriptor)
            del self._interest[descriptor]
        self.wake()

    def ready(self) -> list[tuple[int, int]]:
        """Return the descriptors that are ready now, with their events."""
        return self._poll.poll(0) if self._interest else []

    def begin_sleep(self) -> Sleeper:
        """Return a sleeper that every `wake` from now on reaches."""
        sleeper = self._spare.pop() if self._spare else Sleeper()
        sleeper.prepare(self._interest)
        self._asleep.append(sleeper)
        return sleeper

    def end_sleep(self, sleeper: Sleeper) -> None:
        """Take a sleeper back. One that is not given back is forgotten at the next `wake`."""
        if sleeper in self._asleep:
            self._asleep.remove(sleeper)
        self._spare.append(sleeper)

    def wake(self) -> None:
        """Make every sleeping thread look again at what it waits for."""
        while self._asleep:
            self._asleep.pop().wake()

    def close(self, forked: bool) -> None:
        """Let every thread go. After a fork, those threads are the parent's, and sleep on."""
        while forked and self._asleep:
            self._asleep.pop().close()
        self.wake()
        while self._spare:
            self._spare.pop().close()
        for descriptor in list(self._interest):
            self.set_interest(descriptor, 0)
