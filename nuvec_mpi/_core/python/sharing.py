"""This core has no rings and reads no other process's memory, so it shares none."""

from __future__ import annotations

import errno


def map_file(memory: memoryview, descriptor: int, /) -> None:
    """Refuse."""
    raise OSError(errno.ENOSYS, "only the compiled core has rings")


def set_ptracer(pid: int, /) -> bool:
    """Leave this process's memory as private as it is."""
    return False
