"""The ways in which a rank ends: `Finalize`, `Abort`, an exception, or the program's exit."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from types import FrameType, TracebackType
from typing import NoReturn

from .._base.errors import Fault, MismatchError, RankFailedError, RankTimeoutError
from .._engine import sites
from .._engine.engine import Engine
from .._engine.fates import Fate
from .._engine.leaving import leave, linger, say_goodbye
from . import exits, world
from .world import PROCESS, without_our_frames

#: Seconds more that a bystander waits, so that the first cause ends the job with its own code.
_BYSTANDER_DELAY = 0.3
#: Seconds for which threads and children may delay the news of an exit with an error.
_HELD_UP = 0.5
#: These launchers need no help to end a job, or there is nobody to ask.
_UNHELPED = ("none", "variables", "nuvec-mpirun")
#: What a shell reports for a process that Ctrl-C has ended.
_INTERRUPTED = 130


class _Ending:
    """What is known so far of how the program ends."""

    #: The uncaught exception, as the other ranks have been told of it.
    failure: Fate | None = None
    #: The `sys.exit` that has ended the program.
    exit: exits.Exit | None = None
    #: The bottom frame of the thread that initialized MPI.
    outermost: FrameType | None = None


_ENDING = _Ending()


# Ending by choice


def finalize() -> None:
    """Leave the job, and carry on as a plain process."""
    assert PROCESS.world is not None
    PROCESS.finalized = True
    PROCESS.tell_launcher("bye")
    if error := leave(PROCESS.world, Fate(f"called Finalize at {_call_site()}", clean=True)):
        raise error


def abort(code: int) -> NoReturn:
    """End the job now."""
    text = f"called Abort({code}) at {_call_site()}"
    exits.flush_output()
    if PROCESS.supervisor is None:
        rank = PROCESS.engines[-1].me.card.rank if PROCESS.engines else PROCESS.placement.rank
        print(f"nuvec-mpi: rank {rank} {text}", file=sys.stderr, flush=True)
    status = code % 256 or int(code != 0)
    PROCESS.tell_launcher("abort", code=status, text=text)
    try:
        _leave_now(Fate(text))
        PROCESS.placement.abort(status)
    finally:
        os._exit(status)


def _leave_now(fate: Fate) -> None:
    for job in PROCESS.children:
        job.notify_failure()
    for engine in PROCESS.engines:
        leave(engine, fate)


# Ending with the interpreter


def hook_exit() -> None:
    """Learn how the program ends, and finalize then."""
    report = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        if not exits.ends_program(error):
            report(kind, error, traceback)
            return
        if report is not sys.__excepthook__ or not (
            PROCESS.supervisor or PROCESS.placement.size > 1
        ):
            report(kind, error, traceback)
        elif PROCESS.supervisor is None:
            # Python writes a word at a time, and another launcher would mix the ranks' words.
            with suppress(OSError, ValueError, AttributeError):
                sys.stderr.write(_traceback_of(error) + "\n")
        _fail(error)

    sys.excepthook = excepthook
    exits.on_sys_exit(_note_exit)
    exits.after_atexit(_at_exit)
    _ENDING.outermost = exits.outermost(sys._getframe())


def _note_exit(call: exits.Exit) -> None:
    if call.thread == PROCESS.main_thread:
        _ENDING.exit = call
        if call.code and PROCESS.world is not None and PROCESS.placement.size > 1:
            with PROCESS.world.lock:
                PROCESS.world.after(_HELD_UP, _look_at_exit)


def _look_at_exit() -> None:
    """Tell everybody of a failing exit that a thread or a child holds up, perhaps for ever."""
    assert PROCESS.world is not None
    frame = sys._current_frames().get(PROCESS.main_thread)
    if frame is not None and exits.is_held_up(frame) and not PROCESS.world.waits:
        say_goodbye(PROCESS.world, _announce_exit())
    elif not PROCESS.finalized:
        PROCESS.world.after(_HELD_UP, _look_at_exit)


def _announce_exit() -> Fate:
    assert _ENDING.exit is not None
    PROCESS.exit_code, text = _ENDING.exit.code, _ENDING.exit.text
    PROCESS.tell_launcher("exiting", text=text, code=PROCESS.exit_code)
    return Fate(
        f"exited with code {PROCESS.exit_code}: it {text}", not PROCESS.exit_code, early=True
    )


def _fail(error: BaseException) -> None:
    """Tell everybody of an uncaught exception at once: other threads may delay the exit."""
    if _ENDING.failure is not None:
        return
    text = _traceback_of(error)
    PROCESS.exit_code = _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    error = _fault_behind(error) or error
    ranks = error.ranks if isinstance(error, Fault) else ()
    blames = ranks if isinstance(error, RankFailedError | RankTimeoutError) else ()
    _ENDING.failure = Fate(f"raised an exception:\n{text}", blames=blames)
    exits.flush_output()
    PROCESS.tell_launcher("raised", text=text, kind=type(error).__name__, ranks=list(ranks))
    for job in PROCESS.children:
        job.notify_failure()
    for engine in PROCESS.engines:
        say_goodbye(engine, _ENDING.failure)
    if _ends_job() and PROCESS.world is not None:
        with PROCESS.world.lock:
            PROCESS.world.after(world._GRACE + 1, _end_job)


def _ends_job() -> bool:
    return PROCESS.placement.launcher not in _UNHELPED and PROCESS.placement.size > 1


def _end_job() -> None:
    exits.flush_output()
    PROCESS.placement.abort(PROCESS.exit_code)
    os._exit(PROCESS.exit_code)


def _fate_at_exit() -> Fate:
    outermost, _ENDING.outermost = _ENDING.outermost, None
    if (error := exits.uncaught()) is not None:  # another excepthook may have replaced ours
        _fail(error)
    if _ENDING.failure is not None:
        return _ENDING.failure
    if _ENDING.exit is not None:
        return _announce_exit()
    if PROCESS.exit_code:
        return Fate(f"exited with code {PROCESS.exit_code}")
    if outermost is None or outermost.f_globals.get("__name__") == "threading":
        return Fate("reached the end of its program", clean=True, vague=True)
    if exits.has_returned(outermost):
        return Fate("reached the end of its program (exit code 0)", clean=True)
    # Only a launcher can learn the code of a SystemExit that was raised directly.
    return Fate("exited by raising SystemExit", clean=True, vague=True, early=True)


def _at_exit() -> None:
    """Finalize, after every atexit handler of the program has run."""
    try:
        _leave_at_exit()
    except KeyboardInterrupt:  # a rank may wait here for hours, to deliver what it has sent
        PROCESS.exit_code = PROCESS.exit_code or _INTERRUPTED
        _leave_now(Fate("was stopped by KeyboardInterrupt as it exited"))
        _force_exit_code(PROCESS.exit_code)


def _leave_at_exit() -> None:
    fate = _fate_at_exit()
    mismatch: MismatchError | None = None
    if PROCESS.world is not None and not PROCESS.finalized and fate.clean:
        PROCESS.before_exit()
        PROCESS.tell_launcher("bye", at_exit=True)
    PROCESS.finalized = True
    for job in () if fate.clean else PROCESS.children:
        job.notify_failure()
    if not fate.clean and _ends_job() and PROCESS.world is not None:
        _wait_for_survivors(PROCESS.world, fate)
    for engine in PROCESS.engines:
        mismatch = leave(engine, fate) or mismatch
    if mismatch is not None:
        if PROCESS.supervisor is None:
            print(f"nuvec_mpi.MismatchError: {mismatch}", file=sys.stderr)
        _fail(mismatch)
        _force_exit_code(PROCESS.exit_code)
    if PROCESS.children:
        _wait_for_children()
    if fate.clean and mismatch is None:
        PROCESS.placement.finalize()
    elif _ends_job():
        exits.flush_output()
        PROCESS.placement.abort(PROCESS.exit_code)


def _wait_for_children() -> None:
    exits.flush_output()
    codes = [job.wait() for job in PROCESS.children]
    if any(codes) and not PROCESS.exit_code:
        PROCESS.exit_code = next(filter(None, codes))
        PROCESS.tell_launcher("exiting", text="spawned a job that failed", code=PROCESS.exit_code)
        _force_exit_code(PROCESS.exit_code)


def _wait_for_survivors(engine: Engine, fate: Fate) -> None:
    """Give the others time to save their work, as our own launcher would."""
    say_goodbye(engine, fate)
    others = set(engine.world) - {engine.me}
    if not engine.closed:
        with engine.lock:
            for peer in others:
                engine.need_link(peer)
        linger(engine, lambda: others <= engine.fates.known.keys(), world._GRACE)
        if fate.blames:
            linger(engine, lambda: False, _BYSTANDER_DELAY)


def _fault_behind(error: BaseException | None) -> Fault | None:
    """Return the error of ours that a library has passed on with `raise ... from`."""
    seen = set()
    while error is not None and not isinstance(error, Fault) and id(error) not in seen:
        seen.add(id(error))
        error = error.__cause__
    return error if isinstance(error, Fault) else None


def _traceback_of(error: BaseException) -> str:
    import traceback  # here, to keep start-up short

    return "".join(traceback.format_exception(without_our_frames(error))).rstrip()


def _call_site() -> str:
    return sites.place(sites.caller(sys._getframe())[1])


def _force_exit_code(code: int) -> None:
    """Have the process end with `code`, but only after Python has closed its files."""
    import ctypes  # here, to keep start-up short

    libc = ctypes.CDLL(None)
    register = libc["__cxa_atexit"]
    register.argtypes = [ctypes.c_void_p] * 3
    register(ctypes.cast(libc._exit, ctypes.c_void_p), code, None)
