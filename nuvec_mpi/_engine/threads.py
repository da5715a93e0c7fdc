"""What a thread that is not in MPI is doing, read from its stack. This knows of no engine."""

from __future__ import annotations

import gc
import sys
from collections.abc import Collection, Mapping
from enum import Enum
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from .._base.stacks import thread_frames

#: Threads that libraries leave running, by module and function. They never call MPI, and give
#: no work to a thread that might.
_CHORES = {("tqdm._monitor", "run"), ("multiprocessing.queues", "_feed")}
_THREAD_POOL, _PROCESS_POOL = "concurrent.futures.thread", "concurrent.futures.process"
_POOL = "multiprocessing.pool"
_POOL_HANDLERS = {(_POOL, f"_handle_{what}") for what in ("workers", "tasks", "results")}
#: In these modules, or on a line with one of these names, a thread waits for a process or a person.
_OUTSIDE_MODULES = {"subprocess", "multiprocessing.process", "bdb", "pdb", "getpass"}
_OUTSIDE_NAMES = {"input", "stdin", "system", "waitpid"}

#: What is said of each thread of this process that an exception has ended, oldest first.
crashes: list[str] = []

#: A thread's frames by module and function, the innermost first.
_Calls = dict[tuple[Any, str], FrameType]


class Role(Enum):
    """What is known of a thread."""

    IDLE = "a library's own, which has nothing to do until another thread gives it something"
    PARKED = "it waits for another thread"
    NAPPING = "it waits for an event with a timeout, which is also a way to sleep"
    WORKING = "it runs a pool's task, or waits for another process or for a person"
    UNKNOWN = "it computes, sleeps, or is blocked in something that we can't see into"


def role_of(frame: FrameType) -> Role:
    """Return the role of the thread whose innermost frame this is."""
    calls = _calls_of(frame)
    top, start = next(iter(calls)), _start_of(calls)
    if start in _CHORES or top in ((_THREAD_POOL, "_worker"), (_POOL, "worker")):
        return Role.IDLE
    if start in _POOL_HANDLERS:
        names = calls[start].f_locals
        if not names.get("cache", True):
            return Role.IDLE
        return Role.WORKING if names.get("wrap_exception") else Role.PARKED  # processes, or threads
    if manager := calls.get((_PROCESS_POOL, "wait_result_broken_or_wakeup")):
        return Role.WORKING if manager.f_locals["self"].pending_work_items else Role.IDLE
    if listener := calls.get(("logging.handlers", "dequeue")):
        # Another kind of queue may be fed by a process, or hide a record that is being taken.
        is_plain = top == ("threading", "wait") and ("queue", "get") in calls
        queue = getattr(listener.f_locals["self"].queue, "queue", True)
        return Role.IDLE if is_plain and not queue else Role.PARKED
    if any(module in _OUTSIDE_MODULES for module, _ in list(calls)[: _inner_part(calls)]):
        return Role.WORKING
    if top[0] == "threading" and top[1] != "run":
        return _role_in_threading(frame)
    in_task = (_THREAD_POOL, "run") in calls or start == (_POOL, "worker")
    return Role.WORKING if in_task or _names_on_line(frame) & _OUTSIDE_NAMES else Role.UNKNOWN


def _calls_of(frame: FrameType | None) -> _Calls:
    calls: _Calls = {}
    while frame is not None:
        calls.setdefault((frame.f_globals.get("__name__"), frame.f_code.co_name), frame)
        frame = frame.f_back
    return calls


def _start_of(calls: _Calls) -> tuple[Any, str] | None:
    return next((call for call in reversed(calls) if call[0] != "threading"), None)


def does_chores(frame: FrameType | None) -> bool:
    """Return whether a thread is a library's own, and known to have nothing to do with MPI."""
    return _start_of(_calls_of(frame)) in _CHORES


def _inner_part(calls: _Calls) -> int:
    """Return how many of the innermost calls are the standard library's."""
    modules = [str(module).partition(".")[0] for module, _ in calls]
    return next(
        (at for at, top in enumerate(modules) if top not in sys.stdlib_module_names), len(modules)
    )


def _role_in_threading(frame: FrameType) -> Role:
    event = frame.f_back  # the frame of `Event.wait` is outside that of `Condition.wait`
    if event is None or event.f_code.co_name != "wait" or event.f_globals is not frame.f_globals:
        return Role.PARKED
    if frame.f_locals.get("timeout") is None:
        return Role.PARKED
    timer = frame.f_globals["Timer"].run.__code__
    is_timer = event.f_back is not None and event.f_back.f_code is timer
    return Role.UNKNOWN if is_timer else Role.NAPPING


def _names_on_line(frame: FrameType) -> frozenset[str]:
    return _names_at(frame.f_code, frame.f_lineno)


@lru_cache(maxsize=64)
def _names_at(code: CodeType, line: int) -> frozenset[str]:
    if {"sleep", *_OUTSIDE_NAMES}.isdisjoint(code.co_names):
        return frozenset()
    import dis  # here, to keep start-up short

    spans = [range(start, end) for start, end, number in code.co_lines() if number == line]
    return frozenset(
        step.argval
        for step in dis.get_instructions(code)
        if step.opcode in dis.hasname and any(step.offset in span for span in spans)
    )


def is_asleep(frame: FrameType) -> bool:
    """Return whether a thread seems to do no more than let time pass."""
    role = role_of(frame)
    in_event_loop = frame.f_globals.get("__name__") == "selectors"
    return role is not Role.WORKING and (
        role is not Role.UNKNOWN or in_event_loop or "sleep" in _names_on_line(frame)
    )


def is_at_prompt(frame: FrameType) -> bool:
    """Return whether a thread is in a debugger or a console."""
    return any(call[1] in ("cmdloop", "interaction", "interact") for call in _calls_of(frame))


def has_unstarted_tasks() -> bool:
    """Return whether a thread pool has a task that no worker has begun. This is slow.

    The stack of a worker that has just been handed one is that of an idle worker.
    """
    tops = [next(iter(_calls_of(frame))) for frame in thread_frames().values()]
    if (_THREAD_POOL, "_worker") not in tops:
        return False
    kind = sys.modules[_THREAD_POOL]._WorkItem
    tasks = [each for each in gc.get_referrers(kind) if type(each) is kind]
    futures = [getattr(task, "future", None) for task in tasks]
    return any(getattr(future, "_state", "PENDING") == "PENDING" for future in futures)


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


def known_threads() -> dict[int, Any]:
    """Return the `threading.Thread` of each thread that has one."""
    return dict(getattr(sys.modules.get("threading"), "_active", ()))


def bystanders(
    frames: Mapping[int, FrameType], waiting: Collection[int], main: int
) -> list[int] | None:
    """Return the threads that might yet act while some wait in MPI, or None if the rank is at work.

    It is at work unless its main thread waits in MPI too, or for threads that do. Whether a thread
    computes is not seen here, but by the processor time. If none is in MPI, all must wait.
    """
    roles = {thread: role_of(frames[thread]) for thread in frames if thread not in waiting}
    if Role.WORKING in roles.values():
        return None
    if not waiting and not {*roles.values()} <= {Role.IDLE, Role.PARKED}:
        return None
    if main in roles:
        lasting = [thread for thread, each in known_threads().items() if not each.daemon]
        awaited = map(roles.get, joined_by(frames[main]) or lasting)
        if roles[main] is not Role.PARKED or Role.UNKNOWN in awaited:
            return None
    return [thread for thread, role in roles.items() if role is not Role.IDLE]
