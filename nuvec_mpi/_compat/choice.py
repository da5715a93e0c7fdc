"""Which transport this process uses: the star, or a real MPI library through mpi4py."""

from __future__ import annotations

from functools import cache

from .._base.settings import Settings


@cache
def transport() -> str:
    """Return "star" for our own transport, or "mpi" for a real MPI. The first call settles it."""
    wanted = Settings().transport
    if wanted == "auto":
        from .delegation.vote import all_can_delegate  # here, to keep start-up short

        return "mpi" if all_can_delegate() else "star"
    return wanted
