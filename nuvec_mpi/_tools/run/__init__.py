"""`nuvec_mpi.run`: a function on several ranks, from a script or a notebook."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .caller import run

__all__ = ["run"]


def __getattr__(name: str) -> object:
    if name != "run":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .caller import run  # here, so that the ranks start without importing the launcher

    return run
