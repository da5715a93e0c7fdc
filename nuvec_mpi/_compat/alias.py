"""Make `mpi4py.MPI` ours: a finder at the front of `sys.meta_path`.

The rest of mpi4py is pure Python and is used as it is. Where it is not installed, the
package in `minimal/` stands in for it. `nuvec_mpi_alias.pth` calls `install` as Python
starts, in a process that has NUVEC_MPI_ALIAS set.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_PACKAGE = "mpi4py"
_MODULE = "mpi4py.MPI"
_OURS = "nuvec_mpi.MPI"
_POOLS = "mpi4py.futures._core"
_RUNNER = "mpi4py.run"
_MINIMAL = os.path.join(os.path.dirname(__file__), "minimal")
_PURE_HALF = ("__main__", "bench", "futures", "run", "typing", "util")


class _Finder:
    """Finds and loads `mpi4py.MPI`, and finds `mpi4py` if nobody else can."""

    #: True while delegation imports mpi4py's own extension module.
    standing_aside = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, submodule = name.partition(".")
        if package != _PACKAGE or self.standing_aside:
            return None
        if name == _MODULE:
            return ModuleSpec(name, self, origin=_OURS)  # type: ignore[arg-type]
        if name == _PACKAGE:
            return self._installed_package() or _minimal_package()
        if name == _POOLS or (name == _RUNNER and not _is_minimal()):
            return _guarded(PathFinder.find_spec(name, path))
        if submodule in _PURE_HALF and _is_minimal():
            raise ModuleNotFoundError(
                f"{name} is part of mpi4py, which is not installed. It needs no MPI library "
                "here: pip install mpi4py",
                name=_PACKAGE,  # with its own name, `from mpi4py import x` would hide this error
            )
        return None

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Tell `importlib.metadata` of the minimal package, if asked for it by name.

        It is left out of lists, where pip would take it for an installed mpi4py.
        """
        if (getattr(context, "name", None) or "").lower() != _PACKAGE:
            return []
        if list(context.path) != sys.path or self._installed_package():
            return []
        from importlib.metadata import Distribution

        return [Distribution.at(os.path.join(_MINIMAL, "metadata"))]

    def _installed_package(self) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(_PACKAGE, None)
                # A bare folder of that name has no origin, and is not mpi4py.
                if spec is not None and spec.origin is not None:
                    return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        # An import returns whatever its loader leaves in sys.modules. Delegation leaves the
        # real module there, which is what C extensions have to find under this name.
        del sys.modules[_MODULE]
        ours = import_module(_OURS)
        if _MODULE not in sys.modules:
            from .extensions import refuse_extensions

            refuse_extensions(ours)
            sys.modules[_MODULE] = ours


_finder = _Finder()


class _AdaptingLoader(SourceFileLoader):
    """Loads one of the two modules of mpi4py that need a change for the star."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if self.name == _RUNNER:
            vars(module)["main"] = _naming_library(module.main)
        elif _on_star():
            from .pools import guard

            guard(module)  # so that a pool notices dead workers


def _naming_library(main: Callable[[], None]) -> Callable[[], None]:
    """Answer `python -m mpi4py --mpi-library`, which would load `MPI.py` as a shared library."""

    def run() -> None:
        if sys.argv[1:2] in (["--mpi-library"], ["-mpi-library"]) and _on_star():
            print(os.path.dirname(os.path.dirname(__file__)))
        else:
            main()

    return run


def _on_star() -> bool:
    from .choice import transport

    return transport() == "star"


def _guarded(spec: ModuleSpec | None) -> ModuleSpec | None:
    if spec is not None and isinstance(spec.loader, SourceFileLoader):
        spec.loader = _AdaptingLoader(spec.name, spec.loader.path)
    return spec


def _minimal_package() -> ModuleSpec:
    origin = os.path.join(_MINIMAL, "__init__.py")
    spec = ModuleSpec(_PACKAGE, SourceFileLoader(_PACKAGE, origin), origin=origin)
    spec.submodule_search_locations = [_MINIMAL]
    spec.has_location = True
    return spec


def _is_minimal() -> bool:
    return _MINIMAL in getattr(sys.modules.get(_PACKAGE), "__path__", ())


def _real_is_loaded() -> bool:
    return getattr(sys.modules.get(_MODULE), "__name__", None) == _MODULE


def install() -> None:
    """From here on `mpi4py.MPI` is ours, in this process and in those that it starts."""
    if _real_is_loaded():
        if _on_star():
            raise RuntimeError(
                "nuvec_mpi.install() came too late: mpi4py's own MPI module is already imported. "
                "Call it before that import, or start the program with python -m nuvec_mpi"
            )
        import_module(_OURS)
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)
    sys.meta_path.insert(0, _finder)
    if os.environ.get("NUVEC_MPI_ALIAS", "").strip().lower() in ("", "0", "false", "no", "off"):
        os.environ["NUVEC_MPI_ALIAS"] = "1"


def import_real() -> ModuleType:
    """Import mpi4py's own extension module, whether or not the alias is installed."""
    if _is_minimal():
        raise ModuleNotFoundError(f"No module named {_PACKAGE!r}", name=_PACKAGE)
    _finder.standing_aside = True
    try:
        return import_module(_MODULE)
    finally:
        _finder.standing_aside = False


def forget_real() -> None:
    """Undo `import_real`, so that the name is free for the star."""
    if _real_is_loaded():
        del sys.modules[_MODULE]
        vars(sys.modules[_PACKAGE]).pop("MPI", None)
