"""Published names: one private file each, beside the user's key.

The publisher holds a lock on the file. So a name lasts no longer than its process, however
that ends, and no server is needed.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._base.constants import ERR_NAME, ERR_SERVICE
from .._base.errors import MPIError

#: The descriptor that holds the lock on each of our files, by path.
_held: dict[str, int] = {}


def _folder() -> str:
    home = os.path.expanduser("~")
    if os.path.isabs(home) and os.access(home, os.W_OK):
        return os.path.join(home, ".config", "nuvec-mpi", "names")
    return f"/tmp/nuvec-mpi-names-{os.geteuid()}"


@contextmanager
def _entry(service: str, code: int) -> Iterator[str]:
    """Yield the path for a name, while no other process looks at any."""
    folder = _folder()
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        status = os.stat(folder)
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise MPIError(code, f"other users can change the published names in {folder}")
        with open(os.path.join(folder, "lock"), "ab") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            yield os.path.join(folder, hashlib.sha256(service.encode()).hexdigest()[:32])
    except OSError as error:
        raise MPIError(code, f"cannot keep published names in {folder}: {error.strerror}") from None


def _read(path: str) -> str | None:
    """Return the port in a file, if its publisher is alive."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read().decode()
        os.unlink(path)
    return None


def _release(path: str) -> None:
    if path in _held:
        os.close(_held.pop(path))


def publish(service: str, port: str) -> None:
    """Make `service` lead to `port`."""
    with _entry(service, ERR_SERVICE) as path:
        if _read(path) is not None:
            raise MPIError(ERR_SERVICE, f"the name {service!r} is published already")
        _release(path)
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(port.encode())
            file.flush()
            _held[path] = os.dup(file.fileno())


def unpublish(service: str, port: str) -> None:
    """Withdraw a name, which any of this user's processes may have published."""
    with _entry(service, ERR_SERVICE) as path:
        if _read(path) != port:
            raise MPIError(ERR_SERVICE, f"the name {service!r} is not published for this port")
        os.unlink(path)
        _release(path)


def lookup(service: str) -> str:
    """Return the port that `service` leads to."""
    with _entry(service, ERR_NAME) as path:
        port = _read(path)
    if port is None:
        where = os.path.dirname(path)
        raise MPIError(ERR_NAME, f"no running process has published {service!r} in {where}")
    return port


def _after_fork() -> None:
    for path in list(_held):
        _release(path)


os.register_at_fork(after_in_child=_after_fork)
