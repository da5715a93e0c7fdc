"""Time the cases of some groups, and print each group beside its targets."""

import json
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace

from .table import duration, print_table, verdict

# Otherwise each rank's BLAS starts a thread for every core, unless its launcher has pinned it.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def _run(contender, cases, ranks, budget):
    """Time all the cases in one job."""
    program = "gloo.py" if contender.vendor == "gloo" else "calls.py"
    specs = [f"{case.function}:{case.nbytes}" for case in cases]
    with tempfile.TemporaryDirectory() as scratch:
        env = contender.env | ONE_THREAD | {"BENCH_STORE": f"{scratch}/store"}
        limit = 60 + len(cases) * (2 + 10 * budget)
        job = replace(contender, env=env)
        out = job.run(ranks, program, job.vendor, budget, *specs, limit=limit)
    return json.loads(out.splitlines()[-1])


def measure(contenders, groups, ranks, rounds, budget):
    """Return {contender: {case: median seconds}}. The contenders take turns in each round."""
    samples = defaultdict(lambda: defaultdict(list))
    for number in range(rounds):
        for name, contender in contenders.items():
            # No ratio rests on these, and they would take most of the run.
            if number and name in ("gloo", "mpich-tcp"):
                continue
            its_groups = [group for group in groups if name in group.comparison.contenders]
            cases = list(dict.fromkeys(case for group in its_groups for case in group.cases))
            if not cases:
                continue
            if sys.stderr.isatty():
                print(f"{ranks} ranks, round {number + 1}: {name:12}", end="\r", file=sys.stderr)
            for case, seconds in zip(cases, _run(contender, cases, ranks, budget), strict=True):
                samples[name][case].append(seconds)
    return {
        name: {case: statistics.median(times) for case, times in by_case.items()}
        for name, by_case in samples.items()
    }


def ratios(group, times, name):
    """Return {case: this contender's time over the faster peer's}, or {} if either didn't run."""
    peers = [times[peer] for peer in group.comparison.peers if peer in times]
    if name not in times or not peers:
        return {}
    return {case: times[name][case] / min(peer[case] for peer in peers) for case in group.cases}


def print_group(group, times, ranks):
    comparison = group.comparison
    columns = {
        "case": [case.name for case in group.cases],
        "what": [case.title for case in group.cases],
    }
    for name in comparison.contenders:
        if name in times:
            columns[name] = [duration(times[name][case]) for case in group.cases]
    for name in (comparison.ours, *comparison.variants):
        target = group.worst_target if name == comparison.ours else None
        if found := ratios(group, times, name):
            heading = "ratio" if name == comparison.ours else f"ratio, {name}"
            columns[heading] = [verdict(ratio, target) for ratio in found.values()]
    print_table(f"{group.title}, {ranks} ranks", columns, zip(*columns.values(), strict=True))


def print_summary(groups, results, rank_counts):
    """Print each group's geometric mean and worst case, from {ranks: what `measure` returned}."""
    rows = []
    for group in groups:
        for name in (group.comparison.ours, *group.comparison.variants):
            judged = name == group.comparison.ours
            for ranks in group.on(rank_counts):
                times = results[ranks]
                if found := ratios(group, times, name):
                    mean, worst = (
                        statistics.geometric_mean(found.values()),
                        max(found, key=found.get),
                    )
                    peers = ", ".join(peer for peer in group.comparison.peers if peer in times)
                    row = [group.name, str(len(found)), str(ranks), name, peers]
                    row.append(verdict(mean, group.mean_target if judged else None))
                    row.append(verdict(found[worst], group.worst_target if judged else None))
                    rows.append([*row, worst.name])
    if rows:
        headings = ["group", "cases", "ranks", "ours", "peers", "geometric mean", "worst", "in"]
        print_table("Our time over the faster peer's (and the target)", headings, rows)
