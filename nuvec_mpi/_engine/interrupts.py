"""Letting a Ctrl-C that reaches every rank be raised on each, ahead of the errors it causes."""

from __future__ import annotations

import time
from math import inf

from .._base.errors import Fault, MPIError
from .._core.guard import in_main_thread

#: Seconds by which one Ctrl-C may reach this rank later than it reached another.
_LAG = 0.3
#: After a wait in vain, errors are raised at once for so many seconds.
_SPARED_FOR = 30.0

_spared_at = -inf


def give_way(error: MPIError) -> None:
    """Let a Ctrl-C that is on its way here be raised instead of `error`.

    The rank that is interrupted first fails the call on the others. If they raised that,
    the `except KeyboardInterrupt` with which a program saves its work would not run there.
    """
    global _spared_at
    follows = isinstance(error, Fault) and error._follows_interrupt
    if follows and time.monotonic() > _spared_at + _SPARED_FOR and in_main_thread():
        try:
            time.sleep(_LAG)
        except KeyboardInterrupt:
            raise KeyboardInterrupt from None
        _spared_at = time.monotonic()
