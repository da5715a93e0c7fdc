"""What several ranks do, as text, with those that do the same put together."""

from __future__ import annotations

from collections.abc import Mapping

from ..._base.wording import table
from ..peers import Peer, Peers


def _grouped(peers: Peers, texts: Mapping[Peer, str]) -> list[tuple[str, str]]:
    groups: dict[str, list[Peer]] = {}
    for peer in sorted(texts, key=lambda peer: peer.id):
        groups.setdefault(texts[peer], []).append(peer)
    return [(peers.name_all(group), text) for text, group in groups.items()]


def tabulate(peers: Peers, texts: Mapping[Peer, str]) -> str:
    """Return a table with a line for each group."""
    return table(_grouped(peers, texts))


def sentences(peers: Peers, texts: Mapping[Peer, str]) -> list[str]:
    """Return the same as sentences: "ranks 1-2 exited with code 3"."""
    return [f"{who} {text}" for who, text in _grouped(peers, texts)]
