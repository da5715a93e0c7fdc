"""mpi-pytest's forking mode, in which a serial pytest runs `mpiexec` for each parallel test."""

from __future__ import annotations

import shutil
from typing import Any


def allow_our_mpiexec(plugin: Any) -> None:
    """Have mpi-pytest's `plugin` module spell its flags as for Hydra, which our mpiexec reads too.

    It picks the spelling by the vendor in `Get_library_version()`, and refuses one that it doesn't
    know. Naming another vendor there would mislead every other package.
    """
    detect = plugin.detect_mpi_implementation

    def detect_or_ours() -> object:
        from ..._launcher.cli.names import is_ours  # here, to keep start-up short

        try:
            return detect()
        except RuntimeError:
            if is_ours(shutil.which("mpiexec") or ""):
                return plugin.MPIImplementation.MPICH
            raise

    plugin.detect_mpi_implementation = detect_or_ours
