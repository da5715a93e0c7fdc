"""Run mpi4py's own tests on the star, and compare the outcome with not_passing.txt."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from source import mpi4py_source

HERE = Path(__file__).resolve().parent
C_BINDING = ("cffi", "ctypes", "mpiabi", "mpiapi")
CORE = (
    *("address", "buffer", "cco_*", "comm", "comm_inter", "comm_topo", "datatype", "environ"),
    *("errorcode", "grequest", "group", "info", "msgspec", "msgzero", "op", "p2p_buf"),
    *("p2p_buf_matched", "p2p_obj", "p2p_obj_matched", "pack", "pickle", "request", "status"),
    *("threads", "util_dtlib", "util_pkl5"),
)
#: demo/futures/test_futures.py holds other tests for each way to start it.
FUTURES = ("futures_spawn", "futures_comm", "futures_shared")
#: What MPICH 5.0.2 passes at 2 ranks, and the share of it that we must reach.
MPICH_PASSES = {"core modules": 1356, "whole suite": 2045}
REQUIRED = 0.97
#: From best to worst. A test has the worst outcome of any of its ranks.
OUTCOMES = ("pass", "skip", "not run", "unfinished", "fail")


@dataclass
class Report:
    """What one module's job did."""

    tests: dict[str, tuple[str, str]]  # name: outcome, detail
    seconds: float
    trouble: str  # about the job as a whole
    output: str

    def count(self, *outcomes):
        return sum(outcome in outcomes for outcome, _ in self.tests.values())


def matches(module, patterns):
    return any(fnmatchcase(module, pattern) for pattern in patterns)


def listed_tests(ranks):
    """Return the tests that not_passing.txt excuses at this rank count."""
    names, reason = set(), None
    for number, line in enumerate((HERE / "not_passing.txt").read_text().splitlines(), 1):
        if not line.strip() or line.startswith("#"):
            continue
        if not line[0].isspace():
            reason = line
        elif reason is None:
            sys.exit(f"not_passing.txt:{number}: a test without a reason above it")
        else:
            name, _, counts = line.partition("@")
            if not counts or ranks in map(int, counts.split(",")):
                names.add(name.strip())
    return names


def command_for(module, source, folder, options):
    """Return the command that runs a module, and how many ranks will report."""
    ranks = 1 if module == "futures_spawn" else options.ranks
    if options.real:
        launcher, python = options.real / "bin/mpiexec", options.real / "bin/python"
    else:
        launcher, python = Path(sys.executable).with_name("nuvec-mpirun"), sys.executable
    pool = ["-m", "mpi4py.futures"] if module == "futures_shared" else []
    if module in FUTURES:
        script = [source / "demo/futures/test_futures.py"]
    else:
        script = [source / "test/main.py", "--no-builddir", f"test_{module}"]
    script += [word for pattern in options.k for word in ("-k", pattern)]
    command = [launcher, "-n", str(ranks), python, *pool, HERE / "record.py", folder, *script]
    return command, 1 if pool else ranks


def read_outcomes(folder, module, ranks):
    seen = defaultdict(dict)
    for rank in range(ranks):
        path = folder / f"{rank}.jsonl"
        for line in path.read_text().splitlines() if path.exists() else ():
            name, outcome, detail = json.loads(line)
            name = name.replace("__main__", module)
            if seen[name].get(rank, ("",))[0] != "fail":
                seen[name][rank] = (outcome, detail and f"[rank {rank}] {detail}")
    return {
        name: max(
            (by_rank.get(rank, ("not run", "")) for rank in range(ranks)),
            key=lambda result: OUTCOMES.index(result[0]),
        )
        for name, by_rank in seen.items()
    }


