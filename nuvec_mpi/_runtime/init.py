"""How this process becomes a rank."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from functools import cache, partial

from .._base.settings import Settings
from .._bootstrap.supervisor import attach
from .._core.choice import choose
from .._engine.engine import Engine
from . import assembly, keys, ptracer
from .finalize import hook_exit, look_for_exception
from .fork import after_fork
from .placement import discover
from .world import PROCESS


def init() -> Engine:
    """Join the job that started this process."""
    settings = Settings()
    core = choose()
    PROCESS.placement = placement = discover()
    if placement.launcher == "nuvec-mpirun":
        PROCESS.supervisor = attach(placement.rank)
    if core.name == "python" and not core.forced:
        # Only a rank knows this, since its Python need not be the launcher's.
        text = (
            f"this job lacks the compiled core (first seen on rank {placement.rank}), so the "
            f"slower Python core stands in: {core.reason}. NUVEC_MPI_CORE=python silences this."
        )
        PROCESS.tell_launcher("notice", key="core", text=text)
    ptracer.admit_the_job(placement, PROCESS.supervisor, settings)
    channel = placement.assemble(settings)
    secret = channel._key or keys.fresh()
    PROCESS.world = engine = assembly.assemble(channel, settings, secret, True, PROCESS.supervisor)
    PROCESS.main_thread = get_ident()
    adopt(engine)
    PROCESS.tell_launcher("joined")
    return engine


def adopt(engine: Engine) -> None:
    """End an engine when the process ends, and keep it out of forked children."""
    PROCESS.engines = [*(other for other in PROCESS.engines if not other.progress.closed), engine]
    engine.waiter.set_referee(PROCESS.referee)
    engine.waiter.stalls.on_look = partial(look_for_exception, engine)
    if sys.platform == "linux":
        supervisor = engine.launcher.supervisor
        with engine.lock:
            engine.status.open(supervisor.agent_pid() if supervisor else 0)
    _hook_interpreter()


@cache  # once for a process, whose forked children inherit the hooks
def _hook_interpreter() -> None:
    hook_exit()
    os.register_at_fork(after_in_child=after_fork)
