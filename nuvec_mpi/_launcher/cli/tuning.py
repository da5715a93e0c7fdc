"""The flags that configure Hydra or Open MPI themselves. None is ignored in silence.

Each is honoured, or gets a warning, or concerns only the inside of a library that the star
doesn't have. A real mpiexec gets the flags of its own family.
"""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Callable

from .. import topology
from ..plan import Binding, JobPlan, LaunchError, parse_count
from .surroundings import BATCH_SYSTEMS

HYDRA, OPEN_MPI = "hydra", "openmpi"
_MCA = ("mca", "gmca", "omca", "prtemca", "pmixmca")
#: For each family, its flags and how many values each takes.
_FLAGS = {
    OPEN_MPI: {
        **dict.fromkeys(_MCA, 2),
        **dict.fromkeys(("rank-by", "cpu-set", "cpu-list", "cpus-per-proc", "cpus-per-rank"), 1),
        **dict.fromkeys(("prefix", "tune", "display", "runtime-options", "map-by", "bind-to"), 1),
        **dict.fromkeys(("oversubscribe", "nooversubscribe", "allow-run-as-root", "noprefix"), 0),
        **dict.fromkeys(("use-hwthread-cpus", "report-bindings", "display-map", "q", "quiet"), 0),
        **dict.fromkeys(("display-allocation", "bind-to-core", "bind-to-socket"), 0),
        **dict.fromkeys(("bind-to-none", "bycore", "byslot", "v", "verbose"), 0),
        **dict.fromkeys(("npersocket", "rankfile", "report-pid", "report-uri", "xterm"), 1),
        **dict.fromkeys(("nolocal", "bysocket", "display-devel-map", "display-topo"), 0),
        **dict.fromkeys(("get-stack-traces", "report-state-on-timeout", "show-progress"), 0),
    },
    HYDRA: {
        **dict.fromkeys(("launcher", "bootstrap", "rmk", "demux", "binding", "membind"), 1),
        **dict.fromkeys(("genvlist", "envlist", "topolib", "map-by", "bind-to", "iface"), 1),
        **dict.fromkeys(("genvall", "envall", "print-all-exitcodes", "enable-x", "disable-x"), 0),
        **dict.fromkeys(("rankmap", "gpus-per-proc", "localhost", "nameserver", "order-nodes"), 1),
        **dict.fromkeys(("v", "verbose", "genvnone", "envnone", "pmi-port", "hybrid-hosts"), 0),
        **dict.fromkeys(("disable-hostname-propagation", "skip-launch-node", "profile"), 0),
        "memory-alloc-kinds": 1,
    },
}
VALUES = _FLAGS[OPEN_MPI] | _FLAGS[HYDRA]
#: These ask for what happens anyway, or concern the other launcher's own files and insides.
_NO_DIFFERENCE = (
    *("oversubscribe", "allow-run-as-root", "prefix", "noprefix", "q", "quiet"),
    *("genvall", "envall", "disable-x", "demux", "topolib", "pmi-port"),
)
#: The first words of the MCA parameters that tune Open MPI's own ways to move data.
_LIBRARY_PARTS = ("btl", "pml", "mtl", "coll", "osc", "io", "fs", "fcoll", "sharedfp", "smsc")
_NO_DIFFERENCE_IN_MCA = (
    *(
        "mpi_yield_when_idle",
        "mpi_warn_on_fork",
        "mpi_leave_pinned",
        "opal_warn_on_missing_libcuda",
    ),
    *("rmaps_base_oversubscribe", "orte_base_help_aggregate", "plm_rsh_no_tree_spawn"),
)
_AGENTS = ("plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent")
_AGENT_VARIABLES = (*(f"OMPI_MCA_{key}" for key in _AGENTS), "PRTE_MCA_plm_ssh_agent")
_UNITS = {"package": "socket", **{unit: unit for unit in topology.UNITS}}


class _NotHonouredError(Exception):
    """The star does not do what a flag asks. The text, if any, says what to do instead."""


