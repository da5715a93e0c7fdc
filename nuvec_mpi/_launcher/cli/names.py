"""Our `mpiexec` and `mpirun`: adding them to an environment, and giving way to another MPI's."""

from __future__ import annotations

import os
import shlex
import signal
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ..._base.usual_names import FOLDER, NAMES, PYTHON
from ..plan import LaunchError

_MARK = b"\n# Another name for nuvec-mpirun."
#: The command that we have given way to. It may be a wrapper, as pyenv makes, that leads back here.
_GAVE_WAY = "NUVEC_MPI_GAVE_WAY"


def is_ours(path: str) -> bool:
    """Return whether the file is one of our scripts."""
    with suppress(OSError), open(path, "rb") as file:
        return _MARK in file.read(100)
    return False


def _of_others(name: str, folders: Iterable[str]) -> list[str]:
    paths = (os.path.join(folder, name) for folder in folders)
    return [p for p in paths if os.path.isfile(p) and os.access(p, os.X_OK) and not is_ours(p)]


def give_way(script: str, arguments: Sequence[str]) -> None:
    """Become the command that `script` hides on the PATH, if there is one."""
    tried = os.environ.pop(_GAVE_WAY, "").split(os.pathsep)
    for path in _of_others(os.path.basename(script), os.get_exec_path()):
        if path not in tried:
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
                signal.signal(number, signal.SIG_DFL)
            env = {**os.environ, _GAVE_WAY: os.pathsep.join(filter(None, [*tried, path]))}
            try:
                os.execve(path, [path, *arguments], env)
            except OSError as error:
                raise LaunchError(f"can't run {path}: {error.strerror}", 126) from None


def _folder() -> str:
    """Return where the user finds nuvec-mpirun. Under pipx or uv, that is not beside Python."""
    folder, name = os.path.split(os.path.abspath(sys.argv[0]))
    return folder if name == "nuvec-mpirun" else sysconfig.get_path("scripts")


def install() -> str:
    """Put both names beside nuvec-mpirun, and return a report."""
    folder = _folder()
    paths = [os.path.join(folder, name) for name in NAMES]
    taken = [path for path in paths if os.path.lexists(path) and not is_ours(path)]
    taken += [path for name in NAMES for path in _of_others(name, os.get_exec_path())]
    if taken:
        raise LaunchError(
            f"{taken[0]} is not ours, and we don't replace or hide it; nothing was changed. "
            "To run programs on nuvec-mpi under another MPI's launcher, set NUVEC_MPI_ALIAS=1",
            1,
        )
    script = Path(FOLDER, NAMES[0]).read_bytes()
    python = os.fsencode(shlex.quote(sys.executable))
    for path in map(Path, paths):
        try:
            # A copy and not a link, through which a later MPI's installer would write.
            path.unlink(missing_ok=True)
            path.write_bytes(script.replace(f'"${{{PYTHON}:-python3}}"'.encode(), python))
            path.chmod(0o755)
        except OSError as error:
            raise LaunchError(f"can't write {path}: {error.strerror}", 1) from None
    return f"added {' and '.join(NAMES)} to {folder}\n"


def remove() -> str:
    """Take away what `install` has added, and return a report."""
    folder = _folder()
    ours = [name for name in NAMES if is_ours(os.path.join(folder, name))]
    for name in ours:
        try:
            os.unlink(os.path.join(folder, name))
        except OSError as error:
            raise LaunchError(f"can't remove {error.filename}: {error.strerror}", 1) from None
    return (
        f"removed {' and '.join(ours)} from {folder}\n" if ours else f"{folder} has none of ours\n"
    )
