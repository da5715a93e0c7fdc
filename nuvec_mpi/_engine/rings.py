"""How much shared memory each link on one host gets. Every method needs the lock.

Any two ranks may come to have a link, so the rings shrink as the host's ranks grow in number.
Ranks can also be spawned or connected later, when rings exist already, so each rank has a budget
too. The two ends of a link take the smaller of the sizes that they can afford.
"""

from __future__ import annotations

import mmap
import os

from .._base.startup import NamedTuple
from .._bootstrap import shm
from .._core.active import core
from .peers import Peer
from .rank import Rank

_KIB, _MIB = 1 << 10, 1 << 20
#: Up to so many ranks on the host, a ring has this size. All their links then fit in 140 MiB.
_SIZES = ((12, 512 * _KIB), (23, 256 * _KIB), (32, 128 * _KIB), (45, 64 * _KIB), (64, 32 * _KIB))
_SMALLEST = 16 * _KIB
#: The most that one rank's links hold. The last part is only for rings of the smallest size.
BUDGET, _RESERVE = 16 * _MIB, 4 * _MIB
#: The rings follow one page of counters.
_RINGS_AT = 4096


class Offer(NamedTuple):
    """The memory that a rank proposes for a link. It holds the ticket's descriptor open."""

    memory: memoryview
    ticket: shm.Ticket


def link_size(ring: int) -> int:
    """Return the bytes of a link whose two rings have this size."""
    return _RINGS_AT + 2 * ring


def ring_size(ranks: int, held: int) -> int:
    """Return the size for a rank whose other links hold so many bytes; 0 if it can afford none."""
    ring = next((size for most, size in _SIZES if ranks <= most), _SMALLEST)
    while ring > _SMALLEST and held + link_size(ring) > BUDGET - _RESERVE:
        ring //= 2
    return ring if held + link_size(ring) <= BUDGET else 0


def ring_in(memory: memoryview) -> int:
    """Return the size of each ring of a link."""
    return (len(memory) - _RINGS_AT) // 2


def _map(descriptor: int, size: int) -> memoryview:
    # Given the descriptor, `mmap.mmap` would keep a copy of it open.
    memory = memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE))
    core.map_file(memory, descriptor)
    return memory


class Rings:
    """One rank's shared memory."""

    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._possible = shm.AVAILABLE and core.HAS_RINGS and "shm" in rank.settings.lanes
        self._neighbours = {peer for peer in rank.peers.world if self._is_local(peer)}
        #: The bytes of each link, and of each offer that has yet to be answered.
        self._held: dict[Peer, int] = {}

    def _is_local(self, peer: Peer) -> bool:
        return peer.card.host == self._rank.me.card.host

    def _affordable(self, peer: Peer) -> int:
        rank, neighbours = self._rank, self._neighbours
        if not (self._possible and self._is_local(peer)):
            return 0
        if len(rank.peers.by_id) > len(rank.peers.world):
            members = {peer}.union(*(context.members for context in rank.contexts))
            neighbours = neighbours | set(filter(self._is_local, members - rank.exits.known.keys()))
        return ring_size(len(neighbours), sum(self._held.values()) - self._held.get(peer, 0))

    def offer(self, peer: Peer) -> Offer | None:
        """Make the memory for a link that this rank dials. Without any, the socket will do."""
        if not (ring := self._affordable(peer)):
            return None
        try:
            ticket = shm.create(link_size(ring))
        except OSError:
            return None
        try:
            offer = Offer(_map(ticket[1], link_size(ring)), ticket)
        except OSError:
            os.close(ticket[1])
            return None
        self.hold(peer, offer.memory)
        return offer

    def accept(self, peer: Peer, ticket: shm.Ticket) -> memoryview | None:
        """Map as much of a peer's offer as this rank can afford. The rest is never touched."""
        ring = self._affordable(peer)
        descriptor = shm.redeem(ticket) if ring else None
        if descriptor is None:
            return None
        try:
            return _map(descriptor, min(link_size(ring), os.fstat(descriptor).st_size))
        except OSError:
            return None
        finally:
            os.close(descriptor)

    def hold(self, peer: Peer, memory: memoryview | None) -> None:
        """Count this against the budget, in place of what was counted for that peer."""
        if memory is None:
            self._held.pop(peer, None)
        else:
            self._held[peer] = len(memory)
