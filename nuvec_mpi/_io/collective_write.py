"""A collective write, in which ranks whose short runs interleave first trade their data.

It goes in rounds. In each, a part of the file is cut into one *domain* for each rank. Every rank
sends the others what it has for their domains, and writes what it gets for its own, which has
then joined into long runs. No byte is written that no rank gave, so no lock has to exclude anybody.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from .._base.errors import MPIError
from .._collectives import internal
from .._engine.context import Context, child_id
from .._engine.operations import Operation
from .._engine.signature import FILE_WRITE
from .._engine.task import Task, TaskSteps
from .outcomes import first_failure, outcome
from .storage import WINDOW, Storage
from .views import View

if TYPE_CHECKING:
    from .stretch import Stretch

#: A context, and a part for all its members or a list with one for each. The answer is theirs.
Step = tuple[Context, "bytes | list[bytes]"]
Steps = Generator[Step, list[Any], None]

#: Sending a run costs less than a system call for it if it is shorter than this.
_SHORT_RUN = 4096
#: Fewer runs than this take less time than a round.
_FEW_RUNS = 32
#: Domains begin at multiples of this, so that no two ranks write to one page.
_ALIGNMENT = 1 << 16


def is_worth_trading(view: View, position: int, nbytes: int, ranks: int) -> bool:
    """Return whether a write has many short runs, whose gaps the other ranks could fill."""
    if ranks == 1 or not view.has_gaps or not view.ascends(position, nbytes):
        return False
    count = view.locate(position + nbytes)[0] - view.locate(position)[0]
    span = view.offset_of(position + nbytes - 1) - view.offset_of(position)
    return count >= _FEW_RUNS and nbytes < count * _SHORT_RUN and span < count * ranks * _SHORT_RUN


class CollectiveWrite:
    """One rank's part: the `stretch` that it has yet to write, or the `error` that it has met."""

    def __init__(
        self, context: Context, storage: Storage, stretch: Stretch | None, error: MPIError | None
    ) -> None:
        self._context, self._storage, self._stretch = context, storage, stretch
        #: In the end, this rank's error, or else the first of the others'.
        self.error = error

    def run(self) -> None:
        """Take all the steps."""
        with closing(self._steps()) as steps:
            step: Step | None = next(steps)
            while step is not None:
                context, parts = step
                if isinstance(parts, bytes):
                    step = _advance(steps, internal.exchange(context, FILE_WRITE, parts))
                else:
                    step = _advance(steps, internal.trade(context, FILE_WRITE, parts))

    def start(self, then: Callable[[MPIError | None], object]) -> Operation:
        """Have the steps taken in the background, and `then` called with the error."""
        return Task(self._context.engine.progress, self._in_background(then)).start()

    def _in_background(self, then: Callable[[MPIError | None], object]) -> TaskSteps:
        with closing(self._steps()) as steps:
            step: Step | None = next(steps)
            while step is not None:
                context, parts = step
                answer: list[Any] = []
                if isinstance(parts, bytes):
                    call = internal.start_exchange(context, FILE_WRITE, parts, answer.extend)
                else:
                    call = internal.start_trade(context, FILE_WRITE, parts, answer.extend)
                yield call
                if call.error is not None:
                    raise call.error
                step = _advance(steps, answer)
        then(self.error)

    def _steps(self) -> Steps:
        parent = self._context
        context_id = child_id(parent.id, parent.next_seq)
        spans = self._spans((yield parent, self._report()))
        if not spans:
            return
        # The program may go on to other calls on the file, so the rounds have their own count.
        with parent.engine.lock:
            context = Context(parent.engine, context_id, parent.members)
            context.belong_to(parent)
        try:
            while spans:
                if _overlap(spans):
                    yield from self._round(context, spans)
                elif self._stretch is not None:
                    self._attempt(context, partial(self._storage.write_stretch, self._stretch))
                spans = self._spans((yield context, self._report()))
        finally:
            self._storage.suspect_cache()
            context.free()

    def _report(self) -> bytes:
        left = self._stretch
        return outcome(self.error, (left.start, left.end) if left and left.data else None)

    def _spans(self, reports: list[bytes]) -> list[tuple[int, int]]:
        """Return what the ranks have left to write, in order; nothing if one has failed."""
        self.error = self.error or first_failure(self._context, reports)
        spans = [marshal.loads(report)[0] for report in reports]
        return [] if self.error else sorted(filter(None, spans))

    def _round(self, context: Context, spans: list[tuple[int, int]]) -> Steps:
        from . import runs  # here, since it needs numpy

        start, end = spans[0][0] // _ALIGNMENT * _ALIGNMENT, max([end for _, end in spans])
        domain = min(-((start - end) // (context.size * _ALIGNMENT)) * _ALIGNMENT, WINDOW)
        mine: list[runs.Piece] = []
        parts = [b""] * context.size
        with internal.before(context, FILE_WRITE):
            for rank in range(context.size) if self._stretch else ():
                assert self._stretch is not None
                pieces = self._stretch.take(start + (rank + 1) * domain)
                if rank == context.rank:
                    mine = pieces
                else:
                    parts[rank] = runs.encode(pieces)
        parts = yield context, parts

        def write() -> None:
            pieces = [piece for part in parts for piece in runs.decode(memoryview(part))]
            self._storage.write_pieces(mine + pieces)

        self._attempt(context, write)

    def _attempt(self, context: Context, write: Callable[[], None]) -> None:
        with internal.before(context, FILE_WRITE):
            try:
                write()
                self._storage.publish()
            except MPIError as error:
                self.error = error


def _advance(steps: Steps, answer: list[Any]) -> Step | None:
    try:
        return steps.send(answer)
    except StopIteration:
        return None


def _overlap(spans: list[tuple[int, int]]) -> bool:
    return any(one[1] > other[0] for one, other in pairwise(spans))
