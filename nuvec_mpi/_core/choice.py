"""Which core this process uses, and why."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES

from .._base.errors import SettingError

_VARIABLE = "NUVEC_MPI_CORE"
_COMPILED = f"{__package__}._compiled"
_FOLDER = os.path.dirname(__file__)
#: Written by hatch_build.py when it could not compile the core.
_REASON_FILE = os.path.join(_FOLDER, "not_compiled.txt")
_REMEDY = (
    "to get the compiled core, reinstall nuvec-mpi with pip's --force-reinstall --no-cache-dir, "
    "on this Python and with a C compiler and Python's headers at hand"
)


class Choice:
    """`name` is "c" or "python". `forced` says that NUVEC_MPI_CORE named it.

    `reason` is one line that says why the core is Python's, and is empty for the C core.
    """

    __slots__ = ("forced", "name", "reason")

    def __init__(self, name: str, reason: str, forced: bool) -> None:
        self.name = name
        self.reason = reason
        self.forced = forced


def choose(environ: Mapping[str, str] = os.environ) -> Choice:
    """Choose the C core if it loads, unless NUVEC_MPI_CORE says otherwise."""
    text = environ.get(_VARIABLE, "").strip()
    wanted = text.lower()
    if wanted not in ("", "c", "python"):
        raise SettingError(f"{_VARIABLE} is {text!r}; expected one of c, python")
    if wanted == "python":
        return Choice("python", f"{_VARIABLE}=python", forced=True)
    try:
        _load()
    except ImportError as error:
        reason = _explain(error)
        if wanted:
            problem = f"{_VARIABLE} is {text!r}, but the compiled core is missing: {reason}"
            raise SettingError(problem) from None
        return Choice("python", reason, forced=False)
    return Choice("c", "", forced=bool(wanted))


def _load() -> None:
    # Environments can share a source tree. These Pythons would load another's abi3 module if they
    # have none of their own, and could crash on it.
    needs_its_own = sys.version_info < (3, 11) or "t" in sys.abiflags
    if needs_its_own and not os.path.exists(f"{_FOLDER}/_compiled{EXTENSION_SUFFIXES[0]}"):
        raise ModuleNotFoundError(name=_COMPILED)
    import_module(_COMPILED)


def _explain(error: ImportError) -> str:
    if not (isinstance(error, ModuleNotFoundError) and error.name == _COMPILED):
        return f"the extension module did not load ({error}); {_REMEDY}"
    try:
        with open(_REASON_FILE, encoding="utf-8") as file:
            return file.read().strip()
    except OSError:
        return f"the extension module was not built for this Python; {_REMEDY}"
