"""Runs a collective's algorithm: inline, in the background, or once for each Start."""

from __future__ import annotations

import sys
from _thread import get_ident
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from .._base.errors import Fault, MPIError, RankFailedError
from .._engine import sites
from .._engine.call import Call
from .._engine.context import Context, derive_id
from .._engine.interrupts import sheltered
from .._engine.signature import DUP
from .._engine.task import Steps, Task

T = TypeVar("T")
#: An algorithm starts transfers on its `Call`, and yields when it needs them to be done.
Rounds = Generator[None, None, T]


class Plan:
    """A collective with its arguments bound: `algorithm(call, *args)` gives its rounds."""

    __slots__ = ("algorithm", "args", "call", "context", "element", "order", "total")

    def __init__(
        self,
        context: Context,
        call: int,
        algorithm: Callable[..., Rounds[Any]],
        args: tuple[Any, ...],
        total: int = 0,
        element: int = 0,
        order: int = 0,
    ) -> None:
        self.context = context
        self.call = call
        self.algorithm = algorithm
        self.args = args
        self.total = total
        self.element = element
        self.order = order

    def run(self) -> Any:
        """Make the collective, and return what its algorithm does."""
        call = Call(self.context, self.call, self.total, self.element, self.order)
        return drive(call, self.algorithm(call, *self.args))

    def start(self, context: Context | None = None) -> Task:
        """Start the collective; it goes on as its transfers complete."""
        call = Call(context or self.context, self.call, self.total, self.element, self.order)
        if not call.site:
            call.note_site()
        return Task(call.engine, _in_background(call, self.algorithm(call, *self.args))).start()

    def persist(self) -> tuple[Context, Callable[[], Task]]:
        """Return a context to free afterwards, and a function that starts the collective on it.

        Ranks may start their persistent collectives in different orders, so each has a
        context, and so a count of starts, of its own.
        """
        parent = self.context
        context_id = claim_id(parent)
        with parent.engine.lock:
            own = Context(parent.engine, context_id, parent.members, parent.split)
            own.belong_to(parent)
        return own, lambda: self.start(own)


def claim_id(context: Context) -> int:
    """Return a new context id, as every member does at this point, with no message."""
    call = Call(context, DUP)
    call.end()
    if call.error is not None:
        raise call.error
    return derive_id(context.id, call.seq)


def drive(call: Call, rounds: Rounds[T]) -> T:
    """Run an algorithm to its end in this thread."""
    call.thread = get_ident()
    try:
        while True:
            if not call.done:
                call.engine.wait(call)
            if call.error is not None:
                raise call.error
            next(rounds)
    except StopIteration as stop:
        if call.scrambled:
            warn_of_order()
        return stop.value  # type: ignore[no-any-return]
    except BaseException as error:
        _give_up(call, error)
        if isinstance(error, MPIError):
            call.context.raising(error)
        raise
    finally:
        call.end()


@sheltered
def _in_background(call: Call, rounds: Rounds[Any]) -> Steps:
    try:
        while True:
            yield call
            if call.error is not None:
                raise call.error
            try:
                next(rounds)
            except StopIteration as stop:
                if call.scrambled:
                    warn_of_order()
                return stop.value
    except GeneratorExit:
        raise
    except BaseException as error:
        _give_up(call, error)
        raise
    finally:
        call.end()


def _give_up(call: Call, error: BaseException) -> None:
    """Fail the collective on the ranks that would wait for us in it."""
    engine = call.engine
    with engine.lock:
        if call.error is None:
            if not isinstance(error, Fault):
                error = RankFailedError(
                    f"{call.signature.name} on {call.context.label}: "
                    f"{engine.name_of(engine.me)} left the call with {error!r}",
                    [engine.me.card.rank],
                )
            call.fail(error, announce=not engine.closed)


@contextmanager
def before(context: Context, kind: int) -> Iterator[None]:
    """Do work that leads up to a collective. If it raises, fail that call: others wait in it."""
    try:
        yield
    except BaseException as error:
        call = Call(context, kind)
        _give_up(call, error)
        call.end()
        raise


def warn_of_order() -> None:
    """Warn that an array was moved between C and Fortran order."""
    import warnings

    frame, level = sys._getframe(), 1
    outside = sites.caller(frame)[1]
    while frame is not outside and frame.f_back is not None:
        frame, level = frame.f_back, level + 1
    warnings.warn(
        "an array in C order was paired with one in Fortran order. MPI moves elements in memory "
        "order, so a[i, j] is not the same element in both; use np.ascontiguousarray",
        RuntimeWarning,
        stacklevel=level,
    )
