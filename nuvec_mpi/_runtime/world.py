"""This process's life as a rank: init, the ways it can end, and forks."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, NoReturn

from .._base.errors import Fault, MismatchError, MPIError, RankFailedError, RankTimeoutError
from .._base.settings import Settings
from .._bootstrap.supervisor import Supervisor, attach
from .._engine import sites
from .._engine.engine import Engine
from .._engine.fates import Fate
from .._engine.leaving import leave, linger, say_goodbye
from .._engine.progress import standby_threads
from .._engine.report import blocked_in
from . import assembly, exits, keys
from .placement import Placement, discover

if TYPE_CHECKING:
    from .._dynamic.spawned_job import Offspring

#: Seconds that survivors get under another launcher, before a failed rank ends the job.
_GRACE = 3.0
#: Seconds more that a bystander waits, so that the first cause ends the job with its own code.
_DEFERENCE = 0.3
#: Seconds for which threads and children may delay the news of an exit with an error.
_HELD_UP = 0.5
#: These launchers need no help to end a job, or there is nobody to ask.
_UNHELPED = ("none", "variables", "nuvec-mpirun")
#: What a shell reports for a process that Ctrl-C has ended.
_INTERRUPTED = 130


class Process:
    """What a process has once, however many engines it runs."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.placement = Placement()
        self.supervisor: Supervisor | None = None
        #: The engine of COMM_WORLD.
        self.world: Engine | None = None
        self.engines: list[Engine] = []
        #: The jobs that this process has spawned, but for those that have ended well.
        self.offspring: list[Offspring] = []
        self.main_thread = get_ident()
        self.finalized = False
        #: An exit code that is known before the exit.
        self.exit_code = 0
        #: Runs first when the process finalizes at exit.
        self.before_exit: Callable[[], None] = lambda: None
        self._hooked = False
        self._failure: Fate | None = None
        #: The `sys.exit` that has ended the program.
        self._exit: exits.Exit | None = None
        self._outermost: FrameType | None = None

    def init(self) -> Engine:
        """Join the job that started this process."""
        settings = Settings()
        self.placement = placement = discover()
        if placement.launcher == "nuvec-mpirun":
            self.supervisor = attach(placement.rank)
        channel = placement.assemble(settings)
        secret = channel._key or keys.fresh()
        self.world = engine = assembly.assemble(channel, settings, secret, True, self.supervisor)
        self.main_thread = get_ident()
        self.adopt(engine)
        self._tell_launcher("joined")
        return engine

    def adopt(self, engine: Engine) -> None:
        """End an engine when the process ends, and keep it out of forked children."""
        self.engines = [*(other for other in self.engines if not other.closed), engine]
        if not self._hooked:
            self._hooked = True
            self._hook_exit()
            os.register_at_fork(after_in_child=self._after_fork)

    def beget(self, job: Offspring) -> None:
        """Wait for a spawned job when the process ends, and fail if it has failed."""
        self.offspring.append(job)
        for old in [old for old in self.offspring if old.has_succeeded()]:
            with suppress(ValueError):  # another thread was quicker
                self.offspring.remove(old)

    def _tell_launcher(self, event: str, **details: Any) -> None:
        if self.supervisor is not None:
            self.supervisor.send({"event": event, **details})

    def _after_fork(self) -> None:
        for engine in self.engines:
            engine.disown()
        while self.offspring:
            self.offspring.pop().disown()
        if self.supervisor is not None:
            self.supervisor.close()
        self.pid, self.engines, self.supervisor = os.getpid(), [], None
        self.placement, self.before_exit = Placement(), lambda: None
        standby_threads.clear()
        blocked_in.clear()

    # Ending by choice

    def finalize(self) -> None:
        """Leave the job, and carry on as a plain process."""
        assert self.world is not None
        self.finalized = True
        self._tell_launcher("bye")
        if error := leave(self.world, Fate(f"called Finalize at {_call_site()}", clean=True)):
            raise error

    def abort(self, code: int) -> NoReturn:
        """End the job now."""
        text = f"called Abort({code}) at {_call_site()}"
        exits.flush_output()
        if self.supervisor is None:
            rank = self.engines[-1].me.card.rank if self.engines else self.placement.rank
            print(f"nuvec-mpi: rank {rank} {text}", file=sys.stderr, flush=True)
        status = code % 256 or int(code != 0)
        self._tell_launcher("abort", code=status, text=text)
        try:
            self._leave_now(Fate(text))
            self.placement.abort(status)
        finally:
            os._exit(status)

    def _leave_now(self, fate: Fate) -> None:
        for job in self.offspring:
            job.forsake()
        for engine in self.engines:
            leave(engine, fate)

    # Ending with the interpreter

    def _hook_exit(self) -> None:
        report = sys.excepthook

        def excepthook(
            kind: type[BaseException], error: BaseException, traceback: TracebackType | None
        ) -> None:
            if not exits.ends_program(error):
                report(kind, error, traceback)
                return
            if report is not sys.__excepthook__ or not (self.supervisor or self.placement.size > 1):
                report(kind, error, traceback)
            elif self.supervisor is None:
                # Python writes a word at a time, and another launcher would mix the ranks' words.
                with suppress(OSError, ValueError, AttributeError):
                    sys.stderr.write(_traceback_of(error) + "\n")
            self._fail(error)

        sys.excepthook = excepthook
        exits.on_sys_exit(self._note_exit)
        exits.after_atexit(self.at_exit)
        self._outermost = exits.outermost(sys._getframe())

    def _note_exit(self, call: exits.Exit) -> None:
        if call.thread == self.main_thread:
            self._exit = call
            if call.code and self.world is not None and self.placement.size > 1:
                with self.world.lock:
                    self.world.after(_HELD_UP, self._look_at_exit)

    def _look_at_exit(self) -> None:
        """Tell everybody of a failing exit that a thread or a child holds up, perhaps for ever."""
        assert self.world is not None
        frame = sys._current_frames().get(self.main_thread)
        if frame is not None and exits.is_held_up(frame) and not self.world.waits:
            say_goodbye(self.world, self._announce_exit())
        elif not self.finalized:
            self.world.after(_HELD_UP, self._look_at_exit)

    def _announce_exit(self) -> Fate:
        assert self._exit is not None
        self.exit_code, text = self._exit.code, self._exit.text
        self._tell_launcher("exiting", text=text, code=self.exit_code)
        return Fate(f"exited with code {self.exit_code}: it {text}", not self.exit_code, early=True)

    def _fail(self, error: BaseException) -> None:
        """Tell everybody of an uncaught exception at once: other threads may delay the exit."""
        if self._failure is not None:
            return
        text = _traceback_of(error)
        self.exit_code = _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
        error = _fault_behind(error) or error
        ranks = error.ranks if isinstance(error, Fault) else ()
        blames = ranks if isinstance(error, RankFailedError | RankTimeoutError) else ()
        self._failure = Fate(f"raised an exception:\n{text}", blames=blames)
        exits.flush_output()
        self._tell_launcher("raised", text=text, kind=type(error).__name__, ranks=list(ranks))
        for job in self.offspring:
            job.forsake()
        for engine in self.engines:
            say_goodbye(engine, self._failure)
        if self._ends_job() and self.world is not None:
            with self.world.lock:
                self.world.after(_GRACE + 1, self._end_job)

    def _ends_job(self) -> bool:
        return self.placement.launcher not in _UNHELPED and self.placement.size > 1

    def _end_job(self) -> None:
        exits.flush_output()
        self.placement.abort(self.exit_code)
        os._exit(self.exit_code)

    def _fate_at_exit(self) -> Fate:
        outermost, self._outermost = self._outermost, None
        if (error := exits.uncaught()) is not None:  # another excepthook may have replaced ours
            self._fail(error)
        if self._failure is not None:
            return self._failure
        if self._exit is not None:
            return self._announce_exit()
        if self.exit_code:
            return Fate(f"exited with code {self.exit_code}")
        if outermost is None or outermost.f_globals.get("__name__") == "threading":
            return Fate("reached the end of its program", clean=True, vague=True)
        if exits.has_returned(outermost):
            return Fate("reached the end of its program (exit code 0)", clean=True)
        # Only a launcher can learn the code of a SystemExit that was raised directly.
        return Fate("exited by raising SystemExit", clean=True, vague=True, early=True)

    def at_exit(self) -> None:
        """Finalize, after every atexit handler of the program has run."""
        try:
            self._leave_at_exit()
        except KeyboardInterrupt:  # a rank may wait here for hours, to deliver what it has sent
            self.exit_code = self.exit_code or _INTERRUPTED
            self._leave_now(Fate("was stopped by KeyboardInterrupt as it exited"))
            _force_exit_code(self.exit_code)

    def _leave_at_exit(self) -> None:
        fate = self._fate_at_exit()
        mismatch: MismatchError | None = None
        if self.world is not None and not self.finalized and fate.clean:
            self.before_exit()
            self._tell_launcher("bye", at_exit=True)
        self.finalized = True
        for job in () if fate.clean else self.offspring:
            job.forsake()
        if not fate.clean and self._ends_job() and self.world is not None:
            self._wait_for_survivors(self.world, fate)
        for engine in self.engines:
            mismatch = leave(engine, fate) or mismatch
        if mismatch is not None:
            if self.supervisor is None:
                print(f"nuvec_mpi.MismatchError: {mismatch}", file=sys.stderr)
            self._fail(mismatch)
            _force_exit_code(self.exit_code)
        if self.offspring:
            self._outlive_offspring()
        if fate.clean and mismatch is None:
            self.placement.finalize()
        elif self._ends_job():
            exits.flush_output()
            self.placement.abort(self.exit_code)

    def _outlive_offspring(self) -> None:
        exits.flush_output()
        codes = [job.wait() for job in self.offspring]
        if any(codes) and not self.exit_code:
            self.exit_code = next(filter(None, codes))
            self._tell_launcher("exiting", text="spawned a job that failed", code=self.exit_code)
            _force_exit_code(self.exit_code)

    @staticmethod
    def _wait_for_survivors(engine: Engine, fate: Fate) -> None:
        """Give the others time to save their work, as our own launcher would."""
        say_goodbye(engine, fate)
        others = set(engine.world) - {engine.me}
        if not engine.closed:
            with engine.lock:
                for peer in others:
                    engine.need_link(peer)
            linger(engine, lambda: others <= engine.fates.known.keys(), _GRACE)
            if fate.blames:
                linger(engine, lambda: False, _DEFERENCE)


