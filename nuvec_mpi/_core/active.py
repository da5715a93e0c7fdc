"""The implementation of the core that this process uses."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from .choice import choose
from .guard import SIGNALS

__all__ = ["CHOICE", "Context", "Endpoint", "Request", "Schedule", "Window", "core", "dump", "load"]

CHOICE = choose()

if TYPE_CHECKING:
    from . import _compiled
    from ._compiled import Window
    from .interface import Context, Endpoint, Module, Request, Schedule

    core: Module = _compiled
else:
    core = import_module("._compiled" if CHOICE.name == "c" else ".python", __package__)
    Context, Endpoint, Request, Schedule = core.Context, core.Endpoint, core.Request, core.Schedule
    # Only a core that HAS_RINGS has windows in shared memory.
    Window = core.Window if core.HAS_RINGS else None

dump, load = core.dump, core.load
SIGNALS.set_handler = core.set_handler
