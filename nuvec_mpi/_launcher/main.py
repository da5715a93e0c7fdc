"""The `nuvec-mpirun` command."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from .._base.errors import SettingError
from .._base.settings import Settings
from .._base.startup import collector_paused
from .._base.version import VERSION

with collector_paused():
    from .cli.options import HELP, Options
    from .job import Job
    from .plan import LaunchError


def main() -> NoReturn:
    """Run the job that the command line describes, and exit with its code."""
    # If a standard descriptor is closed, one of our own must not take its number.
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    try:
        code = _run(sys.argv[1:])
    except (LaunchError, SettingError) as error:
        os.write(2, f"nuvec-mpirun: {error}\n".encode(errors="backslashreplace"))
        code = error.code if isinstance(error, LaunchError) else 2
    os._exit(code)  # nothing is buffered, and taking the interpreter apart only costs time


def _run(words: Sequence[str]) -> int:
    options = Options(words)
    if options.request:
        version = f"nuvec-mpirun (nuvec-mpi) {VERSION}\n"
        os.write(1, (HELP if options.request == "help" else version).encode())
        return 0
    plan = options.plan
    if options.transport:
        plan.exported["NUVEC_MPI_TRANSPORT"] = options.transport
    transport = Settings(plan.environ | plan.exported).transport
    if plan.trace is not None:
        if transport == "mpi":
            raise LaunchError("--trace works on the star only; add --transport star")
        plan.exported["NUVEC_MPI_TRANSPORT"] = "star"
    elif transport != "star":
        from .cli.real_mpiexec import hand_over  # here, to keep start-up short

        hand_over(options, insist=transport == "mpi")
        plan.exported["NUVEC_MPI_TRANSPORT"] = "star"
    return Job(plan, stdin=0, own_process=True).run()
