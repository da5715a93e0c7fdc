"""The pytest entry point. Every pytest run imports it, so it only decides whether to do more."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest

#: Keeps a pytest that a test starts from taking itself for a rank. A new job starts without it.
_TAKEN = "NUVEC_MPI_TAKEN_BY_PYTEST"


def pytest_configure(config: pytest.Config) -> None:
    """Under `nuvec-mpirun` with several ranks, make their test runs one."""
    forking = sys.modules.get("pytest_mpi.plugin")  # of the package mpi-pytest
    if os.environ.get("NUVEC_MPI_ALIAS") and hasattr(forking, "detect_mpi_implementation"):
        from .pytest.forking import allow_our_mpiexec  # here, to keep start-up short

        allow_our_mpiexec(forking)
    if "NUVEC_MPI_SUPERVISOR" not in os.environ or _TAKEN in os.environ:
        return
    from .pytest.hooks import join  # here, to keep start-up short

    os.environ[_TAKEN] = "1"
    config.add_cleanup(_release)
    join(config)


def _release() -> None:
    os.environ.pop(_TAKEN, None)
