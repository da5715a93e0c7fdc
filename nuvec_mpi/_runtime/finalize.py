"""The ways in which a rank ends: `Finalize`, `Abort`, an exception, or the program's exit."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from types import FrameType, TracebackType
from typing import NoReturn

from .._base.errors import Fault, MPIError, RankFailedError, RankTimeoutError
from .._base.stacks import one_line, thread_frames
from .._engine import sites, threads
from .._engine.engine import Engine
from .._engine.exit_states import Ending, PeerExit
from .._engine.finalize import leave, linger, say_goodbye
from . import exits, teardown, world
from .world import PROCESS, without_our_frames

#: Seconds more that a bystander waits, so that the first cause ends the job with its own code.
_BYSTANDER_DELAY = 0.3
#: Seconds for which threads and children may delay the news of an exit with an error.
_HELD_UP = 0.5
#: Seconds for which an excepthook, or a thread that is in MPI, may go on after the main thread has
#: failed.
_LAST_WORDS = 3.0
#: Of more threads that have died, only the first are told of.
_CRASHES = 3
#: These launchers need no help to end a job, or there is nobody to ask.
_UNHELPED = ("none", "variables", "nuvec-mpirun")
#: What a shell reports for a process that Ctrl-C has ended.
_INTERRUPTED = 130


class _Ending:
    """What is known so far of how the program ends."""

    #: The uncaught exception, as the other ranks have been told of it.
    failure: PeerExit | None = None
    #: The `sys.exit` that has ended the program.
    exit: exits.Exit | None = None
    #: Whether the program has asked, as `python -m mpi4py` does, that this exit abort the job.
    aborts = False
    #: Whether that exception has left the main thread running: in an excepthook, or unharmed.
    stays = False
    #: When the main thread was first seen to have failed.
    failed_at = inf
    #: The bottom frame of the thread that initialized MPI.
    outermost: FrameType | None = None


_ENDING = _Ending()


# Ending by choice


def finalize() -> None:
    """Leave the job, wait until all ranks have, and carry on as a plain process."""
    assert PROCESS.world is not None
    PROCESS.finalized = True
    PROCESS.tell_launcher("bye")
    own = PeerExit(f"called Finalize at {sites.here()}", Ending.FINISHED, waits=True)
    if error := leave(PROCESS.world, own) or PROCESS.audit(True):
        raise error


def abort(code: int) -> NoReturn:
    """End the job now."""
    text = f"called Abort({code}) at {sites.here()}"
    exits.flush_output()
    if PROCESS.supervisor is None:
        rank = PROCESS.engines[-1].me.card.rank if PROCESS.engines else PROCESS.placement.rank
        print(f"nuvec-mpi: rank {rank} {text}", file=sys.stderr, flush=True)
    status = code % 256 or int(code != 0)
    PROCESS.tell_launcher("abort", code=status, text=text)
    try:
        _leave_now(PeerExit(text))
        PROCESS.placement.abort(status)
    finally:
        os._exit(status)


def _leave_now(own: PeerExit) -> None:
    for job in PROCESS.children:
        job.notify_failure()
    for engine in PROCESS.engines:
        leave(engine, own)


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
    exits.on_sys_exit(_note_exit, lambda: _ENDING.outermost)
    exits.on_thread_crash(_note_crash)
    exits.after_atexit(_at_exit)
    _ENDING.outermost = exits.outermost(sys._getframe())


def _note_crash(name: str, error: BaseException) -> None:
    if isinstance(error, Fault) and error._ends_job:
        _ENDING.stays = True
        _fail(error)
    elif len(threads.crashes) < _CRASHES:
        import traceback  # here, to keep start-up short

        said = traceback.format_exception_only(error)[-1].strip().partition("\n")[0][:200]
        threads.crashes.append(
            f"the thread {name} died of {said}, at {one_line(exits.origin_of(error))}"
        )


def look_for_exception(engine: Engine) -> None:
    """Notice an exception that the program's excepthook has kept from ours. Hold the lock."""
    if _ENDING.failure is None and len(engine.peers.by_id) > 1 and (error := exits.uncaught()):
        frame = thread_frames().get(PROCESS.main_thread)
        if frame is None or engine.launcher.paused or threads.is_at_prompt(frame):
            return
        origin = error.__traceback__ and error.__traceback__.tb_frame
        if exits.outermost(frame) in (_ENDING.outermost, origin):
            return  # the program runs, and has only kept an exception for a debugger
        if exits.is_held_up(frame) or _has_had_its_time():
            _ENDING.stays = not exits.is_held_up(frame)
            engine.progress.soon(partial(_fail, error))


def _has_had_its_time() -> bool:
    _ENDING.failed_at = min(_ENDING.failed_at, monotonic())
    return monotonic() - _ENDING.failed_at >= _LAST_WORDS


