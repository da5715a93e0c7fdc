"""Making links: dialling a peer on first need, and answering those who dial us."""

from __future__ import annotations

import errno
import marshal
import mmap
import os
import socket
from collections.abc import Callable
from functools import partial
from select import POLLIN, POLLOUT
from typing import TYPE_CHECKING, Any

from .._bootstrap import addresses, shm, sockets
from .._bootstrap.handshake import (
    Exchange,
    HandshakeError,
    HungUpError,
    Steps,
    as_acceptor,
    as_connector,
)
from .._bootstrap.link import SocketLink
from .._protocol.peer import Card, Peer
from .control import frame_of
from .fates import Fate
from .task import Steps as TaskSteps
from .task import Task

if TYPE_CHECKING:
    from .engine import Engine

_MAGIC = b"nuvecLNK"
#: Connections that have yet to prove themselves. One more pushes out the oldest.
PENDING_HANDSHAKES = 128
_HELLO_LIMIT = 1 << 16
#: Seconds before the next address is tried as well, and before a host counts as unreachable.
_STAGGER, _CONNECT_TIME = 0.25, 14.0
#: Seconds between looks at a link between hosts that has no idle watch yet.
_WATCH_POLL = 1.0
#: A peer that hangs up in the handshake may only have been crowded; so many times, it is gone.
_REDIALS, _REDIAL_PAUSE = 40, 0.02
_REFUSE, _ON_SOCKET, _ON_RINGS = b"-", b"s", b"r"


class _Dial:
    """The attempts to make one connection. A `watch` carries no data: see `Connections`."""

    def __init__(self, peer: Peer, watch: bool, redials: int) -> None:
        self.peer = peer
        self.watch = watch
        self.redials = redials
        self.untried = list(peer.card.addresses)
        self.sockets: set[socket.socket] = set()
        #: The attempt that has authenticated, and has asked the peer to take it as the link.
        self.proposed: socket.socket | None = None
        self.refused = False
        self.trouble = "it has no address"
        self.memory: tuple[mmap.mmap, shm.Ticket] | None = None


