"""Keeping a rank whose Python lacks nuvec-mpi from being a world of one in silence."""

from __future__ import annotations

import os
import sys
from functools import cache
from itertools import takewhile

from ..plan import LaunchError
from ..processes import locate

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
#: Exits with this code in a Python that has mpi4py and lacks us.
_LACKING = 3
_PROBE = f"""\
from importlib.util import find_spec
raise SystemExit({_LACKING} if find_spec("mpi4py") and not find_spec("nuvec_mpi") else 0)
"""
_PROBE_TIMEOUT = 20.0


def guard(command: list[str], env: dict[str, str]) -> None:
    """Have any Python that `command` starts run `startup/sitecustomize.py`, or refuse it now."""
    program = os.path.abspath(locate(command[0], env.get("PATH", os.defpath)))
    if os.path.basename(program).startswith("python"):
        if env.get("NUVEC_MPI_ALIAS") == "1" and _is_ours(program):
            return
        if _ignores_path(command[1:]) and env["NUVEC_MPI_SIZE"] != "1" and _lacks_us(program):
            from .startup.sitecustomize import refusal  # here, to keep start-up short

            raise LaunchError(refusal(program).removeprefix("nuvec-mpirun: "), 1)
    others = env.get("PYTHONPATH", "").split(os.pathsep) if env.get("PYTHONPATH") else []
    env["PYTHONPATH"] = os.pathsep.join([_STARTUP, *(each for each in others if each != _STARTUP)])


def _ignores_path(arguments: list[str]) -> bool:
    """Return whether Python's own options, as in "-W error -uI", make it ignore PYTHONPATH."""
    words = iter(arguments)
    for word in takewhile(lambda word: word.startswith("-") and word not in ("-", "--"), words):
        letters = "".join(takewhile(lambda letter: letter not in "-cmWX", word[1:]))
        rest = word[1 + len(letters) :]  # an option that takes a value, and perhaps the value
        if "I" in letters or "E" in letters:
            return True
        if rest.startswith(("c", "m")):
            break
        if rest in ("W", "X", "-check-hash-based-pycs"):
            next(words, None)
    return False


@cache
def _is_ours(python: str) -> bool:
    """Return whether that is this very Python, with the start-up hook of the alias."""
    sites = [folder for folder in sys.path if folder.endswith("-packages")]
    # The Pythons of all virtual environments can be links to one file, so the folder counts.
    return (
        os.path.dirname(python) == os.path.dirname(sys.executable)
        and os.path.realpath(python) == os.path.realpath(sys.executable)
        and any(os.path.exists(f"{folder}/nuvec_mpi_alias.pth") for folder in sites)
    )


@cache
def _lacks_us(python: str) -> bool:
    import subprocess  # here, to keep start-up short

    try:
        command = [python, "-I", "-c", _PROBE]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == _LACKING
