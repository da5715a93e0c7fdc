"""The exceptions that users see."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from . import constants, errorcodes


class MPIError(RuntimeError):
    """An MPI error code, and what caused it. Programs know this class as `MPI.Exception`."""

    def __init__(self, ierr: int = constants.SUCCESS, /, detail: str = "") -> None:
        super().__init__(ierr)
        self._code = ierr if 0 <= ierr <= errorcodes.LARGEST else constants.ERR_UNKNOWN
        self._detail = detail

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, self.__dict__

    def __str__(self) -> str:
        return self.Get_error_string()

    def __repr__(self) -> str:
        return f"MPI.Exception({self._code})"

    def __int__(self) -> int:
        return self._code

    def __bool__(self) -> bool:
        return self._code != constants.SUCCESS

    def __hash__(self) -> int:
        return hash(self._code)

    def __eq__(self, other: object, /) -> bool:
        return self._code == other

    def __ne__(self, other: object, /) -> bool:
        return self._code != other

    def __lt__(self, other: int, /) -> bool:
        return self._code < other

    def __le__(self, other: int, /) -> bool:
        return self._code <= other

    def __gt__(self, other: int, /) -> bool:
        return self._code > other

    def __ge__(self, other: int, /) -> bool:
        return self._code >= other

    def Get_error_code(self) -> int:
        """Return the error code."""
        return self._code

    def Get_error_class(self) -> int:
        """Return the class of the error code."""
        return errorcodes.class_of(self._code)

    def Get_error_string(self) -> str:
        """Return what the code means, followed by the cause where that is known."""
        meaning = errorcodes.string_of(self._code)
        return f"{meaning}: {self._detail}" if self._detail else meaning

    @property
    def error_code(self) -> int:
        """The error code."""
        return self.Get_error_code()

    @property
    def error_class(self) -> int:
        """The class of the error code."""
        return self.Get_error_class()

    @property
    def error_string(self) -> str:
        """What the code means, followed by the cause where that is known."""
        return self.Get_error_string()


class Fault(MPIError):
    """A failure of the job. `ranks` holds the world ranks at fault, in order."""

    _default_code: int = constants.ERR_OTHER
    #: Whether Ctrl-C may have caused it, on the ranks at fault.
    _follows_interrupt = False
    #: Whether it ends the job if it is left uncaught in any thread, and not just in the main one.
    _ends_job = False

    def __init__(self, report: str, ranks: Iterable[int] = (), code: int | None = None) -> None:
        super().__init__(self._default_code if code is None else code, report)
        self.args = (report,)
        self.ranks = tuple(sorted(set(ranks)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._detail!r}, ranks={self.ranks})"

    def Get_error_string(self) -> str:
        """Return the report."""
        return self._detail

    def again(self, postscript: str = "") -> Fault:
        """Return a copy to raise elsewhere, since an exception collects its traceback."""
        copy = type(self)(self._detail + postscript, self.ranks, self._code)
        if self._follows_interrupt:
            copy._follows_interrupt = True
        if self._ends_job:
            copy._ends_job = True
        return copy


class RankTimeoutError(Fault):
    """A rank did not do its part before the deadline."""


class RankFailedError(Fault):
    """A rank that the call needs has raised, exited, aborted or been killed."""

    _default_code = constants.ERR_PROC_FAILED


class MismatchError(Fault):
    """Ranks disagree on what they are doing together."""

    _default_code = constants.ERR_NOT_SAME


class DeadlockError(Fault):
    """Ranks wait for each other, and none of them can go on."""


class CheckError(Fault):
    """The checker has found an incorrect use of MPI."""


class SettingError(MPIError, ValueError):
    """A variable or an argument that says how to start the job is wrong."""

    def __init__(self, report: str) -> None:
        super().__init__(constants.ERR_ARG, report)
        self.args = (report,)

    def __repr__(self) -> str:
        return f"SettingError({self._detail!r})"

    def Get_error_string(self) -> str:
        """Return the report."""
        return self._detail


def unsupported(what: str) -> NotImplementedError:
    """Return the error for a call that our own transport does not offer."""
    return NotImplementedError(
        f"{what} is not available on nuvec-mpi's own transport; "
        "set NUVEC_MPI_TRANSPORT=mpi to run on mpi4py and a real MPI library"
    )


# Tracebacks and pickles use the public names.
MPIError.__module__ = "nuvec_mpi.MPI"
MPIError.__name__ = MPIError.__qualname__ = "Exception"
for _public in (RankTimeoutError, RankFailedError, MismatchError, DeadlockError, CheckError):
    _public.__module__ = "nuvec_mpi"
