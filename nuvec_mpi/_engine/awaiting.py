"""Waits of asyncio tasks.

A task sleeps on a future. Meanwhile one thread waits in the core for all of an engine's tasks, and
wakes each when its wait is over or is due for a review. The task makes the review itself, as a
blocked thread does. Its thread never counts as blocked, since another task may yet send.
"""

from __future__ import annotations

import _thread
import asyncio
from contextlib import suppress
from math import inf

from .._base.deadline import NAP, Deadline
from .._base.stacks import Stack, thread_frames
from .blocked import BlockedCall
from .operations import Operation
from .progress import standby_threads
from .task_stacks import stack_of_task
from .waiting import Wait, Waiter

#: Seconds before the first review of a wait.
_FIRST_REVIEW = 0.02
#: An old wait is reviewed after so many seconds for each wait that there is, to keep a rank idle.
_REVIEW_SHARE = 0.02


class TaskWait(Wait):
    """The wait of the task that makes it. It counts from `sleep` until `close`."""

    name = "await"

    def __init__(self, waiter: Waiter, operation: Operation) -> None:
        super().__init__(waiter, operation, final=False)
        del self._frame  # it would keep the program's request alive
        self.loop = asyncio.get_running_loop()
        self.task = asyncio.current_task()
        self.thread = _thread.get_ident()
        self._watcher = _watcher_of(waiter)
        #: By the watcher's clock: when it began, and when it is to be reviewed.
        self._began = self.due = inf
        self.wakeup: asyncio.Future[None] | None = None

    @property
    def stack(self) -> Stack:
        return stack_of_task(self.task, thread_frames().get(self.thread))

    def sleep(self) -> asyncio.Future[None]:
        """Review the wait if that is due, and return what is done when there is news of it."""
        watcher = self._watcher
        if self._began == inf:
            self._began = watcher.now()
            self.due = self._began + min(_FIRST_REVIEW, self.deadline.seconds)
        else:
            now, deadline = watcher.now(), self.deadline
            deadline.hold()  # it would take a long sleep for a suspension
            deadline.elapsed = now - self._began
            nap = self._turn()
            rest = min(_REVIEW_SHARE * len(watcher.waits), deadline.elapsed, deadline.remaining())
            self.due = now + max(nap, rest)
        self.wakeup = wakeup = self.loop.create_future()
        watcher.add(self)
        return wakeup

    def close(self) -> None:
        """Stop waiting."""
        self._watcher.waits.pop(self, None)


class _Watcher:
    """The thread that makes progress for one engine's tasks. It ends when they have no waits."""

    def __init__(self, waiter: Waiter) -> None:
        self.waits: dict[TaskWait, None] = {}
        self._rank, self._launcher = waiter.rank, waiter.launcher
        self._clock = Deadline(inf)
        self._lock = _thread.allocate_lock()
        self._is_running = False

    def now(self) -> float:
        """Return the seconds in which the job was neither suspended nor at a breakpoint."""
        with self._lock:
            if self._launcher.paused or not self._is_running:
                self._clock.hold()
            self._clock.remaining()
            return self._clock.elapsed

    def add(self, wait: TaskWait) -> None:
        """Have a task woken, once."""
        with self._lock:
            self.waits[wait] = None
            if not self._is_running:
                _thread.start_new_thread(self._run, ())
                self._is_running = True
        self._rank.progress.wake()

    def by_thread(self) -> dict[int, list[BlockedCall]]:
        """Return the waits of each thread whose event loop has nothing else to do just now."""
        waits = [wait for wait in list(self.waits) if wait.loop.is_running()]
        idle = {None, *(wait.task for wait in waits)}  # such a task runs only for a review
        threads: dict[int, list[BlockedCall]] = {}
        for wait in waits:
            if asyncio.current_task(wait.loop) in idle:
                threads.setdefault(wait.thread, []).append(wait)
        return threads

    def _run(self) -> None:
        standby_threads.add(_thread.get_ident())
        progress = self._rank.progress
        try:
            self._watch()
        except Exception as cause:
            with progress.lock:
                progress.break_down(cause)
            self._is_running = False
            self._wake(inf)
        finally:
            standby_threads.discard(_thread.get_ident())

    def _watch(self) -> None:
        rank, progress = self._rank, self._rank.progress
        exits_seen, needed_at = rank.exits.changes, self.now()
        while True:
            changes = progress.core.changes
            with progress.on_duty:
                progress.dispatch()
            now, exits, closed = self.now(), rank.exits.changes, progress.closed
            with self._lock:
                needed_at = now if self.waits else needed_at
                if ends := closed or (now > needed_at + NAP and not self.waits):
                    self._is_running = False
            due = self._wake(inf if closed or exits != exits_seen else now)
            if ends:
                return
            exits_seen = exits
            progress.core.wait(changes, min(due - now, NAP), False)

    def _wake(self, now: float) -> float:
        """Wake the tasks whose waits are over or due. Return when the next one is due."""
        due, woken = inf, dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]]()
        for wait in list(self.waits):
            if (wakeup := wait.wakeup) is None:
                if wait.loop.is_closed():
                    wait.close()
            elif wait.due <= now or wait.is_over():
                wait.wakeup = None
                woken.setdefault(wait.loop, []).append(wakeup)
            elif wait.due < due:
                due = wait.due
        for loop, wakeups in woken.items():
            with suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(_finish, wakeups)
        return due


def _finish(wakeups: list[asyncio.Future[None]]) -> None:
    for wakeup in wakeups:
        if not wakeup.done():
            wakeup.set_result(None)


def _watcher_of(waiter: Waiter) -> _Watcher:
    blocked = waiter.rank.blocked
    if not isinstance(blocked.tasks, _Watcher):
        with waiter.rank.lock:
            blocked.tasks = blocked.tasks or _Watcher(waiter)
    assert isinstance(blocked.tasks, _Watcher)
    return blocked.tasks
