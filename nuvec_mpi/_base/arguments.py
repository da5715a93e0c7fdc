"""Arguments that many calls take."""

from __future__ import annotations

from operator import index
from typing import Any


def integer(value: Any) -> int:
    """Return a scalar argument as an int.

    mpi4py takes any real number for one, and truncates it: programs rely on `Split(rank / 2)`.
    """
    try:
        return index(value)
    except TypeError:
        if not hasattr(value, "__int__") or isinstance(value, str | bytes):
            raise
    return int(value)
