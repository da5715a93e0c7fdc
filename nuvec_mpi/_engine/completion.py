"""What Python adds to a request of the core: combining data, unpacking it, and judging it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial

from .._base.constants import ERR_TRUNCATE
from .._base.errors import MismatchError, MPIError
from .._base.rows import Row, tabulate
from .._base.stacks import stack_of
from .._core import codes
from .._core.active import Request
from .._core.guard import in_main_thread
from . import sites
from .diagnosis.disagreement import TYPE_ADVICE, warn_of_order
from .failure.collectives import give_up
from .rank import Rank
from .signature import amount
from .task import cut_short
from .transfers import Call


def listen(rank: Rank) -> None:
    """Do this work for requests that nobody waits for, from now on."""
    rank.progress.handlers[codes.ON_DONE] = _on_done
    rank.progress.handlers[codes.ON_PAUSED] = lambda request: rank.progress.soon(
        partial(_combine_in_background, rank, request)
    )


def combine(request: Request) -> None:
    """Take the step that a collective has paused for, if it has. Don't hold the lock."""
    if (operands := request.operands()) is not None:
        assert request.combine is not None
        request.resume(request.combine(operands))


def _combine_in_background(rank: Rank, request: Request) -> None:
    try:
        combine(request)
    except BaseException as error:
        interrupted = not isinstance(error, Exception)
        with rank.lock:
            give_up(rank, Call(request), error, cut_short(error) if interrupted else error)
        if interrupted and in_main_thread():
            raise


def _on_done(request: Request, listener: Callable[[], object] | None) -> None:
    if request.active and not request.withheld:
        store(request)
    if listener is not None:
        listener()


def store(request: Request) -> None:
    """Unpack what a request has received into a staging, if it has done so. Hold the lock."""
    staging = request.staging
    if staging is None or not request.done or request.error is not None or request.fault:
        return
    if request.kind == codes.COLLECTIVE:
        staging.store()
    elif request.kind == codes.RECEIVE and (matched := request.matched):
        staging.store(matched[2])


def deliver(rank: Rank, request: Request) -> None:
    """Put the data of a request that is done where the program expects it."""
    request.restore()
    if request.staging is not None:
        with rank.lock:
            store(request)


def judge(rank: Rank, request: Request) -> MPIError | None:
    """Return the error if what arrived did not suit its buffer; or warn if it was scrambled."""
    if request.kind == codes.RECEIVE and request.nbytes >= 0 and (matched := request.matched):
        number, tag, nbytes, element = matched
        sender, name = rank.peers.by_number[number], rank.peers.name
        if nbytes > request.nbytes:
            sent = f"{name(sender)} sent {nbytes} bytes with tag {tag}"
            return MPIError(ERR_TRUNCATE, f"{sent}, but the buffer holds {request.nbytes}")
        if nbytes and rank.clash(element, request.element):
            call, frame = sites.caller(sys._getframe())
            sent = f"sent {amount(nbytes, element)} with tag {tag}"
            room = f"received into {amount(request.nbytes, request.element)}"
            rows = [Row(sent), Row.at(room, stack_of(frame))]
            table = tabulate(dict(enumerate(rows)), lambda at: name((sender, rank.me)[at[0]]))
            return MismatchError(
                f"{call} on {request.context.owner.label}: ranks disagree on the element type\n"
                f"{table}\n{TYPE_ADVICE}",
                [sender.card.rank, rank.me.card.rank],
            )
    if request.scrambled:
        warn_of_order()
    return None
