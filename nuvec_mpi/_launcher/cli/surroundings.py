"""What the environment adds to a command line: hosts, and the way to reach them."""

from __future__ import annotations

from collections.abc import Mapping

from ..plan import JobPlan

#: The variable that shows an allocation of each batch system. Slurm can imitate the others.
BATCH_SYSTEMS = {
    "slurm": "SLURM_JOB_NODELIST",
    "pbs": "PBS_NODEFILE",
    "sge": "PE_HOSTFILE",
    "lsf": "LSB_MCPU_HOSTS",
}
_HOSTFILES = (
    *("HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"),
    *("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"),
)
_RANK_MARKS = (
    *("NUVEC_MPI_RANK", "OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_RANK"),
    *("TORCHELASTIC_RUN_ID", "MLX_RANK", "ALPS_APP_PE", "PALS_RANKID", "JSM_NAMESPACE_RANK"),
)


def started_by_a_rank(environ: Mapping[str, str]) -> bool:
    """Return whether we are part of a rank, whose job has the other hosts already."""
    if any(map(environ.get, _RANK_MARKS)):
        return True
    if environ.get("SLURM_STEP_NUM_TASKS"):  # a shell of `srun --pty` has PMI's variables too
        from ..._runtime.launchers.slurm import in_step  # here, to keep start-up short

        return in_step()
    return any(map(environ.get, ("PMI_RANK", "PMIX_RANK")))


def default_hostfile(environ: Mapping[str, str]) -> str | None:
    """Return the name of the variable that names a hostfile, if one does."""
    return next(filter(environ.get, _HOSTFILES), None)


def use_allocation(plan: JobPlan, wanted: str | None) -> None:
    """Give the plan the hosts of the batch job, if we are in one of the `wanted` system or any."""
    for system, variable in BATCH_SYSTEMS.items():
        if wanted in (None, system) and plan.environ.get(variable, "").strip():
            from . import allocation  # here, to keep start-up short

            plan.hosts, plan.allocated = allocation.read(system, plan.environ), True
            return


def know_slurm(plan: JobPlan) -> None:
    """Under Slurm, tell the plan which node this is, and which others srun can reach."""
    if plan.environ.get(BATCH_SYSTEMS["slurm"], "").strip():
        plan.node_name = plan.environ.get("SLURMD_NODENAME", "")
        if plan.is_remote():
            from . import allocation  # here, to keep start-up short

            plan.slurm_nodes = allocation.slurm_nodes(plan.environ)