class Connections:
    """Gives each pair of ranks at most one link. Every method needs the lock.

    Keepalive finds a vanished host only on an idle connection, so a link between hosts
    has a second connection beside it that stays silent.
    """

    def __init__(self, engine: Engine, key: bytes) -> None:
        self._engine = engine
        #: The key to each job's listeners.
        self.keys = {engine.me.card.job: key}
        self._listeners: list[socket.socket] = []
        self._dials: dict[tuple[Peer, bool], _Dial] = {}
        self._callers: dict[socket.socket, None] = {}
        self._watches: dict[Peer, socket.socket] = {}

    def listen(self, listener: socket.socket) -> None:
        """Answer on a listening socket from now on."""
        self._listeners.append(listener)
        listener.setblocking(False)
        self._engine.watch(listener.fileno(), POLLIN, partial(self._on_knock, listener))
        self._engine.stand_by()

    def _drop(self, sock: socket.socket) -> None:
        self._engine.unwatch(sock.fileno())
        sock.close()

    def _open(self, make: Callable[[], socket.socket]) -> socket.socket:
        """Return a new socket, making room for its descriptor if that can be done."""
        while True:
            try:
                return make()
            except OSError as error:
                if not sockets.lacks_descriptors(error):
                    raise
                needed = 2 * (len(self._engine.peers) - len(self._engine.links))
                if self._callers:
                    self._dismiss(next(iter(self._callers)))
                    continue
                sockets.reserve_descriptors(needed)
                try:
                    return make()
                except OSError as again:
                    if sockets.lacks_descriptors(again):
                        fault = sockets.out_of_descriptors(self._engine.me.card.rank, needed)
                        self._engine.break_down(fault)  # its peers must not wait for a link
                        raise fault from None
                    raise

    def _exchange(
        self,
        exchange: Exchange[Any],
        done: Callable[[Any], None],
        failed: Callable[[Exception], None],
        events: int = 0,
    ) -> None:
        """Advance a handshake now, and again whenever its socket is ready."""
        try:
            finished = exchange.advance()
        except HandshakeError as error:
            failed(error)
            return
        if finished:
            self._engine.unwatch(exchange.sock.fileno())
            done(exchange.result)
        else:
            handler = partial(self._exchange, exchange, done, failed)
            self._engine.watch(exchange.sock.fileno(), exchange.events, handler)

    def _establish(self, peer: Peer, link: SocketLink) -> None:
        engine = self._engine
        self._cancel(self._dials.get((peer, False)))
        engine.attach(peer, link)
        if engine.fates.own is not None:
            engine.control.tell(peer, "goodbye", engine.fates.own)
        if peer.card.host != engine.me.card.host:
            self._await_watch(peer)

    # Dialling

    def dial(
        self, peer: Peer, watch: bool = False, redials: int = 0, sock: socket.socket | None = None
    ) -> None:
        """Start to connect to a peer, unless that is under way; over `sock` if it is given."""
        engine = self._engine
        wanted = peer.link is not None if watch else peer.link is None
        if (peer, watch) in self._dials or not wanted or peer in engine.fates.known:
            return
        self._dials[peer, watch] = dial = _Dial(peer, watch, redials)
        if sock is None:
            self._try_next(dial)
        else:
            dial.sockets.add(sock)
            self._greet(dial, sock)

    def _is_current(self, dial: _Dial) -> bool:
        return self._dials.get((dial.peer, dial.watch)) is dial

    def _try_next(self, dial: _Dial) -> None:
        if not self._is_current(dial) or dial.proposed:
            return
        if not dial.untried:
            if not dial.sockets:
                self._give_up(dial)
            return
        address = dial.untried.pop(0)
        try:
            sock = self._open(partial(socket.socket, addresses.family_of(address[0])))
        except OSError as error:
            dial.trouble = str(error.strerror)
            self._try_next(dial)
            return
        dial.sockets.add(sock)
        sockets.tune(sock)
        code = sock.connect_ex(addresses.endpoint(address))
        if code not in (0, errno.EINPROGRESS):
            self._attempt_failed(dial, sock, OSError(code, os.strerror(code)))
            return
        self._engine.watch(sock.fileno(), POLLOUT, partial(self._on_connect, dial, sock))
        if dial.peer.card.host != self._engine.me.card.host:
            self._engine.after(_CONNECT_TIME, partial(self._on_overdue, dial, sock))
        if dial.untried:
            self._engine.after(_STAGGER, partial(self._try_next, dial))

    def _on_overdue(self, dial: _Dial, sock: socket.socket) -> None:
        if sock in dial.sockets:
            try:
                sock.getpeername()  # once connected, a silent peer may just hold the GIL
            except OSError:
                self._attempt_failed(dial, sock, TimeoutError(errno.ETIMEDOUT, "no answer"))

    def _on_connect(self, dial: _Dial, sock: socket.socket, events: int) -> None:
        if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._attempt_failed(dial, sock, OSError(code, os.strerror(code)))
        else:
            self._greet(dial, sock)

    def _greet(self, dial: _Dial, sock: socket.socket) -> None:
        self._exchange(
            Exchange(sock, self._introduce(dial, sock)),
            partial(self._on_answer, dial, sock),
            partial(self._attempt_failed, dial, sock),
        )

    def _introduce(self, dial: _Dial, sock: socket.socket) -> Steps[bytes]:
        engine, theirs = self._engine, dial.peer.card
        ours = engine.me.card
        key = self.keys.get(theirs.job, self.keys[ours.job])
        yield from as_connector(key, ours.rank, theirs.rank, _MAGIC)
        if dial.proposed:
            raise HandshakeError("answers at another address too")
        dial.proposed = sock
        if not dial.watch and self._may_share(theirs):
            try:
                dial.memory = shm.create(len(engine.world))
            except OSError:
                dial.memory = None  # the socket will do
        hello = marshal.dumps((tuple(ours), dial.watch, dial.memory and dial.memory[1]), 4)
        yield len(hello).to_bytes(4, "little") + hello
        return (yield 1)

    def _may_share(self, card: Card) -> bool:
        engine = self._engine
        return shm.AVAILABLE and "shm" in engine.settings.lanes and card.host == engine.me.card.host

    def _on_answer(self, dial: _Dial, sock: socket.socket, answer: bytes) -> None:
        peer = dial.peer
        if answer == _REFUSE:  # it is dialling us, and its call has precedence
            self._redial(dial, 0, 10 * _REDIAL_PAUSE)
            return
        dial.sockets.remove(sock)
        if dial.watch:
            self._cancel(dial)
            self._keep_watch(peer, sock)
        elif answer == _ON_RINGS and dial.memory is not None:
            self._establish(peer, shm.RingLink(sock, dial.memory[0], 0, peer.card.pid))
        else:
            self._establish(peer, SocketLink(sock))
            if peer.card.host != self._engine.me.card.host:
                self.dial(peer, watch=True)

    def _attempt_failed(self, dial: _Dial, sock: socket.socket, error: Exception) -> None:
        dial.sockets.remove(sock)
        self._drop(sock)
        if isinstance(error, HungUpError | ConnectionResetError) and dial.redials < _REDIALS:
            if dial.proposed or not (dial.sockets or dial.untried):
                self._redial(dial, dial.redials + 1, _REDIAL_PAUSE)
                return
        elif isinstance(error, ConnectionError | HandshakeError):
            dial.refused = True
        dial.trouble = str(error.strerror) if isinstance(error, OSError) else f"it {error}"
        if not dial.sockets:
            dial.proposed = None
        self._try_next(dial)

    def _redial(self, dial: _Dial, redials: int, pause: float) -> None:
        self._cancel(dial)
        self._engine.after(pause, partial(self.dial, dial.peer, dial.watch, redials))

    def _cancel(self, dial: _Dial | None) -> None:
        if dial is not None:
            del self._dials[dial.peer, dial.watch]
            while dial.sockets:
                self._drop(dial.sockets.pop())
            if dial.memory is not None:
                os.close(dial.memory[1][1])

    def _give_up(self, dial: _Dial) -> None:
        engine, peer = self._engine, dial.peer
        self._cancel(dial)
        if dial.watch and dial.refused:
            return  # it has finished, and the link will say so
        if dial.refused and peer.card.host == engine.me.card.host:
            engine.fates.lose(peer, _GONE)
        elif dial.refused:
            Task(engine, self._ask_after(dial)).schedule()
        else:
            self._unreachable(dial)

    def _ask_after(self, dial: _Dial) -> TaskSteps:
        """Tell a rank that has finished from one behind a firewall: both refuse us."""
        engine, peer = self._engine, dial.peer
        with engine.lock:
            asked = [peer] * (engine.control.can_relay() and peer.card.job == engine.me.card.job)
        yield (survey := engine.control.survey(asked, direct=False))
        with engine.lock:
            if peer.link is not None or peer in engine.fates.known:
                return
            if not (asked and engine.control.can_relay()):
                engine.fates.lose(peer, _GONE)
            elif survey.answers:
                self._unreachable(dial)
            elif peer.sent:
                self.dial(peer)  # rank 0 is busy, and may yet say that it has finished

    def _unreachable(self, dial: _Dial) -> None:
        engine, peer, card = self._engine, dial.peer, dial.peer.card
        watched = engine.control.can_relay() and card.job == engine.me.card.job
        if watched and not (peer.sent or peer.link):
            peer.outbox.clear()  # only questions; if it has ended, rank 0 will say so
            return
        text = (
            f"cannot be reached from {engine.me.card.hostname} at "
            f"{', '.join(map(addresses.show, card.addresses))} ({dial.trouble}). If its host, "
            f"{card.hostname}, is up, see NUVEC_MPI_INTERFACE and NUVEC_MPI_PORTS"
        )
        engine.fates.lose(peer, Fate(text))

    # Answering

    def _on_knock(self, listener: socket.socket, events: int) -> None:
        try:
            sock = self._open(lambda: listener.accept()[0])
        except OSError:
            return  # it has gone again
        sockets.tune(sock)
        if len(self._callers) >= PENDING_HANDSHAKES:
            self._dismiss(next(iter(self._callers)))
        self.answer(sock)

    def answer(self, sock: socket.socket) -> None:
        """Let a connection prove that it is a peer's."""
        self._callers[sock] = None
        self._exchange(
            Exchange(sock, self._admit(sock)),
            partial(self._on_admitted, sock),
            lambda error: self._dismiss(sock),
        )

    def _dismiss(self, sock: socket.socket) -> None:
        del self._callers[sock]
        self._drop(sock)

    def _admit(self, sock: socket.socket) -> Steps[tuple[Peer, SocketLink | None]]:
        engine = self._engine
        ours = engine.me.card
        yield from as_acceptor(self.keys[ours.job], ours.rank, _MAGIC)
        length = int.from_bytes((yield 4), "little")
        if not 0 < length <= _HELLO_LIMIT:
            raise HandshakeError(f"sent a greeting of {length} bytes")
        card, watch, ticket = marshal.loads((yield length))
        peer = engine.meet(Card(*card))
        if watch:
            yield _ON_SOCKET
            return peer, None
        rival = self._dials.get((peer, False))
        if peer.link is not None or (rival and rival.proposed and engine.me.id < peer.id):
            yield _REFUSE
            raise HandshakeError("has a link already")
        memory = shm.redeem(ticket) if ticket and self._may_share(peer.card) else None
        if memory is None:
            yield _ON_SOCKET
            return peer, SocketLink(sock)
        yield _ON_RINGS
        return peer, shm.RingLink(sock, memory, 1, peer.card.pid)

    def _on_admitted(self, sock: socket.socket, result: tuple[Peer, SocketLink | None]) -> None:
        del self._callers[sock]
        peer, link = result
        if link is None:
            self._keep_watch(peer, sock)
        else:
            self._establish(peer, link)

    # Vanished hosts

    def _await_watch(self, peer: Peer) -> None:
        """Look after a link until it has an idle watch. Its host may vanish before that."""
        link, watch = self._engine.links.get(peer), self._watches.get(peer)
        if link is None or (watch is not None and not SocketLink(watch).unsent()):
            return
        if sockets.unanswered_for(link.sock) > _CONNECT_TIME:
            self.vanished(peer, TimeoutError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT)))
        else:
            self._engine.after(_WATCH_POLL, partial(self._await_watch, peer))

    def _keep_watch(self, peer: Peer, sock: socket.socket) -> None:
        self._end_watch(peer)
        self._watches[peer] = sock
        self._engine.watch(sock.fileno(), POLLIN, partial(self._on_watch, peer, sock))

    def _on_watch(self, peer: Peer, sock: socket.socket, events: int) -> None:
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
        if peer in self._watches:
            self._drop(self._watches.pop(peer))

    def vanished(self, peer: Peer, error: Exception) -> None:
        """Give up a peer whose host has stopped answering, and the others on that host."""
        engine, host = self._engine, peer.card.host
        fate = Fate(
            f"got cut off: the host {peer.card.hostname} has stopped answering "
            f"{engine.me.card.hostname} ({getattr(error, 'strerror', error)})"
        )
        for other in list(engine.peers.values()):
            if other is peer or other.card.host == host != engine.me.card.host:
                engine.drain(other)
                if other is peer or other not in engine.fates.known:
                    engine.fates.lose(other, fate)

    # Ending

    def forget(self, peer: Peer) -> None:
        """Stop dialling and watching a peer."""
        self._cancel(self._dials.get((peer, False)))
        self._cancel(self._dials.get((peer, True)))
        self._end_watch(peer)

    def close(self) -> None:
        """Close everything but the links."""
        self.stop_connecting()
        for peer in list(self._watches):
            self._end_watch(peer)

    def leave_word(self) -> None:
        """Write our goodbye to the links that we have proposed, in both forms that they may take.

        A peer may still accept one after we have gone, and would take a silent end for a crash.
        """
        for dial in self._dials.values():
            if dial.proposed and not dial.watch:
                frame = frame_of("goodbye", self._engine.fates.own)
                SocketLink(dial.proposed).write(frame)
                if dial.memory is not None:
                    shm.RingLink(dial.proposed, dial.memory[0], 0, 0).write(frame)

    def stop_connecting(self) -> None:
        """Make no more links, but go on watching the hosts of those that there are."""
        for dial in list(self._dials.values()):
            self._cancel(dial)
        for sock in list(self._callers):
            self._dismiss(sock)
        self.stop_listening()

    def stop_listening(self) -> None:
        """Refuse those who dial us from now on."""
        while self._listeners:
            self._drop(self._listeners.pop())


_GONE = Fate("has exited", clean=True, vague=True)