def without_our_frames(error: BaseException) -> BaseException:
    """Cut a traceback at the program's call, if our own frames would tell the user nothing."""
    traceback = error.__traceback__ if isinstance(error, MPIError | KeyboardInterrupt) else None
    while traceback is not None and traceback.tb_next is not None:
        if sites.is_ours(traceback.tb_next.tb_frame) and not sites.is_ours(traceback.tb_frame):
            later: TracebackType | None = traceback.tb_next
            while later is not None and sites.is_ours(later.tb_frame):
                later = later.tb_next
            traceback.tb_next = later
        traceback = traceback.tb_next
    return error


def _fault_behind(error: BaseException | None) -> Fault | None:
    """Return the error of ours that a library has passed on with `raise ... from`."""
    seen = set()
    while error is not None and not isinstance(error, Fault) and id(error) not in seen:
        seen.add(id(error))
        error = error.__cause__
    return error if isinstance(error, Fault) else None


def _traceback_of(error: BaseException) -> str:
    import traceback

    return "".join(traceback.format_exception(without_our_frames(error))).rstrip()


def _call_site() -> str:
    return sites.place(sites.caller(sys._getframe())[1])


def _force_exit_code(code: int) -> None:
    """Have the process end with `code`, but only after Python has closed its files."""
    import ctypes

    libc = ctypes.CDLL(None)
    register = libc["__cxa_atexit"]
    register.argtypes = [ctypes.c_void_p] * 3
    register(ctypes.cast(libc._exit, ctypes.c_void_p), code, None)


PROCESS = Process()
