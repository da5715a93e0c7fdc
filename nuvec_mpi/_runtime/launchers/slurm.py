"""A Slurm step that offers neither PMI nor PMIx."""

from __future__ import annotations

import itertools
import os
import signal
import sys

from ..._base.deadline import Deadline
from ..._base.errors import SettingError
from ..._bootstrap import addresses
from . import lineage
from .base import Placement, number, place, text
from .meeting import Searching

#: Larger ids stand for a batch script, an interactive shell and the like.
_LAST_STEP = 0xFFFFFFF0
#: Fields of /proc/PID/stat, counted from the one after the name.
_TERMINAL, _IGNORED_SIGNALS = 4, 30


class Step(Searching):
    """A task of `srun`. Rank 0 can be on any of the step's nodes."""

    launcher = "slurm"

    def __init__(self) -> None:
        super().__init__(*place("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"))
        names = ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID")
        self.job = " ".join(["slurm", *map(text, names)])
        if self.size == 1:
            return
        nodes = [] if on_one_node() else _listed("SLURM_STEP_NODELIST", "{}")
        self.hosts = nodes if len(nodes) > 1 else []
        if text("SLURM_STEP_RESV_PORTS"):
            self.reserved = [int(port) for port in _listed("SLURM_STEP_RESV_PORTS", "[{}]")]

    def _addresses_of(self, host: str, deadline: Deadline) -> list[str]:
        try:
            return addresses.resolve(host, deadline)
        except OSError:
            # A node's name in Slurm need not be a host name.
            if address := _node_address(host, deadline):
                return addresses.resolve(address, deadline)
            raise


def _node_address(node: str, deadline: Deadline) -> str | None:
    import subprocess  # here, to keep start-up short

    command = ["scontrol", "--oneliner", "show", "node", node]
    try:
        shown = subprocess.run(command, capture_output=True, timeout=min(deadline.remaining(), 10))
    except (OSError, subprocess.TimeoutExpired):
        return None
    fields = dict(
        word.partition("=")[::2] for word in shown.stdout.decode(errors="replace").split()
    )
    return fields.get("NodeAddr")


def _listed(name: str, shape: str) -> list[str]:
    try:
        return expand(shape.format(text(name)))
    except ValueError:
        found = repr(text(name)) if text(name) else "not set"
        raise SettingError(
            f"this is one of several tasks of a Slurm step, but {name} is {found}, "
            "so it cannot find rank 0"
        ) from None


def expand(hostlist: str) -> list[str]:
    """Return the names in a list such as "a[08-10,3],r[1-2]n[01-02]", or raise ValueError."""
    names: list[str] = []
    choices: list[list[str]] = []
    rest = hostlist + ","
    while rest:
        cut = min(at for at in (rest.find(","), rest.find("[")) if at >= 0)
        plain, mark, rest = rest[:cut], rest[cut], rest[cut + 1 :]
        choices.append([plain])
        if mark == "[":
            inside, rest = rest.split("]", 1)
            choices.append([each for span in inside.split(",") for each in _count(span)])
        else:
            names += map("".join, itertools.product(*choices))
            choices = []
    if not all(name and "]" not in name for name in names):
        raise ValueError(hostlist)
    return names


def _count(span: str) -> list[str]:
    low, dash, high = span.partition("-")
    high = high if dash else low
    if not (low.isdecimal() and high.isdecimal() and 0 <= int(high) - int(low) < 2**16):
        raise ValueError(span)
    return [str(each).zfill(len(low)) for each in range(int(low), int(high) + 1)]


def on_one_node() -> bool:
    """Return whether Slurm says that the step has a single node."""
    return text("SLURM_STEP_NUM_NODES") == "1"


def in_step() -> bool:
    """Return whether this is a task of `srun`, and not of a batch script or a terminal."""
    if not (text("SLURM_STEP_NUM_TASKS") and text("SLURM_STEP_ID")):
        return False
    # Some versions print the special ids as negative numbers.
    if text("SLURM_STEP_ID").startswith("-") or number("SLURM_STEP_ID") > _LAST_STEP:
        return False
    # `srun --pty` sets this, but the tasks of an `srun` that is typed there inherit it.
    return not (text("SLURM_PTY_PORT") and _is_interactive())


def _is_interactive() -> bool:
    """Return whether the task that this process belongs to is a prompt on a terminal."""
    task: list[int] = []
    for pid in (os.getpid(), *lineage.ancestors()):
        if lineage.process_entry(pid, "comm").strip() == b"slurmstepd":
            at_prompt = hasattr(sys, "ps1") and _has_terminal()
            return at_prompt or any(map(_controls_jobs, task))
        task.append(pid)
    return _has_terminal()  # a container may hide the ancestors


def _controls_jobs(pid: int) -> bool:
    """Return whether a process is an interactive shell: on a terminal, it ignores SIGTSTP."""
    fields = lineage.process_entry(pid, "stat").rpartition(b")")[2].split()
    if len(fields) <= _IGNORED_SIGNALS or not int(fields[_TERMINAL]):
        return False
    return bool(int(fields[_IGNORED_SIGNALS]) >> (signal.SIGTSTP - 1) & 1)


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def detect() -> Placement | None:
    """Return this process's place in a Slurm step."""
    return Step() if in_step() else None
