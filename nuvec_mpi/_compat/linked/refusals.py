"""What happens once a package with a real MPI library is in the process."""

from __future__ import annotations

import atexit
import os
import sys
import time
from _thread import start_new_thread
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import NoReturn

from ..._base.errors import SettingError, unsupported
from ..._engine import sites
from ..._runtime import exits, finalize
from ..._runtime.placement import discover
from ..._runtime.world import PROCESS
from .. import real_mpi4py
from ..errors import ExtensionRefusedError

#: Seconds between looks at a library that may start at any time.
_INTERVAL = 0.1
#: Seconds for which the import of a package is followed to its end.
_LONGEST_IMPORT = 10.0
#: The names by which Python code asks for a handle's integer, or for mpi4py's C API.
_EXPORTS = {"handle", "tohandle", "toint", "py2f", "__pyx_capi__", "getattr", "hasattr"}


class Guard:
    """Knows the linked extensions, and refuses what they can't do beside the star."""

    def __init__(self) -> None:
        self.star_chosen = False
        #: For each extension, by its name: a test for its library's having started.
        self._extensions: dict[str, Callable[[], bool]] = {}
        #: The packages that the program has had an error for.
        self._refused: list[str] = []
        self._polling = False
        self._importing_until = 0.0

    def add(self, name: str, has_started: Callable[[], bool], just_loaded: bool) -> None:
        """Take note of an extension, and raise now or later if it starts its library."""
        self._extensions[name] = has_started
        if not (just_loaded and self._size() > 1):
            return
        package = _package(name)
        if package in self._refused or (has_started() and not self._refused):
            self._refuse(package)
        if not self._refused:
            self._follow_import(package)
            self._start_polling()

    def on_star(self) -> None:
        """Raise if a library has started before the star."""
        self.star_chosen = True
        if self._size() > 1 and not self._refused:
            if started := self._started():
                self._refused = started
                raise ExtensionRefusedError(self._report(started))
            self._start_polling()

    # A library that starts

    def _size(self) -> int:
        """Return the number of ranks, or 1 if a real library may well be right in this job."""
        try:
            placement = PROCESS.placement if PROCESS.world is not None else discover()
        except SettingError:
            return 1
        if real_mpi4py.is_loaded() and placement.launcher in ("pmi", "pmix"):
            return 1  # the program uses both on purpose
        # Without the star, the library may speak to any launcher but ours.
        return placement.size if self.star_chosen or placement.launcher == "nuvec-mpirun" else 1

    def _started(self) -> list[str]:
        """Return the packages whose library has started. Several may share one."""
        tests = list(self._extensions.items())
        return sorted({_package(name) for name, has_started in tests if has_started()})

    def _report(self, packages: list[str]) -> str:
        what = (
            f"{' or '.join(packages)} has started a real MPI library beside this job's "
            f"{self._size()} ranks. It needs delegation: an MPI library of its own"
        )
        alias = "; or run python -m nuvec_mpi, so that mpi4py.MPI is ours"
        return str(unsupported(what)) + (alias if "mpi4py" in packages else "")

    def _refuse(self, package: str) -> NoReturn:
        self._refused = [package]
        # A program that catches the error must not get the extension from a second import.
        for name in [name for name in self._extensions if _package(name) == package]:
            parent, _, child = name.rpartition(".")
            if parent in sys.modules:
                vars(sys.modules[parent]).pop(child, None)
            sys.modules.pop(name, None)
        raise ExtensionRefusedError(self._report([package]))

    def _follow_import(self, package: str) -> None:
        """Look again when the package's code returns, since it may start the library on the way."""
        own = [frame for frame in _stack() if _package_of(frame) == package]
        if not own or sys.getprofile() is not None:
            return
        last, self._importing_until = own[-1], time.monotonic() + _LONGEST_IMPORT

        def on_event(frame: FrameType, event: str, value: object) -> None:
            if event == "return" and (frame is last or time.monotonic() > self._importing_until):
                sys.setprofile(None)
                try:
                    if package in self._started():
                        self._refuse(package)
                finally:
                    self._importing_until = 0.0

        sys.setprofile(on_event)

    def _start_polling(self) -> None:
        if not self._polling:
            self._polling = True
            atexit.register(self.check_at_exit)
            start_new_thread(self._poll, ())

    def _poll(self) -> None:
        """End the job if a library starts in some later call, where nothing can be raised."""
        while True:
            time.sleep(_INTERVAL)
            started = self._started()
            if started and time.monotonic() > self._importing_until:
                if self._refused:
                    return
                self._fail(started)
                PROCESS.placement.abort(1)
                os._exit(1)

    def check_at_exit(self, path: str = "", has_started: Callable[[], bool] = bool) -> None:
        """Fail the process if a library has started unnoticed, be it the one at `path`."""
        started = self._started() or ([f"the code that loaded {path}"] if has_started() else [])
        if started and not self._refused and self._size() > 1:
            self._fail(started)

    def _fail(self, packages: list[str]) -> None:
        finalize.force_exit_code(1)
        self._refused = packages
        exits.flush_output()
        os.write(2, os.fsencode(f"ExtensionRefusedError: {self._report(packages)}\n"))

    # A handle for a library

    def check_export(self, raw: bool) -> None:
        """Raise if the integer of a handle, asked for right now, is meant for a real library."""
        caller = next((frame for frame in _stack() if not sites.is_ours(frame)), None)
        if caller is None or _package_of(caller) == "inspect":
            return
        linked = sorted({_package(name) for name in self._extensions})
        if _package_of(caller) in linked:
            packages = [_package_of(caller)]
        elif raw or _EXPORTS.isdisjoint(caller.f_code.co_names):
            packages = linked or [_package_of(caller)]  # the caller has called compiled code
        else:  # as in `solver.run(comm.py2f())`
            modules = [each for each in caller.f_globals.values() if type(each) is ModuleType]
            packages = [each.__name__ for each in modules if each.__name__ in self._extensions]
        if packages:
            what = f"{' or '.join(packages)} needs delegation: passing a handle to compiled code"
            raise ExtensionRefusedError(str(unsupported(what)))


def _package(module: str) -> str:
    return module.partition(".")[0]


def _package_of(frame: FrameType) -> str:
    return _package(str(frame.f_globals.get("__name__")))


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


GUARD = Guard()
