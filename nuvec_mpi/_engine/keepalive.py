"""Noticing that a peer's host has vanished.

TCP's keepalive finds that only on an idle connection. So a link between hosts has a second
connection beside it, its *watch*, which stays silent.
"""

from __future__ import annotations

import errno
import os
import socket
from functools import partial
from select import POLLIN

from .._bootstrap import sockets
from .._bootstrap.link import Link
from .exit_states import PeerExit
from .peers import Peer
from .rank import Rank

#: Seconds of silence after which a host counts as unreachable.
CONNECT_TIME = 14.0
#: Seconds between looks at a link between hosts that has no idle watch yet.
_WATCH_POLL = 1.0


class Keepalive:
    """The watches of one rank. Every method needs the lock."""

    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._watches: dict[Peer, socket.socket] = {}
        rank.exits.on_lost.append(self._end_watch)

    def await_watch(self, peer: Peer) -> None:
        """Look after a link until it has an idle watch. Its host may vanish before that."""
        link, watch = peer.link, self._watches.get(peer)
        if link is None or (watch is not None and not Link(watch).unsent()):
            return
        if sockets.unanswered_for(link.sock) > CONNECT_TIME:
            self.vanished(peer, TimeoutError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT)))
        else:
            self._rank.progress.after(_WATCH_POLL, partial(self.await_watch, peer))

    def keep(self, peer: Peer, sock: socket.socket) -> None:
        """Take a connection as a peer's watch."""
        self._end_watch(peer)
        self._watches[peer] = sock
        self._rank.progress.watch(sock.fileno(), POLLIN, partial(self._on_readable, peer, sock))

    def _on_readable(self, peer: Peer, sock: socket.socket, events: int) -> None:
        try:
            sock.recv(1)
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        except OSError as error:
            self.vanished(peer, error)
        self._end_watch(peer)

    def _end_watch(self, peer: Peer) -> None:
        if (sock := self._watches.pop(peer, None)) is not None:
            self._rank.progress.unwatch(sock.fileno())
            sock.close()

    def vanished(self, peer: Peer, error: OSError) -> None:
        """Give up a peer whose host has stopped answering, and the others on that host."""
        rank, host = self._rank, peer.card.host
        news = PeerExit(
            f"got cut off: the host {peer.card.hostname} has stopped answering "
            f"{rank.me.card.hostname} ({error.strerror})"
        )
        for other in list(rank.peers.by_id.values()):
            if other is peer or other.card.host == host != rank.me.card.host:
                rank.progress.drain(other)
                if other is peer or other not in rank.exits.known:
                    rank.exits.lose(other, news)

    def close(self) -> None:
        """Close every watch."""
        for peer in list(self._watches):
            self._end_watch(peer)
