"""A traced rank's first talk with the launcher, for the time and for a pipe."""

from __future__ import annotations

import fcntl
import os
import select
import tempfile
from contextlib import suppress
from time import monotonic_ns

from .._base.deadline import Deadline
from .._bootstrap import supervisor

_ROUND_TRIPS = 8
#: Seconds for the launcher to answer. Without it, the rank runs untraced.
_ANSWER_TIMEOUT = 30.0
_PIPE_BYTES = 1 << 20


def _ask(
    connection: supervisor.Supervisor, question: supervisor.LauncherMessage
) -> supervisor.LauncherMessage:
    connection.send(question)
    poller, deadline = select.poll(), Deadline(_ANSWER_TIMEOUT)
    poller.register(connection, select.POLLIN)
    while not (answers := connection.receive()):
        if answers is None or deadline.expired():
            raise ConnectionError("the launcher does not answer")
        poller.poll(1000 * deadline.nap())
    return answers[0]


def clock_offset(connection: supervisor.Supervisor) -> int:
    """Return what to add to our clock to get the launcher's, going by the quickest round trip."""
    trips = []
    for _ in range(_ROUND_TRIPS):
        asked = monotonic_ns()
        answer = _ask(connection, {"event": "clock"})
        if answer["shared"]:
            return 0
        answered = monotonic_ns()
        trips.append((answered - asked, answer["now"] - (asked + answered) // 2))
    return int(min(trips)[1])


def open_pipe(connection: supervisor.Supervisor) -> int:
    """Return a pipe to this host's agent, which removes its name."""
    path = os.path.join(tempfile.gettempdir(), f"nuvec-mpi-trace-{os.urandom(8).hex()}")
    os.mkfifo(path, 0o600)
    # Until the agent has its end open, we need a reader in order to open ours.
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        pipe = os.open(path, os.O_WRONLY)
        with suppress(OSError, AttributeError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        _ask(connection, {"event": "pipe", "path": path})
    finally:
        os.close(reader)
        with suppress(FileNotFoundError):
            os.unlink(path)
    return pipe
