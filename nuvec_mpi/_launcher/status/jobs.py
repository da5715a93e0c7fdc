"""Finding this user's jobs on this host, and asking their ranks what they are doing."""

from __future__ import annotations

import os
import shlex
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

from ..._base.deadline import Deadline
from ..._base.proc import fields_of
from ..._status.record import AGENT, ASK_OWN, ASK_WHOLE
from ..._status.records import Asking, Found, records_of
from ..._status.state import State
from ..plan import LaunchError

#: Seconds without any new answer after which the rest are silent: from each rank, and from the
#: one that asks the others.
_OWN_TIME, _WHOLE_TIME = 1.0, 5.0
_POLL = 0.01
#: Where the time of a process's start is among `fields_of`.
_STARTED = 19


class RunningJob:
    """A job that has ranks on this host."""

    def __init__(self, first: Found) -> None:
        self.id: str = first.identity["job"]
        self.size: int = first.identity["size"]
        self.hosts: list[str] = first.identity["hosts"]
        self.host_count: int = first.identity["host_count"]
        self.seconds: float = max(time.time() - first.identity["began"], 0)
        self.command = shlex.join(_words(first.pid, "cmdline"))
        self.local: dict[int, Found] = {}
        #: By rank, once they have been asked.
        self.states: dict[int, State] = {}

    def goes_by(self, name: str) -> bool:
        """Return whether `name` is the job's in Slurm, or the pid of a rank or of its launcher."""
        for record in self.local.values():
            if f"SLURM_JOB_ID={name}" in _words(record.pid, "environ"):
                return True
            pid = record.pid
            while pid > 1:
                if str(pid) == name:
                    return True
                pid = int(next(iter(fields_of(pid)[1:]), 0))
        return False


def _words(pid: int, file: str) -> list[str]:
    with suppress(OSError), open(f"/proc/{pid}/{file}", "rb") as opened:
        return os.fsdecode(opened.read()).removesuffix("\0").split("\0")
    return []


def find(name: str | None) -> list[RunningJob]:
    """Return the jobs that go by a name, or all of them, from the oldest on."""
    if sys.platform != "linux" or not os.path.isdir("/proc/self/fd"):
        raise LaunchError(
            "--status finds jobs through Linux's /proc, which this system lacks. "
            "Ctrl-\\ in the terminal of nuvec-mpirun prints where its ranks are",
            1,
        )
    records = [
        each for pid in os.listdir("/proc") if pid.isdecimal() for each in records_of(int(pid))
    ]
    records = [each for each in records if each.identity["rank"] != AGENT]
    # A rank comes before a child that C code has forked, which shares its record.
    records.sort(key=lambda each: [*map(int, fields_of(each.pid)[_STARTED:][:1]), each.pid])
    by_id: dict[str, RunningJob] = {}
    for record in records:
        if (job := by_id.get(record.identity["job"])) is None:
            job = by_id[record.identity["job"]] = RunningJob(record)
        job.local.setdefault(record.identity["rank"], record)
    jobs = list(by_id.values())
    if name is None:
        return jobs
    named = [job for job in jobs if job.goes_by(name)]
    if named := named or [job for job in jobs if job.id.startswith(name.lower())]:
        return named
    known = f"there are {', '.join(job.id[:8] for job in jobs)}" if jobs else "there is none at all"
    raise LaunchError(f"no job {name!r} of this user has a rank on this host; {known}", 1)


def ask(jobs: list[RunningJob]) -> None:
    """Fill in the state of every rank."""
    own = _ask([each for job in jobs for each in job.local.values()], ASK_OWN, _OWN_TIME)
    for job in jobs:
        for rank, record in sorted(job.local.items()):
            with suppress(OSError):  # it has just ended
                job.states[rank] = own.state_of(record)

    def agent_of(job: RunningJob) -> list[Found]:
        pids = {record.identity["agent"] for record in job.local.values()} - {0}
        return [each for pid in pids for each in records_of(pid) if each.identity["rank"] == AGENT]

    def able_ranks(job: RunningJob) -> list[Found]:
        able = [rank for rank in job.local.keys() & job.states if job.local[rank] in own.answers]
        return [job.local[n] for n in sorted(able, key=lambda n: job.states[n].doing == "ended")]

    # The agent comes first, since it needs no rank's help and adds nothing to the job's traffic.
    for speakers_of in (agent_of, able_ranks):
        unfinished = (job for job in jobs if len(job.states) < job.size)
        speakers = {each: job for job in unfinished for each in speakers_of(job)[:1]}
        for speaker, states in _ask(speakers, ASK_WHOLE, _WHOLE_TIME).answers.items():
            speakers[speaker].states = states | speakers[speaker].states
    for job in jobs:
        missing = State("unknown") if job.host_count > 1 else State("ended", detail="has ended")
        job.states = {rank: job.states.get(rank, missing) for rank in range(job.size)}


def _ask(records: Iterable[Found], question: bytes, seconds: float) -> Asking:
    asking, deadline = Asking(records, question), Deadline(seconds)
    while asking.awaited and not deadline.expired():
        time.sleep(_POLL)
        if asking.poll():
            deadline = Deadline(seconds)
    return asking
