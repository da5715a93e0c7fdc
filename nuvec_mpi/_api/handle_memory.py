"""What programs ask in order to pass a handle to compiled code."""

from __future__ import annotations

from typing import Any

from .._base.constants import F_STATUS_SIZE
from .._base.errors import unsupported
from .._data.memory import address_of
from .handle import Handle, export_checks
from .status import Status

__all__ = ["_addressof", "_handleof", "_sizeof"]

_C_INT = 4


def _sizeof(arg: Any) -> int:
    """Return the size in bytes of a status, or of a handle's integer."""
    cls = arg if isinstance(arg, type) else type(arg)
    if not issubclass(cls, Status | Handle):
        raise TypeError(f"expected an MPI class or object, got {cls.__name__}")
    return _C_INT * (F_STATUS_SIZE if issubclass(cls, Status) else 1)


def _addressof(arg: Any) -> int:
    """Return the address of a status. Other objects have no C structure behind them."""
    if isinstance(arg, Status):
        return address_of(arg.tomemory())
    if isinstance(arg, Handle):
        raise unsupported(f"Passing a {type(arg).__name__} to compiled MPI code")
    raise TypeError(f"expected an MPI object, got {type(arg).__name__}")


def _handleof(arg: Any) -> int:
    """Return an object's `handle`, or the address of a status."""
    if not isinstance(arg, Handle):
        return _addressof(arg)
    for check in export_checks:
        check(True)
    return arg.handle
