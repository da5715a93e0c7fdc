"""What a thread that is not in MPI is doing, read from its stack."""

from __future__ import annotations

from types import FrameType

#: Threads that libraries leave running, by module and function. They never call MPI, and give
#: no work to a thread that might.
_CHORES = {("tqdm._monitor", "run"), ("multiprocessing.queues", "_feed")}


def joined_by(frame: FrameType) -> list[int]:
    """Return the threads whose end a thread awaits with no timeout, if that is what it does."""
    name, outer, threading = frame.f_code.co_name, frame.f_back, frame.f_globals
    if threading.get("__name__") != "threading":
        return []
    if name == "_wait_for_tstate_lock" and outer is not None:
        return joined_by(outer)
    if name == "join" and frame.f_locals["timeout"] is None:
        return [frame.f_locals["self"].ident]
    if name == "_shutdown":
        main = threading["main_thread"]()
        return [each.ident for each in threading["enumerate"]() if not each.daemon and each != main]
    return []


def does_chores(frame: FrameType | None) -> bool:
    """Return whether a thread is a library's own, and known to have nothing to do with MPI."""
    started_with = None
    while frame is not None:
        if (module := frame.f_globals.get("__name__")) != "threading":
            started_with = module, frame.f_code.co_name
        frame = frame.f_back
    return started_with in _CHORES