def _note_exit(call: exits.Exit) -> None:
    if call.thread == PROCESS.main_thread:
        _ENDING.exit, _ENDING.aborts = call, bool(PROCESS.exit_code)
        if call.code and PROCESS.world is not None and PROCESS.placement.size > 1:
            with PROCESS.world.lock:
                PROCESS.world.progress.after(_HELD_UP, _look_at_exit)


def _is_held_up() -> bool:
    frame = thread_frames().get(PROCESS.main_thread)
    return frame is not None and exits.is_held_up(frame)


def _look_at_exit() -> None:
    """Tell everybody of a failing exit that a thread or a child holds up, perhaps for ever."""
    assert PROCESS.world is not None
    if _is_held_up() and (not PROCESS.world.blocked or _has_had_its_time()):
        say_goodbye(PROCESS.world, _announce_exit())
        PROCESS.world.progress.after(_LAST_WORDS, partial(_stop_threads, PROCESS.world))
    elif not PROCESS.finalized:
        PROCESS.world.progress.after(_HELD_UP, _look_at_exit)


def _stop_threads(engine: Engine) -> None:
    """Keep the threads of a rank that has failed from holding its process for ever."""
    owes = any(engine.progress.traffic(peer).sending for peer in engine.progress.links)
    if PROCESS.finalized:
        return
    if not (_ENDING.stays or _is_held_up()) or (owes and _ENDING.failure is None):
        engine.progress.after(_HELD_UP, partial(_stop_threads, engine))
    elif _ENDING.failure is not None and PROCESS.supervisor is None:
        engine.progress.soon(_end_job)
    else:  # our launcher decides how long the rank may live
        engine.progress.soon(partial(_close, engine))


def _close(engine: Engine) -> None:
    engine.close("the main thread of this rank has failed, so its other threads can't use MPI")


def _announce_exit() -> PeerExit:
    assert _ENDING.exit is not None
    PROCESS.exit_code, text = _ENDING.exit.code, _ENDING.exit.text
    code, aborts = PROCESS.exit_code, _ENDING.aborts or _follows_fault()
    PROCESS.tell_launcher("exiting", text=text, code=code, aborts=aborts)
    ending = Ending.FAILED if code else Ending.LEFT
    by_choice = bool(code) and not aborts
    return PeerExit(f"exited with code {code}: it {text}", ending, by_choice=by_choice)


def _follows_fault() -> bool:
    """Return whether this rank leaves over an error that it has caught. Others may be stuck."""
    if (engine := PROCESS.world) is None or PROCESS.finalized:
        return False
    with engine.lock:
        return bool(engine.exits.recent_blame()) or any(each.refusal for each in engine.contexts)


def _fail(error: BaseException) -> None:
    """Tell everybody of an uncaught exception at once: other threads may delay the exit."""
    if _ENDING.failure is not None:
        return
    text = _traceback_of(error)
    interrupted = isinstance(error, KeyboardInterrupt)
    PROCESS.exit_code = _INTERRUPTED if interrupted else 1
    ending = Ending.INTERRUPTED if interrupted else Ending.FAILED
    error = _fault_behind(error) or error
    ranks = error.ranks if isinstance(error, Fault) else ()
    blames = ranks if isinstance(error, RankFailedError | RankTimeoutError) else ()
    _ENDING.failure = PeerExit("raised an exception", ending, text, blames=blames)
    exits.flush_output()
    PROCESS.tell_launcher("raised", text=text, kind=type(error).__name__, ranks=list(ranks))
    for job in PROCESS.children:
        job.notify_failure()
    for engine in PROCESS.engines:
        say_goodbye(engine, _ENDING.failure)
        if len(engine.peers.by_id) > 1:
            with engine.lock:
                engine.progress.after(world._GRACE + 1, partial(_stop_threads, engine))
    if _ends_job() and PROCESS.world is not None:
        with PROCESS.world.lock:
            PROCESS.world.progress.after(world._GRACE + 1, _end_job)


def _ends_job() -> bool:
    return PROCESS.placement.launcher not in _UNHELPED and PROCESS.placement.size > 1


def _end_job() -> None:
    exits.flush_output()
    PROCESS.placement.abort(PROCESS.exit_code)
    os._exit(PROCESS.exit_code)


def _own_exit() -> PeerExit:
    outermost, _ENDING.outermost = _ENDING.outermost, None
    if (error := exits.uncaught()) is not None:  # another excepthook may have replaced ours
        _fail(error)
    if _ENDING.failure is not None:
        return _ENDING.failure
    if _ENDING.exit is not None:
        return _announce_exit()
    if PROCESS.exit_code:
        PROCESS.tell_launcher("exiting", text="", code=PROCESS.exit_code, aborts=True)
        return PeerExit(f"exited with code {PROCESS.exit_code}")
    if outermost is None or outermost.f_globals.get("__name__") == "threading":
        return PeerExit("reached the end of its program", Ending.SEEMS_FINISHED)
    if exits.has_returned(outermost):
        return PeerExit("reached the end of its program (exit code 0)", Ending.FINISHED)
    # Only a launcher can learn the code of a SystemExit that was raised directly.
    return PeerExit("exited by raising SystemExit", Ending.SEEMS_LEFT)


