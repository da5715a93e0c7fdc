"""The shm lane: a link's bytes in two rings of shared memory.

The memory is an anonymous file, which the peer opens through /proc. It has no name that
could outlive the job, and does not count against /dev/shm. The socket stays, to wake a
peer that sleeps and to show when it has gone.

Python has no memory fence, so the rings rely on x86's ordering of stores, and are not
used elsewhere.
"""

from __future__ import annotations

import mmap
import os
import socket
import sys
from collections.abc import Sequence
from os import sched_yield
from time import monotonic

from .._base import anonymous
from .._data.memory import address_of
from . import pull
from .link import READ_SIZE, SOON, SocketLink

AVAILABLE = sys.platform == "linux" and os.uname().machine == "x86_64"

#: Where the peer finds the memory: pid, descriptor and name.
Ticket = tuple[int, int, str]

# Each side writes four words, on cache lines of their own. The rings follow the first page.
_WRITTEN, _TAKEN, _ASLEEP, _GENERATION, _SIDE = 0, 16, 32, 48, 64
_RINGS_AT = 4096
_WANTS_DATA, _WANTS_ROOM = 1, 2
#: A long write is published in pieces, so that the reader copies while the writer does.
_PIECE = 65536
#: Below this, copying through the ring is cheaper than a system call.
_PULL_MINIMUM = 16384
_GLANCES = range(24)


def create(ranks: int) -> tuple[mmap.mmap, Ticket]:
    """Make the memory for one link in a job of `ranks`. The caller closes the descriptor."""
    ring_size = 512 * 1024 if ranks <= 16 else 128 * 1024
    name = "nuvec-mpi-" + os.urandom(8).hex()
    descriptor = anonymous.create(name)
    try:
        os.ftruncate(descriptor, _RINGS_AT + 2 * ring_size)
        return mmap.mmap(descriptor, 0), (os.getpid(), descriptor, name)
    except OSError:
        os.close(descriptor)
        raise


def redeem(ticket: Ticket) -> mmap.mmap | None:
    """Map the memory that a peer made, or return None if it is out of our reach."""
    pid, number, name = ticket
    path = f"/proc/{pid}/fd/{number}"
    try:
        if name not in os.readlink(path):
            return None
        with open(path, "r+b", buffering=0) as file:
            return mmap.mmap(file.fileno(), 0)
    except OSError:
        return None


class RingLink(SocketLink):
    """A link between two processes on one host. The one that made the memory is side 0."""

    def __init__(self, sock: socket.socket, memory: mmap.mmap, side: int, pid: int) -> None:
        super().__init__(sock)
        self._size = size = (len(memory) - _RINGS_AT) // 2
        self._memory = memory
        self._bytes = memoryview(memory)
        words = self._bytes[:_RINGS_AT].cast("Q")
        self._ours, self._theirs = words[side * _SIDE :], words[(1 - side) * _SIDE :]
        self._out_at, self._in_at = _RINGS_AT + side * size, _RINGS_AT + (1 - side) * size
        self._written = self._taken = 0
        #: How far we may write, going by our last look at the peer's progress.
        self._limit = size
        self._pid = pid
        self.can_pull = True  # until reading the peer's memory has been refused

    def _wake_peer(self) -> None:
        self._theirs[_ASLEEP] = 0
        SocketLink.write(self, b"!")

    def write(self, data: bytes) -> int:
        count, written = len(data), self._written
        offset = written % self._size
        if offset + count > self._size or written + count > self._limit:
            return self.write_many([memoryview(data)])
        offset += self._out_at
        self._memory[offset : offset + count] = data
        self._ours[_WRITTEN] = self._written = written + count
        if self._theirs[_ASLEEP]:
            self._wake_peer()
        return count

    def write_many(self, parts: list[memoryview]) -> int:
        size = self._size
        before = written = self._written
        for part in parts:
            while part:
                if written + len(part) > self._limit:
                    self._limit = self._theirs[_TAKEN] + size
                offset = written % size
                count = min(len(part), size - offset, self._limit - written, _PIECE)
                if not count:
                    break
                offset += self._out_at
                self._bytes[offset : offset + count] = part[:count]
                written += count
                part = part[count:]
                if part:
                    self._ours[_WRITTEN] = written
            if part:
                break
        self._ours[_WRITTEN] = self._written = written
        if written > before and self._theirs[_ASLEEP]:
            self._wake_peer()
        return written - before

    def readable(self) -> bool:
        """Return whether the ring holds bytes for us."""
        return self._theirs[_WRITTEN] != self._taken

    def read(self, limit: int = READ_SIZE) -> bytes:
        taken = self._taken
        count = self._theirs[_WRITTEN] - taken
        if not count:
            return b""
        if count > limit:
            count = limit
        offset = taken % self._size
        if offset + count > self._size:
            count = self._size - offset
        offset += self._in_at
        data = self._memory[offset : offset + count]
        self._ours[_TAKEN] = self._taken = taken + count
        if self._theirs[_ASLEEP] == _WANTS_ROOM:
            self._wake_peer()
        return data

    def read_soon(self, limit: int) -> bytes:
        theirs, taken = self._theirs, self._taken
        for _ in _GLANCES:
            if theirs[_WRITTEN] != taken:
                return self.read(limit)
        end = monotonic() + SOON
        while theirs[_WRITTEN] == taken and monotonic() < end:
            sched_yield()
        return self.read(limit)

    def read_into(self, view: memoryview) -> int:
        size, done, wanted = self._size, 0, len(view)
        while done < wanted:
            taken = self._taken
            offset = taken % size
            count = min(self._theirs[_WRITTEN] - taken, size - offset, wanted - done, _PIECE)
            if not count:
                break
            offset += self._in_at
            view[done : done + count] = self._bytes[offset : offset + count]
            self._ours[_TAKEN] = self._taken = taken + count
            done += count
        if done and self._theirs[_ASLEEP] == _WANTS_ROOM:
            self._wake_peer()
        return done

    def doze(self, writing: bool) -> bool:
        """Ask to be woken through the socket. Return False if there is work already.

        The request and the peer's write can pass each other, so the sleeper must look
        again after a moment.
        """
        self._ours[_ASLEEP] = _WANTS_ROOM if writing else _WANTS_DATA
        has_room = self._theirs[_TAKEN] + self._size > self._written
        return not (self.readable() or (writing and has_room))

    def rouse(self) -> None:
        """Tell the peer that it need not wake us."""
        self._ours[_ASLEEP] = 0

    def answer_bell(self) -> None:
        """Empty the socket, and note if it has ended."""
        SocketLink.read(self)

    def expose(self, parts: list[memoryview]) -> tuple[int, list[int]]:
        if sum(map(len, parts)) < _PULL_MINIMUM:
            return super().expose(parts)
        return self._ours[_GENERATION] + 1, [address_of(part) for part in parts]

    def withdraw(self) -> None:
        self._ours[_GENERATION] += 1

    def pull(
        self, generation: int, spans: Sequence[tuple[int, int]], targets: list[memoryview]
    ) -> bool:
        if not self.can_pull or generation != self._theirs[_GENERATION] + 1:
            return False
        if not pull.read(self._pid, spans, targets):
            self.can_pull = False
            return False
        return generation == self._theirs[_GENERATION] + 1

    def unsent(self) -> bool:
        return False
