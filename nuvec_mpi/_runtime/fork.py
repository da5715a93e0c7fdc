"""A forked child is no rank: it closes its copies of our descriptors, and does not finalize."""

from __future__ import annotations

import os

from .._engine.blocked import blocked_in
from .._engine.progress import standby_threads
from .._engine.threads import crashes
from .placement import Placement
from .world import PROCESS


def after_fork() -> None:
    """In the child, forget the parent's job."""
    for engine in PROCESS.engines:
        engine.disown()
    while PROCESS.children:
        PROCESS.children.pop().disown()
    if PROCESS.supervisor is not None:
        PROCESS.supervisor.close()
    PROCESS.pid, PROCESS.engines, PROCESS.supervisor = os.getpid(), [], None
    PROCESS.placement, PROCESS.before_exit = Placement(), lambda: None
    PROCESS.audit = lambda is_clean: None
    standby_threads.clear()
    blocked_in.clear()
    crashes.clear()
