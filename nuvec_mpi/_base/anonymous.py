"""Files in memory that have no name in any folder, so that nothing can leave them behind."""

from __future__ import annotations

import errno
import os
import sys

_CLOSE_ON_EXEC = 1


def create(label: str) -> int:
    """Return a descriptor of a new, empty one. Only Linux has them; elsewhere, raise OSError."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(label)
    if sys.platform == "linux":  # conda's Python is built for a C library that lacks the call
        try:
            import ctypes  # here, to keep start-up short

            call = ctypes.CDLL(None, use_errno=True).memfd_create
        except (ImportError, OSError, AttributeError):
            pass
        else:
            descriptor: int = call(os.fsencode(label), _CLOSE_ON_EXEC)
            if descriptor < 0:
                raise OSError(number := ctypes.get_errno(), os.strerror(number))
            return descriptor
    raise OSError(errno.ENOSYS, "this system has no anonymous files")
