"""How the program is ending, which Python has no hooks to tell."""

from __future__ import annotations

import atexit
import sys
from _thread import get_ident
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from types import FrameType
from typing import Any, NoReturn

from .._engine import sites


class Exit:
    """A request to exit. `how` is "called sys.exit", or the like."""

    def __init__(self, how: str, status: object, site: str = "") -> None:
        self.code = status % 256 if isinstance(status, int) else int(status is not None)
        self.text = f"{how}({'' if status is None else repr(status)})" + (site and f" at {site}")
        self.thread = get_ident()


def on_sys_exit(note: Callable[[Exit], None]) -> None:
    """Call `note` for an uncaught `sys.exit`, `exit` or `quit`, before the atexit handlers run."""
    exit_ = sys.exit

    def watch(leaving: SystemExit, name: str, status: object) -> None:
        call = Exit(f"called {name}", status, sites.here())
        leaving.__dict__.setdefault("_nuvec_mpi", []).append(_UncaughtExit(note, call))

    # Python offers no other way to learn the exit code while we can still tell the peers.
    @wraps(exit_)
    def noting_exit(status: Any = None, /) -> NoReturn:
        try:
            exit_(status)
        except SystemExit as leaving:
            watch(leaving, "sys.exit", status)
            raise

    def noting_quit(self: Any, code: Any = None) -> None:
        try:
            quit_(self, code)
        except SystemExit as leaving:
            watch(leaving, self.name, code)
            raise

    sys.exit = noting_exit
    if site_builtins := sys.modules.get("_sitebuiltins"):
        quit_, site_builtins.Quitter.__call__ = site_builtins.Quitter.__call__, noting_quit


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


class _UncaughtExit:
    """Kept on a SystemExit. If no Python code runs when that is freed, nobody caught it."""

    def __init__(self, note: Callable[[Exit], None], call: Exit) -> None:
        self._note = note
        self._call = call

    def __reduce__(self) -> tuple[type[object], tuple[()]]:
        return object, ()  # a pool of workers may pickle the exception

    def __del__(self) -> None:
        if sys._getframe().f_back is None:
            self._note(self._call)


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
