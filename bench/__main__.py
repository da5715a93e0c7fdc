"""Measure nuvec-mpi beside mpi4py on MPICH and Open MPI.

Our ranks run on the Python that runs this command. For example:

    .venv/bin/python -m bench -g messages,collectives
    .venv/bin/python -m bench -g collectives -c 'Allreduce*,Barrier' -n 2 -a python
"""

import argparse
import os
import platform
import sys
import time
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from . import calls, contenders, plot_ratios, plot_sizes
from .groups import GROUPS
from .jobs import JOBS

ENVS = Path(__file__).resolve().parent.parent / "build" / "envs"


def some_of(names):
    """Return an argparse type for a list of these names, which may have wildcards."""
    names = list(dict.fromkeys(names))

    def parse(text):
        found = []
        for pattern in text.split(","):
            matches = [name for name in names if fnmatchcase(name, pattern)]
            if not matches:
                raise argparse.ArgumentTypeError(f"{pattern!r} is not one of {', '.join(names)}")
            found += matches
        return found

    return parse


def rank_counts(text):
    ranks = [int(count) for count in text.split(",")]
    if min(ranks) < 2:
        raise argparse.ArgumentTypeError("a case needs at least 2 ranks")
    return ranks


def above_zero(kind):
    def number(text):
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError("expected a number above 0")
        return kind(text)

    return number


def environment(name):
    made_by_make = ENVS / name if (ENVS / name / "bin/mpiexec").exists() else None
    return os.environ.get(f"NUVEC_TEST_{name.upper()}") or made_by_make


def parse_options():
    groups = [*(group.name for group in GROUPS), *JOBS]
    cases = [*(case.name for group in GROUPS for case in group.cases), *JOBS]
    usual = [name for name in contenders.NAMES if name not in contenders.OPTIONAL]
    who = some_of(contenders.NAMES)
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("-g", "--groups", type=some_of(groups), default=groups, help=", ".join(groups))
    add("-c", "--cases", type=some_of(cases), default=cases, help="as in the tables; * matches any")
    add("-w", "--who", type=who, default=usual, help=f"contenders (default: {', '.join(usual)})")
    add("-a", "--also", type=who, default=[], help=f"more: {', '.join(contenders.OPTIONAL)}")
    add("-n", "--ranks", type=rank_counts, default=[2, 4], help="rank counts (default: 2,4)")
    add("-r", "--rounds", type=above_zero(int), default=3, help="(default: 3)")
    add("-s", "--seconds", type=above_zero(float), default=0.09, help="for a case in one round")
    add("--plot", type=Path, metavar="FILE.svg", help="plot `sizes`, and beside it the ratios")
    add("--mpich", default=environment("mpich"), metavar="ENV")
    add("--openmpi", default=environment("openmpi"), metavar="ENV")
    add("--torch", metavar="PYTHON", help="a Python that has torch and numpy, for gloo")
    options = parser.parse_args()
    options.who = [*options.who, *options.also, *(["gloo"] if options.torch else [])]
    options.jobs = [name for name in JOBS if name in options.groups and name in options.cases]
    options.groups = [
        replace(group, cases=chosen)
        for group in GROUPS
        if group.name in options.groups
        and (chosen := tuple(case for case in group.cases if case.name in options.cases))
    ]
    if not options.groups and not options.jobs:
        parser.error("none of these cases is in these groups")
    return options


def main():
    options = parse_options()
    started = time.monotonic()
    chosen = contenders.available(options.who, options.mpich, options.openmpi, options.torch)
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    if missing := [name for name in options.who if name not in chosen]:
        print("Not available here:", ", ".join(missing))

    results = {}
    for ranks in dict.fromkeys(n for group in options.groups for n in group.on(options.ranks)):
        groups = [group for group in options.groups if ranks in group.on(options.ranks)]
        times = calls.measure(chosen, groups, ranks, options.rounds, options.seconds)
        results[ranks] = times
        for group in groups:
            calls.print_group(group, times, ranks)
    plotted = {ranks: results[ranks] for ranks in options.ranks if ranks in results}
    for group in options.groups:
        if options.plot and group.name == "sizes":
            plot_sizes.write(options.plot, plotted, group.cases)
    if options.plot:
        groups = [group for group in options.groups if not group.ranks]
        plot_ratios.write(options.plot.parent, plotted, groups)
    for name in options.jobs:
        JOBS[name](chosen, options.rounds)
    calls.print_summary(options.groups, results, options.ranks)
    print(f"\nEvery result was checked. The run took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    try:
        main()
    except contenders.JobError as error:
        sys.exit(f"bench: {error}")
