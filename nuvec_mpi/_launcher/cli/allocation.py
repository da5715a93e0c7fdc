"""The hosts and slots that a batch system has given to the job script that we run in."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from ..._runtime.launchers import slurm
from ..plan import LaunchError, parse_count
from . import hostfile, textfile

Hosts = list[tuple[str, int]]


def slurm_nodes(environ: Mapping[str, str]) -> list[str]:
    """Return the names of the nodes that Slurm has allocated."""
    listed = environ["SLURM_JOB_NODELIST"].strip()
    try:
        return slurm.expand(listed)
    except ValueError:
        raise LaunchError(f"SLURM_JOB_NODELIST is {listed!r}, not a list of nodes") from None


def _slurm(environ: Mapping[str, str]) -> Hosts:
    nodes = slurm_nodes(environ)
    # In a step on some of the nodes, such as a shell, the first describes only that step.
    for name in ("SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"):
        if len(counts := _repeated(environ.get(name, "").strip(), name)) == len(nodes):
            return list(zip(nodes, counts, strict=True))
    raise LaunchError(
        f"SLURM_TASKS_PER_NODE is {environ.get('SLURM_TASKS_PER_NODE', '')!r}, "
        f"but SLURM_JOB_NODELIST has {len(nodes)} nodes"
    )


def _repeated(text: str, name: str) -> list[int]:
    """Return [2, 2, 2, 1] for "2(x3),1"."""
    counts = []
    for part in filter(None, text.split(",")):
        match = re.fullmatch(r"(.*)\(x(.*)\)", part)
        count, times = match.groups() if match else (part, "1")
        counts += [parse_count(count, f"a count in {name}")] * parse_count(times, name)
    return counts


def _pbs(environ: Mapping[str, str]) -> Hosts:
    try:
        return [(each.name, each.slots or 1) for each in hostfile.read(environ["PBS_NODEFILE"])]
    except LaunchError as error:
        raise LaunchError(f"PBS_NODEFILE: {error}") from None


def _sge(environ: Mapping[str, str]) -> Hosts:
    path = environ["PE_HOSTFILE"]
    hosts = []
    for number, line in textfile.numbered_lines(textfile.read(path, "PE_HOSTFILE")):
        # A queue and a range of processors follow.
        hosts += _pairs(line.partition("#")[0].split()[:2], f"{path}, line {number}")
    if not hosts:
        raise LaunchError(f"the PE_HOSTFILE {path} names no host")
    return hosts


def _lsf(environ: Mapping[str, str]) -> Hosts:
    return _pairs(environ["LSB_MCPU_HOSTS"].split(), "LSB_MCPU_HOSTS")


def _pairs(words: list[str], where: str) -> Hosts:
    """Read host, slots, host, slots and so on."""
    try:
        return [
            (hostfile.parse_host(name).name, parse_count(slots, f"the slots of {name}"))
            for name, slots in zip(words[::2], [*words[1::2], ""], strict=False)
        ]
    except LaunchError as error:
        raise LaunchError(f"{where}: {error}") from None


_READERS: dict[str, Callable[[Mapping[str, str]], Hosts]] = {
    "slurm": _slurm,
    "pbs": _pbs,
    "sge": _sge,
    "lsf": _lsf,
}


def read(system: str, environ: Mapping[str, str]) -> Hosts:
    """Return the hosts of an allocation of `system`, with their slots."""
    try:
        return _READERS[system](environ)
    except LaunchError as error:
        raise LaunchError(
            f"can't use this batch job's hosts: {error}\n"
            "  Name the hosts with -hosts, or stay on this one with -hosts localhost."
        ) from None
