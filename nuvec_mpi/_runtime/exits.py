"""How the program is ending, which Python has no hooks to tell."""

from __future__ import annotations

import atexit
import gc
import sys
from _thread import get_ident
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from types import FrameType
from typing import Any, NoReturn

from .._base.stacks import Stack, one_line, stack_at
from .._engine import sites


class Exit:
    """A request to exit. `how` is "called sys.exit", or the like."""

    def __init__(self, how: str, status: object, site: str = "") -> None:
        self.code = status % 256 if isinstance(status, int) else int(status is not None)
        self.text = f"{how}({'' if status is None else repr(status)})" + (site and f" at {site}")
        self.thread = get_ident()


def on_sys_exit(
    note: Callable[[Exit], None], script: Callable[[], FrameType | None] = lambda: None
) -> None:
    """Call `note` for an uncaught `SystemExit`, before Python waits for threads or runs atexit.

    `script` returns the bottom frame of the main thread, if that is known.
    """
    exit_, member = sys.exit, vars(SystemExit)["code"]

    # Python offers no other way to learn the exit code while we can still tell the peers.
    def code(leaving: SystemExit) -> object:
        status = member.__get__(leaving)
        if sys._getframe().f_back is None:  # no Python code is asking
            how, site = vars(leaving).get("_nuvec_mpi") or _raised_at(leaving, script())
            note(Exit(how, status, site))
        return status

    def watch(leaving: SystemExit, name: str) -> None:
        vars(leaving)["_nuvec_mpi"] = f"called {name}", sites.here()

    @wraps(exit_)
    def noting_exit(status: Any = None, /) -> NoReturn:
        try:
            exit_(status)
        except SystemExit as leaving:
            watch(leaving, "sys.exit")
            raise

    def noting_quit(self: Any, code: Any = None) -> None:
        try:
            quit_(self, code)
        except SystemExit as leaving:
            watch(leaving, self.name)
            raise

    # A built-in type refuses `setattr`, but its dict is behind its read-only view.
    (members,) = gc.get_referents(vars(SystemExit))
    members["code"] = property(code, member.__set__, member.__delete__)
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    sys.exit = noting_exit
    if site_builtins := sys.modules.get("_sitebuiltins"):
        quit_, site_builtins.Quitter.__call__ = site_builtins.Quitter.__call__, noting_quit


def _raised_at(leaving: SystemExit, script: FrameType | None) -> tuple[str, str]:
    """Before Python 3.12 only a handler sets the traceback. The script's own line is left then."""
    stack = origin_of(leaving)
    if not stack and script and script.f_globals is vars(sys.modules.get("__main__", sys)):
        stack = stack_at([(script.f_code, script.f_lasti)])
    return "raised SystemExit", one_line(stack) if stack else ""


def origin_of(error: BaseException) -> Stack:
    """Return where the program was when an exception was raised."""
    steps, traceback = [], error.__traceback__
    while traceback is not None:
        steps.append((traceback.tb_frame.f_code, traceback.tb_lasti))
        traceback = traceback.tb_next
    return stack_at(reversed(steps))


def on_thread_crash(note: Callable[[str, BaseException], None]) -> None:
    """Call `note` with the name of each thread that an exception ends, whichever hook shows it."""
    import threading  # here, to keep start-up short

    def noting(invoke_hook: Callable[[Any], None]) -> Callable[[Any], None]:
        def invoke(thread: Any) -> None:
            error = sys.exc_info()[1]
            invoke_hook(thread)
            if error is not None and not isinstance(error, SystemExit):
                note(thread.name, error)

        return invoke

    if make := getattr(threading, "_make_invoke_excepthook", None):
        vars(threading)["_make_invoke_excepthook"] = lambda: noting(make())
        for thread in threading.enumerate():
            if earlier := vars(thread).get("_invoke_excepthook"):
                vars(thread)["_invoke_excepthook"] = noting(earlier)


def after_atexit(action: Callable[[], None]) -> None:
    """Call `action` after the last atexit handler, since any of them may use MPI."""
    # Handlers run newest first. So only with an older one does it take a `__del__` to be last.
    atexit.register(_Last(action).arm if atexit._ncallbacks() else action)


def ends_program(error: BaseException) -> bool:
    """In an excepthook: return False if the program itself shows `error`, and will go on."""
    if getattr(sys, "last_value", None) is not error or hasattr(sys, "ps1") or sys.flags.inspect:
        return False
    traceback = error.__traceback__
    return traceback is None or outermost(traceback.tb_frame) is not outermost(sys._getframe())


def outermost(frame: FrameType) -> FrameType:
    """Return the frame at the bottom of a stack."""
    while frame.f_back is not None:
        frame = frame.f_back
    return frame


def uncaught() -> BaseException | None:
    """Return the exception that has ended the program, whichever excepthook reported it."""
    error: BaseException | None = getattr(sys, "last_value", None)
    traceback = None if error is None or hasattr(sys, "ps1") else error.__traceback__
    if traceback is None or traceback.tb_frame.f_back is not None:
        return None
    # The outermost frame may have caught it and gone on; then it did not end on a raise.
    return None if has_returned(traceback.tb_frame) else error


def is_held_up(frame: FrameType) -> bool:
    """Return whether the main thread, on its way out, waits for other threads or processes."""
    return outermost(frame).f_globals.get("__name__") in ("threading", "multiprocessing.util")


def has_returned(frame: FrameType) -> bool:
    """Return whether a frame that has ended did so without an exception."""
    import opcode  # here, to keep start-up short

    return opcode.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")


def flush_output() -> None:
    """Write out what the program has printed, as far as its streams still work."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


class _Last:
    """Acts as it is freed: the atexit module drops its references when all handlers have run."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._armed = False

    def arm(self) -> None:
        self._armed = True

    def __del__(self) -> None:
        if self._armed:
            self._action()
