"""Another rank, and the ordered stream of frames between it and us."""

from __future__ import annotations

import socket
from collections import OrderedDict, deque
from contextlib import suppress
from itertools import chain, islice

from ..frames import WINDOW
from .operations import Envelope, Frame, Send

_PARTS_PER_WRITE = 512  # sendmsg takes at most 1,024
_BYTES_PER_CALL = 1 << 30
# A program may have restored SIGPIPE's default action, which would kill us.
_NO_SIGNAL: int = getattr(socket, "MSG_NOSIGNAL", 0)


class _BorrowedSocket(socket.socket):
    """A socket whose descriptor somebody else closes."""

    def __del__(self) -> None:
        self.detach()


class Link:
    """A non-blocking socket that keeps its errors for the reader to find."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._socket = _BorrowedSocket(fileno=descriptor)
        self._socket.setblocking(False)
        #: The first error, or 0.
        self.errno = 0
        self.writable = True
        #: Nothing more is read, ever or until a CONTROL frame has been handled.
        self.ended = self.paused = False
        #: Bytes that have been read, but not handled.
        self.input = bytearray()
        #: The message whose DATA frame has begun.
        self.arriving: Envelope | None = None

    @property
    def readable(self) -> bool:
        """Whether it is to be read."""
        return not (self.ended or self.paused)

    def write(self, parts: list[memoryview]) -> int:
        """Send what fits, and return how much that was."""
        try:
            with suppress(BlockingIOError):
                return self._socket.sendmsg(parts, (), _NO_SIGNAL)
        except OSError as error:
            self.errno, self.writable = self.errno or error.errno or 0, False
        return 0

    def read_into(self, view: memoryview) -> int | None:
        """Store what has arrived and return how much: 0 at the end, and None if nothing has."""
        try:
            return self._socket.recv_into(view[:_BYTES_PER_CALL])
        except BlockingIOError:
            return None
        except OSError as error:
            self.errno = self.errno or error.errno or 0
            return 0


class Peer:
    """Our side of the conversation with one rank."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.link: Link | None = None
        self.failed = False
        self.output: deque[Frame] = deque()
        #: Counts of frames. If they are equal on both sides, none is in flight.
        self.sent = self.received = 0
        #: What we may send eagerly; what the peer may, but hasn't been told; and what we have
        #: granted it beyond its window.
        self.credit = WINDOW
        self.owed = self.loan = 0
        self.open_sends: set[Send] = set()
        #: By the number of the RTS: those that have had no answer, in each direction.
        self.rts_out: dict[int, Send] = {}
        self.rts_in: dict[int, Envelope] = {}
        #: Those of `rts_in` that may be fetched, oldest first.
        self.starved: OrderedDict[int, Envelope] = OrderedDict()
        #: The messages that have had a CTS, and those among them that a receive has matched.
        self.awaited: dict[int, Envelope] = {}
        self.wanted: set[int] = set()

    def flush(self) -> bool:
        """Write as much of the output as the link takes. Return whether it took any."""
        link, moved = self.link, False
        while link is not None and link.writable and self.output:
            parts = chain.from_iterable(frame.parts for frame in self.output)
            batch, room = [], _BYTES_PER_CALL
            for part in islice(parts, _PARTS_PER_WRITE):
                batch.append(part[:room])
                room -= len(batch[-1])
            written = link.write(batch)
            self._consume(written)
            moved |= written > 0
            if written < _BYTES_PER_CALL - room:
                break
        return moved

    def _consume(self, written: int) -> None:
        while written:
            frame = self.output[0]
            part, frame.begun = frame.parts.popleft(), True
            if written < len(part):
                frame.parts.appendleft(part[written:])
                return
            written -= len(part)
            if not frame.parts:
                self.output.popleft()
                if frame.send is not None:
                    self.complete(frame.send)

    def complete(self, send: Send, fault: int = 0) -> None:
        """Finish a send to this peer."""
        self.open_sends.discard(send)
        send.finish(fault)
