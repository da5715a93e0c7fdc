"""mpi4py's own extension module, whose name the alias takes and which delegation needs."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from types import ModuleType

PACKAGE = "mpi4py"
MODULE = "mpi4py.MPI"
#: The folder of the package that stands in for mpi4py where that is not installed.
MINIMAL = os.path.join(os.path.dirname(__file__), "alias", "minimal")

#: True while `load` imports the module. The alias then lets the import pass.
loading = False


def is_replaced_by_minimal() -> bool:
    """Return whether the `mpi4py` that has been imported is our minimal package."""
    return MINIMAL in getattr(sys.modules.get(PACKAGE), "__path__", ())


def is_loaded() -> bool:
    """Return whether `mpi4py.MPI` is the real module."""
    return getattr(sys.modules.get(MODULE), "__name__", None) == MODULE


def load() -> ModuleType:
    """Import the real module, whether or not the alias is installed."""
    global loading
    if is_replaced_by_minimal():
        raise ModuleNotFoundError(f"No module named {PACKAGE!r}", name=PACKAGE)
    loading = True
    try:
        return import_module(MODULE)
    finally:
        loading = False


def forget() -> None:
    """Undo `load`, so that the name is free for the star."""
    if is_loaded():
        del sys.modules[MODULE]
        vars(sys.modules[PACKAGE]).pop("MPI", None)
