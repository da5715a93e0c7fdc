"""Noticing that a peer's host has vanished.

A host is gone when none of our connections to it has been heard from for the host timeout. TCP's
keepalive makes a live host answer, but only on an idle connection. So a link between hosts has a
second connection beside it, its *watch*, which stays silent.
"""

from __future__ import annotations

import errno
import os
import socket
from functools import partial
from math import ceil
from select import POLLIN

from .._bootstrap import sockets
from .exit_states import PeerExit
from .peers import Peer
from .rank import Rank

#: Linux takes no more probes than these, and no longer a pause between two.
_MOST_PROBES, _LONGEST_PAUSE = 127, 32767
#: A connection is probed after this share of the host timeout, but at least every so many seconds.
_IDLE_SHARE, _LONGEST_IDLE = 0.2, 5
#: Silence means nothing until so many probes, or copies of some data, have had no answer.
_UNANSWERED = 2
_SHORTEST_GAP = 0.5


class Keepalive:
    """One rank's connections to other hosts. Every method needs the lock."""

    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._timeout = rank.settings.host_timeout
        self._watches: dict[Peer, socket.socket] = {}
        #: The peers on each host that is being looked after.
        self._hosts: dict[str, set[Peer]] = {}
        rank.exits.on_lost.append(self._end_watch)

    def look_after(self, peer: Peer, sock: socket.socket) -> None:
        """Have a connection probed, and count it among those to its peer's host."""
        seconds = min(self._timeout, _MOST_PROBES * _LONGEST_PAUSE / 2)
        idle = min(ceil(seconds * _IDLE_SHARE), _LONGEST_IDLE)
        pause = ceil(2 * seconds / _MOST_PROBES)
        if sockets.silence_of(sock) is None:  # the system must judge, by this connection alone
            count = max(ceil((seconds - idle) / pause), _UNANSWERED)
            sockets.keep_alive(sock, idle, pause, count)
            return
        sockets.keep_alive(sock, idle, pause, _MOST_PROBES)
        if (host := peer.card.host) not in self._hosts:
            self._rank.progress.after(seconds, partial(self._look_at, host))
        self._hosts.setdefault(host, set()).add(peer)

    def _silences(self, host: str) -> list[tuple[float, int]]:
        peers = self._hosts.get(host, ())
        socks = [peer.link.sock for peer in peers if peer.link is not None]
        socks += [self._watches[peer] for peer in peers if peer in self._watches]
        return list(filter(None, map(sockets.silence_of, socks)))

    def _look_at(self, host: str) -> None:
        """Give a host up, or look again when its time could first be over."""
        if not (silences := self._silences(host)):
            del self._hosts[host]
            return
        left = self._timeout - min(seconds for seconds, _ in silences)
        if left <= 0 and max(count for _, count in silences) >= _UNANSWERED:
            self._give_up(self._on_host(host), os.strerror(errno.ETIMEDOUT))
        gap = min(max(left, _SHORTEST_GAP), _LONGEST_PAUSE)
        self._rank.progress.after(gap, partial(self._look_at, host))

    def is_heard(self, peer: Peer) -> bool:
        """Return whether a peer's host is known to have answered within the host timeout."""
        return any(seconds < self._timeout for seconds, _ in self._silences(peer.card.host))

    def keep(self, peer: Peer, sock: socket.socket) -> None:
        """Take a connection as a peer's watch."""
        self._end_watch(peer)
        self._watches[peer] = sock
        self._rank.progress.watch(sock.fileno(), POLLIN, partial(self._on_readable, peer, sock))
        self.look_after(peer, sock)

    def _on_readable(self, peer: Peer, sock: socket.socket, events: int) -> None:
        try:
            sock.recv(1)
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        except OSError as error:
            if not self.is_heard(peer):
                self.broken(peer, error)
        self._end_watch(peer)

    def _end_watch(self, peer: Peer) -> None:
        if (sock := self._watches.pop(peer, None)) is not None:
            self._rank.progress.unwatch(sock.fileno())
            sock.close()

    def broken(self, peer: Peer, error: OSError) -> None:
        """Give up a peer whose connection the system has ended; and its host, if that is silent."""
        host, cause = peer.card.host, str(error.strerror)
        is_alone = host == self._rank.me.card.host or self.is_heard(peer)
        self._give_up([peer] if is_alone else self._on_host(host), cause)

    def _on_host(self, host: str) -> list[Peer]:
        return [peer for peer in self._rank.peers.by_id.values() if peer.card.host == host]

    def _give_up(self, peers: list[Peer], cause: str) -> None:
        rank = self._rank
        news = PeerExit(
            f"got cut off: the host {peers[0].card.hostname} has stopped answering "
            f"{rank.me.card.hostname} ({cause})"
        )
        for peer in peers:
            rank.progress.drain(peer)
            if peer.link is not None or peer not in rank.exits.known:
                rank.exits.lose(peer, news)
            self._end_watch(peer)

    def close(self) -> None:
        """Close every watch."""
        for peer in list(self._watches):
            self._end_watch(peer)
