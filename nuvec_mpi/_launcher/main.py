"""The `nuvec-mpirun` command."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from .._base.errors import SettingError
from .._base.settings import Settings
from .._base.startup import collector_paused
from .._base.version import VERSION

with collector_paused():
    from .cli.options import HELP, Options, say
    from .job import Job
    from .plan import LaunchError


def main() -> NoReturn:
    """Run the job that the command line describes, and exit with its code."""
    _exit_after(lambda: _run(sys.argv[1:]))


def main_by_another_name() -> NoReturn:
    """Be `mpiexec` or `mpirun`. The first argument is the script of that name, from `bin/`."""

    def run() -> int:
        from .cli.names import give_way  # here, to keep start-up short

        give_way(sys.argv[1], sys.argv[2:])
        return _run(sys.argv[2:])

    _exit_after(run)


def _exit_after(run: Callable[[], int]) -> NoReturn:
    # If a standard descriptor is closed, one of our own must not take its number.
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    try:
        code = run()
    except (LaunchError, SettingError) as error:
        say(str(error))
        code = error.code if isinstance(error, LaunchError) else 2
    os._exit(code)  # nothing is buffered, and taking the interpreter apart only costs time


def _run(words: Sequence[str]) -> int:
    options = Options(words)
    if options.request == "status":
        from .status.command import print_status  # here, to keep start-up short

        print_status(options.status_of, options.json)
        return 0
    if options.request:
        os.write(1, os.fsencode(_answer(options.request)))
        return 0
    plan = options.plan
    if options.transport:
        plan.exported["NUVEC_MPI_TRANSPORT"] = options.transport
    transport = Settings(plan.environ | plan.exported).transport
    if transport != "star":
        from .cli.real_mpiexec import hand_over  # here, to keep start-up short

        hand_over(options, insist=transport == "mpi")
        plan.exported["NUVEC_MPI_TRANSPORT"] = "star"
    options.warn("star")
    return Job(plan, stdin=0, own_process=True).run()


def _answer(request: str) -> str:
    if request in ("help", "version"):
        return HELP if request == "help" else f"nuvec-mpirun (nuvec-mpi) {VERSION}\n"
    from .cli import names  # here, to keep start-up short

    return names.install() if request == "install-names" else names.remove()
