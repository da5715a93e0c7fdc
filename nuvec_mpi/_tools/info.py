"""`python -m nuvec_mpi --info`: what this process would do and why. It joins no job."""

from __future__ import annotations

import platform
import sys
from importlib import metadata

from .._base.errors import SettingError
from .._base.settings import COLLECTIVE_TIMEOUT, Settings
from .._base.version import VERSION
from .._base.wording import table
from .._compat.delegation import library
from .._core.choice import choose
from .._runtime.info import describe
from .._runtime.placement import discover


def print_info() -> int:
    """Print the report, and return 1 if a job would not start."""
    try:
        transport, code = _transport(Settings()), 0
    except SettingError as error:
        transport, code = [("transport", f"none; the job would not start: {error}")], 1
    try:
        choice = choose()
        core = f"{choice.name} ({choice.reason})" if choice.reason else choice.name
    except SettingError as error:
        core, code = f"none; the job would not start: {error}", 1
    rows = [
        ("python", f"{platform.python_version()} ({sys.executable})"),
        ("core", core),
        *describe(),
        *transport,
        ("mpi4py", _mpi4py()),
        ("MPI library", _library()),
    ]
    # One write, so that the reports of several ranks don't mix.
    sys.stdout.write(f"nuvec-mpi {VERSION}\n{table(rows)}\n")
    return code


def _transport(settings: Settings) -> list[tuple[str, str]]:
    placement = library.own_placement() if settings.transport == "mpi" else discover()
    if settings.transport == "star":
        choice = "star, nuvec-mpi's own (the default; NUVEC_MPI_TRANSPORT=mpi uses a real MPI)"
    elif settings.transport == "mpi":
        library.checked(placement)
        choice = "mpi (NUVEC_MPI_TRANSPORT=mpi; the library chooses its own addresses and lanes)"
    elif objection := library.objection(placement):
        choice = f"star, nuvec-mpi's own (NUVEC_MPI_TRANSPORT=auto, and {objection})"
    else:
        choice = (
            "mpi (NUVEC_MPI_TRANSPORT=auto, and the library belongs to the launcher; "
            "every other rank must find the same)"
        )
    if settings.timeout is None:
        waits = f"{COLLECTIVE_TIMEOUT:g} s for a collective, none for point-to-point"
    else:
        waits = f"{settings.timeout:g} s for any wait"
    return [
        ("transport", choice),
        ("deadlines", f"{waits}; {settings.connect_timeout:g} s to assemble the world"),
    ]


def _library() -> str:
    try:
        return library.name_of(library.load())
    except library.NoLibraryError as error:
        return f"none: {error}"


def _mpi4py() -> str:
    try:
        return metadata.version("mpi4py")
    except metadata.PackageNotFoundError:
        return "not installed"
