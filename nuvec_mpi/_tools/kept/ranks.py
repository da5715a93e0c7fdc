"""The caller's side of ranks that are kept."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import count
from operator import index
from typing import TYPE_CHECKING, Any, TypeVar

from ..._base.errors import RankFailedError
from ..run import copied_globals, result_file, serialize
from ..run.caller import RankTraceback, checked_count, plan_for, rebuilt
from . import failures, variables
from .console import Console
from .job import Call, KeptJob

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")

#: Seconds between two showings of output. Jupyter drops output that comes in too many pieces.
_PAUSE = 0.05

_numbers = count()


class Ranks:
    """`n` ranks of this host that last from one call to the next, with their variables.

    They end with `close`, with the `with` block, or with this process.
    """

    #: What errors call the work of one order.
    _work = "call"
    _after_loss = "All ranks have ended, and their variables are lost. restart() starts new ones."

    def __init__(self, n: int = 4) -> None:
        self._lock = threading.RLock()
        self._start(checked_count(n))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<nuvec_mpi.Ranks, {self.size} {'ended' if self._job.ending else 'running'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a nuvec_mpi.Ranks can't be copied to a rank, or to any other process")

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._job.size

    def run(self, fn: Callable[..., T], /, *args: Any) -> list[T]:
        """Call `fn(*args)` on every rank, and return the results in rank order.

        The globals of the main script's functions are the ranks' variables. The first exception
        on a rank is raised here, with its `rank`, and the ranks stay usable.
        """
        if not callable(fn):
            raise TypeError(f"run needs a function to call, not {type(fn).__name__}")
        return self._call(fn, args)

    def push(self, /, **values: Any) -> None:
        """Set variables on every rank."""
        self._push(values)

    def pull(self, name: str, rank: int | None = None) -> Any:
        """Return a variable's values in rank order, or its value on one rank."""
        if not isinstance(name, str):
            raise TypeError(f"pull needs a variable's name, not {type(name).__name__}")
        ranks = None if rank is None else [index(rank)]
        values = self._call(variables.fetch, (name,), ranks, uses_mpi=False, result=name)
        return values if rank is None else values[0]

    def restart(self, n: int | None = None) -> None:
        """End the ranks, and start as many new ones, or `n`."""
        n = checked_count(self.size if n is None else n)
        with self._lock:
            self.close()
            self._start(n)

    def close(self) -> None:
        """End the ranks, and wait until they have."""
        self._finalizer()

    def _new_console(self) -> Console:
        return Console()

    def _start(self, n: int) -> None:
        plan = plan_for(["-m", __name__.rpartition(".")[0]], n)
        plan.exported["PYTHONUNBUFFERED"] = "1"
        self._classes: serialize.Classes = {}
        self._console = self._new_console()
        self._job = KeptJob(plan, n)
        self._finalizer = weakref.finalize(self, _end, self._job, self._console)
        try:
            self._push({})
        except BaseException:
            self.close()
            raise

    def _push(self, values: dict[str, Any], ranks: Collection[int] | None = None) -> None:
        try:
            self._call(variables.store, (values,), ranks, uses_mpi=False)
        except Exception as error:
            if not isinstance(error.__cause__, RankTraceback):
                variables.check_picklable(values)
            raise

    def _call(
        self,
        fn: Callable[..., T],
        args: tuple[Any, ...],
        ranks: Collection[int] | None = None,
        uses_mpi: bool = True,
        result: str = "the function's result",
    ) -> list[T]:
        """Call a function on some ranks. If it fails and `uses_mpi`, communicators are reset."""
        if self._job.pid != os.getpid():
            raise RuntimeError("these ranks belong to the process from which this one was forked")
        with self._lock, result_file.create(self.size) as store:
            if not self._finalizer.alive:
                raise ValueError("these ranks have been closed. restart() starts new ones")
            ranks = list(range(self.size) if ranks is None else ranks)
            if wrong := [rank for rank in ranks if not 0 <= rank < self.size]:
                raise ValueError(f"there is no rank {wrong[0]}: they go from 0 to {self.size - 1}")
            classes, functions = serialize.pack_call(store.at_call(), fn, args, into_main=True)
            self._classes |= classes
            order = {"event": "call", "name": str(next(_numbers)), "path": store.path}
            details = {"ranks": ranks, "uses_mpi": uses_mpi, "result": result, "work": self._work}
            call = Call({**order, **details, "digests": variables.digests_for(functions)})
            interrupted = self._make(call)
            if functions:
                copied = copied_globals.rank_dependent(functions, self.size)
                copied_globals.warn_of({k: v for k, v in copied.items() if k not in call.kept})
            if interrupted or call.failures or self._job.ending:
                raise self._error_for(call, store, interrupted)
            results = {}
            for rank, answer in store.answers().items():
                with store.take(answer) as file:
                    results[rank] = serialize.unpack_answer(file, self._classes)
            return [results[rank] for rank in ranks]

    def _make(self, call: Call) -> bool:
        """Show the output until the ranks are ready again, or gone. Return whether Ctrl-C came."""
        job, interrupted = self._job, False
        try:
            job.start(call)
            while not (job.over or (len(call.ready) == job.size and not job.ending)):
                try:
                    job.wait(_PAUSE)
                    job.show(self._console)
                except KeyboardInterrupt:
                    interrupted = True
                    job.interrupt()
        except BaseException:  # the ranks can't be left in the middle of a call
            job.quit(patient=False)
            self.close()
            raise
        job.show(self._console)
        if call.order["uses_mpi"] and not job.ending:
            for notice in failures.unmatched_collectives(call.ready):
                self._console.say(notice)
        self._console.finish()
        return interrupted

    def _error_for(
        self, call: Call, store: result_file.ResultFile, interrupted: bool
    ) -> BaseException:
        error: BaseException
        if self._job.ending:
            error = self._job.loss().again(f"\n{self._after_loss}")
            report = str(error)
        elif call.failures:
            cause = failures.cause_of(call.failures)
            report = failures.report(call.failures, set(call.order["ranks"]) - call.failures.keys())
            with store.take(store.answers()[cause]) as file:
                error = rebuilt(cause, file, self._classes, report)
            if isinstance(error, SystemExit):  # which would end the caller without a word
                error = RankFailedError(report, [cause])
        else:
            report = f"every rank had finished this {self._work}"
        if interrupted:
            error = KeyboardInterrupt()
            error.__cause__ = RankTraceback(report)
        return error


def _end(job: KeptJob, console: Console) -> None:
    if job.pid != os.getpid():
        return
    was_running = not job.ending
    job.quit(patient=True)
    try:
        while not (job.over or job.is_own_thread()):
            job.wait(_PAUSE)
            with suppress(OSError, ValueError):  # our own output may be closed
                job.show(console)
    except BaseException:
        job.quit(patient=False)
        raise
    with suppress(OSError, ValueError):
        job.show(console)
        for report in job.reports if was_running else ():
            console.say(report)
        console.finish()
