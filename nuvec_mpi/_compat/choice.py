"""Which transport this process uses: the star, or a real MPI library through mpi4py."""

from __future__ import annotations

from functools import cache

from .._base.settings import Settings


@cache
def transport() -> str:
    """Return "star" or "mpi". The answer is settled by the first call."""
    wanted = Settings().transport
    if wanted == "auto":
        from .library import suits_every_rank

        return "mpi" if suits_every_rank() else "star"
    return wanted
