"""`mpiexec` and `mpirun` for programs that call them by name, on a machine without an MPI."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would slow every process that has the alias
if TYPE_CHECKING:
    from collections.abc import MutableMapping

NAMES = ("mpiexec", "mpirun")
#: Has a script of each name, which runs the launcher in the Python that PYTHON names.
FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_launcher", "bin")
PYTHON = "NUVEC_MPI_NAMES_PYTHON"


def provide(env: MutableMapping[str, str]) -> None:
    """If the PATH of `env` lacks one of the names, put ours at its end."""
    folders = env.get("PATH", os.defpath).split(os.pathsep)
    if FOLDER not in folders:
        if all(any(os.access(f"{each}/{name}", os.X_OK) for each in folders) for name in NAMES):
            return
        env["PATH"] = os.pathsep.join([*folders, FOLDER])
    env[PYTHON] = sys.executable or ""
