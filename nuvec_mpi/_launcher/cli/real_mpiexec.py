"""`--transport mpi`: becoming the mpiexec of the library that mpi4py loads."""

from __future__ import annotations

import itertools
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..._base.settings import TRACE_VARIABLE
from ..job import environment
from ..plan import JobPlan, LaunchError
from . import output_flags
from .names import is_ours
from .options import Options, say

#: Prints the library's vendor and, where the system tells, its path. It does not start MPI.
_PROBE = """\
import os, sys
try:
    import mpi4py
    mpi4py.rc.initialize = False
    from mpi4py import MPI
except Exception as error:
    print(type(error).__name__ + ":", str(error).partition("\\n")[0])
    sys.exit(3)
maps = open("/proc/self/maps").read().split("\\n") if os.path.exists("/proc/self/maps") else []
paths = [line[line.index("/"):] for line in maps if "/libmpi" in line]
print(MPI.get_vendor()[0], (paths or [MPI.__file__])[0], sep="\\n")
"""
#: The probe's exit code when the import has failed, and its last line is the error.
_IMPORT_FAILED = 3
_PROBE_TIMEOUT = 60.0
#: For each family: its names for mpiexec, and what that says of itself.
_FAMILIES = {
    "hydra": (("mpiexec.hydra", "mpiexec.mpich", "mpiexec"), ("HYDRA", "Intel(R) MPI")),
    "openmpi": (("mpiexec.openmpi", "mpiexec", "mpirun"), ("Open MPI", "OpenRTE")),
}
_ADVICE = "install mpi4py and a library with its mpiexec, for example: pip install mpi4py mpich"


def hand_over(options: Options, insist: bool) -> None:
    """Replace this process with the real mpiexec. If there is none, raise if we `insist`."""
    plan = options.plan
    env = environment.without_outer_job(plan.environ) | plan.exported
    try:
        family, mpiexec = _find_mpiexec(_interpreter(plan), env)
        env = {"NUVEC_MPI_ALIAS": "1", **env, "NUVEC_MPI_TRANSPORT": "mpi"}
        if plan.trace is not None:
            env[TRACE_VARIABLE] = os.path.abspath(plan.trace)
        if family == "hydra":
            arguments = hydra_arguments(plan, options.tuning[family])
        else:
            arguments = open_mpi_arguments(plan, options.tuning[family], env)
    except LaunchError as error:
        if insist:
            raise LaunchError(f"can't hand the job to a real MPI: {error}", 1) from None
        return
    if plan.trace is not None:
        try:
            os.close(os.open(plan.trace, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))
        except OSError as error:
            raise LaunchError(f"can't write the trace to {plan.trace}: {error.strerror}") from None
    options.warn(family)
    unused = {"--grace": plan.grace is not None, "--python": plan.python is not None}
    unused["--stdin none"] = plan.input_rank is None and family == "hydra"
    for flag in filter(unused.get, unused):
        say(f"warning: ignoring {flag}, which this MPI's mpiexec doesn't know")
    if plan.time_limit is not None and math.isfinite(plan.time_limit):
        env["MPIEXEC_TIMEOUT"] = str(math.ceil(plan.time_limit))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execve(mpiexec, [mpiexec, *arguments], env)


def _interpreter(plan: JobPlan) -> str:
    """Return the Python that the ranks will use, as far as their command shows it."""
    name = plan.programs[0].command[0]
    return (os.path.basename(name).startswith("python") and shutil.which(name)) or sys.executable


