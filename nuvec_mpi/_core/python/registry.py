"""What the layers above have told the core about themselves."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps each result in an enum, slowly
from typing import Any

from ..._base.constants import F_SOURCE, F_TAG

_LOW_BITS = 31
_LOW_MASK = (1 << _LOW_BITS) - 1

#: Nothing is an instance of the empty tuple, which stands for a class that is not known yet.
ROLES: dict[str, Any] = {
    "request": (),
    "persistent": (),
    "status": (),
    "operations": (),
    "observer": None,
    "call": None,
    "trail": None,
}


def register(role: str, value: Any, /) -> None:
    """Tell the core of something that lies in a layer above it."""
    if role not in ROLES:
        raise ValueError(f"the core knows no role {role!r}")
    ROLES[role] = value


def set_handler(number: int, handler: Any, /) -> Any:
    """Do `signal.signal`."""
    return _signal.signal(number, handler)


def is_status(status: Any) -> bool:
    """Return whether an argument is None or a status."""
    return status is None or isinstance(status, ROLES["status"])


def fill_status(status: Any, source: int, tag: int, nbytes: int, cancelled: bool = False) -> None:
    """Set every field of a status but its error."""
    fields = status._fields
    fields[0] = nbytes & _LOW_MASK
    fields[1] = (nbytes >> _LOW_BITS << 1 | cancelled) & _LOW_MASK
    fields[F_SOURCE] = source if source < 0 else source & _LOW_MASK
    fields[F_TAG] = tag if tag < 0 else tag & _LOW_MASK
