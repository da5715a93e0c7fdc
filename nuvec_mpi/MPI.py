"""mpi4py's `MPI` module, name for name. Importing it joins the job."""

# ruff: noqa: F403
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._base.startup import collector_paused as _collector_paused
from ._compat.choice import transport as _transport

if not _TYPE_CHECKING and _transport() == "mpi":
    from ._compat.delegation.populate import populate as _populate

    _populate(globals())
else:
    with _collector_paused():
        from ._api.buffer import *
        from ._api.comm.comm import *
        from ._api.comm.predefined import *
        from ._api.comm.topology import *
        from ._api.datatype.datatype import *
        from ._api.datatype.predefined import *
        from ._api.environment import *
        from ._api.errhandler import *
        from ._api.errorcodes import *
        from ._api.file import *
        from ._api.group import *
        from ._api.handle_memory import *
        from ._api.info import *
        from ._api.internals import *
        from ._api.message import *
        from ._api.op import *
        from ._api.pickle import *
        from ._api.ports import *
        from ._api.request.generalized import *
        from ._api.request.persistent import *
        from ._api.request.request import *
        from ._api.session import *
        from ._api.status import *
        from ._api.win import *
        from ._base.constants import *
        from ._base.errors import MPIError as Exception  # noqa: F401
        from ._compat.start import start as _start

    _start(globals())

__all__ = [_name for _name in dir() if not _name.startswith("_") and _name != "Final"]
