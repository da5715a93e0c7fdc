"""What the tests of faults share: ranks that say what they caught, and ways to run them."""

from __future__ import annotations

import json
import tempfile
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

from harness import Result, run_job, run_plain

LANES = ["shm,direct", "direct", "none"]

_PRELUDE = """\
import json, os, signal, sys, threading, time
import nuvec_mpi
from nuvec_mpi import MPI

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size

def attempt(label, call, *args, **keywords):
    began, kind, ranks, value = time.monotonic(), None, (), None
    try:
        value = call(*args, **keywords)
    except BaseException as error:
        kind, ranks, value = type(error).__name__, getattr(error, "ranks", ()), str(error)
    fields = [label, rank, kind, list(ranks), value, began, time.monotonic()]
    os.write(1, ("outcome " + json.dumps(fields, default=repr) + "\\n").encode())

def note(label, value=None):
    attempt(label, lambda: value)

def hold_the_gil(seconds):
    import ctypes
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))

def reach(step):
    os.mkdir(os.path.join(os.environ["STEPS"], str(step)))

def until(*steps):
    while not set(os.listdir(os.environ["STEPS"])).issuperset(map(str, steps)):
        time.sleep(0.005)

def once_blocked(action, *args):
    from nuvec_mpi._engine.report import blocked_in

    def watch(caller=threading.get_ident()):
        while caller not in blocked_in:
            time.sleep(0.002)
        action(*args)

    threading.Thread(target=watch, daemon=True).start()
"""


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
    """Return a program that has `comm`, `rank`, `size` and the functions above.

    Ranks that must act in order say so with `reach`, `until` and `once_blocked`, which bypass
    MPI. A sleep orders nothing on a busy machine.
    """
    return _PRELUDE + textwrap.dedent(body)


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
