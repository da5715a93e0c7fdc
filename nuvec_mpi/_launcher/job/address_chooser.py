"""Choosing the address at which rank 0 will wait for the others.

Host names prove nothing, so for a job on several hosts the agents try rank 0's
addresses before any rank starts. `agent.address_prober` is their side of that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ..._base.settings import Settings
from ..._bootstrap.supervisor import LauncherMessage
from ..loop import Loop
from .host import Host

_LOOPBACK = "127.0.0.1"
#: Seconds for a remote shell to start an agent, unless NUVEC_MPI_CONNECT_TIMEOUT is set.
_LOGIN_TIMEOUT = 20.0


class AddressChooser:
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
        self._answers: dict[Host, LauncherMessage] = {}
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
            seconds = Settings(self._env).connect_timeout if limited else _LOGIN_TIMEOUT
            self._loop.later(seconds, lambda: self._check_logins(seconds))
        if len(hosts) == 1:
            self._reserve({hosts[0]: _LOOPBACK})
        else:
            for host in hosts:
                host.send("identify")

    def hear(self, host: Host, message: LauncherMessage) -> None:
        """Take the next step, if `message` was the last answer that it needed."""
        event = message["event"]
        if event == "listening":
            self._candidates = [address for address, _ in message["addresses"]]
            self._port = message["addresses"][0][1] if self._candidates else 0
            for each in self._hosts:
                each.send("probe", addresses=message["addresses"], token=message["token"])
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
                    self._hosts[0].send("listen", env=self._env)

    def _check_logins(self, seconds: float) -> None:
        for host in self._hosts:
            if not host.heard:
                self._on_failure(
                    f"can't reach host {host}: no answer within {seconds:g} s "
                    f"(NUVEC_MPI_CONNECT_TIMEOUT){host.shell_output()}",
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


def _endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
