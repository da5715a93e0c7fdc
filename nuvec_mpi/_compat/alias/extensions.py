"""Refuse extensions that use mpi4py's C API, before they read our objects as C structs.

There are two ways in. C code calls `import_mpi4py()`, which asks the module for
`__pyx_capi__`. Cython code that cimports `mpi4py.MPI` asks it for the handle classes while
the extension is being loaded.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import FrameType, ModuleType
from typing import Any, NoReturn

from ..._base.errors import unsupported
from ..errors import ExtensionRefusedError
from ..linked import loads
from ..real_mpi4py import MODULE


def _refusal(who: str) -> str:
    return str(unsupported(f"{who} needs delegation: mpi4py's C API"))


def _refuse(who: str) -> NoReturn:
    raise ExtensionRefusedError(_refusal(who))


def _extension_loaded_by(frame: FrameType) -> ModuleType | None:
    """Return the extension module whose initialization `frame` has called, if any."""
    if frame.f_code.co_name != "_call_with_frames_removed":
        return None
    names = frame.f_locals
    if getattr(names.get("f"), "__name__", None) != "exec_dynamic":
        return None
    module: ModuleType = names["args"][0]
    return module


def _cimports_mpi(extension: ModuleType) -> bool:
    # Cython records the declaration files that it used, for its tracebacks. An extension that
    # only says `from mpi4py import MPI` has none of mpi4py's, and runs well on the star.
    with open(extension.__file__ or "", "rb") as binary:
        return b"MPI.pxd" in binary.read()


class _HandleClass:
    """A class of the module, given to anyone but an extension that cimports it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: ModuleType | None, owner: type) -> Any:
        if module is None:
            return self
        extension = _extension_loaded_by(sys._getframe(1))
        if extension is not None and _cimports_mpi(extension):
            _refuse(f"the extension {extension.__name__}")
        try:
            return vars(module)[self._name]
        except KeyError:
            raise AttributeError(self._name) from None

    def __set__(self, module: ModuleType, value: object) -> None:
        vars(module)[self._name] = value

    def __delete__(self, module: ModuleType) -> None:
        del vars(module)[self._name]


class _GuardedModule(ModuleType):
    """The star's `MPI` module, as seen under the name `mpi4py.MPI`."""

    # Cython asks first for Datatype (mpi4py 4) or Status (mpi4py 3), and always for Comm.
    Datatype = _HandleClass()
    Status = _HandleClass()
    Comm = _HandleClass()

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle and dill know modules by their exact type.
        return import_module, (MODULE,)


def refuse_extensions(module: ModuleType) -> None:
    """Make `module` raise for an extension that wants its C interface."""

    def missing(name: str) -> NoReturn:
        """Raise for a name that the module lacks."""
        if name != "__pyx_capi__":
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        if (extension := _extension_loaded_by(sys._getframe(1))) is not None:
            _refuse(f"the extension {extension.__name__}")
        loads.check_export(raw=False)  # petsc4py asks only when it is given a communicator
        raise AttributeError(_refusal("an extension"))  # which `hasattr` takes for a no

    # As a method of the class, this would make every `MPI.SUM` several times slower.
    vars(module)["__getattr__"] = missing
    module.__class__ = _GuardedModule
