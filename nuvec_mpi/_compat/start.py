"""Starts the star when `MPI` is imported, as `mpi4py.rc` says."""

from __future__ import annotations

import os
from typing import Any

from .._api.environment import START, Init_thread, Is_initialized, await_init
from .._api.errhandler import ERRORS_ABORT, ERRORS_ARE_FATAL, ERRORS_RETURN
from .._api.handle import export_checks
from .._base.settings import Settings
from .linked import loads
from .rc import option

_LEVELS = ("single", "funneled", "serialized", "multiple")
_HANDLERS = {"exception": ERRORS_RETURN, "abort": ERRORS_ABORT}


def start(namespace: dict[str, Any]) -> None:
    """Initialize MPI, unless the program has said that it will."""
    if Is_initialized():
        return  # the module is being reloaded
    if os.environ.get("NUVEC_MPI_CHECK") and Settings().check:
        from .._check.install import install  # here, to keep start-up short

        install(namespace)
    if os.environ.get("NUVEC_MPI_TRACE"):
        from .._trace import recorder  # here, to keep start-up short

        recorder.start(namespace)
    loads.before_star()
    export_checks[:] = [loads.check_export]
    START.errhandler = _HANDLERS.get(option("errors"), ERRORS_ARE_FATAL)
    if option("initialize"):
        Init_thread(_LEVELS.index(option("thread_level")) if option("threads") else 0)
    else:
        await_init()
    loads.after_star()
