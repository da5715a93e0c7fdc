"""The command line, which takes the flags of both Hydra and Open MPI."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..plan import JobPlan, LaunchError, Program, parse_count

HELP = """\
usage: nuvec-mpirun [FLAGS] COMMAND [ARGS] [: [FLAGS] COMMAND [ARGS]]...

Run an MPI job. In its ranks, `from mpi4py import MPI` needs no MPI library.

For one program:
  -n, -np, -c N            number of ranks (default: one for each slot)
  -H, -host A,B:2          hosts, each with one slot or as many as it says
  -env NAME VALUE          set a variable
  -wdir DIR                working directory
  -path DIRS               look for the command here first

For the job:
  -f, -hostfile FILE       hosts, as lines of `host:2` or `host slots=2`
  -hosts A,B:2             hosts
  -N, -ppn, --npernode N   ranks on each host
  --map-by node            deal ranks to the hosts in turn
  -x NAME[=VALUE]          set a variable; also -genv NAME VALUE
  -usize N                 the attribute UNIVERSE_SIZE, which sizes a default pool
  --rsh CMD                how to run a command on another host (default: ssh)
  --python PATH            Python on other hosts (default: the same path as here)
  -l, -prepend-rank        start each line of output with [RANK]
  --tag-output             start each line of output with [1,RANK]<stdout>:
  --stdin RANK|none        who gets standard input (default: rank 0)
  --grace SECONDS          time for the ranks to end after a failure or a signal
                           (default: 3, but no limit after SIGTERM)
  --keep-going             after a failure, wait for the other ranks
  --timeout SECONDS        end the whole job after this time
  --trace FILE             write a timeline of all MPI calls, which Perfetto opens
  --check                  look for incorrect use of MPI, at some cost in speed
  --transport star|mpi|auto
                           mpi: hand the job to the real mpiexec; auto: if that will work
  -h, --help, -V, --version

