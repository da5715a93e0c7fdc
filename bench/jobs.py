"""Whole jobs: start-up, many ranks, and what waiting and delegation cost."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from .contenders import JobError
from .table import duration, print_table, verdict

ONE_HOST = ("default", "python", "mpich", "ompi")


def _alternate(contenders, rounds, measure):
    samples = defaultdict(list)
    for _ in range(rounds):
        for name in ONE_HOST:
            if name in contenders:
                samples[name].append(measure(contenders[name]))
    return {name: statistics.median(values) for name, values in samples.items()}


def _start(contender, ranks, before=None):
    started = time.perf_counter()
    out = contender.run(ranks, "start.py", before=before)
    seconds = time.perf_counter() - started
    if out.split() != [str(ranks)]:
        raise JobError(f"start.py printed {out!r} at {ranks} ranks")
    return seconds


def _print_beside_peers(title, times, target):
    rows = [[name, duration(seconds), ""] for name, seconds in times.items()]
    if "default" in times and "mpich" in times:
        rows[0][2] = verdict(times["default"] / times["mpich"], target)
    print_table(title, ["", "time", "over MPICH"], rows)


def startup(contenders, rounds):
    times = _alternate(contenders, 2 * rounds + 1, lambda contender: _start(contender, 4))
    _print_beside_peers("Start 4 ranks, one `allgather`, exit", times, 1.5)


def scale(contenders, rounds):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    if "default" not in contenders:
        return
    # One job of 120 ranks is long enough to be steady.
    ours = contenders["default"]
    small = statistics.median(_start(ours, 12, few_descriptors) for _ in range(rounds))
    large = _start(ours, 120, few_descriptors)
    print_table(
        "Start, gather and exit under a limit of 1,024 descriptors",
        ["12 ranks", "120 ranks", "ratio"],
        [[duration(small), duration(large), verdict(large / small, 12)]],
    )


def idle(contenders, rounds):
    shares = _alternate(contenders, 1, lambda contender: float(contender.run(2, "idle.py")))
    rows = [
        [name, verdict(100 * share, 2 if name in ("default", "python") else None)]
        for name, share in shares.items()
    ]
    print_table("A rank that waits in `Barrier`", ["", "% of a core"], rows)


def unbalanced(contenders, rounds):
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    times = _alternate(
        contenders, rounds, lambda contender: float(contender.run(2 * cores, "unbalanced.py"))
    )
    _print_beside_peers(f"An unbalanced job, {2 * cores} ranks on {cores} cores", times, None)


def delegation(contenders, rounds):
    if not {"delegated", "mpich"} <= contenders.keys():
        return
    runs = [
        [json.loads(contenders[name].run(2, "delegation.py")) for name in ("mpich", "delegated")]
        for _ in range(max(rounds, 3))
    ]
    rows = []
    for name in runs[0][0]:
        plain, ours = (min(run[side][name] for run in runs) for side in (0, 1))
        added = (ours - plain) / (name.count(",") + 1)
        rows.append([name, duration(plain), duration(ours), verdict(added * 1e6, 1)])
    headings = ["calls", "mpi4py", "delegated", "µs more for each"]
    print_table("What delegation adds to MPICH", headings, rows)


def inquiry(contenders, rounds):
    """Diagnose a delegated job of simulated ranks, which need no process each."""
    found = _simulate("tests/unit/engine/watched_job.py")
    rows = [
        [case, verdict(most / 1e6, 10), verdict(seconds, 5), str(links)]
        for case, (most, seconds, links, _) in found.items()
    ]
    headings = ["fault", "MB at the busiest watcher", "seconds", "most connections"]
    print_table("Finding the fault among 10,000 simulated ranks", headings, rows)


def _simulate(path):
    program = Path(__file__).resolve().parent.parent / path
    done = subprocess.run([sys.executable, program], capture_output=True, text=True, timeout=300)
    if done.returncode:
        raise JobError(f"{program.name} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


def counts(contenders, rounds):
    """Count messages on the tests' network in memory, which needs no process for each rank."""
    layouts = _simulate("tests/unit/core/core_collectives.py")
    headings = [f"{size} ranks, {per_host} a host" for size, per_host, _ in layouts]
    rows = [
        [name.capitalize(), *("{} ({})".format(*found[name]) for _, _, found in layouts)]
        for name in layouts[0][2]
    ]
    title = "The most messages that a rank sends or receives (and the rounds), 8 B"
    print_table(title, ["call", *headings], rows)


JOBS = {
    job.__name__: job for job in (startup, scale, counts, idle, unbalanced, delegation, inquiry)
}
