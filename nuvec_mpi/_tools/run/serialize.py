"""What `run` sends its ranks, and what they send back, as bytes."""

from __future__ import annotations

import io
import linecache
import marshal
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import _lru_cache_wrapper as _Cached
from functools import lru_cache
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

#: Ranks always have the alias. Their caller may not, and would take this name for mpi4py's own.
_ALIAS, _OURS = "mpi4py.MPI", "nuvec_mpi.MPI"
#: cloudpickle's list of modules that go by value is shared by all threads.
_by_value = threading.Lock()
#: On a rank, the entries of `sys.path` that the next call replaces.
_path = list(sys.path)

#: The caller's classes that the ranks have been sent, by their `id` in the caller.
Classes = dict[int, type]


class _MainGlobals:
    """Becomes the globals of `__main__` where it is loaded."""

    def __reduce__(self) -> tuple[Any, ...]:
        return main_globals, ()


def main_globals() -> dict[str, Any]:
    """Return the globals of this process's `__main__`."""
    return vars(sys.modules["__main__"])


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes each class and function that it sends, and what goes by a name in the main script."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, protocol=5)
        self.classes: Classes = {}
        self.functions: list[FunctionType] = []
        self.named: dict[str, object] = {}
        self._main = main_globals()

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, type | FunctionType | _Cached) and obj.__module__ == "__main__":
            name = getattr(obj, "__name__", "")
            if self._main.get(name) is obj or (isinstance(obj, type) and name not in self.named):
                self.named[name] = obj
        if isinstance(obj, type):
            self.classes[id(obj)] = obj
        elif isinstance(obj, CodeType):  # cloudpickle may drop its file, which reports need
            return marshal.loads, (marshal.dumps(obj),)
        elif isinstance(obj, _Cached) and _is_copied(obj.__module__):  # it would go by name
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        reduced = super().reducer_override(obj)
        if isinstance(obj, FunctionType) and reduced is not NotImplemented:
            self.functions.append(obj)
        return reduced


class _ResultPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the caller's classes back by number. By value, they would overwrite its methods."""

    def __init__(self, file: io.BytesIO, classes: Classes) -> None:
        super().__init__(file, protocol=5)
        self._numbers = {id(cls): number for number, cls in classes.items()}

    def reducer_override(self, obj: object) -> Any:
        if id(obj) in self._numbers:
            return _callers_class, (self._numbers[id(obj)],)
        if isinstance(obj, ModuleType) and obj.__name__ == _OURS:
            return import_module, (_OURS,)
        return super().reducer_override(obj)


class _ResultUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], classes: Classes) -> None:
        super().__init__(file)
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _callers_class.__name__):
            return self._classes.__getitem__
        return super().find_class(_OURS if module == _ALIAS else module, name)


def _callers_class(number: int) -> type:
    raise pickle.UnpicklingError("only the caller of nuvec_mpi.run can load this")


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**parameters)(function)  # type: ignore[no-any-return]


def pack_call(
    file: IO[bytes], fn: Callable[..., Any], args: tuple[Any, ...], into_main: bool = False
) -> tuple[Classes, list[FunctionType]]:
    """Write the call for the ranks. Return the classes in it, and the functions that are copied.

    With `into_main`, the functions of `__main__` use the ranks' `__main__` as their globals.
    """
    path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    # Source that is in no file, as that of a notebook's cells, for the ranks' tracebacks.
    cache: dict[str, Any] = linecache.cache.copy()
    cells = {name: entry for name, entry in cache.items() if len(entry) == 4 and entry[1] is None}
    pickle.dump((path, list(sys.argv), cells), file)
    pickler = _CallPickler(file)
    if into_main:
        pickler.globals_ref[id(main_globals())] = _MainGlobals()
    module = sys.modules.get(getattr(getattr(fn, "func", fn), "__module__", None) or "")
    with _by_value:
        copied = module if module is not None and _must_be_copied(module) else None
        if copied is not None:
            cloudpickle.register_pickle_by_value(copied)
        try:
            pickler.dump((fn, args))
            classes = dict(pickler.classes)
            pickler.dump((classes, dict(pickler.named)))
        finally:
            if copied is not None:
                cloudpickle.unregister_pickle_by_value(copied)
    file.flush()
    return classes, pickler.functions


def _is_copied(name: str) -> bool:
    return name == "__main__" or name in cloudpickle.list_registry_pickle_by_value()


def _must_be_copied(module: ModuleType) -> bool:
    """Return whether a rank could not import a module, or would call `run` again if it did."""
    name = module.__name__
    if _is_copied(name):
        return False
    if getattr(module.__spec__, "_initializing", False):
        return True
    top = name.partition(".")[0]
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    return not any(finder.find_spec(top, None) for finder in finders)


def unpack_call(file: IO[bytes]) -> tuple[Callable[..., Any], tuple[Any, ...], Classes]:
    """Take on the caller's surroundings, and return its function, arguments and classes."""
    path, sys.argv[:], cells = pickle.load(file)
    # A rank that is kept may have added entries of its own.
    sys.path[:] = [entry for entry in sys.path if entry not in _path and entry not in path] + path
    _path[:] = path
    linecache.cache.update(cells)
    unpickler = pickle.Unpickler(file)
    fn, args = unpickler.load()
    classes, named = unpickler.load()
    main_globals().update(named)  # where `comm.send` and its pickle look for them
    return fn, args, classes


def pack_answer(value: object, classes: Classes) -> bytes:
    """Return a value as bytes for the caller."""
    file = io.BytesIO()
    _ResultPickler(file, classes).dump(value)
    return file.getvalue()


def unpack_answer(file: IO[bytes], classes: Classes) -> Any:
    """Return what `pack_answer` was given."""
    return _ResultUnpickler(file, classes).load()


def pack_error(error: BaseException, classes: Classes) -> tuple[str, str, list[bytes]]:
    """Return an exception's message and traceback, and the ways to rebuild it, best first."""

    def survives_pickling(value: object) -> bool:
        try:
            unpack_answer(io.BytesIO(pack_answer(value, classes)), classes)
        except Exception:
            return False
        return True

    message = _message(error)
    args = tuple(arg if survives_pickling(arg) else repr(arg) for arg in error.args)
    state = {name: value for name, value in vars(error).items() if survives_pickling(value)}
    ways = [error, (type(error), args, state), (type(error), (message,), state)]
    text = "".join(traceback.format_exception(error)).rstrip()
    return message, text, [pack_answer(way, classes) for way in ways if survives_pickling(way)]


def unpack_error(message: str, ways: list[bytes], classes: Classes) -> BaseException | None:
    """Return the exception, by the first way that keeps its message, or else that works."""
    error = None
    for data in ways:
        with suppress(Exception):
            way = unpack_answer(io.BytesIO(data), classes)
            if isinstance(way, tuple):  # without __init__, which may not take its own `args`
                cls, args, state = way
                way = cls.__new__(cls)
                way.args = args
                vars(way).update(state)
            if str(way) == message:
                return way  # type: ignore[no-any-return]
            error = error if error is not None else way
    return error


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return type(error).__name__
