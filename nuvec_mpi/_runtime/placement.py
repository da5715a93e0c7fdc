"""Who am I? The rank and the size that a launcher gave this process."""

from __future__ import annotations

from importlib import import_module

from .._base.deadline import Deadline, checked_seconds
from .._bootstrap import addresses
from .._bootstrap.handshake import checked_secret
from .._bootstrap.side_channel.channel import SideChannel, checked_place
from .._bootstrap.side_channel.world import meet_at
from .launchers import lineage
from .launchers.base import Placement

__all__ = ["Placement", "discover", "join_star"]


def discover() -> Placement:
    """Return this process's place, going by its environment. No launcher is spoken to."""
    present = lineage.digests()
    taken = lineage.taken() if present else {}
    reason = "no launcher's variables make this process a rank"
    for launcher, digest in present.items():
        if digest in taken:
            reason = f"process {taken[digest]}, an ancestor, took the rank that the variables name"
            continue
        # Imported by name so that a rank loads only the launchers whose variables it has.
        found: Placement | None = import_module(f".launchers.{launcher}", __package__).detect()
        if found is not None:
            return found
    return Placement(reason=reason)


def join_star(
    rank: int, size: int, address: str, timeout: float, secret: bytes | str
) -> SideChannel:
    """Return the keyed star of a world whose rank 0 listens at "host:port"."""
    rank, size = checked_place(rank, size)
    deadline = Deadline(checked_seconds(timeout))
    key = checked_secret(secret)
    addresses.parse(address)
    if size == 1:
        return SideChannel(0, 1, timeout=deadline.seconds, key=key)
    return meet_at(address, rank, size, key, deadline)
