"""Choosing the address at which rank 0 will wait for the others.

Host names prove nothing, so for a job on several hosts the agents try rank 0's
addresses before any rank starts. `Matchmaker` is the launcher's side of that, and
`Rendezvous` an agent's.
"""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from .._base.settings import Settings
from .._bootstrap.supervisor import Message
from .loop import Loop, read_some

if TYPE_CHECKING:
    from .hosts import Host

_LOOPBACK = "127.0.0.1"
#: Seconds for a remote shell to start an agent, unless NUVEC_MPI_CONNECT_TIMEOUT is set.
_LOGIN_PATIENCE = 20.0
#: Seconds for the first of rank 0's addresses to answer, and then for the rest.
_PROBE_PATIENCE, _PROBE_STRAGGLERS = 5.0, 0.05


class Rendezvous:
    """Carries out the orders of a `Matchmaker` on one host."""

    def __init__(self, loop: Loop, reply: Callable[[Message], object]) -> None:
        self._loop = loop
        self._reply = reply
        self._beacon: socket.socket | None = None
        self._reservation: socket.socket | None = None

    def identify(self, order: Message) -> None:
        """Say which network stack this is: two names may lead to the same one."""
        from .._bootstrap.addresses import host_id

        self._reply({"event": "identified", "id": host_id()})

    def beacon(self, order: Message) -> None:
        """Listen where rank 0 will, and answer every caller with a mark."""
        from .._bootstrap import addresses

        settings = Settings(order["env"])
        beacon = self._beacon = addresses.listen(False, settings)
        mark = os.urandom(16)

        def answer() -> None:
            with suppress(OSError), beacon.accept()[0] as caller:
                caller.send(mark)

        self._loop.on_readable(beacon.fileno(), answer)
        candidates = addresses.reachable_at(beacon, settings, None)
        self._reply({"event": "lit", "addresses": candidates, "mark": mark})

    def probe(self, order: Message) -> None:
        """Try all of the beacon's addresses at once, and say which of them led to it."""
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
            if read_some(fd) == order["mark"]:
                reached.append(address)
            self._loop.close_fd(fd)
            if reached or not trying:
                self._loop.later(_PROBE_STRAGGLERS if trying else 0, conclude)

        for address, port in order["addresses"]:
            with suppress(OSError), socket.socket(_family(address)) as caller:
                caller.setblocking(False)
                with suppress(BlockingIOError):
                    caller.connect((address, port))
                trying[fd := caller.detach()] = address
                self._loop.on_readable(fd, partial(read, fd))
        timer = self._loop.later(_PROBE_PATIENCE, conclude)
        if not trying:
            conclude()

    def reserve(self, order: Message) -> None:
        """Keep a port for rank 0: the beacon's, or else any on loopback.

        Linux gives a port that is bound to nobody who asks for a free one. Yet as long
        as it is not listening, rank 0 can bind it too. Other systems can't share it so.
        """
        port = 0
        if self._beacon is not None:
            port = self._beacon.getsockname()[1]
            self._loop.close_fd(self._beacon.detach())
        holder = self._reservation = socket.socket(_family(order["address"]))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((order["address"], port))
        port = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        self._reply({"event": "reserved", "port": port})


class Matchmaker:
    """Leads the agents to a coordinator address for each host, or to a reason for none."""

    def __init__(
        self,
        loop: Loop,
        environ: Mapping[str, str],
        on_ready: Callable[[dict[Host, str]], object],
        on_failure: Callable[[str, int], object],
    ) -> None:
        self._loop = loop
        self._env = {name: text for name, text in environ.items() if name.startswith("NUVEC_MPI_")}
        self._on_ready = on_ready
        self._on_failure = on_failure
        self._hosts: list[Host] = []
        self._answers: dict[Host, Message] = {}
        self._candidates: list[str] = []
        self._port = 0
        self._chosen: dict[Host, str] = {}

    def begin(self, hosts: list[Host]) -> None:
        """Start on `hosts`, of which the first has rank 0."""
        self._hosts = hosts
        if any(host.name for host in hosts):
            limited = self._env.get("NUVEC_MPI_CONNECT_TIMEOUT") or self._env.get(
                "NUVEC_MPI_TIMEOUT"
            )
            seconds = Settings(self._env).connect_timeout if limited else _LOGIN_PATIENCE
            self._loop.later(seconds, lambda: self._check_logins(seconds))
        if len(hosts) == 1:
            self._reserve({hosts[0]: _LOOPBACK})
        else:
            for host in hosts:
                host.send("identify")

    def hear(self, host: Host, message: Message) -> None:
        """Take the next step, if `message` was the last answer that it needed."""
        event = message["event"]
        if event == "lit":
            self._candidates = [address for address, _ in message["addresses"]]
            self._port = message["addresses"][0][1] if self._candidates else 0
            for each in self._hosts:
                each.send("probe", addresses=message["addresses"], mark=message["mark"])
        elif event == "reserved":
            port = message["port"]
            self._on_ready({each: _endpoint(at, port) for each, at in self._chosen.items()})
        elif event in ("identified", "probed"):
            self._answers[host] = message
            if len(self._answers) == len(self._hosts):
                answers, self._answers = self._answers, {}
                if event == "probed":
                    self._choose({each: answer["reached"] for each, answer in answers.items()})
                elif len({answer["id"] for answer in answers.values()}) == 1:
                    self._reserve(dict.fromkeys(self._hosts, _LOOPBACK))
                else:
                    self._hosts[0].send("beacon", env=self._env)

    def _check_logins(self, seconds: float) -> None:
        for host in self._hosts:
            if not host.heard:
                self._on_failure(
                    f"can't reach host {host}: no answer within {seconds:g} s "
                    f"(NUVEC_MPI_CONNECT_TIMEOUT){host.complaint()}",
                    1,
                )

    def _choose(self, reached: dict[Host, list[str]]) -> None:
        first, *others = self._hosts
        for host in others:
            if not reached[host]:
                tried = ", ".join(_endpoint(at, self._port) for at in self._candidates)
                self._on_failure(
                    f"host {host} can't reach rank 0's host, {first}, at {tried or 'any address'}; "
                    "set NUVEC_MPI_INTERFACE, or open the ports in NUVEC_MPI_PORTS",
                    1,
                )
                return
        for address in self._candidates:
            if all(address in reached[host] for host in self._hosts):
                self._reserve(dict.fromkeys(self._hosts, address))
                return
        chosen = {host: min(reached[host], key=self._candidates.index) for host in others}
        wildcard = "::" if any(":" in address for address in chosen.values()) else "0.0.0.0"
        self._reserve({first: wildcard, **chosen})

    def _reserve(self, chosen: dict[Host, str]) -> None:
        self._chosen = chosen
        self._hosts[0].send("reserve", address=chosen[self._hosts[0]])


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
