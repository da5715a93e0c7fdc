"""The implementation of the core that this process uses."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from .choice import choose
from .guard import SIGNALS

__all__ = ["CHOICE", "Context", "Endpoint", "Request", "Schedule", "Window", "core", "dump", "load"]
__all__ += ["Recorder", "new_recorder"]

CHOICE = choose()

if TYPE_CHECKING:
    from . import _compiled
    from ._compiled import Recorder, Window
    from .interface import Context, Endpoint, Module, Request, Schedule

    core: Module = _compiled
else:
    core = import_module("._compiled" if CHOICE.name == "c" else ".python", __package__)
    Context, Endpoint, Request, Schedule = core.Context, core.Endpoint, core.Request, core.Schedule
    # Only a core that HAS_RINGS has windows in shared memory.
    Window = core.Window if core.HAS_RINGS else None
    Recorder = object

dump, load = core.dump, core.load
SIGNALS.set_handler = core.set_handler


def new_recorder() -> Recorder | None:
    """Return the recorder of calls to a real MPI library, which only the C core has."""
    return core.recorder() if hasattr(core, "recorder") else None
