"""`nuvec_mpi.run`: a function on several ranks, from a script or a notebook."""

from __future__ import annotations

import codecs
import os
import pickle
import select
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from operator import index
from typing import IO, Any, TypeVar

from .._base.errors import RankFailedError
from .._base.settings import Settings
from .._launcher.job import Job
from .._launcher.loop import CHUNK
from .._launcher.plan import MOST_RANKS, Plan, Program
from . import depot, parcels, run_rank

T = TypeVar("T")

#: Seconds that interrupted ranks get to unwind before they are killed.
_UNWINDING = 1.0
#: Milliseconds between looks at whether the job is over.
_LOOK_MS = 20
_RANK_PROGRAM = f"from {run_rank.__name__} import main as __main; __main()"


class RankTraceback(Exception):
    """The cause of an exception that `run` raises: how it looked on the rank."""


def run(fn: Callable[..., T], /, *args: Any, n: int = 4) -> list[T]:
    """Call `fn(*args)` on `n` new ranks of this host, and return the results in rank order.

    What they print appears here. The first exception on a rank is raised here, with its
    `rank`. A rank that ends in any other way raises RankFailedError.
    """
    if not callable(fn):
        raise TypeError(f"run needs a function to call, not {type(fn).__name__}")
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"n is a number of ranks, not {n!r}")
    if not 0 < index(n) <= MOST_RANKS:
        raise ValueError(f"n must be from 1 to {MOST_RANKS}, not {n}")
    if run_rank.loading:
        raise RuntimeError(
            "a module that the function needs calls nuvec_mpi.run when it is imported, and so "
            "would every rank. Move that call into a function, or into the main script"
        )
    Settings()  # a wrong variable is better reported here than by every rank
    n = index(n)
    with depot.create(n) as store:
        classes = parcels.pack_call(store.at_call(), fn, args)
        command = [sys.executable, "-c", _RANK_PROGRAM, store.path, str(n)]
        plan = Plan([Program(command, n)])
        plan.exported.update(
            NUVEC_MPI_TRANSPORT="star", NUVEC_MPI_ALIAS="1", PYTHONIOENCODING="utf-8"
        )
        job = _BackgroundJob(plan)
        job.attend()
        return _outcome(job, store, classes, n)


def _outcome(job: _BackgroundJob, store: depot.Depot, classes: list[type], n: int) -> list[Any]:
    answers = store.answers()
    if job.cause in answers and answers[job.cause].failed:
        with store.take(answers[job.cause]) as file:
            raise _rebuilt(job.cause, file, classes)
    silent = [rank for rank in range(n) if rank not in answers or answers[rank].failed]
    if job.code or silent:
        blamed = silent[:1] if job.cause is None else [job.cause]
        ended = f"rank {silent[0]} exited before the function returned" if silent else ""
        raise RankFailedError("\n".join(job.failures) or ended, blamed)
    results: list[Any] = [None] * n
    for rank, answer in answers.items():
        with store.take(answer) as file:
            results[rank] = parcels.unpack_answer(file, classes)
    return results


def _rebuilt(rank: int, file: IO[bytes], classes: list[type]) -> BaseException:
    message, text, ways = pickle.load(file)
    error = parcels.unpack_error(message, ways, classes)
    if error is None:
        return RankFailedError(f"rank {rank} raised an exception:\n{text}", [rank])
    # Past any __setattr__, which a frozen dataclass has.
    vars(error).setdefault("rank", rank)
    vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), f"Raised on rank {rank}."]
    cause = RankTraceback(f"rank {rank} raised an exception:\n{text}")
    BaseException.__setattr__(error, "__cause__", cause)
    return error


class _BackgroundJob:
    """A job in a thread of its own, where an interrupt can't leave it half done.

    The caller's thread shows the output, because that is how Jupyter finds the right cell.
    """

    def __init__(self, plan: Plan) -> None:
        self.code = 0
        self.cause: int | None = None
        self.failures: list[str] = []
        self._plan = plan
        self._crash: BaseException | None = None

    def attend(self) -> None:
        """Run the job to its end. An exception in this thread ends it, and is then raised."""
        with ExitStack() as stack:
            (out, their_out), (err, their_err), (alarm, raise_alarm) = [
                [
                    stack.enter_context(open(fd, mode, buffering=0))
                    for fd, mode in zip(os.pipe(), ("rb", "wb"), strict=True)
                ]
                for _ in range(3)
            ]
            theirs = [pipe.fileno() for pipe in (their_out, their_err, alarm)]
            thread = threading.Thread(target=self._work, args=theirs, daemon=True)
            streams = {out.fileno(): _Relay("stdout"), err.fileno(): _Relay("stderr")}
            try:
                thread.start()
                _show(streams, thread)
            except BaseException:
                while thread.is_alive():
                    with suppress(BaseException):  # each further interrupt hurries the end
                        raise_alarm.write(b"!")
                        _show(streams, thread)
                raise
        if self._crash is not None:
            raise self._crash

    def _work(self, stdout: int, stderr: int, alarm: int) -> None:
        def on_alarm() -> None:
            os.read(alarm, 1)
            job.interrupt(signal.SIGINT)
            job.loop.later(_UNWINDING, lambda: job.interrupt(signal.SIGINT))

        try:
            job = Job(self._plan, None, stdout, stderr, on_failure=self.failures.append)
            job.loop.on_readable(alarm, on_alarm)
            self.code, self.cause = job.run(), job.cause
        except BaseException as error:
            self._crash = error


class _Relay:
    """Writes bytes to whatever `sys.stdout` or `sys.stderr` is now."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._broken = False

    def write(self, data: bytes) -> None:
        stream, text = getattr(sys, self._name), self._decoder.decode(data)
        if stream is None or self._broken:
            return
        if encoding := getattr(stream, "encoding", None):
            text = text.encode(encoding, "backslashreplace").decode(encoding)
        try:
            stream.write(text)
            stream.flush()
        except (OSError, ValueError):
            self._broken = True
            raise


def _show(streams: dict[int, _Relay], thread: threading.Thread) -> None:
    """Pass output on until the thread has ended and all of it is shown."""
    poller = select.poll()
    for fd in streams:
        poller.register(fd, select.POLLIN)
    while True:
        alive = thread.is_alive()
        ready = poller.poll(_LOOK_MS if alive else 0)
        for fd, _ in ready:
            streams[fd].write(os.read(fd, CHUNK))
        if not (alive or ready):
            return
