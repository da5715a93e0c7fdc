"""What kind of file system a file is on."""

from __future__ import annotations

import os
from contextlib import suppress

#: Only one kernel writes to these, and it keeps one copy of each page.
_LOCAL = {b"ext2", b"ext3", b"ext4", b"f2fs", b"overlay", b"tmpfs", b"xfs"}


def is_local(device: int) -> bool:
    """Return whether a device is known to hold a file system of this host alone."""
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        for line in mounts:
            if line.split()[2] == number:
                return line.partition(b" - ")[2].partition(b" ")[0] in _LOCAL
    return False
