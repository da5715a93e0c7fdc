"""A window on one host, whose origins reach the target's memory and lock by themselves.

The compiled core makes the usual calls. This makes the others from the core's steps, and takes over
each wait that lasts. A rank that waits here sleeps, so it has itself counted as a sleeper, and
whoever lets it go on then wakes it with a message.
"""

from __future__ import annotations

import errno
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, cast

from .._base.constants import ERR_NO_MEM, ERR_OTHER, ERR_RMA_ATTACH, ERR_RMA_RANGE
from .._base.errors import MPIError
from .._collectives import plans
from .._core import active
from .._data import packing
from .._data.reduce import Reduction
from .._data.region import Region, allocate
from .._engine.context import Context
from .._engine.peers import Peer
from .channel import Awaited, Condition, Data
from .epochs import COMPLETE
from .locks import Claim
from .window import NO_MEMORY, REPLACE, Aim, Part, Window, not_attached

if TYPE_CHECKING:
    from .._core.interface import WindowCalls

#: The bits of a claim, as in `_core/c/window.h`.
_EXCLUSIVE, _TICKETED, _HELD = 2, 4, 8
#: Success, and what the core says of attached memory.
_ANSWERS = (0, errno.ERANGE, errno.EEXIST, errno.ENOENT, errno.ENOSPC)


def _is_ahead(theirs: int, mine: int) -> bool:
    if not (theirs and (theirs | mine) & _EXCLUSIVE):
        return False
    return not theirs & _TICKETED or (theirs - mine) % 2**64 >= 2**63


class _DirectClaim(Claim, Condition):
    """A claim that has to wait."""

    def __init__(self, window: DirectWindow, core: active.Window, rank: int) -> None:
        super().__init__(window, rank, self._is_granted)
        self._window, self._core, self._rank = window, core, rank
        self.needs()

    def _pass_over_ended(self) -> None:
        """End the claims of ranks that have ended in the queue. A holder's lock stays taken."""
        if ended := self.context.engine.exits.known:
            for claimant, claim in enumerate(self._core.claims(self._rank)):
                if claim and not claim & _HELD and self._window.members[claimant] in ended:
                    self._core.release(self._rank, claimant)

    def _is_granted(self) -> bool:
        self._pass_over_ended()
        return self._core.is_granted(self._rank)

    def needs(self) -> list[Sequence[Peer]]:
        self._pass_over_ended()
        claims, me = self._core.claims(self._rank), self._window.rank
        others = [(rank, claim) for rank, claim in enumerate(claims) if rank != me]
        ahead = [rank for rank, claim in others if _is_ahead(claim, claims[me])]
        if not ahead:
            return []
        holders = [rank for rank, claim in others if claim & _HELD] or ahead
        self.holders = [self._window.members[rank] for rank in holders]
        return [(holder,) for holder in self.holders]


def _runs_of(aim: Aim) -> bytes:
    """Return the bytes of an access as the core's `apply` takes them."""
    offset, count, layout = aim[0], aim[1], aim[2].layout
    if layout.contiguous:
        return struct.pack("=qq", offset, count * layout.size)
    import numpy as np  # here, to keep start-up short

    starts, lengths = packing.runs(layout, count)
    return np.stack([starts + offset, lengths], axis=1).astype(np.int64).tobytes()


def _size_of(aim: Aim) -> int:
    return aim[1] * aim[2].layout.size