A flag may have one dash or two. Tuning flags such as --mca, --bind-to and
--oversubscribe are accepted and ignored. Ctrl-\\ prints where every rank is.
"""

#: Flags that mean nothing on the star, and how many values each takes.
_OPEN_MPI_TUNING = {
    **dict.fromkeys(("mca", "gmca", "omca", "prtemca", "pmixmca"), 2),
    **dict.fromkeys(("rank-by", "cpu-set", "cpu-list", "cpus-per-proc", "cpus-per-rank"), 1),
    **dict.fromkeys(("prefix", "tune", "display", "runtime-options"), 1),
    **dict.fromkeys(("oversubscribe", "nooversubscribe", "allow-run-as-root", "noprefix"), 0),
    **dict.fromkeys(("use-hwthread-cpus", "report-bindings", "display-map", "q", "quiet"), 0),
    **dict.fromkeys(("display-allocation", "bind-to-core", "bind-to-socket", "bind-to-none"), 0),
    **dict.fromkeys(("bycore", "byslot"), 0),
}
_HYDRA_TUNING = {
    **dict.fromkeys(("launcher", "bootstrap", "rmk", "demux", "binding", "membind"), 1),
    **dict.fromkeys(("genvlist", "envlist", "topolib"), 1),
    **dict.fromkeys(("genvall", "envall", "print-all-exitcodes", "enable-x", "disable-x"), 0),
}
_SHARED_TUNING = {"bind-to": 1, "v": 0, "verbose": 0}


class Options:
    """What a command line asks for."""

    def __init__(self, words: Sequence[str]) -> None:
        self.plan = JobPlan()
        #: "help" or "version", in place of a job.
        self.request = ""
        self.transport: str | None = None
        #: The tuning flags, for a real mpiexec of the family that knows them.
        self.tuning: dict[str, list[list[str]]] = {"hydra": [], "openmpi": []}
        self._words = list(reversed(words))
        self._program = Program()
        self._flag = ""
        self._unsized: list[tuple[Program, int]] = []
        flags = self._flags()
        while True:
            while self._words and self._words[-1].startswith("-") and not self.request:
                if (word := self._words.pop()) == "--":
                    break
                self._read_flag(word, flags)
            if self.request:
                return
            if not self._read_command():
                break
        self._settle_hosts()

    def _flags(self) -> dict[str, Callable[[], object]]:
        plan, value = self.plan, self._value

        def sets(target: object, name: str, read: Callable[[], object]) -> Callable[[], None]:
            return lambda: setattr(target or self._program, name, read())

        spellings: dict[str, Callable[[], object]] = {
            "h help": sets(self, "request", lambda: "help"),
            "V version": sets(self, "request", lambda: "version"),
            "n np c": sets(None, "count", self._count),
            "H host": self._read_program_hosts,
            "env": lambda: self._program.env.update(self._variable()),
            "wdir wd": sets(None, "directory", value),
            "path": self._read_path,
            "hosts hostlist": self._read_job_hosts,
            "f hostfile machinefile default-hostfile": self._read_hostfile,
            "N ppn npernode perhost": sets(plan, "per_host", self._count),
            "pernode": sets(plan, "per_host", lambda: 1),
            "bynode rr": sets(plan, "cyclic", lambda: True),
            "map-by": self._read_mapping,
            "genv": lambda: plan.exported.update(self._variable()),
            "x": self._read_export,
            "usize": lambda: plan.exported.update(MPIEXEC_UNIVERSE_SIZE=str(self._count())),
            "iface": lambda: plan.exported.update(NUVEC_MPI_INTERFACE=value()),
            "rsh launcher-exec bootstrap-exec": self._read_rsh,
            "python": sets(plan, "python", value),
            "l prepend-rank": sets(plan, "label", lambda: "[{rank}] "),
            "tag-output": sets(plan, "label", lambda: "[1,{rank}]<{stream}>: "),
            "prepend-pattern": self._read_pattern,
            "output": self._read_output,
            "stdin": self._read_stdin,
            "grace": sets(plan, "grace", self._seconds),
            "keep-going disable-auto-cleanup": sets(plan, "keep_going", lambda: True),
            "timeout": sets(plan, "time_limit", lambda: self._seconds() or None),
            "trace": sets(plan, "trace", value),
            "check": lambda: plan.exported.update(NUVEC_MPI_CHECK="1"),
            "transport": self._read_transport,
        }
        return {name: action for names, action in spellings.items() for name in names.split()}

    def _read_flag(self, word: str, flags: dict[str, Callable[[], object]]) -> None:
        self._flag, equals, attached = word.partition("=")
        name = self._flag.removeprefix("-").removeprefix("-")
        depth = len(self._words)
        if equals:
            self._words.append(attached)
        if name in flags:
            flags[name]()
        elif name in (tuning := _OPEN_MPI_TUNING | _HYDRA_TUNING | _SHARED_TUNING):
            self._keep_tuning(name, [self._value() for _ in range(tuning[name])])
        else:
            from difflib import get_close_matches  # here, to keep start-up short

            close = get_close_matches(name, [*flags, *tuning], 1, 0.7)
            hint = (
                f"did you mean {'-' * min(len(close[0]), 2)}{close[0]}?" if close else "see --help"
            )
            raise LaunchError(f"unknown flag {self._flag}; {hint}")
        if len(self._words) > depth:
            raise LaunchError(f"{self._flag} takes no value")

    def _keep_tuning(self, name: str, values: list[str]) -> None:
        if name not in _HYDRA_TUNING:
            self.tuning["openmpi"].append(["-" * min(len(name), 2) + name, *values])
        if name not in _OPEN_MPI_TUNING:
            self.tuning["hydra"].append([f"-{name}", *values])

    def _read_command(self) -> bool:
        """Finish the current program, and return whether another follows."""
        while self._words and self._words[-1] != ":":
            self._program.command.append(self._words.pop())
        if not self._program.command:
            where = " on each side of ':'" if self.plan.programs or self._words else ""
            raise LaunchError(
                f"give a command to run{where}, as in: nuvec-mpirun -n 4 python app.py"
            )
        self.plan.programs.append(self._program)
        self._program = Program()
        return bool(self._words and self._words.pop())

    # Values

    def _value(self) -> str:
        if not self._words:
            raise LaunchError(f"{self._flag} needs a value")
        return self._words.pop()

    def _count(self) -> int:
        return parse_count(self._value(), self._flag)

    def _seconds(self) -> float:
        text = self._value()
        try:
            seconds = float(text)
        except ValueError:
            seconds = -1.0
        if not seconds >= 0:
            raise LaunchError(f"{self._flag} must be a number of seconds, not {text!r}")
        return seconds

    def _variable(self, fallback: Callable[[str], str | None] | None = None) -> dict[str, str]:
        name, equals, text = self._value().partition("=")
        if not name:
            raise LaunchError(f"{self._flag} needs the name of a variable")
        value = text if equals else fallback(name) if fallback else self._value()
        return {} if value is None else {name: value}

    # Flags with more to them than one value

    def _read_export(self) -> None:
        variable = self._variable(self.plan.environ.get)
        (self._program.env if self.plan.programs else self.plan.exported).update(variable)

    def _read_path(self) -> None:
        self._program.env["PATH"] = f"{self._value()}:{self.plan.environ.get('PATH', '')}"

    def _read_mapping(self) -> None:
        text = self._value()
        policy, *details = text.lower().split(":")
        self.plan.cyclic = policy == "node"
        if policy == "ppr" and details[1:2] == ["node"]:
            self.plan.per_host = parse_count(details[0], f"the number in {self._flag} {text}")
        elif policy != "node":
            self._keep_tuning("map-by", [text])

    def _read_rsh(self) -> None:
        import shlex  # here, to keep start-up short

        text = self._value()
        try:
            self.plan.rsh = shlex.split(text)
        except ValueError:
            self.plan.rsh = []
        if not self.plan.rsh:
            raise LaunchError(f"{self._flag} must be a command, not {text!r}")

    def _read_pattern(self) -> None:
        self.plan.label = (
            self._value().replace("{", "{{").replace("}", "}}").replace("%r", "{rank}")
        )

    def _read_output(self) -> None:
        if (text := self._value()).lower() != "tag":
            raise LaunchError(f"{self._flag} knows only 'tag', not {text!r}")
        self._words.append("--tag-output")

    def _read_stdin(self) -> None:
        text = self._value()
        if text != "none" and not text.isdecimal():
            raise LaunchError(f"{self._flag} must be a rank or 'none', not {text!r}")
        self.plan.input_rank = None if text == "none" else int(text)

    def _read_transport(self) -> None:
        self.transport = self._value().lower()
        if self.transport not in ("star", "mpi", "auto"):
            raise LaunchError(f"{self._flag} must be star, mpi or auto, not {self.transport!r}")

    # Hosts

    def _read_program_hosts(self) -> None:
        from . import hostfile  # here, to keep start-up short

        for name, slots, _ in hostfile.parse_list(self._value()):
            if slots is None:
                self._unsized.append((self._program, len(self._program.hosts)))
            self._program.hosts.append((name, slots or 1))

    def _read_job_hosts(self) -> None:
        from . import hostfile  # here, to keep start-up short

        self.plan.hosts += [(e.name, e.slots or 1) for e in hostfile.parse_list(self._value())]

    def _read_hostfile(self) -> None:
        from . import hostfile  # here, to keep start-up short

        hosts = self._program.hosts if self.plan.programs else self.plan.hosts
        limits = self.plan.limits
        for name, slots, limit in hostfile.read(self._value()):
            hosts.append((name, slots or 1))
            if limit:
                limits[name.lower()] = limits.get(name.lower(), 0) + limit

    def _settle_hosts(self) -> None:
        # Beside a hostfile, a bare -host picks that file's host, with all its slots.
        for program, index in self._unsized:
            name = program.hosts[index][0]
            slots = sum(n for known, n in self.plan.hosts if known.lower() == name.lower())
            program.hosts[index] = (name, slots or 1)
        # A list that only the first program has is meant for them all.
        first, *rest = self.plan.programs
        if first.hosts and not self.plan.hosts and not any(program.hosts for program in rest):
            self.plan.hosts, first.hosts = first.hosts, []
