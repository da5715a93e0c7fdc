"""Starts jobs for the tests that watch one from outside, and checks that they leave no process.

A program is Python source, the path of a script, or a whole command as a list. A short one
is a string in its test; a long one is a file in `programs/` beside it, where the linter sees it.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

LAUNCHER = [sys.executable, "-m", "nuvec_mpi._launcher"]
#: Every process of a job inherits this variable, which is how leftovers are found.
MARK = "NUVEC_TEST_JOB"
_OUTER = (
    "PYTEST_ADDOPTS",
    "NUVEC_MPI_",
    "PMI_",
    "PMIX_",
    "OMPI_COMM_",
    "PYTHONUNBUFFERED",
    "PYTHONBREAKPOINT",
)
#: These choose what the whole suite runs on.
_PASSED_ON = ("NUVEC_MPI_LANES", "NUVEC_MPI_CORE")

# A shell's & and nohup start commands with these ignored, and the jobs would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
for _number in (signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)  # a handler is not inherited

Program = str | Path | list[str]
Env = Mapping[str, str | None] | None


class Result(NamedTuple):
    code: int
    out: str
    err: str
    seconds: float


def load(path: str) -> str:
    """Return the source of a program, given its path from this folder."""
    return Path(__file__).parent.joinpath(path).read_text()


def free_port() -> int:
    """Return a port below the range from which the system picks, so that no socket takes it."""
    while True:
        port = 20_000 + secrets.randbelow(12_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def environment(env: Env = None) -> dict[str, str]:
    """Return our environment, less any outer job's variables, plus `env`. None unsets."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_OUTER) or name in _PASSED_ON
    }
    return {name: value for name, value in {**kept, **(env or {})}.items() if value is not None}


