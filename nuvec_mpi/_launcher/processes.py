"""Starting, inspecting and ending processes: what an agent asks of the operating system."""

from __future__ import annotations

import errno
import os
import resource
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from .._base.proc import fields_of
from .plan import LaunchError

_PR_SET_CHILD_SUBREAPER = 36
#: A shell's `&` ignores the first two and Python the last two. A child starts afresh.
_DEFAULTS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ)


def spawn(
    command: Sequence[str], env: Mapping[str, str], stdio: Sequence[int], session: bool = False
) -> int:
    """Start `command` as the leader of a new process group or session, and return its id."""
    path = locate(command[0], env.get("PATH", os.defpath))
    moves = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(stdio)]

    def start(path: str, argv: Sequence[str]) -> int:
        if session:
            return _start_session(path, argv, env, stdio)
        return os.posix_spawn(
            path, [*argv], env, file_actions=moves, setsigdef=_DEFAULTS, setsigmask=(), setpgroup=0
        )

    try:
        try:
            return start(path, command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return start("/bin/sh", ["sh", path, *command[1:]])  # a script with no #! line
    except OSError as error:
        hint = f"; try: python {command[0]}" if path.endswith(".py") else ""
        code = 127 if error.errno == errno.ENOENT else 126
        raise LaunchError(f"can't run {command[0]}: {error.strerror}{hint}", code) from None


def _start_session(
    path: str, argv: Sequence[str], env: Mapping[str, str], stdio: Sequence[int]
) -> int:
    # In some builds of Python, conda's among them, posix_spawn has no setsid.
    import subprocess  # here, to keep start-up short

    stdin, stdout, stderr = stdio
    child = subprocess.Popen(
        argv, -1, path, stdin, stdout, stderr, close_fds=False, env=env, start_new_session=True
    )
    child.returncode = 0  # the caller reaps it, by its id
    return child.pid


def locate(name: str, search_path: str) -> str:
    """Return the path of a command."""
    if "/" in name:
        return name
    for folder in search_path.split(os.pathsep):
        path = os.path.join(folder, name)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    if os.path.isfile(name):  # the other launchers look in the working directory too
        return os.path.join(os.curdir, name)
    raise LaunchError(f"can't run {name}: command not found", 127)


def reserve_descriptors(needed: int, purpose: str) -> None:
    """Raise this process's limit on descriptors to `needed`, or say why that can't be done."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < needed:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
        except (ValueError, OSError):
            raise LaunchError(
                f"too few file descriptors: {purpose} needs {needed}, and the limit is {hard}; "
                f"raise it with `ulimit -n {needed}`",
                1,
            ) from None


def adopt_orphans() -> None:
    """On Linux, become the parent of every descendant whose own parent dies."""
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes  # here, to keep start-up short

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_group(leader: int, number: int) -> None:
    """Signal a process group, if it still has a member."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def signal_process(pid: int, number: int) -> None:
    """Signal a process, if it is still there."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def children() -> list[int]:
    """Return this process's children, adopted ones too. Without /proc there are none of those."""
    own = str(os.getpid())
    pids = os.listdir("/proc") if sys.platform == "linux" and os.path.isdir("/proc") else []
    return [int(pid) for pid in pids if pid.isdecimal() and fields_of(int(pid))[1:2] == [own]]


def is_stopped(pid: int) -> bool:
    """Return whether a signal or a debugger has stopped the process."""
    if status := fields_of(pid):
        return status[0] in "Tt"
    with os.popen(f"ps -o state= -p {pid:d} 2>/dev/null") as listing:
        return listing.read().strip().startswith("T")


def signal_name(number: int) -> str:
    """Return "SIGKILL" for 9."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def describe_exit(code: int) -> str:
    """Return what a process did, given its exit code or its negated signal."""
    return f"was killed by {signal_name(-code)}" if code < 0 else f"exited with code {code}"
