"""When a rank may access a window, and when its accesses are complete."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any

from .._base import constants as c
from .._base.arguments import integer
from .._base.errors import MPIError
from .._collectives import plans
from .._collectives.internal import exchange
from .._core.codes import BLOCKING
from .._engine.context import Context
from .._engine.operations import AllOf, Operation
from .._engine.peers import Peer
from .._engine.signature import WIN_FREE
from .channel import Condition, Data, RequestChannel

#: After this many flushes of its own rank in a row, a program is taken to wait for the others.
_SPINNING = 1000
_ASSERTIONS = c.MODE_NOCHECK | c.MODE_NOSTORE | c.MODE_NOPUT | c.MODE_NOPRECEDE | c.MODE_NOSUCCEED

#: The kinds of signal.
POST, COMPLETE = range(2)
#: The places of the flags.
_IS_FENCED, _IS_LOCKED_ALL, _IS_STARTED, _IS_POSTED, _FLAGS = range(5)
#: A target's mode. It is UNCHECKED after a `Lock` with MODE_NOCHECK. It has LAPSED if it was locked
#: before a reset: then the program may unlock it, or never.
_NO_EPOCH, _CLAIMED, _STARTED, _UNCHECKED, _LOCKED, _LAPSED = range(6)


class _AnyAccess(Operation):
    """What a program that polls a window waits for: any other rank may store to it."""

    def __init__(self, others: Sequence[Peer]) -> None:
        self._others = others

    def needs(self) -> list[Sequence[Peer]]:
        return [self._others]


class Epochs(RequestChannel, ABC):
    """The three ways to synchronize: fences, post and start, and locks."""

    def __init__(self, parent: Context, context_id: int) -> None:
        super().__init__(parent, context_id, "window")
        #: The flags, each target's mode, and whether we are exposed to each origin. The compiled
        #: core works on the same bytes.
        self.state = memoryview(bytearray(_FLAGS + 2 * self.size))
        self._flags = self.state[:_FLAGS]
        self._modes = self.state[_FLAGS : _FLAGS + self.size]
        self._exposed = self.state[_FLAGS + self.size :]
        self._idle_flushes = 0
        self._any_access = _AnyAccess(self.members[: self.rank] + self.members[self.rank + 1 :])

    def start_over(self) -> None:
        super().start_over()
        self._flags[_IS_STARTED] = self._flags[_IS_POSTED] = False
        self._exposed[:] = bytes(self.size)
        self._modes[:] = bytes(_LAPSED if mode >= _UNCHECKED else 0 for mode in self._modes)

    def _drop_lapsed(self, ranks: Iterable[int]) -> None:
        for rank in range(self.size) if self._flags[_IS_LOCKED_ALL] else ranks:
            if self._modes[rank] == _LAPSED:
                self._modes[rank] = _NO_EPOCH
                self._flags[_IS_LOCKED_ALL] = False

    def check_rank(self, rank: int) -> None:
        """Raise unless the window has such a rank."""
        if not 0 <= rank < self.size:
            raise self.refuse(c.ERR_RANK, f"rank {rank} is not among the window's {self.size}")

    def check_alive(self, ranks: Iterable[int]) -> None:
        """Raise if one of these ranks is known to have died, or MPI can't be used."""
        if self.engine.exits.known or self.engine.progress.closed:
            for rank in ranks:
                self.context.check_usable(self.members[rank].number)

    def _check(self, assertion: int, obstacle: str) -> None:
        if assertion & ~_ASSERTIONS:
            raise self.refuse(c.ERR_ASSERT, f"{assertion} is not a combination of MODE_NO* flags")
        if obstacle:
            raise self.refuse(c.ERR_RMA_SYNC, obstacle)

    def _open_access(self) -> str:
        if self._flags[_IS_STARTED]:
            return "call Complete first"
        if any(self._modes):
            self._drop_lapsed(range(self.size))
        if any(self._modes):
            return f"call {'Unlock_all' if self._flags[_IS_LOCKED_ALL] else 'Unlock'} first"
        return ""

    def _open_exposure(self) -> str:
        return "call Wait first, to end the epoch of Post" if self._flags[_IS_POSTED] else ""

    def admit(self, rank: int) -> None:
        """Return when `rank` may be accessed."""
        self._idle_flushes = 0
        self.check_alive([rank])
        if self._flags[_IS_FENCED] or self._modes[rank] >= _UNCHECKED:
            return
        if self._modes[rank] != _STARTED:
            detail = f"no epoch is open for rank {rank}; call Fence, Start or Lock first"
            raise self.refuse(c.ERR_RMA_SYNC, detail)
        self._await_signals(self._missing(POST, [rank]))

    # Fences

    def fence(self, assertion: Any) -> None:
        """Complete every rank's accesses, and open an epoch for all targets."""
        self._check(assertion := integer(assertion), self._open_access() or self._open_exposure())
        self._finish(None, True)
        self._meet()
        self.take_in()
        self._flags[_IS_FENCED] = not assertion & c.MODE_NOSUCCEED

    def quiesce(self) -> None:
        """Return when no rank will access the window again."""
        self._check(0, self._open_access() or self._open_exposure())
        self._finish(None, True)
        exchange(self.context, WIN_FREE, b"")
        self.take_in()

    # Post, start, complete and wait

    def _ranks_of(self, members: Sequence[Hashable]) -> list[int]:
        ranks: dict[Any, int] = self.context.rank_of
        if not all(member in ranks for member in members):
            raise self.refuse(c.ERR_GROUP, "the group has a process that is not in the window")
        return [ranks[member] for member in members]

    def _missing(self, kind: int, ranks: Iterable[int]) -> list[Condition]:
        late = [rank for rank in ranks if not self._has_signalled(rank, kind)]
        return [Condition(self, rank, partial(self._has_signalled, rank, kind)) for rank in late]

    def expose(self, members: Sequence[Hashable], assertion: Any) -> None:
        """Expose this rank's memory to a group."""
        self._check(integer(assertion), self._open_exposure())
        ranks = self._ranks_of(members)
        for rank in ranks:
            self._exposed[rank] = True
            self._expect(rank, COMPLETE)
        self._flags[_IS_POSTED] = True
        self._signal(ranks, POST)

    def start(self, members: Sequence[Hashable], assertion: Any) -> None:
        """Open an epoch for a group. The first access to each target waits for its Post."""
        self._check(integer(assertion), self._open_access())
        for rank in self._ranks_of(members):
            self._modes[rank] = _STARTED
            self._expect(rank, POST)
        self._flags[_IS_STARTED], self._flags[_IS_FENCED] = True, False

    def complete(self) -> None:
        """End the epoch of `start`."""
        if not self._flags[_IS_STARTED]:
            raise self.refuse(c.ERR_RMA_SYNC, "Complete needs an epoch that Start has opened")
        ranks = [rank for rank, mode in enumerate(self._modes) if mode]
        self._await_signals(self._missing(POST, ranks))
        self._modes[:], self._flags[_IS_STARTED] = bytes(self.size), False
        self._signal(ranks, COMPLETE)

    def end_exposure(self, blocking: bool) -> bool:
        """End the epoch of `expose` if every origin has completed. Return whether they have."""
        if not self._flags[_IS_POSTED]:
            raise self.refuse(c.ERR_RMA_SYNC, "this call needs an epoch that Post has opened")
        missing = self._missing(COMPLETE, [rank for rank, on in enumerate(self._exposed) if on])
        if not (blocking or self.engine.waiter.test(AllOf(missing))):
            self.wait([awaited for awaited in missing if awaited.error is not None])
            return False
        self._await_signals(missing)
        self.take_in()
        self._exposed[:], self._flags[_IS_POSTED] = bytes(self.size), False
        return True

    # Locks

    def lock(self, rank: Any, lock_type: Any, assertion: Any) -> None:
        """Take a rank's lock."""
        rank, lock_type, assertion = integer(rank), integer(lock_type), integer(assertion)
        if lock_type not in (c.LOCK_EXCLUSIVE, c.LOCK_SHARED):
            raise self.refuse(c.ERR_LOCKTYPE, f"{lock_type} is not LOCK_EXCLUSIVE or LOCK_SHARED")
        if rank != c.PROC_NULL:
            self.check_rank(rank)
            self._drop_lapsed([rank])
            clashes = self._modes[rank] or self._flags[_IS_STARTED]
            self._check(assertion, self._open_access() if clashes else "")
            self._lock(rank, lock_type == c.LOCK_EXCLUSIVE, assertion)

    def lock_all(self, assertion: Any) -> None:
        """Take every rank's lock, shared."""
        self._check(assertion := integer(assertion), self._open_access())
        try:
            # In order: two ranks that asked for all at once could each be queued behind a
            # third that waits for the other.
            for rank in range(self.size):
                self._lock(rank, False, assertion)
        except BaseException:
            self._unlock([rank for rank, mode in enumerate(self._modes) if mode], waits=False)
            raise
        self._flags[_IS_LOCKED_ALL] = True

    def _lock(self, rank: int, exclusive: bool, assertion: int) -> None:
        self._flags[_IS_FENCED] = False
        if assertion & c.MODE_NOCHECK:
            self._modes[rank] = _UNCHECKED
            return
        try:
            self._modes[rank] = _CLAIMED
            self._acquire(rank, exclusive)
            self._modes[rank] = _LOCKED
        except BaseException:
            self._unlock([rank], waits=False)
            raise

    def unlock(self, rank: Any) -> None:
        """Complete the accesses to a rank, and give back its lock."""
        if (rank := integer(rank)) != c.PROC_NULL:
            self.check_rank(rank)
            if self._flags[_IS_LOCKED_ALL] or self._modes[rank] < _UNCHECKED:
                raise self.refuse(c.ERR_RMA_SYNC, f"rank {rank} was not locked with Lock")
            self._unlock([rank], waits=True)
            self.note_poll()

    def unlock_all(self) -> None:
        """Complete all accesses, and give back every lock."""
        if not self._flags[_IS_LOCKED_ALL]:
            raise self.refuse(c.ERR_RMA_SYNC, "Unlock_all needs an epoch that Lock_all has opened")
        self._flags[_IS_LOCKED_ALL] = False
        self._unlock(range(self.size), waits=True)
        self.note_poll()

    def _unlock(self, ranks: Sequence[int], waits: bool) -> None:
        claimed = {rank: self._modes[rank] in (_CLAIMED, _LOCKED) for rank in ranks}
        try:
            self._release(claimed, waits)
        finally:
            for rank in ranks:
                self._modes[rank] = _NO_EPOCH

    def _check_passive(self) -> None:
        if max(self._modes) < _UNCHECKED:
            raise self.refuse(c.ERR_RMA_SYNC, "a flush needs an epoch of Lock or Lock_all")

    def flush(self, rank: Any, remotely: bool) -> None:
        """Complete the accesses to one rank, within a passive epoch."""
        rank = integer(rank)
        self._check_passive()
        if rank == c.PROC_NULL:
            return
        self.check_rank(rank)
        if self._finish([rank], remotely):
            self.note_poll()
        else:
            self.sync()
            if rank == self.rank and self._flags[_IS_LOCKED_ALL]:
                self._idle_flushes += 1
                if self._idle_flushes >= _SPINNING:
                    self.check_alive(range(self.size))  # any may be the one that was to write

    def flush_all(self, remotely: bool) -> None:
        """Complete the accesses to all ranks, within a passive epoch."""
        self._check_passive()
        if self._finish(None, remotely):
            self.note_poll()
        else:
            self.sync()

    def sync(self) -> None:
        """Apply the accesses that have arrived."""
        self.engine.progress.poll()
        self.note_poll()

    def note_poll(self) -> None:
        """Count a call that a program may repeat until another rank has stored something."""
        try:
            self.engine.waiter.note_poll(self._any_access)
        except MPIError as error:
            raise self.raising(error) from None

    def note_message(self) -> None:
        self.engine.polls.window_messages += 1

    def note_fetched(self, data: Data) -> None:
        self.engine.polls.note_access(data)

    # What differs between served windows and those in shared memory

    def take_in(self) -> None:
        """Make the stores that origins have left to this rank."""

    def _meet(self) -> None:
        self.context.core.collective(plans.fence, None, None, None, 0, BLOCKING)

    def _await_signals(self, missing: Sequence[Condition]) -> None:
        self.wait(missing)

    @abstractmethod
    def _finish(self, ranks: Sequence[int] | None, remotely: bool) -> bool:
        """Wait until the accesses so far are done with our buffers, or at their targets too.

        None stands for all ranks. Return whether there were any.
        """

    @abstractmethod
    def _expect(self, rank: int, kind: int) -> None:
        """Expect one more signal from a rank."""

    @abstractmethod
    def _has_signalled(self, rank: int, kind: int) -> bool:
        """Return whether a rank has sent all the signals that are expected of it."""

    @abstractmethod
    def _signal(self, ranks: Sequence[int], kind: int) -> None:
        """Signal some ranks; for COMPLETE, after completing the accesses to them."""

    @abstractmethod
    def _acquire(self, rank: int, exclusive: bool) -> None:
        """Claim a lock, and wait for it. If this raises, the caller releases the claim."""

    @abstractmethod
    def _release(self, claimed: dict[int, bool], waits: bool) -> None:
        """End the passive epochs of some ranks, and our claims on those for which we made one.

        If it `waits`, complete the accesses to them.
        """
