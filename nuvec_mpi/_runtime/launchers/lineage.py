"""Telling a rank from its descendants, which inherit the variables that made it one.

A process that takes a rank records a digest of each launcher's variables. A descendant
ignores the launchers whose variables are unchanged, so a job that a rank starts still forms.
"""

from __future__ import annotations

import hashlib
import os
import socket
import stat
import sys
from contextlib import suppress

from ..._base import anonymous

_RECORD = "NUVEC_MPI_TAKEN"
_MEMFD = "nuvec-mpi-rank "
#: The variables that identify one rank of one job.
IDENTITY = {
    "variables": ("NUVEC_MPI_RANK", "NUVEC_MPI_SIZE", "NUVEC_MPI_COORDINATOR", "NUVEC_MPI_JOB"),
    "torchrun": ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE"),
    "mlx": ("MLX_RANK", "MLX_JACCL_COORDINATOR", "MLX_IBV_DEVICES", "MLX_HOSTFILE"),
    "pmi": ("PMI_RANK", "PMI_ID", "PMI_SIZE", "PMI_FD", "PMI_PORT", "PMI_JOBID"),
    "pmix": ("PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_NAMESPACE"),
    "unsupported": (
        *("ALPS_APP_PE", "ALPS_APP_ID", "PALS_RANKID", "PALS_APID", "JSM_NAMESPACE_RANK"),
        *("MV2_COMM_WORLD_RANK", "MPIRUN_ID", "MLX_RANK", "MLX_WORLD_SIZE"),
    ),
    "slurm": ("SLURM_PROCID", "SLURM_JOB_ID", "SLURM_STEP_ID"),
}


def digests() -> dict[str, str]:
    """Return a digest for each launcher that has variables here, in order of precedence."""
    found = {}
    for launcher, names in IDENTITY.items():
        values = [os.environ.get(name, "").strip() for name in names]
        if any(values):
            found[launcher] = hashlib.sha256(ascii((names, values)).encode()).hexdigest()[:12]
    # Two jobs of Hydra can have the very same variables. Only the connections differ.
    if "pmi" in found and (inode := pmi_connection()):
        found["pmi"] += f"-{inode}"
    return found


def pmi_connection() -> int | None:
    """Return the inode of the socket in PMI_FD, if this process has it from a launcher."""
    with suppress(OSError, ValueError, OverflowError):
        status = os.fstat(fd := int(os.environ.get("PMI_FD", "")))
        # The number may be stale, and by now belong to a socket that a program opened.
        if stat.S_ISSOCK(status.st_mode) and os.get_inheritable(fd) and not _made_by_python(fd):
            return status.st_ino or -1
    return None


def _made_by_python(fd: int) -> bool:
    """Return whether a descendant of a rank made the socket, as multiprocessing does."""
    if sys.platform == "linux" and _RECORD in os.environ:
        with suppress(OSError), socket.socket(fileno=os.dup(fd)) as sock:
            maker = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)  # the pid comes first
            return os.path.samefile(f"/proc/{maker}/exe", "/proc/self/exe")
    return False


def claim() -> None:
    """Record that this process is the rank that its variables describe."""
    # A descendant may have the rank's connection, or none.
    mine = sorted({form for each in digests().values() for form in (each, each.partition("-")[0])})
    if not mine:
        return
    entries = os.environ.get(_RECORD, "").split() + [f"{os.getpid()}:{each}" for each in mine]
    os.environ[_RECORD] = " ".join(dict.fromkeys(entries))
    # A child may be given an environment that was copied earlier. On Linux it still finds the
    # record, as the name of an empty file that stays open for as long as this process lives.
    with suppress(OSError):
        anonymous.create(_MEMFD + " ".join(mine))


def taken() -> dict[str, int]:
    """Return the digests that this process's ancestors have claimed, with their process ids."""
    owners = {}
    for entry in os.environ.get(_RECORD, "").split():
        owner, _, digest = entry.partition(":")
        if owner.isdecimal() and int(owner) != os.getpid():
            owners[digest] = int(owner)
    for pid in ancestors():
        for name in _open_files(pid):
            if name.startswith("/memfd:" + _MEMFD):
                owners.update(dict.fromkeys(name.split()[1:], pid))
    return owners


def ancestors() -> list[int]:
    """Return the process ids from the parent upwards, as far as /proc shows them."""
    found: list[int] = []
    pid = os.getppid()
    with suppress(OSError, ValueError, IndexError):
        while pid and pid not in found:
            found.append(pid)
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
    return found


def process_entry(pid: int, entry: str) -> bytes:
    """Return a file of /proc/PID, or nothing if it can't be read."""
    with suppress(OSError), open(f"/proc/{pid}/{entry}", "rb") as file:
        return file.read()
    return b""


def _open_files(pid: int) -> list[str]:
    names = []
    with suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                names.append(os.readlink(f"/proc/{pid}/fd/{fd}"))
    return names
