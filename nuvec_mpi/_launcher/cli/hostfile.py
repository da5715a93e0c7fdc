"""Host lists and hostfiles, in Hydra's syntax (`host:2`) and Open MPI's (`host slots=2`)."""

from __future__ import annotations

import re

from ..._base.startup import NamedTuple
from ..plan import LaunchError, parse_count
from . import textfile

_HOST = re.compile(
    r"""(?P<user>\w[\w.-]*@)?
        (?: (?P<name>\w[\w.-]*) | \[(?P<bracketed>[0-9a-f:.]+(%[\w.-]+)?)\] )
        (?: :(?P<slots>[^:]*) )?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_BARE_IPV6 = re.compile(r"(?=.*::|(.*:){7})[0-9a-f:.]+(%[\w.-]+)?", re.IGNORECASE | re.ASCII)
_SLOTS = ("slots", "cpu", "count")
_LIMITS = ("max_slots", "slots_max", "max_cpu", "max_count")
_USERS = ("user", "username")
_TUNING = ("binding", "ifhn", "sockets", "cores", "boards")


class Entry(NamedTuple):
    """One host as it was written. None stands for what was left out."""

    name: str
    slots: int | None = None
    limit: int | None = None
    #: The names of its settings that we don't act on.
    ignored: tuple[str, ...] = ()


def parse_host(text: str) -> Entry:
    """Read `host`, `host:2`, `user@host`, `::1` or `[::1]:2`."""
    if _BARE_IPV6.fullmatch(text):
        return Entry(text)
    match = _HOST.fullmatch(text)
    if match is None:
        raise LaunchError(f"{text!r} is not a host, or a host and its slots such as node1:4")
    name = (match["user"] or "") + (match["name"] or match["bracketed"])
    if match["slots"] is None:
        return Entry(name)
    return Entry(name, parse_count(match["slots"], f"the slots of {name}"))


def parse_list(text: str) -> list[Entry]:
    """Read the `a,b:2` of a command line."""
    entries = [parse_host(word.strip()) for word in text.split(",") if word.strip()]
    if not entries:
        raise LaunchError(f"the host list {text!r} names no host")
    return entries


def read(path: str) -> list[Entry]:
    """Read the hostfile at `path`."""
    return parse(textfile.read(path, "hostfile"), path)


def parse(data: bytes, path: str) -> list[Entry]:
    """Read a hostfile's bytes. `path` is for the reports."""
    entries = []
    for number, line in textfile.numbered_lines(data):
        if content := line.partition("#")[0].strip():
            try:
                entries.append(_parse_line(content))
            except LaunchError as error:
                raise LaunchError(f"hostfile {path}, line {number}: {error}") from None
    if not entries:
        raise LaunchError(f"the hostfile {path} names no host")
    return entries


def _parse_line(line: str) -> Entry:
    host, *words = re.sub(r" ?(=|(?<!:):(?= ?\d+( |$))) ?", r"\1", " ".join(line.split())).split()
    name, slots, limit, ignored = parse_host(host)
    for word in words:
        key, equals, value = word.partition("=")
        key = key.lower().replace("-", "_")
        if not equals or key not in (*_SLOTS, *_LIMITS, *_USERS, *_TUNING):
            raise LaunchError(f"can't read {word!r}; write `{name} slots=4` or `{name}:4`")
        if key in _SLOTS:
            if slots is not None:
                raise LaunchError(f"the slots of {name} are given twice")
            slots = parse_count(value, key)
        elif key in _LIMITS:
            limit = parse_count(value, key)
        elif key in _USERS:
            name = parse_host(f"{value}@{f'[{name}]' if ':' in name else name}").name
        else:
            ignored += (key,)
    if slots and limit and slots > limit:
        raise LaunchError(f"{name} has {slots} slots, over max_slots={limit}")
    return Entry(name, slots or limit, limit, ignored)
