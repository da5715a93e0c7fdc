"""An agent's part in choosing the address at which rank 0 will wait for the others."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ..._base.settings import Settings
from ..._bootstrap.supervisor import LauncherMessage
from ..loop import Loop, read_some

#: Seconds for the first of rank 0's addresses to answer, and then for the rest.
_PROBE_TIMEOUT, _PROBE_EXTRA_TIME = 5.0, 0.05


class AddressProber:
    """Carries out the orders of an `AddressChooser` on one host."""

    def __init__(self, loop: Loop, reply: Callable[[LauncherMessage], object]) -> None:
        self._loop = loop
        self._reply = reply
        self._listener: socket.socket | None = None
        self._reservation: socket.socket | None = None

    def identify(self, order: LauncherMessage) -> None:
        """Say which network stack this is: two names may lead to the same one."""
        from ..._bootstrap.addresses import host_id  # here, to keep start-up short

        self._reply({"event": "identified", "id": host_id()})

    def listen(self, order: LauncherMessage) -> None:
        """Listen where rank 0 will, and answer every caller with a random token."""
        from ..._bootstrap import addresses  # here, to keep start-up short

        settings = Settings(order["env"])
        listener = self._listener = addresses.listen(False, settings)
        token = os.urandom(16)

        def answer() -> None:
            with suppress(OSError), listener.accept()[0] as caller:
                caller.send(token)

        self._loop.on_readable(listener.fileno(), answer)
        candidates = addresses.reachable_at(listener, settings, None)
        self._reply({"event": "listening", "addresses": candidates, "token": token})

    def probe(self, order: LauncherMessage) -> None:
        """Try all of the listener's addresses at once, and say which of them led to it."""
        trying: dict[int, str] = {}
        reached: list[str] = []

        def conclude() -> None:
            if timer.seconds:
                timer.seconds = 0
                for fd in trying:
                    self._loop.close_fd(fd)
                self._reply({"event": "probed", "reached": reached})

        def read(fd: int) -> None:
            address = trying.pop(fd)
            if read_some(fd) == order["token"]:
                reached.append(address)
            self._loop.close_fd(fd)
            if reached or not trying:
                self._loop.later(_PROBE_EXTRA_TIME if trying else 0, conclude)

        for address, port in order["addresses"]:
            with suppress(OSError), socket.socket(_family(address)) as caller:
                caller.setblocking(False)
                with suppress(BlockingIOError):
                    caller.connect((address, port))
                trying[fd := caller.detach()] = address
                self._loop.on_readable(fd, partial(read, fd))
        timer = self._loop.later(_PROBE_TIMEOUT, conclude)
        if not trying:
            conclude()

    def reserve(self, order: LauncherMessage) -> None:
        """Keep a port for rank 0: the listener's, or else any on loopback.

        Linux gives a port that is bound to nobody who asks for a free one. Yet as long
        as it is not listening, rank 0 can bind it too. Other systems can't share it so.
        """
        port = 0
        if self._listener is not None:
            port = self._listener.getsockname()[1]
            self._loop.close_fd(self._listener.detach())
        holder = self._reservation = socket.socket(_family(order["address"]))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((order["address"], port))
        port = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        self._reply({"event": "reserved", "port": port})


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET
