"""A rank's side of the diagnosis: it keeps the record, and tells its watcher what Python knows."""

from __future__ import annotations

import ctypes
import faulthandler
import fcntl
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import update_wrapper
from math import inf
from types import FrameType, ModuleType
from typing import Any

from ..._base import anonymous
from ..._base.deadline import Deadline, block_timeout
from ..._base.settings import COLLECTIVE_TIMEOUT, TRACE_VARIABLE, Settings
from ..._base.stacks import PACKAGE, thread_frames
from ..._bootstrap.supervisor import STACK_SIGNAL
from ..._core.active import new_recorder
from ..._data.reduce import NAMES
from ..._engine import sites, threads
from ..._runtime import exits
from ..._status.record import Record as StatusRecord
from . import library, record, redirection, side_channel
from .functions import KINDS, OBJECT_REDUCTIONS
from .python_recorder import PythonRecorder
from .roll_call import AbsentError, NoNameServiceError, RollCall
from .watcher.sites import recorded as recorded_site

#: Seconds for the other ranks to show that they take part. The library has started on them all.
_ROLL_CALL = 10.0
#: The same where we have started it, which ranks finish together; and how that grows with each.
_ARRIVAL, _ARRIVAL_PER_RANK = 2.0, 0.005
#: Seconds before a lost watcher is mentioned. It may only be the first to go as a job is killed.
_LOSS_DELAY = 1.0
#: Seconds that a failing rank waits to hear whether a mismatch was the cause.
_CONSULTATION = 2.0
_DEEPEST, _PIPE_BYTES = 60, 1 << 20
_WITHOUT = "Calls keep their deadlines, but no rank at fault can be named."


