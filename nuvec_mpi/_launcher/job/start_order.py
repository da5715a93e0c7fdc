"""What each agent is told in order to start its ranks."""

from __future__ import annotations

import os
from contextlib import suppress

from ..output.routing import Size
from ..plan import JobPlan
from . import srun
from .environment import identity, inherited
from .host import Host
from .rank import Rank


def start_ranks(
    plan: JobPlan,
    ranks: list[Rank],
    coordinators: dict[Host, str],
    stdin: int | None,
    streams: list[Size | None],
) -> None:
    """Have every rank started, with a fresh key and its host's address for rank 0."""
    job = {"NUVEC_MPI_KEY": os.urandom(32).hex(), "NUVEC_MPI_JOB": os.urandom(8).hex()}
    directory = os.curdir
    with suppress(OSError):
        directory = os.getcwd()
    for host in dict.fromkeys(rank.host for rank in ranks):
        commands = []
        for number in host.ranks:
            index = ranks[number].program
            program = plan.programs[index]
            own = plan.exported | program.env | job
            own["NUVEC_MPI_COORDINATOR"] = coordinators[host]
            own |= identity(number, len(ranks), index, host.ranks)
            commands.append((number, program.command, program.directory, own))
        env = inherited(plan.environ, remote=bool(host.name))
        host.send(
            "start",
            ranks=commands,
            env=srun.for_ranks(env) if plan.slurm_node(host.name) else env,
            binding=tuple(plan.binding),
            remote=bool(host.name),
            directory=directory,
            input_rank=None if stdin is None else plan.input_rank,
            input_fd=stdin if host.forked else None,
            streams=streams,
        )
