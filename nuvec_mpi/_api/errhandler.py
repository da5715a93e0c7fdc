"""Error handlers."""

from __future__ import annotations

from collections.abc import Callable
from operator import index
from typing import TYPE_CHECKING, Any

from .._base.constants import ERR_ARG, ERR_ERRHANDLER
from .._base.errors import MPIError
from .handle import Handle, expect, predefine

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["ERRHANDLER_NULL", "ERRORS_ABORT", "ERRORS_ARE_FATAL", "ERRORS_RETURN", "Errhandler"]


class Policy:
    """What to do about an error: call the program's function, end the job, or neither."""

    def __init__(
        self,
        function: Callable[[Any, int], None] | None = None,
        kind: str | None = None,
        fatal: bool = False,
    ) -> None:
        self.function = function
        self.kind = kind
        self.fatal = fatal


class Errhandler(Handle[Policy]):
    """What happens when a call on a communicator, window, file or session fails."""

    __slots__ = ()
    _null_error = ERR_ERRHANDLER

    def __new__(cls, errhandler: Errhandler | None = None) -> Self:
        return super().__new__(cls, errhandler)

    def Free(self) -> None:
        """Give up this handle. Objects that use the handler keep it."""
        self._live()
        self._nullify()


ERRHANDLER_NULL = predefine(Errhandler(), "ERRHANDLER_NULL")
ERRORS_RETURN = predefine(Errhandler._of(Policy()), "ERRORS_RETURN")
ERRORS_ABORT = predefine(Errhandler._of(Policy(fatal=True)), "ERRORS_ABORT")
ERRORS_ARE_FATAL = predefine(Errhandler._of(Policy(fatal=True)), "ERRORS_ARE_FATAL")


def create(kind: str, function: Callable[[Any, int], None]) -> Errhandler:
    """Return a handler for one kind of object: "Comm", "Win", "File" or "Session"."""
    if not callable(function):
        raise TypeError(f"an error handler must be callable, not {type(function).__name__}")
    return Errhandler._of(Policy(function, kind))


def accept(kind: str, errhandler: Errhandler) -> Errhandler:
    """Return a handle of its own for an object to keep, if the handler suits its kind."""
    policy = expect(errhandler, Errhandler)._live()
    if policy.kind not in (None, kind):
        raise MPIError(ERR_ARG, f"this error handler is for a {policy.kind}, not a {kind}")
    return Errhandler._of(policy)


def invoke(
    errhandler: Errhandler, handle: Handle[Any], code: int, abort: Callable[[int], object]
) -> None:
    """Handle the error `code` of the object `handle`; a fatal handler calls `abort(code)`."""
    policy = errhandler._live()
    if policy.fatal:
        abort(index(code))
    elif policy.function is not None:
        policy.function(handle._revive(handle._state), index(code))
