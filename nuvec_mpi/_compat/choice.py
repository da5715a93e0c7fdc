"""Which transport this process uses: the star, or a real MPI library through mpi4py."""

from __future__ import annotations

from functools import cache

from .._base.settings import Settings


@cache
def transport() -> str:
    """Return "star" or "mpi". The answer is settled by the first call."""
    wanted = Settings().transport
    if wanted == "auto":
        from .vote import all_can_delegate

        return "mpi" if all_can_delegate() else "star"
    return wanted
