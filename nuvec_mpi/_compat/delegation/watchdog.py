"""Deadlines for calls into a real MPI library.

Such a call can't be cancelled, and it blocks its thread in C. So a call only notes its
limit, and one thread watches the stacks and aborts the job when a call has stayed too long.
A watcher process acts first, if there is one, since it can name the rank at fault.
"""

from __future__ import annotations

import _thread
import ctypes
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial, wraps
from math import inf
from types import FrameType, FunctionType, ModuleType, TracebackType
from typing import Any, NoReturn

from ..._base.deadline import Deadline, block_timeout
from ..._base.stacks import thread_frames
from ..._engine import sites
from ..._runtime import exits
from ..._runtime.launchers import pmi
from .kill_timer import kill_after
from .record import WORLD
from .recording import Recording

#: Seconds between two looks at the waiting calls. A deadline is late by at most two of them.
_TICK = 0.05
#: Seconds that a failing rank gets for its exit handlers, and then again for the abort itself.
_GRACE = 3.0
#: Seconds for the launcher to pass on a report, which it may drop once it is told to abort.
_FORWARDING = 0.2
#: Seconds past a deadline in which our thread may act, before the kill timer does.
_HEAD_START = 0.5
#: Seconds past a deadline in which the watchers may act, before either does.
_WATCHERS_TURN = 15.0

#: A call in progress: its name, arguments and seconds.
_Wait = tuple[str, tuple[Any, ...], float]


