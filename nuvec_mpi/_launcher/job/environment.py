"""The variables that ranks get."""

from __future__ import annotations

from collections.abc import Mapping

#: Prefixes of what an outer job says about its own rank. Ours is a fresh job.
_OUTER_JOB = (
    *("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    *("TORCHELASTIC_", "MLX_RANK", "NUVEC_DISTRIBUTED_KEY"),
    *(f"NUVEC_MPI_{name}" for name in ("RANK", "SIZE", "COORDINATOR", "KEY", "JOB", "APPNUM")),
    *("NUVEC_MPI_SUPERVISOR", "NUVEC_MPI_TAKEN", "NUVEC_MPI_TRACE"),
)
#: What describes a login on one host, and would be wrong on another.
_LOGIN = ("HOME", "HOST", "HOSTNAME", "USER", "LOGNAME", "SHELL", "DISPLAY", "TMPDIR", "KRB5CCNAME")
_LOGIN_PREFIXES = ("SSH_", "XDG_", "DBUS_")
#: Prefixes of what Slurm says about one node.
_NODE = (
    *("SLURMD_NODENAME", "SLURM_NODEID", "SLURM_CPUS_ON_NODE", "SLURM_TOPOLOGY_ADDR"),
    *("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_TASK_PID"),
)


def inherited(environ: Mapping[str, str], remote: bool) -> dict[str, str]:
    """Return what ranks take from the launcher's environment, over our defaults."""
    defaults = {
        "NUVEC_MPI_ALIAS": "1",
        # Output appears as it is printed, and a rank that is killed loses none.
        "PYTHONUNBUFFERED": "1",
        "PYTHONBREAKPOINT": "nuvec_mpi._launcher.debugger.set_trace",
    }
    return defaults | {
        name: value
        for name, value in without_outer_job(environ).items()
        if not (remote and (name in _LOGIN or name.startswith(_LOGIN_PREFIXES + _NODE)))
    }


def without_outer_job(environ: Mapping[str, str]) -> dict[str, str]:
    """Return `environ` less the variables that make a process a rank of some job."""
    return {name: value for name, value in environ.items() if not name.startswith(_OUTER_JOB)}


def identity(rank: int, size: int, program: int, neighbours: list[int]) -> dict[str, str]:
    """Return the variables that tell a rank who it is, among the `neighbours` on its host.

    Ranks read only ours. Packages and job scripts look for the other launchers' names.
    """
    numbers = {
        ("NUVEC_MPI_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK"): rank,
        ("NUVEC_MPI_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"): size,
        ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"): neighbours.index(rank),
        ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"): len(neighbours),
        ("NUVEC_MPI_APPNUM",): program,
    }
    return {name: str(number) for names, number in numbers.items() for name in names}
