"""Launchers that mark their ranks, and offer us no way to meet. Their jobs are refused."""

from __future__ import annotations

from ..._base.errors import SettingError
from .base import optional_number, text

#: Each launcher's name, and its variables for the rank and, if it has one, for the size.
_MARKS = (
    ("MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("IBM's jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    ("MLX's launcher for its nccl backend", "MLX_RANK", "MLX_WORLD_SIZE"),
    ("the mpiexec or aprun of HPE's PALS", "PALS_RANKID", ""),
    ("Cray's aprun", "ALPS_APP_PE", ""),
)


class UnsupportedLauncherError(SettingError):
    """The star can't assemble under this launcher. A real MPI library may."""

    #: The launcher and its variables, and what they say of this process.
    origin = ""
    rank: int | None = None
    size: int | None = None


def refusal(
    launcher: str, rank_name: str, size_name: str = "", why: str = "nuvec-mpi can't speak to it"
) -> UnsupportedLauncherError:
    """Return the error that names a launcher and the ways out."""
    marks = ", ".join(f"{name}={text(name)}" for name in (rank_name, size_name) if name)
    error = UnsupportedLauncherError(
        f"this process was started by {launcher} ({marks}), but {why}, "
        "so each rank would be a world of one. Do one of these:\n"
        "  start the job with nuvec-mpirun;\n"
        f"  in each rank, set NUVEC_MPI_RANK=${rank_name}, "
        f"NUVEC_MPI_SIZE={f'${size_name}' if size_name else 'N'} and NUVEC_MPI_COORDINATOR to "
        "rank 0's HOST:PORT;\n"
        "  set NUVEC_MPI_TRANSPORT=mpi, to run on mpi4py and the launcher's own MPI library;\n"
        "  set NUVEC_MPI_RANK=0 and NUVEC_MPI_SIZE=1, if this process is meant to be alone."
    )
    error.origin = f"{launcher}: {marks}"
    error.rank, error.size = optional_number(rank_name), optional_number(size_name)
    return error


def detect() -> None:
    """Raise if such a launcher has started this process, and it may be one of several."""
    for launcher, rank_name, size_name in _MARKS:
        if not text(rank_name) or (size_name and text(size_name) in ("", "1")):
            continue
        # On Cray's machines srun sets these too.
        by_srun = text("SLURM_STEP_ID") and text(rank_name) == text("SLURM_PROCID")
        if size_name or not by_srun:
            raise refusal(launcher, rank_name, size_name)