def _at_exit() -> None:
    """After the program's atexit handlers: finalize, as a rule after its destructors too."""
    own = _own_exit()
    engines = [engine for engine in PROCESS.engines if not engine.progress.closed]
    # After an exception the peers have been told, and the job is to end soon.
    told = _ENDING.failure is not None and any(len(each.peers.by_id) > 1 for each in engines)
    # A program that runs the handlers itself is about to call `os._exit`.
    is_exiting = sites.is_ours(exits.outermost(sys._getframe()))
    if engines and is_exiting and not told:
        teardown.after_globals(partial(_warn_libraries, own), partial(_finalize_at_exit, own))
        for engine in engines:
            engine.progress.halt_other_threads()
    else:
        _warn_libraries(own)
        _finalize_at_exit(own)


def _warn_libraries(own: PeerExit) -> None:
    if PROCESS.world is not None and not PROCESS.finalized and own.clean:
        with suppress(MPIError):  # what the callback raised has been printed
            PROCESS.before_exit()


def _finalize_at_exit(own: PeerExit) -> None:
    try:
        _leave_at_exit(own)
    except KeyboardInterrupt:  # a rank may wait here for hours, to deliver what it has sent
        PROCESS.exit_code = PROCESS.exit_code or _INTERRUPTED
        _leave_now(PeerExit("was stopped by KeyboardInterrupt as it exited", Ending.INTERRUPTED))
        force_exit_code(PROCESS.exit_code)


def _leave_at_exit(own: PeerExit) -> None:
    fault: Fault | None = None
    if PROCESS.world is not None and not PROCESS.finalized and own.clean:
        PROCESS.tell_launcher("bye", at_exit=True, aborts=_follows_fault())
    PROCESS.finalized = True
    for job in () if own.clean else PROCESS.children:
        job.notify_failure(own.by_choice)
    ends_job = not own.clean and _ends_job()
    if ends_job and PROCESS.world is not None:
        ends_job = _wait_for_survivors(PROCESS.world, own)
    for engine in PROCESS.engines:
        fault = leave(engine, own) or fault
    audited = PROCESS.audit(own.clean)
    if fault := fault or audited:
        if PROCESS.supervisor is None:
            print(f"nuvec_mpi.{type(fault).__name__}: {fault}", file=sys.stderr)
        _fail(fault)
        force_exit_code(PROCESS.exit_code)
    if PROCESS.children:
        _wait_for_children()
    if ends_job:
        exits.flush_output()
        PROCESS.placement.abort(PROCESS.exit_code)
    elif own.clean or own.by_choice:
        PROCESS.placement.finalize()


def _wait_for_children() -> None:
    exits.flush_output()
    codes = [job.wait() for job in PROCESS.children]
    if any(codes) and not PROCESS.exit_code:
        PROCESS.exit_code = next(filter(None, codes))
        PROCESS.tell_launcher("exiting", text="spawned a job that failed", code=PROCESS.exit_code)
        force_exit_code(PROCESS.exit_code)


def _wait_for_survivors(engine: Engine, own: PeerExit) -> bool:
    """Give the others time, as our own launcher would. Return whether the job must be ended."""
    say_goodbye(engine, own)
    others, ended = set(engine.peers.world) - {engine.me}, engine.exits.known.keys()
    if engine.progress.closed:
        return not own.by_choice
    with engine.lock:
        for peer in others:
            engine.connections.need_link(peer)
    if own.by_choice:
        linger(engine, lambda: others <= ended or engine.exits.needed, inf)
    all_ended = linger(engine, lambda: others <= ended, world._GRACE)
    if own.blames:
        linger(engine, lambda: False, _BYSTANDER_DELAY)
    return not (own.by_choice and all_ended)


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


def force_exit_code(code: int) -> None:
    """Have the process end with `code`, but only after Python and C have closed their files."""
    import ctypes  # here, to keep start-up short

    libc = ctypes.CDLL(None)
    register = libc["__cxa_atexit"]
    register.argtypes = [ctypes.c_void_p] * 3
    # In these C libraries, an `exit` from an exit handler goes on with the remaining handlers.
    if sys.platform == "darwin" or hasattr(libc, "gnu_get_libc_version"):
        register(ctypes.cast(libc.exit, ctypes.c_void_p), code, None)
    else:
        register(ctypes.cast(libc._exit, ctypes.c_void_p), code, None)
        register(ctypes.cast(libc.fflush, ctypes.c_void_p), None, None)
