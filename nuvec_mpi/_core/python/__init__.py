"""The core in Python: the plain reference, over sockets. `interface.py` says what it does.

Each file imports only from those after it: `handles`, `context`, `request`, `collective`,
`schedule`, `scope`, `endpoint`, `reader`, `protocol`, `matching`, `peer`, `operations`, `events`,
`poller`, `section`, `sites`, `registry`, `sharing`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._data.pickling import dump, load
from .context import Context
from .endpoint import Endpoint
from .handles import find_done, finish, finish_all, start_all
from .registry import register, set_handler
from .request import Request
from .schedule import Schedule
from .sharing import map_file, set_ptracer

__all__ = [
    "HAS_RINGS",
    "HAS_TYPE_MAPS",
    "Context",
    "Endpoint",
    "Request",
    "Schedule",
    "dump",
    "find_done",
    "finish",
    "finish_all",
    "load",
    "map_file",
    "register",
    "set_handler",
    "set_ptracer",
    "start_all",
]

HAS_RINGS: bool = False
HAS_TYPE_MAPS: bool = False

if TYPE_CHECKING:
    from .. import interface, python

    _module: interface.Module = python
    _endpoint: type[interface.Endpoint] = Endpoint
    _context: type[interface.Context] = Context
    _request: type[interface.Request] = Request
    _schedule: type[interface.Schedule] = Schedule
