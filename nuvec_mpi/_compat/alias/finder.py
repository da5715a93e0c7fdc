"""The import hook of the alias: a finder at the front of `sys.meta_path`."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import FunctionType, ModuleType

from ..._base import usual_names
from .. import real_mpi4py
from ..linked import loads
from ..real_mpi4py import MINIMAL, MODULE, PACKAGE, is_replaced_by_minimal

TYPE_CHECKING = False  # importing typing would slow every process that has the alias
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

_OURS = "nuvec_mpi.MPI"
_POOLS = "mpi4py.futures._core"
_RUNNER = "mpi4py.run"
_PURE_HALF = ("__main__", "bench", "futures", "run", "typing", "util")


class _Finder:
    """Finds and loads `mpi4py.MPI`, and finds `mpi4py` if nobody else can."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, submodule = name.partition(".")
        if package != PACKAGE or real_mpi4py.loading:
            return None
        if name == MODULE:
            return ModuleSpec(name, self, origin=_OURS)  # type: ignore[arg-type]
        if name == PACKAGE:
            return self._installed_package() or _minimal_package()
        if name == _POOLS or (name == _RUNNER and not is_replaced_by_minimal()):
            return _guarded(PathFinder.find_spec(name, path))
        if submodule in _PURE_HALF and is_replaced_by_minimal():
            raise ModuleNotFoundError(
                f"{name} is part of mpi4py, which is not installed. It needs no MPI library "
                "here: pip install mpi4py",
                name=PACKAGE,  # with its own name, `from mpi4py import x` would hide this error
            )
        return None

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Tell `importlib.metadata` of the minimal package, if asked for it by name.

        It is left out of lists, where pip would take it for an installed mpi4py.
        """
        if (getattr(context, "name", None) or "").lower() != PACKAGE:
            return []
        if list(context.path) != sys.path or self._installed_package():
            return []
        from importlib.metadata import Distribution  # here, to keep start-up short

        return [Distribution.at(os.path.join(MINIMAL, "metadata"))]

    def _installed_package(self) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(PACKAGE, None)
                # A bare folder of that name has no origin, and is not mpi4py.
                if spec is not None and spec.origin is not None:
                    return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        # An import returns whatever its loader leaves in sys.modules. Delegation leaves the
        # real module there, which is what C extensions have to find under this name.
        del sys.modules[MODULE]
        ours = import_module(_OURS)
        if MODULE not in sys.modules:
            from .extensions import refuse_extensions  # here, to keep start-up short

            refuse_extensions(ours)
            _take_the_name(ours)
            sys.modules[MODULE] = ours


_finder = _Finder()


def _take_the_name(ours: ModuleType) -> None:
    """Have pickles find our classes and functions in `mpi4py.MPI`, so that a real MPI loads them.

    A constant is looked for in the module of its class.
    """
    for name, value in vars(ours).items():
        if isinstance(value, (type, FunctionType)) and value.__qualname__ == name:
            value.__module__ = MODULE


class _AdaptingLoader(SourceFileLoader):
    """Loads one of the two modules of mpi4py that need a change for the star."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if self.name == _RUNNER:
            vars(module)["main"] = _naming_library(module.main)
        elif _on_star():
            from .pools import guard  # here, to keep start-up short

            guard(module)  # so that a pool notices dead workers


def _naming_library(main: Callable[[], None]) -> Callable[[], None]:
    """Answer `python -m mpi4py --mpi-library`, which would load `MPI.py` as a shared library."""

    def run() -> None:
        if sys.argv[1:2] in (["--mpi-library"], ["-mpi-library"]) and _on_star():
            print(sys.modules["nuvec_mpi"].__path__[0])
        else:
            main()

    return run


def _on_star() -> bool:
    from ..choice import transport  # here, to keep start-up short

    return transport() == "star"


def _guarded(spec: ModuleSpec | None) -> ModuleSpec | None:
    if spec is not None and isinstance(spec.loader, SourceFileLoader):
        spec.loader = _AdaptingLoader(spec.name, spec.loader.path)
    return spec


def _minimal_package() -> ModuleSpec:
    origin = os.path.join(MINIMAL, "__init__.py")
    spec = ModuleSpec(PACKAGE, SourceFileLoader(PACKAGE, origin), origin=origin)
    spec.submodule_search_locations = [MINIMAL]
    spec.has_location = True
    return spec


def install() -> None:
    """From here on `mpi4py.MPI` is ours, in this process and in those that it starts."""
    if real_mpi4py.is_loaded():
        if _on_star():
            raise RuntimeError(
                "nuvec_mpi.install() came too late: mpi4py's own MPI module is already imported. "
                "Call it before that import, or start the program with python -m nuvec_mpi"
            )
        import_module(_OURS)
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)
    sys.meta_path.insert(0, _finder)
    usual_names.provide(os.environ)
    if os.environ.get("NUVEC_MPI_JOB"):  # a program for a real MPI need not import ours at all
        loads.watch()
    if os.environ.get("NUVEC_MPI_ALIAS", "").strip().lower() in ("", "0", "false", "no", "off"):
        os.environ["NUVEC_MPI_ALIAS"] = "1"
