"""The memory of the shm lane, in which the compiled core keeps a link's two rings.

It is an anonymous file, which the peer opens through /proc. It has no name that could outlive
the job, and does not count against /dev/shm.
"""

from __future__ import annotations

import mmap
import os
import sys

from .._base import anonymous

AVAILABLE = sys.platform == "linux"

#: Where the peer finds the memory: pid, descriptor and name.
Ticket = tuple[int, int, str]

#: The rings follow one page of counters.
_RINGS_AT = 4096


def create(ranks: int) -> tuple[mmap.mmap, Ticket]:
    """Make the memory for one link in a job of `ranks`. The caller closes the descriptor."""
    ring_size = 512 * 1024 if ranks <= 16 else 128 * 1024
    name = "nuvec-mpi-" + os.urandom(8).hex()
    descriptor = anonymous.create(name)
    try:
        os.ftruncate(descriptor, _RINGS_AT + 2 * ring_size)
        return mmap.mmap(descriptor, 0), (os.getpid(), descriptor, name)
    except OSError:
        os.close(descriptor)
        raise


def redeem(ticket: Ticket) -> mmap.mmap | None:
    """Map the memory that a peer made, or return None if it is out of our reach."""
    pid, number, name = ticket
    path = f"/proc/{pid}/fd/{number}"
    try:
        if name not in os.readlink(path):
            return None
        with open(path, "r+b", buffering=0) as file:
            return mmap.mmap(file.fileno(), 0)
    except OSError:
        return None