def run_module(module, source, options):
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        command, reporters = command_for(module, source, scratch, options)
        started = time.monotonic()
        job = subprocess.Popen(
            command,
            cwd=scratch,
            env=os.environ | {"TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            code = job.wait(options.limit)
            trouble = f"the job exited with code {code}" if code else ""
        except subprocess.TimeoutExpired:
            trouble = f"the job did not end within {options.limit:g} s"
        finally:
            stop(job)
        seconds = time.monotonic() - started
        tests = read_outcomes(Path(scratch), module, reporters)
        if not (tests or trouble or options.k):
            trouble = "the job ran no test"
        log.seek(0)
        return Report(tests, seconds, trouble, log.read().decode(errors="replace"))


def stop(job):
    """End a launcher that is still running; it takes its ranks with it."""
    job.terminate()
    try:
        job.wait(10)
    except subprocess.TimeoutExpired:
        job.kill()
        job.wait()


def print_module(module, report, excused, options):
    """Print a module's row and details, and return the tests that should have passed."""
    counts = report.count("pass"), report.count("skip"), report.count(*OUTCOMES[2:])
    row = "{:18}{:7}{:7}{:7}".format(module, *counts)
    print(f"{row}{report.seconds:9.1f}  {report.trouble}".rstrip())
    unexpected = []
    for name, (outcome, _) in report.tests.items():
        if outcome == "pass" and name in excused:
            print(f"    {name} passes, and can leave not_passing.txt")
        elif outcome != "pass" and name not in excused and not options.real:
            unexpected.append(name)
    # Most failures come in families with one cause: show each cause once.
    causes = defaultdict(list)
    for name in unexpected:
        outcome, detail = report.tests[name]
        causes[outcome, detail if options.tracebacks else last_line(detail)].append(name)
    for (outcome, detail), names in causes.items():
        more = f" and {len(names) - 1} more" if names[1:] else ""
        print(f"    {outcome}: {names[0]}{more}")
        for line in detail.splitlines():
            print(f"        {line}")
    if report.trouble or (options.tracebacks and unexpected):
        for line in report.output.splitlines()[-40:]:
            print(f"    | {line}")
    sys.stdout.flush()
    return unexpected


def last_line(detail):
    lines = [line for line in detail.splitlines() if line[:1].strip()]
    return lines[-1][:200] if lines else ""


def print_totals(reports, suite, ranks):
    """Print the totals of the groups that ran in full; return whether they are high enough."""
    groups = {"core modules": [name for name in suite if matches(name, CORE)], "whole suite": suite}
    enough = True
    for group, modules in groups.items():
        if not reports.keys() >= set(modules):
            continue
        passes = sum(reports[module].count("pass") for module in modules)
        share = passes / MPICH_PASSES[group]
        print(f"{group}: {passes} passes, {share:.1%} of MPICH's {MPICH_PASSES[group]} at 2 ranks")
        enough &= ranks != 2 or share >= REQUIRED
    return enough


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("modules", nargs="*", help="names or patterns, such as op 'cco_*' core (default: all)")
    add("-n", "--ranks", type=int, default=2)
    add("-k", action="append", default=[], metavar="TEXT", help="only tests with TEXT in the name")
    add("-x", "--exclude", action="append", default=[], metavar="MODULE")
    add("-t", "--tracebacks", action="store_true", help="show why each unlisted test fails")
    add("--limit", type=float, default=180, help="seconds for one module (default: 180)")
    add("--unlisted", action="store_true", help="end with the lines that not_passing.txt lacks")
    add("--real", type=Path, metavar="ENV", help="use the mpiexec and mpi4py of this environment")
    options = parser.parse_args()
    options.real = options.real and options.real.absolute()
    return options


def main():
    options = parse_options()
    source = mpi4py_source()
    found = sorted(path.stem.removeprefix("test_") for path in source.glob("test/test_*.py"))
    suite = [module for module in found if module not in C_BINDING]
    patterns = [name.removeprefix("test_") for name in options.modules] or ["*"]
    if "core" in patterns:
        patterns.remove("core")
        patterns += CORE
    for pattern in patterns:
        if not any(fnmatchcase(module, pattern) for module in (*suite, *FUTURES)):
            sys.exit(f"no module matches {pattern!r}; there are: {' '.join((*suite, *FUTURES))}")

    excused = listed_tests(options.ranks)
    reports, unexpected = {}, {}
    print(f"{f'{options.ranks} ranks':18}   pass   skip  other  seconds")
    for module in (*suite, *FUTURES):
        if matches(module, patterns) and not matches(module, options.exclude):
            report = reports[module] = run_module(module, source, options)
            for name in print_module(module, report, excused, options):
                unexpected[name] = report.tests[name]

    total = Counter(outcome for report in reports.values() for outcome, _ in report.tests.values())
    seconds = sum(report.seconds for report in reports.values())
    print(", ".join(f"{total[outcome]} {outcome}" for outcome in OUTCOMES), f"in {seconds:.0f} s")
    enough = bool(options.k) or print_totals(reports, suite, options.ranks)
    if options.unlisted:
        reasons = defaultdict(list)
        for name, (outcome, detail) in unexpected.items():
            reasons[f"{outcome}: {last_line(detail)}"].append(name)
        for reason, names in reasons.items():
            print(reason, *names, sep="\n    ")
    problems = [f"{name}: {report.trouble}" for name, report in reports.items() if report.trouble]
    if unexpected:
        problems.append(f"{len(unexpected)} tests neither pass nor are in not_passing.txt")
    if not enough:
        problems.append(f"fewer than {REQUIRED:.0%} of MPICH's passes")
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
