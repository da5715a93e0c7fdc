"""From the exception on each rank to one report."""

from __future__ import annotations

import linecache
import traceback
from collections.abc import Iterable, Mapping
from types import TracebackType

from ..._base.rows import tabulate
from ..._base.stacks import stack_from
from ..._base.startup import NamedTuple
from ..._base.wording import name_ranks
from ..._engine import sites
from ..._runtime.world import without_our_frames
from ..sync.blame import Blame, blame_for

#: The name of each of a rank's communicators and its number of collectives, by its id.
Counts = Mapping[int, tuple[str, int]]


class Failure(NamedTuple):
    """What a rank says of its exception."""

    kind: str
    blame: int
    #: The first line of its message, if that is the rank's own.
    message: str
    #: "In[3]:4: comm.barrier()", the innermost line that is the program's.
    place: str
    traceback: str

    def summary(self) -> str:
        """Return one line that follows the rank's name."""
        said = f" ({self.message})" if self.message else ""
        return f"raised {self.kind}{said}" + (self.place and f" at {self.place}")


def describe(error: BaseException) -> Failure:
    """On a rank: cut from a traceback the frames that merely run the program, and sum it up."""
    steps: list[TracebackType] = []
    step = without_our_frames(error).__traceback__
    while step is not None:
        package = step.tb_frame.f_globals.get("__name__", "").partition(".")[0]
        is_ours = sites.is_ours(step.tb_frame)
        leads_in = not steps and (is_ours or package == "asyncio")
        if not (leads_in or package == "IPython" or (is_ours and isinstance(error, SystemExit))):
            steps.append(step)
        step = step.tb_next
    for kept in reversed(steps):
        kept.tb_next, step = step, kept
    frames = traceback.extract_tb(error.with_traceback(step).__traceback__)
    stack = stack_from((each.filename, each.lineno or 0, each.name) for each in reversed(frames))
    place = ""
    if own := [frame for frame in stack if frame.is_own] or stack:
        source = linecache.getline(own[0].path, own[0].line).strip()
        place = own[0].place + (source and f": {source}")
    blame, details = blame_for(error), traceback.TracebackException.from_exception(error)
    message = str(details).partition("\n")[0] if blame == Blame.OWN else ""
    text = "".join(details.format()).rstrip()
    return Failure(type(error).__name__, int(blame), message, place, text)


def cause_of(failures: Mapping[int, Failure]) -> int:
    """Return the rank whose exception to show. `failures` is in the order in which they came."""
    first = _likeness(min(failures.values(), key=lambda failure: failure.blame))
    return min(rank for rank, each in failures.items() if _likeness(each) == first)


def _likeness(failure: Failure) -> tuple[object, ...]:
    # A bystander may name an earlier bystander, where that one names the cause.
    said = failure.traceback.rpartition("\n")[2] if failure.blame == Blame.BYSTANDER else ""
    return failure.kind, failure.blame, failure.place, said


def _is_like(one: Failure, other: Failure) -> bool:
    return one._replace(traceback="") == other._replace(traceback="")


def unmatched_collectives(counts: Mapping[int, Counts]) -> list[str]:
    """Return a notice for each communicator on which some ranks have made more collectives.

    A root can leave a broadcast that nobody else has called, so no rank need have noticed.
    """
    made: dict[int, dict[int, int]] = {}
    for rank, each in counts.items():
        for context, (_, count) in each.items():
            made.setdefault(context, {})[rank] = count
    notices = []
    for context, by_rank in made.items():
        most = max(by_rank.values())
        if behind := [rank for rank, count in by_rank.items() if count < most]:
            notices.append(
                f"{name_ranks(by_rank.keys() - behind)} called a collective on "
                f"{counts[min(behind)][context][0]} that {name_ranks(behind)} did not. The next "
                "collective will be taken for that call. To drop it, call nuvec_mpi.reset(comm) "
                "on all ranks."
            )
    return notices


def report(failures: Mapping[int, Failure], finished: Iterable[int]) -> str:
    """Return the traceback of the cause, and a line for what each other rank did."""
    cause = failures[cause_of(failures)]
    alike = [rank for rank, each in failures.items() if _is_like(each, cause)]
    rows = {rank: failures[rank].summary() for rank in sorted(failures.keys() - alike)}
    rows |= dict.fromkeys(sorted(finished), "finished without an error")
    others = f"\nThe other ranks:\n{tabulate(rows)}" if rows else ""
    return f"{name_ranks(alike)} raised an exception:\n{cause.traceback}{others}"
