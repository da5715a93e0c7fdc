"""The time of single calls: the cases, their targets, and the tables."""

import json
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace

from .table import duration, print_table, verdict

KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Case:
    """One call at one size. The targets are the most that our time over the peer's may be."""

    name: str
    title: str
    kind: str
    nbytes: int = 0
    direct_target: float | None = None
    default_target: float | None = None


CASES = (
    Case("barrier", "`Barrier`", "barrier", 0, 1.3),
    Case("dict", "`allgather`, a small dict", "allgather_dict", 0, 0.9, 2.5),
    Case("8B", "`Allgather`, 8 B", "allgather", 8, 1.4),
    Case("1K", "`Allgather`, 1 KiB", "allgather", KIB),
    Case("8K", "`Allgather`, 8 KiB", "allgather", 8 * KIB),
    Case("64K", "`Allgather`, 64 KiB", "allgather", 64 * KIB, 1.0, 2.5),
    Case("256K", "`Allgather`, 256 KiB", "allgather", 256 * KIB),
    Case("1M", "`Allgather`, 1 MiB", "allgather", MIB, 1.15, 1.4),
    Case("16M", "`Allgather`, 16 MiB", "allgather", 16 * MIB, 1.15, 1.25),
    Case("array", "`allgather`, a 16 MiB array", "allgather_array", 16 * MIB, 0.75, 0.4),
    Case("allreduce", "`Allreduce`, 16 MiB", "allreduce", 16 * MIB, 1.25, 1.4),
    Case("roundtrip", "`Send`/`Recv` round trip, 8 B", "round_trip", 8, 1.7),
)


def measure(contenders, cases, ranks, rounds, budget):
    """Return {contender: {case name: median seconds}}, running the contenders in turn."""
    samples = defaultdict(lambda: defaultdict(list))
    for number in range(rounds):
        for name, contender in contenders.items():
            # No ratio rests on these, and they would take most of the run.
            if number and name in ("gloo", "mpich-tcp"):
                continue
            chosen = [case for case in cases if name != "delegated" or case.nbytes <= 8]
            if not chosen:
                continue
            if sys.stderr.isatty():
                print(f"{ranks} ranks, round {number + 1}: {name:12}", end="\r", file=sys.stderr)
            specs = [f"{case.kind}:{case.nbytes}" for case in chosen]
            with tempfile.TemporaryDirectory() as scratch:
                job = replace(contender, env=contender.env | {"BENCH_STORE": f"{scratch}/store"})
                out = job.run(ranks, "calls.py", job.vendor, budget, *specs, limit=120)
            for case, seconds in zip(chosen, json.loads(out.splitlines()[-1]), strict=True):
                samples[name][case.name].append(seconds)
    return {
        name: {case: statistics.median(times) for case, times in by_case.items()}
        for name, by_case in samples.items()
    }


def print_times(times, cases, ranks):
    rows = [[case.title, *(duration(t.get(case.name)) for t in times.values())] for case in cases]
    print_table(f"Time for one call, {ranks} ranks", ["case", *times], rows)


def print_ratios(times, cases, ranks):
    """Print our time over the peers'. `shm` is the faster of the two on shared memory."""
    comparisons = [
        ("direct / ompi-tcp", "direct", ["ompi-tcp"], "direct_target"),
        ("default / shm", "default", ["mpich", "ompi"], "default_target"),
        ("no-pull / shm", "no-pull", ["mpich", "ompi"], ""),
        ("none / ompi-tcp", "none", ["ompi-tcp"], ""),
        ("direct / gloo", "direct", ["gloo"], ""),
    ]
    columns = {"case": [case.title for case in cases]}
    for heading, ours, peers, target in comparisons:
        peers = [times[peer] for peer in peers if peer in times]
        if ours in times and peers:
            columns[heading] = [
                verdict(
                    times[ours][case.name] / min(peer[case.name] for peer in peers),
                    getattr(case, target, None),
                )
                for case in cases
            ]
    if len(columns) > 1:
        rows = zip(*columns.values(), strict=True)
        print_table(f"Our time over the peer's (and the target), {ranks} ranks", columns, rows)
