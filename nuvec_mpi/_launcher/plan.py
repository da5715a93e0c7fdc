"""What a job is to run, and which rank runs where."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence

from .._base.startup import NamedTuple

#: More ranks or slots than this is taken for a slip of the hand.
MOST_RANKS = 1 << 16


class LaunchError(Exception):
    """The job can't be started. `code` is the launcher's exit code."""

    def __init__(self, text: str, code: int = 2) -> None:
        super().__init__(text)
        self.code = code


def parse_count(text: str, what: str) -> int:
    """Return a number of ranks or slots."""
    if text.isascii() and text.isdecimal() and len(text) < 10 and 0 < int(text) <= MOST_RANKS:
        return int(text)
    raise LaunchError(f"{what} must be a whole number from 1 to {MOST_RANKS}, not {text!r}")


class Binding(NamedTuple):
    """Which processors of their host the ranks get. A unit is a core, a socket or the like."""

    #: What each rank is bound to, if anything.
    unit: str = ""
    #: The units that take turns at getting a `run` of ranks. Without any, ranks fill the host.
    spread: str = ""
    run: int = 1
    #: How many units a rank gets, if the user has said so.
    width: int = 0
    #: Bind even if ranks must then share cores.
    insist: bool = False
    report: bool = False


class Program:
    """One command, and the ranks that run it."""

    def __init__(
        self,
        command: Sequence[str] = (),
        count: int | None = None,
        env: Mapping[str, str] | None = None,
        directory: str | None = None,
        hosts: Iterable[tuple[str, int]] = (),
    ) -> None:
        self.command = list(command)
        #: None gives each slot a rank.
        self.count = count
        #: Added to the launcher's environment.
        self.env = dict(env or {})
        self.directory = directory
        #: (name, slots), in place of the job's hosts.
        self.hosts = list(hosts)


class JobPlan:
    """Everything that `Job` needs to know."""

    def __init__(self, programs: Iterable[Program] = ()) -> None:
        self.programs = list(programs)
        self.environ = dict(os.environ)
        #: Set for every rank on every host, whatever `environ` says.
        self.exported: dict[str, str] = {}
        #: (name, slots). Without any, the job runs on this host.
        self.hosts: list[tuple[str, int]] = []
        #: The most ranks that a host may get, by its name in lower case.
        self.limits: dict[str, int] = {}
        #: Replaces every host's number of slots.
        self.per_host: int | None = None
        #: Deal ranks to the hosts in turn, instead of filling one host after the other.
        self.cyclic = False
        #: Whether there may be more ranks than slots.
        self.oversubscribe = True
        self.binding = Binding()
        #: Whether `hosts` are a batch system's, and what that calls this host.
        self.allocated = False
        self.node_name = ""
        #: Run every rank on this host, whatever its host is called.
        self.all_here = False
        self.rsh = ["ssh"]
        #: The nodes that `srun` reaches in place of `rsh`.
        self.slurm_nodes: list[str] = []
        self.srun = ["srun"]
        #: The interpreter on other hosts, if its path is not the same as here.
        self.python: str | None = None
        #: Seconds for the ranks to end, if the user has said how many.
        self.grace: float | None = None
        self.keep_going = False
        #: Seconds after which the whole job is ended.
        self.time_limit: float | None = None
        #: Starts each line of output. {rank}, {stream}, {host}, {host_number}, {time} and
        #: {seconds} are filled in.
        self.label = ""
        #: The names of the files that take stream 1 or 2, with those fields but {time}.
        self.output_files: dict[int, str] = {}
        #: The flag that asks Open MPI for such files, if it can make them.
        self.open_mpi_files: list[str] = []
        #: Whether what goes to the files also goes to the launcher's own streams.
        self.copy_output = False
        #: Whether a rank's standard error is its standard output.
        self.merge_stderr = False
        #: The file for a timeline of all MPI calls.
        self.trace: str | None = None
        #: The rank that gets standard input, if any.
        self.input_rank: int | None = 0

    def place(self) -> list[tuple[str, int]]:
        """Return the host and the program's index for each rank. This host's name is ""."""
        places: list[tuple[str, int]] = []
        used = 0
        for index, program in enumerate(self.programs):
            slots = self._slots(program.hosts or self.hosts or [("localhost", 1)])
            first = 0 if program.hosts else used
            count = program.count or max(len(slots) - first, 1)
            if not self.oversubscribe:
                has = len(slots) if program.hosts or self.hosts else os.cpu_count() or 1
                if first + count > has:
                    raise LaunchError(f"{first + count} ranks would oversubscribe {has} slots")
            places += [(slots[(first + i) % len(slots)], index) for i in range(count)]
            used += 0 if program.hosts else count
        for name, limit in self.limits.items():
            count = sum(host.lower() == ("" if self._is_here(name) else name) for host, _ in places)
            if count > limit:
                raise LaunchError(f"host {name} would get {count} ranks, over max_slots={limit}")
        if (self.input_rank or 0) >= len(places):
            raise LaunchError(f"there is no rank {self.input_rank} to get standard input")
        return [("", index) for _, index in places] if self.all_here else places

    def slot_count(self) -> int:
        """Return how many slots the job's hosts have."""
        hosts = self.hosts or [host for each in self.programs for host in each.hosts]
        return sum(slots for _, slots in hosts) or 1

    def is_remote(self) -> bool:
        """Return whether the plan names a host other than this one."""
        hosts = self.hosts + [host for each in self.programs for host in each.hosts]
        return not (self.all_here or all(self._is_here(name) for name, _ in hosts))

    def slurm_node(self, host: str) -> str | None:
        """Return Slurm's name for a host that `srun` is to reach."""
        names = (host.lower(), host.lower().partition(".")[0])
        return next((node for node in self.slurm_nodes if node.lower() in names), None)

    def _slots(self, hosts: list[tuple[str, int]]) -> list[str]:
        spelling: dict[str, str] = {}
        for name, _ in self.hosts + [host for each in self.programs for host in each.hosts]:
            spelling.setdefault(name.lower(), name)
        hosts = [("" if self._is_here(name) else spelling[name.lower()], n) for name, n in hosts]
        if self.per_host:
            hosts = [(name, self.per_host) for name in dict(hosts)]
        slots = [name for name, count in hosts for _ in range(count)]
        if not self.cyclic:
            return slots
        totals = {name: slots.count(name) for name in dict(hosts)}
        turns = range(max(totals.values()))
        return [name for turn in turns for name, total in totals.items() if turn < total]

    def _is_here(self, name: str) -> bool:
        own, name = os.uname().nodename.lower(), name.lower()
        if self.allocated and name.startswith(f"{own}."):  # batch systems like full names
            return True
        aliases = ("localhost", "127.0.0.1", "::1", self.node_name.lower())
        return name in (*aliases, own, own.partition(".")[0])
