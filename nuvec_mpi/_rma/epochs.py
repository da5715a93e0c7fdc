"""When a rank may access a window, and when its accesses are complete."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from os import sched_yield
from typing import Any

from .._base import constants as c
from .._collectives.star import exchange_now
from .._data.region import Region
from .._engine.context import Context
from .._engine.signature import FENCE, WIN_FREE
from .._protocol.operations import AllOf
from .channel import INLINE, Awaited, Data, Reply, RequestChannel
from .locks import Locks
from .target import Target

#: After this many accesses that a target has not confirmed, the origin waits for it.
BACKLOG = 2048
#: After this many flushes of its own rank in a row, a program is taken to wait for the others.
_SPINNING = 1000
_ASSERTIONS = c.MODE_NOCHECK | c.MODE_NOSTORE | c.MODE_NOPUT | c.MODE_NOPRECEDE | c.MODE_NOSUCCEED


class _Signals:
    """The calls of one kind that other ranks have made, and this one has yet to pair up."""

    def __init__(self, channel: RequestChannel, verb: str) -> None:
        self._channel = channel
        self._early: Counter[int] = Counter()
        self._awaited: dict[int, Awaited] = {}
        channel.handlers[verb] = self._on_signal

    def expect(self, rank: int) -> Awaited:
        """Return the next call of a rank."""
        awaited = Awaited(self._channel, rank)
        with self._channel.engine.lock:
            if self._early[rank]:
                self._early[rank] -= 1
                awaited.finish()
            else:
                self._awaited[rank] = awaited
        return awaited

    def clear(self) -> None:
        """Forget every call, as all ranks do together."""
        self._early.clear()
        self._awaited.clear()

    def _on_signal(self, rank: int, data: Data, ticket: int = 0) -> None:
        if rank in self._awaited:
            self._awaited.pop(rank).finish()
        else:
            self._early[rank] += 1
        self._channel.answer(rank, ticket)


class _Traffic:
    """This rank's unconfirmed accesses to one target, which serves and answers them in order."""

    def __init__(self) -> None:
        self.count = 0
        #: The latest access that has a reply, and whether one without has come since.
        self.reply: Reply | None = None
        self.unanswered = False
        #: The target may read its memory for a reply after it has served later requests.
        self.long_fetch = False


