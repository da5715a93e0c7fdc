"""From a side channel to a running engine."""

from __future__ import annotations

import hmac
import os
import socket
from typing import TYPE_CHECKING

from .._base.errors import RankFailedError, RankTimeoutError, SettingError
from .._base.settings import Settings
from .._base.wording import name_ranks
from .._bootstrap import addresses, shm, sockets
from .._core.active import core
from .._engine.engine import Engine
from .._engine.finalize import linger
from .._engine.peers import Card, Peer

if TYPE_CHECKING:
    from .._bootstrap.side_channel.channel import SideChannel
    from .._bootstrap.supervisor import Supervisor

#: Goes up when ranks of different releases could no longer understand each other.
_PROTOCOL = "nuvec-mpi 3"
_INTRODUCTION_BYTES = 64


def own_card(
    job: str, rank: int, settings: Settings, reachable: tuple[tuple[str, int], ...] = ()
) -> Card:
    """Return this process's card."""
    direct = "direct" in settings.lanes
    rings = shm.AVAILABLE and core.HAS_RINGS and "shm" in settings.lanes
    return Card(
        job, rank, addresses.host_id(), socket.gethostname(), os.getpid(), direct, reachable, rings
    )


def link_key(secret: bytes, job: str) -> bytes:
    """Return the key to one job's listeners, which opens no other job's."""
    return hmac.digest(secret, b"nuvec-mpi links " + job.encode(), "sha256")


def assemble(
    channel: SideChannel,
    settings: Settings,
    secret: bytes,
    take_sockets: bool,
    supervisor: Supervisor | None = None,
) -> Engine:
    """Return this rank's engine, with its link to rank 0 made.

    With `take_sockets`, the channel's connections become those links and it is used up.
    What passes through the channel is plain text and holds no secret.
    """
    rank, size = channel.rank, channel.size
    job = os.urandom(8).hex()
    if size == 1:
        return Engine(
            [own_card(job, 0, settings)], 0, settings, link_key(secret, job), None, supervisor
        )
    sockets.reserve_descriptors(2 * size)
    host = hmac.digest(b"host", addresses.host_id().encode(), "sha256")[:16]
    introduction = (host + job.encode() + _PROTOCOL.encode()).ljust(_INTRODUCTION_BYTES - 1)
    introduction += b"c" if settings.check else b" "
    everybody = channel.all_gather(introduction)
    starts = range(0, len(everybody), _INTRODUCTION_BYTES)
    introductions = [everybody[at : at + _INTRODUCTION_BYTES] for at in starts]
    if odd := [r for r, other in enumerate(introductions) if other[32:-1] != introduction[32:-1]]:
        raise SettingError(f"{name_ranks(odd)} and rank {rank} run different releases of nuvec-mpi")
    checked = [r for r, other in enumerate(introductions) if other.endswith(b"c")]
    if 0 < len(checked) < size:  # the checker makes collectives of its own
        raise SettingError(
            f"NUVEC_MPI_CHECK is set only on {name_ranks(checked)}; set it on all ranks or on none"
        )
    job = introductions[0][16:32].decode()
    local = all(other.startswith(host) for other in introductions)
    inherited = channel._listener if take_sockets else None
    listener = inherited or addresses.listen(local, settings)
    try:
        toward = next(iter(channel._peers.values()), None)
        reachable = tuple(addresses.reachable_at(listener, settings, toward))
        texts = channel.all_gather_vec(_encode(own_card(job, rank, settings, reachable)))
        cards = [_decode(job, other, text) for other, text in enumerate(texts)]
        star = channel._detach()[0] if take_sockets else {}
        engine = Engine(cards, rank, settings, link_key(secret, job), listener, supervisor)
    except BaseException:
        listener.close()
        raise
    try:
        _link_star(engine, star, settings.connect_timeout)
    except BaseException:
        engine.close("the world could not be assembled")
        raise
    return engine


def _encode(card: Card) -> bytes:
    places = [f"{host} {port}" for host, port in card.addresses]
    lanes = "d" * card.direct + "r" * card.rings
    return "\n".join([card.host, card.hostname, str(card.pid), lanes, *places]).encode()


def _decode(job: str, rank: int, text: bytes) -> Card:
    host, hostname, pid, lanes, *places = text.decode().split("\n")
    reachable = tuple((name, int(port)) for name, port in map(str.split, places))
    return Card(job, rank, host, hostname, int(pid), "d" in lanes, reachable, "r" in lanes)


def _link_star(engine: Engine, star: dict[int, socket.socket], seconds: float) -> None:
    is_hub = engine.me is engine.peers.rank0
    spokes = engine.peers.world[1:] if is_hub else (engine.peers.rank0,)
    with engine.lock:
        if is_hub:
            for sock in star.values():
                engine.connections.answer(sock)
        else:
            engine.connections.dial(engine.peers.rank0, sock=star.get(0))

    def unlinked() -> list[Peer]:
        known = engine.exits.known
        return [peer for peer in spokes if peer.link is None and peer not in known]

    advice = "Do all ranks have the same NUVEC_MPI_KEY, and can they reach rank 0?"
    engine.blocked.not_joined = unlinked
    joined = linger(engine, lambda: not unlinked(), seconds)
    engine.blocked.not_joined = list
    if not joined:
        if engine.progress.broken is not None:
            raise engine.progress.broken()
        late = [peer.card.rank for peer in unlinked()]
        raise RankTimeoutError(
            f"{name_ranks(late)} did not connect in {seconds:g} s. {advice}", late
        )
    ended = engine.exits.known.get(engine.peers.rank0)
    if ended is not None and not engine.peers.rank0.was_linked:
        raise RankFailedError(f"rank 0 did not let this rank in: it {ended.text}. {advice}", [0])
