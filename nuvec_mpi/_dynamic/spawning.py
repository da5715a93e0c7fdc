"""The intercommunicator between a job and one that it spawns, from both sides."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from select import POLLIN

from .._base.constants import (
    ERR_SPAWN,
    SUCCESS,
)
from .._base.errors import MPIError
from .._base.settings import PARENT_VARIABLE
from .._comm.communicator import AnyComm
from .._runtime import keys
from .._runtime.world import PROCESS
from . import ports
from .meeting import Meeting
from .ports import LeaderLine, Port
from .programs import Order, Program
from .spawned_job import SpawnedJob


def spawn(
    state: AnyComm,
    root: int,
    describe: Callable[[], Order],
    report: Callable[[list[list[int]]], None],
) -> AnyComm:
    """Start the job that the root describes. `report` gets each program's error codes."""
    meeting = Meeting(state, root, ERR_SPAWN, "the spawned job")
    job: SpawnedJob | None = None
    programs: list[Program] = []
    keep_going = False

    def count() -> list[int]:
        nonlocal programs, keep_going
        programs, keep_going = describe()
        return [program.ranks for program in programs]

    def pause(watched: Iterable[tuple[int, int]]) -> None:
        assert job is not None
        if trouble := job.trouble():
            raise MPIError(ERR_SPAWN, trouble)
        meeting.pause([*watched, (job.fileno(), POLLIN)])

    def find_line() -> LeaderLine:
        nonlocal job
        port, secret = Port(local=not any(program.hosts for program in programs)), keys.fresh()
        exported = {
            PARENT_VARIABLE: f"{secret.decode()} {port.name}",
            "NUVEC_MPI_ALIAS": "1",
            "NUVEC_MPI_TRANSPORT": "star",
        }
        if universe := PROCESS.placement.universe_size():
            exported["MPIEXEC_UNIVERSE_SIZE"] = str(universe)
        try:
            job = SpawnedJob(list(map(tuple, programs)), exported, keep_going)
            PROCESS.add_child(job)
            return port.accept([secret], pause)
        finally:
            port.close()

    counts = meeting.at_root(count)
    try:
        both = meeting.hold(find_line, True, state.engine.settings.connect_timeout)
    except BaseException:
        report([[ERR_SPAWN] * ranks for ranks in counts])
        if job is not None:
            PROCESS.children.remove(job)  # the program may go on without it
            job.kill()
        raise
    if job is not None:
        job.follow(state.engine, both.peers)
    report([[SUCCESS] * ranks for ranks in counts])
    return both


def meet_parent(world: AnyComm, contact: str) -> AnyComm:
    """In a spawned job, return the intercommunicator to the ranks that spawned it."""
    secret, _, port_name = contact.partition(" ")
    meeting = Meeting(world, 0, ERR_SPAWN, "the parent job")
    find_line = partial(ports.call, port_name, [secret.encode()], meeting.pause)
    both = meeting.hold(find_line, False, world.engine.settings.connect_timeout)
    both.name = "MPI_COMM_PARENT"
    return both
