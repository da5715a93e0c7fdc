"""Starting an agent on a node of a Slurm allocation, where ssh is often forbidden."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ..plan import JobPlan, LaunchError
from ..processes import locate

#: One task with all that the job has on its node, beside any other steps. Without the last two,
#: Slurm would hold the agent's messages back until a newline, or put its own words among them.
_FLAGS = (
    *("--nodes=1", "--ntasks=1", "--whole", "--overlap", "--cpu-bind=none", "--mpi=none"),
    *("--export=ALL", "--job-name=nuvec-mpirun", "--unbuffered", "--quiet"),
)
#: These would shape the step as the job's script wants its own, and not as an agent needs it.
_FOR_OTHER_STEPS = tuple(
    f"{prefix}_{name}"
    for prefix in ("SLURM", "SRUN")
    for name in (
        *("CPUS_PER_", "TRES_", "NTASKS_PER_", "GPUS", "GPU_BIND", "CPU_BIND", "MEM_BIND", "HINT"),
        *("DISTRIBUTION", "HOSTFILE", "EXACT", "EXCLUSIVE", "LABELIO", "STD", "INPUT", "OUTPUT"),
        *("ERROR", "THREADS_PER_CORE"),
    )
)
#: Slurm sets these for each node, if the job has GPUs. Otherwise srun passes ours on.
_GPUS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")


def command(plan: JobPlan, node: str) -> list[str]:
    """Return what to put before a command, so that it runs on `node`."""
    try:
        locate(plan.srun[0], plan.environ.get("PATH", os.defpath))
    except LaunchError as error:
        advice = "use --rsh ssh, or stay on this node with -hosts localhost"
        raise LaunchError(f"can't reach Slurm's node {node}: {error}; {advice}", 1) from None
    # Slurm's own exit code for a missing program is 2. That of env is a shell's.
    return [*plan.srun, f"--nodelist={node}", *_FLAGS, "/usr/bin/env"]


def own_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for srun itself."""
    return {name: text for name, text in environ.items() if not name.startswith(_FOR_OTHER_STEPS)}


def for_ranks(env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` less what Slurm sets anew on each node."""
    return {name: text for name, text in env.items() if name not in _GPUS}
