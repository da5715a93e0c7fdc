"""The caller's side of `nuvec_mpi.run`: it sends the call, and collects the results."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from operator import index
from typing import IO, Any, TypeVar

from ..._base.errors import RankFailedError
from ..._base.settings import Settings
from ..._launcher.plan import MOST_RANKS, JobPlan, Program
from . import copied_globals, result_file, serialize
from . import rank as rank_side
from .background_job import BackgroundJob

T = TypeVar("T")

_RANK_PROGRAM = f"from {rank_side.__name__} import main as __main; __main()"


class RankTraceback(Exception):
    """The cause of an exception that `run` raises: how it looked on the rank."""


def run(fn: Callable[..., T], /, *args: Any, n: int = 4) -> list[T]:
    """Call `fn(*args)` on `n` new ranks of this host, and return the results in rank order.

    What they print appears here. The first exception on a rank is raised here, with its
    `rank`. A rank that ends in any other way raises RankFailedError.
    """
    if not callable(fn):
        raise TypeError(f"run needs a function to call, not {type(fn).__name__}")
    n = checked_count(n)
    with result_file.create(n) as store:
        classes, functions = serialize.pack_call(store.at_call(), fn, args)
        copied_globals.warn_of(copied_globals.rank_dependent(functions, n))
        job = BackgroundJob(plan_for(["-c", _RANK_PROGRAM, store.path, str(n)], n))
        job.run()
        return _outcome(job, store, classes, n)


def checked_count(n: int) -> int:
    """Return a number of ranks as an int, or say why they can't be started."""
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"n is a number of ranks, not {n!r}")
    if not 0 < index(n) <= MOST_RANKS:
        raise ValueError(f"n must be from 1 to {MOST_RANKS}, not {n}")
    if rank_side.loading:
        raise RuntimeError(
            "a module that the function needs calls nuvec_mpi.run when it is imported, and so "
            "would every rank. Move that call into a function, or into the main script"
        )
    Settings()  # a wrong variable is better reported here than by every rank
    return index(n)


def plan_for(arguments: list[str], n: int) -> JobPlan:
    """Return the plan for `n` ranks of this host that run our Python with these arguments."""
    plan = JobPlan([Program([sys.executable, *arguments], n)])
    plan.exported.update(NUVEC_MPI_TRANSPORT="star", NUVEC_MPI_ALIAS="1", PYTHONIOENCODING="utf-8")
    return plan


def _outcome(
    job: BackgroundJob, store: result_file.ResultFile, classes: serialize.Classes, n: int
) -> list[Any]:
    answers = store.answers()
    if job.cause in answers and answers[job.cause].failed:
        with store.take(answers[job.cause]) as file:
            raise rebuilt(job.cause, file, classes)
    silent = [rank for rank in range(n) if rank not in answers or answers[rank].failed]
    if job.code or silent:
        blamed = silent[:1] if job.cause is None else [job.cause]
        ended = f"rank {silent[0]} exited before the function returned" if silent else ""
        raise RankFailedError("\n".join(job.failures) or ended, blamed)
    results: list[Any] = [None] * n
    for rank, answer in answers.items():
        with store.take(answer) as file:
            results[rank] = serialize.unpack_answer(file, classes)
    return results


def rebuilt(
    rank: int, file: IO[bytes], classes: serialize.Classes, report: str = ""
) -> BaseException:
    """Return a rank's exception. Its cause holds `report`, or else the rank's traceback."""
    message, text, ways = pickle.load(file)
    report = report or f"rank {rank} raised an exception:\n{text}"
    error = serialize.unpack_error(message, ways, classes)
    if error is None:
        return RankFailedError(report, [rank])
    # Past any __setattr__, which a frozen dataclass has.
    vars(error).setdefault("rank", rank)
    vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), f"Raised on rank {rank}."]
    BaseException.__setattr__(error, "__cause__", RankTraceback(report))
    return error
