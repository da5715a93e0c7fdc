"""The secret that a job's ranks share."""

from __future__ import annotations

import hmac
import os
from contextlib import suppress

from .._base.errors import SettingError
from .._bootstrap.handshake import checked_secret

_VARIABLES = ("NUVEC_MPI_KEY", "NUVEC_DISTRIBUTED_KEY")


def fresh() -> bytes:
    """Return a new secret, in printable characters."""
    return os.urandom(32).hex().encode()


def secret(job_id: str = "") -> bytes:
    """Return the key that the environment gives, or else this user's key for `job_id`."""
    if name := _variable():
        return checked_secret(os.environ[name], name)
    return user_secret(job_id)


def user_secret(job_id: str = "") -> bytes:
    """Return this user's key for `job_id`, whatever the environment gives."""
    return hmac.digest(_user_key(), b"nuvec-mpi job " + os.fsencode(job_id), "sha256")


def source() -> str:
    """Say where `secret` takes the key from."""
    return _variable() or _path()


def write_private(path: str, data: bytes, replace: bool) -> None:
    """Make a file that only this user can read, and that nobody sees half written."""
    draft = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
        if replace:
            os.replace(draft, path)
        else:
            with suppress(FileExistsError):
                os.link(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def read_private(path: str) -> bytes:
    """Return a file's bytes, unless another user could know them or have chosen them."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid():
            raise SettingError(f"the key file {path} belongs to another user")
        if status.st_mode & 0o077:
            raise SettingError(
                f"the key file {path} is open to other users (mode {status.st_mode & 0o777:04o}). "
                "Delete it to get a new one, or `chmod 600` it"
            )
        return file.read()


def _variable() -> str | None:
    return next((name for name in _VARIABLES if os.environ.get(name)), None)


def _path() -> str:
    # Not XDG_CONFIG_HOME: launchers pass variables to some ranks and not to others.
    return os.path.expanduser("~/.config/nuvec-mpi/key")


def _user_key() -> bytes:
    path = _path()
    try:
        if not os.path.isabs(path):
            raise OSError(0, "this user has no home directory")
        if not os.path.exists(path):
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            # Ranks that start together all try; the first one's key stays.
            write_private(path, fresh() + b"\n", replace=False)
        return checked_secret(read_private(path).strip(), f"the key in {path}")
    except OSError as error:
        raise SettingError(
            f"cannot use the key file {path}: {error.strerror}. "
            "Set NUVEC_MPI_KEY to the same 16 or more characters on every rank"
        ) from None
