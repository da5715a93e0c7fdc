"""A window whose accesses, locks and signals are requests that the target's engine serves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from .._data.reduce import Reduction
from .._data.region import Region, over
from .._engine.context import Context
from .channel import INLINE, Data, Reply
from .epochs import POST
from .locks import Locks
from .target import Target, describe
from .window import Aim, Part, Window

#: After this many accesses that a target has not confirmed, the origin waits for it.
BACKLOG = 2048


class _Traffic:
    """This rank's accesses to one target, which serves and answers them in order."""

    def __init__(self) -> None:
        #: How many there have been, and how many of them it has confirmed.
        self.count = self.confirmed = 0
        #: The latest access that has a reply, and whether one without has come since.
        self.reply: Reply | None = None
        self.unanswered = False
        #: The latest long Get. The target reads its memory for the reply after it has served
        #: later requests, so those that could let the memory change wait for this.
        self.long_get: Reply | None = None


class ServedWindow(Window):
    """It works across hosts, and on either core."""

    def __init__(
        self, parent: Context, context_id: int, parts: Sequence[Part], mapped: dict[int, memoryview]
    ) -> None:
        super().__init__(parent, context_id, parts, mapped)
        self._target = Target(self, None if self.is_dynamic else self.memory)
        self._locks = Locks(self)
        self._traffic: dict[int, _Traffic] = {}
        #: By rank and kind: the signals that are expected, and those that have come.
        self._expected: Counter[tuple[int, int]] = Counter()
        self._signals: Counter[tuple[int, int]] = Counter()
        self.handlers["signal"] = self._on_signal
        self.listen(range(self.size), outlast=True)

    def start_over(self) -> None:
        super().start_over()
        self._locks.clear()
        self._traffic.clear()
        self._expected.clear()
        self._signals.clear()

    def free(self) -> None:
        super().free()
        self._target.free()

    def _attach(self, address: int, memory: memoryview) -> bool:
        return self._target.attach(address, memory)

    def _detach(self, address: int) -> bool:
        return self._target.detach(address)

    def landing(self, verb: str, args: tuple[Any, ...]) -> memoryview | None:
        return self._target.landing(args[1]) if verb == "put" else super().landing(verb, args)

    # Accesses

    def _reach(self, rank: int, aim: Aim) -> Region:
        """Return a place in mapped memory, once our requests to its rank have been served."""
        self._finish([rank], True)
        return over(self.mapped[rank], *aim)

    def _put(self, rank: int, aim: Aim, data: Data) -> Reply | None:
        if rank not in self.mapped:
            return self._issue(rank, "put", aim, data=data)
        self._reach(rank, aim).unpack(data)
        self.engine.polls.note_access()
        return None

    def _get(self, rank: int, aim: Aim, into: Region) -> Reply | None:
        if rank not in self.mapped:
            return self._issue(rank, "get", aim, into=into)
        self.sync()  # the program may be polling for another rank's write
        into.unpack(data := self._reach(rank, aim).pack())
        self.note_fetched(data)
        return None

    def _combine(
        self, rank: int, aim: Aim, op: Reduction, data: Data, into: Region | None
    ) -> Reply | None:
        return self._issue(rank, "combine", aim, op.code, into is not None, data=data, into=into)

    def _swap(self, rank: int, aim: Aim, data: Data, expected: bytes, into: Region) -> Reply | None:
        return self._issue(rank, "swap", aim, expected, data=data, into=into)

    def _issue(
        self,
        rank: int,
        verb: str,
        aim: Aim,
        *args: Any,
        data: Data = b"",
        into: Region | None = None,
    ) -> Reply | None:
        """Send an access. Return its reply, unless the caller's buffers are free already."""
        place, reply = (aim[0], aim[1], describe(aim[2])), None
        if into is None or into.nbytes > INLINE:  # other data is looked at when it comes
            self.engine.polls.note_access()
        if rank == self.rank:
            self.sync()
        elif data:
            self._await_long_gets([rank])
        with self.engine.lock:
            if into is not None:
                reply = self.ask(rank, verb, place, *args, data=data, into=into)
            elif self.is_dynamic or len(data) > INLINE:
                reply = self.ask(rank, verb, place, *args, data=data)
            else:
                self.tell(rank, verb, 0, place, *args, data=data)
            traffic = None
            if rank != self.rank and not self.is_dynamic:
                traffic = self._traffic.get(rank) or self._traffic.setdefault(rank, _Traffic())
                traffic.count += 1
                traffic.reply, traffic.unanswered = reply or traffic.reply, reply is None
                if verb == "get" and aim[1] * aim[2].layout.size > INLINE:
                    traffic.long_get = reply
        if traffic is None:
            if reply is not None:
                self.wait([reply])  # only the target knows what is attached
        elif traffic.count - traffic.confirmed >= BACKLOG:
            self._finish([rank], True)
        return reply

    def _await_long_gets(self, ranks: Iterable[int]) -> None:
        for rank in ranks:
            if (traffic := self._traffic.get(rank)) and (long_get := traffic.long_get):
                self.wait([long_get])

    def _finish(self, ranks: Sequence[int] | None, remotely: bool) -> bool:
        known = {rank: self._traffic.get(rank) for rank in ranks or list(self._traffic)}
        busy = {rank: each for rank, each in known.items() if each and each.count > each.confirmed}
        if not busy:
            return False
        with self.engine.lock:
            for rank, traffic in busy.items():
                if remotely and traffic.unanswered:
                    traffic.reply, traffic.unanswered = self.ask(rank, "flush"), False
            replies = [each.reply for each in busy.values() if each.reply is not None]
            counts = [(each, each.count) for each in busy.values() if not each.unanswered]
        self.wait(replies)
        for traffic, count in counts:
            traffic.confirmed = count
        return True

    # Signals. The reply to a Complete, as to an Unlock, confirms every access before it.

    def _expect(self, rank: int, kind: int) -> None:
        self._expected[rank, kind] += 1

    def _has_signalled(self, rank: int, kind: int) -> bool:
        return self._signals[rank, kind] >= self._expected[rank, kind]

    def _on_signal(self, rank: int, data: Data, ticket: int, kind: int) -> None:
        self._signals[rank, kind] += 1
        self.answer(rank, ticket)

    def _signal(self, ranks: Sequence[int], kind: int) -> None:
        replies = []
        if kind != POST:
            self._await_long_gets(ranks)
        with self.engine.lock:
            for rank in ranks:
                if kind == POST:
                    self.tell(rank, "signal", 0, kind)
                else:
                    self._traffic.pop(rank, None)
                    replies.append(self.ask(rank, "signal", kind))
        self.wait(replies)

    # Locks

    def _acquire(self, rank: int, exclusive: bool) -> None:
        if rank == self.rank:
            self.sync()  # a loop on our own lock must let the others into the queue
        with self.engine.lock:
            claim = self._locks.claim(rank, exclusive)
        self.wait([claim])

    def _release(self, claimed: dict[int, bool], waits: bool) -> None:
        try:
            if waits:
                self._await_long_gets(claimed)
        finally:
            replies = []
            with self.engine.lock:
                for rank, real in claimed.items():
                    self._traffic.pop(rank, None)
                    replies.append(self._locks.release(rank) if real else self.ask(rank, "flush"))
        if waits:
            self.wait(replies)
            if passed := [reply for reply in replies if reply.value]:
                with self.engine.lock:
                    for reply in passed:
                        self._locks.pass_on(reply)
