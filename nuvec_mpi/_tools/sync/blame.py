"""Which of the ranks' errors is the cause of the others."""

from __future__ import annotations

from enum import IntEnum

from ..._base.errors import Fault, RankFailedError


class Blame(IntEnum):
    """How likely an error is the cause, and no mere consequence."""

    OWN = 0
    #: A timeout, deadlock or mismatch, which every rank in it raises.
    SHARED = 1
    BYSTANDER = 2


def blame_for(error: BaseException | None) -> Blame:
    """Judge an error by the first in its chain: a `finally` block may have added others."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error = error.__cause__ or error.__context__ or error
    if isinstance(error, RankFailedError):
        return Blame.BYSTANDER
    return Blame.SHARED if isinstance(error, Fault) else Blame.OWN
