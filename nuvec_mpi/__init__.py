"""MPI for Python without the install and without the hangs.

`from nuvec_mpi import MPI` gives mpi4py's module. The names here are our additions.
Importing this package starts nothing. PYTEST_DONT_REWRITE
"""

import sys as _sys
from importlib import import_module as _import_module

if _sys.platform == "win32":
    raise ImportError("nuvec-mpi: Windows isn't supported yet. Try WSL, which is Linux.")

TYPE_CHECKING = False  # importing typing would slow every process that has the alias
if TYPE_CHECKING:
    from ._api.standalone import connect, reset
    from ._base.coroutines import wait_async
    from ._base.deadline import timeout
    from ._base.errors import (
        CheckError,
        DeadlockError,
        MismatchError,
        RankFailedError,
        RankTimeoutError,
    )
    from ._base.version import VERSION as __version__  # noqa: F401
    from ._bootstrap.side_channel.channel import SideChannel
    from ._compat.alias import install
    from ._compat.choice import transport
    from ._tools.kept.ranks import Ranks
    from ._tools.notebook.magics import load_ipython_extension, unload_ipython_extension  # noqa: F401
    from ._tools.run import run
del TYPE_CHECKING

__all__ = [
    "CheckError",
    "DeadlockError",
    "MismatchError",
    "RankFailedError",
    "RankTimeoutError",
    "Ranks",
    "SideChannel",
    "connect",
    "install",
    "reset",
    "run",
    "timeout",
    "transport",
    "wait_async",
]

# Each is imported on first use: the launcher and the start-up hook import this package too.
_HOMES = {
    "CheckError": "._base.errors",
    "DeadlockError": "._base.errors",
    "MismatchError": "._base.errors",
    "RankFailedError": "._base.errors",
    "RankTimeoutError": "._base.errors",
    "Ranks": "._tools.kept.ranks",
    "SideChannel": "._bootstrap.side_channel.channel",
    "connect": "._api.standalone",
    "install": "._compat.alias",
    "load_ipython_extension": "._tools.notebook.magics",
    "reset": "._api.standalone",
    "run": "._tools.run",
    "timeout": "._base.deadline",
    "transport": "._compat.choice",
    "unload_ipython_extension": "._tools.notebook.magics",
    "wait_async": "._base.coroutines",
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return _import_module("._base.version", __name__).VERSION
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(_import_module(_HOMES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
