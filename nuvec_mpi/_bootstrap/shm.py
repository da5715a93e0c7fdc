"""The memory of the shm lane, in which the compiled core keeps a link's two rings.

It is an anonymous file, which the peer opens through /proc. It has no name that could outlive
the job, and does not count against /dev/shm.
"""

from __future__ import annotations

import os
import sys

from .._base import anonymous

AVAILABLE = sys.platform == "linux"

#: Where the peer finds the memory: pid, descriptor and name.
Ticket = tuple[int, int, str]


def create(size: int) -> Ticket:
    """Make a file of so many bytes. The caller closes the descriptor."""
    name = "nuvec-mpi-" + os.urandom(8).hex()
    descriptor = anonymous.create(name)
    try:
        os.ftruncate(descriptor, size)
    except OSError:
        os.close(descriptor)
        raise
    return os.getpid(), descriptor, name


def redeem(ticket: Ticket) -> int | None:
    """Open the file that a peer made, or return None if it is out of our reach."""
    pid, number, name = ticket
    path = f"/proc/{pid}/fd/{number}"
    try:
        if name not in os.readlink(path):
            return None
        descriptor = os.open(path, os.O_RDWR)
    except OSError:
        return None
    # The peer may have closed it meanwhile, and opened something else under that number.
    if name in os.readlink(f"/proc/self/fd/{descriptor}"):
        return descriptor
    os.close(descriptor)
    return None
