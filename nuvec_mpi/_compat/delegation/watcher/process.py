"""What the kernel says of a rank's process."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

from ...._base.proc import fields_of

#: These come from a launcher or a person who ends the job, which is no rank's fault.
_ORDERS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_EXIT_STATUS = 49


def is_stopped(pid: int) -> bool:
    """Return whether a signal or a debugger has stopped a process."""
    return fields_of(pid)[:1] in (["T"], ["t"])


def how_it_ended(pid: int) -> str | None:
    """Return the rest of a sentence about a process that has just ended, or None if it was told to.

    The cause can be read only until its parent has.
    """
    status = int((fields_of(pid)[_EXIT_STATUS:] or ["0"])[0])
    if not status:
        return "ended without finalizing: it was killed, or it crashed"
    if (code := os.waitstatus_to_exitcode(status)) >= 0:
        return f"exited with code {code}, without finalizing"
    with suppress(ValueError):
        return None if -code in _ORDERS else f"was killed by {signal.Signals(-code).name}"
    return f"was killed by signal {-code}"


def processor_times(pid: int) -> dict[int, float]:
    """Return the seconds for which each thread of a process has run."""
    try:
        tids = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return {}
    times = {int(tid): fields_of(pid, f"task/{tid}/schedstat") for tid in tids}
    return {tid: int(fields[0]) / 1e9 for tid, fields in times.items() if fields}