def _ask(command: list[str], env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PROBE_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def _find_mpiexec(python: str, env: Mapping[str, str]) -> tuple[str, str]:
    probe = _ask([python, "-c", _PROBE], {**env, "NUVEC_MPI_ALIAS": "0"})
    if probe.returncode:
        explained = probe.returncode == _IMPORT_FAILED and probe.stdout
        why = probe.stdout.splitlines()[-1] if explained else probe.stderr.strip()
        raise LaunchError(f"{python} can't load mpi4py ({why}); {_ADVICE}")
    vendor, library = probe.stdout.splitlines()[-2:]
    family = "openmpi" if vendor == "Open MPI" else "hydra"
    names, signatures = _FAMILIES[family]
    for folder, name in itertools.product(_folders(library, python, env), names):
        path = os.path.join(folder, name)
        if os.access(path, os.X_OK) and not is_ours(path):
            version = _ask([path, "--version"], env).stdout
            if any(signature in version for signature in signatures):
                return family, path
    raise LaunchError(f"mpi4py loads {vendor} from {library}, but its mpiexec is not on PATH")


def _folders(library: str, python: str, env: Mapping[str, str]) -> Iterator[str]:
    """Yield where the library's mpiexec may be, nearest to the library first."""
    yield from (str(folder / "bin") for folder in Path(library).parents)
    yield os.path.dirname(python)
    yield from os.get_exec_path(env)


def _needs_hosts(plan: JobPlan) -> bool:
    """Return whether mpiexec must be told the hosts. It finds and fills an allocation itself."""
    chosen = plan.per_host or plan.cyclic or any(program.hosts for program in plan.programs)
    return bool(chosen or not plan.allocated)


def hydra_arguments(plan: JobPlan, tuning: list[list[str]]) -> list[str]:
    """Return the plan as Hydra's arguments. Hydra passes the whole environment on by itself."""
    if plan.input_rank not in (0, None):
        raise LaunchError("Hydra gives standard input only to rank 0")
    places = plan.place()
    words = [word for flag in tuning for word in flag]
    if any(host for host, _ in places):
        if _needs_hosts(plan):
            here = plan.node_name or os.uname().nodename
            runs = itertools.groupby(host or here for host, _ in places)
            words += ["-hosts", ",".join(f"{host}:{len(list(run))}" for host, run in runs)]
        if len(plan.rsh) > 1:
            raise LaunchError("Hydra takes a remote shell without arguments; put them in a script")
        if plan.rsh != ["ssh"]:
            words += [] if {"-launcher", "-bootstrap"} & {*words} else ["-launcher", "rsh"]
            words += ["-launcher-exec", shutil.which(plan.rsh[0]) or plan.rsh[0]]
    words += output_flags.for_hydra(plan)
    if plan.keep_going:
        words.append("-disable-auto-cleanup")
    if universe := plan.exported.get("MPIEXEC_UNIVERSE_SIZE"):
        words += ["-usize", universe]
    counts = Counter(index for _, index in places)
    for index, program in enumerate(plan.programs):
        words += [":"] * bool(index) + ["-n", str(counts[index])]
        words += [word for variable in program.env.items() for word in ("-env", *variable)]
        words += ["-wdir", program.directory] if program.directory else []
        words += program.command
    return words


def open_mpi_arguments(plan: JobPlan, tuning: list[list[str]], env: Mapping[str, str]) -> list[str]:
    """Return the plan as Open MPI's arguments."""
    places = plan.place()
    remote = any(host for host, _ in places)
    # What nuvec-mpirun allows on the star, it allows here.
    flags = [["--allow-run-as-root"]] if os.geteuid() == 0 else []
    flags += [["--oversubscribe"]] if plan.oversubscribe else []
    flags += [flag for flag in tuning if flag not in flags]
    words = [word for flag in flags for word in flag]
    if plan.cyclic and "--map-by" not in words:
        words += ["--map-by", "node"]
    if remote and plan.rsh != ["ssh"]:
        words += ["--mca", "plm_rsh_agent", shlex.join(plan.rsh)]
    words += output_flags.for_open_mpi(plan)
    if plan.keep_going:
        words.append("--enable-recovery")
    if plan.input_rank != 0:
        words += ["--stdin", str(plan.input_rank).lower()]
    # By name, so that no value shows in a command line.
    shared = [n for n in env if n.startswith(("NUVEC_MPI_", "PYTHON")) or n in plan.exported]
    for index, program in enumerate(plan.programs):
        here = plan.node_name or "localhost"
        hosts = Counter(host or here for host, each in places if each == index)
        words += [":"] * bool(index) + ["-n", str(hosts.total())]
        if remote and _needs_hosts(plan):
            words += ["--host", ",".join(f"{host}:{count}" for host, count in hosts.items())]
        variables = [name for name in shared if remote and name not in program.env]
        variables += [f"{name}={value}" for name, value in program.env.items()]
        words += [word for variable in variables for word in ("-x", variable)]
        words += ["--wdir", program.directory] if program.directory else []
        words += program.command
    return words
