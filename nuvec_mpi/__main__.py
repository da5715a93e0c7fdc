"""`python -m nuvec_mpi`: run a program with `mpi4py.MPI` as ours, under any launcher."""

from __future__ import annotations

import builtins
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import NoReturn

from ._base.version import VERSION
from ._compat.alias import install

_USAGE = """\
usage: python -m nuvec_mpi (FILE | -m MODULE | -c COMMAND | -) [ARG ...]
       python -m nuvec_mpi (--info | --version | --help)

Run a program as python would, with `from mpi4py import MPI` giving nuvec-mpi.

  --info   print what a rank started like this would do, and why"""


def _refuse(problem: str) -> NoReturn:
    print(f"nuvec_mpi: {problem}\n{_USAGE}", file=sys.stderr)
    sys.exit(2)


def _run_source(source: str | bytes, filename: str, **names: object) -> None:
    # Unlike runpy's, this module stays `__main__` for threads and exit handlers that pickle.
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(names, __builtins__=builtins)
    exec(compile(source, filename, "exec", dont_inherit=True), vars(module))


def _search_first(folder: str) -> None:
    """Put `folder` where `python -m` has put the working directory."""
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = folder


def _run_path(path: str) -> None:
    if os.path.isdir(path) or path.endswith((".zip", ".pyz", ".pyc")):
        runpy.run_path(path, run_name="__main__")
        return
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        _refuse(f"can't open {path!r}: {error.strerror}")
    _search_first(os.path.dirname(os.path.realpath(path)))
    path = os.path.abspath(path)
    _run_source(source, path, __file__=path, __loader__=SourceFileLoader("__main__", path))


def _run_module(name: str) -> None:
    from importlib.util import find_spec  # here, to keep start-up short

    top = name.partition(".")[0]
    if not top or (top not in sys.modules and find_spec(top) is None):
        sys.exit(f"nuvec_mpi: No module named {name}")
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _run(first: str, rest: list[str]) -> None:
    if first[:2] in ("-m", "-c") and first[2:]:
        first, rest = first[:2], [first[2:], *rest]
    if first in ("-m", "-c"):
        if not rest:
            _refuse(f"{first} needs an argument")
        target, *rest = rest
    elif first.startswith("-") and first != "-":
        _refuse(f"unknown option {first}")
    install()
    sys.argv[:] = [first, *rest]
    if first == "-m":
        _run_module(target)
    elif first == "-c":
        _search_first("")
        _run_source(target, "<string>")
    elif first == "-":
        _search_first("")
        _run_source(sys.stdin.buffer.read(), "<stdin>")
    else:
        _run_path(first)


def main(arguments: list[str]) -> None:
    """Do what the command line asks."""
    if not arguments:
        _refuse("no program to run")
    first, *rest = arguments
    if first in ("-h", "--help"):
        print(_USAGE)
    elif first in ("-V", "--version"):
        print("nuvec-mpi", VERSION)
    elif first == "--info":
        from ._tools.info import print_info  # here, to keep start-up short

        sys.exit(print_info())
    else:
        _run(first, rest)


if __name__ == "__main__":
    main(sys.argv[1:])
