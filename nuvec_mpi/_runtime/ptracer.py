"""Letting the job's other ranks read this one's memory, where Linux's Yama would forbid it.

A large message is copied once, with `process_vm_readv`. Under Yama that is only for a process's
ancestors, and for one process that it names, with all that descend from it. So a rank names the
process that has started the job's ranks on its host, and only if it is sure which that is.
"""

from __future__ import annotations

import os

from .._base.settings import Settings
from .._bootstrap import shm
from .._bootstrap.supervisor import Supervisor
from .._core.active import core
from .launchers import lineage
from .launchers.base import Placement

#: The names of the programs that start ranks, by the variables that they set.
_STARTERS = {
    "pmi": {"hydra_pmi_proxy", "pmi_proxy", "slurmstepd"},
    "pmix": {
        *("prterun", "prted", "orterun", "orted", "mpirun", "mpiexec"),
        *("mpirun.openmpi", "mpiexec.openmpi", "hydra_pmi_proxy", "slurmstepd"),
    },
    "slurm": {"slurmstepd"},
    "torchrun": {"torchrun", "pt_elastic"},
}


def admit_the_job(placement: Placement, supervisor: Supervisor | None, settings: Settings) -> None:
    """Name the launcher's process, if single copies are wanted. Without Yama, nothing changes."""
    wanted = shm.AVAILABLE and core.HAS_RINGS and "shm" in settings.lanes
    if wanted and (pid := starter(placement, supervisor)) is not None:
        core.set_ptracer(pid)


def starter(placement: Placement, supervisor: Supervisor | None) -> int | None:
    """Return the ancestor whose descendants are this job's processes, if there is one."""
    ancestors = [pid for pid in lineage.ancestors() if pid > 1]
    if supervisor is not None:
        agent = supervisor.agent_pid()
        return agent if agent in ancestors else None
    # A world of one may be a shell's, as under `srun --pty bash`.
    if placement.size == 1 or placement.launcher not in _STARTERS:
        return None
    names = lineage.IDENTITY[placement.launcher]
    identity = {os.fsencode(f"{name}={os.environ[name]}") for name in names if name in os.environ}
    for pid in ancestors:
        # A wrapper has been given this rank's variables. The first process without them set them.
        if not identity.issubset(lineage.process_entry(pid, "environ").split(b"\0")):
            name = os.fsdecode(lineage.process_entry(pid, "comm")).strip()
            return pid if name in _STARTERS[placement.launcher] else None
    return None
