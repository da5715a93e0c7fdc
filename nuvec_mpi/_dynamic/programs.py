"""The arguments of `Spawn` and `Spawn_multiple`, checked and put as the launcher takes them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from .._base.arguments import integer
from .._base.constants import ERR_ARG, ERR_INFO_VALUE
from .._base.errors import MPIError
from .._base.startup import NamedTuple

#: More ranks than this is taken for a slip of the hand.
_MOST_RANKS = 1 << 16


class Program(NamedTuple):
    """One command, and the ranks that run it."""

    command: list[str]
    ranks: int
    env: dict[str, str]
    directory: str | None
    hosts: list[tuple[str, int]]


#: The programs, and whether the others go on when one of their ranks fails.
Order = tuple[list[Program], bool]


def listed(values: Any, what: str, count: int | None = None) -> list[Any]:
    """Return an argument that must be a sequence, of `count` items if that is given."""
    if isinstance(values, str | bytes | os.PathLike):
        raise ValueError(f"{what} must be a sequence, not a single {type(values).__name__}")
    values = list(values)
    if count not in (None, len(values)):
        raise ValueError(f"{what} must have an item for each command: {count}, not {len(values)}")
    return list(values)


def _word(value: Any) -> str:
    word = os.fsdecode(value)
    if "\0" in word:
        raise ValueError(f"{word!r} holds a null character")
    return word


def _variables(hints: dict[str, str]) -> dict[str, str]:
    env = {}
    for line in filter(None, hints.get("env", "").split("\n")):
        name, equals, value = line.partition("=")
        if not (name and equals):
            raise MPIError(ERR_INFO_VALUE, "each line of the info's env must be NAME=VALUE")
        env[name] = value
    if "path" in hints:
        inherited = env.get("PATH", os.environ.get("PATH", os.defpath))
        folders = map(os.path.abspath, hints["path"].split(os.pathsep))
        env["PATH"] = os.pathsep.join([*folders, inherited])
    return env


def _hosts(hints: dict[str, str]) -> list[tuple[str, int]]:
    names = [name.strip() for name in hints.get("host", "").split(",") if name.strip()]
    if any(name.startswith("-") for name in names):
        raise MPIError(ERR_INFO_VALUE, f"the info's host is {hints['host']!r}; expected names")
    if set(names) <= {"localhost", os.uname().nodename}:
        return []
    return [(name, 1) for name in names]


def _program(command: Any, args: Any, ranks: int, hints: dict[str, str]) -> Program:
    if not 0 < integer(ranks) <= _MOST_RANKS:
        raise MPIError(ERR_ARG, f"maxprocs is {ranks}; it must be from 1 to {_MOST_RANKS}")
    if isinstance(args, str | bytes):
        args = [args]
    words = [_word(word) for word in (command, *(() if args is None else args))]
    return Program(words, integer(ranks), _variables(hints), hints.get("wdir"), _hosts(hints))


def describe(
    commands: Sequence[Any],
    args: Sequence[Sequence[str] | None] | None,
    maxprocs: Sequence[int] | int | None,
    info: Sequence[dict[str, str]] | dict[str, str],
) -> Order:
    """Return what to start. One value of `maxprocs` or `info` stands for all the commands."""
    commands = listed(commands, "command")
    count = len(commands)
    if not count:
        raise ValueError("there is no command to spawn")
    if maxprocs is None or (hasattr(maxprocs, "__index__") and not hasattr(maxprocs, "__len__")):
        maxprocs = [1 if maxprocs is None else maxprocs] * count
    hints = listed([info] * count if isinstance(info, dict) else info, "info", count)
    shared = args is None or isinstance(args, str | bytes)
    arguments = listed([args] * count if shared else args, "args", count)
    programs = map(_program, commands, arguments, listed(maxprocs, "maxprocs", count), hints)
    return list(programs), any(each.get("keep_going") == "true" for each in hints)
