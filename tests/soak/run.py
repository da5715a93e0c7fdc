"""Kills or stops a random rank at a random moment, in many jobs, and counts what goes wrong.

A hang is a survivor with no error in time. Blame is wrong unless every survivor's error is
of the right kind and names the victim alone. A leftover is a process, or a file in /dev/shm
or in the job's temporary folder, that is there after the job. Needs Linux.
"""

import argparse
import contextlib
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "jobs"))

from harness import start_job, wait_until

RANK = Path(__file__).with_name("rank.py")
#: Seconds for one wait and for start-up, in jobs where a rank is stopped or never arrives.
TIMEOUT, CONNECT_TIMEOUT = 1.5, 4
HANG = 15


def pid_of(job, rank):
    for pid in job.processes():
        with contextlib.suppress(OSError):
            if f"NUVEC_MPI_RANK={rank}" in Path(f"/proc/{pid}/environ").read_text().split("\0"):
                return pid
    return None


def one_job(seed):
    """Return what went wrong, if anything, and a description of the job."""
    rng = random.Random(seed)
    size, lanes = rng.randint(2, 5), rng.choice(["shm,direct", "direct", "none"])
    victim, number = rng.randrange(size), rng.choice([signal.SIGKILL, signal.SIGSTOP])
    starting = rng.random() < 0.1
    with tempfile.TemporaryDirectory() as folder:
        env = {"NUVEC_MPI_LANES": lanes, "TMPDIR": folder}
        env["NUVEC_MPI_CONNECT_TIMEOUT"] = str(CONNECT_TIMEOUT if starting else 60)
        env["NUVEC_MPI_TIMEOUT"] = str(TIMEOUT if number == signal.SIGSTOP else 60)
        with start_job(RANK, size, seed, flags=["--keep-going"], env=env) as job:
            assert wait_until(lambda: pid_of(job, victim), 60), job.err
            pid = pid_of(job, victim)
            if not starting:
                wait_until(lambda: job.out.count("ready") == size, 60)
            time.sleep(rng.random() * 0.15)
            os.kill(pid, number)

            def all_know():
                enough = 1 if starting else size - 1  # the launcher ends a job that cannot start
                return job.out.count("caught") >= enough or job.process.poll() is not None

            problems = [] if wait_until(all_know, HANG) else ["hangs"]
            if number == signal.SIGSTOP and pid in job.processes():
                os.kill(pid, signal.SIGKILL)
            if not wait_until(lambda: job.process.poll() is not None, HANG):
                problems = ["hangs"]
            elif not wait_until(lambda: not job.processes(), 3) or os.listdir(folder):
                problems.append("leftovers")
    caught = [line.split()[1:] for line in job.out.splitlines() if line.startswith("caught")]
    kinds = {"RankFailedError"}
    if number == signal.SIGSTOP or starting:
        kinds.add("RankTimeoutError")
    right = all(kind in kinds and blamed == [str(victim)] for kind, *blamed in caught)
    told = len(caught) == size - 1 or starting
    if not (right and told and job.process.returncode and f"rank {victim}" in job.err):
        problems.append("wrong blame")
    what = f"seed {seed}: {number.name} to rank {victim} of {size}, lanes {lanes}"
    return problems, f"{what}\n{job.out}{job.err}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="how many jobs")
    parser.add_argument("--seed", type=int, default=0, help="the first job's; it counts up")
    parser.add_argument("--parallel", type=int, default=1, help="jobs at a time")
    options = parser.parse_args()
    counts, before = Counter(), set(os.listdir("/dev/shm"))
    with ThreadPoolExecutor(options.parallel) as pool:
        for problems, story in pool.map(one_job, range(options.seed, options.seed + options.count)):
            counts.update(problems)
            if problems:
                print(f"{' and '.join(problems)}, {story}", flush=True)
    counts["leftovers"] += len(set(os.listdir("/dev/shm")) - before)
    totals = ", ".join(f"{name} {counts[name]}" for name in ("hangs", "wrong blame", "leftovers"))
    print(f"{options.count} jobs from seed {options.seed}: {totals}")
    return int(any(counts.values()))


if __name__ == "__main__":
    sys.exit(main())
