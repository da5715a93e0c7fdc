"""Who is measured, and how each starts a job."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from . import without_pull

PROGRAMS = Path(__file__).resolve().parent / "programs"
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
OMPI_TCP = ["--mca", "pml", "ob1", "--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", "lo"]
MPICH_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
}
#: In the order of a round: each of ours runs next to the peer that it is compared with.
NAMES = (
    *("direct", "ompi-tcp", "none", "mpich-tcp", "gloo"),
    *("ompi", "default", "checked", "mpich", "python", "no-pull", "ompi-yield", "delegated"),
)
#: These run only when they are asked for.
OPTIONAL = ("python", "no-pull", "none", "mpich-tcp", "gloo")


class JobError(Exception):
    """A job failed, or ran out of time."""


@dataclass
class Contender:
    """A launcher and a Python, with the settings that select one transport."""

    vendor: str
    launcher: list
    python: list
    env: dict = field(default_factory=dict)

    def run(self, ranks, program, *args, limit=60, before=None):
        """Run one of bench/programs and return its output."""
        command = [*self.launcher, "-n", ranks, *self.python, PROGRAMS / program, *args]
        env = {k: v for k, v in os.environ.items() if not k.startswith("NUVEC_MPI_")} | self.env
        # Without bytecode, a checkout would be compiled again at every start.
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        what = f"{program} on {ranks} ranks of {self.vendor}"
        with subprocess.Popen(
            list(map(str, command)),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=before,
        ) as job:
            try:
                out, err = job.communicate(timeout=limit)
            except subprocess.TimeoutExpired:
                job.terminate()
                job.communicate()
                raise JobError(f"{what} did not end within {limit:.0f} s") from None
        if job.returncode:
            raise JobError(f"{what} exited with code {job.returncode}:\n{err[-2000:]}")
        return out


def _python_with_torch(candidates):
    probe = "from importlib.util import find_spec as f; exit(not (f('torch') and f('numpy')))"
    for python in candidates:
        if python and subprocess.run([python, "-c", probe]).returncode == 0:
            return python
    return None


def available(names, mpich, openmpi, torch):
    """Return those of the named that this machine has. The peers keep their own defaults."""
    launcher, python = [Path(sys.executable).with_name("nuvec-mpirun")], [sys.executable]
    # Forced, so that a build that failed is an error and not a slow result.
    compiled = {"NUVEC_MPI_CORE": "c"}
    found = {
        "default": Contender("nuvec-mpi", launcher, python, compiled),
        "direct": Contender(
            "nuvec-mpi", launcher, python, compiled | {"NUVEC_MPI_LANES": "direct"}
        ),
        "none": Contender("nuvec-mpi", launcher, python, compiled | {"NUVEC_MPI_LANES": "none"}),
        "checked": Contender("nuvec-mpi", launcher, python, compiled | {"NUVEC_MPI_CHECK": "1"}),
        "python": Contender("nuvec-mpi", launcher, python, {"NUVEC_MPI_CORE": "python"}),
    }
    if without_pull.available():
        confined = [*python, without_pull.__file__, *launcher]
        found["no-pull"] = Contender("nuvec-mpi", confined, python, compiled)
    candidates = [torch, sys.executable, sys._base_executable] if "gloo" in names else []
    if torch := _python_with_torch(candidates):
        found["gloo"] = Contender("gloo", launcher, [torch], {"GLOO_SOCKET_IFNAME": "lo"})
    if mpich:
        launcher, python = [Path(mpich, "bin/mpiexec")], [Path(mpich, "bin/python")]
        found["mpich"] = Contender("MPICH", launcher, python)
        found["mpich-tcp"] = Contender("MPICH", launcher, python, MPICH_TCP)
        found["delegated"] = Contender(
            "MPICH", launcher, [*python, "-m", "nuvec_mpi"], {"NUVEC_MPI_TRANSPORT": "mpi"}
        )
    if openmpi:
        # --oversubscribe only permits more ranks than cores; with fewer, ranks are still pinned.
        launcher = [Path(openmpi, "bin/mpiexec"), "--oversubscribe"]
        python = [Path(openmpi, "bin/python")]
        found["ompi"] = Contender("Open MPI", launcher, python, AS_ROOT)
        # With many ranks to a core, one that spins would hold up all the others.
        yielding = [*launcher, "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
        found["ompi-yield"] = Contender("Open MPI", yielding, python, AS_ROOT)
        found["ompi-tcp"] = Contender("Open MPI", [*launcher, *OMPI_TCP], python, AS_ROOT)
    return {name: found[name] for name in NAMES if name in found and name in names}