class Tuning:
    """What these flags of one command line come to."""

    def __init__(self, plan: JobPlan) -> None:
        #: The flags for a real mpiexec of each family.
        self.passed: dict[str, list[list[str]]] = {HYDRA: [], OPEN_MPI: []}
        #: What to tell the user, if the job goes to that family or to the "star".
        self.warnings: dict[str, list[str]] = {HYDRA: [], OPEN_MPI: [], "star": []}
        #: The only batch system to ask for hosts; "user" for none.
        self.batch_system: str | None = None
        self._plan = plan
        self._flag = ""
        #: How to start agents, if the user has said so: "ssh", "rsh", "slurm" or "fork".
        self._launcher = ""
        #: The command for that, and more arguments for it.
        self._command: list[str] = []
        self._arguments: list[str] = []
        #: From variables, which a site may set for every job. They matter only between hosts.
        self._site_warnings: list[str] = []
        self._site_interface = ""
        self._map = self._bind = ""
        self._per_unit = self._width = 0
        self._hardware_threads = self._report = False
        #: Each returns the families that get the flag, or None for all that know it.
        self._readers: dict[str, Callable[..., list[str] | None]] = {
            **dict.fromkeys(_MCA, self._read_mca),
            **dict.fromkeys(("bind-to", "binding"), self._read_binding),
            **dict.fromkeys(("launcher", "bootstrap"), self._read_launcher),
            **dict.fromkeys(("cpus-per-proc", "cpus-per-rank"), self._read_width),
            "map-by": self._read_mapping,
            "iface": self._read_interface,
            "rmk": self._read_batch_system,
            "bind-to-core": lambda: self._read_binding("core"),
            "bind-to-socket": lambda: self._read_binding("socket"),
            "bind-to-none": lambda: self._read_binding("none"),
            "bycore": lambda: setattr(self, "_map", "core"),
            "bysocket": lambda: setattr(self, "_map", "socket"),
            "npersocket": lambda count: self._read_mapping(f"ppr:{count}:socket"),
            "byslot": lambda: setattr(plan, "cyclic", False),
            "nooversubscribe": lambda: setattr(plan, "oversubscribe", False),
            "use-hwthread-cpus": lambda: setattr(self, "_hardware_threads", True),
            "report-bindings": lambda: setattr(self, "_report", True),
        }

    def read(self, name: str, values: list[str], spelled: str) -> None:
        """Take the flag `name`, which the user has `spelled` so."""
        self._flag = shlex.join([spelled, *values])
        families = None
        matters = name not in _NO_DIFFERENCE and not (name in _MCA and _is_internal(values[0]))
        try:
            if matters:
                families = self._readers.get(name, _not_honoured)(*values)
        except _NotHonouredError as advice:
            self._warn("star", f"ignoring {self._flag}" + (f"; {advice}" if str(advice) else ""))
        for family, known in _FLAGS.items():
            if name in known and (families is None or family in families):
                dashes = "--" if family == OPEN_MPI and len(name) > 1 else "-"
                self.passed[family].append([dashes + name, *values])
            elif matters and families is None:
                self._warn(family, f"ignoring {self._flag}, which this MPI's mpiexec doesn't know")

    def read_variables(self) -> None:
        """Take the variables that stand for flags. Call this first, so that flags win."""
        plan = self._plan
        given = {name: text.strip() for name, text in plan.environ.items() if text.strip()}
        for variable in filter(given.get, _AGENT_VARIABLES):  # as in Open MPI, srun comes first
            plan.rsh = _first_found(given[variable], variable)
        for variable in filter(given.get, ("OMPI_MCA_btl_tcp_if_include", "HYDRA_IFACE")):
            self._site_interface = given.get("NUVEC_MPI_INTERFACE", given[variable])
        for variable in filter(given.get, ("HYDRA_BOOTSTRAP", "HYDRA_LAUNCHER")):
            try:
                self._read_launcher(given[variable])
            except _NotHonouredError as advice:
                self._site_warnings.append(f"ignoring {variable}={given[variable]}; {advice}")
        for variable in filter(given.get, ("HYDRA_BOOTSTRAP_EXEC", "HYDRA_LAUNCHER_EXEC")):
            self.read_exec(given[variable], variable)

    def read_shell(self, text: str, flag: str) -> None:
        """Take the remote shell."""
        self._launcher = "ssh"
        self.read_exec(text, flag)

    def read_exec(self, text: str, flag: str) -> None:
        """Take the command of whichever launcher is chosen."""
        self._command = _split_command(text, flag)

    def settle(self) -> None:
        """Complete the plan, whose hosts are known by now."""
        plan = self._plan
        plan.all_here = self._launcher == "fork"
        if self._launcher == "slurm":
            plan.srun = self._command or plan.srun
        elif self._launcher or self._command:
            plan.rsh, plan.slurm_nodes = self._command or [self._launcher], []
        plan.rsh = plan.rsh + self._arguments
        self._settle_binding()
        if plan.is_remote():
            self.warnings["star"] += self._site_warnings
            if self._site_interface:
                plan.exported.setdefault("NUVEC_MPI_INTERFACE", self._site_interface)

    def _settle_binding(self) -> None:
        plan = self._plan
        if self._per_unit:
            count = len(topology.groups(self._map))
            plan.per_host = self._per_unit * count
            if plan.is_remote():
                text = f"--map-by ppr assumes that each host has this one's {self._map} count"
                for target in self.warnings:
                    self._warn(target, f"{text}, {count}; -ppn gives the ranks of a host directly")
        smallest = "hwthread" if self._hardware_threads or self._map == "hwthread" else "core"
        unit = self._bind or (smallest if self._width else self._map) or "none"
        if unit != "none" and not self._bind:  # which our --oversubscribe would turn off
            self.passed[OPEN_MPI].append(["--bind-to", f"{unit}:overload-allowed"])
        if unit != "none" or self._width or self._report:
            plan.binding = Binding(
                unit="" if unit == "none" else unit,
                # Ranks that take several cores each follow one another through the host.
                spread="" if self._width and self._map in ("core", "hwthread") else self._map,
                run=self._per_unit or 1,
                width=self._width,
                insist=bool(self._bind or self._width),
                report=self._report,
            )

    def _warn(self, target: str, text: str) -> None:
        self.warnings[target].append(text)

    def _read_mapping(self, text: str) -> list[str] | None:
        plan = self._plan
        policy, *details = text.lower().replace(",", ":").split(":")
        count = 0
        if policy == "ppr":
            if len(details) < 2:
                raise LaunchError(f"{self._flag} needs a number and a unit, as in ppr:2:socket")
            count = parse_count(details[0], f"the number in {self._flag}")
            policy, details = details[1], details[2:]
        if policy not in ("", "node", "slot", *_UNITS):
            raise _NotHonouredError("ranks fill the hosts in order")
        self._map = _UNITS.get(policy, "")
        self._per_unit = count if self._map else 0
        plan.cyclic = policy == "node" and not count
        if policy == "node" and count:
            plan.per_host = count
        for detail in details:
            if detail.startswith("pe="):
                self._read_width(detail[3:])
            elif detail in ("oversubscribe", "nooversubscribe"):
                plan.oversubscribe = detail == "oversubscribe"
            elif detail in ("hwtcpus", "corecpus"):
                self._hardware_threads = detail == "hwtcpus"
            else:
                self._warn("star", f"ignoring the {detail} of {self._flag}")
        if policy == "node" and not details:
            return []  # the plan says it all
        if count or details or policy == "slot":  # only Open MPI spells it so
            if self._map or self._width:
                self._warn(HYDRA, f"Hydra gets the ranks of {self._flag}, but not their binding")
            return [OPEN_MPI]
        return None

    def _read_width(self, text: str) -> None:
        self._width = parse_count(text, f"the number of cores in {self._flag}")

    def _read_binding(self, text: str) -> None:
        unit, *details = text.lower().replace(",", ":").split(":")
        widths = [detail for detail in details if detail.isdecimal()]  # Hydra's core:2
        known = {*widths, "overload-allowed", "if-supported"}
        if unit not in ("none", *_UNITS) or not known.issuperset(details):
            raise _NotHonouredError(f"ranks can be bound to one of {', '.join(topology.UNITS)}")
        self._bind = _UNITS.get(unit, unit)
        for width in widths:
            self._read_width(width)

    def _read_launcher(self, text: str) -> None:
        if text.lower() not in ("ssh", "rsh", "slurm", "fork"):
            raise _NotHonouredError("--rsh names a command that reaches other hosts")
        if text.lower() == "slurm" and not self._plan.environ.get(BATCH_SYSTEMS["slurm"]):
            raise _NotHonouredError("this is not inside a Slurm allocation")
        self._launcher = text.lower()

    def _read_interface(self, text: str) -> list[str] | None:
        self._plan.exported["NUVEC_MPI_INTERFACE"] = text
        if text.isalnum():
            return None
        for family in _FLAGS:  # a list, a pattern or a subnet, which only the star reads
            self._warn(family, f"ignoring {self._flag}, which this MPI's mpiexec doesn't know")
        return []

    def _read_batch_system(self, text: str) -> None:
        if text.lower() not in ("user", *BATCH_SYSTEMS):
            raise _NotHonouredError("name the hosts with -hosts or -f")
        self.batch_system = text.lower()

    def _read_mca(self, key: str, value: str) -> list[str] | None:
        if key in _AGENTS:
            self._launcher, self._command = "ssh", _first_found(value, key)
            return []  # the plan says it all
        if key in ("plm_rsh_args", "plm_ssh_args"):
            self._arguments = _split_command(value, key) if value.strip() else []
            return []
        if key == "plm" and value in ("ssh", "rsh"):
            self._launcher = "ssh"
        elif key == "plm":
            self._read_launcher(value)
        elif key == "btl_tcp_if_include":
            self._plan.exported["NUVEC_MPI_INTERFACE"] = value
        elif key.endswith(("_if_include", "_if_exclude")):
            raise _NotHonouredError("-iface chooses the network")
        elif "_port" in key:
            raise _NotHonouredError("NUVEC_MPI_PORTS chooses the ports")
        else:
            raise _NotHonouredError
        return None


def _is_internal(key: str) -> bool:
    """Return whether an MCA parameter concerns only the inside of Open MPI."""
    if key.startswith(("btl_tcp_if_", "btl_tcp_port_")):
        return False
    return key in _NO_DIFFERENCE_IN_MCA or key.partition("_")[0] in _LIBRARY_PARTS


def _not_honoured(*values: str) -> None:
    raise _NotHonouredError


def _first_found(text: str, flag: str) -> list[str]:
    """Return the first command of a list such as "ssh : rsh" that this host has."""
    choices = [_split_command(each, flag) for each in text.split(" : ")]
    return next((each for each in choices if shutil.which(each[0])), choices[0])


def _split_command(text: str, flag: str) -> list[str]:
    """Return the words of the command that is the value of `flag`."""
    try:
        words = shlex.split(text)
    except ValueError:
        words = []
    if not words:
        raise LaunchError(f"{flag} must be a command, not {text!r}")
    return words