class Watchdog:
    """Ends the job when a call outlasts its deadline, or when this rank fails."""

    def __init__(self, mpi: ModuleType, recording: Recording) -> None:
        self._mpi = mpi
        self._recording = recording
        self._pid = os.getpid()
        self._exit: tuple[Deadline, int] | None = None
        self._excepthook = sys.excepthook
        self._main_thread = _thread.get_ident()
        self._failing_exit: exits.Exit | None = None
        #: Set once this rank waits in MPI_Finalize after such an exit.
        self._exit_report = ""

    def start(self) -> None:
        """Begin to watch."""
        sys.excepthook = self._uncaught
        exits.on_sys_exit(self.note_exit)
        exits.after_atexit(self._at_exit)
        _thread.start_new_thread(self._watch, ())

    # Our thread finds a `timed_call` on the stack, and reads `method`, `args` and `limit` there.

    def timed(self, method: Callable[..., Any], seconds: float) -> Callable[..., Any]:
        """Return `method` with a deadline: a `timeout` block's, or else `seconds`."""

        @wraps(method)
        def timed_call(*args: Any, **kwargs: Any) -> Any:
            limit = block_timeout() or seconds  # noqa: F841
            return method(*args, **kwargs) if kwargs else method(*args)

        return timed_call

    def timed_with_gil(self, method: Callable[..., Any], seconds: float) -> Callable[..., Any]:
        """Return `timed` for a method that keeps the GIL in its first wait on a communicator."""
        comm_class = self._mpi.Comm

        # A second layer around `timed` would double the cost of every later call.
        @wraps(method)
        def timed_call(*args: Any, **kwargs: Any) -> Any:
            limit = block_timeout() or seconds
            comm = args[0] if args else None
            if not isinstance(comm, comm_class) or comm.Get_attr(self._used):
                return method(*args, **kwargs) if kwargs else method(*args)
            report = self._describe(_thread.get_ident(), (method.__name__, args, limit))
            result = _call_or_exit(partial(method, *args, **kwargs), limit + self._delay, report)
            comm.Set_attr(self._used, 1)
            return result

        return timed_call

    @property
    def _delay(self) -> float:
        return _WATCHERS_TURN if self._recording.is_watched else 0

    def announced(self, abort: Callable[..., Any]) -> Callable[..., Any]:
        """Return `Comm.Abort`, which first says where it is called."""

        @wraps(abort)
        def announce(*args: Any, **kwargs: Any) -> NoReturn:
            code = args[1] if len(args) > 1 else kwargs.get("errorcode", 0)
            if args and isinstance(code, int) and self._has_peers():
                self._recording.announce_abort()
                rank = self._mpi.COMM_WORLD.Get_rank()
                _report(f"nuvec_mpi: rank {rank} called Abort({code}) at {sites.here()}")
            abort(*args, **kwargs)
            os._exit(code)  # MPICH returns once it has told the launcher

        return announce

    @cached_property
    def _used(self) -> Any:
        """The key of the attribute that marks a communicator whose first wait is over."""
        return self._mpi.Comm.Create_keyval(nopython=True)

    def _watch(self) -> None:
        seen: dict[FrameType, Deadline] = {}
        recorded: dict[object, Deadline] = {}
        while True:
            time.sleep(_TICK)
            self._recording.serve()
            seen, recorded = self._check(seen), self._check_recorded(recorded)
            if self._exit is not None and self._exit[0].expired():
                self._end_job(self._exit[1])

    def _check(self, before: dict[FrameType, Deadline]) -> dict[FrameType, Deadline]:
        """Abort if a call is overdue; else return the calls in progress, with their deadlines."""
        seen = {}
        for thread, top in thread_frames().items():
            frame = _timed_frame(top)
            names = {} if frame is None else frame.f_locals
            if frame is None or (limit := names.get("limit", inf)) == inf:
                continue
            deadline = seen[frame] = before.get(frame) or Deadline(limit)
            is_overdue = deadline.expired() and deadline.elapsed >= limit + self._delay
            if is_overdue and _timed_frame(thread_frames().get(thread)) is frame:
                self._abort(1, (thread, (names["method"].__name__, names["args"], limit)))
        return seen

    def _check_recorded(self, before: dict[object, Deadline]) -> dict[object, Deadline]:
        """Do the same for calls that have left their deadlines to a watcher, which may fail."""
        seen: dict[object, Deadline] = {}
        for ident, thread, name in self._recording.calls():
            number, limit = thread.number, thread.limit
            deadline = seen[ident, number] = before.get((ident, number)) or Deadline(limit)
            is_overdue = deadline.expired() and deadline.elapsed >= limit + self._delay + 2 * _TICK
            if is_overdue and thread.method and thread.number == number:
                on_world = thread.count and thread.awaited[0].context == WORLD
                self._abort(1, (ident, (name, (on_world and self._mpi.COMM_WORLD,), limit)))
        return seen

    def _uncaught(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        try:
            self._excepthook(kind, error, traceback)
        finally:
            if exits.ends_program(error):
                self._fail(error)

    def _fail(self, error: BaseException) -> None:
        # Left alone, the rank would sit in MPI_Finalize while the others wait for it.
        if self._exit is None and self._has_peers():
            code = 130 if isinstance(error, KeyboardInterrupt) else 1
            self._mpi._set_abort_status(code)
            self._recording.announce_failure()
            self._exit = Deadline(_GRACE), code  # a thread or an exit handler may never end
            rank = self._mpi.COMM_WORLD.Get_rank()
            _report(f"nuvec_mpi: rank {rank} raised {type(error).__name__}; aborting the job")

    def note_exit(self, call: exits.Exit) -> None:
        """Take note of the request to exit that has ended the program."""
        if call.thread == self._main_thread:
            self._recording.say_farewell(call.text, call.code)
            self._failing_exit = call if call.code else self._failing_exit

    def _at_exit(self) -> None:
        self._recording.say_farewell("reached the end of its program")
        if (error := exits.uncaught()) is not None:  # another excepthook may have replaced ours
            self._fail(error)
        elif self._failing_exit is not None and self._has_peers():
            self._recording.announce_end()
            self._finalize_in_time(self._failing_exit)
        else:
            self._recording.announce_end()

    def _finalize_in_time(self, call: exits.Exit) -> None:
        """Give the other ranks some time to end too, as they do if all exit with an error."""
        self._exit_report = f"nuvec_mpi: rank {self._mpi.COMM_WORLD.Get_rank()} {call.text}"
        self._exit = Deadline(_GRACE), call.code
        # mpi4py would make this call with the GIL held, or when our thread has stopped.
        ctypes.CDLL(self._mpi.__file__).MPI_Finalize()
        self._exit = None

    def _end_job(self, code: int) -> NoReturn:
        if self._recording.is_condemned:
            time.sleep(_GRACE)
        self._recording.announce_abort()
        if not self._exit_report:
            self._abort(code)
        # It is too late for MPI_Abort, but a launcher ends a job whose rank has not finalized.
        _report(f"{self._exit_report}; ending the job")
        pmi.abort_for_library(code)
        os._exit(code)

    def _running(self) -> bool:
        return bool(self._mpi.Is_initialized() and not self._mpi.Is_finalized())

    def _has_peers(self) -> bool:
        mpi = self._mpi
        if os.getpid() != self._pid or not self._running():
            return False
        return bool(mpi.COMM_WORLD.Get_size() > 1 or mpi.Comm.Get_parent())

    def _abort(self, code: int, overdue: tuple[int, _Wait] | None = None) -> NoReturn:
        try:
            with kill_after(_GRACE):  # the library may hold a lock that these steps need
                if overdue is not None:
                    _report(self._describe(*overdue))
                if self._running():
                    self._mpi.Comm.Abort.__wrapped__(self._mpi.COMM_WORLD, code)
        finally:
            os._exit(code)

    def _describe(self, thread: int, wait: _Wait) -> str:
        call, (handle, *_), seconds = wait
        mpi = self._mpi
        who = f"rank {mpi.COMM_WORLD.Get_rank()}" if self._running() else "this rank"
        on = ""
        if isinstance(handle, mpi.Comm) and handle:
            name = handle.Get_name().removeprefix("MPI_")
            on = f" on {name or f'a communicator of size {handle.Get_size()}'}"
        call, site = _call_site(call, thread_frames().get(thread))
        return (
            f"nuvec_mpi.RankTimeoutError: {call}{on} did not finish within {seconds:g} s\n"
            f"  {who}   waiting in {call} at {site}\n"
            "A real MPI library can't cancel the call, so the job is aborted.\n"
            "If this wait is normal, raise NUVEC_MPI_TIMEOUT."
        )


def _call_or_exit(call: Callable[[], Any], seconds: float, report: str) -> Any:
    """Make a call that may keep the GIL, and end the process if it takes too long.

    Only a kill timer works without the GIL. All it prints is the stack, so the call
    is made from a function that has the report for its name.
    """
    code = (lambda function: function()).__code__.replace(co_name=" ".join(report.split()))
    exits.flush_output()
    with kill_after(seconds + _HEAD_START):
        return FunctionType(code, globals())(call)


def _timed_frame(frame: FrameType | None) -> FrameType | None:
    """Return the innermost frame of a stack that is a call with a deadline."""
    while frame is not None and not (
        frame.f_code.co_name == "timed_call" and frame.f_globals is globals()
    ):
        frame = frame.f_back
    return frame


def _call_site(call: str, frame: FrameType | None) -> tuple[str, str]:
    """Return the program's own call and its line: mpi4py's Python code may have made `call`."""
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("nuvec_mpi", "mpi4py") or frame.f_back is None:
            return call, f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        if package == "mpi4py" and frame.f_code.co_name[0] not in "_<":
            call = frame.f_code.co_name
        frame = frame.f_back
    return call, "an unknown line"


def _report(text: str) -> None:
    """Write a rank's final report, after whatever it has printed so far."""
    exits.flush_output()
    with suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="backslashreplace"))
    time.sleep(_FORWARDING)
