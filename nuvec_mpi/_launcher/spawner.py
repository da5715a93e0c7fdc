"""The launcher of a job that a rank spawns. Its standard input is a socket to that rank.

The rank sends "start" with the programs, and "failed" if it fails. It hears of programs that
are "refused" and of ranks that have "exited". When it is gone, the job is killed.
"""

from __future__ import annotations

import os
import signal
from typing import NoReturn

from .._bootstrap.supervisor import LauncherMessage, decode
from .job import Job
from .job.host import Host
from .loop import CHUNK, MessageChannel
from .plan import JobPlan, Program


class SpawnedJob(Job):
    """A job that answers to a rank of another."""

    def __init__(self, plan: JobPlan, connection: int) -> None:
        super().__init__(plan, own_process=True, on_failure=self._report)
        self._parent_has_left = False
        self._parent = MessageChannel(
            self.loop, connection, connection, self._on_parent_failure, self._on_parent_gone
        )

    def _report(self, text: str) -> None:
        self.output.say(f"in a spawned job: {text}")

    def _on_parent_failure(self, message: LauncherMessage) -> None:
        # Its failure has been reported, and what our ranks make of it is no news.
        self._verdict.interrupted_by = self._verdict.interrupted_by or signal.SIGTERM
        self._parent_has_left = True
        if not message["by_choice"] or self._verdict.has_missed:
            self._start_grace()

    def _must_end(self) -> bool:
        return super()._must_end() or (self._parent_has_left and self._verdict.has_missed)

    def _on_parent_gone(self) -> None:
        self._kill()
        self._abandon_output_after(0.5)

    def _hear(self, host: Host, message: LauncherMessage) -> None:
        if message["event"] != "refused":
            super()._hear(host, message)
        elif not self._ending:
            self._parent.send(message)
            self._fail("", message["code"])

    def _broadcast(self, message: LauncherMessage) -> None:
        super()._broadcast(message)
        if message["event"] == "exited":
            self._parent.send(message)


def main() -> NoReturn:
    """Run the job that the rank describes, and exit with its code."""
    pending = bytearray()
    while not (orders := decode(pending)):
        if not (data := os.read(0, CHUNK)):
            os._exit(1)
        pending += data
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass  # the rank had closed its standard output
    os.close(fd)
    plan = JobPlan(Program(*program) for program in orders[0]["programs"])
    plan.exported = orders[0]["exported"]
    plan.keep_going = orders[0]["keep_going"]
    os._exit(SpawnedJob(plan, 0).run())
