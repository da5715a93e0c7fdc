"""The two ways in which ranks find a rank 0 whose address nobody gave them."""

from __future__ import annotations

import hashlib
import os
import socket
from collections.abc import Callable, Iterable, Sequence

from ..._base.deadline import Deadline
from ..._base.errors import RankTimeoutError, SettingError
from ..._base.settings import Settings
from ..._bootstrap import addresses
from ..._bootstrap.side_channel.channel import SideChannel
from ..._bootstrap.side_channel.world import ADVICE, host_world, join_world
from .. import keys
from .base import Placement

#: Below the ports that kernels give to outgoing connections, and below Kubernetes' node ports.
_PORTS = range(20000, 30000)
_CANDIDATE_PORTS = 8
#: A card must fit in one line of PMI.
_LONGEST_CARD = 900


def host_by_card(
    size: int,
    local: bool,
    settings: Settings,
    deadline: Deadline,
    publish: Callable[[str], None],
    complete: Callable[[], None] = lambda: None,
) -> SideChannel:
    """As rank 0, `publish` a card with a fresh key and this rank's addresses, and host the star.

    The launcher must carry the card in a way that other users cannot read.
    """
    secret = keys.fresh()
    listener = addresses.listen(local, settings)
    try:
        card = ",".join(
            [secret.decode(), *map(addresses.show, addresses.reachable_at(listener, settings))]
        )
        publish(card if len(card) <= _LONGEST_CARD else card[:_LONGEST_CARD].rpartition(",")[0])
    except BaseException:
        listener.close()
        raise
    return host_world([listener], size, secret, deadline, complete)


def join_by_card(rank: int, size: int, card: str, deadline: Deadline) -> SideChannel:
    """Join the star that rank 0's card describes."""
    secret, *places = card.split(",")
    if not places:
        raise SettingError("the launcher did not pass on rank 0's address")
    found = [addresses.parse(each, "rank 0's address") for each in places]
    # An address such as a container bridge's may lead to something else on this host.
    return join_world(rank, size, found, secret.encode(), deadline, guessing=len(found) > 1)


def never_came(what: str, deadline: Deadline, ranks: Iterable[int]) -> RankTimeoutError:
    """Return the error for ranks that did not show up at the launcher's meeting place."""
    return RankTimeoutError(
        f"{what} within {deadline.seconds:g} s: it exited early, or has not imported MPI\n{ADVICE}",
        ranks,
    )


class Searching(Placement):
    """A rank whose launcher names the job and its hosts, but carries no message.

    Rank 0 listens on the first free one of a few ports that follow from the job's id. The others
    try them all, and know it by its key, which follows from the job's id too.
    """

    #: The same on every rank of this job, and on no other job.
    job: str
    #: Where rank 0 may be, likeliest first. Empty if the job has one host.
    hosts: Sequence[str]
    #: Ports that the launcher has set aside for the job.
    reserved: Sequence[int] = ()
    #: Ports that the launcher or its framework listens on.
    avoided: Sequence[int] = ()

    def describe(self, settings: Settings) -> list[tuple[str, str]]:
        ports = ", ".join(map(str, self._ports(settings)))
        hosts = ", ".join(self.hosts[:4]) + (", ..." if len(self.hosts) > 4 else "")
        return [
            ("coordinator", f"{hosts or 'loopback'}, at the first free port of {ports}"),
            ("key", f"from {keys.source()}"),
        ]

    def spans_hosts(self) -> bool | None:
        return bool(self.hosts)

    def _ports(self, settings: Settings) -> list[int]:
        pool = settings.ports or self.reserved or _PORTS
        start = int.from_bytes(hashlib.sha256(os.fsencode(self.job)).digest()[:4], "big")
        turns = range(min(len(pool), _CANDIDATE_PORTS))
        ports = [pool[(start + turn) % len(pool)] for turn in turns]
        return [port for port in ports if port not in self.avoided] or ports

    def _meet(self, settings: Settings, deadline: Deadline) -> SideChannel:
        secret, ports = keys.secret(self.job), self._ports(settings)
        if self.rank == 0:
            # The others come by the host's name, which need not belong to NUVEC_MPI_INTERFACE.
            listener = addresses.listen(not self.hosts, settings, ports, any_interface=True)
            return host_world([listener], self.size, secret, deadline)
        hosts = self._resolve(deadline) if self.hosts else ["127.0.0.1"]
        candidates = [(host, port) for port in ports for host in hosts]
        return join_world(self.rank, self.size, candidates, secret, deadline, guessing=True)

    def _resolve(self, deadline: Deadline) -> list[str]:
        found: list[str] = []
        failures = []
        for host in self.hosts:
            try:
                found += self._addresses_of(host, deadline)
            except OSError as error:
                failures.append(f"{host!r} does not resolve on {socket.gethostname()}: {error}")
        if not found:
            raise SettingError(f"{self.launcher} placed rank 0 on a host whose name {failures[0]}")
        return list(dict.fromkeys(found))

    def _addresses_of(self, host: str, deadline: Deadline) -> list[str]:
        return addresses.resolve(host, deadline)
