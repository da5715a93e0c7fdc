"""Hosts for tests: network namespaces with names of their own, joined by private switches.

Nothing here touches the machine's own network. A host lasts while a process holds it, and
that process ends with the test run, however that ends.

    with Cluster() as cluster:
        a, b = cluster.host("a", "10.1.0.1/24"), cluster.host("b", "10.1.0.2/24")
        job = start(a.enter, program)
"""

from __future__ import annotations

import ipaddress
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

_PATH = os.environ.get("PATH", "") + ":/usr/sbin:/sbin"
_TOOLS = {name: shutil.which(name, path=_PATH) for name in ("ip", "unshare", "nsenter")}


class Host:
    """One host. Put `enter` before a command to run it there."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.addresses: list[str] = []
        self._holder = subprocess.Popen(
            [_TOOLS["unshare"], "--net", "--uts", "--mount", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._holder.stdout.readline():
            self.close()
            pytest.skip("this machine does not allow new namespaces")
        self.pid = self._holder.pid
        self.enter = [_TOOLS["nsenter"], f"--target={self.pid}", "--net", "--uts", "--mount"]
        self.enter.append(f"--wd={os.getcwd()}")
        self.shell(f"hostname {name} && ip link set lo up")

    @property
    def address(self) -> str:
        return self.addresses[0]

    def shell(self, script: str) -> str:
        """Run `script` on this host, and return its output."""
        done = subprocess.run(
            [*self.enter, "sh", "-ec", script],
            capture_output=True,
            text=True,
            env={**os.environ, "PATH": _PATH},
        )
        assert done.returncode == 0, f"{script}\n{done.stderr}"
        return done.stdout

    def without_ipv6(self) -> None:
        self.shell("echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6")

    def close(self) -> None:
        self._holder.communicate()


class Cluster:
    """Hosts that can reach each other and nothing else. Skips the test where that is impossible."""

    def __init__(self) -> None:
        if os.geteuid() != 0 or not all(_TOOLS.values()):
            pytest.skip("network namespaces need root, ip, unshare and nsenter")
        self._switch = Host("switch")
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)
        self.hosts: dict[str, Host] = {}
        self._bridges: dict[object, str] = {}
        self._ports: dict[str, list[str]] = {}
        self._plugs: dict[str, str] = {}
        self._own_names: dict[str, str | None] = {}
        #: A remote shell that behaves like ssh: `rsh [-options] HOST COMMAND...`.
        self.rsh = self.folder / "rsh"

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for host in (*self.hosts.values(), self._switch):
            host.close()
        self._folder.cleanup()

    def host(self, name: str, *addresses: str, own_name: str | None = "127.0.1.1") -> Host:
        """Add a host with eth0, eth1, ... for `addresses`, such as "10.1.0.1/24" or "fd01::1/64".

        Addresses in the same subnet share a switch. Other hosts resolve `name` to the first
        address; this one resolves it to `own_name`, as Debian does, or not at all if None.
        """
        host = self.hosts[name] = Host(name)
        self._own_names[name], self._ports[name] = own_name, []
        outside, inside = [], []
        for index, text in enumerate(addresses):
            address = ipaddress.ip_interface(text)
            if address.network not in self._bridges:
                bridge = self._bridges[address.network] = f"lan{len(self._bridges)}"
                outside.append(f"ip link add {bridge} up type bridge mcast_snooping 0")
            port = f"h{len(self.hosts)}p{index}"
            outside.append(f"ip link add {port} type veth peer name eth{index} netns {host.pid}")
            self._plugs[port] = f"ip link set {port} master {self._bridges[address.network]} up"
            outside.append(self._plugs[port])
            inside.append(f"echo 0 > /proc/sys/net/ipv6/conf/eth{index}/accept_dad || true")
            inside.append(f"ip address add {text} dev eth{index}" + " nodad" * (":" in text))
            inside.append(f"ip link set eth{index} up")
            self._ports[name].append(port)
            host.addresses.append(str(address.ip))
        self._describe_hosts()
        self._switch.shell("\n".join(outside))
        host.shell("\n".join([*inside, f"mount --bind {self.folder}/hosts.{name} /etc/hosts"]))
        return host

    def unplug(self, host: Host) -> None:
        """Make `host` vanish: its packets are dropped from now on, and nobody is told."""
        ports = self._ports[host.name]
        self._switch.shell("\n".join(f"ip link set {port} nomaster" for port in ports))

    def plug(self, host: Host) -> None:
        """Undo `unplug`."""
        self._switch.shell("\n".join(self._plugs[port] for port in self._ports[host.name]))

    def lose_packets(self, percent: int) -> None:
        """Have the switches drop some of all packets, at random."""
        if not shutil.which("nft", path=_PATH):
            pytest.skip("dropping packets needs nft")
        self._switch.shell(
            "nft add table bridge lossy\n"
            "nft 'add chain bridge lossy loss { type filter hook forward priority 0; }'\n"
            f"nft 'add rule bridge lossy loss numgen random mod 100 < {percent} counter drop'"
        )

    def packets_lost(self) -> int:
        return int(self._switch.shell("nft list ruleset").split("packets")[1].split()[0])

    def _describe_hosts(self) -> None:
        for name in self.hosts:
            known = {each.name: each.address for each in self.hosts.values() if each.addresses}
            known |= {"localhost": "127.0.0.1", name: self._own_names[name]}
            lines = (f"{address} {each}\n" for each, address in known.items() if address)
            (self.folder / f"hosts.{name}").write_text("".join(lines))
        cases = "".join(
            f'{"|".join([h.name, *h.addresses])}) exec {shlex.join(h.enter)} sh -c "$*";;\n'
            for h in self.hosts.values()
        )
        self.rsh.write_text(
            '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\nhost=$1; shift\n'
            f'case $host in\n{cases}esac\necho "rsh: $host: no such host" >&2\nexit 255\n'
        )
        self.rsh.chmod(0o755)
