"""Whether closing a link could lose bytes."""

import socket
import sys
from contextlib import suppress
from types import SimpleNamespace

from nuvec_mpi._bootstrap.link import Link


def test_bytes_that_the_peer_has_no_room_for_are_unsent():
    server = socket.create_server(("127.0.0.1", 0))
    with server, socket.create_connection(server.getsockname()) as sock:
        assert not Link(sock).unsent()
        sock.setblocking(False)
        with suppress(BlockingIOError):
            while sock.send(bytes(1 << 20)):
                pass
        assert Link(sock).unsent()


def test_macos_is_asked_for_so_nwrite(monkeypatch):
    options = {(socket.SOL_SOCKET, 0x1024): 0}
    link = Link(SimpleNamespace(getsockopt=lambda *option: options[option]))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        assert not link.unsent()
        options[socket.SOL_SOCKET, 0x1024] = 7
        assert link.unsent()
