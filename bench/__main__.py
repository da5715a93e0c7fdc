"""Measure nuvec-mpi beside mpi4py on MPICH and Open MPI, and beside gloo."""

import argparse
import os
import platform
import sys
import time
from pathlib import Path

from . import calls, contenders, plot
from .jobs import JOBS


def parse_options():
    def some_of(names):
        def parse(text):
            for name in text.split(","):
                if name not in names:
                    raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
            return text.split(",")

        return {"type": parse, "default": list(names), "help": "some of " + ",".join(names)}

    def counts(text):
        ranks = [int(count) for count in text.split(",")]
        if min(ranks) < 2:
            raise argparse.ArgumentTypeError("a case needs at least 2 ranks")
        return ranks

    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("-c", "--cases", **some_of([*(case.name for case in calls.CASES), *JOBS]))
    add("-w", "--who", **some_of(contenders.NAMES))
    add("-n", "--ranks", type=counts, default=[2, 4], help="rank counts (default: 2,4)")
    add("-r", "--rounds", type=int, default=3)
    add("-s", "--seconds", type=float, default=0.1, help="for one case in one round")
    add("--plot", type=Path, metavar="FILE.svg", help="plot Allgather's time against its size")
    add("--mpich", default=os.environ.get("NUVEC_TEST_MPICH"), metavar="ENV")
    add("--openmpi", default=os.environ.get("NUVEC_TEST_OPENMPI"), metavar="ENV")
    add("--torch", metavar="PYTHON", help="a Python that has torch and numpy, for gloo")
    return parser.parse_args()


def main():
    options = parse_options()
    started = time.monotonic()
    found = contenders.available(options.mpich, options.openmpi, options.torch)
    chosen = {name: contender for name, contender in found.items() if name in options.who}
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    if missing := [name for name in options.who if name not in found]:
        print("Not available here:", ", ".join(missing))

    cases = [case for case in calls.CASES if case.name in options.cases]
    results = {}
    for ranks in options.ranks if cases else ():
        # With more ranks than cores MPICH waits for time slices, which hide a microsecond.
        crowded = ranks > os.cpu_count()
        who = {name: one for name, one in chosen.items() if not (crowded and name == "delegated")}
        times = results[ranks] = calls.measure(who, cases, ranks, options.rounds, options.seconds)
        calls.print_times(times, cases, ranks)
        calls.print_ratios(times, cases, ranks)
    if options.plot:
        plot.write(options.plot, results, cases)
    for name, job in JOBS.items():
        if name in options.cases:
            job(chosen, options.rounds)
    print(f"\nEvery result was checked. The run took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    try:
        main()
    except contenders.JobError as error:
        sys.exit(f"bench: {error}")
