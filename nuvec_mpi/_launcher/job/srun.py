"""Starting an agent on a node of a Slurm allocation, where ssh is often forbidden."""

from __future__ import annotations

from collections.abc import Mapping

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
#: What a batch system sets for each node. Ranks take these from their agent, not the launcher.
_PER_NODE = (
    *("SLURMD_NODENAME", "SLURM_NODEID", "SLURM_CPUS_ON_NODE", "SLURM_TOPOLOGY_ADDR"),
    *("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_TASK_PID"),
)
_GPUS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")


def command(srun: list[str], node: str) -> list[str]:
    """Return what to put before a command, so that it runs on `node`."""
    return [*srun, f"--nodelist={node}", *_FLAGS]


def own_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for srun itself."""
    return {name: text for name, text in environ.items() if not name.startswith(_FOR_OTHER_STEPS)}


def for_ranks(env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` less what Slurm sets anew on each node."""
    return {name: text for name, text in env.items() if name not in (*_PER_NODE, *_GPUS)}
