"""What several ranks do, as text, with those that do the same put together."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ..._base import rows
from ..peers import Peer, Peers


def tabulate(
    peers: Peers, texts: Mapping[Peer, rows.Row | str], first: Collection[Peer] = ()
) -> str:
    """Return a table with a row for each group. If it must be cut, those that come `first` stay."""
    in_order = {peer: texts[peer] for peer in sorted(texts, key=lambda peer: peer.id)}
    return rows.tabulate(in_order, peers.name_all, first)


def sentences(peers: Peers, texts: Mapping[Peer, str]) -> list[str]:
    """Return a sentence for each group: "ranks 1-2 exited with code 3"."""
    groups: dict[str, list[Peer]] = {}
    for peer in sorted(texts, key=lambda peer: peer.id):
        groups.setdefault(texts[peer], []).append(peer)
    return [f"{peers.name_all(group)} {text}" for text, group in groups.items()]