def wait_until(condition: Callable[[], object], timeout: float = 10) -> bool:
    """Return whether `condition` came true in time."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def marked_processes(mark: str) -> list[int]:
    """Return the living processes that have `mark` in their environment."""
    if not Path("/proc/self").exists():
        listing = subprocess.run(["ps", "axeww", "-o", "pid,command"], capture_output=True).stdout
        return [int(line.split()[0]) for line in listing.splitlines() if mark.encode() in line]
    found = []
    for pid in filter(str.isdecimal, os.listdir("/proc")):  # a glob raises if one ends meanwhile
        with contextlib.suppress(OSError):
            if mark.encode() in Path("/proc", pid, "environ").read_bytes():
                found.append(int(pid))
    return found


class Job:
    """A running command, in a session of its own. Use it in a `with` block, or call `wait`.

    `stdin` is text or bytes to send, None for none, or subprocess.PIPE to `write` later.
    Other keywords go to Popen.
    """

    def __init__(self, command: Sequence[str], env: Env = None, stdin: Any = None, **popen: Any):
        self.mark = uuid.uuid4().hex
        self.raw = {"out": bytearray(), "err": bytearray()}
        self.folder: tempfile.TemporaryDirectory[str] | None = None
        self._consumed = {"out": 0, "err": 0}
        self._began = time.monotonic()
        data = stdin.encode() if isinstance(stdin, str) else stdin
        if isinstance(data, bytes):
            stdin = subprocess.PIPE
        self.process = subprocess.Popen(
            command,
            env=environment({**(env or {}), MARK: self.mark}),
            stdin=subprocess.DEVNULL if stdin is None else stdin,
            bufsize=0,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
            | popen,
        )
        self.pid = self.process.pid
        pipes = {"out": self.process.stdout, "err": self.process.stderr}
        self._threads = [
            threading.Thread(target=self._collect, args=(pipe, self.raw[name]), daemon=True)
            for name, pipe in pipes.items()
            if pipe is not None
        ]
        if isinstance(data, bytes):
            self._threads.append(threading.Thread(target=self._feed, args=(data,), daemon=True))
        for thread in self._threads:
            thread.start()

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def out(self) -> str:
        return self.raw["out"].decode(errors="replace")

    @property
    def err(self) -> str:
        return self.raw["err"].decode(errors="replace")

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def write(self, data: str | bytes) -> None:
        rest = memoryview(data.encode() if isinstance(data, str) else data)
        while rest:
            rest = rest[self.process.stdin.write(rest) :]

    def expect(self, text: str, stream: str = "out", timeout: float = 20) -> str:
        """Wait for `text`, and return the output from the previous match to the end of this one."""
        raw, start, wanted = self.raw[stream], self._consumed[stream], text.encode()
        wait_until(lambda: raw.find(wanted, start) >= 0 or not self._reading(), timeout)
        found = raw.find(wanted, start)
        assert found >= 0, f"no {text!r} on std{stream}\n{self._transcript()}"
        self._consumed[stream] = found + len(wanted)
        return raw[start : found + len(wanted)].decode(errors="replace")

    def read_line(self, stream: str = "out", timeout: float = 20) -> str:
        return self.expect("\n", stream, timeout)[:-1]

    def read_lines(self, count: int, stream: str = "out", timeout: float = 20) -> list[str]:
        return [self.read_line(stream, timeout) for _ in range(count)]

    def processes(self) -> list[int]:
        return marked_processes(self.mark)

    def wait(self, timeout: float = 30) -> Result:
        """Wait for the command to end, and check that everything it started has ended too."""
        try:
            try:
                code = self.process.wait(timeout)
            except subprocess.TimeoutExpired:
                raise AssertionError(f"hung for {timeout} s\n{self._transcript()}") from None
            seconds = time.monotonic() - self._began
            # A rank that outlives Hydra's abort is ended by its watcher 3 s later.
            clean = wait_until(lambda: not self.processes(), 6)
            assert clean, f"processes left behind: {self.processes()}\n{self._transcript()}"
        finally:
            self.close()
        return Result(code, self.out, self.err, seconds)

    def close(self) -> None:
        """Kill whatever is left of this job."""
        self.process.kill()
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
        for thread in self._threads:
            thread.join(5)
        if self.process.stdin is not None:
            self.process.stdin.close()
        if self.folder is not None:
            self.folder.cleanup()

    def _reading(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def _transcript(self) -> str:
        return f"--- stdout\n{self.out[-4000:]}\n--- stderr\n{self.err[-4000:]}"

    def _feed(self, data: bytes) -> None:
        with contextlib.suppress(BrokenPipeError), self.process.stdin:
            self.write(data)

    @staticmethod
    def _collect(pipe: IO[bytes], into: bytearray) -> None:
        with pipe:
            while data := pipe.read(1 << 20):
                into += data


def start(
    launcher: Sequence[object], program: Program, args: Iterable[object] = (), **options: Any
) -> Job:
    """Start `program` under any launcher, or under none. Source is saved as program.py."""
    folder = None
    if isinstance(program, str) and ("\n" in program or not program.endswith(".py")):
        folder = tempfile.TemporaryDirectory()
        source, program = textwrap.dedent(program), Path(folder.name, "program.py")
        program.write_text(source)
    command = program if isinstance(program, list) else [sys.executable, program]
    job = Job([str(word) for word in (*launcher, *command, *args)], **options)
    job.folder = folder
    return job


def start_job(
    program: Program, n: int | None = 3, *args: object, flags: Iterable[object] = (), **options: Any
) -> Job:
    """Start `program` under nuvec-mpirun. `options` are those of `Job`."""
    return start([*LAUNCHER, *(["-n", n] if n else []), *flags], program, args, **options)


def run_job(
    program: Program, n: int | None = 3, *args: object, timeout: float = 30, **options: Any
) -> Result:
    """Run `program` under nuvec-mpirun, with `flags`, `env` and `stdin`."""
    return start_job(program, n, *args, **options).wait(timeout)


def run_plain(
    program: Program,
    n: int = 3,
    env: Env = None,
    order: Iterable[int] | None = None,
    timeout: float = 30,
) -> list[Result]:
    """Run the ranks in `order` with no launcher, and return their results by rank."""
    shared = {
        "NUVEC_MPI_SIZE": str(n),
        "NUVEC_MPI_COORDINATOR": f"127.0.0.1:{free_port()}",
        "NUVEC_MPI_KEY": uuid.uuid4().hex,
        **(env or {}),
    }
    with contextlib.ExitStack() as stack:
        jobs = {}
        for rank in range(n) if order is None else order:
            job = start([], program, env={**shared, "NUVEC_MPI_RANK": str(rank)})
            jobs[rank] = stack.enter_context(job)
            if order is not None:
                time.sleep(0.1)
        return [jobs[rank].wait(timeout) for rank in sorted(jobs)]
