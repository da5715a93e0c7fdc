"""Socket options, bounded waits and the supply of file descriptors."""

from __future__ import annotations

import errno
import os
import resource
import select
import socket
import struct
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from .._base.deadline import Deadline
from .._base.errors import Fault

T = TypeVar("T")

# macOS calls the idle time TCP_KEEPALIVE.
_KEEPIDLE = getattr(socket, "TCP_KEEPIDLE", None) or vars(socket)["TCP_KEEPALIVE"]
#: tcpi_retransmits, tcpi_probes, tcpi_last_data_recv and tcpi_last_ack_recv.
_TCP_INFO = struct.Struct("2xBB48xII")
#: Descriptors left for the interpreter and the program, beyond those for peers.
SPARE_DESCRIPTORS = 32


def tune(sock: socket.socket) -> None:
    """Make a TCP socket non-blocking, prompt, and able to notice a vanished host."""
    sock.setblocking(False)
    # macOS refuses options on a connection that was just reset; the next read reports that.
    with suppress(OSError):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    keep_alive(sock, 5, 3, 3)


def keep_alive(sock: socket.socket, idle: int, interval: int, count: int) -> None:
    """Have a connection probed after `idle` seconds of silence, and ended after `count` probes."""
    with suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        sock.setsockopt(socket.IPPROTO_TCP, _KEEPIDLE, idle)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, count)


def silence_of(sock: socket.socket) -> tuple[float, int] | None:
    """Return the seconds since the other host was heard, and how often it was asked in vain.

    Only Linux tells.
    """
    if sys.platform == "linux":
        with suppress(OSError, struct.error):
            info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            retransmits, probes, since_data, since_ack = _TCP_INFO.unpack(info)
            return min(since_data, since_ack) / 1000, max(retransmits, probes)
    return None


def ready(wanted: Iterable[tuple[socket.socket, int]], seconds: float) -> list[socket.socket]:
    """Wait up to `seconds` for poll events; return the sockets that have any."""
    poller = select.poll()
    sockets = {}
    for sock, events in wanted:
        sockets[sock.fileno()] = sock
        poller.register(sock, events)
    return [sockets[fd] for fd, _ in poller.poll(max(seconds, 0.0) * 1000)]


def within(deadline: Deadline, call: Callable[[], T]) -> T:
    """Return `call()`, which blocks in C with no timeout of its own, or raise TimeoutError."""
    import threading  # here, to keep start-up short

    results: list[T] = []
    errors: list[Exception] = []

    def work() -> None:
        try:
            results.append(call())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=work, name="nuvec-mpi start-up", daemon=True)
    thread.start()
    while thread.is_alive() and not deadline.expired():
        thread.join(deadline.nap())
    if results:
        return results[0]
    raise errors[0] if errors else TimeoutError(f"no answer within {deadline.seconds:g} s")


def _open_descriptors() -> int:
    try:
        return len(os.listdir("/dev/fd"))
    except OSError as error:
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0] if lacks_descriptors(error) else 0


def reserve_descriptors(more: int) -> None:
    """Raise the soft limit on open files, as far as allowed, so that `more` can be opened."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = _open_descriptors() + more + SPARE_DESCRIPTORS
    if hard != resource.RLIM_INFINITY:
        needed = min(needed, hard)
    if soft != resource.RLIM_INFINITY and soft < needed:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


def lacks_descriptors(error: OSError) -> bool:
    """Return whether `error` means that no more files can be opened."""
    return error.errno in (errno.EMFILE, errno.ENFILE)


def out_of_descriptors(rank: int, more: int) -> Fault:
    """Return the error for a rank that cannot open the `more` descriptors it still needs."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = _open_descriptors() + more + SPARE_DESCRIPTORS
    return Fault(
        f"rank {rank} ran out of file descriptors: it needs about {needed} and the limit on "
        f"open files is {soft}. Raise it, for example with `ulimit -n {max(needed, 2 * soft)}`",
        [rank],
    )
