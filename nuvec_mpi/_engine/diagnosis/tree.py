"""The tree along which questions travel, and the short form in which sets of ranks do.

A job's ranks form blocks of 16, those form blocks of 256, and so on. The *head* of a block is its
first rank, or another if that one can't serve. So rank 0 is the root, and the shape needs no
agreement.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized

from ..peers import Peer, Peers

FAN_OUT = 16

#: Runs of ranks: the job, the first rank, and the one after the last.
Runs = list[tuple[str, int, int]]


def is_crowd(group: Sized) -> bool:
    """Return whether there are more ranks than one should ask by itself."""
    return len(group) > FAN_OUT


def pack(group: Iterable[Peer]) -> Runs:
    """Return a set of ranks as it travels."""
    runs: Runs = []
    for job, rank in sorted(peer.id for peer in group):
        if runs and runs[-1][::2] == (job, rank):
            runs[-1] = job, runs[-1][1], rank + 1
        else:
            runs.append((job, rank, rank + 1))
    return runs


def unpack(peers: Peers, runs: Runs) -> list[Peer]:
    """Return the ranks that `pack` was given."""
    return [peers.by_id[job, rank] for job, start, stop in runs for rank in range(start, stop)]


def ancestors(rank: int) -> Iterator[int]:
    """Yield the first rank of each block that a rank is in but does not begin, nearest first."""
    width = FAN_OUT
    while rank:
        if rank % width:
            rank -= rank % width
            yield rank
        width *= FAN_OUT


def branches(
    peers: Peers, targets: list[Peer], can_serve: Callable[[Peer], bool]
) -> dict[Peer, list[Peer]]:
    """Return whom to ask, and for which of `targets` each is to answer."""
    if not is_crowd(targets):
        return {peer: [peer] for peer in targets}
    width, numbers = FAN_OUT, {peer.card.rank for peer in targets}
    while len({number // width for number in numbers}) > FAN_OUT:
        width *= FAN_OUT
    blocks: dict[tuple[str, int], list[Peer]] = {}
    for peer in targets:
        blocks.setdefault((peer.card.job, peer.card.rank // width * width), []).append(peer)
    job, rank = peers.me.id
    found = branches(peers, blocks.pop((job, rank // width * width), []), can_serve)
    for first, block in blocks.items():
        head = next(filter(can_serve, [peers.by_id.get(first, block[0]), *block]), None)
        found |= {head: block} if head else {peer: [peer] for peer in block}
    return found
