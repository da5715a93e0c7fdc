"""Looking up error codes, and adding a program's own."""

from __future__ import annotations

from operator import index

from .._base import errorcodes
from .._base.constants import ERR_ARG, MAX_ERROR_STRING
from .._base.errors import MPIError
from .handle import as_text

__all__ = [
    "Add_error_class",
    "Add_error_code",
    "Add_error_string",
    "Get_error_class",
    "Get_error_string",
    "Remove_error_class",
    "Remove_error_code",
    "Remove_error_string",
]


def Get_error_class(errorcode: int) -> int:
    """Return the class of an error code."""
    return errorcodes.class_of(index(errorcode))


def Get_error_string(errorcode: int) -> str:
    """Return what an error code means."""
    return errorcodes.string_of(index(errorcode))


def Add_error_class() -> int:
    """Return a new error class."""
    return errorcodes.add(None)


def Add_error_code(errorclass: int) -> int:
    """Return a new error code of the given class."""
    if Get_error_class(errorclass) != errorclass:
        raise MPIError(ERR_ARG, f"{errorclass} is not an error class")
    return errorcodes.add(index(errorclass))


def Add_error_string(errorcode: int, string: str) -> None:
    """Say what an added error code or class means."""
    _check_added(errorcode)
    errorcodes.added_strings[errorcode] = as_text(string)[: MAX_ERROR_STRING - 1]


def Remove_error_class(errorclass: int) -> None:
    """Remove an added error class, once its codes and its string are gone."""
    _check_added(errorclass)
    if Get_error_class(errorclass) != errorclass:
        raise MPIError(ERR_ARG, f"{errorclass} is an error code, not a class")
    if list(errorcodes.added_classes.values()).count(errorclass) > 1:
        raise MPIError(ERR_ARG, f"error class {errorclass} still has codes")
    _remove(errorclass)


def Remove_error_code(errorcode: int) -> None:
    """Remove an added error code, once its string is gone."""
    _check_added(errorcode)
    if Get_error_class(errorcode) == errorcode:
        raise MPIError(ERR_ARG, f"{errorcode} is an error class, not a code")
    _remove(errorcode)


def Remove_error_string(errorcode: int) -> None:
    """Remove the string of an added error code or class."""
    _check_added(errorcode)
    if errorcodes.added_strings.pop(errorcode, None) is None:
        raise MPIError(ERR_ARG, f"error code {errorcode} has no string")


def _check_added(code: int) -> None:
    if index(code) not in errorcodes.added_classes:
        raise MPIError(ERR_ARG, f"{code} is not an error code that the program added")


def _remove(code: int) -> None:
    if code in errorcodes.added_strings:
        raise MPIError(ERR_ARG, f"error code {code} still has a string")
    del errorcodes.added_classes[code]
