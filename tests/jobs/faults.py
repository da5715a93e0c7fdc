"""What the tests of faults share: ranks that say what they caught, and ways to run them."""

from __future__ import annotations

import json
import re
import tempfile
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

from harness import Result, load, run_job, run_plain

LANES = ["shm,direct", "direct", "none"]

_PRELUDE = load("rank_tools.py") + "import signal, sys, nuvec_mpi\n"
_IMPORT = re.compile(r"^from rank_tools import (\([^)]*\)|.*)", re.MULTILINE)


class Outcome(NamedTuple):
    """One `attempt` of one rank. `value` is the result, or the text of the error."""

    label: str
    rank: int
    kind: str | None
    ranks: list[int]
    value: Any
    began: float
    ended: float

    @property
    def seconds(self) -> float:
        return self.ended - self.began


def program(body: str) -> str:
    """Return a program that has `comm`, `rank`, `size` and all else in rank_tools.py.

    That file's text is put first, so that the program is one file and needs no search path.
    A body that is a file imports from it for the linter's sake, and the import is dropped.

    Ranks that must act in order say so with `reach`, `until` and `once_blocked`, which bypass
    MPI. A sleep orders nothing on a busy machine.
    """
    return _PRELUDE + _IMPORT.sub("", textwrap.dedent(body))


def line(source: str, mark: str) -> str:
    """Return how reports name the line that ends with the comment `# mark`."""
    lines = enumerate(source.splitlines(), 1)
    (number,) = [number for number, text in lines if text.endswith(f"# {mark}")]
    return f"program.py:{number}"


class Run:
    """A job that has ended."""

    def __init__(self, *results: Result) -> None:
        self.codes = [result.code for result in results]
        self.code = max(self.codes)
        self.out = "".join(result.out for result in results)
        self.err = "".join(result.err for result in results)
        rows = (text for text in self.out.splitlines() if text.startswith("outcome "))
        self.outcomes = [Outcome(*json.loads(text.partition(" ")[2])) for text in rows]

    def of(self, label: str, ranks: Iterable[int]) -> list[Outcome]:
        """Return the outcomes with this label, which exactly `ranks` must have reported."""
        found = sorted((each for each in self.outcomes if each.label == label), key=lambda e: e[1])
        assert [each.rank for each in found] == sorted(ranks), f"{label}\n{self.out}\n{self.err}"
        return found

    def raised(
        self,
        label: str,
        ranks: Iterable[int],
        kind: str,
        blamed: Iterable[int] | None = None,
        *phrases: str,
        within: float = 30,
    ) -> None:
        """Assert that each of `ranks` caught this error."""
        for each in self.of(label, ranks):
            said = f"{label} on rank {each.rank}: {each.kind} {each.ranks}\n{each.value}"
            assert each.kind == kind, said
            assert blamed is None or each.ranks == list(blamed), said
            assert all(phrase in each.value for phrase in phrases), f"{said}\nlacks {phrases}"
            assert each.seconds < within, f"{said}\ntook {each.seconds:.2f} s"

    def returned(self, label: str, ranks: Iterable[int], value: Any = None) -> None:
        """Assert that each of `ranks` got this value."""
        for each in self.of(label, ranks):
            assert (each.kind, each.value) == (None, value), f"{each}\n{each.value}"

    def assert_healthy(self) -> None:
        assert (self.code, self.err) == (0, ""), f"{self.out}\n{self.err}"
        assert not [each for each in self.outcomes if each.kind]


def run(
    source: str,
    n: int = 3,
    *,
    lanes: str | None = None,
    launcher: bool = True,
    flags: Iterable[str] = ("--keep-going",),
    **env: object,
) -> Run:
    """Run a program under nuvec-mpirun, or with our three variables alone."""
    variables = {name: str(value) for name, value in env.items()}
    variables |= {"NUVEC_MPI_LANES": lanes} if lanes else {}
    with tempfile.TemporaryDirectory() as variables["STEPS"]:
        if launcher:
            return Run(run_job(source, n, flags=flags, env=variables))
        return Run(*run_plain(source, n, variables))
