"""Keeping MPI alive while Python destroys the program's globals, whose destructors may use it.

After the atexit handlers, Python stops all other threads, turns imports off, empties
`sys.modules`, resets the builtins, and collects the modules. Our code needs imports and its own
modules, so it can't run last, as a C library does. Instead an object among the builtins acts when
they are reset: it turns imports on again, has the program's modules destroyed, and finalizes.
"""

from __future__ import annotations

import builtins
import gc
import signal
import sys
from _thread import get_ident
from collections.abc import Callable
from types import FrameType, FunctionType, ModuleType
from typing import Any
from weakref import ref

from .._base.stacks import thread_frames

#: The packages that we need to the end, besides the standard library.
_NEEDED = ("nuvec_mpi", "mpi4py", "numpy", "cloudpickle")
_IMPORT_STATE = ("path", "path_hooks", "path_importer_cache", "meta_path", "argv")
_NAME = "__nuvec_mpi__"


def after_globals(first: Callable[[], None], last: Callable[[], None]) -> None:
    """From the last atexit handler: call `last` when the program's globals have been destroyed.

    `first` is called before that, while the globals that something refers to are still there.
    """
    setattr(builtins, _NAME, _Teardown(first, last))


class _Witness:
    """Lives as long as the namespace that it is in. Nothing can refer weakly to a dict."""


class _Teardown:
    """Holds every module until it is freed itself."""

    def __init__(self, first: Callable[[], None], last: Callable[[], None]) -> None:
        self._first, self._last = first, last
        self._modules: dict[str, Any] = sys.modules.copy()
        self._open = open
        self._in_use = _namespaces_of_threads()
        self._interruptible = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        self._import_state = {name: getattr(sys, name, None) for name in _IMPORT_STATE}
        # Other finders and hooks would keep the program's objects alive.
        self._import_state["meta_path"] = [
            finder
            for finder in sys.meta_path
            if getattr(finder, "__module__", "").startswith(("_frozen_importlib", "importlib"))
        ]

    def __del__(self) -> None:
        try:
            witnesses = self._release_program()
            gc.collect()
            self._first()
            _destroy(_survivors(witnesses), self._in_use)
        finally:
            if self._interruptible:  # Python has removed its handler, and the wait may be long
                signal.signal(signal.SIGINT, signal.default_int_handler)
            self._last()
            if self._interruptible:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            sys.modules.clear()
            vars(sys).update(dict.fromkeys(_IMPORT_STATE))

    def _release_program(self) -> list[ref[_Witness]]:
        """Let what we need be imported, and let go of the other modules in Python's own order."""
        vars(builtins)["open"] = self._open
        vars(sys).update(self._import_state)
        modules, witnesses = self._modules, []
        for name, module in modules.items():
            package = str(name).partition(".")[0]
            needed = name != "__main__" and (
                package in sys.stdlib_module_names or package in _NEEDED
            )
            # With None, an import fails, as is usual by now, rather than run the module again.
            sys.modules[name] = module if needed else None  # type: ignore[assignment]
            if not needed and (witness := _watch(module)):
                witnesses.append(witness)
        module = None
        for name in list(modules):
            del modules[name]
        return witnesses


def _namespaces_of_threads() -> set[int]:
    """Return the ids of the globals in which daemon threads are about to be stopped."""
    found = set()
    frame: FrameType | None
    for thread, frame in thread_frames().items():
        while frame is not None and thread != get_ident():
            found.add(id(frame.f_globals))
            frame = frame.f_back
    return found


def _watch(module: object) -> ref[_Witness] | None:
    """Put a witness into a module, unless it is an installed one that doesn't use MPI."""
    if not issubclass(type(module), ModuleType):
        return None
    namespace = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module
    path = namespace.get("__file__")
    own = isinstance(path, str) and path.endswith(".py") and "-packages" not in path
    if not (own or "MPI" in namespace or namespace.get("__name__") == "__main__"):
        return None
    return ref(namespace.setdefault(_NAME, _Witness()))


def _survivors(witnesses: list[ref[_Witness]]) -> list[dict[str, Any]]:
    """Return the namespaces that are still held, as by a function that is `sys.excepthook`."""
    alive = [witness for each in witnesses if (witness := each()) is not None]
    objects = gc.get_objects() if alive else []
    by_witness = {id(each[_NAME]): each for each in objects if type(each) is dict and _NAME in each}
    return [by_witness[id(witness)] for witness in alive if id(witness) in by_witness]


def _destroy(namespaces: list[dict[str, Any]], in_use: set[int]) -> None:
    """Set globals to None, as Python would soon, but keep what destructors need for longest."""
    found = [
        (namespace, name, _destructor(type(value)) is not None)
        for namespace in namespaces
        for name, value in namespace.items()
        if _may_hold_destructors(name, value)
    ]
    _clear([(namespace, name) for namespace, name, urgent in found if urgent])
    # Python never destroys what a stopped thread holds, whose destructor might wait for it.
    if idle := set(map(id, namespaces)) - in_use:
        _run_destructors(idle)
    _clear([(namespace, name) for namespace, name, urgent in reversed(found) if not urgent])


def _clear(variables: list[tuple[dict[str, Any], str]]) -> None:
    for namespace, name in variables:
        namespace[name] = None
    if variables:
        gc.collect()


def _run_destructors(namespaces: set[int]) -> None:
    """Run each `__del__` written in these globals, whatever holds its object, as a class may."""
    objects = gc.get_objects()
    kinds = {
        key
        for key, kind in {id(type(each)): type(each) for each in objects}.items()
        if (method := _destructor(kind)) and id(method.__globals__) in namespaces
    }
    if kinds:
        import ctypes  # here, to keep start-up short

        # Like the collector, this marks the object, so that its destructor runs only once.
        run = ctypes.PYFUNCTYPE(None, ctypes.py_object)(
            ("PyObject_CallFinalizer", ctypes.pythonapi)
        )
        for each in objects:
            if id(type(each)) in kinds:
                run(ctypes.py_object(each))


def _may_hold_destructors(name: object, value: object) -> bool:
    kind = type(value)
    return (
        gc.is_tracked(value)
        and not str(name).startswith("__")
        and not issubclass(kind, (type, ModuleType, FunctionType, type(len)))
        and not str(getattr(kind, "__module__", "")).startswith(("nuvec_mpi", "mpi4py.MPI"))
    )


def _destructor(kind: type) -> FunctionType | None:
    """Return a class's `__del__` if it is written in Python. `getattr` could run a metaclass."""
    method = next((vars(base)["__del__"] for base in kind.__mro__ if "__del__" in vars(base)), None)
    return method if type(method) is FunctionType else None
