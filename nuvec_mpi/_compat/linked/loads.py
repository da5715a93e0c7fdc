"""Noticing that a real MPI library has been loaded. Every rank imports this, so it is small."""

from __future__ import annotations

import atexit
import os
import sys
from importlib.machinery import ExtensionFileLoader
from types import ModuleType

from .. import real_mpi4py

TYPE_CHECKING = False  # importing typing would slow every process that has the alias
if TYPE_CHECKING:
    from collections.abc import Callable

#: Every real library has this. The stubs of packages that are built without MPI do not.
_SYMBOL = "PMPI_Initialized"


class _State:
    watching = False
    star_chosen = False
    #: Whether an extension has turned out to be linked with a library.
    found = False


def watch() -> None:
    """Look at each extension module that has been loaded, or will be."""
    if _State.watching:
        return
    _State.watching = True
    execute = ExtensionFileLoader.exec_module

    def exec_module(self: ExtensionFileLoader, module: ModuleType) -> None:
        execute(self, module)
        _inspect(module, just_loaded=True)

    ExtensionFileLoader.exec_module = exec_module  # type: ignore[method-assign]
    for module in list(sys.modules.values()):
        # Any attribute of a lazy module would load it.
        loader = vars(module).get("__loader__") if type(module) is ModuleType else None
        if type(loader) is ExtensionFileLoader:
            _inspect(module, just_loaded=False)


def before_star() -> None:
    """Raise if a package has started its library before the program imported our `MPI`."""
    watch()
    _State.star_chosen = True
    if _State.found:
        from . import refusals  # here, to keep start-up short

        refusals.GUARD.on_star()


def after_star() -> None:
    """Have the exit look for libraries that came with no extension, as through ctypes."""
    atexit.register(_at_exit)


def check_export(raw: bool) -> None:
    """Raise if a handle's integer is meant for a real library. A `raw` one is only of use to C."""
    if _State.found or (raw and _libraries()):
        from . import refusals  # here, to keep start-up short

        refusals.GUARD.check_export(raw)


def _inspect(module: ModuleType, just_loaded: bool) -> None:
    spec = getattr(module, "__spec__", None)
    if spec is None or spec.origin is None or real_mpi4py.loading:
        return
    package = spec.name.partition(".")[0]
    if package in sys.stdlib_module_names or package == "nuvec_mpi":
        return
    if has_started := _probe(spec.origin):
        from . import refusals  # here, to keep start-up short

        _State.found = True
        refusals.GUARD.star_chosen = _State.star_chosen
        refusals.GUARD.add(spec.name, has_started, just_loaded)


def _at_exit() -> None:
    if "_ctypes" in sys.modules or "_cffi_backend" in sys.modules:
        for path in _libraries():
            if has_started := _probe(path):
                from . import refusals  # here, to keep start-up short

                refusals.GUARD.star_chosen = True
                refusals.GUARD.check_at_exit(path, has_started)


def _libraries() -> list[str]:
    """Return the paths of the MPI libraries in this process, as far as Linux shows them."""
    try:
        with open("/proc/self/maps", "rb") as file:
            maps = file.read()
    except OSError:
        return []
    lines = [line for line in maps.splitlines() if b"/libmpi" in line] if b"/libmpi" in maps else []
    return list(dict.fromkeys(os.fsdecode(line[line.index(b"/") :]) for line in lines))


def _probe(path: str) -> Callable[[], bool] | None:
    """If a loaded file is linked with an MPI library, return a test for its having started."""
    try:
        import ctypes  # here, to keep start-up short

        # A symbol is looked for in the file and in all that it depends on.
        initialized = ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_LAZY)[_SYMBOL]
    except (ImportError, OSError, AttributeError):
        return None

    def has_started() -> bool:
        flag = ctypes.c_int()
        initialized(ctypes.byref(flag))  # MPI allows this at any time, in any thread
        return bool(flag.value)

    return has_started
