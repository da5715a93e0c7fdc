"""One host's ranks, as its watcher serves them. Hold the engine's lock."""

from __future__ import annotations

import hmac
import os
import select
import socket
import struct
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial

from .. import record
from ..side_channel import Plan
from .local_rank import LocalRank
from .shares import joined
from .states import Phase, Progress, Pulse, Sums

#: Seconds for which a rank waits before the leader looks into that.
LONG_WAIT = 1.0
_FINISHING = (record.FINALIZING, record.FINALIZED)
_CREDENTIALS = struct.Struct("3i")


class Host:
    """`ranks` has those that have connected, by their numbers in the world."""

    def __init__(self, plan: Plan, index: int, listener: socket.socket) -> None:
        self._plan, self._listener = plan, listener
        self.numbers = plan.hosts[index].ranks
        self.ranks: dict[int, LocalRank] = {}
        #: Called when the leader should look at once; and with each rank as it connects.
        self.on_news: Callable[[], None] = lambda: None
        self.on_rank: Callable[[LocalRank], None] = lambda rank: None
        #: On the leader's host: the headline of each stall that goes on.
        self.verdicts: tuple[str, ...] = ()
        #: How often each rank has asked to have the calls compared: since the last pulse, before.
        self._asking, self._asked = Counter[LocalRank](), Counter[LocalRank]()
        self._was_urgent = False
        # Unlike poll, this tells in which order the ranks have ended.
        self._poller = select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}
        self.watch(listener.fileno(), self._accept)

    def watch(self, descriptor: int, handler: Callable[[], None]) -> None:
        """Call `handler` whenever a descriptor can be read."""
        self._handlers[descriptor] = handler
        self._poller.register(descriptor, select.EPOLLIN)

    def unwatch(self, descriptor: int) -> None:
        """Stop that, before the descriptor is closed."""
        del self._handlers[descriptor]
        self._poller.unregister(descriptor)

    def fileno(self) -> int:
        """Return a descriptor that can be read when there is something to `serve`."""
        return self._poller.fileno()

    def serve(self) -> None:
        """Handle what has happened."""
        for descriptor, _ in self._poller.poll(0):
            self._handlers.get(descriptor, lambda: None)()

    def _accept(self) -> None:
        sock, _ = self._listener.accept()
        sock.setblocking(False)
        options = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, user, _ = _CREDENTIALS.unpack(options)
        if user == os.geteuid():
            self.watch(sock.fileno(), partial(self._greet, sock, pid))
        else:
            sock.close()

    def _greet(self, sock: socket.socket, pid: int) -> None:
        self.unwatch(sock.fileno())
        secret, hello, descriptors = self._plan.secret, b"", list[int]()
        with suppress(OSError):
            hello, descriptors, _, _ = socket.recv_fds(sock, len(secret) + 8, 5)
        if not hmac.compare_digest(hello[: len(secret)], secret):
            for descriptor in (*descriptors, sock.detach()):
                os.close(descriptor)
            return
        number = int.from_bytes(hello[len(secret) :], "little")
        self.ranks[number] = rank = LocalRank(
            number, pid, sock, descriptors, bool(self._plan.trace)
        )
        self.watch(sock.fileno(), partial(self._hear, rank))
        rank.tell(record.GREETING)
        self.on_rank(rank)
        if len(self.ranks) == len(self.numbers):
            self.unwatch(self._listener.fileno())
            self._listener.close()

    def _hear(self, rank: LocalRank) -> None:
        said = b""
        with suppress(ConnectionError):
            said = rank.sock.recv(64)
        self._asking[rank] += len(said)
        if not said:
            rank.lose()
            self.unwatch(rank.sock.fileno())
            if rank.status is not None:
                self.unwatch(rank.status.fileno())
                rank.status.close()
        self.on_news()

    def look(self) -> None:
        """Read every rank's record. Call this several times a second."""
        for rank in self.ranks.values():
            rank.look()
        was_urgent, self._was_urgent = self._was_urgent, self._is_urgent()
        if self._was_urgent and not was_urgent:
            self.on_news()

    def _is_urgent(self) -> bool:
        states = [rank.state() for rank in self.ranks.values()]
        return any(s.phase is Phase.DEAD or any(w.expired for w in s.waits) for s in states)

    # What the leader can ask for

    def pulse(self) -> Pulse:
        """Return what the leader needs to know all the time."""
        self.serve()
        self._asked, self._asking = self._asked + self._asking, Counter()
        ranks, progress = self.ranks.values(), dict[int, Progress]()
        for rank in ranks:
            for id_, each in rank.history.progress() if self._plan.compiled else ():
                progress[id_] = each.joined(progress.get(id_))
        states, is_whole = [rank.state() for rank in ranks], len(ranks) == len(self.numbers)
        return Pulse(
            tuple(sorted(progress.items())),
            waiting=any(state.waits and state.seconds >= LONG_WAIT for state in states),
            urgent=self._is_urgent(),
            aborting=any(state.phase is Phase.ABORTING for state in states),
            consulting=bool(self._asked),
            finalizing=is_whole
            and all(rank.is_gone or rank.record.ending in _FINISHING for rank in ranks),
            finalized=is_whole
            and all(rank.is_gone or rank.record.ending == record.FINALIZED for rank in ranks),
            gone=all(rank.is_gone for rank in ranks) and bool(ranks),
        )

    def sums(self, points: Mapping[int, Collection[int]]) -> tuple[Sums, ...]:
        """Return what `History.sums` yields for any rank, with equal hashes joined."""
        return joined(each for rank in self.ranks.values() for each in rank.history.sums(points))

    def let_finalize(self) -> None:
        """Tell the ranks that all have made their last calls."""
        for rank in self.ranks.values():
            rank.tell(record.FINALIZE)

    def release(self) -> None:
        """Tell the ranks that had asked at the last pulse that no mismatch was found."""
        for rank, count in self._asked.items():
            rank.tell(record.RELEASE * count)
        self._asked.clear()