class DirectWindow(Window):
    """Its accesses are done when they return, but for the stores that wait in an inbox."""

    def __init__(
        self,
        parent: Context,
        context_id: int,
        parts: Sequence[Part],
        mapped: dict[int, memoryview],
        block: memoryview,
        places: Sequence[tuple[int, int]],
    ) -> None:
        """Each rank's place is a pid and an address, or 0 and an offset into the block."""
        super().__init__(parent, context_id, parts, mapped)
        self._is_mapped = not places[0][0]
        self._attached: dict[int, memoryview] = {}
        described = tuple(
            (*place, part.size, 0 if part.swapped else part.unit)
            for place, part in zip(places, parts, strict=True)
        )
        context = self.context
        self._core = active.Window(
            context.core, self, plans.fence, context.rank_of, self.state, block, self.memory,
            described, self.is_dynamic,
        )  # fmt: skip
        self.calls = cast("WindowCalls", self._core)
        self.handlers["wake"] = lambda rank, data: None
        self.listen(range(self.size), outlast=True)

    def start_over(self) -> None:
        super().start_over()
        self._core.reset()
        self._core.empty_inbox()

    def free(self) -> None:
        super().free()
        del self.calls, self._core
        self._attached.clear()

    def _attach(self, address: int, memory: memoryview) -> bool:
        code = self._perform(self.rank, partial(self._core.attach, address, len(memory)))
        if code == errno.ENOSPC:
            detail = (
                f"a window takes no more than {len(self._attached):,} pieces of a rank's memory"
            )
            raise self.refuse(ERR_RMA_ATTACH, detail)
        if not code:
            self._attached[address] = memory
        return not code

    def _detach(self, address: int) -> bool:
        self._perform(self.rank, partial(self._core.attach, address, 0))
        return self._attached.pop(address, None) is not None

    # Sleeping and waking

    @contextmanager
    def _sleeping(self, rank: int, for_lock: bool) -> Iterator[None]:
        self._core.add_sleepers(rank, for_lock, 1)
        try:
            yield
        finally:
            self._core.add_sleepers(rank, for_lock, -1)

    def wake(self, *ranks: int) -> None:
        """Have some ranks look again at what they wait for."""
        with self.engine.lock:
            for rank in ranks:
                if not (
                    self.members[rank] in self.engine.exits.known or self.engine.progress.closed
                ):
                    self.tell(rank, "wake")
        self.engine.progress.dispatch()  # a rank may have to be dialled

    def wake_claimants(self, rank: int) -> None:
        """Wake the ranks whose turn at a lock has come."""
        ended, claims = self.engine.exits.known, self._core.claims(rank)
        living = {
            claimant: claim
            for claimant, claim in enumerate(claims)
            if claim & _HELD or (claim and self.members[claimant] not in ended)
        }
        due = [
            claimant
            for claimant, claim in living.items()
            if claim & _TICKETED and not claim & _HELD
            if not any(_is_ahead(other, claim) for other in living.values())
        ]
        if due:
            self.wake(*due)

    # Accesses

    def _perform(self, rank: int, step: Callable[[], int]) -> int:
        """Take a step that may need a rank's mutex. Return its errno if that is for the caller."""
        if self.engine.progress.closed:  # a forked child must not act for its parent
            self.context.check_usable()
        peer = self.members[rank]
        may_be_gone = not self._is_mapped and peer in self.engine.exits.known and peer.link is None
        while (code := errno.ESRCH if may_be_gone else step()) == errno.EBUSY:
            self._await_mutex(rank)
        if code == errno.ESRCH:
            self.wait([Awaited(self, rank)])  # this fails, once we know how the rank has ended
        elif code not in _ANSWERS:
            detail = f"cannot access the memory of rank {rank}: {os.strerror(code)}"
            raise self.refuse(ERR_NO_MEM if code == errno.ENOMEM else ERR_OTHER, detail)
        return code

    def _await_mutex(self, rank: int) -> None:
        """Wait for a rank that is amid a long access, or was stopped there; or has died there."""
        holder = self._core.mutex_holder(rank, -1)
        if not 0 <= holder < self.size or holder == self.rank:
            return

        def is_given_up() -> bool:
            dead = holder if self.engine.exits.dead([self.members[holder]]) else -1
            return self._core.mutex_holder(rank, dead) != holder

        given_up = Condition(self, holder, is_given_up)
        try:
            self.engine.waiter.wait(given_up, final=True, also=lambda: None)  # nobody wakes us
        except MPIError as error:
            raise self.raising(error) from None
        self.wait([given_up])

    def _apply(
        self,
        rank: int,
        aim: Aim,
        atomic: bool,
        source: Data = b"",
        result: memoryview = NO_MEMORY,
        op: int = REPLACE,
        expected: Data = b"",
    ) -> None:
        if abs(aim[0]) < 2**62:
            how = (rank, _runs_of(aim), op, aim[2].scalar, atomic)
            if not self._perform(rank, partial(self._core.apply, *how, source, expected, result)):
                return
        raise self.refuse(ERR_RMA_RANGE, not_attached(rank, aim))

    def _put(self, rank: int, aim: Aim, data: Data) -> None:
        self._apply(rank, aim, False, data)

    def _get(self, rank: int, aim: Aim, into: Region) -> None:
        size = _size_of(aim)
        packed = allocate(size) if into.view is None else into.view[:size]
        self._apply(rank, aim, False, result=packed)
        if into.view is None:
            into.unpack(packed)

    def _combine(self, rank: int, aim: Aim, op: Reduction, data: Data, into: Region | None) -> None:
        if not data or op.code == REPLACE or self._core.has_kernel(op.code, aim[2].scalar):
            before = NO_MEMORY if into is None else allocate(_size_of(aim))
            self._apply(rank, aim, True, data, before, op.code)
        else:
            before = self._combine_here(rank, aim, op, memoryview(data))
        if into is not None:
            into.unpack(before)

    def _combine_here(self, rank: int, aim: Aim, op: Reduction, data: memoryview) -> memoryview:
        """Compute on a copy, and store the outcome if nothing has changed; or else try again."""
        combine, after = op.bind(Region(NO_MEMORY, 0, aim[2])), allocate(len(data))
        before = allocate(_size_of(aim))
        self._apply(rank, aim, True, result=before)
        while True:
            expected = bytes(before)
            combine(before[: len(data)], data, after)
            self._apply(rank, aim, True, after, before, expected=expected)
            if bytes(before) == expected:
                return before

    def _swap(self, rank: int, aim: Aim, data: Data, expected: bytes, into: Region) -> None:
        before = allocate(len(expected))
        self._apply(rank, aim, True, data, before, expected=expected)
        into.unpack(before)

    def take_in(self) -> None:
        self._perform(self.rank, self._core.empty_inbox)

    def _finish(self, ranks: Sequence[int] | None, remotely: bool) -> bool:
        self.check_alive(ranks or ())
        return False

    def _meet(self) -> None:
        self._core.meet()

    # Signals

    def _expect(self, rank: int, kind: int) -> None:
        self._core.expect(rank, kind)

    def _has_signalled(self, rank: int, kind: int) -> bool:
        return self._core.has_signalled(rank, kind)

    def _signal(self, ranks: Sequence[int], kind: int) -> None:
        self.context.check_usable()
        if sleeping := [rank for rank in ranks if self._core.signal(rank, kind)]:
            self.wake(*sleeping)
        if kind == COMPLETE:
            self.check_alive(ranks)

    def _await_signals(self, missing: Sequence[Condition]) -> None:
        if missing:
            with self._sleeping(self.rank, False):
                self.wait(missing)

    # Locks

    def _acquire(self, rank: int, exclusive: bool) -> None:
        self.check_alive([rank])
        if not (self._core.claim(rank, exclusive) or self._core.is_granted(rank)):
            self.await_lock(rank)
        self._core.hold(rank)

    def await_lock(self, rank: int) -> None:
        """Wait until our claim on a lock is granted, or else withdraw it."""
        try:
            with self._sleeping(rank, True):
                self.wake_claimants(rank)  # one may have seen our claim before it had its ticket
                self.wait([_DirectClaim(self, self._core, rank)])
        except BaseException:
            self._release({rank: True}, waits=False)
            raise

    def _release(self, claimed: dict[int, bool], waits: bool) -> None:
        if not self.engine.progress.closed:  # a forked child must not act for its parent
            ranks = [rank for rank, real in claimed.items() if real]
            for rank in [rank for rank in ranks if self._core.release(rank, self.rank)]:
                self.wake_claimants(rank)
        if waits:
            self.check_alive(claimed)
