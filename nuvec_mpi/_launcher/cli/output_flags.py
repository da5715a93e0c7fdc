"""The flags that label the ranks' output or send it to files, as Hydra and Open MPI spell them."""

from __future__ import annotations

import os
from collections.abc import Callable

from ..plan import JobPlan, LaunchError

#: What Hydra's patterns fill in, and the plan's fields for that.
_HYDRA_FIELDS = {"r": "{rank}", "h": "{host}", "p": "{host_number}", "t": "{seconds}", "g": "0"}
_DIRECTIVES = "tag, rank, timestamp, merge-stderr-to-stdout, file=NAME and dir=NAME"


class OutputFlags:
    """Reads them into a plan. `value` returns the next word of the command line."""

    def __init__(self, plan: JobPlan, value: Callable[[], str]) -> None:
        self._plan = plan
        self._value = value
        self._marks: set[str] = set()
        self._pattern = ""

    def spellings(self) -> dict[str, Callable[[], object]]:
        """Return what reads each flag, by its names."""
        value = self._value
        return {
            "l prepend-rank": lambda: self._read_prefix("[%r] "),
            "prepend-pattern": lambda: self._read_prefix(value()),
            "outfile-pattern outfile": lambda: self._read_file_pattern(1),
            "errfile-pattern errfile": lambda: self._read_file_pattern(2),
            "output": lambda: self._read_directives(value()),
            "tag-output": lambda: self._read_directive("tag"),
            "timestamp-output": lambda: self._read_directive("timestamp"),
            "merge-stderr-to-stdout": lambda: self._read_directive("merge"),
            "output-filename": lambda: self._read_directive(f"file={value()}"),
            "output-directory": lambda: self._read_directive(f"dir={value()}"),
        }

    def _read_prefix(self, pattern: str) -> None:
        self._pattern = _from_hydra(pattern)
        self._set_label()

    def _set_label(self) -> None:
        marks = self._marks
        label = "[{time}]" * ("timestamp" in marks)
        if "tag" in marks or "rank" in marks:
            label += "[1,{rank}]<{stream}>: " if "tag" in marks else "[{rank}]<{stream}>: "
        else:
            label += self._pattern or "<{stream}>: " * bool(marks)
        self._plan.label = label

    def _read_file_pattern(self, stream: int) -> None:
        if not (pattern := self._value()):
            raise LaunchError("the name of an output file can't be empty")
        self._plan.output_files[stream] = _from_hydra(pattern)
        self._plan.open_mpi_files = []

    def _read_directives(self, text: str) -> None:
        for directive in text.split(","):
            self._read_directive(directive)

    def _read_directive(self, directive: str) -> None:
        text, *qualifiers = directive.split(":")
        name, _, path = text.partition("=")
        name, qualifiers = name.lower(), [each.lower() for each in qualifiers]
        if unknown := [q for q in qualifiers if q not in ("copy", "nocopy", "nojobid", "raw")]:
            raise LaunchError(f"in {directive!r}, {unknown[0]!r} is not copy, nocopy or nojobid")
        if name in ("tag", "rank", "timestamp"):
            self._marks.add(name)
            self._set_label()
        elif name in ("merge", "merge-stderr-to-stdout"):
            self._plan.merge_stderr = True
        elif name in ("file", "dir", "directory") and path:
            job = [f"nuvec-mpirun-{os.uname().nodename}-{os.getpid()}@1"]
            start = [_literal(path), *([] if "nojobid" in qualifiers else job)]
            flag = "--output-filename" if name == "file" else "--output-directory"
            self._plan.open_mpi_files = [flag, directive.partition("=")[2]]
            self._plan.copy_output = "copy" in qualifiers
            self._plan.output_files = {
                stream: ".".join([*start, "{rank}", ending])
                if name == "file"
                else os.path.join(*start, "rank.{rank}", f"std{ending}")
                for stream, ending in ((1, "out"), (2, "err"))
            }
        else:
            raise LaunchError(f"--output knows {_DIRECTIVES}, not {directive!r}")


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _from_hydra(pattern: str) -> str:
    def fill(text: str) -> str:
        for letter, field in _HYDRA_FIELDS.items():
            text = text.replace(f"%{letter}", field)
        return text

    return "%".join(map(fill, _literal(pattern).split("%%")))


def _to_hydra(text: str, stream: str = "output") -> str:
    fields = {"rank": "%r", "host": "%h", "host_number": "%p", "seconds": "%t", "time": "%t"}
    return text.replace("%", "%%").format(**fields, stream=stream)


def for_hydra(plan: JobPlan) -> list[str]:
    """Return the plan's output flags for Hydra."""
    if plan.copy_output or (plan.merge_stderr and 1 not in plan.output_files):
        raise LaunchError("Hydra can't copy or merge output; use tee or 2>&1")
    words = ["-prepend-pattern", _to_hydra(plan.label)] if plan.label else []
    for stream, flag in ((1, "-outfile-pattern"), (2, "-errfile-pattern")):
        if pattern := plan.output_files.get(1 if plan.merge_stderr else stream):
            words += [flag, _to_hydra(pattern)]
    return words


def for_open_mpi(plan: JobPlan) -> list[str]:
    """Return the plan's output flags for Open MPI."""
    timed = "{time}" in plan.label or "{seconds}" in plan.label
    words = ["--tag-output"] * bool("{rank}" in plan.label or (plan.label and not timed))
    words += ["--timestamp-output"] * timed + ["--merge-stderr-to-stdout"] * plan.merge_stderr
    if plan.output_files:
        if not plan.open_mpi_files:
            raise LaunchError("Open MPI names output files by itself; use --output-filename")
        words += plan.open_mpi_files
    return words
