"""The command line, which takes the flags of both Hydra and Open MPI."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from ..plan import JobPlan, LaunchError, Program, parse_count
from . import surroundings
from .output_flags import OutputFlags

if TYPE_CHECKING:
    from .tuning import Tuning

HELP = """\
usage: nuvec-mpirun [FLAGS] COMMAND [ARGS] [: [FLAGS] COMMAND [ARGS]]...
       nuvec-mpirun --status [JOB] [--json]

Run an MPI job. In its ranks, `from mpi4py import MPI` needs no MPI library.

For one program:
  -n, -np, -c N            number of ranks (default: one for each slot)
  -H, -host A,B:2          hosts, each with one slot or as many as it says
  -env NAME VALUE          set a variable
  -wdir DIR                working directory
  -path DIRS               look for the command here first

For the job:
  -f, -hostfile FILE       hosts, as lines of `host:2` or `host slots=2`
  -hosts A,B:2             hosts (default: those of the Slurm, PBS, SGE or LSF job)
  -configfile, --app FILE  programs, a line of flags and a command for each
  -N, -ppn, --npernode N   ranks on each host
  --map-by node            deal ranks to the hosts in turn
  --map-by ppr:N:socket    N ranks for each socket; add :PE=C for C cores each
  --bind-to core|socket    keep each rank on its own processors
  -x NAME[=VALUE]          set a variable; also -genv NAME VALUE
  -usize N                 the attribute UNIVERSE_SIZE, which sizes a default pool
  --rsh CMD                how to run a command on another host (default: ssh or srun)
  --python PATH            Python on other hosts (default: the same path as here)
  -l, -prepend-rank        start each line of output with [RANK]
  --tag-output             start each line of output with [1,RANK]<stdout>:
  --timestamp-output       start each line of output with the time
  -outfile-pattern FILE    write stdout to FILE, with the rank for %r; also -errfile-pattern
  --output-filename NAME   write each rank's output to NAME.JOB.RANK.out and .err
  --stdin RANK|none        who gets standard input (default: rank 0)
  --grace SECONDS          time for the ranks to end after a failure or a signal
                           (default: 3, but no limit after SIGTERM)
  --keep-going             after a failure, wait for the other ranks
  --timeout SECONDS        end the whole job after this time
  --trace FILE             write a timeline of all MPI calls, which Perfetto opens
  --check                  look for incorrect use of MPI, at some cost in speed
  --transport star|mpi|auto
                           star: nuvec-mpi's own, the default; mpi: hand the job to the
                           mpiexec of a real MPI; auto: do so if that will work

In place of a job:
  --status [JOB] [--json]  say what your running jobs on this host are doing; JOB is an
                           id that it shows, or the pid of a launcher or a rank
  --install-names          add the commands mpiexec and mpirun, if no other MPI has them
  --remove-names           take them away again
  -h, --help, -V, --version