class Epochs(Target):
    """The three ways to synchronize: fences, post and start, and locks."""

    def __init__(self, parent: Context, context_id: int, flavor: int) -> None:
        super().__init__(parent, context_id, flavor)
        self._locks = Locks(self)
        self._posts, self._completions = _Signals(self, "post"), _Signals(self, "complete")
        self._traffic: dict[int, _Traffic] = {}
        self._fenced = False
        #: The targets of a passive epoch, and whether their locks were really taken.
        self._locked: dict[int, bool] = {}
        self._locked_all = False
        #: Those of them from before `start_over`. The program may unlock them, or never.
        self._lapsed: set[int] = set()
        #: Each target's Post, after Start; and each origin's Complete, after Post.
        self._started: dict[int, Awaited] | None = None
        self._posted: list[Awaited] | None = None
        self._idle_flushes = 0

    def start_over(self) -> None:
        super().start_over()
        self._locks.clear()
        self._posts.clear()
        self._completions.clear()
        self._traffic.clear()
        self._started = self._posted = None
        self._locked, self._lapsed = dict.fromkeys(self._locked, False), set(self._locked)

    def _drop_lapsed(self, ranks: Iterable[int]) -> None:
        for rank in self._lapsed.intersection(self._lapsed if self._locked_all else ranks):
            self._lapsed.remove(rank)
            del self._locked[rank]
        self._locked_all &= bool(self._locked)

    def check_rank(self, rank: int) -> None:
        """Raise unless the window has such a rank."""
        if not 0 <= rank < self.size:
            raise self.refuse(c.ERR_RANK, f"rank {rank} is not among the window's {self.size}")

    def _check(self, assertion: int, obstacle: str) -> None:
        if assertion & ~_ASSERTIONS:
            raise self.refuse(c.ERR_ASSERT, f"{assertion} is not a combination of MODE_NO* flags")
        if obstacle:
            raise self.refuse(c.ERR_RMA_SYNC, obstacle)

    def _open_access(self) -> str:
        if self._lapsed:
            self._drop_lapsed(self._lapsed)
        if self._locked:
            return f"call {'Unlock_all' if self._locked_all else 'Unlock'} first"
        return "" if self._started is None else "call Complete first"

    def _open_exposure(self) -> str:
        return "" if self._posted is None else "call Wait first, to end the epoch of Post"

    # Accesses

    def admit(self, rank: int) -> None:
        """Return when `rank` may be accessed."""
        self._idle_flushes = 0
        if self.engine.fates.known:
            self.engine.fates.check_send(self.context, self.members[rank])
        if self._fenced or rank in self._locked:
            return
        if self._started is None or rank not in self._started:
            detail = f"no epoch is open for rank {rank}; call Fence, Start or Lock first"
            raise self.refuse(c.ERR_RMA_SYNC, detail)
        self.wait([self._started[rank]])

    def issue(
        self, rank: int, verb: str, *args: Any, data: Data = b"", into: Region | None = None
    ) -> Reply | None:
        """Send an access. Return its reply, unless the caller's buffers are free already."""
        dynamic = self.flavor == c.WIN_FLAVOR_DYNAMIC
        reply = None
        with self.engine.lock:
            if into is not None:
                reply = self.ask(rank, verb, *args, data=data, into=into)
            elif dynamic or len(data) > INLINE:
                reply = self.ask(rank, verb, *args, data=data)
            else:
                self.tell(rank, verb, 0, *args, data=data)
            traffic = None
            if rank != self.rank and not dynamic:
                traffic = self._traffic.get(rank) or self._traffic.setdefault(rank, _Traffic())
                traffic.count += 1
                traffic.reply, traffic.unanswered = reply or traffic.reply, reply is None
                traffic.long_fetch |= into is not None and into.nbytes > INLINE
        if traffic is None:
            if reply is not None:
                self.wait([reply])  # only the target knows what is attached
        elif traffic.count >= BACKLOG:
            self._finish([rank])
        return reply

    def _finish(self, ranks: Iterable[int], remotely: bool = True) -> None:
        """Wait until the accesses so far are done with our buffers, or at their targets too."""
        replies, counts = [], []
        with self.engine.lock:
            for rank in list(ranks):
                if traffic := self._traffic.get(rank):
                    if remotely and traffic.unanswered:
                        traffic.reply, traffic.unanswered = self.ask(rank, "flush"), False
                    if traffic.reply is not None:
                        replies.append(traffic.reply)
                    if not traffic.unanswered:
                        counts.append((rank, traffic, traffic.count))
        self.wait(replies)
        with self.engine.lock:
            for rank, traffic, count in counts:
                if self._traffic.get(rank) is traffic and traffic.count == count:
                    del self._traffic[rank]

    def _hand_back(self, ranks: Iterable[int]) -> None:
        """Prepare for a request whose reply will confirm every access to `ranks`."""
        traffic = {rank: self._traffic[rank] for rank in ranks if rank in self._traffic}
        self._finish([rank for rank in traffic if traffic[rank].long_fetch], remotely=False)
        for rank in traffic:
            self._traffic.pop(rank, None)

    # Fences

    def fence(self, assertion: int) -> None:
        """Complete every rank's accesses, and open an epoch for all targets."""
        self._check(assertion, self._open_access() or self._open_exposure())
        self._finish(self._traffic)
        exchange_now(self.context, FENCE, b"")
        self._fenced = not assertion & c.MODE_NOSUCCEED

    def quiesce(self) -> None:
        """Return when no rank will access the window again."""
        self._check(0, self._open_access() or self._open_exposure())
        self._finish(self._traffic)
        exchange_now(self.context, WIN_FREE, b"")

    # Post, start, complete and wait

    def _ranks_of(self, members: Sequence[Hashable]) -> list[int]:
        ranks: dict[Any, int] = self.context.rank_of
        if not all(member in ranks for member in members):
            raise self.refuse(c.ERR_GROUP, "the group has a process that is not in the window")
        return [ranks[member] for member in members]

    def expose(self, members: Sequence[Hashable], assertion: int) -> None:
        """Expose this rank's memory to a group."""
        self._check(assertion, self._open_exposure())
        ranks = self._ranks_of(members)
        self._posted = [self._completions.expect(rank) for rank in ranks]
        with self.engine.lock:
            for rank in ranks:
                self.tell(rank, "post")

    def start(self, members: Sequence[Hashable], assertion: int) -> None:
        """Open an epoch for a group. The first access to each target waits for its Post."""
        self._check(assertion, self._open_access())
        self._started = {rank: self._posts.expect(rank) for rank in self._ranks_of(members)}
        self._fenced = False

    def complete(self) -> None:
        """End the epoch of `start`."""
        started = self._started
        if started is None:
            raise self.refuse(c.ERR_RMA_SYNC, "Complete needs an epoch that Start has opened")
        self.wait(list(started.values()))
        self._hand_back(started)
        self._started = None
        with self.engine.lock:
            replies = [self.ask(rank, "complete") for rank in started]
        self.wait(replies)

    def end_exposure(self, blocking: bool) -> bool:
        """End the epoch of `expose` if every origin has completed. Return whether they have."""
        posted = self._posted
        if posted is None:
            raise self.refuse(c.ERR_RMA_SYNC, "this call needs an epoch that Post has opened")
        if not (blocking or self.engine.test(AllOf(posted))):
            failed = [awaited for awaited in posted if awaited.error is not None]
            self.wait(failed)
            return False
        self.wait(posted)
        self._posted = None
        return True

    # Locks

    def lock(self, rank: int, lock_type: int, assertion: int) -> None:
        """Take a rank's lock."""
        if lock_type not in (c.LOCK_EXCLUSIVE, c.LOCK_SHARED):
            raise self.refuse(c.ERR_LOCKTYPE, f"{lock_type} is not LOCK_EXCLUSIVE or LOCK_SHARED")
        if rank != c.PROC_NULL:
            self.check_rank(rank)
            if self._lapsed:
                self._drop_lapsed([rank])
            clashes = rank in self._locked or self._started is not None
            self._check(assertion, self._open_access() if clashes else "")
            self._acquire(rank, lock_type == c.LOCK_EXCLUSIVE, assertion)

    def lock_all(self, assertion: int) -> None:
        """Take every rank's lock, shared."""
        self._check(assertion, self._open_access())
        try:
            # In order: two ranks that asked for all at once could each be queued behind a
            # third that waits for the other.
            for rank in range(self.size):
                self._acquire(rank, False, assertion)
        except BaseException:
            self._let_go(list(self._locked))
            raise
        self._locked_all = True

    def _acquire(self, rank: int, exclusive: bool, assertion: int) -> None:
        real = not assertion & c.MODE_NOCHECK
        self._fenced = False
        if real:
            if rank == self.rank:
                self._poll()  # a loop on our own lock must let the others into the queue
            with self.engine.lock:
                claim = self._locks.claim(rank, exclusive)
            try:
                self.wait([claim])
            except BaseException:
                with self.engine.lock:
                    self._locks.release(rank)
                raise
        self._locked[rank] = real

    def unlock(self, rank: int) -> None:
        """Complete the accesses to a rank, and give back its lock."""
        if rank != c.PROC_NULL:
            self.check_rank(rank)
            if self._locked_all or rank not in self._locked:
                raise self.refuse(c.ERR_RMA_SYNC, f"rank {rank} was not locked with Lock")
            self._release([rank])

    def unlock_all(self) -> None:
        """Complete all accesses, and give back every lock."""
        if not self._locked_all:
            raise self.refuse(c.ERR_RMA_SYNC, "Unlock_all needs an epoch that Lock_all has opened")
        self._locked_all = False
        self._release(range(self.size))

    def _release(self, ranks: Sequence[int]) -> None:
        try:
            self._hand_back(ranks)
        finally:
            replies = self._let_go(ranks)
        self.wait(replies)
        with self.engine.lock:
            for reply in replies:
                self._locks.pass_on(reply)

    def _let_go(self, ranks: Sequence[int]) -> list[Reply]:
        with self.engine.lock:
            self._lapsed.difference_update(ranks)
            return [
                self._locks.release(rank) if self._locked.pop(rank) else self.ask(rank, "flush")
                for rank in ranks
            ]

    def flush(self, rank: int | None, remotely: bool) -> None:
        """Complete the accesses to one rank, or to all, within a passive epoch."""
        if not self._locked:
            raise self.refuse(c.ERR_RMA_SYNC, "a flush needs an epoch of Lock or Lock_all")
        if rank == c.PROC_NULL:
            return
        if rank is not None:
            self.check_rank(rank)
        if rank in self._traffic or (rank is None and self._traffic):
            self._finish(self._traffic if rank is None else [rank], remotely)
            return
        self._poll()
        if rank == self.rank and self._locked_all:
            self._idle_flushes += 1
            if self._idle_flushes >= _SPINNING and self.engine.fates.known:
                for peer in self.members:  # any of them may be the one that was to write
                    self.engine.fates.check_send(self.context, peer)

    def sync(self) -> None:
        """Apply the accesses that have arrived."""
        self.engine.calls += 1
        self.engine.sweep(thorough=False)

    def _poll(self) -> None:
        if self.size > 1:
            self.engine.calls += 1
            if not self.engine.sweep(thorough=False):
                sched_yield()  # the rank that we poll for may need this core
