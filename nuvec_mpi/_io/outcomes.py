"""What the ranks tell each other of their parts in a collective call on a file."""

from __future__ import annotations

import marshal
from typing import Any

from .._base.errors import Fault, MPIError, RankFailedError, RankTimeoutError
from .._engine.context import Context


def outcome(error: MPIError | None, result: Any = None) -> bytes:
    """Return a rank's result or error, as it tells the others."""
    if error is None:
        return marshal.dumps((result, None))
    blamed = error.ranks if isinstance(error, Fault) else None
    ended = isinstance(error, RankFailedError)
    return marshal.dumps((None, (error.error_class, error._detail, blamed, ended)))


def first_failure(context: Context, outcomes: list[bytes]) -> MPIError | None:
    """Return the error of the first rank that had one."""
    for peer, part in zip(context.members, outcomes, strict=True):
        if failure := marshal.loads(part)[1]:
            code, detail, blamed, ended = failure
            detail = f"on {context.engine.peers.name(peer)}, {detail}"
            if blamed is not None:
                return (RankFailedError if ended else RankTimeoutError)(detail, blamed, code)
            return MPIError(code, detail)
    return None