class Recording:
    """Does nothing until `begin` has succeeded."""

    def __init__(self, mpi: ModuleType, settings: Settings) -> None:
        self._mpi, self._settings = mpi, settings
        self._compiled = new_recorder()
        self._recorder = self._compiled or PythonRecorder(mpi)
        self._shared: record.Shared | None = None
        #: These are kept when the watcher is lost, for the calls that had counted on it.
        self._calls: record.Record | None = None
        self._threads: list[record.ThreadRecord] = []
        self._roll: RollCall | None = None
        self._loss: Deadline | None = None
        self._main_thread = threading.main_thread().ident or 0
        self._status: StatusRecord | None = None
        os.register_at_fork(after_in_child=self._stop)

    def _stop(self) -> None:
        self._shared = None
        if self._status is not None:
            self._status.close()

    @property
    def is_watched(self) -> bool:
        """Whether a watcher looks after this rank."""
        return self._shared is not None and bool(self._shared.record.watched)

    @property
    def is_condemned(self) -> bool:
        """Whether the watchers have reported a fault, and are ending the job."""
        return self._shared is not None and bool(self._shared.record.exit_code)

    def begin(self, has_just_started: bool) -> None:
        """Form the side channel with the other ranks, once the library has started."""
        mpi, settings = self._mpi, self._settings
        if self._roll or not settings.diagnosis or not mpi.Is_initialized() or mpi.Is_finalized():
            return
        self._roll = roll = RollCall(mpi, min(_ROLL_CALL, library.start_timeout()))
        trace = os.environ.pop(TRACE_VARIABLE, "")  # a job that this one starts has no part in it
        trace = "" if mpi.Comm.Get_parent() else trace and os.path.abspath(trace)
        if roll.size == 1 and not trace:
            return
        if not settings.diagnosis_on_all:
            seconds = _ARRIVAL if has_just_started else _ROLL_CALL
            try:
                roll.find_parent(seconds + _ARRIVAL_PER_RANK * roll.size)
            except NoNameServiceError:
                self._give_up(
                    "its launcher can't tell whether every rank uses nuvec-mpi",
                    " If they all do, set NUVEC_MPI_DIAGNOSIS=1.",
                )
                return
        with ExitStack() as stack:
            problem = ""
            try:
                if sys.platform != "linux":
                    raise OSError("that needs Linux")
                memory = anonymous.create("nuvec-mpi record")
                stack.callback(os.close, memory)
                os.ftruncate(memory, record.SIZE)
                shared = record.map_shared(memory)
                if self._compiled is not None:
                    redirection.redirect(self._compiled, mpi, settings.type_check)
            except OSError as error:
                problem = f"can't record calls: {error}"
            try:
                compiled = self._compiled is not None
                plan = side_channel.assemble(roll, settings, problem, compiled, trace)
                self._join(plan, roll, shared, memory)
            except AbsentError:
                self._give_up(
                    "not every rank of the job has imported nuvec-mpi",
                    " NUVEC_MPI_DIAGNOSIS=0 saves the wait for them, and 1 waits longer.",
                )
            except (side_channel.NoSideChannelError, OSError) as error:
                self._give_up(str(error))

    def _join(
        self, plan: side_channel.Plan, roll: RollCall, shared: record.Shared, memory: int
    ) -> None:
        dumps = anonymous.create("nuvec-mpi stacks")
        hosts = (host.name for host in plan.hosts)
        self._status = StatusRecord.create(plan.job, roll.rank, roll.size, hosts)
        reader, trace = os.pipe() if plan.trace else (-1, -1)
        if plan.trace:
            with suppress(OSError):
                fcntl.fcntl(trace, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        shown = self._status.descriptors() if self._status else ()
        try:
            traced = [reader] if plan.trace else []
            watcher = side_channel.connect(plan, roll.rank, [memory, dumps, *traced, *shown])
        finally:
            if plan.trace:
                os.close(reader)
        if signal.getsignal(STACK_SIGNAL) == signal.SIG_DFL:
            faulthandler.register(STACK_SIGNAL, dumps)
        # The threads that Python does not know of are the library's own.
        native = set(map(int, os.listdir("/proc/self/task")))
        native -= {each.native_id for each in threading.enumerate()} | {threading.get_native_id()}
        for at, tid in enumerate(sorted(native)[: record.EXCUSED // 2]):
            shared.record.excused[at] = tid
        timeout, api = self._settings.timeout, ctypes.pythonapi
        getter = getattr(api, "PyThreadState_GetUnchecked", None) or api._PyThreadState_UncheckedGet
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(shared))  # it is used after Python has ended
        self._recorder.start(
            (ctypes.addressof(shared), ctypes.sizeof(record.Record)),
            (watcher.detach(), trace),
            (roll.rank, roll.size),
            plan.check,
            (timeout or COLLECTIVE_TIMEOUT, timeout or inf, block_timeout),
            tuple(map(os.fsencode, (PACKAGE, os.path.dirname(os.__file__), "<frozen "))),
            ctypes.cast(getter, ctypes.c_void_p).value or 0,
        )
        self._shared = shared
        self._calls, self._threads = shared.record, list(shared.record.threads)
        if plan.check and not plan.compiled:
            self._say("NUVEC_MPI_CHECK=1 checks nothing on a real MPI without the compiled core.")

    def _give_up(self, cause: str, advice: str = "") -> None:
        self._stop()
        self._say(f"this job runs without diagnosis: {cause}. {_WITHOUT}{advice}")

    def _say(self, text: str) -> None:
        if self._roll is not None and self._roll.speaks:
            with suppress(OSError):
                os.write(2, f"nuvec-mpi: {text}\n".encode(errors="backslashreplace"))

    def serve(self) -> None:
        """Do what the watcher has asked of Python. One thread calls this again and again."""
        if (shared := self._shared) is None:
            return
        if not shared.record.watched and shared.record.ending == record.RUNNING:
            self._loss = self._loss or Deadline(_LOSS_DELAY)
            if self._loss.expired():
                self._give_up("its side channel has broken")
        shared.record.excused[-1] = threading.get_native_id()
        if (asked := shared.asked) != shared.answered:
            if shared.record.exit_code:
                exits.flush_output()
            else:
                shared.threads.put(self._describe_threads(shared))
            shared.answered_at, shared.answered = time.monotonic(), asked

    def _describe_threads(self, shared: record.Shared) -> tuple[bool, list[tuple[object, ...]]]:
        """Return whether the rank is at work, and each thread's id, name, stack and importance."""
        frames, known = thread_frames(), threads.known_threads()
        frames = {ident: frame for ident, frame in frames.items() if ident in known}
        tids = {ident: known[ident].native_id for ident in frames}
        in_mpi = shared.waiting.get() or ()
        waiting = [ident for ident in frames if tids[ident] in in_mpi]
        others = threads.bystanders(frames, waiting, self._main_thread)
        chores = [tids[ident] or 0 for ident in frames if threads.does_chores(frames[ident])]
        half = record.EXCUSED // 2
        shared.record.excused[half:-1] = (chores + [0] * half)[: half - 1]
        return others is None, [
            (tids[ident], known[ident].name, list(_frames(frame)), ident in (others or ()))
            for ident, frame in frames.items()
        ]

    def recorded(
        self, method: Callable[..., Any], timed: Callable[..., Any], seconds: float, together: bool
    ) -> Callable[..., Any]:
        """Return `timed`, recorded; or just `method` while a watcher keeps the deadline.

        If ranks call it `together`, an exception is noted, since the others may wait for the call.
        """
        name, mpi = timed.__name__, self._mpi
        kind = KINDS.index(name) if name in OBJECT_REDUCTIONS else 0
        reduction = kind, name == "reduce", (*(getattr(mpi, op) for op in NAMES), mpi.SUM)
        on_error = self._note_raised if together else None
        wrapper = self._recorder.wrap(name, method, timed, seconds, on_error, reduction)
        return update_wrapper(wrapper, vars(timed)["__wrapped__"])

    def _note_raised(self, method: str, kind: type[BaseException]) -> None:
        if self._shared is not None:
            self._shared.raised.put(f"{method} raised {kind.__name__} at {sites.here()}")

    def calls(self) -> Iterator[tuple[int, record.ThreadRecord, str]]:
        """Yield each thread that is in a recorded method, its record, and the method's name."""
        if (calls := self._calls) is not None and any(each.method for each in self._threads):
            idents = {each.native_id: ident for ident, each in threads.known_threads().items()}
            for tid, thread in zip(calls.tids, self._threads, strict=True):
                if thread.method and (name := recorded_site(calls, thread.site)[0]):
                    yield idents.get(tid, 0), thread, name

    def say_farewell(self, text: str, code: int = 0) -> None:
        """Say how the program has ended. The first account stands."""
        if self._shared is not None and not self._shared.farewell.length:
            self._shared.farewell.put((text, code))

    def announce_end(self) -> None:
        """Say that MPI_Finalize comes next. The compiled recorder sees that for itself."""
        if self._roll is not None:
            self._roll.close()
        shared = self._shared
        if self._compiled is None and shared and shared.record.ending == record.RUNNING:
            shared.record.ending = record.FINALIZING

    def announce_failure(self) -> None:
        """Say that this rank will end the job. If a mismatch is the cause, the watchers do that."""
        if self._shared is not None and self._shared.record.ending == record.RUNNING:
            self._shared.record.ending = record.FAILING
            self._recorder.consult(_CONSULTATION)

    def announce_abort(self) -> None:
        """Say that this rank ends the job now, so that no rank is blamed for dying."""
        if self._shared is not None:
            self._shared.record.ending = record.ABORTING


def _frames(frame: FrameType | None) -> Iterator[tuple[str, int, str]]:
    steps = []
    while frame is not None:
        steps.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
        frame = frame.f_back
    del steps[_DEEPEST // 2 : -_DEEPEST // 2]
    return iter(steps)