A flag may have one dash or two. Other flags of Hydra and Open MPI, such as --mca, are
honoured or get a warning if they decide anything. Ctrl-\\ prints where every rank is.
"""
#: The beginnings of the variables that may stand for a flag.
_FLAG_VARIABLES = ("HYDRA_", "OMPI_MCA_", "PRTE_MCA_")
_UNIVERSE = "MPIEXEC_UNIVERSE_SIZE"


def say(text: str) -> None:
    """Tell the user something before there is a job."""
    os.write(2, f"nuvec-mpirun: {text}\n".encode(errors="backslashreplace"))


class Options:
    """What a command line asks for."""

    def __init__(self, words: Sequence[str]) -> None:
        self.plan = JobPlan()
        #: The name of a flag such as "help", in place of a job.
        self.request = ""
        #: For "status": the job, unless all are meant, and whether to print JSON.
        self.status_of: str | None = None
        self.json = False
        self.transport: str | None = None
        self._words: list[str] = []
        self._program = Program()
        self._flag = ""
        self._unsized: list[tuple[Program, int]] = []
        self._warnings: list[str] = []
        self._config: str | None = None
        #: Whether -x and -hostfile are for the current program alone.
        self._for_one = False
        #: Whether the universe is as large as the job's slots.
        self._universe_of_slots = False
        self._tuned = False
        self._actions = self._flags()
        if any(name.startswith(_FLAG_VARIABLES) for name in self.plan.environ):
            self._tuning.read_variables()
        self._words = list(reversed(words))
        self._read_flags()
        if self.request:
            return
        if self.json:
            raise LaunchError("--json goes with --status only")
        if self._config is not None:
            self._read_config(self._config)
        else:
            self._read_programs(Program())
        if not self.request:
            self._settle()

    @property
    def tuning(self) -> dict[str, list[list[str]]]:
        """The flags of Hydra and of Open MPI, for a real mpiexec of that family."""
        return self._tuning.passed

    def warn(self, target: str) -> None:
        """Say what is ignored, now that the job goes to the "star" or to that family's mpiexec."""
        warnings = self._warnings + (self._tuning.warnings[target] if self._tuned else [])
        for text in dict.fromkeys(warnings):
            say(f"warning: {text}")

    @cached_property
    def _tuning(self) -> Tuning:
        from .tuning import Tuning  # here, to keep start-up short

        self._tuned = True
        return Tuning(self.plan)

    def _flags(self) -> dict[str, Callable[[], object]]:
        plan, value = self.plan, self._value

        def sets(target: object, name: str, read: Callable[[], object]) -> Callable[[], None]:
            return lambda: setattr(target or self._program, name, read())

        spellings: dict[str, Callable[[], object]] = {
            "h help": sets(self, "request", lambda: "help"),
            "V version": sets(self, "request", lambda: "version"),
            "status": self._read_status,
            "json": sets(self, "json", lambda: True),
            "install-names": sets(self, "request", lambda: "install-names"),
            "remove-names": sets(self, "request", lambda: "remove-names"),
            "configfile app": self._read_config_name,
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
            "genv": lambda: plan.exported.update(self._variable()),
            "x": self._read_export,
            "usize": self._read_universe,
            "rsh": lambda: self._tuning.read_shell(value(), self._flag),
            "launcher-exec bootstrap-exec": lambda: self._tuning.read_exec(value(), self._flag),
            "python": sets(plan, "python", value),
            **OutputFlags(plan, value).spellings(),
            "stdin": self._read_stdin,
            "grace": sets(plan, "grace", self._seconds),
            "keep-going disable-auto-cleanup enable-recovery": sets(
                plan, "keep_going", lambda: True
            ),
            "timeout": sets(plan, "time_limit", lambda: self._seconds() or None),
            "trace": sets(plan, "trace", value),
            "check": lambda: plan.exported.update(NUVEC_MPI_CHECK="1"),
            "transport": self._read_transport,
        }
        return {name: action for names, action in spellings.items() for name in names.split()}

    def _read_flags(self) -> None:
        while self._words and self._words[-1].startswith("-") and not self.request:
            if (word := self._words.pop()) == "--":
                break
            self._read_flag(word)

    def _read_flag(self, word: str) -> None:
        self._flag, equals, attached = word.partition("=")
        name = self._flag.removeprefix("-").removeprefix("-")
        depth = len(self._words)
        if equals:
            self._words.append(attached)
        if name in self._actions:
            self._actions[name]()
        else:
            self._read_tuning(name)
        if len(self._words) > depth:
            raise LaunchError(f"{self._flag} takes no value")

    def _read_tuning(self, name: str) -> None:
        from .tuning import VALUES  # here, to keep start-up short

        if name not in VALUES:
            from difflib import get_close_matches  # here, to keep start-up short

            close = get_close_matches(name, [*self._actions, *VALUES], 1, 0.7)
            hint = (
                f"did you mean {'-' * min(len(close[0]), 2)}{close[0]}?" if close else "see --help"
            )
            raise LaunchError(f"unknown flag {self._flag}; {hint}")
        self._tuning.read(name, [self._value() for _ in range(VALUES[name])], self._flag)

    # Programs

    def _read_programs(self, defaults: Program) -> None:
        """Read the rest of a line, whose first flags have been read."""
        while not self.request and self._read_command():
            self._begin_program(defaults)

    def _begin_program(self, defaults: Program) -> None:
        self._program = Program((), defaults.count, defaults.env, defaults.directory)
        self._read_flags()
        if not self._program.hosts:
            self._program.hosts = list(defaults.hosts)

    def _read_config_name(self) -> None:
        if self._config is not None or self.plan.programs:
            raise LaunchError(f"{self._flag} names all of a job's programs, so it must stand alone")
        self._config = self._value()

    def _read_config(self, path: str) -> None:
        from . import configfile  # here, to keep start-up short

        if self._words:
            raise LaunchError(f"the commands are in {path}, so {self._words[-1]!r} can't follow")
        defaults, self._for_one = self._program, True
        for number, words in configfile.read(path):
            self._words = words[::-1]
            if defaults.hosts and not self.plan.hosts:  # the programs fill them one after another
                self.plan.hosts, defaults.hosts, self._unsized = defaults.hosts, [], []
            try:
                self._begin_program(defaults)
                if self._words or self.plan.programs or self._program.count != defaults.count:
                    self._read_programs(defaults)
                else:  # flags before the first program hold for all
                    defaults = self._program
            except LaunchError as error:
                raise LaunchError(f"config file {path}, line {number}: {error}") from None
        if not self.plan.programs:
            raise LaunchError(f"the config file {path} has no command")

    def _read_command(self) -> bool:
        """Finish the current program, and return whether another follows."""
        while self._words and self._words[-1] != ":":
            self._program.command.append(self._words.pop())
        if not self._program.command:
            after_colon = self.plan.programs and self._config is None
            where = " on each side of ':'" if after_colon or self._words else ""
            raise LaunchError(
                f"give a command to run{where}, as in: nuvec-mpirun -n 4 python app.py"
            )
        self.plan.programs.append(self._program)
        self._for_one = True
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

    def _read_status(self) -> None:
        self.request = "status"
        while self._words:
            if (word := self._words.pop()) in ("--json", "-json"):
                self.json = True
            elif word in ("-h", "-help", "--help"):
                self.request = "help"
            elif word.startswith("-") or not word or self.status_of is not None:
                raise LaunchError(f"{self._flag} takes only one job and --json, not {word!r}")
            else:
                self.status_of = word

    def _read_export(self) -> None:
        variable = self._variable(self.plan.environ.get)
        (self._program.env if self._for_one else self.plan.exported).update(variable)

    def _read_universe(self) -> None:
        text = self._value()
        self._universe_of_slots = text.upper() == "SYSTEM"
        if text.upper() in ("SYSTEM", "INFINITE"):
            self.plan.exported.pop(_UNIVERSE, None)
            self.plan.environ.pop(_UNIVERSE, None)
        else:
            self.plan.exported[_UNIVERSE] = str(parse_count(text, self._flag))

    def _read_path(self) -> None:
        self._program.env["PATH"] = f"{self._value()}:{self.plan.environ.get('PATH', '')}"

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

        for name, slots, *_ in hostfile.parse_list(self._value()):
            if slots is None:
                self._unsized.append((self._program, len(self._program.hosts)))
            self._program.hosts.append((name, slots or 1))

    def _read_job_hosts(self) -> None:
        from . import hostfile  # here, to keep start-up short

        self.plan.hosts += [(e.name, e.slots or 1) for e in hostfile.parse_list(self._value())]

    def _read_hostfile(self) -> None:
        self._add_hostfile(self._value(), self._program.hosts if self._for_one else self.plan.hosts)

    def _add_hostfile(self, path: str, hosts: list[tuple[str, int]]) -> None:
        from . import hostfile  # here, to keep start-up short

        limits = self.plan.limits
        for name, slots, limit, ignored in hostfile.read(path):
            self._warnings += [f"ignoring {key}= in the hostfile {path}" for key in ignored]
            hosts.append((name, slots or 1))
            if limit:
                limits[name.lower()] = limits.get(name.lower(), 0) + limit

    def _settle(self) -> None:
        """Draw together what the flags and the environment have said."""
        plan = self.plan
        self._settle_hosts()
        if not plan.hosts and not all(program.hosts for program in plan.programs):
            self._find_hosts()
        surroundings.know_slurm(plan)
        if self._tuned:
            self._tuning.settle()
        if self._universe_of_slots:
            plan.exported[_UNIVERSE] = str(plan.slot_count())

    def _find_hosts(self) -> None:
        plan = self.plan
        if surroundings.started_by_a_rank(plan.environ):
            return
        if variable := surroundings.default_hostfile(plan.environ):
            try:
                self._add_hostfile(plan.environ[variable], plan.hosts)
            except LaunchError as error:
                raise LaunchError(f"{variable}: {error}") from None
        else:
            surroundings.use_allocation(plan, self._tuning.batch_system if self._tuned else None)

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
